"""One cluster of a fleet: an API server with resource versions, and those who work on it."""

import itertools

from msgspec.structs import replace

from kwota.api.unstructured import patched
from kwota.api.workload import Workload
from kwota.api.workload_rules import workload_change_problems
from kwota.checks.multikueue.on_worker import CreateOnWorker, PatchOnWorker
from kwota.jobs import webhooks
from kwota.jobs.framework.actions import UpdateWorkload
from tests.cluster.kubernetes import FOREGROUND, GarbageCollector, Kubelet
from tests.cluster.reading import has_ended, is_deleted, name_of, require, uid_of
from tests.cluster.server import LateDriver, Server
from tests.cluster.story import Story
from tests.support.fleet import as_workload, patched_offer
from tests.support.sim import START

MANAGER = "manager"


class Conflict(Exception):
    """The object exists already, or no longer has the version that the write is for."""


class FleetServer(Server):
    """Each of its `watchers` gets every object as it was and as it is. Versions rise across all kinds."""

    def __init__(self, name, config, pick, lines=None):
        driver = LateDriver(config, START)
        super().__init__(driver, Story(driver, lines is not None, f"{name:8}", lines))
        self.name, self.version, self.watchers = name, 0, []
        self.kubelet, self._collector, self._collected_at = Kubelet(self, pick), GarbageCollector(self), 0
        self.operators = {}  # by the UID of their job
        self.pod_serials = itertools.count()
        self._serials = (f"{name}-{number}" for number in itertools.count(1))
        self._versions = {}  # of the Workloads, whose identity the engine goes by
        driver.watch(self._give_a_version)

    def _give_a_version(self, before, after, urgent):
        self.version += 1
        self._versions[(after or before).key] = self.version
        for watcher in self.watchers:
            watcher(before, after)

    def with_its_version(self, workload):
        return replace(
            workload, metadata=replace(workload.metadata, resource_version=str(self._versions[workload.key]))
        )

    def store(self, doc):
        self.version += 1
        before, doc = self.docs.get(uid_of(doc)), patched(doc, {"metadata": {"resourceVersion": str(self.version)}})
        if doc["kind"] == "Pod" and is_deleted(doc) and not doc["spec"].get("nodeName"):
            doc["metadata"]["deletionGracePeriodSeconds"] = 0
        super().store(doc)
        for watcher in self.watchers:
            watcher(before, self.docs.get(uid_of(doc)))

    def carry_out(self, action):
        if isinstance(action, UpdateWorkload):
            self._validate(replace(action.new, status=self.driver.workloads[action.old.key].status))
        super().carry_out(action)

    def _validate(self, workload):
        problems = [*workload_change_problems(workload, self.driver.workloads[workload.key])]
        require(not problems, "a write to a Workload is refused", problems)

    def find(self, kind, name):
        """A kind of None stands for Workloads."""
        if kind is None:
            found = self.driver.workloads.get(f"default/{name}")
            return found and self.with_its_version(found)
        return next((doc for doc in self.docs.values() if (doc["kind"], name_of(doc)) == (kind, name)), None)

    def run_operators(self):
        names, self.changed_jobs = self.changed_jobs, set()
        for operator in list(self.operators.values()):
            if operator.name in names:
                operator.work()

    def collect_garbage(self):
        if self._collected_at != self.version:
            self._collected_at = self.version
            self._collector.work()
            for pod in self.pods():
                if is_deleted(pod) and not has_ended(pod) and not pod["spec"].get("nodeName"):
                    self.patch(pod, status={"phase": "Failed"})


class ManagerServer(FleetServer):
    on_restart = None

    def create(self, doc):
        doc = patched(doc, {"metadata": {"namespace": "default"}})
        return super().create(webhooks.left_to_multikueue(doc, self.driver.config))

    def restart_controller(self):
        super().restart_controller()
        self.on_restart()


class WorkerServer(FleetServer):
    def take(self, write):
        """One of the manager's writes. Returns the object as it then is, if it still exists."""
        kind, name = write.kind and write.kind.kind, write.key.partition("/")[2]
        found = self.find(kind, name)
        if isinstance(write, CreateOnWorker):
            if found:
                raise Conflict
            self._create(kind, write.manifest)
            return self.find(kind, name)
        if found is None or version_of(found) != int(write.version):
            raise Conflict
        self.judge.manager_touches(found)
        if isinstance(write, PatchOnWorker):
            (self._patch_copy if kind else self._patch_offer)(found, write.patch)
        elif kind:
            self.delete(uid_of(found), None if kind == "Pod" else FOREGROUND)
        else:
            self.delete_workload(found)
        return self.find(kind, name)

    def _create(self, kind, manifest):
        if kind is None:
            self.driver.create(as_workload(patched(manifest, {"metadata": {"uid": next(self._serials)}})))
        else:
            self.create(patched(manifest, {"status": {"phase": "Pending"}} if kind == "Pod" else {}))

    def _patch_copy(self, old, patch):
        new = webhooks.mutate(patched(old, patch), old, self.driver.config, False, [])
        problems = webhooks.validate(new, old, self.driver.config, False)
        require(not problems, "an edit of a copy is refused", problems)
        self.store(new)

    def _patch_offer(self, old, patch):
        self._validate(new := patched_offer(self.driver.workloads[old.key], patch))
        self.driver.update(new)


def version_of(obj):
    return int(obj.metadata.resource_version if isinstance(obj, Workload) else obj["metadata"]["resourceVersion"])
