"""A simulated cluster with nodes in blocks and racks."""

from datetime import timedelta

from kwota.api.cluster import Node
from kwota.api.node_pods import NodePod
from kwota.api.queues import Topology
from kwota.api.topology import HOSTNAME, shares_of
from kwota.engine.messages import Observed, PodChanged
from tests.support import objects
from tests.support.sim import Sim

LEVELS = ("block", "rack", HOSTNAME)


def topology(name="site", levels=LEVELS):
    return objects.build(Topology, name, spec={"levels": [{"nodeLabel": level} for level in levels]})


def racked_flavor(name="racked", topology="site", labels=None, **spec):
    return objects.flavor(name, topologyName=topology, nodeLabels=labels or {"pool": "main"}, **spec)


def node(place, cpu, ready=True, labels=None, allocatable=None, **spec):
    """`place` is block/rack/name."""
    *_, name = path = place.split("/")
    labels = {"pool": "main", **dict(zip(LEVELS, path, strict=True)), **(labels or {})}
    status = {
        "allocatable": {"cpu": cpu, "pods": 110, **(allocatable or {})},
        "conditions": [{"type": "Ready", "status": str(ready)}],
    }
    return objects.build(Node, name, metadata={"labels": labels}, spec=spec, status=status)


def pods(count, cpu=1, name="main", pod=None, min_pods=None, **request):
    return objects.pod_set({"cpu": cpu}, count, pod, name=name, minCount=min_pods, topologyRequest=request or None)


def slices(*layers):
    return {"podsetSliceRequiredTopologyConstraints": [{"topology": level, "size": size} for level, size in layers]}


def stranger(node, cpu):
    return NodePod(node, (("cpu", cpu * 1000), ("pods", 1)))


def places(workload, pod_set=0):
    """The pods in each domain, by the value of its lowest level, in order of rank."""
    admission = workload.status.admission
    assignment = admission and admission.pod_set_assignments[pod_set].topology_assignment
    return {path[-1]: count for path, count in shares_of(assignment).items()} if assignment else {}


class Racks(Sim):
    """Queue `q` has ample quota of the flavor `racked`. `nodes` maps places to CPUs."""

    def __init__(self, nodes=None, levels=LEVELS, config=None, **queue):
        self.node_pods = []
        super().__init__(**(config or {}))
        self.apply(topology(levels=levels), racked_flavor(), *(node(*item) for item in (nodes or {}).items()))
        self.queue("q", {"racked": {"cpu": 1000}}, **queue)

    def run(self, name, *pod_sets, queue="q", priority=0, **spec):
        self.now += timedelta(seconds=1)
        return self.apply(objects.workload(name, queue, self.now, pod_sets, priority, **spec))

    def places(self, name, pod_set=0):
        return places(self[name], pod_set)

    def arrive(self, pod):
        self.node_pods.append(pod)
        return self.settle(PodChanged(None, pod))

    def depart(self, pod):
        self.node_pods.remove(pod)
        return self.settle(PodChanged(pod, None))

    def everything(self):
        return [*map(Observed, self.store.values()), *(PodChanged(None, pod) for pod in self.node_pods)]

    def restart(self):
        self.driver.restart()
        return self.settle(*(PodChanged(None, pod) for pod in self.node_pods))
