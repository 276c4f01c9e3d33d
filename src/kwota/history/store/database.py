"""Opening the database, and its two kinds of transaction. All that differs between SQLite and PostgreSQL is here."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection, Table, create_engine, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from kwota.api.names import plain
from kwota.errors import KwotaError

REVISION = "2"  # the last in migrations/versions

_WRITERS_LOCK = int.from_bytes(b"kwota")
_PATIENCE_SECONDS = 60
_POSTGRESQL_OPTIONS = {
    "client_encoding": "utf8",
    "connect_timeout": 10,
    # A host that has vanished, as in a failover, would otherwise be waited for for hours.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 1000 * _PATIENCE_SECONDS,
}


class DatabaseError(KwotaError):
    """Nothing was changed, and trying again may help."""


class Database:
    """`place` is the path of an SQLite file, or a URL that begins with postgresql://."""

    def __init__(self, place: str) -> None:
        # The callers' threads bound the connections. With a bound here, slow questions would keep the recorder out.
        engine = partial(create_engine, max_overflow=-1)
        if "://" in place:
            url = _postgresql_url(place)
            self._file, self.name = None, f"postgresql://{url.host or ''}/{url.database or ''}"
            self._engine = engine(url, pool_pre_ping=True, connect_args=_POSTGRESQL_OPTIONS)
        else:
            self._file, self.name = Path(place).absolute(), plain(place)
            # The driver would begin no transaction before a read, so we begin them all.
            options = {"timeout": _PATIENCE_SECONDS, "isolation_level": None}
            self._engine = engine(URL.create("sqlite", database=str(self._file)), connect_args=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.dispose()

    def migrate(self) -> None:
        """Creates the tables, or brings them up to date. Two servers may do so at once."""
        from alembic import command
        from alembic.config import Config

        if self._file:
            try:
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file.touch(mode=0o600)
            except OSError as error:
                raise KwotaError(f"{self.name}: {error.strerror}") from None
        with self.writing() as connection:
            encoding = "UTF8" if self._file else connection.scalar(text("SHOW server_encoding"))
            if encoding not in ("UTF8", "SQL_ASCII"):  # the second stores any bytes
                raise KwotaError(f"{self.name}: its encoding {encoding} cannot hold every name; create it as UTF8")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", f"{__package__}:migrations")
            command.upgrade(config, "head")
        if self._file:
            self._log_ahead()

    def _log_ahead(self, tries: int = 20) -> None:
        """So that readers never hold up the writer. SQLite does not wait for another writer before this change."""
        try:
            with self._transaction("PRAGMA journal_mode=WAL"):
                pass
        except DatabaseError:
            if tries == 1:
                raise
            time.sleep(0.25)
            self._log_ahead(tries - 1)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One at a time, among all processes."""
        on_a_server = (
            f"SET LOCAL idle_in_transaction_session_timeout = '{_PATIENCE_SECONDS}s'",  # a frozen replica lets go
            f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})",
        )
        # What a power cut takes of the last transactions, it takes with their positions, so nothing is counted wrong.
        on_a_file = "PRAGMA synchronous=NORMAL", "BEGIN IMMEDIATE"
        with self._transaction(*(on_a_file if self._file else on_a_server)) as connection:
            self._revision(connection)  # in an upgrade, a newer replica may have migrated it meanwhile
            yield connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """It sees the database as of one moment."""
        missing = KwotaError(f"{self.name}: holds no history; `kwota server` records one, and --database names it")
        if self._file and not self._file.exists():
            raise missing
        begin = "BEGIN" if self._file else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with self._transaction(begin) as connection:
            if (revision := self._revision(connection)) is None:
                raise missing
            if revision != REVISION:
                raise KwotaError(f"{self.name}: is from an older Kwota; this one's `kwota server` brings it up to date")
            yield connection

    @contextmanager
    def _transaction(self, *first: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                for statement in first:
                    connection.exec_driver_sql(statement)
                yield connection
        except DBAPIError as error:
            raise DatabaseError(f"{self.name}: {plain(str(error.orig).partition(chr(10))[0])}") from None

    def _revision(self, connection: Connection) -> str | None:
        if not inspect(connection).has_table("alembic_version"):
            return None
        found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if found and not (found.isdecimal() and int(found) <= int(REVISION)):
            raise KwotaError(f"{self.name}: its schema {plain(found)} is from a newer Kwota, or from another program")
        return found


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
        others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=others), rows)


def _postgresql_url(place: str) -> URL:
    """No error repeats the URL, which may hold a password."""
    if not place.startswith(("postgresql://", "postgres://")):
        raise KwotaError("--database: give the path of an SQLite file, or a URL that begins with postgresql://")
    try:
        url = make_url(place).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):
        raise KwotaError("--database: is not a URL such as postgresql://USER:PASSWORD@HOST:5432/NAME; write @ as %40")
    return url
