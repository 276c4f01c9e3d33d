"""Keeps the conditions of the Workloads in line true to what blocks them."""

import sys
from functools import partial
from itertools import chain

from kwota.engine.cache.objects import Cache
from kwota.engine.diagnosis.in_line import blocker_in_line, blocker_of_nominee
from kwota.engine.ledger import Ledger
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.index import Order, covers
from kwota.engine.model.infos import ClusterQueueInfo, EquivalenceClass, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.quota.tree import Account, Usage
from kwota.engine.topology.shapes import PodShape
from kwota.engine.views import Stage
from kwota.engine.work import Work
from kwota.engine.workload.tracker import WorkloadTracker


class Reasons:
    """A Workload gets its reason as it comes into line. After that it waits its turn, since reasons cost writes."""

    def __init__(
        self, agenda: Agenda, policies: PolicySet, cache: Cache, ledger: Ledger, tracker: WorkloadTracker, terse: bool
    ) -> None:
        self._agenda, self._policies, self._cache = agenda, policies, cache
        self._ledger, self._tracker = ledger, tracker
        self._terse = self._only_nominees = terse
        # The rotation: the classes that are yet to come, and how far it has got in the last of them.
        self._classes: list[EquivalenceClass] = []
        self._cursor: Order = ()

    def refresh(self, count: int) -> Work:
        """It ends early with the rotation."""
        self._only_nominees = False
        if not self._classes:
            self._classes = [eq_class for queue in self._cache.queues.values() for eq_class in queue.classes.values()]
        while self._classes:
            eq_class = self._classes[-1]
            if (info := eq_class.members.first(self._cursor)) is None:
                self._classes.pop()
                self._cursor = ()
            elif count:
                self._cursor, count = (*info.order, 0), count - 1
                if self._policies.hold(info, eq_class.queue):
                    self._agenda.reconsider(info)
                self._agenda.to_explain[info] = None
            else:
                return
            yield

    def write(self) -> Work:
        while self._agenda.to_check_sizes:
            yield from self._find_oversized(*self._agenda.to_check_sizes.popitem())
        infos = self._agenda.take_unexplained()
        if self._only_nominees:
            infos = [info for info in infos if info.reservation]
        if self._cache.has_topology:
            alike: dict[tuple[PodShape, ...], list[WorkloadInfo]] = {}
            for info in infos:  # so that the nodes' fit counts are worked out once for each shape
                shapes = tuple(PodShape.of(pod_set.requests, pod_set.constraints) for pod_set in info.demand)
                alike.setdefault(shapes, []).append(info)
                yield
            infos = chain.from_iterable(alike.values())
        for info in infos:
            self._tracker.guarded(info, self._write, info)
            yield

    def _find_oversized(self, queue: ClusterQueueInfo, old_capacities: Usage) -> Work:
        """Only their reasons quote the queue's maximum capacity."""

        def unquoted(account: Account) -> int:
            old = old_capacities.get(account, 0)
            return sys.maxsize if old == account.max_capacity else min(old, account.max_capacity)

        for eq_class in queue.classes.values():
            limits = [
                min([unquoted(option.accounts[position]) for option in request.options], default=sys.maxsize)
                for request in eq_class.requests
                for position in range(len(request.resources))
            ]
            cursor: Order = ()
            while info := eq_class.members.first_beyond(cursor, partial(covers, limits)):
                self._agenda.to_explain[info], cursor = None, (*info.order, 0)
                yield

    def end_step(self) -> None:
        self._only_nominees = self._terse

    def _write(self, info: WorkloadInfo) -> None:
        if info.eq_class:
            blocker = blocker_in_line(info, info.eq_class, self._cache.config, self._policies, self._ledger)
            self._tracker.explain(info, blocker)
        elif info.reservation and info.reservation.stage is Stage.NOMINATED:
            self._tracker.explain(info, blocker_of_nominee(info, self._cache.config, self._policies, self._ledger))
