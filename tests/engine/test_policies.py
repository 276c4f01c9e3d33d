"""The policy protocol, with the example of the contributors' guide and a few rules made up here."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

from kwota.api.cluster_state import ClusterState
from kwota.engine.blockers import PolicyBlocker, Preempting
from kwota.engine.messages import RefreshReasons
from kwota.engine.model.infos import Effect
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
    names = {}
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


def test_a_strict_head_stops_blocking_when_its_hold_begins(guide):
    sim = Sim()
    sim.queue("q", cpu=101, spec={"queueingStrategy": "StrictFIFO"})
    sim.advance(23 * HOUR)
    sim.submit("running", "q", cpu=1)
    sim.submit("large", "q", pods=101, cpu=1)
    sim.submit("small", "q", cpu=1)
    assert not sim.engine.has_deadline
    assert sim.advance(HOUR) == ["admit small"]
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
        if info.key.endswith("production") and any(option.flavor == "spot" for option in assignment.options):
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

    def on_reserved(self, reservation, sign):
        self.running += sign
        while self.held and not self.running:
            self.agenda.reconsider(self.held.popitem()[0])


def test_a_policy_that_follows_usage_has_its_workloads_reconsidered(register):
    register(OneAtATime)
    sim = Sim()
    sim.queue("q", cpu=9)
    assert sim.apply(*(sim.make(name, "q", cpu=1) for name in "abc")) == ["admit a"]
    assert sim.restart() == []
    assert sim.finish("a") == ["admit b"]
    assert sim.finish("b") == ["admit c"]


def test_a_hold_that_nobody_announced_shows_when_reasons_are_refreshed(register):
    register(OneAtATime)
    sim = Sim()
    sim.queue("q", cpu=1)
    sim.submit("large", "q", cpu=2)
    sim.submit("small", "q", cpu=1)
    sim.settle(RefreshReasons(1))
    assert sim.reason("large") == "another job runs"


NOON = START + timedelta(hours=12)


class HoldsThroughNoon(Policy):
    def hold(self, info, queue):
        return PolicyBlocker("Morning", "not yet", until=NOON) if self.clock.now <= NOON else None


class VetoesUntilNoon(Policy):
    def veto(self, info, assignment):
        return Veto(PolicyBlocker("Morning", "not yet", until=NOON)) if self.clock.now < NOON else None


@pytest.mark.parametrize("policy", [HoldsThroughNoon, VetoesUntilNoon])
@pytest.mark.parametrize("requests", [{"cpu": 1}, {}])
def test_until_ends_a_hold_or_a_veto_even_if_it_is_a_little_early(register, policy, requests):
    register(policy)
    sim = Sim()
    sim.queue("q", cpu=1)
    assert (sim.submit("a", "q", **requests), sim.reason("a")) == ([], "not yet")
    assert sim.advance(12 * HOUR) == ["admit a"]


class ProtectsUntilNoon(Policy):
    def configure(self, queue):
        return Effect.PROTECTS

    def protected_until(self, info, queue, admitted_at):
        return NOON


def test_another_policys_protection_is_not_blamed_on_the_minimum_run_time(register):
    register(ProtectsUntilNoon)
    sim = Sim()
    sim.queue("q", cpu=1, within="LowerPriority")
    sim.submit("low", "q", cpu=1)
    assert sim.submit("high", "q", 9, cpu=1) == []
    assert (explain(sim, "high").cause.code, explain(sim, "high").estimate.start) == ("Protected", NOON)


def test_a_nominee_has_its_blocker_after_a_restart(sim):
    sim.queue("q", cpu=1, within="LowerPriority")
    sim.submit("low", "q", cpu=1)
    sim.submit("high", "q", 9, cpu=1)
    sim.restart()
    assert sim.engine.pending_by_blocker("q") == {"Preempting": 1}
    assert sim.engine.inspector.blockers("default/high") == [Preempting(1)]


def test_checks_that_pass_during_a_hold_start_nothing(guide):
    sim = Sim()
    sim.apply(objects.admission_check("x"))
    sim.queue("q", cpu=101, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "x"}]}})
    sim.advance(23 * HOUR)
    assert sim.submit("large", "q", pods=101, cpu=1) == ["reserve large"]
    sim.advance(2 * HOUR)
    assert sim.answer("large", x="Ready") == ["release large"]
    assert sim.reason("large") == "large jobs start only in the evening"
