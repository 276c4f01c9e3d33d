"""Jobs and pods in a store, between the webhooks, the life cycle and the engine. Tests play the operators' part."""

import itertools
from datetime import timedelta

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import Integrations
from kwota.api.unstructured import dig, metadata_of, patched
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, Workload
from kwota.jobs import webhooks
from kwota.jobs.catalogue import KINDS, kind_of, watched_kinds
from kwota.jobs.directory import Directory
from kwota.jobs.framework.actions import CreateWorkload, DeletePod, DeleteWorkload, Notify, PatchJob, UpdateWorkload
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.stored import Stored
from tests.support import objects
from tests.support.sim import Sim

EVERY_KIND = Integrations(frameworks=tuple(kind.framework for kind in KINDS))


def pod_spec(cpu=1, **fields):
    containers = [{"name": "main", "image": "busybox", "resources": {"requests": {"cpu": str(cpu)}}}]
    return {"containers": containers, "restartPolicy": "Never", **fields}


def metadata(name, queue="q", labels=None, annotations=None, **fields):
    labels = ({keys.QUEUE: queue} if queue else {}) | (labels or {})
    return {"name": name, "labels": labels, "annotations": annotations or {}, **fields}


def job(name, pods=1, cpu=1, spec=None, pod=None, pod_meta=None, **meta):
    template = {"metadata": pod_meta or {}, "spec": pod_spec(cpu, **(pod or {}))}
    spec = {"parallelism": pods, "completions": pods, "template": template, **(spec or {})}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata(name, **meta), "spec": spec}


def pod(name, cpu=1, spec=None, **meta):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata(name, **meta),
        "spec": pod_spec(cpu, **(spec or {})),
    }


def member(name, size=2, annotations=None, **fields):
    annotations = {keys.GROUP_SIZE: str(size), **(annotations or {})}
    return pod(name, labels={keys.GROUP_NAME: "crew"}, annotations=annotations, **fields)


def serving(kind, name, replicas=2, cpu=1, **meta):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(cpu, restartPolicy="Always")}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata(name, **meta), "spec": spec}


def owned_by(doc):
    meta = doc["metadata"]
    return [
        {
            "apiVersion": doc["apiVersion"],
            "kind": doc["kind"],
            "name": meta["name"],
            "uid": meta["uid"],
            "controller": True,
        }
    ]


class World:
    """One queue, `q`, whose flavor selects pool=green. Names are unique across kinds. Every call settles it."""

    def __init__(self, cpu=4, **config):
        self.sim = Sim(**{"integrations": EVERY_KIND, **config})
        self.cluster = ClusterFacts(self.sim.config)
        self.docs, self.workloads, self.events, self.writes = {}, {}, [], []
        self._objects = {kind: {} for kind in watched_kinds(self.cluster.config)}
        self._directory = Directory(self.cluster, self._objects, self.workloads)
        self._due, self._serial = {}, itertools.count()
        self.apply(
            objects.flavor(
                "default", nodeLabels={"pool": "green"}, tolerations=[{"key": "green", "operator": "Exists"}]
            )
        )
        self.sim.queue("q", cpu=cpu, within="LowerPriority")

    def __getitem__(self, name):
        return self.docs[name]

    def workload(self, name):
        [found] = self.workloads_of(name)
        return found

    def workloads_of(self, name):
        return [
            w
            for w in self.workloads.values()
            if name in (w.metadata.name, *(owner.name for owner in w.metadata.owner_references))
        ]

    def state(self, name):
        if not self.workloads_of(name):
            return "unqueued"
        workload = self.workload(name)
        if workload.holds(FINISHED):
            return workload.condition(FINISHED).reason
        if workload.holds(ADMITTED):
            return "evicting" if workload.holds(EVICTED) else "admitted"
        return "pending"

    def gated(self, name):
        return {"name": keys.ADMISSION_GATE} in self[name]["spec"].get("schedulingGates", ())

    def warnings(self, name):
        return [note.message for note in self.events if note.warning and note.target.metadata.name == name]

    def apply(self, *objs):
        for obj in objs:
            self.cluster.observe(obj)
        self.sim.apply(*(obj for obj in objs if not obj.kind.endswith("PriorityClass")))
        self._touch(self._directory.jobs_in("default"))
        self._touch(self._directory.reprice(self.workloads.values()))
        self.settle()

    def submit(self, *docs):
        for doc in docs:
            doc = patched(doc, {"metadata": {"namespace": "default", **self._identity()}})
            owners = [
                self[o["name"]]["metadata"]
                for o in doc["metadata"].get("ownerReferences", ())
                if o["name"] in self.docs
            ]
            doc = webhooks.mutate(doc, None, self.sim.config, False, owners)
            assert webhooks.validate(doc, None, self.sim.config, False) == []
            self._store(doc)
            self.settle()

    def arrive(self, doc):
        """Create it where no webhook sees it."""
        self._store(patched(doc, {"metadata": {"namespace": "default", **self._identity()}}))
        self.settle()

    def patch(self, name, **patch):
        self._store(patched(self[name], patch))
        self.settle()

    def delete(self, name):
        self._delete(name)
        self.settle()

    def run_pod(self, *names, phase="Running"):
        for name in names:
            conditions = [{"type": "Ready", "status": str(phase == "Running")}]
            self.patch(name, spec={"nodeName": "node"}, status={"phase": phase, "conditions": conditions})

    def kill_pod(self, name):
        self.patch(name, metadata={"deletionGracePeriodSeconds": 0})

    def edit_workload(self, name, part, **fields):
        workload = self.workload(name)
        self._store_workload(replace(workload, **{part: replace(getattr(workload, part), **fields)}))
        self.settle()

    def delete_workload(self, name):
        self.edit_workload(name, "metadata", deletion_timestamp=self.sim.now)

    def restart(self):
        self._directory = Directory(self.cluster, self._objects, self.workloads)
        for workload in self.workloads.values():
            self._touch(self._directory.workload_changed(None, workload))
        for kind, stored in self._objects.items():
            for each in stored.values():
                self._touch(self._directory.object_changed(kind, None, each))
        self.settle()

    def settle(self):
        for _ in range(500):
            self._mirror_workloads()
            if not self._due:
                return
            del self._due[unit := next(iter(self._due))]
            stored = self._directory.suspendable(unit)
            owner = stored and stored.controller and self.docs.get(stored.controller.name)
            for action in self._directory.plan(unit, [metadata_of(owner)] if owner else []):
                self._carry_out(action)
        raise AssertionError(f"no rest: {self.writes[-4:]}")

    def _identity(self):
        self.sim.now += timedelta(seconds=1)
        return {"uid": f"uid-{next(self._serial)}", "creationTimestamp": self.sim.now.isoformat()}

    def _touch(self, units):
        self._due.update(dict.fromkeys(units))

    def _mirror_workloads(self):
        stored = {workload.key: workload for workload in self.sim.workloads()}
        for key in sorted(stored.keys() | self.workloads.keys()):
            before, after = self.workloads.pop(key, None), stored.get(key)
            if after:
                self.workloads[key] = after
            if before is not after:
                self._touch(self._directory.workload_changed(before, after))

    def _store(self, doc):
        meta, kind = doc["metadata"], kind_of(doc["apiVersion"], doc["kind"])
        gone = "deletionTimestamp" in meta and not meta.get("finalizers") and not meta.get("deletionGracePeriodSeconds")
        self.docs[meta["name"]] = doc
        if gone:
            del self.docs[meta["name"]]
        if kind in self._objects:
            key, after = f"default/{meta['name']}", None if gone else Stored.of(doc)
            before = self._objects[kind].pop(key, None)
            if after:
                self._objects[kind][key] = after
            self._touch(self._directory.object_changed(kind, before, after))

    def _delete(self, name):
        running = dig(self[name], "spec", "nodeName") and dig(self[name], "status", "phase") == "Running"
        marks = {"deletionTimestamp": self.sim.now.isoformat(), "deletionGracePeriodSeconds": 30 if running else 0}
        self._store(patched(self[name], {"metadata": marks}))

    def _store_workload(self, workload):
        if workload.metadata.deletion_timestamp and not workload.metadata.finalizers:
            self.sim.delete(Workload.kind, workload.key)
        else:
            self.sim.apply(workload)

    def _carry_out(self, action):
        match action:
            case Notify():
                self.events.append(action)
                return
            case CreateWorkload(workload):
                assert workload.key not in self.workloads
                made = replace(workload.metadata, uid=self._identity()["uid"], creation_timestamp=self.sim.now)
                self.sim.apply(replace(workload, metadata=made))
            case UpdateWorkload(old, new):
                stored = self.sim[old.key]
                assert not stored.status.admission or new.spec.pod_sets == stored.spec.pod_sets
                self._store_workload(replace(stored, metadata=new.metadata, spec=new.spec))
            case DeleteWorkload(workload):
                assert not self.sim[workload.key].metadata.finalizers
                self.sim.delete(Workload.kind, workload.key)
            case PatchJob(target, patch, status):
                doc = self[target.metadata.name]
                assert set(patch) == {"status"} if status else "status" not in patch
                if doc["kind"] == "Job" and "template" in patch.get("spec", {}):
                    assert doc["spec"]["suspend"], "Kubernetes freezes the template of a Job that runs"
                    assert not dig(doc, "status", "startTime"), "and of one that has ever started"
                self._store(patched(doc, patch))
            case DeletePod(target, reason):
                name = target.metadata.name
                if reason:
                    condition = {"type": "TerminationTarget", "status": "True", "reason": reason}
                    self._store(patched(self[name], {"status": {"conditions": [condition]}}))
                self._delete(name)
            case report:
                self.sim.settle(report)
        self.writes.append(action)
