"""Everything but the Workloads: the administrator's objects, and the quota trees that they describe."""

from __future__ import annotations

from typing import TypeVar

from kwota.api import cluster
from kwota.api.annotations import backfill, min_runtime
from kwota.api.cluster import LimitRange, Namespace, RuntimeClass
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.pods import Pod
from kwota.api.quantity import parse_quantity
from kwota.api.queues import (
    AdmissionCheck,
    ClusterQueue,
    ClusterQueueSpec,
    Cohort,
    CohortSpec,
    LocalQueue,
    ResourceFlavor,
    ResourceGroup,
    Topology,
)
from kwota.api.workload import Workload
from kwota.engine.accounts import Node
from kwota.engine.agenda import Agenda
from kwota.engine.clock import Clock
from kwota.engine.demand import Demand, demand_of
from kwota.engine.faults import annotation_fault, quantity_fault
from kwota.engine.history import UsageHistory
from kwota.engine.messages import Stale
from kwota.engine.problems import problem_of
from kwota.engine.queues import Local, Queue, Tree, check_names, flavor_names
from kwota.engine.records import Record
from kwota.engine.topology.sites import Sites

T = TypeVar("T", bound=Object)


class Setup:
    def __init__(self, config: Configuration, agenda: Agenda, clock: Clock) -> None:
        self.config, self.agenda, self.clock = config, agenda, clock
        self.queues: dict[str, Queue] = {}
        self.cohorts: dict[str, Node] = {}
        self.locals: dict[str, Local] = {}
        self.cohort_objects: dict[str, Cohort] = {}
        self.cohort_faults: dict[str, str] = {}
        self.flavors: dict[str, ResourceFlavor] = {}
        self.checks: dict[str, AdmissionCheck] = {}
        self.topologies: dict[str, Topology] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.limit_ranges: dict[str, dict[str, LimitRange]] = {}  # by namespace
        self.runtime_classes: dict[str, RuntimeClass] = {}
        self.sites = Sites(agenda)
        self._by_topology = config.enabled("TopologyAwareScheduling")
        self._rearrange = False
        self._edited: dict[Node, None] = {}
        self._affected: dict[Local, None] = {}

    def queue(self, name: str) -> Queue:
        if name not in self.queues:
            self.queues[name] = Queue(name)
        return self.queues[name]

    def local(self, key: str) -> Local:
        if key not in self.locals:
            self.locals[key] = Local(key)
        return self.locals[key]

    def forget_if_unnamed(self, local: Local) -> None:
        if local.obj is None and not local.members:
            self.locals.pop(local.key, None)

    def selects(self, queue: Queue, namespace: str) -> bool:
        selector, known = queue.spec.namespace_selector, self.namespaces.get(namespace)
        if selector is None:
            return False
        if known is None:  # a guess at its labels could admit what the selector is there to keep out
            return not selector.match_labels and not selector.match_expressions
        return selector.matches({"kubernetes.io/metadata.name": namespace} | known.metadata.labels)

    def demand_of(self, workload: Workload) -> Demand:
        """Raises Unfit."""
        limit_ranges = self.limit_ranges.get(workload.metadata.namespace, {}).values()
        return demand_of(workload, self.config, limit_ranges, self.runtime_classes)

    def observe(self, obj: Object, present: bool) -> None:
        match obj:
            case ClusterQueue():
                self._observe_queue(self.queue(obj.key), obj if present else None)
            case LocalQueue():
                self._observe_local(self.local(obj.key), obj if present else None)
            case Cohort():
                self._observe_cohort(obj, present)
            case ResourceFlavor():
                self._observe_flavor(obj, present)
            case AdmissionCheck():
                _store(self.checks, obj, present)
                self._recheck_queues()
            case Topology():
                _store(self.topologies, obj, present)
                self._recheck_queues()
            case cluster.Node():
                self.sites.observe(obj, present)
            case Pod():
                self.sites.observe_pod(obj, present)
            case Namespace():
                known = _store(self.namespaces, obj, present)
                if not (known and present and known.metadata.labels == obj.metadata.labels):
                    self._affect_namespace(obj.key)
            case LimitRange():
                _store(self.limit_ranges.setdefault(obj.metadata.namespace, {}), obj, present)
                self._affect_namespace(obj.metadata.namespace)
            case RuntimeClass():
                _store(self.runtime_classes, obj, present)
                self._affected.update(dict.fromkeys(self.locals.values()))
            case _:
                raise TypeError(f"the engine has no use for a {obj.kind}")
        if isinstance(obj, ResourceFlavor | AdmissionCheck | Topology):
            self.agenda.decisions.append(Stale(obj.kind, obj.key))
            self._rearrange = self._by_topology

    def settle(self) -> list[Record]:
        """Act on a batch of edits. Returns the workloads that they may concern."""
        if self._rearrange:
            self._arrange_sites()
        if self._edited:
            self._replant()
        records = {record: None for local in self._affected for record in local.members.values()}
        for queue in self._edited:
            if isinstance(queue, Queue):
                records.update(dict.fromkeys(queue.holders.values()))
                for local in queue.locals.values():
                    records.update(dict.fromkeys(local.members.values()))
                    self.agenda.outdate(local)
        self._edited.clear()
        self._affected.clear()
        return list(records)

    def _cohort(self, name: str) -> Node:
        if name not in self.cohorts:
            self.cohorts[name] = Node(name)
        return self.cohorts[name]

    def _affect_namespace(self, namespace: str) -> None:
        self._affected.update((local, None) for local in self.locals.values() if local.namespace == namespace)

    def _observe_cohort(self, obj: Cohort, present: bool) -> None:
        before = _store(self.cohort_objects, obj, present)
        self.agenda.outdate(self._cohort(obj.key))
        if before and present and before.spec == obj.spec:
            return
        self._edited[self._cohort(obj.key)] = None
        self.cohort_faults.pop(obj.key, None)
        if present and (fault := quantity_fault(obj)):
            self.cohort_faults[obj.key] = fault

    def _observe_queue(self, queue: Queue, obj: ClusterQueue | None) -> None:
        before, queue.obj = queue.obj, obj
        self.agenda.outdate(queue)
        if _terms(before) == _terms(obj):
            return
        self.agenda.decisions += [Stale("ResourceFlavor", name) for name in flavor_names(queue)]
        self.agenda.decisions += [Stale("AdmissionCheck", name) for name in check_names(queue)]
        queue.spec = spec = obj.spec if obj else ClusterQueueSpec()
        unreadable = quantity_fault(obj) if obj else ""
        queue.groups, queue.weight = ((), 1.0) if unreadable else _entitlement(spec)
        queue.fault = unreadable or (annotation_fault(obj) if obj else "")
        notes = obj.metadata.annotations if obj and not queue.fault else {}
        queue.backfills, queue.min_runtime = backfill(notes), min_runtime(notes)
        queue.strict = spec.queueing_strategy == "StrictFIFO" and not queue.backfills
        by_usage = spec.admission_scope and spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing"
        queue.by_usage = bool(by_usage) and self._keeps_history()
        if before is None and obj:
            queue.conditions = obj.status.conditions
        self._edited[queue] = None

    def _observe_local(self, local: Local, obj: LocalQueue | None) -> None:
        before, local.obj = local.obj, obj
        self.agenda.outdate(local)
        if _terms(before) == _terms(obj):
            return
        if local.queue:
            del local.queue.locals[local.key]
            self.agenda.outdate(local.queue)
        local.queue = self.queue(obj.spec.cluster_queue) if obj else None
        self._affected[local] = None
        if obj is None or local.queue is None:
            local.history = None
            self.forget_if_unnamed(local)
            return
        local.queue.locals[local.key] = local
        self.agenda.outdate(local.queue)
        if before is None:
            local.conditions = obj.status.conditions
        local.fault = quantity_fault(obj)
        if self.config.admission_fair_sharing and self._keeps_history() and not local.fault:
            stored = obj.status.fair_sharing.admission_fair_sharing_status if obj.status.fair_sharing else None
            local.history = local.history or UsageHistory(self.config.admission_fair_sharing, stored, self.clock.now)
            local.history.weight = float(parse_quantity(obj.spec.fair_sharing.weight))

    def _keeps_history(self) -> bool:
        return self.config.admission_fair_sharing is not None and self.config.enabled("AdmissionFairSharing")

    def _observe_flavor(self, flavor: ResourceFlavor, present: bool) -> None:
        before = _store(self.flavors, flavor, present)
        if not (before and present and before.spec == flavor.spec):
            self._edited.update((queue, None) for queue in self.queues.values() if flavor.key in flavor_names(queue))
            if before and before.spec.topology_name:
                self.agenda.decisions.append(Stale("Topology", before.spec.topology_name))

    def _arrange_sites(self) -> None:
        self._rearrange = False
        if changed := self.sites.arrange(self.flavors, self.topologies):
            self._edited.update((q, None) for q in self.queues.values() if not changed.isdisjoint(flavor_names(q)))

    def _recheck_queues(self) -> None:
        self._edited.update((queue, None) for queue in self.queues.values() if problem_of(queue, self) != queue.problem)

    def _replant(self) -> None:
        """Link all nodes afresh, and total up each tree that has gained, lost or edited one."""
        changed = [member for root in {node.root: None for node in self._edited} for member in root.subtree()]
        parents = {cohort: cohort.parent for cohort in self.cohorts.values()}
        self._link()
        self._link_layouts()
        # Making or breaking a cycle cuts or joins the other cohorts on it too.
        changed += [n for c, parent in parents.items() if c.parent is not parent for n in (c, parent) if n]
        for root in {list(node.lineage())[-1]: None for node in changed}:
            root.total_up()
            tree = Tree(root)
            for node in root.subtree():
                self.agenda.outdate(node)
            for queue in tree.queues:
                queue.tree = tree
                self.agenda.freed[queue] = None
                if (problem := problem_of(queue, self)) != queue.problem:
                    queue.problem = problem
                    self._edited[queue] = None

    def _link(self) -> None:
        self.queues = {name: q for name, q in self.queues.items() if q.obj or q.locals or q.holders or q.claims}
        parents: dict[Node, str] = {queue: queue.spec.cohort_name for queue in self.queues.values()}
        for cohort in self.cohorts.values():
            cohort.parent, cohort.children, cohort.groups, cohort.weight = None, [], (), 1.0
        for name, obj in self.cohort_objects.items():
            cohort = self._cohort(name)
            if name not in self.cohort_faults:
                cohort.groups, cohort.weight = _entitlement(obj.spec)
            parents[cohort] = "" if name in self.cycle_above(name) else obj.spec.parent_name
        for node, name in parents.items():
            node.parent = self._cohort(name) if name else None
            if node.parent:
                node.parent.children.append(node)
        self.cohorts = {name: c for name, c in self.cohorts.items() if c.children or name in self.cohort_objects}

    def _link_layouts(self) -> None:
        layouts = self.sites.layouts
        for queue in self._edited:
            if isinstance(queue, Queue):
                queue.layouts = {name: layouts[name] for name in flavor_names(queue) if name in layouts}
        for name, layout in layouts.items():
            layout.queues = [queue for queue in self.queues.values() if name in queue.layouts]

    def cycle_above(self, name: str) -> list[str]:
        """The cohorts of the cycle that following parents from this one runs into, if any."""
        path: list[str] = []
        while name in self.cohort_objects and name not in path:
            path.append(name)
            name = self.cohort_objects[name].spec.parent_name
        return path[path.index(name) :] if name in path else []


def _entitlement(spec: ClusterQueueSpec | CohortSpec) -> tuple[tuple[ResourceGroup, ...], float]:
    return spec.resource_groups, float(parse_quantity(spec.fair_sharing.weight))


def _terms(obj: ClusterQueue | LocalQueue | None) -> object:
    """The parts of a queue that decisions depend on."""
    return obj and (obj.spec, obj.metadata.deletion_timestamp, obj.metadata.annotations)


def _store(table: dict[str, T], obj: T, present: bool) -> T | None:
    """Returns what was there before."""
    before = table.get(obj.key)
    if present:
        table[obj.key] = obj
    else:
        table.pop(obj.key, None)
    return before
