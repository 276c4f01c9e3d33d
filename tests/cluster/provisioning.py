"""Half of the runs that have admission checks also provision nodes. This is their autoscaler, and its judge."""

import random

from kwota.checks.provisioning.steps import Create
from kwota.offline.memory.provisioner import InMemoryProvisioner
from tests.cluster.reading import condition, has_quota, keeps_quota, name_of, require, takes_room, workload_key_of
from tests.support.provisioning import CONSUMES, provisioning_check, provisioning_config

CHECK = "autoscaler"


def provisioning_objects():
    retries = {"backoffLimitCount": 1, "backoffBaseSeconds": 20}
    return [provisioning_check(CHECK), provisioning_config(retryStrategy=retries)]


class Provisioner(InMemoryProvisioner):
    """The controller may crash before any of its writes."""

    def __init__(self, server, autoscaler):
        super().__init__(server.driver, lambda request, config: None)
        self._server, self._autoscaler = server, autoscaler

    def carry_out(self, write):
        self._server.before_write()
        if isinstance(write, Create):
            self._autoscaler.check_creation(write.manifest)
        super().carry_out(write)


class Autoscaler:
    """It draws from dice of its own, so a seed's other choices do not depend on it."""

    def __init__(self, server, seed):
        self._server, self._driver, self._pick = server, server.driver, random.Random(f"autoscaler {seed}")
        self._store = server.provisioner = Provisioner(server, self)
        self.is_reliable = False
        self._asked = {}  # by the request's key: how many pods, on which pools
        self._pools = {}  # by the template's name
        self._spent = set()  # the UIDs of the requests that an eviction has ended
        self._judged = set()  # the keys of the Workloads whose Ready was on its way when their request was deleted
        self._driver.watch(self._workload_changed)

    def work(self):
        self._judged = {key for key in self._judged if self._is_ready_on_its_way(key)}
        for request in list(self._store.requests.values()):
            said = [each.type for each in request.status.conditions]
            if self.is_reliable:
                news = None if said else "Provisioned"
            elif not said:
                news = self._pick.choice(["Provisioned"] * 4 + ["Failed", None, None])
            else:
                news = self._pick.choice(["BookingExpired"] * 2 + ["CapacityRevoked", "delete"] + [None] * 30)
            if news and news not in said and "Failed" not in said:
                self._server.story.tell(f"the autoscaler: {news} {request.metadata.name}")
                self._server.writes += 1
                if news == "delete":
                    self._judge_before_deletion(f"default/{request.metadata.controller.name}")
                    self._store.delete(request)
                else:
                    self._store.set_condition(request, news)

    def _judge_before_deletion(self, key):
        """A write cannot be called back, and by the time that it lands a new request may have the name."""
        if self._is_ready_on_its_way(key) and key not in self._judged:
            self._check_is_provisioned(self._driver.outbox[key].workload)
            self._judged.add(key)

    def _is_ready_on_its_way(self, key):
        save = self._driver.outbox.get(key)
        return save and _consumed(save.workload) and not _consumed(self._driver.workloads[key])

    def check_creation(self, manifest):
        name = name_of(manifest)
        stored = self._store.templates if manifest["kind"] == "PodTemplate" else self._store.requests
        require(f"default/{name}" not in stored, "an object is created twice", name)
        if manifest["kind"] == "PodTemplate":
            self._pools[name] = manifest["template"]["spec"]["nodeSelector"]["pool"]
            return
        counts = {each["podTemplateRef"]["name"]: each["count"] for each in manifest["spec"]["podSets"]}
        is_whole = all(f"default/{each}" in self._store.templates and count for each, count in counts.items())
        require(counts and is_whole, "a request that the autoscaler would fail", name)
        self._asked[name] = sum(counts.values()), {self._pools[each] for each in counts}

    def _workload_changed(self, before, after, urgent):
        if not before or not after:
            return
        if condition(after, "Evicted") and not condition(before, "Evicted"):
            self._spent.update(request.metadata.uid for request in self._requests_of(after))
        if _consumed(after) and not _consumed(before) and after.key not in self._judged:
            self._check_is_provisioned(after)
        self._judged.discard(after.key)
        if condition(after, "Admitted") and not condition(before, "Admitted") and not condition(after, "Evicted"):
            require(_consumed(after) or not _pods(after), "admitted without nodes", after.key)

    def _check_is_provisioned(self, workload):
        for request in self._requests_of(workload):  # unless somebody has deleted it since
            is_its_own = request.metadata.name == _consumed(workload) and request.metadata.uid not in self._spent
            require(is_its_own and request.holds("Provisioned"), "Ready without fresh nodes", workload.key)
        count, pools = self._asked[_consumed(workload)]
        given = workload.status.admission.pod_set_assignments
        is_enough = count >= _pods(workload) and pools == {each.flavors["cpu"] for each in given if each.count}
        require(is_enough, "the wrong nodes are provisioned", workload.key)

    def check_at_rest(self):
        owners = {each.metadata.uid: each for each in self._driver.workloads.values()}
        for obj in (*self._store.requests.values(), *self._store.templates.values()):
            if (owner := obj.metadata.controller).kind == "Workload":
                is_over = any(condition(owners[owner.uid], kind) for kind in ("Evicted", "Finished"))
                require(not is_over, "nodes are kept for nothing", obj.key)
        for workload in filter(keeps_quota, owners.values()):
            said = {each.type for request in self._requests_of(workload) for each in request.status.conditions}
            harmless = {"Provisioned", "BookingExpired"} if condition(workload, "Admitted") else {"Provisioned"}
            if not workload.metadata.deletion_timestamp:
                require(said <= harmless, "a setback is never acted on", workload.key)
                is_open = any(
                    (each.name, each.state) == (CHECK, "Pending") for each in workload.status.admission_checks
                )
                is_asked = len(self._requests_of(workload)) == 1 and not said
                require(is_asked or not is_open, "a job waits for no open request", workload.key)
                has_nodes = said or condition(workload, "Admitted") or not _consumed(workload)
                require(has_nodes, "a job counts on a request that is gone", workload.key)
        for pod in filter(takes_room, self._server.pods()):
            if has_quota(workload := self._driver.workloads.get(workload_key_of(pod))) and _consumed(workload):
                require(CONSUMES in pod["metadata"]["annotations"], "a pod consumes no request", name_of(pod))

    def _requests_of(self, workload):
        return [each for each in self._store.requests.values() if each.metadata.controller.uid == workload.metadata.uid]


def _consumed(workload):
    updates = [update for check in workload.status.admission_checks for update in check.pod_set_updates]
    return updates[0].annotations[CONSUMES] if updates else None


def _pods(workload):
    wanted = {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}
    return sum(min(each.count, wanted[each.name]) for each in workload.status.admission.pod_set_assignments)
