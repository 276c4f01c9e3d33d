"""The tables as they are now. A change here needs a file in migrations/versions; a test compares the two."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, MetaData, Table, Text
from sqlalchemy.types import TypeEngine

metadata = MetaData()


def _columns(kind: type[TypeEngine[Any]], *names: str, key: bool = False) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=key, nullable=False, autoincrement=False) for name in names]


def _party() -> list[Column[Any]]:
    return [*_columns(Text, "user_name", "namespace", "cluster_queue", "cohort"), *_columns(Boolean, "unverified")]


# What was seen.

# `record` is the whole JobRecord, as JSON. The other columns repeat what it is looked up by.
jobs = Table(
    "jobs",
    metadata,
    *_columns(Text, "id", key=True),
    *_columns(BigInteger, "submitted", "ended"),
    *_columns(Text, "namespace", "name", "user_name", "local_queue", "cluster_queue", "state", "record"),
    Index("jobs_by_end", "ended", "submitted"),
    Index("jobs_by_submission", "submitted", "ended"),
    *(
        Index(f"jobs_by_{column}", column, "submitted")
        for column in ("namespace", "name", "user_name", "local_queue", "cluster_queue", "state")
    ),
)
workloads = Table(
    "workloads",
    metadata,
    *_columns(Text, "uid", key=True),
    *_columns(Text, "job"),
    *_columns(Boolean, "live"),
    Index("workloads_by_job", "job"),
    Index("workloads_by_life", "live"),
)
setups = Table(
    "setups",
    metadata,
    *_columns(Text, "kind", "key", key=True),
    *_columns(BigInteger, "since", key=True),
    *_columns(BigInteger, "until"),
    *_columns(Text, "spec"),
)

# How far it was seen.

# Every change of the kind up to the resource version `position` is recorded, and was at the time `seen`.
cursors = Table("cursors", metadata, *_columns(Text, "kind", key=True), *_columns(BigInteger, "position", "seen"))
gaps = Table(
    "gaps",
    metadata,
    *_columns(Text, "reason", key=True),
    *_columns(BigInteger, "since", key=True),
    *_columns(BigInteger, "until"),
)
# A gap that lasts until the object is mended or gone.
unreadable = Table("unreadable", metadata, *_columns(Text, "kind", "uid", key=True), *_columns(BigInteger, "since"))
clusters = Table("clusters", metadata, *_columns(Text, "uid", key=True))  # one row

# Sums of whole days. Those of a day count only while it is in `summed_days`, and can be made again from the above.

summed_days = Table("summed_days", metadata, *_columns(BigInteger, "day", key=True))
daily_use = Table(
    "daily_use",
    metadata,
    *_columns(BigInteger, "day"),
    *_party(),
    *_columns(Text, "flavor", "resource"),
    *_columns(Double, "used", "borrowed", "lost"),
    Index("daily_use_by_day", "day"),
)
daily_waits = Table(
    "daily_waits",
    metadata,
    *_columns(BigInteger, "day"),
    *_party(),
    *_columns(BigInteger, "queued", "held", "starts", "waited", "longest"),
    Index("daily_waits_by_day", "day"),
)
daily_curves = Table(
    "daily_curves",
    metadata,
    *_columns(BigInteger, "day", key=True),
    *_columns(Text, "cluster_queue", "flavor", "resource", key=True),
    *_columns(Text, "curve"),
)
