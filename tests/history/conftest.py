import pytest

from kwota.history.store.database import Database


@pytest.fixture
def place(tmp_path):
    """tests/system runs the same tests on PostgreSQL."""
    return str(tmp_path / "history.db")


@pytest.fixture
def database(place):
    with Database(place) as opened:
        opened.migrate()
        yield opened
