"""Puts simulated pods on nodes, with Kwota's own pod scheduler."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec
from msgspec.structs import replace

from kwota.api.domains import unpack_domains
from kwota.api.events import Deleted, Observed
from kwota.api.meta import Object, ObjectMeta
from kwota.api.pods import Pod, PodTemplate
from kwota.api.workload import Workload
from kwota.offline.memory.bare_jobs import PodSetTemplate
from kwota.placement.messages import Bind, Bound, Event, Unschedulable
from kwota.placement.scheduler import Scheduler


@dataclass(eq=False)
class Launch:
    workload: Workload | None
    pods: list[Pod]
    unplaced: int
    tell: Callable[[str | None], None]  # why a pod finds no node, or None once all have one


class SimulatedNodes:
    """The nodes of a set-up, and the pods of the jobs that run on them."""

    def __init__(self, objects: Iterable[Object], clock: Callable[[], datetime]) -> None:
        self._scheduler = Scheduler(name=None, sweep=False)
        self._clock = clock
        self._events: list[Event] = [Observed(obj) for obj in objects]
        self._launches: dict[str, Launch] = {}  # by the UID of each pod
        self._serials = itertools.count(1)

    @property
    def wake_at(self) -> datetime | None:
        return self._clock() if self._events else self._scheduler.wake_at

    def launch(
        self,
        namespace: str,
        workload: Workload | None,
        groups: list[PodSetTemplate],
        tell: Callable[[str | None], None],
    ) -> Launch:
        pods = [pod for group in groups for pod in self._pods(namespace, group, _domains(workload, group.name))]
        launch = Launch(workload, pods, len(pods), tell)
        self._launches |= {pod.metadata.uid: launch for pod in pods}
        self._events += map(Observed, [workload, *pods] if workload else pods)
        return launch

    def clear(self, launch: Launch) -> None:
        for pod in launch.pods:
            del self._launches[pod.metadata.uid]
        self._events += map(Deleted, [*launch.pods, launch.workload] if launch.workload else launch.pods)

    def step(self) -> None:
        events, self._events = self._events, []
        for decision in self._scheduler.step(self._clock(), events):
            if isinstance(decision, Unschedulable):
                self._launches[decision.pod.metadata.uid].tell(decision.message)
            elif isinstance(decision, Bind):
                self._events.append(Bound(decision))
                for placement in decision.placements:
                    launch = self._launches[placement.pod.metadata.uid]
                    launch.unplaced -= 1
                    if not launch.unplaced:
                        launch.tell(None)

    def _pods(self, namespace: str, group: PodSetTemplate, domains: Iterator[dict[str, str]]) -> Iterator[Pod]:
        template = msgspec.convert(group.template, PodTemplate)
        spec = replace(template.spec, scheduling_gates=(), volumes=(), resource_claims=())
        for _ in range(group.count_at_once):
            name = f"pod-{next(self._serials)}"
            meta = ObjectMeta(
                name=name,
                namespace=namespace,
                uid=name,
                creation_timestamp=self._clock(),
                labels=template.metadata.labels,
                annotations=template.metadata.annotations,
            )
            domain = next(domains, None)
            yield Pod(metadata=meta, spec=replace(spec, node_selector=spec.node_selector | domain) if domain else spec)


def _domains(workload: Workload | None, pod_set: str) -> Iterator[dict[str, str]]:
    """For each pod in turn, the node labels of the topology domain that it was assigned."""
    if workload is None or workload.status.admission is None:
        return
    for assignment in workload.status.admission.pod_set_assignments:
        if assignment.name == pod_set and (topology := assignment.topology_assignment):
            for values, count in unpack_domains(msgspec.to_builtins(topology.slices)):
                yield from itertools.repeat(dict(zip(topology.levels, values, strict=True)), count)
