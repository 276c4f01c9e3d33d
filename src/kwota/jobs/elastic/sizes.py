"""How many pods an elastic job wants, has and has quota for, and what follows for a slice that holds quota."""

from collections import Counter
from typing import NamedTuple

from kwota.api.slices import despite_a_shrink
from kwota.api.status import admitted_count
from kwota.api.workload import Workload
from kwota.jobs.framework.job import Job


class Size(NamedTuple):
    """The numbers of pods of one pod set."""

    asked: int  # by the job's spec
    needed: int  # that less those which are done and get no successor
    stated: int  # by the slice's spec
    live: int  # that less its reclaimable pods
    paid: int  # no more than that, nor than it was admitted with
    ungated: int  # exist and have not ended, even if they are terminating
    ready: int

    @property
    def must_grow(self) -> bool:
        return self.needed > self.paid

    @property
    def room(self) -> int:
        """For pods that are still gated."""
        return max(0, min(self.paid, self.needed) - self.ungated)

    @property
    def to_state(self) -> int:
        """Quota follows the pods, so a slice shrinks only as they go."""
        return min(self.stated, max(self.asked, self.ungated))

    @property
    def to_keep_live(self) -> int:
        """It never rises, since only a new slice gets more quota."""
        return min(self.live, self.to_state, max(self.needed, self.ungated))


def sizes_of(job: Job, workload: Workload) -> dict[str, Size]:
    """By pod set. A job that is not elastic asks for what its Workload states."""
    roles = {role.name: role for role in job.elastic_roles}
    admission = workload.status.admission
    admitted = (
        {each.name: admitted_count(workload, each) for each in admission.pod_set_assignments} if admission else {}
    )
    done = {pods.name: pods.count for pods in workload.status.reclaimable_pods}
    live = {each.name: max(0, each.count - done.get(each.name, 0)) for each in workload.spec.pod_sets}
    live = despite_a_shrink(live, workload) if done else live
    pods = [pod for pod in job.cluster.job_pods.of(workload) if not pod.gated]
    ungated, ready = Counter(pod.pod_set for pod in pods), Counter(pod.pod_set for pod in pods if pod.ready)
    if job.cluster.is_on_a_worker(workload):  # which reports those that have gone as reclaimable
        ungated = Counter(live)
    sizes = {}
    for pod_set in workload.spec.pod_sets:
        name, asked, needed = pod_set.name, pod_set.count, live[pod_set.name]
        if role := roles.get(name):
            asked, needed = role.count, max(0, min(role.count, (role.total or role.count) - role.done))
        paid = min(live[name], admitted.get(name, 0))
        sizes[name] = Size(asked, needed, pod_set.count, live[name], paid, ungated[name], ready[name])
    return sizes


def reclaimable(job: Job, workload: Workload) -> dict[str, int] | None:
    """None while the slice has yet to shrink, since they are counted against its size."""
    sizes = sizes_of(job, workload)
    if any(size.to_state < size.stated for size in sizes.values()):
        return None
    return {name: size.stated - size.to_keep_live for name, size in sizes.items()}


def is_ready_as_admitted(job: Job, workload: Workload) -> bool:
    """An operator calls a job unready while pods are gated. Waiting for quota to grow must not get it evicted."""
    sizes = sizes_of(job, workload).values()
    growing = [size for size in sizes if size.must_grow]
    if job.waiting or not growing:
        return False
    # Other pod sets may have pods that come late or have ended, such as one that submits the work.
    return all(size.ready >= size.paid for size in growing) and all(
        size.ready >= min(size.ungated, size.needed) for size in sizes
    )
