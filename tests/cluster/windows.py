"""Runs in which windows lower and raise quota. The judge works out the quota of each moment by itself."""

from collections import Counter, defaultdict
from datetime import timedelta
from math import inf

from msgspec.structs import replace

from tests.cluster.elastic import ElasticJudge, ElasticPeople, predecessor_of
from tests.cluster.judge import Judge
from tests.cluster.limits import job_key
from tests.cluster.people import People
from tests.cluster.quota import Quota
from tests.cluster.reading import (
    GPU,
    charge,
    condition,
    is_evicted_by_a_window,
    keeps_quota,
    need,
    placed,
    require,
    seconds_left,
    total,
)
from tests.cluster.setups import Setup
from tests.cluster.simulation import Simulation, mixed
from tests.support import objects
from tests.support.sim import START


class WindowSetup(Setup):
    begins = START

    def __init__(self, pick, may_provision=False):
        self.backfills = pick.random() < 0.2
        super().__init__(pick, may_provision)
        self.features += [name for name in ("time limits", "restarts") if pick.random() < 0.6]
        chosen = pick.sample(self.cluster_queues, pick.randint(1, len(self.cluster_queues)))
        self.windows = {queue.key: list(self._windows()) for queue in chosen}

    def _cluster_queue(self, name):
        queue = super()._cluster_queue(name)
        annotations = {"kwota/backfill": "true"} if self.backfills and not self.has("admission fair sharing") else {}
        return replace(queue, metadata=replace(queue.metadata, annotations=annotations))

    def _windows(self):
        pick, closes = self._pick, self.begins
        for name in ("first", "second")[: pick.randint(1, 2)]:
            opens = closes + timedelta(seconds=pick.choice([0, 15, 30, 50]))
            closes = opens + timedelta(seconds=pick.choice([10, 30, 80]))
            flavor = pick.choice(self.cpu_flavors + ["gpus"] * self.has("two resource groups"))
            quota = {GPU if flavor == "gpus" else "cpu": pick.choice([0, 0, 1, 2, 3, 9])}
            yield {"name": name, "from": opens, "until": closes, "flavor": flavor, "nominalQuota": quota}


class PlansWindows:
    """Mixed into `People`."""

    def __init__(self, server, setup, *others):
        super().__init__(server, setup, *others)
        for queue, windows in setup.windows.items():
            self._tell(f"windows of {queue}: {windows}")
            server.apply(objects.queue_policy(queue, windows=windows))


class JudgesWindows:
    """Mixed into a `Judge`."""

    _passes_over_the_held = False

    def engine_decides(self, before, after):
        super().engine_decides(before, after)
        holders = list(filter(keeps_quota, after.values()))
        for key, workload in after.items():
            if is_evicted_by_a_window(workload) and keeps_quota(before[key]):
                self._check_had_to_go(before[key], holders)
            elif condition(workload, "Admitted") and keeps_quota(workload) and not condition(before[key], "Admitted"):
                # Those that start in the same step may have come after it.
                others = [each for each in holders if keeps_quota(before[each.key])]
                misfit = self._first_misfit(workload, charge(workload), others)
                require(misfit is None, "a job starts into a window", f"{key} does not fit at {misfit}")

    def _check_had_to_go(self, victim, others):
        quota, usage = self._quota(), _usage([victim, *others])
        is_to_blame = any(usage[each] > quota.nominal.get(each, 0) for each in self._overdrawn(usage, charge(victim)))
        require(is_to_blame, "a window evicts needlessly", victim.key)

    def check_at_rest(self, has_cut_a_circle):
        usage = _usage(filter(keeps_quota, self._driver.workloads.values()))
        may_be_over_anyway = self._setup.has("deleted queues") or self._setup.has("resizing")
        require(may_be_over_anyway or not self._overdrawn(usage, usage), "a window is not kept", dict(usage))
        self._passes_over_the_held = True
        super().check_at_rest(has_cut_a_circle)
        self._passes_over_the_held = False

    def _check_nobody_waits_in_vain(self, has_cut_a_circle):
        """Whether one that a window may hold heads a strict queue is left open, unless it could never fit there."""
        for workload in filter(super()._is_in_line, self._driver.workloads.values()):
            is_strict = self._quota().queues[self._job_of(workload.key).queue].spec.queueing_strategy == "StrictFIFO"
            if is_strict and self._may_be_held_by_a_window(workload) and not self._is_surely_held(workload):
                return
        if not self._setup.backfills:
            super()._check_nobody_waits_in_vain(has_cut_a_circle)

    def _check_no_growth_waits_in_vain(self, slices):
        if not self._setup.backfills:
            super()._check_no_growth_waits_in_vain(slices)

    def _is_in_line(self, workload):
        is_in_line = super()._is_in_line(workload)
        return is_in_line and not (self._passes_over_the_held and self._may_be_held_by_a_window(workload))

    def _may_be_held_by_a_window(self, workload):
        return any(self._misfits(workload, list(filter(keeps_quota, self._driver.workloads.values()))))

    def _is_surely_held(self, workload):
        is_simple = len(workload.spec.pod_sets) == 1 and not workload.spec.pod_sets[0].min_count
        fits_alone = self.fits(need(workload), self._job_of(workload.key).queue, Counter(), self._quota())
        return is_simple and fits_alone and all(self._misfits(workload, []))

    def _misfits(self, workload, holders):
        queue = self._job_of(workload.key).queue
        claims = (placed(need(workload), queue, flavor) for flavor in self._setup.cpu_flavors)
        return [self._first_misfit(workload, claim, holders) for claim in claims]

    def _first_misfit(self, workload, claim, holders):
        """The first coming time within its limit at which a window that lowers quota leaves it too little."""
        if seconds_left(workload) == inf:
            return None
        now, queue = self._driver.now, self._job_of(workload.key).queue
        edges = sorted(moment for _, window in self._windows() for moment in (window.from_, window.until))
        others = [each for each in holders if job_key(each) != job_key(workload)]
        for moment in (each for each in edges if each > now and self._stays(workload, each)):
            lowered, quota = self._lowered(moment), self._quota(moment)
            usage = _usage(each for each in others if self._stays(each, moment))
            reclaims = quota.queues[queue].spec.preemption.reclaim_within_cohort != "Never"
            for account in quota.short(usage, claim):
                is_its_own = usage[account] + claim[account] <= quota.nominal[account]
                is_excused = is_its_own and (reclaims or account not in lowered)
                if not is_excused and any(account[1:] == each[1:] for each in lowered):
                    return moment
        return None

    def _stays(self, workload, moment):
        """A job that grows goes on with its run."""
        runs = filter(keeps_quota, [workload, self._driver.workloads.get(predecessor_of(workload))])
        admitted = next(filter(None, (condition(w, kind) for w in runs for kind in ("JobRunning", "Admitted"))), None)
        start = admitted.last_transition_time if admitted else self._driver.now
        return (moment - start).total_seconds() < seconds_left(workload)

    def _overdrawn(self, usage, accounts):
        quota = self._quota()
        return [account for account in accounts if not quota.fits(usage - Counter([account]), Counter([account]))]

    def _lowered(self, moment):
        usual = super()._quota().nominal
        return {account for account, amount in self._quota(moment).nominal.items() if amount < usual[account]}

    def _windows(self):
        policies = (each for each in self._driver.objects.values() if each.kind == "QueuePolicy")
        return [(policy.key, window) for policy in policies for window in policy.spec.windows]

    def _quota(self, moment=None):
        moment = moment or self._driver.now
        amounts = {
            (queue, window.flavor, resource): amount
            for queue, window in self._windows()
            if window.from_ <= moment < window.until
            for resource, amount in window.nominal_quota.items()
        }
        stored = self._driver.objects.values()
        return Quota([_with_quota(obj, amounts) if obj.kind == "ClusterQueue" else obj for obj in stored])


def _with_quota(queue, amounts):
    def of_flavor(flavor):
        [limits] = flavor.resources
        nominal = amounts.get((queue.key, flavor.name, limits.name), limits.nominal_quota)
        lent = limits.lending_limit and min(limits.lending_limit, nominal)
        return replace(flavor, resources=(replace(limits, nominal_quota=nominal, lending_limit=lent),))

    groups = [replace(group, flavors=list(map(of_flavor, group.flavors))) for group in queue.spec.resource_groups]
    return replace(queue, spec=replace(queue.spec, resource_groups=groups))


def _usage(workloads):
    by_job = defaultdict(Counter)
    for each in workloads:
        by_job[job_key(each)] |= charge(each)
    return total(by_job.values())


class WindowSimulation(Simulation):
    """Every fourth seed has elastic jobs."""

    setup_class = WindowSetup

    def __init__(self, seed, *, is_told=False):
        self.judge_class = mixed(JudgesWindows, Judge if seed % 4 else ElasticJudge)
        self.people_class = mixed(PlansWindows, People if seed % 4 else ElasticPeople)
        super().__init__(seed, is_told=is_told)
