"""What was spent after a QueueSpending was written. The stored Workloads still show all of it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from kwota.api import keys
from kwota.api.budget_periods import Span
from kwota.api.config import Configuration
from kwota.api.slices import are_enabled, replaces
from kwota.api.workload import FINISHED, QUOTA_RESERVED, Workload
from kwota.engine.model.infos import ClusterQueueInfo
from kwota.engine.quota.tree import by_resource
from kwota.engine.workload.admissions import usage_of
from kwota.engine.workload.charges import live_counts


class HeldQuota(NamedTuple):
    """Quota that was held for some time."""

    amounts: Counter[str]
    held: Span


def stretches_of(
    workload: Workload, stored: Mapping[str, Workload], since: Span, config: Configuration
) -> Iterator[HeldQuota]:
    """Of its latest run, as far as that falls in `since`. A slice pays only for what its predecessor does not hold."""
    if (run := _latest_run(workload, since, config)) is None:
        return
    predecessor = stored.get(workload.metadata.annotations.get(keys.SLICE_REPLACEMENT_FOR, ""))
    is_growth = predecessor and are_enabled(config) and replaces(workload, predecessor)
    if predecessor and is_growth and (both := _latest_run(predecessor, run.held, config)):
        yield HeldQuota(run.amounts, Span(run.held.start, both.held.start))
        yield HeldQuota(run.amounts - both.amounts, both.held)
        yield HeldQuota(run.amounts, Span(both.held.end, run.held.end))
    else:
        yield run


def _latest_run(workload: Workload, within: Span, config: Configuration) -> HeldQuota | None:
    admission, reserved = workload.status.admission, workload.condition(QUOTA_RESERVED)
    if admission is None or (reserved and not reserved.holds):
        return None
    start = max(within.start, reserved.last_transition_time) if reserved else within.start
    end = min(within.end, _finished_at(workload) or within.end)
    if start >= end:
        return None
    usage = usage_of(ClusterQueueInfo(admission.cluster_queue), workload, admission, live_counts(workload, config))
    return HeldQuota(Counter(by_resource(usage)), Span(start, end))


def _finished_at(workload: Workload) -> datetime | None:
    finished = workload.condition(FINISHED)
    return finished.last_transition_time if finished and finished.holds else None
