"""A manager and its workers in memory. The facts are gathered afresh before every write, as after a restart.

Every write succeeds, and every watch is prompt. `tests.cluster.fleet` has the faults.
"""

import msgspec
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import WaitForPodsReady
from kwota.api.meta import Condition
from kwota.api.queues import AdmissionCheck
from kwota.api.remote import MultiKueueCluster, MultiKueueConfig
from kwota.api.unstructured import labels_of, patched
from kwota.api.workload import Workload
from kwota.checks.multikueue.events import dispatch_event
from kwota.checks.multikueue.facts import REFUSAL_LASTS, FleetFacts, WorkerRefusal
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.kinds import dispatched_kinds, job_of_workload, sort_of
from kwota.checks.multikueue.on_manager import ManagerSteps
from kwota.checks.multikueue.on_worker import CreateOnWorker, DeleteOnWorker, PatchOnWorker, worker_writes
from kwota.jobs import webhooks
from kwota.jobs.framework.stored import Stored
from tests.jobs.world import World
from tests.support import objects

CHECKS = {"admissionChecks": [{"name": "fleet"}]}


def dispatching_check(name="fleet", controller=keys.MULTIKUEUE_CONTROLLER):
    parameters = {"apiGroup": keys.GROUP, "kind": "MultiKueueConfig", "name": "fleet"}
    spec = {"controllerName": controller, "parameters": parameters}
    return replace(objects.build(AdmissionCheck, name, spec=spec), status=objects.admission_check(name).status)


def as_workload(doc):
    return msgspec.json.decode(msgspec.json.encode(doc), type=Workload)


def patched_offer(offer, patch):
    return as_workload(patched(msgspec.json.decode(msgspec.json.encode(offer)), patch))


class Fleet:
    """`cpus` has each worker's quota. `writes` lists what was done on the workers."""

    def __init__(self, cpus=None, manager_cpu=8, **config):
        usual = {"wait_for_pods_ready": WaitForPodsReady()}
        self.manager = manager = World(**usual, **config)
        self.workers = {name: World(cpu, **usual) for name, cpu in (cpus or {"east": 4, "west": 8}).items()}
        manager.cluster.facts.dispatches = True
        self.check = dispatching_check()
        manager.apply(self.check, objects.flavor("default", nodeLabels={"site": "manager"}))
        manager.sim.queue("q", cpu=manager_cpu, within="LowerPriority", spec={"admissionChecksStrategy": CHECKS})
        self.clusters = {name: objects.build(MultiKueueCluster, name) for name in self.workers}
        self.configs = {"fleet": objects.build(MultiKueueConfig, "fleet", spec={"clusters": list(self.workers)})}
        self.kinds, self.down, self.refusals, self.writes = dispatched_kinds(manager.sim.config), set(), {}, []
        self.events, self.mended_at = [], {}

    def __getitem__(self, name):
        return self.workers[name]

    def submit(self, *docs):
        self.manager.submit(*(webhooks.left_to_multikueue(doc, self.manager.sim.config) for doc in docs))
        self.settle()

    def holders(self, name):
        return [worker for worker, world in self.workers.items() if name in world.docs]

    def cut(self, worker):
        now, cluster = self.manager.sim.now, self.clusters[worker]
        down = Condition(type="Active", status="False", reason="Cut", message="", last_transition_time=now)
        self.clusters[worker] = replace(cluster, status=replace(cluster.status, conditions=(down,)))
        self.down.add(worker)

    def mend(self, worker):
        self.down.remove(worker)
        self.mended_at[worker] = self.manager.sim.now
        self.settle()

    def advance(self, seconds):
        for world in (self.manager, *self.workers.values()):
            world.sim.advance(seconds)
        self.settle()

    def settle(self):
        for _ in range(200):
            if not self.step():
                return
        raise AssertionError(f"it never comes to rest: {self.writes[-4:]}")

    def step(self):
        """One write, or one job's reports. False at rest."""
        manager = self.manager
        manager.settle()
        facts, jobs = self._facts()
        for key in jobs:
            job = FleetJob(key, facts, manager.sim.now)
            steps, before = ManagerSteps(job), dict(manager.workloads)
            for report in steps.reports:
                manager.sim.driver.send(report)
            manager.settle()
            if before != manager.workloads:
                kept = before.keys() & manager.workloads.keys()
                self.events += filter(None, (dispatch_event(facts, before[k], manager.workloads[k]) for k in kept))
                return True
            for write in steps.writes:
                manager.patch(write.key.partition("/")[2], status=write.patch)
                return True
            for worker in facts.workers_concerned(key):
                for write in worker_writes(job, worker):
                    self.writes.append((worker, type(write), write.kind.kind if write.kind else "Workload"))
                    self._perform(key, worker, write)
                    self[worker].settle()
                    return True
        return False

    def _facts(self):
        manager, now = self.manager, self.manager.sim.now
        stored = {"fleet": self.check}, self.configs, self.clusters, manager.workloads
        facts, jobs = FleetFacts(manager.sim.config, self.kinds, *stored, now), []
        facts.connected, facts.unreachable = self.workers.keys() - self.down, dict.fromkeys(self.down, now)
        facts.connected_at = self.mended_at
        for (job, worker), refusal in self.refusals.items():
            facts.refusals.put(job, worker, refusal)
        for kind, doc in self._jobs(manager):
            facts.note_original(kind, None, Stored.of(doc))
        for workload in manager.workloads.values():
            facts.note_workload(None, workload)
            jobs.append(job_of_workload(workload))
        for worker in sorted(facts.connected):
            for offer in self[worker].workloads.values():
                if offer.metadata.labels.get(keys.ORIGIN) == facts.config.multi_kueue.origin:
                    jobs += facts.note_offer(worker, None, offer)
            for kind, doc in self._jobs(self[worker]):
                if labels_of(doc).get(keys.ORIGIN) == facts.config.multi_kueue.origin:
                    jobs += facts.note_copy(worker, kind, None, Stored.of(doc))
        return facts, dict.fromkeys(jobs)

    def _jobs(self, world):
        sorts = ((sort_of(doc["apiVersion"], doc["kind"]), doc) for doc in world.docs.values())
        return [(self.kinds[sort], doc) for sort, doc in sorts if sort in self.kinds]

    def _perform(self, job, worker, write):
        world, name = self[worker], write.key.partition("/")[2]
        match write:
            case CreateOnWorker(None):
                world.sim.driver.create(as_workload(write.manifest))
            case CreateOnWorker() if name in world.docs:
                self.refusals[job, worker] = WorkerRefusal("the name is taken", world.sim.now + REFUSAL_LASTS)
            case CreateOnWorker():
                world.submit(write.manifest)
            case PatchOnWorker(None):
                world.sim.driver.update(patched_offer(world.workloads[write.key], write.patch))
            case PatchOnWorker():
                assert webhooks.validate(patched(world[name], write.patch), world[name], world.sim.config, False) == []
                world.patch(name, **write.patch)
            case DeleteOnWorker(None):
                offer = world.workloads[write.key]
                meta = replace(offer.metadata, deletion_timestamp=world.sim.now)
                (world.sim.driver.update if meta.finalizers else world.sim.driver.delete)(replace(offer, metadata=meta))
            case DeleteOnWorker():
                world.delete(name)
