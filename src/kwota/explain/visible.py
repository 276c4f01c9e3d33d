"""The parts of a cluster state that its viewer is shown: cohort trees, standings, notes, and the name of a job."""

from collections.abc import Collection

from kwota.api.cluster_state import ClusterState
from kwota.api.cohort_tree import Branch, cohort_tree
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import ClusterQueue, Cohort, LocalQueue
from kwota.api.standings import Standing, without_repeats
from kwota.api.viewer import Viewer
from kwota.api.windows import queues_at
from kwota.api.worker_loads import WorkerLoad, worker_loads
from kwota.api.workload import Workload
from kwota.explain.nameless import readable_part
from kwota.explain.phrases import FOREIGN_JOB, job_name
from kwota.offline.standings import Standings


def job_name_for(viewer: Viewer, workload: Workload) -> str:
    return job_name(workload) if viewer.reads(workload.metadata.namespace) else FOREIGN_JOB


def visible_notes(state: ClusterState) -> list[str]:
    return list(readable_part(state).notes)


def visible_roots(state: ClusterState) -> list[Branch]:
    """The cohort trees, with the quotas that windows give them now.

    Where a ClusterQueue is hidden, its LocalQueues' statuses still show what the user's own jobs hold.
    """
    queues = list(queues_at(state.of_type(ClusterQueue), state.of_type(QueuePolicy), state.now))
    known, local_queues = {queue.key for queue in queues}, _readable_local_queues(state)
    stand_ins = [
        ClusterQueue(metadata=local.metadata, status=local.status)
        for local in local_queues
        if "ClusterQueue" in state.hidden and local.spec.cluster_queue not in known
    ]
    roots = cohort_tree(state.of_type(Cohort), [*queues, *stand_ins])
    if state.viewer.reads_all_queues:
        return roots
    reached = {local.spec.cluster_queue for local in local_queues} | {each.key for each in stand_ins}
    return [root for root in roots if _has_any(root, reached)]


def visible_loads(state: ClusterState) -> list[WorkerLoad]:
    """They count everybody's jobs, as the statuses of the same ClusterQueues do."""
    loads = worker_loads(state.of_type(Workload))
    roots = visible_roots(state) if loads else []
    return [each for each in loads if any(_has_any(root, [each.cluster_queue]) for root in roots)]


def visible_standings(state: ClusterState) -> list[Standing]:
    """Everybody's for a viewer of all namespaces. Others get their own, and their user's in any further queue."""
    if state.hides_standings:
        return list(state.own_standings)
    standings, user = Standings(state.config, state.now, state.objects), state.viewer.user
    if state.viewer.namespaces is None:
        return standings.of_everybody()
    of_user = (each for each in standings.of_everybody() if user and (each.per, each.account) == ("User", user))
    return without_repeats([*_binding(state, standings), *of_user])


def own_standings(state: ClusterState) -> list[Standing]:
    """Under the limits and budgets that bind the viewer in the LocalQueues that they read, even if nothing runs."""
    if state.hides_standings:
        return list(state.own_standings)
    return without_repeats(_binding(state, Standings(state.config, state.now, state.objects)))


def _binding(state: ClusterState, standings: Standings) -> list[Standing]:
    user = state.viewer.user
    return [
        each
        for local in _readable_local_queues(state)
        for each in standings.of_user(user, local.key, local.spec.cluster_queue)
        if user or each.per != "User"  # a viewer with no name is not the unknown user of other people's jobs
    ]


def _readable_local_queues(state: ClusterState) -> list[LocalQueue]:
    return [local for local in state.of_type(LocalQueue) if state.viewer.reads(local.metadata.namespace)]


def _has_any(branch: Branch, queues: Collection[str]) -> bool:
    if branch.is_cohort:
        return any(_has_any(child, queues) for child in branch.children)
    return branch.name in queues
