"""The tests of the history's store, on PostgreSQL."""

import psycopg
import pytest

from kwota.errors import KwotaError
from kwota.history.store.database import Database
from tests.history.conftest import database  # noqa: F401
from tests.history.test_faults import *  # noqa: F403
from tests.history.test_series import *  # noqa: F403
from tests.history.test_store import *  # noqa: F403


@pytest.fixture
def place(new_postgresql_database):
    return new_postgresql_database()


def in_encoding(place, encoding):
    with psycopg.connect(place, autocommit=True) as connection:
        name = f"{connection.info.dbname}_2"
        connection.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
    return Database(f"{place}_2")


def test_an_encoding_that_cannot_hold_every_name_is_refused(place):
    with in_encoding(place, "LATIN1") as latin, pytest.raises(KwotaError, match="encoding LATIN1"):
        latin.migrate()


def test_a_database_without_an_encoding_holds_any_name(place):
    with in_encoding(place, "SQL_ASCII") as bare:
        bare.migrate()
        with bare.reading() as connection:
            assert connection.exec_driver_sql("SELECT '研究'").scalar() == "研究"
