import pytest

from tests.support.placement import Bench


@pytest.fixture
def bench():
    return Bench()
