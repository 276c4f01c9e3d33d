"""A run is charged before its Workload forgets it: such a write waits until the QueueSpending has caught up.

The end of a job is no such write, since a finished Workload still says what it held and until when.
"""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from kwota.api import keys
from kwota.api.annotations import LIVE_PODS
from kwota.api.spending import QueueSpending, QueueSpendingSpec
from kwota.api.status import holds_quota
from kwota.api.workload import FINISHED, QUOTA_RESERVED, Workload

HoldsBack = Callable[[Workload, Workload], bool]  # a driver's word on a write, from what is stored to what is wanted


class RecordWait(NamedTuple):
    """A write may go ahead once the QueueSpending of `queue` reaches `until`."""

    queue: str
    until: datetime
    frees_quota: bool  # so other jobs may be waiting too
    stored: Workload  # once this has changed, the write may have been withdrawn, and a later one must wait afresh


class SpendingGate:
    """A driver asks it before each write to a Workload. `is_counted` says whether a ClusterQueue has a budget now."""

    def __init__(self, is_counted: Callable[[str], bool]) -> None:
        self._is_counted = is_counted
        self._stored: dict[str, QueueSpendingSpec] = {}
        self._waits: dict[str, RecordWait] = {}  # by the key of the Workload

    def wait_for(self, stored: Workload, wanted: Workload, now: datetime) -> RecordWait | None:
        """None if the write may be sent now. It must be asked again before each try."""
        admission = stored.status.admission
        if admission is None:
            return None
        record = self._stored.get(queue := admission.cluster_queue)
        if not (self._is_counted(queue) or (record and record.resources)) or not _forgets(stored, wanted):
            return None
        wait = self._waits.pop(stored.key, None)
        if wait is None or wait.stored != stored:
            finished = stored.condition(FINISHED)
            until = min(now, finished.last_transition_time) if finished and finished.holds else now
            wait = RecordWait(queue, until, holds_quota(stored), stored)
        if record and record.until >= wait.until:
            return None
        self._waits[stored.key] = wait
        return wait

    def could_vanish(self, workload: Workload) -> bool:
        """It was made by hand, and needs the finalizer that a job's Workload has. A life cycle takes that off again."""
        meta, admission = workload.metadata, workload.status.admission
        if keys.IN_USE in meta.finalizers or meta.owner_references or keys.JOB_UID in meta.labels or not admission:
            return False
        return holds_quota(workload) and not meta.deletion_timestamp and self._is_counted(admission.cluster_queue)

    def note_stored(self, record: QueueSpending) -> None:
        self._stored[record.key] = record.spec

    def forget(self, key: str) -> None:
        """The Workload is gone."""
        self._waits.pop(key, None)


def _forgets(stored: Workload, wanted: Workload) -> bool:
    may_go = keys.IN_USE in stored.metadata.finalizers and keys.IN_USE not in wanted.metadata.finalizers
    return may_go or _run(stored) != _run(wanted)


def _run(workload: Workload) -> object:
    """All that says how much quota it holds, and since when."""
    meta, status, reserved = workload.metadata, workload.status, workload.condition(QUOTA_RESERVED)
    given = status.admission.pod_set_assignments if status.admission else ()
    return (
        meta.uid,
        reserved and (reserved.status, reserved.last_transition_time),
        [(each.name, each.count, each.resource_usage) for each in given],
        [pod_set.count for pod_set in workload.spec.pod_sets],
        status.reclaimable_pods,
        meta.annotations.get(LIVE_PODS),
    )
