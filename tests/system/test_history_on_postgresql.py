"""The tests of the history's store, on PostgreSQL."""

import pytest

from tests.history.conftest import database  # noqa: F401
from tests.history.test_series import *  # noqa: F403
from tests.history.test_store import *  # noqa: F403


@pytest.fixture
def place(new_postgresql_database):
    return new_postgresql_database()
