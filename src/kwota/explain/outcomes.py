"""Explains a mixture of stored Workloads, drafts, and jobs that get none."""

from collections.abc import Mapping, Sequence

from kwota.api.cluster_state import ClusterState
from kwota.api.workload import Workload
from kwota.explain.answers import Explanation
from kwota.explain.holding import PodNews
from kwota.explain.inquiry import Inquiry
from kwota.explain.submissions import Outcome


def explain_outcomes(
    state: ClusterState, outcomes: Sequence[Outcome], news: Mapping[str, PodNews], seconds: float
) -> list[Explanation]:
    """One for each, in order. `seconds` bounds the forecast."""
    stored = {workload.key for workload in state.of_type(Workload)}
    workloads = {each.key: each for each in outcomes if isinstance(each, Workload)}
    inquiry = Inquiry(state, [workload for key, workload in workloads.items() if key not in stored])
    answers = dict(zip(workloads, inquiry.explain(list(workloads), news, seconds), strict=True))
    return [answers[each.key] if isinstance(each, Workload) else each for each in outcomes]
