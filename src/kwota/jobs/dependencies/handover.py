"""Keeps a job that has ended from letting go of its Workload until its dependents have recorded how it ended.

So a crash loses no outcome, since the Workload's finalizer also keeps a job whose `ttlSecondsAfterFinished` is over.
And the job's quota does not come free before its dependents can take their turn for it.
"""

from collections.abc import Mapping
from datetime import datetime

from kwota.api import keys
from kwota.api.dependencies import job_uid, uids_served_by, with_record
from kwota.api.job_names import is_dependent
from kwota.api.reports import JobFinished, JobStopped
from kwota.api.workload import Workload
from kwota.jobs.dependencies.resolver import Resolver
from kwota.jobs.framework.actions import Action, CreateWorkload, DeleteWorkload, UpdateWorkload


class Handover:
    """Stands between the life cycles and whoever carries out their actions."""

    def __init__(self, resolver: Resolver, workloads: Mapping[str, Workload]) -> None:
        self._resolver, self._workloads = resolver, workloads
        self._kept: dict[str, str] = {}  # for the key of each Workload that has to wait, the UID of what has ended

    def amend(self, actions: list[Action], now: datetime) -> list[Action]:
        """What a life cycle may do now. A new Workload brings its record along, which saves a write."""
        if self._resolver.unrecorded and any(map(self._must_wait, actions)):
            return []
        return [self._with_record(action, now) for action in actions]

    def take_released(self) -> list[Workload]:
        """Their jobs' life cycles must run again."""
        released = [key for key, uid in self._kept.items() if uid not in self._resolver.unrecorded]
        for key in released:
            del self._kept[key]
        return [self._workloads[key] for key in released if key in self._workloads]

    def _must_wait(self, action: Action) -> bool:
        if workload := self._workloads.get(_let_go_by(action)):
            for uid in uids_served_by(workload):
                if uid in self._resolver.unrecorded:
                    self._kept[workload.key] = uid
                    return True
        return False

    def _with_record(self, action: Action, now: datetime) -> Action:
        if isinstance(action, CreateWorkload) and is_dependent(action.workload.metadata.annotations):
            return CreateWorkload(with_record(action.workload, self._resolver.record(job_uid(action.workload), now)))
        return action


def _let_go_by(action: Action) -> str:
    match action:
        case JobFinished() | JobStopped():
            return action.workload
        case DeleteWorkload():
            return action.workload.key
        case UpdateWorkload(old, new) if keys.IN_USE in old.metadata.finalizers:
            return "" if keys.IN_USE in new.metadata.finalizers else old.key
    return ""
