"""QueueSpending: what the accounts of one ClusterQueue have spent. docs/budgets.md describes the format."""

import base64
import gzip
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import attrgetter
from typing import Annotated, ClassVar

import msgspec

from kwota.api.fields import about
from kwota.api.meta import Model, Object
from kwota.api.queue_policy import POLICY_VERSION, Grant, Per

_GZIP = 16 + zlib.MAX_WBITS
_MOST_BYTES = 2**26  # unpacked

_Seconds = Annotated[int, msgspec.Meta(ge=0)]


class SpendingRow(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What one account has spent of one resource, as quota times seconds. For cpu that is millicores."""

    per: Per
    name: str
    resource: str
    day: _Seconds
    week: _Seconds
    month: _Seconds


class QueueSpendingSpec(Model, frozen=True, kw_only=True):
    until: Annotated[datetime, about("All quota that was held before is counted here, and none that was held since.")]
    resources: Annotated[tuple[str, ...], about("Those that go on being counted.")] = ()
    accounts: Annotated[str, about("Totals for the day, week and month of until: JSON, then gzip, then base64.")] = ""
    resets: Annotated[tuple[Grant, ...], about("Those of the QueuePolicy that have been carried out.")] = ()


class QueueSpending(Object, frozen=True, kw_only=True):
    """What has been spent in the ClusterQueue of the same name. Only Kwota writes it."""

    api_version: ClassVar[str] = POLICY_VERSION
    kind: ClassVar[str] = "QueueSpending"
    plural: ClassVar[str] = "queuespendings"

    spec: QueueSpendingSpec


def spending_problems(record: QueueSpending) -> Iterator[str]:
    if record.spec.until.tzinfo is None or any(reset.at.tzinfo is None for reset in record.spec.resets):
        yield "spec: its times need a time zone, as in 2027-03-06T08:00:00Z"
    try:
        unpack(record.spec.accounts)
    except ValueError as error:
        yield str(error)


def pack(rows: Iterable[SpendingRow]) -> str:
    """As one string, since the API server would check every entry of a list, and name each in `managedFields`."""
    text = msgspec.json.encode(sorted(rows, key=attrgetter("per", "name", "resource")))  # a repeated name packs well
    return base64.b64encode(gzip.compress(text, compresslevel=1, mtime=0)).decode() if text != b"[]" else ""


def unpack(accounts: str) -> list[SpendingRow]:
    """Raises ValueError."""
    if not accounts:
        return []
    try:
        text = zlib.decompressobj(_GZIP).decompress(base64.b64decode(accounts), _MOST_BYTES)
        return msgspec.json.decode(text, type=list[SpendingRow])
    except (ValueError, zlib.error, msgspec.DecodeError) as error:
        raise ValueError(f"spec.accounts: cannot be read: {error}") from None
