"""Words for the running jobs that a Workload still waits for when a forecast has come to its end."""

from collections.abc import Collection

from kwota.api.workload import ADMITTED, Workload
from kwota.engine.blockers import LimitBlocker
from kwota.engine.views import WorkloadView
from kwota.explain.answers import Cause
from kwota.explain.in_line import LineCauses
from kwota.explain.nameless import ViewersInspector
from kwota.explain.phrases import job_names


def holders_in_the_way(
    view: WorkloadView, cause: Cause, inspector: ViewersInspector, line: LineCauses
) -> list[WorkloadView]:
    if cause.code == "TopologyFull":
        return [each for each in inspector.workloads() if each.on_nodes]
    if not view.in_line or view.cluster_queue is None:
        return []
    [blocker] = inspector.blockers(view.workload.key)
    if isinstance(blocker, LimitBlocker):
        return inspector.holders_in_account(view.cluster_queue, blocker.account)
    return line.holders(view.cluster_queue)


def open_ended(holders: list[Workload], of_what_it_lacks: Collection[str]) -> str:
    """Everything that could end by itself has, so these are what it is left waiting for."""
    holders = [each for each in holders if each.key in of_what_it_lacks] or holders
    if unlimited := [each for each in holders if each.holds(ADMITTED)]:
        verb = "has" if len(unlimited) == 1 else "have"
        return f"It waits for {job_names(unlimited)}, which {verb} no run-time limit."
    return f"It waits for {job_names(holders)}, and nothing says when their admission checks will pass."
