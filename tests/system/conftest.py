import pytest

from tests.support.history import postgresql
from tests.support.pods.images import kwota_image


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """Kwota as it is in this tree."""
    return kwota_image(tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="session")
def new_postgresql_database():
    with postgresql() as new_database:
        yield new_database
