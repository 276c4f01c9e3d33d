"""Foresees the return of preempted Workloads that are still stopping, so that nothing starts only to make way."""

from collections.abc import Iterable
from itertools import chain, islice

from kwota.api.config import Configuration
from kwota.engine.ledger import imagine
from kwota.engine.model.infos import ClusterQueueInfo, EquivalenceClass, QuotaReservation, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.preemption.finder import RETURNS_FORESEEN, VictimFinder, swap
from kwota.engine.queue.classes import head_of
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.flavors import FlavorAssigner


def return_to_await(unstarted: QuotaReservation, config: Configuration, policies: PolicySet) -> WorkloadInfo | None:
    """A stopping Workload whose return to the line would get this assumed or nominated one preempted."""
    if (threat := _first_threat(unstarted)) is None:
        return None
    coming = _coming(unstarted.queue, threat)
    with WhatIf() as what_if:
        for _ in range(2):  # one that starts can give an earlier one the right to preempt
            for info, eq_class in list(coming.items()):
                attempt = FlavorAssigner(info, eq_class, config, policies, VictimFinder(config)).assign()
                if unstarted in attempt.victims:
                    return threat
                if attempt.possible:
                    swap(what_if, attempt.victims, imagine(info, eq_class.queue, attempt.usage))
                    del coming[info]
    return None


def _first_threat(unstarted: QuotaReservation) -> WorkloadInfo | None:
    """Only a senior of its own queue can be one, unless it borrows."""
    queue = unstarted.queue
    if queue.spec.preemption.within_cluster_queue != "Never":
        for returning in queue.returning:
            if returning.order < unstarted.info.order:
                return returning
    if any(account.borrows for account in unstarted.usage):
        return next((returning for other in queue.tree.queues for returning in other.returning), None)
    return None


def _coming(queue: ClusterQueueInfo, threat: WorkloadInfo) -> dict[WorkloadInfo, EquivalenceClass]:
    """The first few that will ask for quota in its tree: heads of queues, and then those that return."""
    heads = filter(None, map(head_of, chain([queue], queue.tree.queues)))
    returning = chain([threat], queue.returning, *(other.returning for other in queue.tree.queues))
    infos = [*_first_few(heads), *_first_few(returning)]
    return {info: eq_class for info in infos if (eq_class := info.eq_class or info.returns_to)}


def _first_few(infos: Iterable[WorkloadInfo]) -> list[WorkloadInfo]:
    return sorted(islice(infos, RETURNS_FORESEEN), key=lambda info: info.order)
