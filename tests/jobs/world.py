"""Jobs and pods in a store, between the webhooks, the life cycle and the engine. Tests play the operators' part."""

import itertools
from datetime import timedelta

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import Integrations
from kwota.api.unstructured import dig, patched
from kwota.api.workload import ADMITTED, EVICTED, FINISHED
from kwota.api.workload_rules import workload_change_problems
from kwota.jobs import webhooks
from kwota.jobs.catalogue import KINDS
from kwota.jobs.framework.actions import CreateWorkload, DeleteWorkload, Notify, PatchJob, UpdateWorkload
from kwota.offline.memory.cluster import InMemoryCluster
from tests.support import objects
from tests.support.recount import check_ledger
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


class CheckedCluster(InMemoryCluster):
    """Refuses the writes that Kubernetes would."""

    def carry_out(self, action):
        match action:
            case CreateWorkload(workload):
                assert workload.key not in self.driver.workloads
            case UpdateWorkload(old, new):
                stored = self.driver.workloads[old.key]
                edited = replace(stored, metadata=new.metadata, spec=new.spec)
                assert not [*workload_change_problems(edited, stored)]
                is_elastic = keys.ELASTIC in stored.metadata.annotations
                assert is_elastic or not stored.status.admission or new.spec.pod_sets == stored.spec.pod_sets
            case DeleteWorkload(workload):
                assert not self.driver.workloads[workload.key].metadata.finalizers
            case PatchJob(target, patch, status):
                doc = self.docs[target.metadata.uid]
                assert set(patch) == {"status"} if status else "status" not in patch
                if doc["kind"] == "Job" and "template" in patch.get("spec", {}):
                    assert doc["spec"]["suspend"], "Kubernetes freezes the template of a Job that runs"
                    assert not dig(doc, "status", "startTime"), "and of one that has ever started"
        super().carry_out(action)

    def step(self):
        super().step()
        check_ledger(self.driver.engine)


class World:
    """One queue, `q`, whose flavor selects pool=green. Names are unique across kinds. Every call settles it."""

    def __init__(self, cpu=4, **config):
        self.sim = Sim(**{"integrations": EVERY_KIND, **config})
        self.cluster = CheckedCluster(self.sim.driver, self._note)
        self.workloads, self.events, self.writes = self.sim.driver.workloads, [], []
        self._serial = itertools.count()
        tolerations = [{"key": "green", "operator": "Exists"}]
        self.apply(objects.flavor("default", nodeLabels={"pool": "green"}, tolerations=tolerations))
        self.sim.queue("q", cpu=cpu, within="LowerPriority")

    @property
    def docs(self):
        return {doc["metadata"]["name"]: doc for doc in self.cluster.docs.values()}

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
            self.cluster.apply(obj)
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
            self.cluster.store(doc)
            self.settle()

    def arrive(self, doc):
        """Create it where no webhook sees it."""
        self.cluster.store(patched(doc, {"metadata": {"namespace": "default", **self._identity()}}))
        self.settle()

    def patch(self, name, **patch):
        self.cluster.store(patched(self[name], patch))
        self.settle()

    def delete(self, name):
        self.cluster.delete(self[name]["metadata"]["uid"])
        self.settle()

    def run_pod(self, *names, phase="Running"):
        for name in names:
            conditions = [{"type": "Ready", "status": str(phase == "Running")}]
            self.patch(name, spec={"nodeName": "node"}, status={"phase": phase, "conditions": conditions})

    def kill_pod(self, name):
        self.patch(name, metadata={"deletionGracePeriodSeconds": 0})

    def remove_pods(self, *names):
        for name in names:
            self.delete(name)
            if name in self.docs:
                self.kill_pod(name)

    def edit_workload(self, name, part, **fields):
        workload = self.workload(name)
        self.sim.driver.update(replace(workload, **{part: replace(getattr(workload, part), **fields)}))
        self.settle()

    def delete_workload(self, name):
        self.edit_workload(name, "metadata", deletion_timestamp=self.sim.now)

    def restart(self):
        self.cluster.restart()
        self.settle()

    def settle(self):
        self.cluster.settle()

    def _identity(self):
        self.sim.now += timedelta(seconds=1)
        return {"uid": f"uid-{next(self._serial)}", "creationTimestamp": self.sim.now.isoformat()}

    def _note(self, action):
        (self.events if isinstance(action, Notify) else self.writes).append(action)
        assert len(self.writes) < 2000, f"no rest: {self.writes[-4:]}"
