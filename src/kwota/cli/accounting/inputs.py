"""The database, the times and the price list that a command is given."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from kwota.api.annotations import parse_duration
from kwota.api.names import plain
from kwota.cli.extras import require_extra
from kwota.documents import read_documents, source_name
from kwota.errors import KwotaError
from kwota.history.rules.prices import PriceList
from kwota.history.rules.records import RecordedState
from kwota.local.home import xdg_folder

if TYPE_CHECKING:
    from kwota.history.store.database import Database

T = TypeVar("T")


def open_database(place: str, command: str) -> "Database":
    for module in ("sqlalchemy", "alembic", *["psycopg"] * ("://" in place)):
        require_extra("history", module, f"kwota {command}")
    from kwota.history.store.database import Database

    return Database(place)


def default_file() -> Path:
    """A cluster's history is not in the folder of `kwota up`, which `kwota down --delete` empties."""
    return xdg_folder("XDG_DATA_HOME", ".local/share") / "history.db"


def question_of(kind: Callable[..., T], since: str, until: str, **others: Any) -> T:
    now = datetime.now(UTC)
    try:
        return kind(since=_moment(since, "--since", now), until=_moment(until, "--until", now), **others)
    except ValueError as error:
        raise KwotaError(str(error)) from None


def _moment(text: str, flag: str, now: datetime) -> datetime | None:
    """A month, a date or a time, in UTC unless it says otherwise; or how long ago."""
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError:
        try:
            return now - parse_duration(text)
        except ValueError:
            raise KwotaError(
                f"{flag}: {text!r} is not a time such as 2026-03, 2026-03-01, 2026-03-01T09:00+01:00 or 7d"
            ) from None


def states_of(given: list[str]) -> tuple[RecordedState, ...]:
    """The flag may be repeated, or have commas."""
    words = [word.strip().capitalize() for each in given for word in each.split(",")]
    if unknown := [word for word in words if word not in list(RecordedState)]:
        raise KwotaError(f"--state: {unknown[0]!r} is not one of {', '.join(RecordedState)}")
    return tuple(map(RecordedState, words))


def read_prices(file: str) -> PriceList:
    documents = [each for each in read_documents(file) if each is not None]
    if len(documents) != 1:
        raise KwotaError(f"{source_name(file)}: must hold one price list, and has {len(documents)} documents")
    try:
        return msgspec.convert(documents[0], PriceList, strict=False)
    except msgspec.ValidationError as error:
        raise KwotaError(f"{source_name(file)}: {plain(error)}") from None
