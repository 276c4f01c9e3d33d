"""Keeps the conditions of the Workloads in line true to what blocks them."""

from collections.abc import Iterable, Iterator
from itertools import chain

from kwota.engine.cache.objects import Cache
from kwota.engine.diagnosis.in_line import blocker_in_line, blocker_of_nominee
from kwota.engine.ledger import Ledger
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.infos import WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.topology.shapes import PodShape
from kwota.engine.views import Stage
from kwota.engine.workload.tracker import WorkloadTracker


class Reasons:
    """A Workload gets its reason as it comes into line. After that it waits its turn, since reasons cost writes."""

    def __init__(
        self, agenda: Agenda, policies: PolicySet, cache: Cache, ledger: Ledger, tracker: WorkloadTracker, terse: bool
    ) -> None:
        self._agenda, self._policies, self._cache = agenda, policies, cache
        self._ledger, self._tracker = ledger, tracker
        self._terse = self._only_nominees = terse
        self._rotation: list[WorkloadInfo] = []

    def refresh(self, count: int) -> None:
        self._only_nominees = False
        if not self._rotation:
            classes = [eq_class for queue in self._cache.queues.values() for eq_class in queue.classes.values()]
            self._rotation = [info for eq_class in classes for info in eq_class]
        for _ in range(min(count, len(self._rotation))):
            info = self._rotation.pop()
            if info.eq_class and self._policies.hold(info, info.eq_class.queue):
                self._agenda.reconsider(info)
            self._agenda.to_explain[info] = None

    def write(self) -> None:
        only_nominees, self._only_nominees = self._only_nominees, self._terse
        if not self._agenda.to_explain:
            return
        infos = self._agenda.take_unexplained()
        if only_nominees:
            infos = [info for info in infos if info.reservation]
        for info in _by_pod_shape(infos) if self._cache.has_topology else infos:
            self._tracker.guarded(info, self._write, info)

    def _write(self, info: WorkloadInfo) -> None:
        if info.eq_class:
            blocker = blocker_in_line(info, info.eq_class, self._cache.config, self._policies, self._ledger)
            self._tracker.explain(info, blocker)
        elif info.reservation and info.reservation.stage is Stage.NOMINATED:
            self._tracker.explain(info, blocker_of_nominee(info, self._cache.config, self._policies, self._ledger))


def _by_pod_shape(infos: Iterable[WorkloadInfo]) -> Iterator[WorkloadInfo]:
    """So that the nodes' fit counts are worked out once for each shape, however many shapes there are."""
    alike: dict[tuple[PodShape, ...], list[WorkloadInfo]] = {}
    for info in infos:
        shapes = tuple(PodShape.of(pod_set.requests, pod_set.constraints) for pod_set in info.demand)
        alike.setdefault(shapes, []).append(info)
    return chain.from_iterable(alike.values())
