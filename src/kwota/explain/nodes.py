"""Words for a Workload that lacks room on the nodes of a topology."""

from kwota.engine.views import NodeGap
from kwota.explain.answers import Cause
from kwota.explain.phrases import job_names, sentence


def node_cause(gap: NodeGap) -> Cause:
    summary, *others = map(sentence, gap.texts)
    cause = Cause("TopologyFull", summary, others, ["Ask for fewer pods, or for a looser topology."])
    if not gap.fits_empty_nodes:
        cause.code = "ExceedsTopology" if gap.tried_every_flavor else cause.code
        cause.remedies.append("Add ready nodes to the flavor that take its pods.")
        return cause
    if gap.would_fit_now is not None:
        cause.summary += f" Now {gap.would_fit_now:,} would fit."
    if gap.users:
        cause.details.insert(0, f"Its nodes are used by {job_names(gap.users)}.")
    cause.remedies.insert(0, "Wait until pods have left those nodes.")
    return cause
