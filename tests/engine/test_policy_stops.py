"""A policy's way to evict and to deactivate, with a rule made up here."""

import pytest

from kwota.api.workload import EVICTED, REQUEUED
from kwota.engine.blockers import PolicyBlocker
from kwota.engine.policies import POLICIES
from kwota.engine.policy import Policy, Stop
from tests.support import objects
from tests.support.sim import Sim


class ByLabel(Policy):
    def hold(self, info, queue):
        return PolicyBlocker("Labelled", "it is labelled") if "evict" in info.workload.metadata.labels else None

    def eviction(self, reservation):
        return Stop("Labelled", "It is labelled") if "evict" in reservation.info.workload.metadata.labels else None

    def deactivation(self, info):
        return Stop("Labelled", "its label") if "deactivate" in info.workload.metadata.labels else None


@pytest.fixture
def sim():
    POLICIES.append(ByLabel)
    yield Sim(prompt=True)
    POLICIES.remove(ByLabel)


def test_an_evicted_workload_queues_again(sim):
    sim.queue("q", cpu=1)
    sim.submit("a", "q", cpu=1)
    assert sim.edit("a", "metadata", labels={"evict": ""}) == ["evict a: QueuePolicy", "release a"]
    assert sim["a"].holds(REQUEUED)
    assert sim["a"].status.scheduling_stats.evictions[0].underlying_cause == "Labelled"
    assert sim.edit("a", "metadata", labels={}) == ["admit a"]


def test_one_that_waits_for_checks_gives_its_quota_back_at_once(sim):
    sim.apply(objects.admission_check("check"))
    sim.queue("q", cpu=1, spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "check"}]}})
    assert sim.submit("a", "q", cpu=1) == ["reserve a"]
    assert sim.edit("a", "metadata", labels={"evict": ""}) == ["evict a: QueuePolicy", "release a"]


@pytest.mark.parametrize("cpu", [1, 2])
def test_a_workload_is_deactivated_whether_it_runs_or_waits(sim, cpu):
    sim.queue("q", cpu=1)
    sim.submit("a", "q", cpu=cpu)
    sim.edit("a", "metadata", labels={"deactivate": ""})
    evicted = sim["a"].condition(EVICTED)
    assert (sim["a"].spec.active, sim["a"].status.admission) == (False, None)
    assert (evicted.reason, evicted.message) == (
        "DeactivatedDueToLabelled",
        "The workload is deactivated due to its label",
    )
