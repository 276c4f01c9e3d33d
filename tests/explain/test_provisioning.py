"""What a job is told while its nodes are provisioned."""

from kwota.api.cluster_state import ClusterState
from kwota.explain.inquiry import Inquiry
from tests.support.provisioning import Cloud, active_provisioning_check, checked_by, provisioning_check
from tests.support.racks import Racks, pods


def explain(sim, name, hidden=()):
    visible = [obj for obj in sim.store.values() if obj.kind not in hidden]
    return Inquiry(ClusterState(sim.config, visible, sim.now, frozenset(hidden))).explain([sim[name].key])[0]


def test_it_names_the_request_and_the_try():
    cloud = Cloud(retryStrategy={"backoffBaseSeconds": 30})
    cloud.run("a")
    cloud.autoscaler_says("Failed", message="sold out")
    assert "sold out" in str(explain(cloud.sim, "a").cause)
    cloud.advance(30)
    answer = explain(cloud.sim, "a")
    assert (answer.state, answer.cause.code, answer.estimate.start) == ("reserved", "Provisioning", None)
    assert "Check nodes is on try 2." in answer.cause.details
    assert f"provisioningrequest {cloud.request.metadata.name} -n default" in answer.cause.remedies[0]


def test_it_says_why_the_check_of_its_queue_is_inactive():
    cloud = Cloud()
    cloud.apply(provisioning_check(config="misspelt"), provisioning_check("unused", config="missing"))
    cloud.run("a")
    [detail] = explain(cloud.sim, "a").cause.details
    assert detail.startswith("AdmissionCheck nodes is inactive: ")
    assert "misspelt" in detail


def test_it_says_what_the_nodes_lack_to_whoever_may_see_them():
    sim = Racks({"b/r/n": 1})
    sim.apply(active_provisioning_check())
    sim.queue("q", {"racked": {"cpu": 9}}, spec=checked_by("nodes"))
    sim.run("a", pods(2))
    sim.answer("a", nodes="Ready")
    answer = explain(sim, "a")
    assert (answer.cause.code, answer.estimate.reason) == (
        "AwaitingNodes",
        "Nothing says when its nodes will be ready.",
    )
    assert "only 1 out of 2 pod(s)" in answer.cause.details[0]
    for hidden in ("Node", "ResourceFlavor", "Topology"):
        cause = explain(sim, "a", [hidden]).cause
        assert (cause.code, len(cause.details)) == ("AwaitingNodes", 1)
