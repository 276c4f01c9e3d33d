"""`runTime` of a QueuePolicy."""

import pytest

from kwota.api.run_time import has_default_limit
from tests.support.sim import Sim


def with_run_time(cpu=4, spec=None, **rules):
    sim = Sim(prompt=True)
    sim.queue("q", cpu=cpu, within="LowerPriority", spec=spec)
    sim.policy("q", runTime=rules)
    return sim


def limit_of(sim, name):
    return sim[name].spec.maximum_execution_time_seconds


@pytest.mark.parametrize("rules", [{"default": "1m", "max": "1h"}, {"max": "1m"}])
def test_a_job_that_names_no_limit_gets_the_default_and_is_stopped_by_it(rules):
    sim = with_run_time(**rules)
    assert sim.submit("plain", "q", cpu=1) == ["admit plain"]
    assert limit_of(sim, "plain") == 60
    assert has_default_limit(sim["plain"])
    assert sim.restart() + sim.advance(59) == []
    sim.advance(1)
    assert not sim["plain"].spec.active


def test_a_job_keeps_its_own_limit_and_its_place_behind_one_that_gets_the_default():
    sim = with_run_time(cpu=1, default="1m", spec={"queueingStrategy": "StrictFIFO"})
    plain, own = sim.make("plain", "q", cpu=1), sim.make("own", "q", cpu=1, spec={"maximumExecutionTimeSeconds": 900})
    assert sim.apply(plain, own) == ["admit plain"]
    assert limit_of(sim, "own") == 900
    assert not has_default_limit(sim["own"])


def test_a_workload_above_the_max_says_so_and_blocks_nobody():
    sim = with_run_time(max="1h", spec={"queueingStrategy": "StrictFIFO"})
    assert sim.submit("greedy", "q", cpu=1, spec={"maximumExecutionTimeSeconds": 7200}) == []
    assert (
        sim.reason("greedy")
        == "its time limit of 2h is more than the runTime.max of 1h (3600 seconds) in ClusterQueue q"
    )
    assert sim.submit("exact", "q", cpu=1, spec={"maximumExecutionTimeSeconds": 3600}) == ["admit exact"]
    assert sim.policy("q", runTime={"max": "2h"}) == ["admit greedy"]


def test_a_default_stays_as_given_unless_the_max_falls_below_it():
    sim = with_run_time(cpu=0, default="1h")
    sim.submit("waits", "q", cpu=1)
    sim.policy("q", runTime={"default": "10m"})
    assert limit_of(sim, "waits") == 3600
    sim.policy("q", runTime={"default": "10m", "max": "30m"})
    assert limit_of(sim, "waits") == 600


def test_a_job_from_before_the_policy_runs_on_and_gets_a_whole_default_when_it_queues_again():
    sim = with_run_time(cpu=1)
    sim.submit("old", "q", cpu=1)
    assert sim.policy("q", runTime={"max": "1m"}) + sim.advance(999) == []
    assert limit_of(sim, "old") is None
    sim.submit("urgent", "q", priority=1, cpu=1)
    assert sim.finish("urgent") == ["admit old"]
    assert limit_of(sim, "old") == 1000 + 60
