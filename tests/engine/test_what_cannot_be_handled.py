"""A Workload that cannot be stored, or that makes the engine raise, holds no quota and stops no other."""

import pytest

from kwota.engine.policies import POLICIES
from kwota.engine.policy import Policy
from tests.explain.test_causes import explain
from tests.support.sim import Sim


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"memory": "1e99"}, "more memory than can be counted"),
        ({"memory": 1, "pod": {"subdomain": "x" * 1_200_000}}, "leaving no room for a status"),
    ],
)
def test_a_workload_whose_admission_could_not_be_stored_says_so_and_leaves_the_line(sim, fields, words):
    sim.queue("q", spec={"queueingStrategy": "StrictFIFO"}, memory=9)
    assert sim.submit("odd", "q", **fields) + sim.submit("sound", "q", memory=9) == ["admit sound"]
    assert words in sim.reason("odd")
    assert explain(sim, "odd").cause.code == "InvalidPods"


class Buggy(Policy):
    def hold(self, info, queue):
        if info.workload.spec.priority == 13:
            raise ZeroDivisionError("unlucky")


@pytest.fixture
def buggy():
    POLICIES.append(Buggy)
    sim = Sim()
    sim.failures = []
    sim.driver.failed = sim.failures.append
    sim.queue("q", spec={"queueingStrategy": "StrictFIFO"}, cpu=2)
    yield sim
    POLICIES.remove(Buggy)


def test_an_exception_sets_only_its_workload_aside_until_that_changes(buggy):
    assert buggy.apply(buggy.make("odd", "q", 13, cpu=1), buggy.make("sound", "q", cpu=1)) == ["admit sound"]
    assert [failure.workload.key for failure in buggy.failures] == ["default/odd"]
    assert buggy.reason("odd") == "Kwota cannot handle this workload: ZeroDivisionError: unlucky"
    assert buggy.edit("odd", "spec", priority=0) == ["admit odd"]


def test_explain_gives_the_exception(buggy):
    buggy.submit("odd", "q", 13, cpu=1)
    cause = explain(buggy, "odd").cause
    assert cause.code == "Unhandled"
    assert "ZeroDivisionError: unlucky" in cause.summary
