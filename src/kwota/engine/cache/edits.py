"""Takes the administrator's edits into the cache, and finds the queues and Workloads that they concern."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from kwota.api.annotations import own_settings
from kwota.api.cluster import LimitRange, Namespace, Node, RuntimeClass
from kwota.api.devices import DeviceClass, ResourceClaimTemplate, ResourceSlice
from kwota.api.meta import Object
from kwota.api.pods import Pod
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import (
    AdmissionCheck,
    ClusterQueue,
    ClusterQueueSpec,
    Cohort,
    FairSharing,
    LocalQueue,
    ResourceFlavor,
    Topology,
)
from kwota.engine.cache import statuses
from kwota.engine.cache.bad_settings import bad_annotation, bad_quantity
from kwota.engine.cache.cohort_trees import link, quota_and_weight
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.cache.queue_policies import policy_conditions, policy_in_force
from kwota.engine.messages import Stale
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, CohortInfo, CohortTree, Effect, LocalQueueInfo, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.quota.tree import QuotaNode, Usage
from kwota.engine.work import Work

T = TypeVar("T", bound=Object)


class Edits:
    """Takes in a batch of edits with `observe`, and acts on them together in `settle`."""

    def __init__(self, clock: Clock, agenda: Agenda, policies: PolicySet, cache: Cache, nodes: NodeCache) -> None:
        self._clock, self._agenda, self._policies, self._cache, self._nodes = clock, agenda, policies, cache, nodes
        # What `settle` has to act on.
        self._flavors_edited = False
        self._edited: dict[ClusterQueueInfo | CohortInfo, None] = {}
        self._references_edited = False  # a check or a topology
        self._refiled: dict[ClusterQueueInfo, None] = {}  # those of the edited where more than amounts has changed
        self._affected: dict[LocalQueueInfo, None] = {}

    @property
    def is_edited(self) -> bool:
        is_edited = self._edited or self._affected or self._flavors_edited or self._references_edited
        return bool(is_edited or self._agenda.to_configure)

    def observe(self, obj: Object, present: bool) -> None:
        match obj:
            case ClusterQueue():
                self._observe_queue(self._cache.queue(obj.key), obj if present else None)
            case QueuePolicy():
                self._observe_policy(self._cache.queue(obj.key), obj if present else None)
            case LocalQueue():
                self._observe_local_queue(self._cache.local_queue(obj.key), obj if present else None)
            case Cohort():
                self._observe_cohort(obj, present)
            case ResourceFlavor():
                self._observe_flavor(obj, present)
            case AdmissionCheck():
                _store(self._cache.checks, obj, present)
                self._references_edited = True
            case Topology():
                _store(self._cache.topologies, obj, present)
                self._references_edited = True
            case Node():
                self._nodes.observe(obj, present)
            case Pod():
                self._nodes.observe_pod(obj, present)
            case Namespace():
                self._observe_namespace(obj, present)
            case LimitRange():
                self._observe_limit_range(obj, present)
            case RuntimeClass():
                known = _store(self._cache.runtime_classes, obj, present)
                if not (known and present and known.overhead == obj.overhead):
                    self._affected.update(dict.fromkeys(self._cache.local_queues.values()))
            case ResourceClaimTemplate() | DeviceClass() | ResourceSlice():
                if self._cache.devices.observe(obj, present):
                    self._affected.update(dict.fromkeys(self._cache.local_queues.values()))
            case _:
                raise TypeError(f"the engine has no use for a {obj.kind}")
        if isinstance(obj, ResourceFlavor | AdmissionCheck | Topology):
            self._agenda.outdate(Stale(obj.kind, obj.key))
            self._flavors_edited = self._cache.by_topology

    def settle(self, concerned: dict[WorkloadInfo, None]) -> Work:
        """Act on a batch of edits, and add the Workloads that must be filed afresh to `concerned`."""
        while self._agenda.to_configure:
            queue, _ = self._agenda.to_configure.popitem()
            self._configure(queue)
            self._edited[queue] = None
            yield
        if self._references_edited:
            self._references_edited = False
            for queue in self._cache.queues.values():
                if (
                    self._cache.inactivity(queue) != queue.inactive
                    or self._cache.delaying_flavors(queue) != queue.delaying_flavors
                ):
                    self._edit(queue)
                yield
        if self._flavors_edited:
            yield from self._rebuild_flavor_trees()
        capacities = {queue: _max_capacities(queue) for queue in self._edited_queues() if queue not in self._refiled}
        if self._edited:
            yield from self._rebuild_cohort_trees()
        for local_queue in self._affected:
            yield from self._settle_local_queue(local_queue, concerned)
        for queue in self._edited_queues():
            queue.conditions = statuses.queue_conditions(queue, self._clock.now)
            queue.policy_conditions = policy_conditions(queue, self._clock.now)
            if queue in self._refiled:
                yield from _add_all(queue.holders.values(), concerned)
                for local_queue in queue.local_queues.values():
                    yield from self._settle_local_queue(local_queue, concerned)
            else:
                self._agenda.to_check_sizes[queue] = capacities[queue]
                for local_queue in queue.local_queues.values():
                    self._agenda.outdate(local_queue.stale)
            yield
        self._edited, self._refiled, self._affected = {}, {}, {}

    def _edit(self, queue: ClusterQueueInfo) -> None:
        self._edited[queue] = self._refiled[queue] = None

    def _settle_local_queue(self, local_queue: LocalQueueInfo, concerned: dict[WorkloadInfo, None]) -> Work:
        local_queue.conditions = statuses.local_conditions(local_queue, self._clock.now)
        self._agenda.outdate(local_queue.stale)
        yield
        yield from _add_all(local_queue.members.values(), concerned)

    def _edited_queues(self) -> list[ClusterQueueInfo]:
        return [node for node in self._edited if isinstance(node, ClusterQueueInfo)]

    def _observe_namespace(self, namespace: Namespace, present: bool) -> None:
        def served() -> set[LocalQueueInfo]:
            return {each for each in local_queues if each.queue and self._cache.selects(each.queue, namespace.key)}

        local_queues = self._cache.in_namespace.get(namespace.key, {})
        before = served()
        _store(self._cache.namespaces, namespace, present)
        changed = before ^ served()
        self._affected.update((each, None) for each in local_queues if each in changed)

    def _observe_limit_range(self, limit_range: LimitRange, present: bool) -> None:
        namespace = limit_range.metadata.namespace
        before = self._cache.limits_in(namespace)
        _store(self._cache.limit_ranges.setdefault(namespace, {}), limit_range, present)
        if self._cache.limits_in(namespace) != before:
            self._affected.update(self._cache.in_namespace.get(namespace, {}))

    def _observe_cohort(self, obj: Cohort, present: bool) -> None:
        before = _store(self._cache.cohort_objects, obj, present)
        self._agenda.outdate(self._cache.cohort(obj.key).stale)
        if before and present and before.spec == obj.spec:
            return
        self._edited[self._cache.cohort(obj.key)] = None
        self._cache.bad_cohorts.pop(obj.key, None)
        if present and (bad_setting := bad_quantity(obj)):
            self._cache.bad_cohorts[obj.key] = bad_setting

    def _observe_queue(self, queue: ClusterQueueInfo, obj: ClusterQueue | None) -> None:
        before, queue.obj = queue.obj, obj
        self._agenda.outdate(queue.stale)
        if _terms(before) == _terms(obj):
            return
        filed_by = _filing_terms(before), queue.bad_setting
        for kind, names in (("ResourceFlavor", queue.flavor_names), ("AdmissionCheck", queue.check_names)):
            for name in names:  # it may have been their last user
                self._agenda.outdate(Stale(kind, name))
        queue.spec = obj.spec if obj else ClusterQueueSpec()
        unreadable = bad_quantity(obj) if obj else ""
        queue.groups, queue.weight = ((), 1.0) if unreadable else quota_and_weight(queue.spec)
        queue.bad_setting = unreadable or (bad_annotation(obj) if obj else "")
        queue.annotations = own_settings(obj.metadata.annotations) if obj and not queue.bad_setting else {}
        self._configure(queue)
        if before is None and obj:
            queue.conditions = obj.status.conditions
        self._edited[queue] = None
        if filed_by != (_filing_terms(obj), queue.bad_setting):
            self._edit(queue)

    def _observe_policy(self, queue: ClusterQueueInfo, obj: QueuePolicy | None) -> None:
        before, queue.policy_obj = queue.policy_obj, obj
        self._agenda.outdate(queue.policy_stale)
        if _terms(before) != _terms(obj):
            self._configure(queue)
            self._edit(queue)

    def _configure(self, queue: ClusterQueueInfo) -> None:
        queue.policy = policy_in_force(queue)
        if queue.policy_obj:
            self._agenda.outdate(queue.policy_stale)
        queue.effects, queue.rank_of = self._policies.configure(queue)
        if queue.groups:
            queue.groups = self._policies.quota(queue, queue.spec.resource_groups)
        queue.strict = queue.spec.queueing_strategy == "StrictFIFO" and Effect.LETS_PASS not in queue.effects

    def _observe_local_queue(self, local_queue: LocalQueueInfo, obj: LocalQueue | None) -> None:
        before, local_queue.obj = local_queue.obj, obj
        self._agenda.outdate(local_queue.stale)
        if _terms(before) == _terms(obj):
            return
        if local_queue.queue:
            del local_queue.queue.local_queues[local_queue.key]
            self._agenda.outdate(local_queue.queue.stale)
        if obj is None:
            local_queue.queue = None
            self._cache.forget_if_unnamed(local_queue)
        else:
            queue = local_queue.queue = self._cache.queue(obj.spec.cluster_queue)
            queue.local_queues[local_queue.key] = local_queue
            self._agenda.outdate(queue.stale)
            local_queue.bad_setting = bad_quantity(obj)
            if before is None:
                local_queue.conditions = obj.status.conditions
        self._policies.configure_local(local_queue)
        self._affected[local_queue] = None

    def _observe_flavor(self, flavor: ResourceFlavor, present: bool) -> None:
        before = _store(self._cache.flavors, flavor, present)
        if not (before and present and before.spec == flavor.spec):
            self._edit_users_of({flavor.key})
            if before and before.spec.topology_name:
                self._agenda.outdate(Stale("Topology", before.spec.topology_name))

    def _edit_users_of(self, flavors: set[str]) -> None:
        for queue in self._cache.queues.values():
            if not flavors.isdisjoint(queue.flavor_names):
                self._edit(queue)

    def _rebuild_flavor_trees(self) -> Work:
        self._flavors_edited = False
        changed: set[str] = set()
        yield from self._nodes.arrange(self._cache.flavors, self._cache.topologies, changed)
        if changed:
            self._edit_users_of(changed)

    def _rebuild_cohort_trees(self) -> Work:
        """Link all quota nodes afresh, and total up each tree that has gained, lost or edited one."""
        changed = [member for root in {node.root: None for node in self._edited} for member in root.subtree()]
        parents = {cohort: cohort.parent for cohort in self._cache.cohorts.values()}
        link(self._cache)
        yield
        self._link_flavor_trees()
        for cohort, parent in parents.items():
            if cohort.parent is not parent:  # making or breaking a cycle cuts or joins the other cohorts on it too
                changed += [cohort, parent] if parent else [cohort]
        for root in {list(node.lineage())[-1]: None for node in changed}:
            yield from self._total_up(root)

    def _total_up(self, root: QuotaNode) -> Work:
        yield from root.total_up()
        tree = CohortTree(root)
        if any(Effect.DEFERS in queue.effects for queue in tree.queues):
            tree.deferral = self._policies.deferral
        for node in root.subtree():
            assert isinstance(node, ClusterQueueInfo | CohortInfo)
            self._agenda.outdate(node.stale)
        for queue in tree.queues:
            if bool(queue.tree.deferral) != bool(tree.deferral):  # the keys of its classes may depend on that
                self._edit(queue)
            queue.tree = tree
            self._agenda.wake(queue)
            if (inactive := self._cache.inactivity(queue)) != queue.inactive:
                queue.inactive = inactive
                self._edit(queue)
            yield

    def _link_flavor_trees(self) -> None:
        flavor_trees = self._nodes.flavor_trees
        for queue in self._edited_queues():
            queue.flavor_trees = {name: flavor_trees[name] for name in queue.flavor_names if name in flavor_trees}
            queue.delaying_flavors = self._cache.delaying_flavors(queue)
        self._nodes.serve(self._cache.queues.values())


def _terms(obj: ClusterQueue | LocalQueue | QueuePolicy | None) -> object:
    """The parts of a queue that decisions depend on."""
    return obj and (obj.spec, obj.metadata.deletion_timestamp, own_settings(obj.metadata.annotations))


def _filing_terms(obj: ClusterQueue | None) -> object:
    """Those that decide where a Workload belongs, which amounts of quota and weights do not."""
    if obj is None:
        return None
    shape = [
        (group.covered_resources, [(flavor.name, [each.name for each in flavor.resources]) for flavor in group.flavors])
        for group in obj.spec.resource_groups
    ]
    return shape, _terms(replace(obj, spec=replace(obj.spec, resource_groups=(), fair_sharing=FairSharing())))


def _max_capacities(queue: ClusterQueueInfo) -> Usage:
    return {account: account.max_capacity for account in queue.accounts.values()}


def _add_all(infos: Iterable[WorkloadInfo], concerned: dict[WorkloadInfo, None]) -> Work:
    for info in infos:
        concerned[info] = None
        yield


def _store(table: dict[str, T], obj: T, present: bool) -> T | None:
    """Returns what was there before."""
    before = table.get(obj.key)
    if present:
        table[obj.key] = obj
    else:
        table.pop(obj.key, None)
    return before
