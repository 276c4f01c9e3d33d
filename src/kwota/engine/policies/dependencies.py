"""`kwota/after` and `kwota/after-any`: a job waits for other jobs to end.

Which jobs those are, and how they ended, is in a record on the Workload, which `jobs.dependencies` keeps.
"""

from functools import partial

from msgspec.structs import replace

from kwota.api.dependencies import (
    DEPENDENCY,
    DEPENDENCY_CYCLE,
    DEPENDENCY_FAILED,
    DEPENDENCY_MISSING,
    Dependency,
    Ending,
    Link,
    dependencies_of,
    ending_of,
    record_of,
    stands_for,
)
from kwota.api.job_names import AFTER, AFTER_ANY, is_dependent
from kwota.api.slices import is_growth
from kwota.api.status import is_active
from kwota.api.workload import FINISHED, Workload
from kwota.engine.blockers import PolicyBlocker
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.policy import Policy, Stop

_NAMES_LISTED = 5
_EDIT = f"edit the job's annotation {AFTER} or {AFTER_ANY}"
_FAILURES = {
    Ending.FAILED: "failed",
    Ending.DEACTIVATED: "was deactivated",
    Ending.DELETED: "was deleted before it was seen to succeed",
}


class Dependencies(Policy):
    """A dependent gets back in line in the very step that frees its predecessor's quota.

    Any earlier, it might preempt for quota that is about to come free. Any later, others would have passed it.
    """

    def start(self) -> None:
        self._followers: dict[str, dict[str, None]] = {}  # keys, by the key of a predecessor's Workload
        self._followed: dict[str, set[str]] = {}

    def hold(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> PolicyBlocker | None:
        if not (dependencies := self._dependencies(info)):
            return None
        if unmet := [each for each in dependencies if not each.is_met]:
            return _cycle(info.workload) or _missing(unmet) or _waiting(unmet)
        if stopping := [each for each in dependencies if each.link and self._still_holds_quota(info, each.link)]:
            return PolicyBlocker(DEPENDENCY, f"it waits for the pods of {_listed(stopping)} to stop")
        return None

    def deactivation(self, info: WorkloadInfo) -> Stop | None:
        if info.reservation:
            return None
        for name, must_succeed, link in self._dependencies(info):
            if link and link.ending and not link.satisfies(must_succeed):
                return Stop(DEPENDENCY_FAILED, f"its dependency {name}, which {_FAILURES[link.ending]}")
            if link and link.deadline and link.deadline <= self.clock.now:
                return Stop(DEPENDENCY_MISSING, f"its dependency {name}, which still does not exist after an hour")
        return None

    def on_observed(self, workload: Workload, present: bool) -> None:
        for key in self._followed.pop(workload.key, ()) if self._followed else ():
            del self._followers[key][workload.key]
            if not self._followers[key]:
                del self._followers[key]
        if present and is_dependent(workload.metadata.annotations) and (record := record_of(workload)):
            self._followed[workload.key] = {_key_of(workload, link) for link in record.links.values() if link.workload}
            for key in self._followed[workload.key]:
                self._followers.setdefault(key, {})[workload.key] = None

    def on_reserved(self, reservation: QuotaReservation, sign: int) -> None:
        if sign < 0:
            for key in self._followers.get(reservation.info.key, ()):
                if (follower := self.workloads.get(key)) and follower.set_aside_for:
                    self.agenda.reconsider(follower)

    def _dependencies(self, info: WorkloadInfo) -> list[Dependency]:
        if not is_dependent(info.workload.metadata.annotations) or is_growth(info.workload):  # its job runs already
            return []
        return list(dependencies_of(info.workload, partial(self._updated, info)))

    def _updated(self, info: WorkloadInfo, link: Link) -> Link:
        """A predecessor that is only a Workload frees its quota as it finishes, before that can be recorded."""
        other = None if link.ending else self._workload_of(info, link)
        if other and not other.reservation and other.workload.holds(FINISHED):
            return replace(link, ending=ending_of(other.workload))
        return link

    def _still_holds_quota(self, info: WorkloadInfo, link: Link) -> bool:
        other = self._workload_of(info, link)
        if other is None or other.reservation is None:
            return False
        return link.ending is not Ending.DEACTIVATED or not is_active(other.workload)  # or it has been resumed

    def _workload_of(self, info: WorkloadInfo, link: Link) -> WorkloadInfo | None:
        other = self.workloads.get(_key_of(info.workload, link)) if link.workload else None
        return other if other and other is not info and stands_for(other.workload, link.uid) else None


def _key_of(dependent: Workload, link: Link) -> str:
    return f"{dependent.metadata.namespace}/{link.workload}"


def _cycle(workload: Workload) -> PolicyBlocker | None:
    record = record_of(workload)
    if record is None or record.stopped or not record.cycle:
        return None
    text = f"its dependencies form a cycle of {_some_of(list(record.cycle), record.cycle_size)}"
    return PolicyBlocker(DEPENDENCY_CYCLE, text, f"Delete one of these jobs, or {_EDIT}.")


def _missing(unmet: list[Dependency]) -> PolicyBlocker | None:
    deadlines = {each: each.link.deadline for each in unmet if each.link and each.link.deadline}
    if not deadlines:
        return None
    text = f"it waits for {_listed(list(deadlines))}, which {'do' if len(deadlines) > 1 else 'does'} not exist yet"
    remedy = f"Create what is missing, or {_EDIT}. It is deactivated after an hour of waiting for that."
    return PolicyBlocker(DEPENDENCY_MISSING, text, remedy, min(filter(None, deadlines.values())))


def _waiting(unmet: list[Dependency]) -> PolicyBlocker:
    by_goal = {"succeed": [each for each in unmet if each.must_succeed]}
    by_goal["end"] = [each for each in unmet if not each.must_succeed]
    goals = " and ".join(f"for {_listed(each)} to {goal}" for goal, each in by_goal.items() if each)
    return PolicyBlocker(DEPENDENCY, f"it waits {goals}", f"To start it sooner, {_EDIT}.")


def _listed(dependencies: list[Dependency]) -> str:
    return _some_of([str(each.name) for each in dependencies[:_NAMES_LISTED]], len(dependencies))


def _some_of(names: list[str], count: int) -> str:
    return ", ".join(names) + (f" and {count - len(names):,} more" if count > len(names) else "")
