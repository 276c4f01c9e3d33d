"""Fills in for what the user may not read, and knows which answers that puts in doubt."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec.structs import replace

from kwota.api.cluster import Namespace
from kwota.api.cluster_state import ClusterState
from kwota.api.meta import Condition, Object, ObjectMeta
from kwota.api.quantity import amount_of, format_amount
from kwota.api.queues import (
    AdmissionCheck,
    AdmissionCheckSpec,
    AdmissionCheckStatus,
    ClusterQueue,
    LocalQueue,
    ResourceFlavor,
)
from kwota.api.runtimes import Runtime
from kwota.api.selectors import LabelSelector
from kwota.api.status import holds_quota
from kwota.api.stored_messages import is_outside_namespace_selector
from kwota.api.workload import (
    ADMITTED,
    PODS_READY,
    QUOTA_RESERVED,
    Admission,
    PodSet,
    PodSetAssignment,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from kwota.engine.blockers import Blocker, UncountedDevices
from kwota.engine.core import Inspector
from kwota.engine.views import ClusterQueueView
from kwota.offline.wording import counted

_HIGHEST_PRIORITY = 2**31 - 1

_NO_CONTAINERS = msgspec.Raw(b'{"spec":{"containers":[]}}')


class RbacGaps:
    """`inspector` is of the engine that is given what `completed` returns."""

    def __init__(self, state: ClusterState, inspector: Inspector) -> None:
        self._state, self._hidden, self._inspector = state, state.hidden, inspector
        self._holders: Counter[str] = Counter()  # the hidden ones, by ClusterQueue

    def completed(self) -> list[Object]:
        """What could be read, and stand-ins for the rest."""
        state, queues = self._state, self._state.of_type(ClusterQueue)
        objects = [obj for obj in state.objects if not isinstance(obj, Runtime)]
        if "ResourceFlavor" in self._hidden:
            names = {flavor.name for q in queues for group in q.spec.resource_groups for flavor in group.flavors}
            objects += [ResourceFlavor(metadata=ObjectMeta(name=name)) for name in sorted(names)]
        if "AdmissionCheck" in self._hidden:
            names = {rule.name for q in queues for rule in q.spec.admission_checks_strategy.admission_checks}
            objects += [_active_check(name, state.now) for name in sorted(names)]
        if "Namespace" in self._hidden:
            objects += self._without_selectors(queues)
        if "Workload" in self._hidden:
            objects += self._stand_ins(queues)
        return objects

    def unreadable(self, queue: ClusterQueueView) -> str | None:
        """What it lacks to say anything of this queue's quota."""
        if queue.obj is None:
            return f"ClusterQueue {queue.name}" if "ClusterQueue" in self._hidden else None
        if queue.cohort and not self._hidden.isdisjoint(("ClusterQueue", "Cohort")):
            return f"the quotas of cohort {queue.cohort}"
        return None

    def of_devices(self, blocker: Blocker | None) -> str | None:
        """What it lacks to be sure that these devices cannot be counted."""
        kinds = blocker.depends_on if isinstance(blocker, UncountedDevices) else ()
        return next((f"every {kind} that its devices depend on" for kind in kinds if kind in self._hidden), None)

    def waiting(self, queue: ClusterQueueView) -> int:
        """How many hidden Workloads wait in it."""
        if queue.obj is None or self._hidden.isdisjoint(("Workload", "LocalQueue")):
            return 0
        return max(0, queue.obj.status.pending_workloads - queue.pending)

    def waiting_in_tree(self, queue: ClusterQueueView) -> int:
        if self._hidden.isdisjoint(("Workload", "LocalQueue")):
            return 0
        return sum(self.waiting(self._inspector.queue(name)) for name in queue.tree)

    def unforeseeable(self, queue: ClusterQueueView) -> str | None:
        """Why running this queue's tree forward would mislead."""
        if lacking := self.unreadable(queue):
            return f"You may not read {lacking}."
        if "QueueSpending" in self._hidden and any(map(self._inspector.has_budgets, queue.tree)):
            return "It depends on what has been spent of a budget, which you may not read."
        needed = {"ResourceFlavor", "Node", "Pod", "Workload"} if queue.tree_has_topology else {"ResourceFlavor"}
        if kinds := sorted(self._hidden & needed):
            return f"It depends on {kinds[0]}s that you may not list."
        if count := sum(self._holders[name] for name in queue.tree) + self.waiting_in_tree(queue):
            return f"It depends on {counted(count, 'job')} in namespaces that you may not read."
        return None

    def _without_selectors(self, queues: list[ClusterQueue]) -> Iterator[ClusterQueue]:
        """A namespace whose labels are hidden is taken to match, unless the controller has said that it does not."""
        known = {namespace.key for namespace in self._state.of_type(Namespace)}
        local_queues = [local for local in self._state.of_type(LocalQueue) if local.metadata.namespace not in known]
        refused = {
            f"{workload.metadata.namespace}/{workload.spec.queue_name}"
            for workload in self._state.of_type(Workload)
            if is_outside_namespace_selector(workload)
        }
        names = {local.spec.cluster_queue for local in local_queues if local.key not in refused}
        for queue in queues:
            if queue.key in names and queue.spec.namespace_selector:
                yield replace(queue, spec=replace(queue.spec, namespace_selector=LabelSelector()))

    def _stand_ins(self, queues: list[ClusterQueue]) -> Iterator[Workload]:
        """A queue's status has the sum of what its Workloads hold."""
        seen = defaultdict(list)
        for workload in self._state.of_type(Workload):
            if (admission := workload.status.admission) and holds_quota(workload):
                seen[admission.cluster_queue].append(admission)
        for queue in queues:
            if (count := queue.status.reserving_workloads - len(seen[queue.key])) > 0:
                self._holders[queue.key] = count
                yield _stand_in(queue.key, _unaccounted(queue, seen[queue.key]), self._state.now)


def _unaccounted(queue: ClusterQueue, seen: list[Admission]) -> Counter[tuple[str, str]]:
    usage: Counter[tuple[str, str]] = Counter()
    for flavor in queue.status.flavors_reservation:
        for each in flavor.resources:
            usage[flavor.name, each.name] = amount_of(each.name, each.total or 0)
    for given in (each for admission in seen for each in admission.pod_set_assignments):
        for resource, name in given.flavors.items():
            usage[name, resource] -= amount_of(resource, given.resource_usage.get(resource, 0))
    return +usage


def _true(kind: str, now: datetime) -> Condition:
    return Condition(type=kind, status="True", reason=kind, message="", last_transition_time=now)


def _active_check(name: str, now: datetime) -> AdmissionCheck:
    status = AdmissionCheckStatus(conditions=(_true("Active", now),))
    return AdmissionCheck(metadata=ObjectMeta(name=name), spec=AdmissionCheckSpec(controller_name=""), status=status)


def _stand_in(queue: str, usage: Counter[tuple[str, str]], now: datetime) -> Workload:
    given = tuple(
        PodSetAssignment(
            name=f"{flavor} {resource}",
            flavors={resource: flavor},
            resource_usage={resource: format_amount(resource, amount)},
        )
        for (flavor, resource), amount in usage.items()
    )
    pod_sets = tuple(PodSet(name=each.name, template=_NO_CONTAINERS) for each in given)
    return Workload(
        metadata=ObjectMeta(name=queue, creation_timestamp=now),
        spec=WorkloadSpec(pod_sets=pod_sets, priority=_HIGHEST_PRIORITY),
        status=WorkloadStatus(
            conditions=tuple(_true(kind, now) for kind in (QUOTA_RESERVED, ADMITTED, PODS_READY)),
            admission=Admission(cluster_queue=queue, pod_set_assignments=given),
        ),
    )
