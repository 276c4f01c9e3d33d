"""A running Workload moves to a flavor that its queue prefers."""

import msgspec
import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.admission import validate
from kwota.api.config import Configuration, WaitForPodsReady
from kwota.api.meta import KUEUE_VERSION, OwnerReference
from kwota.api.reports import PodsReclaimed
from kwota.api.workload import ReclaimablePod
from kwota.engine.messages import ReportsAwaited
from kwota.jobs.support import unsupported, without_effect
from tests.support import objects
from tests.support.racks import Racks, node, pods, racked_flavor
from tests.support.sim import Sim

GATE = {"ConcurrentAdmission": True}
QUOTA = {"owned": {"cpu": 2}, "rented": {"cpu": 2}, "spot": {"cpu": 2}}
CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}}


def policy(mode="TryPreferredFlavors", last=None):
    constraints = {"constraints": {"lastAcceptableFlavorName": last}} if last else {}
    return {"concurrentAdmissionPolicy": {"migration": {"mode": mode, **constraints}}}


def filled(spec=None, metadata=None, **config):
    """One Workload in each flavor, named after it."""
    sim = Sim(**{"feature_gates": GATE} | config)
    sim.apply(*map(objects.flavor, QUOTA), objects.local_queue("q"))
    sim.apply(objects.cluster_queue("q", QUOTA, metadata=metadata, **(spec or policy())))
    for name in QUOTA:
        sim.submit(name, "q", cpu=2)
        sim.ready(name)
    return sim


@pytest.mark.parametrize("restarts", [False, True])
def test_the_room_is_kept_while_it_stops_and_it_goes_before_newcomers(restarts):
    sim = filled()
    assert sim.finish("rented") == ["evict spot: FlavorMigration"]
    assert not restarts or sim.restart() == []
    assert sim.submit("new", "q", priority=9, cpu=2) == []
    assert sim.stopped("spot") == ["release spot", "admit spot", "admit new"]
    assert (sim.flavors("spot"), sim.flavors("new")) == ({"cpu": "rented"}, {"cpu": "spot"})


def test_only_as_many_move_as_have_room_the_most_important_first():
    sim = filled()
    sim.edit("spot", "spec", priority=5)
    assert sim.finish("owned") == ["evict spot: FlavorMigration"]
    assert sim.stopped("spot") == ["release spot", "admit spot"]
    assert (sim.flavors("spot"), sim.flavors("rented")) == ({"cpu": "owned"}, {"cpu": "rented"})


def test_one_whose_flavor_leaves_the_queue_runs_on():
    sim = filled()
    assert sim.finish("spot") == []
    assert sim.apply(objects.cluster_queue("q", {name: QUOTA[name] for name in ("rented", "spot")}, **policy())) == []
    assert sim.flavors("owned") == {"cpu": "owned"}


def test_whoever_is_in_line_gets_the_room_first():
    sim = filled()
    sim.submit("waiting", "q", cpu=2)
    assert sim.finish("owned") == ["admit waiting"]


def test_it_moves_no_lower_than_the_last_acceptable_flavor():
    sim = filled(policy(last="owned"))
    assert sim.finish("rented") == []
    assert sim.finish("owned") == ["evict spot: FlavorMigration"]


@pytest.mark.parametrize("settings", [{"spec": policy("RetainFirstAdmission")}, {"feature_gates": {}}])
def test_nothing_moves_unless_both_the_queue_and_the_gate_ask(settings):
    assert filled(**settings).finish("owned") == []


def test_it_waits_for_its_minimum_run_time():
    sim = filled(metadata={"annotations": {"kwota/min-runtime": "1m"}})
    assert sim.finish("rented") == []
    assert sim.advance(60) == ["evict spot: FlavorMigration"]


def test_it_is_not_stopped_while_it_could_not_start_again():
    sim = filled(wait_for_pods_ready=WaitForPodsReady(block_admission=True))
    sim.ready("owned", False)
    assert sim.finish("rented") == []
    sim.apply(objects.local_queue("q", stopPolicy="Hold"))
    assert sim.ready("owned") == []
    assert sim.apply(objects.local_queue("q")) == ["evict spot: FlavorMigration"]


def test_a_plain_pod_stays():
    sim = filled()
    sim.edit("spot", "metadata", owner_references=(OwnerReference(api_version="v1", kind="Pod", name="p", uid="p"),))
    assert sim.finish("rented") == []


def test_a_job_whose_pods_have_begun_to_finish_stays():
    sim = filled()
    sim.finish("spot")
    sim.submit("ending", "q", pods=2, cpu=1)
    sim.settle(PodsReclaimed(sim["ending"].key, (ReclaimablePod(name="main", count=1),)))
    assert sim.finish("rented") == []


def test_it_does_not_leave_for_a_flavor_that_it_would_not_be_given():
    sim = Sim(feature_gates=GATE)
    sim.apply(objects.flavor("shared"), objects.cohort("lab", {"shared": {"cpu": 9}}))
    spec = policy() | {"flavorFungibility": {"whenCanBorrow": "TryNextFlavor"}}
    sim.queue("q", {"shared": {"cpu": 0}, "default": {"cpu": 2}}, "lab", spec=spec)
    assert sim.submit("w", "q", cpu=2) == ["admit w"]


def test_it_needs_nodes_too_and_keeps_them():
    sim = Racks({"b/r/old": 2}, config={"feature_gates": GATE})
    sim.apply(racked_flavor("new", labels={"pool": "new"}))
    sim.queue("q", {"new": {"cpu": 9}, "racked": {"cpu": 9}}, spec=policy())
    assert sim.run("w", pods(2, required="rack")) == ["admit w"]
    assert sim.apply(node("b/r/fresh", 2, labels={"pool": "new"})) == ["evict w: FlavorMigration"]
    assert sim.run("other", pods(2, required="rack")) == []
    sim.stopped("w")
    assert (sim.places("w"), sim.places("other")) == ({"fresh": 2}, {"old": 2})


def test_the_variants_that_kueue_left_go_and_their_original_runs_on():
    sim = filled()
    original = sim["spot"]
    owner = OwnerReference(api_version=KUEUE_VERSION, kind="Workload", name="spot", uid="spot", controller=True)
    for flavor, model in (("spot", original), ("owned", sim.make("new", "q", priority=9, cpu=2))):
        marks = {"annotations": {keys.ALLOWED_FLAVORS: flavor}, "owner_references": (owner,)}
        variant = replace(model, metadata=replace(model.metadata, name=f"on-{flavor}", uid=f"on-{flavor}", **marks))
        sim.driver.workloads[variant.key] = variant
    assert sorted(sim.restart()) == ["delete on-owned", "delete on-spot"]
    assert (sim["spot"], sim.engine.status_of("ClusterQueue", "q").reserving_workloads) == (original, 3)


def document(quota=QUOTA, **spec):
    queue = msgspec.to_builtins(objects.cluster_queue("q", quota, **spec))
    return {"apiVersion": KUEUE_VERSION, "kind": "ClusterQueue", **queue}


@pytest.mark.parametrize(
    ("queue", "field"),
    [
        (document(**policy(), queueingStrategy="StrictFIFO"), "spec.queueingStrategy"),
        (document(QUOTA | {"gpus": {"gpu": 1}}, **policy()), "spec.resourceGroups"),
        (document({f"f{n}": {"cpu": 1} for n in range(17)}, **policy()), "flavors"),
        (document(**policy(last="gold")), "lastAcceptableFlavorName"),
        (document(**policy("RetainFirstAdmission", "owned")), "constraints"),
    ],
)
def test_a_policy_that_cannot_work_is_refused_once_the_gate_is_on(queue, field):
    [problem] = validate(queue, None, Configuration(feature_gates=GATE))
    assert problem.partition(": ")[0].endswith(field)
    assert validate(queue, None, Configuration()) == []
    assert "feature gate ConcurrentAdmission" in without_effect(queue, Configuration())[0]


def test_admission_checks_are_named_as_unsupported_and_nothing_moves():
    [line] = unsupported(document(**policy(), **CHECKED), Configuration(feature_gates=GATE))
    assert "admission checks" in line
    sim = filled()
    sim.apply(objects.admission_check("budget"), objects.cluster_queue("q", QUOTA, **policy(), **CHECKED))
    assert sim.finish("owned") == []


def test_after_a_start_nothing_moves_before_its_job_could_object():
    sim = filled()
    sim.settle(ReportsAwaited(True))
    assert sim.finish("owned") == sim.settle(ReportsAwaited(False)) == []
    sim.edit("rented", "metadata", annotations={"kwota/migrates": "false"})
    assert sim.advance(5) == ["evict spot: FlavorMigration"]
