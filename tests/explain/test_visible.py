"""Which cohort trees and standings a viewer is shown."""

from dataclasses import replace

import pytest

from kwota.api.viewer import READS_ALL, Viewer
from kwota.explain.visible import job_name_for, own_standings, visible_roots, visible_standings
from tests.explain.test_causes import state_of
from tests.support import objects
from tests.support.sim import Sim

ANN = Viewer("ann", frozenset(["vision"]), reads_all_queues=False)


@pytest.fixture
def sim():
    sim = Sim()
    sim.queue("shared", cohort="lab", gpu=16)
    sim.queue("beside", cohort="lab", gpu=4)
    sim.queue("apart", gpu=4)
    sim.apply(objects.local_queue("main", "shared", "vision"))
    sim.policy("shared", limits=[{"per": per, "jobs": 5} for per in ("User", "LocalQueue", "ClusterQueue")])
    sim.policy("apart", limits=[{"per": "User", "jobs": 5}])
    sim.submit("bobs", "shared", gpu=1, user="bob")
    sim.submit("nobodys", "shared", gpu=1)
    sim.submit("anns", "apart", gpu=1, user="ann")
    return sim


def accounts(standings):
    return {(each.cluster_queue, each.holder): each.used for each in standings}


def test_a_tenant_gets_the_whole_of_the_trees_that_their_queues_lead_to(sim):
    [lab] = visible_roots(replace(state_of(sim), viewer=ANN))
    assert [each.name for each in (lab, *lab.children)] == ["lab", "beside", "shared"]
    everything = visible_roots(replace(state_of(sim), viewer=replace(ANN, reads_all_queues=True)))
    assert [root.name for root in everything] == ["lab", "apart"]


def test_a_tenant_gets_only_their_own_accounts(sim):
    state = replace(state_of(sim), viewer=ANN)
    binding = {("shared", "user ann"): "0", ("shared", "LocalQueue vision/main"): "0"}
    binding["shared", "the ClusterQueue"] = "2"
    assert accounts(own_standings(state)) == binding
    assert accounts(visible_standings(state)) == binding | {("apart", "user ann"): "1"}
    assert ("shared", "user bob") in accounts(visible_standings(state_of(sim)))


def test_a_viewer_with_no_name_is_no_user(sim):
    state = replace(state_of(sim), viewer=replace(ANN, user=""))
    assert {each.per for each in visible_standings(state)} == {"LocalQueue", "ClusterQueue"}


def test_a_job_is_named_only_to_those_who_may_read_it(sim):
    assert job_name_for(READS_ALL, sim["bobs"]) == "default/bobs"
    assert job_name_for(ANN, sim["bobs"]) == "a job of another namespace"
