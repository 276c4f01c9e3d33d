"""Manifests for tests of the pod scheduler, and a bench on which to play them to the pure scheduler."""

import itertools
from datetime import UTC, datetime, timedelta

import msgspec

from kwota.api import keys
from kwota.api.cluster import Namespace, Node
from kwota.api.devices import CLAIM_FINALIZER, AlphaDeviceTaintRule, Consumer, DeviceClass, ResourceClaim, ResourceSlice
from kwota.api.events import Deleted, Observed
from kwota.api.pods import Pod
from kwota.api.queues import ResourceFlavor
from kwota.api.volumes import (
    SELECTED_NODE,
    ClaimRef,
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from kwota.api.workload import Workload
from kwota.placement.messages import Bind, Bound, Deallocate, RequestVolumes, Unschedulable, VolumesRequested
from kwota.placement.scheduler import Scheduler

START = datetime(2026, 1, 1, tzinfo=UTC)
HOST = "kubernetes.io/hostname"
DRIVER = "gpu.example.com"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_STORAGE = CSIDriver, CSINode, CSIStorageCapacity, PersistentVolume, PersistentVolumeClaim, StorageClass
_DEVICES = AlphaDeviceTaintRule, DeviceClass, ResourceClaim, ResourceSlice
TYPES = {kind.kind: kind for kind in (Namespace, Node, Pod, ResourceFlavor, Workload, *_STORAGE, *_DEVICES)}


def manifest(kind, name, meta=None, **fields):
    return {"apiVersion": TYPES[kind].api_version, "kind": kind, "metadata": {"name": name} | (meta or {}), **fields}


def typed(document, **meta):
    kind = TYPES[document["kind"]]
    defaults = {"uid": document["metadata"]["name"]} | ({"namespace": "ns"} if kind.namespaced else {})
    text = msgspec.json.encode(document | {"metadata": defaults | meta | document["metadata"]})
    return msgspec.json.decode(text, type=kind)


def node(name, cpu=4, labels=None, room=None, **spec):
    allocatable = {"cpu": str(cpu), "pods": "110"} | (room or {})
    status = {"allocatable": allocatable, "capacity": allocatable}
    return manifest("Node", name, {"labels": {HOST: name} | (labels or {})}, spec=spec, status=status)


def container(cpu=1, requests=None, **fields):
    resources = {"requests": {"cpu": str(cpu)} | (requests or {})}
    return {"name": "main", "image": "busybox", "resources": resources} | fields


def pod(name, cpu=1, requests=None, labels=None, meta=None, status=None, **spec):
    spec = {"schedulerName": "kwota", "containers": [container(cpu, requests)]} | spec
    return manifest("Pod", name, {"labels": labels or {}} | (meta or {}), spec=spec, status=status or {})


def member(name, of, pod_set="main", labels=None, meta=None, **fields):
    meta = {"annotations": {keys.WORKLOAD: of}} | (meta or {})
    return pod(name, labels={keys.POD_SET: pod_set} | (labels or {}), meta=meta, **fields)


def workload(name, counts, admitted=None, reclaimable=None, template=None, conditions=("Admitted",), flavor="default"):
    counts = counts if isinstance(counts, dict) else {"main": counts}
    template = {"spec": (template or pod("template"))["spec"]}
    since = {"status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    assignments = [
        {"name": pod_set, "count": admitted or count, "flavors": {"cpu": flavor}} for pod_set, count in counts.items()
    ]
    status = {
        "admission": {"clusterQueue": "queue", "podSetAssignments": assignments},
        "conditions": [{"type": kind} | since for kind in conditions],
        "reclaimablePods": [{"name": pod_set, "count": count} for pod_set, count in (reclaimable or {}).items()],
    }
    pod_sets = [{"name": pod_set, "count": count, "template": template} for pod_set, count in counts.items()]
    return manifest("Workload", name, spec={"podSets": pod_sets}, status=status)


def term(labels, key=HOST, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}} | fields


def near(*terms):
    return {"podAffinity": {REQUIRED: terms}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: terms}}


def nodes_where(key, *values, operator="In"):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]}


def cel(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name="gpu", driver=DRIVER, **spec):
    return manifest("DeviceClass", name, spec={"selectors": cel(f'device.driver == "{driver}"')} | spec)


def device(name, **attributes):
    kinds = {int: "int", str: "string", bool: "bool"}
    return {"name": name, "attributes": {key: {kinds[type(value)]: value} for key, value in attributes.items()}}


def devices(on, *listed, name=None, generation=1, slices=1, **spec):
    pool = {"name": on, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": DRIVER, "nodeName": on, "pool": pool, "devices": listed} | spec
    return manifest("ResourceSlice", name or on, spec=spec)


def request(name="gpu", model=None, **exactly):
    selectors = cel(f'device.attributes["{DRIVER}"].model == "{model}"') if model else []
    return {"name": name, "exactly": {"deviceClassName": "gpu", "selectors": selectors} | exactly}


def claim(name, *requests, meta=None, status=None, **fields):
    spec = {"devices": {"requests": requests or [request()]} | fields}
    return manifest("ResourceClaim", name, meta, spec=spec, status=status or {})


def using(*claims):
    return [{"name": name, "resourceClaimName": name} for name in claims]


def taint_rule(name, effect="NoSchedule", **selector):
    taint = {"key": "example.com/broken", "value": "fan", "effect": effect}
    return manifest("DeviceTaintRule", name, spec={"deviceSelector": selector, "taint": taint})


def storage_class(name="late", provisioner="disks.example.com", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"} | fields
    return manifest("StorageClass", name, **fields)


def new_claim(name, size="1Gi", of="late", meta=None, **spec):
    spec = {
        "storageClassName": of,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
    } | spec
    return manifest("PersistentVolumeClaim", name, meta, spec=spec)


def disk(name, on=None, size="1Gi", of="late", labels=None, **spec):
    """An available volume, local to one node or to none."""
    spec = {"storageClassName": of, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}} | spec
    reach = {"nodeAffinity": {"required": nodes_where(HOST, on)}} if on else {}
    return volume(name, labels, **spec, **reach) | {"status": {"phase": "Available"}}


def capacity(name, on, size, of="late", **fields):
    topology = {"matchLabels": {HOST: on}}
    return manifest("CSIStorageCapacity", name, storageClassName=of, nodeTopology=topology, capacity=size, **fields)


def volume(name, labels=None, **spec):
    return manifest("PersistentVolume", name, {"labels": labels or {}}, spec=spec)


def volume_claim(name, bound=True, meta=None, **spec):
    meta = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"} if bound else {}} | (meta or {})
    return manifest("PersistentVolumeClaim", name, meta, spec={"volumeName": name if bound else ""} | spec)


def mounting(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def owned_by(kind, name):
    return {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": True}]}


def with_fields(obj, part, **fields):
    return msgspec.structs.replace(obj, **{part: msgspec.structs.replace(getattr(obj, part), **fields)})


class Bench:
    """Each call returns the pods that it led to be placed, with their nodes. Bindings succeed while `answering`."""

    def __init__(self, sweep=False):
        self.scheduler = Scheduler(sweep=sweep)
        self.now = START
        self.answering = True
        self.objects, self.why, self.binds, self.deallocated = {}, {}, [], []
        self._seconds = itertools.count()

    def put(self, *documents):
        events = []
        for document in documents:
            obj = typed(document, creationTimestamp=START - timedelta(hours=1, seconds=-next(self._seconds)))
            self.objects[obj.kind, obj.metadata.name] = obj
            events.append(Observed(obj))
        return self.send(*events)

    def delete(self, *names, kind="Pod"):
        return self.send(*(Deleted(self.objects.pop((kind, name))) for name in names))

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.send()

    def restart(self):
        self.scheduler = Scheduler(sweep=False)
        return self.send(*map(Observed, self.objects.values()))

    def send(self, *events):
        placed, answers = {}, []
        for decision in self.scheduler.step(self.now, events):
            match decision:
                case Unschedulable(subject, message):
                    self.why[subject.metadata.name] = message
                case Deallocate(subject):
                    self.deallocated.append(subject.metadata.name)
                case RequestVolumes(bind):
                    bindings = (binding for placement in bind.placements for binding in placement.volumes)
                    answers += [*(Observed(self.keep(requested(each))) for each in bindings), VolumesRequested(bind)]
                case Bind(placements):
                    self.binds.append(decision)
                    placed |= {placement.pod.metadata.name: placement.node for placement in placements}
                    if self.answering:
                        answers += [*itertools.chain(*map(self.land, placements)), Bound(decision)]
        return placed | (self.send(*answers) if answers else {})

    def land(self, placement):
        changed = [
            reserved(self.objects["ResourceClaim", r.claim.metadata.name], r, placement) for r in placement.reservations
        ]
        changed.append(with_fields(placement.pod, "spec", node_name=placement.node))
        self.objects |= {(obj.kind, obj.metadata.name): obj for obj in changed}
        return [Observed(obj) for obj in changed]

    def keep(self, obj):
        self.objects[obj.kind, obj.metadata.name] = obj
        return obj

    @property
    def requests(self):
        """For each unbound claim, the node selected for it or the volume that names it."""
        claims = [obj for obj in self.objects.values() if isinstance(obj, PersistentVolumeClaim) and not obj.bound]
        volumes = [obj for obj in self.objects.values() if isinstance(obj, PersistentVolume)]
        selected = {claim.metadata.name: claim.selected_node for claim in claims if claim.selected_node}
        return selected | {claim.metadata.name: each.key for claim in claims for each in volumes if each.names(claim)}

    def provide(self, name, reach=None):
        """Bind a claim as it was requested. A new volume reaches the nodes of a selector, or all."""
        claim, events = self.objects["PersistentVolumeClaim", name], []
        if claim.selected_node:
            ref = {"namespace": "ns", "name": name, "uid": name}
            events.append(Observed(self.keep(typed(volume(name, claimRef=ref, nodeAffinity={"required": reach})))))
        bound = bound_to(claim, name if claim.selected_node else self.requests[name])
        return self.send(Observed(self.keep(bound)), *events)

    def give_up(self, name):
        claim = self.objects["PersistentVolumeClaim", name]
        return self.send(Observed(self.keep(with_fields(claim, "metadata", annotations={}))))

    def devices_of(self, name):
        return [result.device for result in self.objects["ResourceClaim", name].status.allocation.devices.results]

    @property
    def pools(self):
        return {pool.value: pods for pool, pods in self.scheduler.queue.pending.items() if pods}


def reserved(stored, reservation, placement):
    meta = placement.pod.metadata
    consumers = dict.fromkeys((*stored.status.reserved_for, Consumer(resource="pods", name=meta.name, uid=meta.uid)))
    stored = with_fields(stored, "metadata", finalizers=(CLAIM_FINALIZER,))
    return with_fields(stored, "status", allocation=reservation.allocation, reserved_for=tuple(consumers))


def requested(binding):
    """The object that a volume binding writes to, as it is afterwards."""
    meta = binding.claim.metadata
    if binding.volume:
        ref = ClaimRef(namespace=meta.namespace, name=meta.name, uid=meta.uid)
        return with_fields(binding.volume, "spec", claim_ref=ref)
    return with_fields(binding.claim, "metadata", annotations=meta.annotations | {SELECTED_NODE: binding.node})


def bound_to(claim, volume_name):
    annotations = claim.metadata.annotations | {"pv.kubernetes.io/bind-completed": "yes"}
    return with_fields(with_fields(claim, "metadata", annotations=annotations), "spec", volume_name=volume_name)
