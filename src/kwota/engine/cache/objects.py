"""The administrator's objects, and what can be looked up in them."""

from kwota.api import keys
from kwota.api.cluster import LimitRange, LimitRangeItem, Namespace, RuntimeClass
from kwota.api.cohort_tree import cycle_above
from kwota.api.config import Configuration
from kwota.api.queues import AdmissionCheck, Cohort, ResourceFlavor, Topology
from kwota.api.workload import Workload
from kwota.engine.blockers import Inactivity
from kwota.engine.cache.devices import DeviceCache
from kwota.engine.cache.inactive import Prerequisites, inactivity_of
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.model.infos import ClusterQueueInfo, CohortInfo, LocalQueueInfo


class Cache:
    """`Edits` keeps it up to date. A queue or cohort has an entry as soon as anything names it."""

    def __init__(self, config: Configuration, nodes: NodeCache) -> None:
        self.config, self._nodes = config, nodes
        self.queues: dict[str, ClusterQueueInfo] = {}
        self.cohorts: dict[str, CohortInfo] = {}
        self.local_queues: dict[str, LocalQueueInfo] = {}
        self.flavors: dict[str, ResourceFlavor] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.runtime_classes: dict[str, RuntimeClass] = {}
        self.devices = DeviceCache(config)
        self.in_namespace: dict[str, dict[LocalQueueInfo, None]] = {}
        self.cohort_objects: dict[str, Cohort] = {}
        self.bad_cohorts: dict[str, str] = {}  # each one's bad setting
        self.checks: dict[str, AdmissionCheck] = {}
        self.topologies: dict[str, Topology] = {}
        self.limit_ranges: dict[str, dict[str, LimitRange]] = {}  # by namespace
        self.by_topology = config.enabled("TopologyAwareScheduling")

    @property
    def has_topology(self) -> bool:
        return bool(self._nodes.flavor_trees)

    def queue(self, name: str) -> ClusterQueueInfo:
        if name not in self.queues:
            self.queues[name] = ClusterQueueInfo(name)
        return self.queues[name]

    def local_queue(self, key: str) -> LocalQueueInfo:
        if key not in self.local_queues:
            local_queue = self.local_queues[key] = LocalQueueInfo(key)
            self.in_namespace.setdefault(local_queue.namespace, {})[local_queue] = None
        return self.local_queues[key]

    def local_queue_of(self, workload: Workload) -> LocalQueueInfo:
        return self.local_queue(f"{workload.metadata.namespace}/{workload.spec.queue_name}")

    def forget_if_unnamed(self, local_queue: LocalQueueInfo) -> None:
        if (
            local_queue.obj is None
            and not local_queue.members
            and self.local_queues.get(local_queue.key) is local_queue
        ):
            neighbours = self.in_namespace[local_queue.namespace]
            del self.local_queues[local_queue.key], neighbours[local_queue]
            if not neighbours:
                del self.in_namespace[local_queue.namespace]

    def selects(self, queue: ClusterQueueInfo, namespace: str) -> bool:
        selector, known = queue.spec.namespace_selector, self.namespaces.get(namespace)
        if selector is None:
            return False
        if known is None:  # a guess at its labels could admit what the selector is there to keep out
            return not selector.match_labels and not selector.match_expressions
        return selector.matches({"kubernetes.io/metadata.name": namespace} | known.metadata.labels)

    def limits_in(self, namespace: str) -> list[LimitRangeItem]:
        limit_ranges = self.limit_ranges.get(namespace)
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

    def cohort(self, name: str) -> CohortInfo:
        if name not in self.cohorts:
            self.cohorts[name] = CohortInfo(name)
        return self.cohorts[name]

    def inactivity(self, queue: ClusterQueueInfo) -> Inactivity | None:
        bad_cohorts = {
            name: setting
            for name, setting in self.bad_cohorts.items()
            if name in self.cohorts and self.cohorts[name].root is queue.root
        }
        cycle = cycle_above(queue.spec.cohort_name, self.cohort_objects)
        topologies = self.topologies if self.by_topology else None
        return inactivity_of(queue, Prerequisites(self.flavors, self.checks, topologies, cycle, bad_cohorts))

    def delaying_flavors(self, queue: ClusterQueueInfo) -> frozenset[str]:
        delaying = keys.PROVISIONING_CONTROLLER, keys.MULTIKUEUE_CONTROLLER
        return frozenset(
            flavor
            for rule in queue.spec.admission_checks_strategy.admission_checks
            if (check := self.checks.get(rule.name)) and check.spec.controller_name in delaying
            for flavor in queue.flavor_trees
            if not rule.on_flavors or flavor in rule.on_flavors
        )
