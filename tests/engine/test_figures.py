"""The figures that scripts read from queues."""

import pytest
from msgspec.structs import replace

from kwota.api.config import AdmissionFairSharingConfig
from kwota.api.queues import FairSharing
from kwota.engine.messages import Observed
from tests.support.sim import Sim, minutes


def by_usage():
    sim = Sim(admission_fair_sharing=AdmissionFairSharingConfig(usage_half_life_time=minutes(9)))
    sim.queue("q", spec={"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}, cpu=4, memory=4)
    return sim


def consumed(sim):
    status = sim.engine.status_of("LocalQueue", "default/q")
    return status.fair_sharing.admission_fair_sharing_status.consumed_resources


def test_an_idle_local_queue_has_consumed_zero_of_each_resource():
    assert consumed(by_usage()) == {"cpu": "0", "memory": "0"}


def test_an_admission_whose_write_failed_counts_as_past_usage_only_once():
    smooth, bumpy = by_usage(), by_usage()
    smooth.submit("a", "q", cpu=4)
    stored = bumpy.make("a", "q", cpu=4)
    for _ in range(3):
        assert any(getattr(each, "urgent", False) for each in bumpy.engine.step(bumpy.now, [Observed(stored)]))
    assert consumed(bumpy) == consumed(smooth)
    assert consumed(smooth)["cpu"] != "0"


@pytest.mark.parametrize(("kind", "key"), [("ClusterQueue", "q"), ("LocalQueue", "default/q")])
def test_a_queue_is_active_as_of_its_last_edit(sim, kind, key):
    sim.queue("q", cpu=1)
    (before,) = sim.engine.status_of(kind, key).conditions
    sim.advance(60)
    queue = sim.store[kind, key]
    spec = replace(queue.spec, fair_sharing=FairSharing(weight=2))
    sim.engine.step(sim.now, [Observed(replace(queue, metadata=replace(queue.metadata, generation=7), spec=spec))])
    assert sim.engine.status_of(kind, key).conditions == (replace(before, observed_generation=7),)


def test_those_in_line_count_as_active_only_while_a_preemption_is_under_way(sim):
    sim.queue("q", within="LowerPriority", cpu=1)
    sim.submit("low", "q", cpu=1)
    sim.submit("waits", "q", cpu=1)
    assert sim.engine.pending_counts("ClusterQueue", "q") == (0, 1)
    sim.submit("urgent", "q", 9, cpu=1)
    assert sim.engine.pending_counts("ClusterQueue", "q") == (2, 0)
    sim.stopped("low")
    assert sim.engine.pending_counts("LocalQueue", "default/q") == (0, 2)


def test_a_line_stays_active_while_the_victims_of_a_withdrawn_preemptor_stop(sim):
    sim.queue("q", within="LowerPriority", cpu=1)
    sim.submit("low", "q", cpu=1)
    sim.submit("urgent", "q", 9, cpu=1)
    sim.submit("next", "q", 5, cpu=1)
    sim.edit("urgent", "spec", active=False)
    assert sim.engine.pending_counts("ClusterQueue", "q") == (1, 0)
    sim.stopped("low")
    assert sim.engine.pending_counts("ClusterQueue", "q") == (0, 1)


def test_a_line_that_would_fit_in_quota_kept_for_a_preemptor_counts_as_active(sim):
    sim.queue("owner", cohort="lab", reclaim="Any", cpu=4)
    for name in ("borrower", "small", "large"):
        sim.queue(name, cohort="lab", cpu=0)
    sim.submit("sweep", "borrower", cpu=3)
    sim.submit("train", "owner", cpu=4)
    sim.submit("one", "small", cpu=1)
    sim.submit("two", "large", cpu=2)
    assert [sim.engine.pending_counts("ClusterQueue", name) for name in ("small", "large")] == [(1, 0), (0, 1)]
    sim.stopped("sweep")
    assert sim.engine.pending_counts("ClusterQueue", "small") == (0, 1)
