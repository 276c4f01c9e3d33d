"""Whether pods fit, worked out from the objects alone and by brute force, to check the scheduler against."""

import itertools
from collections import Counter

from kwota.api.pods import pod_requests
from tests.support.placement import with_fields


def on(pod, node):
    return with_fields(pod, "spec", node_name=node)


def terms(pod, field):
    rules = pod.spec.affinity and getattr(pod.spec.affinity, field)
    return rules.required_during_scheduling_ignored_during_execution if rules else ()


def host_ports(pod):
    return {port.host_port for container in pod.spec.containers for port in container.ports}


def mounted(pod):
    return {volume.persistent_volume_claim.claim_name for volume in pod.spec.volumes}


def claimed(pod):
    return [entry.resource_claim_name for entry in pod.spec.resource_claims]


class Oracle:
    """`objects` is by kind, then by name. Pods have one claim at most, and claims one request."""

    def __init__(self, objects):
        self.objects = objects
        self.bound = [pod for pod in objects["Pod"].values() if pod.spec.node_name and not pod.status.finished]
        allocations = {name: claim.status.allocation for name, claim in objects["ResourceClaim"].items()}
        self.held = {
            name: {(result.pool, result.device) for result in allocation.devices.results}
            for name, allocation in allocations.items()
            if allocation
        }

    def fit_together(self, pods, bound=None, held=None):
        bound, held = self.bound if bound is None else bound, self.held if held is None else held
        return not pods or any(
            self.fit_together([other for other in pods if other is not pod], [*bound, on(pod, node)], held | devices)
            for pod in pods
            for node in self.objects["Node"]
            if self.accepts(node, pod, bound)
            for devices in self.device_choices(node, pod, held)
        )

    def accepts(self, name, pod, bound):
        node, spec = self.objects["Node"].get(name), pod.spec
        if node is None or spec.scheduling_gates or node.spec.unschedulable:
            return False
        here = [other for other in bound if other.spec.node_name == name]
        asked = sum((Counter(pod_requests(each.spec)) for each in (pod, *here)), Counter())
        return (
            asked["cpu"] <= 1000 * int(node.status.allocatable["cpu"])
            and len(here) < int(node.status.allocatable["pods"])
            and (not node.spec.taints or bool(spec.tolerations))
            and spec.node_selector.items() <= node.metadata.labels.items()
            and not any(host_ports(pod) & host_ports(other) for other in here)
            and self.neighbours_agree(on(pod, name), bound)
            and self.volumes_mount(node, pod, bound, here)
        )

    def neighbours_agree(self, pod, bound):
        def domain(term, of):
            node = self.objects["Node"].get(of.spec.node_name)
            return node and node.metadata.labels.get(term.topology_key)

        def together(term, other):
            return domain(term, pod) is not None and domain(term, pod) == domain(term, other)

        def selects(term, other):
            namespace = self.objects["Namespace"].get(other.metadata.namespace)
            selector = term.namespace_selector
            reaches = selector is None or selector.matches(namespace.metadata.labels if namespace else {})
            return reaches and term.label_selector.matches(other.metadata.labels)

        for other in bound:
            for one, foe in ((pod, other), (other, pod)):
                if any(selects(term, foe) and together(term, other) for term in terms(one, "pod_anti_affinity")):
                    return False
        for term in terms(pod, "pod_affinity"):
            friends = [other for other in bound if selects(term, other) and domain(term, other)]
            first = not friends and selects(term, pod) and domain(term, pod)
            if not first and not any(together(term, friend) for friend in friends):
                return False
        return True

    def volumes_mount(self, node, pod, bound, here):
        claims, volumes = self.objects["PersistentVolumeClaim"], self.objects["PersistentVolume"]

        def exists(name):
            return name in claims and claims[name].spec.volume_name in volumes

        for name in mounted(pod):
            if not exists(name) or not volumes[name].spec.node_affinity.required.matches(node.metadata.labels, ""):
                return False
            if claims[name].spec.access_modes and any(name in mounted(other) for other in bound):
                return False
            attached = {each for other in here for each in mounted(other) if exists(each)}
            limits = self.objects["CSINode"].get(node.key)
            if limits and name not in attached and len(attached) >= limits.spec.drivers[0].allocatable.count:
                return False
        return True

    def device_choices(self, node, pod, held):
        if not claimed(pod):
            return [{}]
        (name,) = claimed(pod)
        claim, published = self.objects["ResourceClaim"].get(name), self.objects["ResourceSlice"].get(node)
        if claim and name in held:
            return [{}] if all(pool == node for pool, _ in held[name]) else []
        if not (claim and published and self.objects["DeviceClass"]):
            return []
        wish, taken = claim.spec.devices.requests[0].exactly, set().union(*held.values())
        free = [
            (node, device.name)
            for device in published.spec.devices
            if (node, device.name) not in taken
            and all(f'"{device.attributes["model"].string}"' in each.cel.expression for each in wish.selectors)
        ]
        return [{name: set(choice)} for choice in itertools.combinations(free, wish.count)]
