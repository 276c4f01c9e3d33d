"""`kwota/after` and `kwota/after-any`, from the webhooks to the engine."""

import random

import pytest
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.job_names import AFTER, AFTER_ANY
from kwota.api.queues import WorkloadPriorityClass
from kwota.api.stored_messages import waiting_message
from kwota.api.unstructured import patched
from kwota.api.workload import EVICTED
from kwota.jobs import webhooks
from kwota.jobs.dependencies.cycles import Cycles
from kwota.jobs.framework.actions import UpdateWorkload
from tests.jobs.world import EVERY_KIND, World, job, member, owned_by, pod, serving
from tests.jobs.wrapped import cluster_of, group_pod, leader_worker_set, ray_service
from tests.support import objects

HOUR = 3600
CONFIG = Configuration(integrations=EVERY_KIND)


class Pipeline(World):
    def end(self, name, condition="Complete"):
        self.patch(name, status={"conditions": [{"type": condition, "status": "True"}]})

    def remove(self, name):
        """With its Workload, as the garbage collector would."""
        keys_ = [each.key for each in self.workloads_of(name)]
        self.delete(name)
        for key in keys_:
            self.sim.driver.delete(self.workloads[key])
        self.settle()

    def why(self, name):
        return waiting_message(self.workload(name))

    def deactivation(self, name):
        workload = self.workload(name)
        return None if workload.spec.active else workload.condition(EVICTED).reason.removeprefix("DeactivatedDueTo")

    def set_active(self, name, active):
        self.edit_workload(name, "spec", active=active)

    def wait(self, seconds):
        self.sim.advance(seconds)
        self.settle()

    def restart(self):
        self.sim.driver.restart()
        super().restart()


class RestartingPipeline(Pipeline):
    def settle(self):
        super().settle()
        self.sim.driver.restart()
        self.cluster.restart()
        super().settle()


@pytest.fixture(params=[Pipeline, RestartingPipeline], ids=["", "restarting"])
def world(request):
    return request.param()


def after(name, names, key=AFTER, make=job, **fields):
    return make(name, annotations={key: names}, **fields)


def test_it_starts_when_all_have_succeeded_even_if_they_are_gone(world):
    world.submit(job("train"), job("tune"), after("judge", "train, Job.batch/tune"))
    assert world.why("judge") == "it waits for train, job/tune to succeed"
    world.end("train")
    world.remove("train")
    assert (world.state("judge"), world.why("judge")) == ("pending", "it waits for job/tune to succeed")
    world.end("tune")
    assert world.state("judge") == "admitted"


ENDS = {
    "failed": lambda world: world.end("train", "Failed"),
    "was deleted before it was seen to succeed": lambda world: world.remove("train"),
    "was deactivated": lambda world: world.wait(60),
}


@pytest.mark.parametrize("how", ENDS)
def test_every_other_end_deactivates_after_and_releases_after_any(world, how):
    world.submit(job("train", labels={keys.MAX_EXEC_TIME: "30"}), after("judge", "train"))
    world.submit(after("report", "judge"), after("tidy", "train", AFTER_ANY), after("mail", "report", AFTER_ANY))
    ENDS[how](world)
    assert world.deactivation("judge") == world.deactivation("report") == "DependencyFailed"
    assert world.why("judge").endswith(f"due to its dependency train, which {how}")
    assert world.state("tidy") == world.state("mail") == "admitted"


def test_one_that_is_preempted_or_stopped_by_a_person_has_not_ended(world):
    world.apply(objects.build(WorkloadPriorityClass, "high", value=9))
    world.submit(job("train", cpu=4), after("judge", "train"), after("tidy", "train", AFTER_ANY))
    world.submit(job("urgent", labels={keys.PRIORITY_CLASS: "high"}))
    assert world.state("train") == "pending"
    world.set_active("train", False)
    assert (world.deactivation("judge"), world.state("judge"), world.state("tidy")) == (None, "pending", "pending")


def test_it_waits_until_the_pods_of_its_predecessor_are_gone(world):
    world.submit(job("train"), after("tidy", "train", AFTER_ANY))
    template = world["train"]["spec"]["template"]["metadata"]
    world.submit(pod("train-0", queue="", **template, ownerReferences=owned_by(world["train"])))
    world.run_pod("train-0")
    world.delete("train")
    assert world.why("tidy") == "it waits for the pods of train to stop"
    world.run_pod("train-0", phase="Failed")
    assert world.state("tidy") == "admitted"


def test_it_keeps_its_place_blocks_nobody_and_preempts_nobody(world):
    world.sim.queue("q", cpu=4, within="LowerPriority", spec={"queueingStrategy": "StrictFIFO"})
    world.apply(objects.build(WorkloadPriorityClass, "high", value=9))
    high = {keys.PRIORITY_CLASS: "high"}
    world.submit(job("train", cpu=2, labels=high), after("judge", "train", cpu=2, labels=high), job("small", cpu=2))
    world.submit(job("later", cpu=2))
    world.end("train")
    assert [world.state(each) for each in ("judge", "small", "later")] == ["admitted", "admitted", "pending"]
    assert not world.workload("small").condition(EVICTED)


def test_a_pipeline_that_is_applied_again_does_not_start_on_last_times_outcome(world):
    world.submit(job("train"))
    world.end("train")
    world.delete("train")  # its finished Workload has yet to be collected
    world.submit(after("judge", "train"))
    assert world.why("judge") == "it waits for train, which does not exist yet"
    world.submit(job("train"))
    assert world.why("judge") == "it waits for train to succeed"
    world.end("train")
    assert world.state("judge") == "admitted"


def test_a_job_that_is_being_deleted_no_longer_has_its_name(world):
    world.submit(job("train", finalizers=["example.com/slow"]))
    world.end("train")
    world.delete("train")
    world.submit(after("judge", "train"))
    assert world.why("judge") == "it waits for train, which does not exist yet"


def test_a_job_counts_without_a_queue_and_after_its_workload_has_gone(world):
    world.submit(job("fetch", queue=""), job("train"))
    world.end("train", "Failed")
    world.sim.driver.delete(world.workload("train"))
    world.submit(after("judge", "train"), after("parse", "fetch"))
    assert (world.deactivation("judge"), world.state("parse")) == ("DependencyFailed", "pending")
    world.end("fetch")
    assert world.state("parse") == "admitted"


def test_it_is_deactivated_after_an_hour_without_its_job_and_gets_another_hour_when_resumed(world):
    world.submit(after("judge", "trian"))
    for _ in range(2):
        world.wait(HOUR - 1)
        assert world.deactivation("judge") is None
        world.wait(1)
        assert world.deactivation("judge") == "DependencyMissing"
        world.set_active("judge", True)


def test_a_resumed_one_looks_its_names_up_afresh_and_keeps_a_success_whose_name_is_free(world):
    world.submit(job("fetch"), job("train"), after("judge", "fetch,train"))
    world.end("fetch")
    world.end("train", "Failed")
    world.remove("fetch")
    world.set_active("judge", True)
    assert world.deactivation("judge") == "DependencyFailed"
    world.remove("train")
    world.submit(job("train"))
    world.set_active("judge", True)
    assert (world.deactivation("judge"), world.why("judge")) == (None, "it waits for train to succeed")
    world.end("train")
    assert world.state("judge") == "admitted"


def test_a_cycle_is_named_until_it_is_broken(world):
    world.submit(after("a", "c"), after("b", "a"), after("c", "b"), after("beyond", "a"), after("self", "self"))
    assert {world.why(each) for each in "abc"} == {"its dependencies form a cycle of a, b, c"}
    assert world.why("beyond") == "it waits for a to succeed"
    assert world.why("self") == "its dependencies form a cycle of self"
    world.patch("a", metadata={"annotations": {AFTER: None}})
    assert (world.state("a"), world.why("c")) == ("admitted", "it waits for b to succeed")
    assert not [key for key in world.workload("a").metadata.annotations if key.startswith("kwota/")]


def test_the_outcome_outlasts_the_dependents_workload():
    world = Pipeline()
    world.submit(job("train"), after("judge", "train"))
    world.end("train")
    world.remove("train")
    world.delete_workload("judge")
    assert world.state("judge") == "admitted"


def test_a_job_that_is_deleted_as_it_succeeds_is_kept_until_its_dependents_have_recorded_that():
    world = Pipeline()
    world.submit(job("train"), after("judge", "train"))
    workload, done = world.workload("train"), {"conditions": [{"type": "Complete", "status": "True"}]}
    deleted = {"deletionTimestamp": world.sim.now.isoformat(), "finalizers": ["foregroundDeletion"]}
    world.cluster.store(patched(world["train"], {"status": done, "metadata": deleted}))
    world.sim.driver.update(replace(workload, metadata=replace(workload.metadata, deletion_timestamp=world.sim.now)))
    world.writes.clear()
    world.restart()
    written = [each.old.job_key for each in world.writes if isinstance(each, UpdateWorkload)]
    assert (written, world.state("judge")) == (["default/judge", "default/train"], "admitted")


def test_pods_and_their_groups_wait_and_are_waited_for(world):
    world.submit(
        pod("fetch"), member("m1"), member("m2", annotations={AFTER: "pod/fetch"}), after("last", "crew", make=pod)
    )
    assert world.gated("m1")
    world.run_pod("fetch", phase="Succeeded")
    assert (world.gated("m1"), world.gated("last")) == (False, True)
    world.run_pod("m1", "m2", phase="Succeeded")
    assert not world.gated("last")


def test_a_pod_group_that_ends_with_a_failed_pod_has_failed(world):
    final = {keys.RETRIABLE_IN_GROUP: "false"}
    world.submit(member("m1", annotations=final), member("m2"), after("judge", "crew"))
    world.run_pod("m1", phase="Failed")
    world.run_pod("m2", phase="Succeeded")
    assert world.deactivation("judge") == "DependencyFailed"


def test_a_stateful_set_waits_and_ends_by_its_deletion(world):
    world.submit(job("train"), serving("StatefulSet", "serve", annotations={AFTER: "train"}))
    world.submit(after("tidy", "statefulset/serve", AFTER_ANY))
    assert world.state("serve") == "pending"
    world.end("train")
    assert (world.state("serve"), world.state("tidy")) == ("admitted", "pending")
    world.delete("serve")
    assert world.state("tidy") == "admitted"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_it_waits_for_the_pods_of_every_group_of_a_set(world, order):
    world.sim.queue("q", cpu=9)
    world.submit(leader_worker_set(replicas=2, size=1), after("tidy", "leaderworkerset/a", AFTER_ANY))
    pods = [group_pod(world["a"], group, 0) for group in order]
    names = [each["metadata"]["name"] for each in pods]
    world.submit(*pods)
    world.run_pod(*names)
    for name in ("a", *names):
        world.delete(name)
    for name in names:
        assert (world.state("tidy"), world.why("tidy")) == (
            "pending",
            "it waits for the pods of leaderworkerset/a to stop",
        )
        world.kill_pod(name)
    assert world.state("tidy") == "admitted"


def upgraded_service(world):
    """It runs on its upgrade cluster `new`, and `tidy` waits for its end."""
    world.sim.queue("q", cpu=9, memory="1Gi")
    world.submit(ray_service(), after("tidy", "a", AFTER_ANY))
    world.submit(cluster_of(world["a"], "old"))
    world.submit(cluster_of(world["a"], "new"))
    world.delete("old")
    assert [world.state(each) for each in ("a", "new", "tidy")] == ["pending", "admitted", "pending"]


def test_it_waits_for_the_pods_of_a_deleted_services_upgrade_cluster(world):
    upgraded_service(world)
    template = world["new"]["spec"]["headGroupSpec"]["template"]["metadata"]
    world.submit(pod("new-head", queue="", **template, ownerReferences=owned_by(world["new"])))
    world.run_pod("new-head")
    for name in ("a", "new"):
        world.delete(name)
        assert (world.state("tidy"), world.why("tidy")) == ("pending", "it waits for the pods of a to stop")
    world.run_pod("new-head", phase="Failed")
    assert world.state("tidy") == "admitted"


def test_a_service_ends_when_its_only_cluster_is_deactivated_but_not_when_that_is_replaced(world):
    upgraded_service(world)
    world.delete("new")
    assert world.why("tidy") == "it waits for a to end"
    world.submit(cluster_of(world["a"], "third"))
    world.submit(cluster_of(world["a"], "fourth", labels={keys.QUEUE: "q", keys.MAX_EXEC_TIME: "30"}))
    world.delete("third")
    assert (world.state("fourth"), world.why("tidy")) == ("admitted", "it waits for a to end")
    world.wait(60)
    assert world.state("tidy") == "admitted"


def test_a_deployment_passes_its_dependencies_on_to_its_pods():
    plain = webhooks.mutate(serving("Deployment", "serve"), None, CONFIG, False)
    held = webhooks.mutate(serving("Deployment", "serve", annotations={AFTER: "train"}), None, CONFIG, False)
    assert held["spec"]["template"]["metadata"]["annotations"][AFTER] == "train"
    freed = webhooks.mutate(patched(held, {"metadata": {"annotations": {AFTER: None}}}), held, CONFIG, False)
    assert freed["spec"] == plain["spec"]


def test_workloads_made_by_hand_wait_and_a_copy_does_not_inherit_the_outcome(world):
    def create(name, annotations):
        made = world.sim.make(name, "q", cpu=4)
        world.sim.driver.create(replace(made, metadata=replace(made.metadata, uid="", annotations=annotations)))
        world.settle()

    create("first", {})
    create("second", {AFTER: "first"})
    create("third", {})
    world.sim.finish("first")
    world.settle()
    assert (world.state("second"), world.state("third")) == ("admitted", "pending")
    world.sim.driver.delete(world.workload("first"))
    create("copy", world.workload("second").metadata.annotations)
    assert world.why("copy") == "it waits for first, which does not exist yet"


@pytest.mark.parametrize(
    ("notes", "problem"),
    [
        ({AFTER: "a b"}, "'a b' must be NAME or KIND/NAME"),
        ({AFTER_ANY: "other/job/a"}, "must be NAME or KIND/NAME"),
        ({AFTER: "jbo/a"}, "Kwota queues no kind 'jbo' (did you mean job?)"),
        ({AFTER: "deployment/a"}, "a deployment never ends"),
        ({AFTER: ",".join(f"j{n}" for n in range(1001))}, "at most 1,000 others"),
        ({AFTER: "a", keys.PREBUILT_WORKLOAD: "w"}, "put it on that Workload"),
        ({"kwota/dependencies": "{}"}, "has an effect only on a Workload"),
    ],
)
def test_bad_dependencies_are_refused(notes, problem):
    assert problem in "; ".join(webhooks.validate(job("j", annotations=notes), None, CONFIG, False))


@pytest.mark.parametrize("seed", range(20))
def test_cycles_are_those_that_brute_force_finds(seed):
    pick, cycles, edges, told = random.Random(seed), Cycles(), {}, {}

    def reached(start):
        found = set(edges.get(start, ()))
        while more := {other for each in found for other in edges.get(each, ())} - found:
            found |= more
        return found

    for _ in range(40):
        uid = pick.choice("abcdefg")
        edges[uid] = pick.sample("abcdefg", pick.choice([0, 1, 1, 2]))
        told |= {each: set(cycles.of(each)) for each in cycles.set_awaited(uid, edges[uid])}
        for each in "abcdefg":
            assert told.get(each, set()) == {other for other in reached(each) if each in reached(other)}
