"""Random set-ups, edits, late and failed writes, and restarts. A seed replays a failure.

KWOTA_SEEDS=5000 pytest tests/engine/test_simulation.py looks further.
"""

import os
import random
from collections import Counter
from datetime import timedelta

import pytest
from msgspec.structs import replace

from kwota.api.config import FairSharingConfig, RequeuingStrategy, WaitForPodsReady
from kwota.api.reports import JobFinished, JobStopped, PodsReadiness, PodsReclaimed
from kwota.api.status import readiness_deadline
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, ReclaimablePod
from kwota.engine.core import Engine
from kwota.engine.messages import Observed, Save
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import has_room
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.admitter import Admitter
from kwota.engine.views import Stage
from tests.support import objects
from tests.support.oracle import Limits, charges
from tests.support.recount import check_ledger, has_used_up_preemptions, next_in_line, queues_of
from tests.support.seeds import a_quarter_quick
from tests.support.sim import MOST_STEPS, Sim, StrictDriver

# In 642, confirming an admission changes the order of candidates.
# The last two have a larger workload that can preempt where a smaller one before it cannot.
SEEDS = [*range(int(os.environ.get("KWOTA_SEEDS", "80"))), 642, 1123, 1316]
FINAL, INITIAL = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
QUEUES, COHORTS = "abcd", {"root": "", "left": "root", "right": "root"}


@pytest.fixture(autouse=True)
def every_victim_is_needed(monkeypatch):
    nominate = Admitter.nominate

    def checked(admitter, info, assignment):
        with WhatIf() as what_if:
            what_if.remove_all(assignment.victims)
            assert has_room(assignment.usage, PLANNED)
            for victim in assignment.victims:
                what_if.put_back(victim)
                borrows = any(account.used[PLANNED] + n > account.quota for account, n in assignment.usage.items())
                # One that may not preempt while borrowing needs a victim whose quota it would otherwise borrow.
                assert borrows or not has_room(assignment.usage, PLANNED), f"{victim.info.key} is not needed"
                what_if.remove(victim)
        nominate(admitter, info, assignment)

    monkeypatch.setattr(Admitter, "nominate", checked)


class SlowWrites(StrictDriver):
    """Saves wait in an outbox. Any other write to a Workload makes its Save fail."""

    def __init__(self, *args):
        super().__init__(*args)
        self.outbox, self.check = {}, lambda workload: None

    def save(self, save):
        self.check(save.workload)
        self.outbox[save.workload.key] = save.workload

    def land(self, key):
        super().save(Save(self.outbox.pop(key), urgent=True))

    def apply(self, obj):
        self.outbox.pop(obj.key, None)
        super().apply(obj)

    def delete(self, obj):
        self.outbox.pop(obj.key, None)
        super().delete(obj)

    def restart(self):
        self.outbox.clear()
        super().restart()


class Chaos(Sim):
    """Chance says when a write lands or fails."""

    driver_class = SlowWrites

    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.serial = 0
        self.flavor_names = ["default", "spot"][: pick.choice([1, 1, 2])]
        self.resources = ["cpu", "gpu"][: pick.choice([1, 2])]
        self.deep, self.plans = pick.random() < 0.5, pick.random() < 0.25
        strategies = pick.choice([None, None, None, (FINAL, INITIAL), (FINAL, INITIAL), (FINAL,), (INITIAL,)])
        backoff = RequeuingStrategy(backoff_base_seconds=3, backoff_limit_count=2)
        readiness = WaitForPodsReady(timeout=timedelta(seconds=25), requeuing_strategy=backoff)
        super().__init__(
            fair_sharing=strategies and FairSharingConfig(preemption_strategies=strategies),
            wait_for_pods_ready=pick.choice([None, None, readiness]),
        )
        self.outbox, self.driver.check = self.driver.outbox, self.check_admission
        cohorts = map(self.random_cohort, COHORTS) if self.deep else ()
        self.apply(objects.flavor("spot"), *cohorts, *map(self.random_queue, QUEUES), *map(objects.local_queue, QUEUES))

    def random_quota(self, most, limited):
        def limits():
            nominal = self.random.randint(0, most)
            caps = {"borrow": self.random.randint(0, 5), "lend": self.random.randint(0, nominal)}
            return {"nominal": nominal} | {k: n for k, n in caps.items() if limited and self.random.random() < 0.2}

        return {flavor: {resource: limits() for resource in self.resources} for flavor in self.flavor_names}

    def random_cohort(self, name):
        weight = {"weight": self.random.randint(0, 3)}
        return objects.cohort(name, self.random_quota(2, bool(COHORTS[name])), COHORTS[name], fairSharing=weight)

    def random_queue(self, name):
        choice = self.random.choice
        cohort = choice([*COHORTS] if self.deep else ["root"] * 7 + [""])
        reclaim = choice(["Never", "LowerPriority", "Any", "Any"])
        return objects.cluster_queue(
            name,
            self.random_quota(7, bool(cohort)),
            cohort,
            {
                "annotations": choice([{}, {"kwota/backfill": "true"}, {"kwota/min-runtime": "9s"}])
                if self.plans
                else {}
            },
            queueingStrategy=choice(["BestEffortFIFO"] * 3 + ["StrictFIFO"]),
            stopPolicy=choice(["None"] * 14 + ["Hold", "HoldAndDrain"]),
            fairSharing={"weight": choice([0, 1, 1, 1, 2, 3])},
            flavorFungibility={
                k: choice(["MayStopSearch", "TryNextFlavor"]) for k in ("whenCanBorrow", "whenCanPreempt")
            },
            preemption={
                "withinClusterQueue": choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
                "reclaimWithinCohort": reclaim,
                "borrowWithinCohort": {
                    "policy": choice(["Never", "Never", "LowerPriority"] if reclaim != "Never" else [reclaim])
                },
            },
        )

    def settle(self, *events):
        for event in events:
            self.driver.send(event)
        self.driver.step()
        check_ledger(self.engine)
        return [] if self.driver.is_at_rest else self.settle()

    def held(self, but=None):
        """By what is stored or on its way to the store."""
        keys = [w.key for w in self.workloads() if w.key != but]
        return sum((charges(self[key]) | charges(self.outbox.get(key, self[key])) for key in keys), Counter())

    def check_admission(self, workload):
        key = workload.key
        if workload.status.admission and not self.outbox.get(key, self[key]).status.admission:
            assert not self[key].status.admission, f"{key} is admitted again before its release is stored"
            assert Limits(self.store.values()).allow(self.held(but=key), charges(workload)), f"{key} breaks a limit"

    def land(self, key):
        self.driver.land(key)
        self.settle()

    def leaving(self):
        return [w for w in self.workloads() if w.holds(EVICTED) and charges(w) and w.key not in self.outbox]

    def act(self):
        pick = self.random
        self.now += timedelta(seconds=1)
        live = [w for w in self.workloads() if not w.holds(FINISHED)]
        running = [w for w in live if w.holds(ADMITTED)]
        odds = {"submit": 30, "land": 30 * bool(self.outbox), "fail": 5 * bool(self.outbox), "edit": 4, "restart": 2}
        odds |= {"stop": 15 * bool(self.leaving()), "rest": 25, "change": 5 * bool(live), "report": 14 * bool(running)}
        match pick.choices(list(odds), list(odds.values()))[0]:
            case "submit":
                self.serial += 1
                pods = pick.choice([1, 1, 1, 3])
                requests = {
                    r: pick.randint(1, 4 // pods + 1) for r in self.resources if r == "cpu" or pick.random() < 0.6
                }
                least = 1 if pods > 1 and pick.random() < 0.5 else None
                limit = {"maximumExecutionTimeSeconds": pick.choice([None, None, 10, 40])}
                self.submit(
                    f"w{self.serial}", pick.choice(QUEUES), pick.randint(0, 5), pods, least, spec=limit, **requests
                )
            case "land":
                self.land(pick.choice(list(self.outbox)))
            case "fail":
                self.apply(self[pick.choice(list(self.outbox))])
            case "edit":
                name = pick.choice([*QUEUES, *(COHORTS if self.deep else ())])
                self.apply(self.random_cohort(name) if name in COHORTS else self.random_queue(name))
            case "restart":
                self.restart()
            case "stop":
                self.settle(JobStopped(pick.choice(self.leaving()).key))
            case "change":
                self.change(pick.choice(live))
            case "report":
                self.report(pick.choice(running))
            case "rest":
                self.come_to_rest()

    def change(self, workload):
        spec = workload.spec
        if self.random.random() < 0.3:
            self.delete("Workload", workload.key)
        else:
            edit = self.random.choice([{"active": not spec.active}, {"priority": self.random.randint(0, 5)}])
            self.apply(replace(workload, spec=replace(spec, **edit)))

    def report(self, workload):
        reports = [JobFinished(workload.key, "Succeeded", "")] * 3 + [PodsReadiness(workload.key, True)]
        if workload.spec.pod_sets[0].count > 1:
            reports.append(PodsReclaimed(workload.key, (ReclaimablePod(name="main", count=1),)))
        self.settle(self.random.choice(reports))

    def finish_what_is_under_way(self):
        self.settle()
        for _ in range(MOST_STEPS):
            if self.outbox:
                self.land(self.random.choice(list(self.outbox)))
            elif leaving := self.leaving():
                self.settle(JobStopped(self.random.choice(leaving).key))
            else:
                break
        else:
            raise AssertionError("it does not come to rest")

    def come_to_rest(self):
        self.finish_what_is_under_way()
        assert all(view.stage is not Stage.NOMINATED for view in self.engine.inspector.workloads())
        reserved = {(q.name, *key): n for q in queues_of(self.engine).values() for key, n in q.reserved.amounts.items()}
        assert +Counter(reserved) == self.held()
        self.check_nothing_is_left_waiting()
        self.check_a_rebuilt_engine_agrees()

    def check_nothing_is_left_waiting(self):
        limits, held = Limits(self.store.values()), self.held()
        for info, assignment in next_in_line(self.engine):
            assert not assignment.possible, f"{info.key} could start"
            queue, pod_set = info.eq_class.queue, info.demand[0]
            excused = limits.overdrawn(held) or self.engine.inspector.attempt(info.key).veto
            for flavor in self.flavor_names:
                wanted = Counter({(queue.name, flavor, r): n * pod_set.min_count for r, n in pod_set.charge.items()})
                assert excused or not limits.allow(held, wanted), f"{info.key} fits {flavor}"

    def check_a_rebuilt_engine_agrees(self):
        if has_used_up_preemptions(self.engine):
            return
        rebuilt = Engine(self.config)
        decisions = rebuilt.step(self.now, map(Observed, self.store.values()))
        assert [d.workload.key for d in decisions if isinstance(d, Save) and d.urgent] == []
        for kind, key in self.store:
            ours, theirs = self.engine.status_of(kind, key), rebuilt.status_of(kind, key)
            if kind in ("ClusterQueue", "LocalQueue"):
                assert [c.reason for c in ours.conditions] == [c.reason for c in theirs.conditions]
                ours, theirs = replace(ours, conditions=()), replace(theirs, conditions=())
            assert ours == theirs
        rules = self.config.wait_for_pods_ready
        deadlines = [readiness_deadline(w, rules) for w in self.workloads() if rules and not w.holds(FINISHED)]
        awaits_a_report = any(deadline and deadline.due <= self.now for deadline in deadlines)
        assert awaits_a_report or rebuilt.wake_at == self.engine.wake_at


@pytest.mark.parametrize("seed", a_quarter_quick(SEEDS))
def test_the_rules_hold_whatever_happens(seed):
    chaos = Chaos(seed)
    for _ in range(110):
        chaos.act()
    chaos.come_to_rest()
