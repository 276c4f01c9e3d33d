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
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, ReclaimablePod
from kwota.engine.accounts import PLANNED, book, has_room
from kwota.engine.core import Engine
from kwota.engine.flavors import Chooser
from kwota.engine.grants import Grants
from kwota.engine.lanes import head_of
from kwota.engine.messages import Deleted, Observed, Save, Saved
from kwota.engine.victims import PREEMPTIONS_EACH, VictimFinder
from tests.support import objects
from tests.support.oracle import Limits, charges
from tests.support.recount import check_books
from tests.support.sim import MOST_STEPS, Sim

# The last two have a larger workload that can preempt where a smaller one before it cannot.
SEEDS = [*range(int(os.environ.get("KWOTA_SEEDS", "80"))), 1123, 1316]
FINAL, INITIAL = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
QUEUES, COHORTS = "abcd", {"root": "", "left": "root", "right": "root"}


@pytest.fixture(autouse=True)
def every_victim_is_needed(monkeypatch):
    claim = Grants.claim

    def checked(grants, record, choice):
        for victim in choice.victims:
            book(victim.usage, PLANNED, -1)
        assert has_room(choice.usage, PLANNED)
        for victim in choice.victims:
            book(victim.usage, PLANNED)
            borrows = any(account.used[PLANNED] + n > account.quota for account, n in choice.usage.items())
            # One that may not preempt while borrowing needs a victim whose quota it would otherwise borrow.
            assert borrows or not has_room(choice.usage, PLANNED), f"{victim.record.key} is not needed"
            book(victim.usage, PLANNED, -1)
        for victim in choice.victims:
            book(victim.usage, PLANNED)
        claim(grants, record, choice)

    monkeypatch.setattr(Grants, "claim", checked)


class Chaos(Sim):
    """Writes wait in an outbox until chance lets them land or fail."""

    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.outbox, self.serial = {}, 0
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
        """Takes one step only."""
        decisions = self.engine.step(self.now, events)
        check_books(self.engine)
        follow_ups = []
        for decision in decisions:
            if isinstance(decision, Save):
                self.check_admission(decision.workload)
                self.outbox[decision.workload.key] = decision.workload
            elif follow_up := self.carry_out(decision, []):
                self.outbox.pop(decision.workload.key, None)
                follow_ups += follow_up
        return self.settle(*follow_ups) if follow_ups else []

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
        self.store["Workload", key] = saved = self.outbox.pop(key)
        self.settle(Saved(saved))

    def overwrite(self, workload):
        self.outbox.pop(workload.key, None)
        self.apply(workload)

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
                self.overwrite(self[pick.choice(list(self.outbox))])
            case "edit":
                name = pick.choice([*QUEUES, *(COHORTS if self.deep else ())])
                self.apply(self.random_cohort(name) if name in COHORTS else self.random_queue(name))
            case "restart":
                self.outbox.clear()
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
            self.outbox.pop(workload.key, None)
            self.settle(Deleted(self.store.pop(("Workload", workload.key))))
        else:
            edit = self.random.choice([{"active": not spec.active}, {"priority": self.random.randint(0, 5)}])
            self.overwrite(replace(workload, spec=replace(spec, **edit)))

    def report(self, workload):
        reports = [JobFinished(workload.key, "Succeeded", "")] * 3 + [PodsReadiness(workload.key, True)]
        if workload.spec.pod_sets[0].count > 1:
            reports.append(PodsReclaimed(workload.key, (ReclaimablePod(name="main", count=1),)))
        self.settle(self.random.choice(reports))

    def come_to_rest(self):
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
        assert not self.engine.books.claims
        booked = {(q.name, *key): n for q in self.engine.setup.queues.values() for key, n in q.reserved.amounts.items()}
        assert +Counter(booked) == self.held()
        self.check_nothing_is_left_waiting()
        self.check_a_rebuilt_engine_agrees()

    def check_nothing_is_left_waiting(self):
        limits, held = Limits(self.store.values()), self.held()
        for queue in self.engine.setup.queues.values():
            if queue.tree.holding:
                assert any(keeper.lanes for keeper in queue.tree.keepers)
                continue
            waiting = [record for lane in queue.lanes.values() for record in lane]
            for record in [head_of(queue)] if queue.strict and waiting else waiting:
                choice = Chooser(record, record.lane, self.config, VictimFinder(self.config)).choose()
                assert not choice.possible, f"{record.key} could start"
                pod_set = record.demand[0]
                for flavor in self.flavor_names:
                    wanted = Counter(
                        {(queue.name, flavor, r): n * pod_set.min_count for r, n in pod_set.charge.items()}
                    )
                    excused = limits.overdrawn(held) or queue.tree.reservations
                    assert excused or not limits.allow(held, wanted), f"{record.key} fits {flavor}"

    def check_a_rebuilt_engine_agrees(self):
        if any(PREEMPTIONS_EACH in q.tree.preemptions.values() for q in self.engine.setup.queues.values()):
            return  # a restart is an outside change, after which a workload may preempt again
        rebuilt = Engine(self.config)
        decisions = rebuilt.step(self.now, map(Observed, self.store.values()))
        assert [d.workload.key for d in decisions if isinstance(d, Save) and d.urgent] == []
        for kind, key in self.store:
            ours, theirs = self.engine.status_of(kind, key), rebuilt.status_of(kind, key)
            if kind in ("ClusterQueue", "LocalQueue"):
                assert [c.reason for c in ours.conditions] == [c.reason for c in theirs.conditions]
                ours, theirs = replace(ours, conditions=()), replace(theirs, conditions=())
            assert ours == theirs
        assert rebuilt.wake_at == self.engine.wake_at


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rules_hold_whatever_happens(seed):
    chaos = Chaos(seed)
    for _ in range(110):
        chaos.act()
    chaos.come_to_rest()
