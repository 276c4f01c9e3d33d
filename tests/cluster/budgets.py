"""The cluster under budgets of CPU-seconds, around midnight. Records come late, are refused or die in a crash."""

import random
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from kwota.api.meta import ObjectMeta
from kwota.api.spending import QueueSpending
from kwota.api.spending_gate import SpendingGate
from kwota.engine.messages import Stale
from kwota.jobs.framework.actions import UpdateWorkload
from tests.cluster.budget_judge import PERIODS, BudgetJudge, ElasticBudgetJudge
from tests.cluster.elastic import ElasticPeople
from tests.cluster.people import People
from tests.cluster.reading import job_name_in
from tests.cluster.server import LateDriver, Server
from tests.cluster.setups import Setup
from tests.cluster.simulation import Simulation
from tests.support import objects

MIDNIGHTS = (datetime(2026, 6, 1, tzinfo=UTC), datetime(2026, 6, 2, tzinfo=UTC))  # the first renews every period
AMPLE = {"per": "User", "resource": "cpu", "period": "Week", "hours": 10**6}


def near_midnight(pick):
    return pick.choice(MIDNIGHTS) - timedelta(seconds=pick.choice([10, 40, 90, 9000]))


class RecordingDriver(LateDriver):
    """It stores spending only when it is told to, so every restart is a kill."""

    on_time = None

    def __init__(self, config, now):
        super().__init__(config, now)
        self._forget()

    def _forget(self):
        self.gate = SpendingGate(lambda queue: self.engine.inspector.has_budgets(queue))
        self.due_records, self.records_under_way = set(), {}

    @property
    def now(self):
        return self._now

    @now.setter
    def now(self, now):
        if self.on_time:
            self.on_time(self._now, now)
        self._now = now

    def create(self, workload):
        user = {"kwota/user": ("ann", "ann", "bob")[int(job_name_in(workload.key)[1:]) % 3]}
        super().create(
            replace(workload, metadata=replace(workload.metadata, annotations=user | workload.metadata.annotations))
        )

    def holds_back(self, stored, wanted):
        if wait := self.gate.wait_for(stored, wanted, self.now):
            self.due_records.add(wait.queue)
        return wait is not None

    def step(self):
        decisions = super().step()
        self.due_records |= {each.key for each in decisions if isinstance(each, Stale) and each.kind == "QueueSpending"}
        return decisions

    def save(self, save):
        was_late, key = self.is_late, save.workload.key
        self.is_late = True
        super().save(save)
        self.is_late = was_late
        if not was_late:
            self.land(key)

    def land(self, key):
        if not self.holds_back(self.workloads[key], self.outbox[key].workload):
            super().land(key)

    def send_record(self, queue):
        self.due_records.discard(queue)
        spec = self.engine.spending_of(queue, self.now)
        self.on_record(queue, spec)
        self.records_under_way[queue] = QueueSpending(metadata=ObjectMeta(name=queue), spec=spec)

    def land_record(self, queue):
        self.apply(record := self.records_under_way.pop(queue))
        self.gate.note_stored(record)

    def store_spending(self):
        pass

    def restart(self):
        super().restart()
        self._forget()
        for obj in self.objects.values():
            if obj.kind == "QueueSpending":
                self.gate.note_stored(obj)


class RecordingServer(Server):
    def __init__(self, driver, story):
        super().__init__(driver, story)
        self.held_back = set()  # the keys of the Workloads that a life cycle waits to write
        driver.watch(lambda before, after, _: after or self.held_back.discard(before.key))

    def carry_out(self, action):
        if isinstance(action, UpdateWorkload):
            if self.driver.holds_back(action.old, action.new):
                self.held_back.add(action.old.key)
                self._refused = True
                return
            self.held_back.discard(action.old.key)
        super().carry_out(action)

    def note_record(self):
        self._count_write()
        for workload in map(self.driver.workloads.get, sorted(self.held_back)):
            self._workload_changed(workload, workload, urgent=True)


class BudgetSetup(Setup):
    def __init__(self, pick, may_provision=False):
        super().__init__(pick, may_provision)
        self.features += ["restarts", "time limits"] if not self.is_contest else ["restarts"]
        self.policies = [self.policy(queue.key) for queue in self.cluster_queues]

    def policy(self, queue):
        return objects.queue_policy(queue, budgets=self.budgets())

    def budgets(self):
        choice = self._pick.choice
        budget = {"per": choice(["User", "LocalQueue", "ClusterQueue"]), "resource": "cpu", "period": choice(PERIODS)}
        budget |= choice([{}, {"whenSpent": "Evict"}, {"whenSpent": "Evict"}, {"strict": True}])
        return [budget | {"hours": choice([18, 54, 180, 900]) / 3600}]

    def objects(self):
        return [*super().objects(), *self.policies]


class EditsBudgets:
    def __init__(self, *args):
        super().__init__(*args)
        self._odds[self.edit_budget] = 1
        for policy in self._setup.policies:
            self._tell(f"budgets of {policy.key}: {policy.spec.budgets}")

    def edit_budget(self):
        policy = self._setup.policy(self._pick.choice(self._setup.cluster_queues).key)
        self._tell(f"set the budgets of {policy.key} to {policy.spec.budgets}")
        self._server.apply(policy)

    def mend(self):
        for queue in self._setup.cluster_queues:
            if (policy := objects.queue_policy(queue.key, budgets=[AMPLE])) != self._stored(policy):
                self._server.apply(policy)
        super().mend()


class BudgetPeople(EditsBudgets, People):
    pass


class ElasticBudgetPeople(EditsBudgets, ElasticPeople):
    pass


class BudgetSimulation(Simulation):
    """Every fourth seed has elastic jobs."""

    setup_class, driver_class, server_class = BudgetSetup, RecordingDriver, RecordingServer

    def __init__(self, seed, *, is_told=False):
        self.judge_class, self.people_class = self._cast(is_elastic=seed % 4 == 0)
        super().__init__(seed, is_told=is_told)
        self._luck = random.Random(seed)
        self._driver.now = self._beginning()

    def _cast(self, is_elastic):
        return (ElasticBudgetJudge, ElasticBudgetPeople) if is_elastic else (BudgetJudge, BudgetPeople)

    def _beginning(self):
        return near_midnight(self._luck)

    def _round(self, is_prompt):
        self._land_records(is_prompt)
        super()._round(is_prompt)
        driver = self._driver
        if is_prompt:
            self._server.run_controller()
        if driver.is_at_rest:
            by_the_clock = {each.key for each in self._setup.policies if not is_prompt and self._luck.random() < 0.1}
            for queue in sorted((driver.due_records | by_the_clock) - driver.records_under_way.keys()):
                if driver.engine.spending_of(queue, driver.now):
                    driver.send_record(queue)
                    self._server.writes += 1
        for workload in filter(driver.gate.could_vanish, list(driver.workloads.values())):
            finalizers = (*workload.metadata.finalizers, "kueue.x-k8s.io/resource-in-use")
            self._server.edit_workload(workload, "metadata", finalizers=finalizers)

    def _land_records(self, is_prompt):
        driver = self._driver
        for queue in list(driver.records_under_way):
            fate = "lands" if is_prompt else self._luck.choice(["lands", "lands", "is late", "is refused"])
            self.story.tell(f"the record of {queue} {fate}")
            if fate == "lands":
                driver.land_record(queue)
                self._server.note_record()
            elif fate == "is refused":
                del driver.records_under_way[queue]
                driver.due_records.add(queue)

    def _come_to_rest(self):
        super()._come_to_rest()
        for policy in self._setup.policies:
            if spec := self._driver.engine.spending_of(policy.key, self._driver.now):
                self._judge.recount.check_record(policy.key, spec)
