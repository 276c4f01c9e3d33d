"""An edit costs in proportion to what it changes. Units of work are counted by the budget, not timed."""

import pytest

from kwota.api.cluster import LimitRange, Namespace, RuntimeClass
from kwota.engine.messages import Observed
from tests.support import objects
from tests.support.sim import Sim

WAITING = 200
NOTE = {"annotations": {"note": "x"}}
ONLY_RESEARCH = {"matchLabels": {"team": "research"}}


def queue(cpu, **metadata):
    return objects.cluster_queue("q", {"default": {"cpu": cpu}}, metadata=metadata, namespaceSelector=ONLY_RESEARCH)


def namespace(**labels):
    return objects.build(Namespace, "default", metadata={"labels": labels})


def limit_range(**metadata):
    limits = [{"type": "Container", "max": {"cpu": 50}}]
    return objects.build(LimitRange, "rules", "default", metadata, spec={"limits": limits})


@pytest.fixture
def sim():
    sim = Sim()
    sim.apply(namespace(team="research"), limit_range(), objects.build(RuntimeClass, "kata"))
    sim.apply(queue(4), objects.local_queue("q"))
    sim.apply(*(sim.make(f"w{i}", "q", cpu=2) for i in range(WAITING)), sim.make("large", "q", cpu=10))
    return sim


def units_of_work(sim, obj):
    units = []
    sim.engine.step(sim.now, [Observed(obj)], budget=lambda: units.append(1) or True)
    return len(units)


@pytest.mark.parametrize(
    "edited",
    [
        queue(4, **NOTE),
        queue(6),
        namespace(team="research", floor="2"),
        limit_range(**NOTE),
        objects.build(RuntimeClass, "kata", metadata=NOTE),
        objects.build(type(objects.local_queue("q")), "q", "default", NOTE, spec={"clusterQueue": "q"}),
    ],
)
def test_the_backlog_is_left_alone(sim, edited):
    assert units_of_work(sim, edited) < WAITING / 4


def test_a_label_that_the_selector_needs_concerns_them_all(sim):
    assert units_of_work(sim, namespace()) > WAITING


def test_more_quota_admits_and_less_shows_in_the_reasons_that_quote_it(sim):
    assert sim.apply(queue(6)) == ["admit w2"]
    assert "maximum capacity (6)" in sim.reason("large")
    sim.apply(queue(1))
    assert "maximum capacity (1)" in sim.reason(f"w{WAITING - 1}")
    sim.apply(queue(10))
    assert "maximum capacity" not in sim.reason("large")


def test_deleted_workloads_leave_no_timers_behind():
    sim, week = Sim(), {"maximumExecutionTimeSeconds": 7 * 86_400}
    sim.queue("q", cpu=2)
    sim.submit("long", "q", spec=week, cpu=1)
    for _ in range(300):
        sim.submit("short", "q", spec=week, cpu=1)
        sim.delete("Workload", "default/short")
    assert len(sim.engine._clock._timers) < 70
