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
    uids_served_by,
)
from kwota.api.job_names import AFTER, AFTER_ANY, is_dependent
from kwota.api.slices import is_growth
from kwota.api.status import is_active
from kwota.api.workload import FINISHED, Workload
from kwota.engine.blockers import PolicyBlocker
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.policy import Policy, Stop

_Job = tuple[str, str]  # its namespace and UID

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
        self._followers: dict[_Job, dict[str, None]] = {}  # keys, by predecessor
        self._followed: dict[str, set[_Job]] = {}
        self._holders: dict[_Job, dict[WorkloadInfo, None]] = {}  # a job may have several Workloads
        self._held_for: dict[WorkloadInfo, tuple[_Job, ...]] = {}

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
        for job in self._followed.pop(workload.key, ()) if self._followed else ():
            del self._followers[job][workload.key]
            if not self._followers[job]:
                del self._followers[job]
        if present and is_dependent(workload.metadata.annotations) and (record := record_of(workload)):
            links = (link for link in record.links.values() if link.ending or link.workload)
            self._followed[workload.key] = {(workload.metadata.namespace, link.uid) for link in links}
            for job in self._followed[workload.key]:
                self._followers.setdefault(job, {})[workload.key] = None

    def on_reserved(self, reservation: QuotaReservation, sign: int) -> None:
        info = reservation.info
        if sign > 0:
            namespace = info.workload.metadata.namespace
            self._held_for[info] = tuple((namespace, uid) for uid in uids_served_by(info.workload))
            for job in self._held_for[info]:
                self._holders.setdefault(job, {})[info] = None
            return
        for job in self._held_for.pop(info):
            del self._holders[job][info]
            if not self._holders[job]:
                del self._holders[job]
            for key in self._followers.get(job, ()):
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
        others = (
            each for each in self._holders.get((info.workload.metadata.namespace, link.uid), ()) if each is not info
        )
        may_be_resumed = link.ending is Ending.DEACTIVATED
        return any(not (may_be_resumed and is_active(other.workload)) for other in others)

    def _workload_of(self, info: WorkloadInfo, link: Link) -> WorkloadInfo | None:
        other = self.workloads.get(f"{info.workload.metadata.namespace}/{link.workload}") if link.workload else None
        return other if other and other is not info and stands_for(other.workload, link.uid) else None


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
