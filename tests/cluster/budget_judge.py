"""Recounts spending from the Workloads, second by second, and holds records and decisions to that.

While a write is on its way nobody can say whether quota is held, so it keeps the least and the most that can be right.
"""

import base64
import gzip
import json
from collections import Counter, defaultdict
from datetime import timedelta
from math import inf

from tests.cluster.elastic import ElasticJudge
from tests.cluster.judge import Judge
from tests.cluster.reading import (
    K,
    charge,
    condition,
    has_quota,
    is_evicted_by_a_window,
    keeps_quota,
    need,
    require,
    seconds_left,
)

PERIODS = ("Day", "Week", "Month")
ROUNDING = 0.001


def period_of(period, moment):
    return {"Day": moment.date(), "Week": moment.isocalendar()[:2], "Month": (moment.year, moment.month)}[period]


def midnight_after(moment):
    return moment.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)


def accounts_of(workload):
    user = workload.metadata.annotations.get("kwota/user", "")
    return {"User": user, "LocalQueue": f"default/{workload.spec.queue_name}", "ClusterQueue": ""}


def is_growth(workload):
    return K + "workload-slice-replacement-for" in workload.metadata.annotations


def cpus_of(workload):
    return sum(amount for (_, _, resource), amount in charge(workload).items() if resource == "cpu")


def job_of(workload):
    return workload.metadata.annotations.get(K + "workload-slice-name", workload.metadata.name)


def held_by_jobs(workloads):
    """CPUs by job and account. The slices of one job hold as much as the largest."""
    held = Counter()
    for workload in filter(has_quota, workloads):
        job, queue = job_of(workload), workload.status.admission.cluster_queue
        held |= Counter({(job, (queue, *account)): cpus_of(workload) for account in accounts_of(workload).items()})
    return held


class Recount:
    """CPU-seconds, by (queue, per, name), period and which one of those."""

    def __init__(self, driver, server):
        self.least, self.most = defaultdict(float), defaultdict(float)
        self._driver, self._server = driver, server
        self._decided = Counter()  # in the engine's last step
        self._unheard = Counter()  # held at any time since, as the engine may not know yet that it is free
        driver.on_time = self._time_passes

    def note_step(self):
        self._decided = held_by_jobs(self._driver.decided().values())
        unsaved = {job_of(save.workload) for save in self._driver.outbox.values()}
        taken_back = Counter({key: cpus for key, cpus in self._unheard.items() if key[0] in unsaved})
        self._unheard = held_by_jobs(self._driver.workloads.values()) | self._decided | taken_back

    def _time_passes(self, start, end):
        stored = self._driver.workloads
        self._unheard |= held_by_jobs(stored.values())
        sure = [key for key, each in stored.items() if each.metadata.finalizers and key not in self._server.held_back]
        surely_held = held_by_jobs(map(stored.get, sure))
        # A write that waits for a record takes along whatever else is given back meanwhile.
        surely_held = {key: cpus for key, cpus in surely_held.items() if self._decided[key] >= cpus}
        surely_held = {key: cpus for key, cpus in surely_held.items() if self._is_recorded(key[1][0])}
        while start < end:
            stop = min(end, midnight_after(start))
            for totals, held in ((self.least, surely_held), (self.most, self._unheard)):
                for (_, account), cpus in held.items():
                    for period in PERIODS:
                        totals[account, period, period_of(period, start)] += cpus * (stop - start).total_seconds()
            start = stop

    def _is_recorded(self, queue):
        record = self._driver.objects.get(("QueueSpending", queue))
        return record and "cpu" in record.spec.resources

    def bounds(self, account, period):
        key = account, period, period_of(period, self._driver.now)
        return self.least.get(key, 0), self.most.get(key, 0)

    def check_record(self, queue, spec):
        rows = json.loads(gzip.decompress(base64.b64decode(spec.accounts))) if spec.accounts else []
        recorded = {(queue, per, name): totals for per, name, _, *totals in rows}
        for account in {*recorded, *(key[0] for key in self.most if key[0][0] == queue)}:
            for period, millis in zip(PERIODS, recorded.get(account, (0, 0, 0)), strict=True):
                least, most = self.bounds(account, period)
                details = f"{account} has {millis / 1000} for the {period}, not {least} to {most}"
                require(millis / 1000 >= least - ROUNDING, "spending is lost", details)
                require(millis / 1000 <= most + ROUNDING, "spending is counted twice", details)


class JudgesBudgets:
    def __init__(self, server, setup, jobs):
        super().__init__(server, setup, jobs)
        self.recount = Recount(server.driver, server)
        server.driver.on_record = self.recount.check_record
        self._sees_budgets = False

    def engine_decides(self, before, after):
        super().engine_decides(before, after)
        self.recount.note_step()
        for key, workload in after.items():
            if keeps_quota(workload) and not has_quota(before[key]):
                self._check_start(workload, after.values())
            evicted = condition(workload, "Evicted")
            if evicted and evicted.reason == "QueuePolicy" and keeps_quota(before[key]):
                is_due = any(b.when_spent == "Evict" and left[0] <= ROUNDING for b, _, left in self._budgets(workload))
                require(is_due or is_evicted_by_a_window(workload), "evicted with hours left", key)

    def _check_start(self, workload, workloads):
        if is_growth(workload) or not cpus_of(workload):  # a growth may add nothing either
            return
        for budget, account, (_, left) in self._budgets(workload):
            require(left > 0, "a job starts on a spent budget", workload.key)
            if budget.strict:
                require(seconds_left(workload) < inf, "a job with no limit starts under strict", workload.key)
                mine = [each for each in workloads if keeps_quota(each) and self._pays(account, each)]
                firsts = [each for each in mine if not is_growth(each)]
                rest_of_the_day = (midnight_after(self._driver.now) - self._driver.now).total_seconds()
                to_come = sum(cpus_of(each) * min(self._seconds_to_run(each), rest_of_the_day) for each in firsts)
                require(to_come <= left + ROUNDING, "a strict budget may be overspent", workload.key)

    def check_at_rest(self, has_cut_a_circle):
        for workload in filter(keeps_quota, self._driver.workloads.values()):
            for budget, _, (_, left) in self._budgets(workload):
                must_stop = budget.when_spent == "Evict" or not condition(workload, "Admitted")
                require(left > 0 or not must_stop or not cpus_of(workload), "a spent budget is used", workload.key)
        self._sees_budgets = True
        try:
            super().check_at_rest(has_cut_a_circle)
        finally:
            self._sees_budgets = False

    def _check_nobody_waits_in_vain(self, has_cut_a_circle):
        """Under StrictFIFO, one that only may be held may also be the head that rightly keeps the rest waiting."""
        for workload in filter(super()._is_in_line, self._driver.workloads.values()):
            is_surely_held = any(left <= 0 for _, _, (_, left) in self._budgets(workload))
            if self._setup.has("strict order") and self._may_be_held(workload) and not is_surely_held:
                return
        super()._check_nobody_waits_in_vain(has_cut_a_circle)

    def _is_in_line(self, workload):
        return super()._is_in_line(workload) and not (self._sees_budgets and self._may_be_held(workload))

    def _may_be_held(self, workload):
        for budget, account, (left, _) in self._budgets(workload):
            if budget.strict:
                mine = [
                    each for each in self._driver.workloads.values() if has_quota(each) and self._pays(account, each)
                ]
                left -= sum(cpus_of(each) * self._seconds_to_run(each) for each in mine if cpus_of(each))
                left -= max(1, need(workload)["cpu"]) * seconds_left(workload)
            if left <= ROUNDING:
                return True
        return False

    def _budgets(self, workload):
        """Each with its account, and the least and the most CPU-seconds that can be left."""
        queue = self._job_of(workload.key).queue
        for budget in self._driver.objects["QueuePolicy", queue].spec.budgets:
            account = queue, budget.per, accounts_of(workload)[budget.per]
            least, most = self.recount.bounds(account, budget.period)
            yield budget, account, (budget.hours * 3600 - most, budget.hours * 3600 - least)

    def _pays(self, account, workload):
        queue, per, name = account
        return workload.status.admission.cluster_queue == queue and accounts_of(workload)[per] == name

    def _seconds_to_run(self, workload):
        admitted = condition(workload, "Admitted")
        ran = (self._driver.now - admitted.last_transition_time).total_seconds() if admitted else 0
        return max(0, seconds_left(workload) - ran)


class BudgetJudge(JudgesBudgets, Judge):
    pass


class ElasticBudgetJudge(JudgesBudgets, ElasticJudge):
    pass
