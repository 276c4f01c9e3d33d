"""Sends the pods of an admitted Workload to the topology domains that it was assigned."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from kwota.api import keys
from kwota.api.pods import Pod
from kwota.api.status import Phase, is_one_pod, phase_of
from kwota.api.topology import HOSTNAME, shares_of
from kwota.api.workload import Admission, PodSetAssignment, TopologyRequest, Workload


class TopologyPod(msgspec.Struct, frozen=True, gc=False):
    """What the ungater needs to know of a pod that has not ended."""

    key: str
    uid: str
    version: str
    pod_set: str
    numbers: dict[str, int]  # its labels that could be an index
    offset: int
    gates: tuple[str, ...]
    node_selector: dict[str, str]
    unbound: bool
    leaving: bool

    @property
    def gated(self) -> bool:
        return keys.TOPOLOGY_GATE in self.gates


class Ungate(NamedTuple):
    """Add these labels to the pod's node selector, and remove its topology gate."""

    pod: TopologyPod
    labels: dict[str, str]


class FailPod(NamedTuple):
    """The pod is pinned to a host that has failed. End it, so that its job makes another."""

    pod: TopologyPod
    host: str


def topology_pod_of(pod: Pod) -> TopologyPod:
    meta = pod.metadata
    offset = meta.annotations.get(keys.POD_INDEX_OFFSET, "")
    return TopologyPod(
        pod.key,
        meta.uid,
        meta.resource_version,
        meta.labels.get(keys.POD_SET, ""),
        {label: int(value) for label, value in meta.labels.items() if value.isdecimal()},
        int(offset) if offset.isdecimal() and len(offset) < 10 else 0,
        tuple(gate.name for gate in pod.spec.scheduling_gates),
        pod.spec.node_selector,
        not pod.spec.node_name and pod.status.phase in ("", "Pending"),
        meta.deletion_timestamp is not None,
    )


def ungating_steps(workload: Workload, pods: Iterable[TopologyPod]) -> Iterator[Ungate | FailPod]:
    admission = workload.status.admission
    if not admission or phase_of(workload) is not Phase.ADMITTED:
        return
    pods = sorted(pods, key=lambda pod: pod.key)
    for given in admission.pod_set_assignments:
        yield from _pod_set_steps(workload, given, [pod for pod in pods if pod.pod_set == given.name])
    if unlabelled := [pod for pod in pods if not pod.pod_set and pod.unbound and not (pod.gated or pod.leaving)]:
        yield from _strays(workload, admission, unlabelled)


def _strays(workload: Workload, admission: Admission, pods: list[TopologyPod]) -> Iterator[FailPod]:
    """A pod that names no pod set may be of any, so it is astray only on a host that none of them may use."""
    hosts: set[str] = set()
    for given in admission.pod_set_assignments:
        if not (places := given.topology_assignment) or places.levels[-1] != HOSTNAME:
            return
        hosts.update(path[-1] for path in shares_of(places))
    hosts.difference_update(node.name for node in workload.status.unhealthy_nodes)
    for pod in pods:
        if (host := pod.node_selector.get(HOSTNAME)) and host not in hosts:
            yield FailPod(pod, host)


def _pod_set_steps(workload: Workload, given: PodSetAssignment, pods: list[TopologyPod]) -> Iterator[Ungate | FailPod]:
    """No domain gets more than its share. A pod goes where its rank says or, failing that, to any free place."""
    if not given.topology_assignment or not pods:
        return
    levels, shares = given.topology_assignment.levels, shares_of(given.topology_assignment)
    free, freeing = Counter(shares), set()
    unhealthy = {node.name for node in workload.status.unhealthy_nodes}
    for pod in pods:
        if not pod.gated:
            domain = tuple(pod.node_selector.get(level, "") for level in levels)
            free[domain] -= 1
            host = domain[-1] if levels[-1] == HOSTNAME else ""
            if pod.leaving:
                freeing.add(domain)
            elif pod.unbound and host and shares and (domain not in shares or host in unhealthy):
                yield FailPod(pod, host)
    if not is_one_pod(workload):  # a pod that is sent to a failed node would only be marked Failed there
        for domain in (domain for domain in shares if levels[-1] == HOSTNAME and domain[-1] in unhealthy):
            free[domain] = 0
            freeing.add(domain)
    by_rank = [domain for domain, count in shares.items() for _ in range(count)]
    request, leaders = _request(workload, given)
    unplaced = []
    for pod in pods:
        if pod.gated and not pod.leaving and keys.ELASTIC_GATE not in pod.gates:  # quota comes before a place
            rank = _rank(pod, request, given.count or len(by_rank)) - leaders
            wanted = by_rank[rank] if 0 <= rank < len(by_rank) else None
            if wanted and free[wanted] > 0:
                free[wanted] -= 1
                yield Ungate(pod, dict(zip(levels, wanted, strict=True)))
            elif wanted not in freeing:  # or it waits for the place of the pod that it replaces
                unplaced.append(pod)
    for pod, domain in zip(unplaced, free.elements(), strict=False):
        yield Ungate(pod, dict(zip(levels, domain, strict=True)))


def _request(workload: Workload, given: PodSetAssignment) -> tuple[TopologyRequest, int]:
    """Also how many pods of its group come before the pod set's own."""
    pod_sets = {pod_set.name: pod_set for pod_set in workload.spec.pod_sets}
    own = pod_sets.get(given.name)
    if own is None or (request := own.topology_request) is None:
        return TopologyRequest(), 0
    name = request.pod_set_group_name
    group = [s for s in pod_sets.values() if s.topology_request and s.topology_request.pod_set_group_name == name]
    leader = min(group, key=lambda pod_set: pod_set.count)
    return request, leader.count if name and leader is not own else 0


def _rank(pod: TopologyPod, request: TopologyRequest, count: int) -> int:
    """Negative if its labels do not tell."""
    index = pod.numbers.get(request.pod_index_label or "")
    if index is None:
        return -1
    if request.sub_group_index_label:
        sub_group, size = pod.numbers.get(request.sub_group_index_label), count // max(1, request.sub_group_count or 1)
        if sub_group is None or index >= size:
            return -1
        index += sub_group * size
    return index - pod.offset
