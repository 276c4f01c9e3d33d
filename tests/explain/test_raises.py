"""What lets too large a job run at all, apart from what makes it fit now. Each amount is tried on the engine."""

import random
import re

import pytest

from tests.explain.test_causes import explain
from tests.support.sim import Sim

RAISE = "raise the ClusterQueue's nominalQuota in flavor default"


def test_a_job_beyond_a_full_queue_is_told_both_raises():
    sim = Sim()
    sim.queue("q", gpu=16)
    sim.submit("running", "q", gpu=16)
    sim.submit("mine", "q", gpu=64)
    cause = explain(sim, "mine").cause
    assert cause.remedies == [
        "Ask for at most 16 gpu.",
        f"To let it run at all, {RAISE}: gpu by 48.",
        f"For it to fit now, {RAISE}: gpu by 64.",
    ]
    assert [(each.missing, each.maximum) for each in cause.shortfalls] == [("64", "16")]


def test_in_an_empty_queue_they_are_one():
    sim = Sim()
    sim.queue("q", gpu=16)
    sim.submit("mine", "q", gpu=64)
    assert explain(sim, "mine").cause.remedies == ["Ask for at most 16 gpu.", f"R{RAISE[1:]}: gpu by 48."]


def test_a_resource_that_is_only_in_use_needs_no_raise_to_run_at_all():
    sim = Sim()
    sim.queue("q", cpu=8, gpu=4)
    sim.submit("running", "q", cpu=7, gpu=3)
    sim.submit("mine", "q", cpu=2, gpu=6)
    assert explain(sim, "mine").cause.remedies == [
        "To let it run at all, ask for at most 4 gpu.",
        "For it to fit now, ask for at most 1 gpu.",
        f"To let it run at all, {RAISE}: gpu by 2.",
        f"For it to fit now, {RAISE}: gpu by 5, cpu by 1.",
    ]


@pytest.mark.parametrize("setting", ["nominalQuota", "borrowingLimit", "lendingLimit"])
@pytest.mark.parametrize("seed", range(5))
def test_each_raise_is_the_least_that_does_what_it_says(setting, seed):
    chance = random.Random(seed)
    nominal, limit = chance.randint(2, 16), chance.randint(0, 4)
    used, asked = chance.randint(1, nominal), nominal + limit + chance.randint(2, 30)

    def cluster(raised):
        more = {setting: raised}
        ours, theirs = {"nominal": nominal + more.get("nominalQuota", 0)}, {"nominal": 100}
        if setting == "lendingLimit":
            theirs["lend"] = limit + raised
        else:
            ours["borrow"] = limit + more.get("borrowingLimit", 0)
        sim = Sim()
        sim.queue("q", cohort="lab", gpu=ours)
        sim.queue("idle", cohort="lab", gpu=theirs)
        sim.submit("running", "q", gpu=used)
        sim.submit("mine", "q", gpu=asked)
        return sim

    def outcome(raised):
        code = explain(cluster(raised), "mine").cause.code
        return code if code in ("ExceedsQuota", "Running") else "waits"

    remedies = [each for each in explain(cluster(0), "mine").cause.remedies if setting in each]
    at_all, now = (int(re.findall(r"\d+", each)[-1]) - limit * (setting == "borrowingLimit") for each in remedies)
    assert [outcome(each) for each in (at_all - 1, at_all, now - 1, now)] == [
        "ExceedsQuota",
        "waits",
        "waits",
        "Running",
    ]
