"""A step with a budget pauses, and comes to the same result wherever it does."""

import random

import pytest
from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.workload import ADMITTED
from kwota.engine.core import Engine
from kwota.engine.messages import Observed, Save
from kwota.offline.memory import driver
from tests.engine.test_simulation import QUEUES, Chaos
from tests.support import objects
from tests.support.sim import START


class Pausing:
    """Stands in for an engine, pauses its steps by chance, and asks it things in each pause."""

    def __init__(self, engine, pick, odds, steps):
        self._engine, self._pick, self._odds, self._steps = engine, pick, odds, steps

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def step(self, now, events):
        engine = self._engine
        decisions = engine.step(now, events, self._budget)
        while engine.is_paused:
            queue = self._pick.choice(QUEUES)
            engine.status_of("ClusterQueue", queue), engine.status_of("Cohort", "root")
            engine.pending_counts("ClusterQueue", queue), list(engine.pending(queue))
            decisions += engine.step(now, (), self._budget)
        self._steps.append(decisions)
        return decisions

    def _budget(self):
        return self._pick.random() >= self._odds


def decisions_of(seed, odds, monkeypatch):
    steps, pick = [], random.Random(seed)
    monkeypatch.setattr(driver, "Engine", lambda *args, **kwargs: Pausing(Engine(*args, **kwargs), pick, odds, steps))
    chaos = Chaos(seed)
    for _ in range(70):
        chaos.act()
    return steps


@pytest.mark.parametrize("seed", range(12))
def test_the_result_does_not_depend_on_where_it_paused(seed, monkeypatch):
    unpaused = decisions_of(seed, 0, monkeypatch)
    assert any(isinstance(decision, Save) for step in unpaused for decision in step)
    assert decisions_of(seed, 1 if seed % 2 else 0.2, monkeypatch) == unpaused


def job(name, priority=0):
    return objects.workload(name, "q", START, [objects.pod_set({"cpu": 1})], priority)


def paused_with(*workloads):
    engine = Engine(Configuration())
    setup = [objects.flavor("f"), objects.cluster_queue("q", {"f": {"cpu": 1}}), objects.local_queue("q")]
    assert engine.step(START, map(Observed, [*setup, *workloads]), budget=lambda: False) == []
    assert engine.is_paused
    return engine


def admitted(decisions):
    return [
        each.workload.metadata.name for each in decisions if isinstance(each, Save) and each.workload.holds(ADMITTED)
    ]


def test_events_that_come_in_a_pause_make_the_next_step():
    engine = paused_with(job("early"))
    assert admitted(engine.step(START, [Observed(job("urgent", priority=9))])) == ["early"]
    assert not engine.is_paused
    assert [each.metadata.name for each in engine.pending("q")] == ["urgent"]


def test_nothing_is_saved_on_a_version_that_was_replaced_in_the_pause():
    engine = paused_with(job("stopped"), job("next"))
    stopped = replace(job("stopped"), spec=replace(job("stopped").spec, active=False))
    assert admitted(engine.step(START, [Observed(stopped)])) == ["next"]
