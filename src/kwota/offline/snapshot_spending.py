"""A snapshot's QueueSpendings. They give its replay a date, and each account what jobs that are gone had spent."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec.structs import replace

from kwota.api.budget_periods import PERIODS, span_of
from kwota.api.config import Configuration
from kwota.api.spending import QueueSpending, QueueSpendingSpec, SpendingRow, pack, unpack
from kwota.api.unstructured import Doc, dig, metadata_of
from kwota.api.workload import Workload
from kwota.engine.core import Engine
from kwota.engine.messages import Observed


def opening_records(
    queues: Iterable[str], records: Iterable[Doc], workloads: Iterable[Doc], copies: Sequence[Doc], now: datetime
) -> list[Doc]:
    """The `copies` of the stored `workloads` are played from the creation of the first, and spend their hours again."""
    originals = {_key(doc): doc for doc in workloads}
    replayed = [originals[_key(doc)] for doc in copies]
    start = (metadata_of(replayed[0]).creation_timestamp if replayed else None) or now
    stored = {record["metadata"]["name"]: msgspec.convert(record, QueueSpending) for record in records}
    docs = []
    for queue in queues:
        spec = QueueSpendingSpec(until=start)
        if record := stored.get(queue):
            with suppress(ValueError):  # the controller could not read it either
                rows = _without_replayed(record, replayed, start)
                spec = replace(spec, accounts=pack(rows), resets=record.spec.resets)
        head = {"apiVersion": QueueSpending.api_version, "kind": QueueSpending.kind, "metadata": {"name": queue}}
        docs.append(head | {"spec": msgspec.json.decode(msgspec.json.encode(spec))})
    return docs


def _without_replayed(record: QueueSpending, replayed: Sequence[Doc], start: datetime) -> list[SpendingRow]:
    """Nothing is known of a period that was over before the record was written."""
    again = {(row.per, row.name, row.resource): row for row in _spent_by(replayed, record, start)}
    rows = []
    for row in unpack(record.spec.accounts):
        part = again.get((row.per, row.name, row.resource)) or replace(row, day=0, week=0, month=0)
        rest = (row.day - part.day, row.week - part.week, row.month - part.month)
        known = (span_of(period, start).has(record.spec.until) for period in PERIODS)
        day, week, month = (max(0, seconds) * is_known for seconds, is_known in zip(rest, known, strict=True))
        if week or month:
            rows.append(SpendingRow(row.per, row.name, row.resource, day, week, month))
    return rows


def _spent_by(replayed: Sequence[Doc], record: QueueSpending, start: datetime) -> list[SpendingRow]:
    """As an engine would count it that had last stored its spending at `start`."""
    blank = QueueSpendingSpec(until=start, resources=record.spec.resources)
    own = [doc for doc in replayed if dig(doc, "status", "admission", "clusterQueue") == record.key]
    workloads = msgspec.json.decode(msgspec.json.encode(own), type=list[Workload])
    engine = Engine(Configuration())
    engine.step(record.spec.until, map(Observed, [replace(record, spec=blank), *workloads]))
    spent = engine.spending_of(record.key, record.spec.until)
    return unpack(spent.accounts) if spent else []


def _key(doc: Doc) -> tuple[str, str]:
    return doc["metadata"]["namespace"], doc["metadata"]["name"]
