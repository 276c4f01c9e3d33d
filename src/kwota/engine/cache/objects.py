"""The administrator's objects, and the cohort trees that they describe."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.annotations import own_settings
from kwota.api.cluster import LimitRange, LimitRangeItem, Namespace, Node, RuntimeClass
from kwota.api.cohort_tree import cycle_above
from kwota.api.config import Configuration
from kwota.api.devices import DeviceClass, ResourceClaimTemplate, ResourceSlice
from kwota.api.meta import Object
from kwota.api.pods import Pod
from kwota.api.quantity import parse_quantity
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import (
    AdmissionCheck,
    ClusterQueue,
    ClusterQueueSpec,
    Cohort,
    CohortSpec,
    FairSharing,
    LocalQueue,
    ResourceFlavor,
    ResourceGroup,
    Topology,
)
from kwota.engine.blockers import Inactivity
from kwota.engine.cache import statuses
from kwota.engine.cache.bad_settings import bad_annotation, bad_quantity
from kwota.engine.cache.devices import DeviceCache
from kwota.engine.cache.inactive import Dependencies, inactivity_of
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.queue_policies import policy_conditions, policy_in_force
from kwota.engine.messages import Stale
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, CohortInfo, CohortTree, Effect, LocalQueueInfo, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.quota.tree import QuotaNode, Usage
from kwota.engine.work import Work

T = TypeVar("T", bound=Object)


class Cache:
    """Takes in a batch of edits with `observe`, and acts on them together in `settle`."""

    def __init__(
        self, config: Configuration, clock: Clock, agenda: Agenda, policies: PolicySet, nodes: NodeCache
    ) -> None:
        self.config, self._clock, self._agenda, self._policies, self._nodes = config, clock, agenda, policies, nodes
        self.queues: dict[str, ClusterQueueInfo] = {}
        self.cohorts: dict[str, CohortInfo] = {}
        self.local_queues: dict[str, LocalQueueInfo] = {}
        self.flavors: dict[str, ResourceFlavor] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.runtime_classes: dict[str, RuntimeClass] = {}
        self.devices = DeviceCache(config)
        self._in_namespace: dict[str, dict[LocalQueueInfo, None]] = {}
        self._cohort_objects: dict[str, Cohort] = {}
        self._bad_cohorts: dict[str, str] = {}  # each one's bad setting
        self._checks: dict[str, AdmissionCheck] = {}
        self._topologies: dict[str, Topology] = {}
        self._limit_ranges: dict[str, dict[str, LimitRange]] = {}  # by namespace
        self._by_topology = config.enabled("TopologyAwareScheduling")
        # What `settle` has to act on.
        self._flavors_edited = False
        self._edited: dict[ClusterQueueInfo | CohortInfo, None] = {}
        self._references_edited = False  # a check or a topology
        self._refiled: dict[ClusterQueueInfo, None] = {}  # those of the edited where more than amounts has changed
        self._affected: dict[LocalQueueInfo, None] = {}

    @property
    def has_topology(self) -> bool:
        return bool(self._nodes.flavor_trees)

    @property
    def is_edited(self) -> bool:
        return bool(self._edited or self._affected or self._flavors_edited or self._references_edited)

    def queue(self, name: str) -> ClusterQueueInfo:
        if name not in self.queues:
            self.queues[name] = ClusterQueueInfo(name)
        return self.queues[name]

    def local_queue(self, key: str) -> LocalQueueInfo:
        if key not in self.local_queues:
            local_queue = self.local_queues[key] = LocalQueueInfo(key)
            self._in_namespace.setdefault(local_queue.namespace, {})[local_queue] = None
        return self.local_queues[key]

    def forget_if_unnamed(self, local_queue: LocalQueueInfo) -> None:
        if (
            local_queue.obj is None
            and not local_queue.members
            and self.local_queues.get(local_queue.key) is local_queue
        ):
            neighbours = self._in_namespace[local_queue.namespace]
            del self.local_queues[local_queue.key], neighbours[local_queue]
            if not neighbours:
                del self._in_namespace[local_queue.namespace]

    def selects(self, queue: ClusterQueueInfo, namespace: str) -> bool:
        selector, known = queue.spec.namespace_selector, self.namespaces.get(namespace)
        if selector is None:
            return False
        if known is None:  # a guess at its labels could admit what the selector is there to keep out
            return not selector.match_labels and not selector.match_expressions
        return selector.matches({"kubernetes.io/metadata.name": namespace} | known.metadata.labels)

    def limits_in(self, namespace: str) -> list[LimitRangeItem]:
        limit_ranges = self._limit_ranges.get(namespace)
        return [item for each in limit_ranges.values() for item in each.spec.limits] if limit_ranges else []

    def in_use(self, kind: str, key: str) -> bool:
        match kind:
            case "ClusterQueue":
                return key in self.queues and bool(self.queues[key].holders)
            case "ResourceFlavor":
                return any(key in queue.flavor_names for queue in self.queues.values())
            case "AdmissionCheck":
                return any(key in queue.check_names for queue in self.queues.values())
            case "Topology":
                return any(flavor.spec.topology_name == key for flavor in self.flavors.values())
        return False

    def observe(self, obj: Object, present: bool) -> None:
        match obj:
            case ClusterQueue():
                self._observe_queue(self.queue(obj.key), obj if present else None)
            case QueuePolicy():
                self._observe_policy(self.queue(obj.key), obj if present else None)
            case LocalQueue():
                self._observe_local_queue(self.local_queue(obj.key), obj if present else None)
            case Cohort():
                self._observe_cohort(obj, present)
            case ResourceFlavor():
                self._observe_flavor(obj, present)
            case AdmissionCheck():
                _store(self._checks, obj, present)
                self._references_edited = True
            case Topology():
                _store(self._topologies, obj, present)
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
                known = _store(self.runtime_classes, obj, present)
                if not (known and present and known.overhead == obj.overhead):
                    self._affected.update(dict.fromkeys(self.local_queues.values()))
            case ResourceClaimTemplate() | DeviceClass() | ResourceSlice():
                if self.devices.observe(obj, present):
                    self._affected.update(dict.fromkeys(self.local_queues.values()))
            case _:
                raise TypeError(f"the engine has no use for a {obj.kind}")
        if isinstance(obj, ResourceFlavor | AdmissionCheck | Topology):
            self._agenda.outdate(Stale(obj.kind, obj.key))
            self._flavors_edited = self._by_topology

    def settle(self, concerned: dict[WorkloadInfo, None]) -> Work:
        """Act on a batch of edits, and add the Workloads that must be filed afresh to `concerned`."""
        if self._references_edited:
            self._references_edited = False
            for queue in self.queues.values():
                if self._inactivity(queue) != queue.inactive or self._delaying_flavors(queue) != queue.delaying_flavors:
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

    def _cohort(self, name: str) -> CohortInfo:
        if name not in self.cohorts:
            self.cohorts[name] = CohortInfo(name)
        return self.cohorts[name]

    def _observe_namespace(self, namespace: Namespace, present: bool) -> None:
        def served() -> set[LocalQueueInfo]:
            return {each for each in local_queues if each.queue and self.selects(each.queue, namespace.key)}

        local_queues = self._in_namespace.get(namespace.key, {})
        before = served()
        _store(self.namespaces, namespace, present)
        changed = before ^ served()
        self._affected.update((each, None) for each in local_queues if each in changed)

    def _observe_limit_range(self, limit_range: LimitRange, present: bool) -> None:
        namespace = limit_range.metadata.namespace
        before = self.limits_in(namespace)
        _store(self._limit_ranges.setdefault(namespace, {}), limit_range, present)
        if self.limits_in(namespace) != before:
            self._affected.update(self._in_namespace.get(namespace, {}))

    def _observe_cohort(self, obj: Cohort, present: bool) -> None:
        before = _store(self._cohort_objects, obj, present)
        self._agenda.outdate(self._cohort(obj.key).stale)
        if before and present and before.spec == obj.spec:
            return
        self._edited[self._cohort(obj.key)] = None
        self._bad_cohorts.pop(obj.key, None)
        if present and (bad_setting := bad_quantity(obj)):
            self._bad_cohorts[obj.key] = bad_setting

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
        queue.groups, queue.weight = ((), 1.0) if unreadable else _quota_and_weight(queue.spec)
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
            self.forget_if_unnamed(local_queue)
        else:
            queue = local_queue.queue = self.queue(obj.spec.cluster_queue)
            queue.local_queues[local_queue.key] = local_queue
            self._agenda.outdate(queue.stale)
            local_queue.bad_setting = bad_quantity(obj)
            if before is None:
                local_queue.conditions = obj.status.conditions
        self._policies.configure_local(local_queue)
        self._affected[local_queue] = None

    def _observe_flavor(self, flavor: ResourceFlavor, present: bool) -> None:
        before = _store(self.flavors, flavor, present)
        if not (before and present and before.spec == flavor.spec):
            self._edit_users_of({flavor.key})
            if before and before.spec.topology_name:
                self._agenda.outdate(Stale("Topology", before.spec.topology_name))

    def _edit_users_of(self, flavors: set[str]) -> None:
        for queue in self.queues.values():
            if not flavors.isdisjoint(queue.flavor_names):
                self._edit(queue)

    def _rebuild_flavor_trees(self) -> Work:
        self._flavors_edited = False
        changed: set[str] = set()
        yield from self._nodes.arrange(self.flavors, self._topologies, changed)
        if changed:
            self._edit_users_of(changed)

    def _inactivity(self, queue: ClusterQueueInfo) -> Inactivity | None:
        bad_cohorts = {
            name: setting
            for name, setting in self._bad_cohorts.items()
            if name in self.cohorts and self.cohorts[name].root is queue.root
        }
        cycle = cycle_above(queue.spec.cohort_name, self._cohort_objects)
        topologies = self._topologies if self._by_topology else None
        return inactivity_of(queue, Dependencies(self.flavors, self._checks, topologies, cycle, bad_cohorts))

    def _rebuild_cohort_trees(self) -> Work:
        """Link all quota nodes afresh, and total up each tree that has gained, lost or edited one."""
        changed = [member for root in {node.root: None for node in self._edited} for member in root.subtree()]
        parents = {cohort: cohort.parent for cohort in self.cohorts.values()}
        self._link()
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
        for node in root.subtree():
            assert isinstance(node, ClusterQueueInfo | CohortInfo)
            self._agenda.outdate(node.stale)
        for queue in tree.queues:
            queue.tree = tree
            self._agenda.wake(queue)
            if (inactive := self._inactivity(queue)) != queue.inactive:
                queue.inactive = inactive
                self._edit(queue)
            yield

    def _link(self) -> None:
        self.queues = {
            name: q
            for name, q in self.queues.items()
            if q.obj or q.policy_obj or q.local_queues or q.holders or q.nominations
        }
        parents: dict[QuotaNode, str] = {queue: queue.spec.cohort_name for queue in self.queues.values()}
        for cohort in self.cohorts.values():
            cohort.parent, cohort.children, cohort.groups, cohort.weight = None, [], (), 1.0
        for name, obj in self._cohort_objects.items():
            cohort = self._cohort(name)
            if name not in self._bad_cohorts:
                cohort.groups, cohort.weight = _quota_and_weight(obj.spec)
            parents[cohort] = "" if name in cycle_above(name, self._cohort_objects) else obj.spec.parent_name
        for node, name in parents.items():
            node.parent = self._cohort(name) if name else None
            if node.parent:
                node.parent.children.append(node)
        self.cohorts = {name: c for name, c in self.cohorts.items() if c.children or name in self._cohort_objects}

    def _link_flavor_trees(self) -> None:
        flavor_trees = self._nodes.flavor_trees
        for queue in self._edited_queues():
            queue.flavor_trees = {name: flavor_trees[name] for name in queue.flavor_names if name in flavor_trees}
            queue.delaying_flavors = self._delaying_flavors(queue)
        self._nodes.serve(self.queues.values())

    def _delaying_flavors(self, queue: ClusterQueueInfo) -> frozenset[str]:
        return frozenset(
            flavor
            for rule in queue.spec.admission_checks_strategy.admission_checks
            if (check := self._checks.get(rule.name)) and check.spec.controller_name == keys.PROVISIONING_CONTROLLER
            for flavor in queue.flavor_trees
            if not rule.on_flavors or flavor in rule.on_flavors
        )


def _quota_and_weight(spec: ClusterQueueSpec | CohortSpec) -> tuple[tuple[ResourceGroup, ...], float]:
    return spec.resource_groups, float(parse_quantity(spec.fair_sharing.weight))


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
