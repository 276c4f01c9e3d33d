"""The policy protocol, with the example of the contributors' guide and a few rules made up here."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

from kwota.api.cluster_state import ClusterState
from kwota.engine.blockers import PolicyBlocker
from kwota.engine.messages import RefreshReasons
from kwota.engine.policies import POLICIES
from kwota.engine.policy import Policy, Veto
from kwota.explain.inquiry import Inquiry
from tests.support import objects
from tests.support.sim import START, Sim

GUIDE = Path(__file__).parents[2] / "docs" / "contributing.md"
HOUR = 3600


@pytest.fixture
def register():
    before = list(POLICIES)
    yield POLICIES.append
    POLICIES[:] = before


@pytest.fixture
def guide(register):
    names = {"Sim": Sim}
    exec("\n".join(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)), names)
    register(names["EveningsOnly"])
    return names


def explain(sim, name):
    return Inquiry(ClusterState(sim.config, list(sim.store.values()), sim.now)).explain([sim[name].key])[0]


def test_the_guides_test_passes(guide):
    guide["test_a_large_job_waits_for_the_evening"]()
    assert POLICIES[-1] is guide["EveningsOnly"]


def test_a_hold_is_explained_counted_and_survives_a_restart(guide):
    sim, evening = Sim(), START + timedelta(hours=18)
    sim.queue("q", cpu=200)
    sim.submit("large", "q", pods=101, cpu=1)
    answer = explain(sim, "large")
    assert (answer.cause.code, answer.cause.summary) == ("Daytime", "Large jobs start only in the evening.")
    assert (answer.cause.remedies, answer.estimate.start) == (["Ask for fewer pods."], evening)
    assert sim.engine.pending_by_blocker("q") == {"Daytime": 1}
    assert (sim.restart(), sim.engine.wake_at) == ([], evening)


def test_a_held_workload_blocks_nobody_and_returns_to_its_place(guide):
    sim = Sim()
    sim.queue("q", cpu=101, spec={"queueingStrategy": "StrictFIFO"})
    sim.submit("large", "q", pods=101, cpu=1)
    assert sim.submit("small", "q", cpu=101) == ["admit small"]
    sim.submit("later", "q", cpu=101)
    assert sim.advance(18 * HOUR) == []
    assert sim.finish("small") == ["admit large"]


@pytest.mark.parametrize("strategy", ["StrictFIFO", "BestEffortFIFO"])
def test_a_hold_that_begins_while_it_waits_in_line_is_obeyed(guide, strategy):
    sim = Sim()
    sim.queue("q", cpu=101, spec={"queueingStrategy": strategy})
    sim.advance(23 * HOUR)
    sim.submit("running", "q", cpu=101)
    sim.submit("large", "q", pods=101, cpu=1)
    sim.submit("small", "q", cpu=1)
    sim.advance(2 * HOUR)
    assert sim.finish("running") == ["admit small"]
    assert sim.finish("small") == []
    assert sim.advance(17 * HOUR) == ["admit large"]


def test_a_hold_that_has_begun_shows_when_reasons_are_refreshed(guide):
    sim = Sim()
    sim.queue("q", cpu=101)
    sim.advance(23 * HOUR)
    sim.submit("running", "q", cpu=101)
    sim.submit("large", "q", pods=101, cpu=1)
    sim.advance(2 * HOUR)
    sim.settle(RefreshReasons(1))
    assert sim.reason("large") == "large jobs start only in the evening"


def test_a_held_workload_preempts_nobody(guide):
    sim = Sim(prompt=True)
    sim.queue("q", cpu=101, within="LowerPriority", spec={"metadata": {"annotations": {"kwota/min-runtime": "2h"}}})
    sim.advance(23 * HOUR)
    sim.submit("running", "q", cpu=101)
    sim.submit("large", "q", 9, pods=101, cpu=1)
    assert sim.advance(18 * HOUR) == []
    assert sim.advance(HOUR) == ["evict running: InClusterQueue", "release running", "admit large"]


def test_a_nominee_that_comes_to_be_held_gives_the_room_up(guide):
    sim = Sim()
    sim.queue("q", cpu=101, within="LowerPriority")
    sim.advance(23 * HOUR)
    sim.submit("running", "q", cpu=101)
    assert sim.submit("large", "q", 9, pods=101, cpu=1) == ["evict running: InClusterQueue"]
    sim.advance(2 * HOUR)
    assert sim.stopped("running") == ["release running", "admit running"]


class NoSpotForProduction(Policy):
    def class_key(self, info, queue):
        return info.key.endswith("production")

    def veto(self, info, assignment):
        if info.key.endswith("production") and assignment.options[-1].flavor == "spot":
            return Veto(PolicyBlocker("NoSpot", "production does not run on spot nodes"))
        return None


def test_a_veto_rules_out_one_flavor_and_only_for_its_class(register):
    register(NoSpotForProduction)
    sim = Sim()
    sim.apply(objects.flavor("spot"))
    sim.queue("q", {"spot": {"cpu": 1}, "default": {"cpu": 1}})
    sim.submit("first-production", "q", cpu=1)
    assert sim.flavors("first-production") == {"cpu": "default"}
    assert sim.apply(sim.make("second-production", "q", cpu=1), sim.make("trial", "q", cpu=1)) == ["admit trial"]
    assert sim.finish("trial") == []
    sim.settle(RefreshReasons(1))
    assert sim.reason("second-production") == "production does not run on spot nodes"
    assert explain(sim, "second-production").cause.code == "NoSpot"


class OneAtATime(Policy):
    def start(self):
        self.running, self.held = 0, {}

    def hold(self, info, queue):
        if not self.running:
            return None
        self.held[info] = None
        return PolicyBlocker("Busy", "another job runs")

    def on_assumed(self, reservation, sign):
        self.running += sign

    def on_admitted(self, reservation, sign):
        if sign < 0:
            self.running -= 1
            while self.held:
                self.agenda.reconsider(self.held.popitem()[0])


def test_a_policy_that_follows_usage_has_its_workloads_reconsidered(register):
    register(OneAtATime)
    sim = Sim()
    sim.queue("q", cpu=9)
    assert sim.apply(*(sim.make(name, "q", cpu=1) for name in "abc")) == ["admit a"]
    assert sim.finish("a") == ["admit b"]
    assert sim.finish("b") == ["admit c"]
