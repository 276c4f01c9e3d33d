"""What the engine promises to those outside it."""

import pytest

from kwota.api.queues import Preemption
from kwota.engine.messages import Stale
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.what_if import WhatIf
from tests.engine.test_simulation import QUEUES, Chaos
from tests.engine.topology.test_random_racks import RackChaos
from tests.support.recount import check_ledger, queues_of

BOLD = Preemption(within_cluster_queue="LowerPriority", reclaim_within_cohort="Any")


def statuses(sim):
    return {Stale(*key): sim.engine.status_of(*key) for key in sim.driver.objects}


def ask_everything(sim):
    engine, inspector = sim.engine, sim.engine.inspector
    statuses(sim)
    for name in QUEUES:
        for query in (inspector.queue, inspector.holders, inspector.shares, engine.pending, engine.pending_by_blocker):
            query(name)
    for view in inspector.workloads():
        key = view.workload.key
        inspector.blockers(key)
        if view.in_line:
            inspector.node_gap(key)
            inspector.attempt(key, priority=9, preemption=BOLD, time_limit=1, ignore_protection=True)
            for gap in inspector.quota_gaps(key):
                for shortage, *_ in gap.by_flavor:
                    inspector.quota(view.cluster_queue, shortage.flavor, shortage.resource)


@pytest.mark.parametrize("chaos", [Chaos, RackChaos])
@pytest.mark.parametrize("seed", range(3))
def test_queries_change_no_decision(chaos, seed):
    asked, left_alone = chaos(seed), chaos(seed)
    for _ in range(60):
        asked.act()
        left_alone.act()
        ask_everything(asked)
        check_ledger(asked.engine)
        assert (asked.store, asked.outbox) == (left_alone.store, left_alone.outbox)
    assert statuses(asked) == statuses(left_alone)


@pytest.mark.parametrize("seed", range(6))
def test_every_new_status_is_announced(seed):
    chaos = Chaos(seed)
    known, step = statuses(chaos), chaos.driver.step

    def checked_step():
        decisions, now = step(), statuses(chaos)
        assert [stale for stale, status in now.items() if status != known[stale] and stale not in decisions] == []
        known.update(now)
        return decisions

    chaos.driver.step = checked_step
    for _ in range(80):
        chaos.act()


def test_a_what_if_is_undone_when_its_block_raises(sim):
    sim.queue("q", cpu=4)
    sim.submit("a", "q", cpu=3)
    queue = queues_of(sim.engine)["q"]
    [reservation], [account] = queue.planned, queue.accounts.values()

    def fail():
        with WhatIf() as what_if:
            what_if.remove(reservation)
            what_if.add_usage({account: 1})
            what_if.override(account, "quota", 0)
            raise LookupError

    with pytest.raises(LookupError):
        fail()
    assert (account.used[PLANNED], account.quota) == (3000, 4000)
