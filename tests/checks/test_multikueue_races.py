"""What may come between a manager and its worker, one race at a time."""

import msgspec
import pytest
from msgspec.structs import replace

from kwota.api import keys, slices
from kwota.api.annotations import DISPATCH
from kwota.api.config import IncrementalDispatcherConfig, MultiKueueSettings, RetentionPolicies, WorkloadRetention
from kwota.api.queues import WorkloadPriorityClass
from kwota.api.status import holds_quota
from kwota.api.unstructured import patched
from kwota.api.workload import ADMITTED, FINISHED
from kwota.checks.multikueue.on_worker import CreateOnWorker, DeleteOnWorker
from tests.checks.dispatched import COMPLETE, LOST, custom, evictions, running, worker_of
from tests.jobs.world import World, job, member, owned_by, pod_spec, serving
from tests.support import objects
from tests.support.fleet import Fleet
from tests.support.sim import minutes

ELASTIC = {"cpu": 1, "pods": 5, "spec": {"completions": 99}, "annotations": {keys.ELASTIC: "true"}}
URGENT = {keys.PRIORITY_CLASS: "high"}
HIGH = objects.build(WorkloadPriorityClass, "high", value=9)


def make_pods(world, count):
    names, own = [f"pod-{number}" for number in range(count)], {"ownerReferences": owned_by(world["train"])}
    for name in names:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": own | {"name": name}}
        world.submit(patched(world["train"]["spec"]["template"], pod))
    world.run_pod(*names)
    return names


def live(world):
    return [each for each in world.workloads.values() if not each.holds(FINISHED)]


def sizes(fleet):
    return [[each.spec.pod_sets[0].count for each in live(world)] for world in (fleet.manager, fleet["west"])]


def step_until(fleet, has_happened):
    while not has_happened():
        assert fleet.step()


@pytest.mark.parametrize("gates", [{}, {"ReclaimablePods": False}])
def test_a_shrink_frees_quota_on_either_side_only_as_the_pods_go(gates):
    fleet = running(job("train", **ELASTIC), feature_gates=gates)
    pods = make_pods(fleet["west"], 5)
    fleet.manager.patch("train", spec={"parallelism": 2})
    fleet.settle()
    assert (fleet["west"]["train"]["spec"]["parallelism"], sizes(fleet)) == (2, [[5], [5]])
    for left in (4, 3, 2):
        fleet["west"].remove_pods(pods[left])
        fleet.settle()
        assert sizes(fleet) == [[left], [left]]
        assert not fleet.manager.workload("train").status.reclaimable_pods


def test_a_shrink_that_cannot_reach_its_worker_frees_nothing():
    fleet = running(job("train", **ELASTIC))
    fleet.cut("west")
    fleet.manager.patch("train", spec={"parallelism": 2})
    fleet.settle()
    assert sizes(fleet) == [[5], [5]]


def test_the_manager_shrinks_the_offer_of_a_worker_that_does_not(monkeypatch):
    monkeypatch.setattr("kwota.jobs.framework.suspendable.SuspendableJob.shrinks_its_offer", False)
    fleet = running(job("train", **ELASTIC))
    fleet.manager.patch("train", spec={"parallelism": 2})
    fleet.settle()
    assert (sizes(fleet), evictions(fleet)) == ([[2], [2]], 0)


def growing(fleet):
    """The worker has let the growth take over, and the manager has yet to hear of it."""
    fleet.manager.patch("train", spec={"parallelism": 7})
    step_until(fleet, lambda: any(map(slices.was_replaced, fleet["west"].workloads.values())))


def test_a_growth_that_is_withdrawn_keeps_the_workers_quota_until_the_pods_have_gone():
    fleet = running(job("train", **ELASTIC))
    pods = make_pods(fleet["west"], 5)
    growing(fleet)
    fleet.manager.delete("train")
    fleet.settle()
    assert any(map(holds_quota, fleet["west"].workloads.values()))
    fleet["west"].remove_pods(*pods)
    fleet.settle()
    assert not fleet["west"].workloads


def test_a_copy_keeps_the_slice_that_it_names():
    fleet = running(job("train", **ELASTIC))
    [first] = live(fleet["west"])
    growing(fleet)
    [second], west = live(fleet["west"]), fleet["west"]
    west.sim.driver.apply(first)  # as if the write that finishes it were still on its way
    notes = {keys.PREBUILT_WORKLOAD: second.metadata.name, DISPATCH: second.metadata.annotations[DISPATCH]}
    west.patch("train", metadata={"annotations": notes}, spec={"parallelism": 7})
    assert list(west.workloads) == [second.key]


def test_a_workers_retention_spares_what_its_manager_has_yet_to_read():
    fleet = Fleet()
    at_once = RetentionPolicies(workloads=WorkloadRetention(after_finished=minutes(0)))
    fleet.workers["west"] = World(8, object_retention_policies=at_once)
    fleet.submit(job("train", **ELASTIC))
    fleet.manager.patch("train", spec={"parallelism": 7})
    fleet.settle()
    assert sizes(fleet) == [[7], [7]]
    assert ("west", DeleteOnWorker, "Job") not in fleet.writes


def test_a_job_that_ends_before_its_pods_keeps_the_managers_quota():
    fleet = running()
    [pod] = make_pods(fleet["west"], 1)
    fleet["west"].patch("train", status={"conditions": [{"type": "Failed", "status": "True"}]})
    fleet.settle()
    assert fleet.manager.state("train") == "admitted"
    fleet["west"].remove_pods(pod)
    fleet.settle()
    assert (fleet.manager.state("train"), worker_of(fleet)) == ("Failed", "west")


def test_a_new_workload_pays_for_what_an_earlier_copy_had_done():
    fleet = running(job("train", pods=3, cpu=2))
    fleet["west"].patch("train", status={"succeeded": 2})
    fleet.settle()
    fleet.manager.delete_workload("train")
    fleet.settle()
    assert fleet.manager.state("train") == "admitted"
    assert not fleet.manager.workload("train").status.reclaimable_pods


def test_a_job_that_has_failed_does_not_run_again_though_its_copy_is_deleted():
    fleet = running()
    fleet["west"].patch("train", status={"conditions": [{"type": "Failed", "status": "True"}]})
    fleet["west"].delete("train")
    fleet.settle()
    assert (fleet.manager.state("train"), fleet.holders("train")) == ("Failed", [])


def test_a_job_that_cannot_be_read_keeps_its_quota_until_it_has_left_its_worker():
    fleet = running()
    fleet.cut("west")
    fleet.manager.patch("train", spec={"parallelism": "many"})
    assert holds_quota(fleet.manager.workload("train"))
    fleet.mend("west")
    assert (fleet.manager.workloads, fleet.holders("train")) == ({}, [])


@pytest.mark.parametrize("whose", [{"annotations": {DISPATCH: "the next"}}, {"labels": {keys.ORIGIN: "another"}}])
def test_a_copy_that_comes_late_takes_no_other_workload_of_that_name(whose):
    fleet = Fleet({"west": 8})
    fleet.manager.submit(job("train", spec={"managedBy": keys.MULTIKUEUE_CONTROLLER}))
    step_until(fleet, lambda: worker_of(fleet))
    [offer] = live(fleet["west"])
    fleet.step()
    copy, world = fleet["west"]["train"], World()
    meta = patched(msgspec.to_builtins(offer.metadata), whose)
    world.sim.driver.apply(replace(offer, metadata=msgspec.convert(meta, type(offer.metadata))))
    world.submit(job("train", labels=copy["metadata"]["labels"], annotations=copy["metadata"]["annotations"]))
    assert world["train"]["spec"]["suspend"]
    assert not world.workloads[offer.key].metadata.owner_references


def test_no_copy_is_made_while_a_stale_one_is_known_to_run():
    fleet = running()
    fleet["west"].patch("train", metadata={"finalizers": ["example.com/pods-are-stopping"]})
    fleet["east"].sim.queue("q", cpu=8)
    fleet.cut("west")
    fleet.manager.sim.advance(LOST)
    step_until(fleet, lambda: worker_of(fleet) == "east")
    fleet.mend("west")
    assert fleet.holders("train") == ["west"]
    fleet["west"].patch("train", metadata={"finalizers": None})
    fleet.settle()
    assert fleet.holders("train") == ["east"]


def offered_and_cut_off(**fields):
    fleet = Fleet({"west": 8})
    fleet.manager.submit(job("train", cpu=6, spec={"managedBy": keys.MULTIKUEUE_CONTROLLER}, **fields))
    step_until(fleet, lambda: fleet["west"].workloads)
    fleet.cut("west")
    return fleet


def test_an_offer_gives_way_on_a_worker_that_its_manager_cannot_reach():
    west = offered_and_cut_off()["west"]
    west.apply(HIGH)
    west.submit(job("own", cpu=6, labels=URGENT))
    assert west.state("own") == "admitted"


def test_an_offer_that_has_run_out_of_time_unchosen_is_made_again():
    fleet = offered_and_cut_off(labels={keys.MAX_EXEC_TIME: "60"})
    fleet.advance(61)
    fleet["west"].settle()
    fleet.mend("west")
    assert (fleet.holders("train"), evictions(fleet)) == (["west"], 0)


def test_an_outage_before_the_start_takes_nothing_off_the_time_limit():
    fleet = offered_and_cut_off(labels={keys.MAX_EXEC_TIME: "900"})
    fleet.advance(840)
    fleet.mend("west")
    fleet.advance(890)
    assert (fleet.holders("train"), evictions(fleet)) == (["west"], 0)
    fleet.advance(10)
    assert not fleet.holders("train")


def test_an_offer_without_a_time_limit_keeps_its_quota_through_an_outage():
    fleet = offered_and_cut_off()
    fleet.advance(840)
    fleet.mend("west")
    assert fleet.holders("train") == ["west"]
    assert not any(write is DeleteOnWorker for _, write, _ in fleet.writes)


ONE_AT_A_TIME = MultiKueueSettings(
    dispatcher_name=keys.INCREMENTAL, incremental_dispatcher_config=IncrementalDispatcherConfig(step_size=1)
)


@pytest.mark.parametrize("settings", [MultiKueueSettings(), ONE_AT_A_TIME], ids=["all at once", "incremental"])
def test_a_worker_that_admits_a_job_and_refuses_its_copy_does_not_always_win(settings):
    fleet = Fleet({"east": 8, "west": 1}, multi_kueue=settings)
    fleet["east"].submit(job("train", queue=None))
    fleet.submit(job("train", cpu=6))
    for _ in range(8):
        fleet.advance(400)
    fleet["west"].sim.queue("q", cpu=8)
    for _ in range(3):
        fleet.advance(400)
    assert worker_of(fleet) == "west"


def test_a_group_moves_if_one_of_its_pods_is_refused():
    fleet = Fleet({"east": 8, "west": 8})
    fleet["east"].submit(job("b", queue=None))
    fleet.submit(member("a"), member("b"))
    assert (worker_of(fleet, "crew"), fleet.holders("a")) == ("west", ["west"])


def ends(world, name, seconds_from_now):
    moment = (world.sim.now + minutes(seconds_from_now / 60)).isoformat()
    containers = [{"name": "main", "state": {"terminated": {"exitCode": 0, "finishedAt": moment}}}]
    world.patch(name, status={"phase": "Succeeded", "containerStatuses": containers})


def running_group():
    fleet = Fleet({"west": 8})
    fleet.submit(member("a"), member("b"))
    fleet["west"].run_pod("a", "b")
    fleet.settle()
    return fleet


def test_a_member_that_is_drained_and_exits_with_0_is_not_done():
    fleet = running_group()
    fleet["west"].delete("a")
    ends(fleet["west"], "a", 5)
    fleet.settle()
    assert fleet.manager["a"]["status"]["phase"] == "Failed"


def test_a_member_that_is_deleted_here_as_it_ends_there_gets_its_successor_in_the_next_dispatch():
    fleet = running_group()
    ends(fleet["west"], "a", -5)
    fleet.manager.remove_pods("a")
    fleet.submit(member("c"))
    assert (fleet.holders("c"), evictions(fleet, "crew")) == ([], 0)
    ends(fleet["west"], "b", 0)
    fleet.settle()
    assert (list(fleet["west"].docs), fleet["west"].gated("c")) == (["c"], False)


def test_a_later_group_of_a_set_does_not_wait_for_a_first_that_has_no_quota():
    fleet = Fleet({"west": 8}, manager_cpu=2)
    group = {"size": 2, "workerTemplate": {"spec": pod_spec(1)}}
    fleet.submit(custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", replicas=2, leaderWorkerTemplate=group))
    [first] = filter(holds_quota, fleet.manager.workloads.values())
    fleet.manager.edit_workload(first.metadata.name, "spec", active=False)
    fleet.settle()
    assert [each.holds(ADMITTED) for each in fleet.manager.workloads.values()] == [False, True]


def test_a_sets_further_group_starts_only_once_its_worker_is_stored():
    group = {"size": 2, "workerTemplate": {"spec": pod_spec(3)}}
    fleet = Fleet({"west": 12}, manager_cpu=12)
    fleet.submit(custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", replicas=1, leaderWorkerTemplate=group))
    fleet.manager.patch("train", spec={"replicas": 2})
    while fleet.step():
        taken = [key for key, offer in fleet["west"].workloads.items() if offer.metadata.owner_references]
        assert all(fleet.manager.workloads[key].status.cluster_name for key in taken)
    assert len(taken) == 2


def test_a_set_that_is_scaled_to_zero_does_not_time_out_as_it_leaves_its_worker():
    fleet = running(serving("StatefulSet", "train", replicas=2, cpu=3))
    fleet.manager.sim.advance(3600)
    fleet.manager.patch("train", spec={"replicas": 0})
    fleet.settle()
    assert (holds_quota(fleet.manager.workload("train")), evictions(fleet)) == (False, 0)


def test_an_offer_from_a_kueue_manager_is_taken_over_only_where_it_was_chosen():
    fleet = running()
    [offer], copy = live(fleet["west"]), fleet["west"]["train"]
    notes = {key: value for key, value in offer.metadata.annotations.items() if not key.startswith("kwota/")}
    unstamped = replace(offer, metadata=replace(offer.metadata, annotations=notes))
    fleet["west"].sim.driver.update(unstamped)
    fleet["west"].patch("train", metadata={"annotations": {DISPATCH: None, keys.ORIGIN_UID: None}})
    unowned = replace(unstamped.metadata, owner_references=(), finalizers=(), labels={keys.ORIGIN: "multikueue"})
    fleet["east"].sim.driver.create(replace(unstamped, metadata=unowned, status=type(offer.status)()))
    fleet.writes.clear()
    fleet.settle()
    assert fleet.writes == [("east", DeleteOnWorker, "Workload")]
    assert fleet["west"]["train"]["metadata"]["uid"] == copy["metadata"]["uid"]
    fleet["west"].patch("train", status=COMPLETE)
    fleet.settle()
    assert (fleet.manager.state("train"), evictions(fleet)) == ("Succeeded", 0)
    assert CreateOnWorker not in [write[1] for write in fleet.writes]
