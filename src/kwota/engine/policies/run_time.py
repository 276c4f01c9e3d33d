"""`runTime` of a QueuePolicy, for every Workload, whoever made it and whether or not it has passed a webhook."""

from kwota.api import keys
from kwota.api.run_time import excess, with_default_limit
from kwota.api.status import time_left
from kwota.api.workload import Workload
from kwota.engine.blockers import EXCEEDS_RUN_TIME, PolicyBlocker
from kwota.engine.model.infos import ClusterQueueInfo, WorkloadInfo
from kwota.engine.policy import Policy


class RunTimes(Policy):
    """Gives a Workload the default time limit, and holds one that asks for more than the max."""

    def with_defaults(self, workload: Workload, queue: ClusterQueueInfo) -> Workload:
        return with_default_limit(workload, queue.policy.run_time) if queue.policy else workload

    def hold(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> PolicyBlocker | None:
        if not (queue.policy and queue.policy.run_time.max) or info.predecessor_in(queue):  # that job runs already
            return None
        if not (problem := excess(time_left(info.workload), queue.policy.run_time)):
            return None
        remedy = f"Lower the job's label {keys.MAX_EXEC_TIME}, or take it away to get the queue's default."
        return PolicyBlocker(EXCEEDS_RUN_TIME, f"its time limit of {problem} in ClusterQueue {queue.name}", remedy)
