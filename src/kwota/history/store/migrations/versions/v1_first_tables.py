"""The first tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, PrimaryKeyConstraint, Text

revision = "1"
down_revision = None


def _table(name: str, primary_key: str, /, **types: Any) -> None:
    columns = [Column(column, kind, nullable=False, autoincrement=False) for column, kind in types.items()]
    op.create_table(name, *columns, *([PrimaryKeyConstraint(*primary_key.split())] if primary_key else []))


def upgrade() -> None:
    looked_up = dict.fromkeys(("namespace", "name", "user_name", "local_queue", "cluster_queue", "state"), Text)
    _table("jobs", "id", id=Text, submitted=BigInteger, ended=BigInteger, **looked_up, record=Text)
    op.create_index("jobs_by_end", "jobs", ["ended", "submitted"])
    op.create_index("jobs_by_submission", "jobs", ["submitted", "ended"])
    for column in looked_up:
        op.create_index(f"jobs_by_{column}", "jobs", [column, "submitted"])
    _table("workloads", "uid", uid=Text, job=Text, live=Boolean)
    op.create_index("workloads_by_job", "workloads", ["job"])
    op.create_index("workloads_by_life", "workloads", ["live"])
    _table("setups", "kind key since", kind=Text, key=Text, since=BigInteger, until=BigInteger, spec=Text)

    _table("cursors", "kind", kind=Text, position=BigInteger, seen=BigInteger)
    _table("gaps", "reason since", reason=Text, since=BigInteger, until=BigInteger)
    _table("clusters", "uid", uid=Text)

    _table("summed_days", "day", day=BigInteger)
    party = dict.fromkeys(("user_name", "namespace", "cluster_queue", "cohort"), Text) | {"unverified": Boolean}
    use = dict.fromkeys(("used", "borrowed", "lost"), Double)
    _table("daily_use", "", day=BigInteger, **party, flavor=Text, resource=Text, **use)
    op.create_index("daily_use_by_day", "daily_use", ["day"])
    waits = dict.fromkeys(("queued", "held", "starts", "waited", "longest"), BigInteger)
    _table("daily_waits", "", day=BigInteger, **party, **waits)
    op.create_index("daily_waits_by_day", "daily_waits", ["day"])
    pool = dict.fromkeys(("cluster_queue", "flavor", "resource"), Text)
    _table("daily_curves", "day cluster_queue flavor resource", day=BigInteger, **pool, curve=Text)
