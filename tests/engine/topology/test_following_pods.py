"""A Workload's places shrink and grow with its pods."""

from kwota.api.annotations import POD_REQUESTS
from kwota.api.node_pods import NodePod
from kwota.api.reports import PodsLarger, PodsReclaimed
from kwota.api.workload import ReclaimablePod
from tests.support.racks import Racks, pods


def done(sim, **counts):
    return sim.settle(PodsReclaimed("default/w", tuple(ReclaimablePod(name=k, count=n) for k, n in counts.items())))


def grow(sim, cpu):
    sim.edit("w", "metadata", annotations={POD_REQUESTS: f'{{"main": {{"cpu": "{cpu}"}}}}'})
    return sim.settle(PodsLarger("default/w", running=False))


def half_finished():
    sim = Racks({"b/r/a": 2, "b/r/b": 2})
    sim.run("w", pods(2, 2, required="rack"))
    sim.arrive(NodePod("b", (), "default/w", "main"))
    done(sim, main=1)
    return sim


def test_a_pod_set_that_has_finished_gives_its_node_back():
    sim = Racks({"b/r/large": 6, "b/r/small": 3})
    sim.run("w", pods(1, 5, name="prepare"), pods(1, 3, name="serve"))
    assert sim.run("next", pods(1, 4)) == []
    assert done(sim, prepare=1) == ["admit next"]


def test_a_finished_pod_gives_its_node_back_while_the_rest_run():
    sim = half_finished()
    assert sim.restart() + sim.run("next", pods(1, 2)) == ["admit next"]
    assert (sim.places("w"), sim.places("next")) == ({"b": 1}, {"a": 1})


def test_a_job_that_starts_over_after_giving_nodes_back_is_placed_anew():
    sim = half_finished()
    assert done(sim) == ["evict w: Outgrown"]
    sim.stopped("w")
    assert sim.places("w") == {"a": 1, "b": 1}


def test_larger_pods_take_more_of_their_node_if_it_has_room():
    sim = Racks({"b/r/a": 4})
    sim.run("w", pods(2, 1))
    assert grow(sim, 2) + sim.run("next", pods(1, 1)) + sim.restart() == []


def test_larger_pods_that_their_node_cannot_hold_are_placed_anew():
    sim = Racks({"b/r/a": 2, "b/r/b": 6})
    sim.run("w", pods(2, 1))
    assert sim.places("w") == {"a": 2}
    assert grow(sim, 2) == ["evict w: Outgrown"]
    sim.stopped("w")
    assert sim.places("w") == {"b": 2}
