"""The cluster under limits and a default run time, which an administrator edits and deletes at random."""

import random
from collections import Counter, defaultdict

from msgspec.structs import replace

from tests.cluster.elastic import ElasticJudge, ElasticPeople
from tests.cluster.judge import Judge
from tests.cluster.optional_gates import GatedSetup
from tests.cluster.people import People
from tests.cluster.reading import GPU, charge, has_quota, job_name_in, keeps_quota, need, pods_left, require, total
from tests.cluster.server import Server
from tests.cluster.setups import Setup
from tests.cluster.simulation import Simulation, mixed
from tests.support import objects

DEFAULT_SECONDS = 45
JOBS = "jobs"


def user_of(name):
    return ("ann", "ann", "bob")[int(job_name_in(name)[1:]) % 3]


class UsersServer(Server):
    def carry_out(self, action):
        """The judge knows each job's user by its name, whatever made its Workload."""
        super().carry_out(action)
        for workload in list(self.driver.workloads.values()):
            if "kwota/user" not in workload.metadata.annotations:
                annotations = workload.metadata.annotations | {"kwota/user": user_of(workload.key)}
                self.driver.apply(replace(workload, metadata=replace(workload.metadata, annotations=annotations)))


class Administrator:
    """Mixed into `People`."""

    def __init__(self, server, setup, kubelet, jobs, pick):
        super().__init__(server, setup, kubelet, jobs, pick)
        self._odds |= {self.edit_policy: 1.5, self.restart: 1.5}
        self._has_run_time = pick.random() < 0.3
        for queue in setup.cluster_queues:
            server.apply(self._policy(queue.key))

    def _policy(self, name):
        pick, limits = self._pick, []
        for per in pick.sample(["User", "LocalQueue", "ClusterQueue"], pick.choice([1, 1, 2, 3])):
            amounts = {"cpu": pick.randint(2, 6)} | ({GPU: 2} if self._setup.has("two resource groups") else {})
            limits.append({"per": per} | pick.choice([{"resources": amounts}] * 2 + [{JOBS: pick.randint(1, 2)}]))
        self._tell(f"limit {name} to {limits}")
        run_time = {"default": f"{DEFAULT_SECONDS}s"} if self._has_run_time else {}
        return objects.queue_policy(name, limits=limits, runTime=run_time)

    def edit_policy(self):
        policy = self._policy(self._pick.choice(self._setup.cluster_queues).key)
        if self._stored(policy) and self._pick.random() < 0.3:
            self._tell("no, delete that policy")
            self._driver.delete(policy)
        else:
            self._server.apply(policy)

    def mend(self):
        self.lift_policies()
        super().mend()

    def lift_policies(self):
        """A job may be larger than its limit."""
        for policy in [each for each in self._driver.objects.values() if each.kind == "QueuePolicy"]:
            self._driver.delete(policy)


class Recounting:
    """Mixed into a `Judge`. It adds up each account afresh from the Workloads, whenever the engine has decided."""

    def engine_decides(self, before, after):
        super().engine_decides(before, after)
        stored = [_less_done_pods(each, after) for each in self._driver.workloads.values() if has_quota(each)]
        for key, workload in after.items():
            if not keeps_quota(workload) or workload is before[key]:
                continue
            for account, ceiling in self._ceilings(workload):
                had, has = self._held(account, before.values()), self._held(account, [*after.values(), *stored])
                grown = self._held(account, [workload]) - self._held(account, [before[key]])
                over = [name for name in grown if has[name] > max(ceiling.get(name, has[name]), had[name])]
                require(not over, "admitted beyond a limit", f"{key}: {account} holds {dict(has)} under {ceiling}")
            if not has_quota(before[key]):
                self._check_run_time(workload)

    def _check_run_time(self, workload):
        job, policy = self._job_of(workload.key), self._policy_of(workload)
        is_growth = any(key.endswith("slice-replacement-for") for key in workload.metadata.annotations)
        if policy and policy.spec.run_time.default and not (job.order.time_limit or is_growth):
            is_exempt = job.is_serving and type(job).__name__ not in ("RayCluster", "ElasticRayCluster")
            has_limit = workload.spec.maximum_execution_time_seconds is not None
            require(has_limit != is_exempt, "a wrong default run time", f"{workload.key} of a {type(job).__name__}")

    def _check_can_use_quota(self, preemptor):
        super()._check_can_use_quota(preemptor)
        holders = filter(keeps_quota, self._driver.decided().values())
        require(not self._is_at_a_limit(preemptor, list(holders)), "evicted for a job at its limit", preemptor.key)

    def _is_in_line(self, workload):
        return super()._is_in_line(workload) and not (
            self._is_at_rest and self._is_at_a_limit(workload, self._driver.workloads.values())
        )

    _is_at_rest = False

    def check_at_rest(self, has_cut_a_circle):
        self._is_at_rest = True
        super().check_at_rest(has_cut_a_circle)
        self._is_at_rest = False

    def _is_at_a_limit(self, workload, holders):
        """With its fewest pods."""
        least, left = need(workload), pods_left(workload)
        for pod_set in (each for each in workload.spec.pod_sets if each.min_count and left[each.name]):
            alone = need(replace(workload, spec=replace(workload.spec, pod_sets=(pod_set,))))
            spared = max(0, left[pod_set.name] - pod_set.min_count)
            least -= Counter({name: amount // left[pod_set.name] * spared for name, amount in alone.items()})
        least[JOBS] = 1
        for account, ceiling in self._ceilings(workload):
            same_job = [each for each in holders if job_key(each) == job_key(workload)]
            held, own = self._held(account, holders), self._held(account, same_job)
            if any(held[name] + more > ceiling.get(name, held[name] + more) for name, more in (least - own).items()):
                return True
            if any(least[name] > most for name, most in ceiling.items()):
                return True
        return False

    def _policy_of(self, workload):
        return self._driver.objects.get(("QueuePolicy", self._job_of(workload.key).queue))

    def _ceilings(self, workload):
        policy = self._policy_of(workload)
        for limit in policy.spec.limits if policy else ():
            yield self._account(limit.per, workload), limit.resources | ({JOBS: limit.jobs} if limit.jobs else {})

    def _account(self, per, workload):
        name = {"User": user_of(workload.key), "LocalQueue": workload.spec.queue_name}.get(per)
        return per, self._job_of(workload.key).queue, name

    def _held(self, account, workloads):
        """The slices of a job, and two versions of a Workload, count as the larger of them."""
        by_job = defaultdict(Counter)
        for each in workloads:
            if has_quota(each) and self._account(account[0], each) == account:
                by_job[job_key(each)] |= charge(each)
        return total([*({key[2]: n} for usage in by_job.values() for key, n in usage.items()), {JOBS: len(by_job)}])


def _less_done_pods(stored, decided):
    """Pods that are done hold nothing, even before that is stored."""
    if stored.key not in decided or not has_quota(decided[stored.key]):
        return stored
    return replace(stored, status=replace(stored.status, reclaimable_pods=decided[stored.key].status.reclaimable_pods))


def job_key(workload):
    is_elastic = any(key.endswith("elastic-job") for key in workload.metadata.annotations)
    return job_name_in(workload.key) if is_elastic else workload.key


class LimitSimulation(Simulation):
    """A seed picks plain, elastic or migrating jobs."""

    server_class = UsersServer

    def __init__(self, seed, *, is_told=False):
        sort = random.Random(f"limits {seed}").choice(["plain", "plain", "elastic", "migrating"])
        self.setup_class = GatedSetup if sort == "migrating" else Setup
        self.judge_class = mixed(Recounting, ElasticJudge if sort == "elastic" else Judge)
        self.people_class = mixed(Administrator, ElasticPeople if sort == "elastic" else People)
        super().__init__(seed, is_told=is_told)
