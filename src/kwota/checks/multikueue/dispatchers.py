"""Which workers are asked to admit a Workload, and when more are."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from kwota.api import keys
from kwota.api.config import IncrementalDispatcherConfig
from kwota.api.workload import QUOTA_RESERVED, Workload
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.soonest.forecast import WorkerQuestion
from kwota.checks.multikueue.soonest.rounds import next_round

ROUND = timedelta(minutes=5)


class WorkersToAsk(NamedTuple):
    """They are nominated beside those that are already."""

    workers: Sequence[str]
    again_at: datetime | None = None
    question: WorkerQuestion | None = None  # for a forecast, whose answer comes as the facts' `advice`


# It gets the connected workers of the Workload's MultiKueueConfig, in that one's order.
Dispatcher = Callable[[FleetJob, Workload, Sequence[str]], WorkersToAsk]


def all_at_once(job: FleetJob, workload: Workload, workers: Sequence[str]) -> WorkersToAsk:
    return WorkersToAsk(workers)


def incremental(job: FleetJob, workload: Workload, workers: Sequence[str]) -> WorkersToAsk:
    """Rounds count from the quota reservation, so a restart changes nothing."""
    config, reserved = job.facts.config, workload.condition(QUOTA_RESERVED)
    given = config.enabled("MultiKueueIncrementalDispatcherConfig") and config.multi_kueue.incremental_dispatcher_config
    began = reserved.last_transition_time if reserved else job.now
    rounds = max(0, (job.now - began) // ROUND) + 1
    count = rounds * (given or IncrementalDispatcherConfig()).step_size
    ordered = workers if config.enabled("MultiKueueIncrementalDispatcherRespectConfigOrder") else sorted(workers)
    return WorkersToAsk(ordered[:count], began + rounds * ROUND if count < len(workers) else None)


def soonest_start(job: FleetJob, workload: Workload, workers: Sequence[str]) -> WorkersToAsk:
    """One more in each round, by a fresh forecast."""
    candidates = tuple(each for each in workers if each not in workload.status.nominated_cluster_names)
    if candidates and (due := next_round(job, workload)) > job.now:
        return WorkersToAsk((), due)
    if len(candidates) < 2:
        return WorkersToAsk(candidates)
    if (advice := job.facts.advice.get(workload.key)) and advice.is_for(workload, candidates):
        return WorkersToAsk([advice.worker])
    return WorkersToAsk((), question=WorkerQuestion(workload, candidates))


# Under any other `dispatcherName`, another controller writes the nominations.
DISPATCHERS: dict[str, Dispatcher] = {
    keys.ALL_AT_ONCE: all_at_once,
    keys.INCREMENTAL: incremental,
    keys.SOONEST_START: soonest_start,
}
