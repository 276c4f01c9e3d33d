"""The provisioning check, beside the real engine and job life cycle."""

import random

import msgspec
import pytest
from msgspec.structs import replace

from kwota.api.names import subdomain_problem
from kwota.api.provisioning import RequestCondition, RequestStatus
from kwota.api.queues import AdmissionCheck
from kwota.api.reports import Answer, CheckAnswered, JobStopped
from kwota.api.workload import EVICTED
from kwota.checks.provisioning.activity import with_activity
from kwota.checks.provisioning.names import request_name, template_name
from tests.jobs.world import job, member, pod
from tests.support import objects
from tests.support.objects import pod_set
from tests.support.provisioning import (
    CONSUMES,
    Cloud,
    check_spec,
    checked_by,
    provisioning_check,
    provisioning_config,
)
from tests.support.sim import START

KEEPS_REQUESTS = {"feature_gates": {"CleanupProvisioningRequestsOnEviction": False}}


def rewrite_request(cloud, **fields):
    cloud.provisioner.update(replace(cloud.request, **fields))


def leave_as_kueue_would(cloud):
    rewrite_request(cloud, metadata=replace(cloud.request.metadata, annotations={}))


def preempt(cloud, name):
    """For a job that needs no request, and ends at once."""
    cloud.sim.advance(1)
    cloud.run("urgent", pod_set({"cpu": 20}), priority=9)
    cloud.sim.settle(JobStopped(cloud.workload(name).key))
    assert cloud.workload(name).holds(EVICTED)
    cloud.sim.advance(1)
    cloud.sim.delete("Workload", "default/urgent")
    cloud.settle()


# Asking


def test_a_job_starts_on_the_nodes_that_were_provisioned_for_it():
    selector = [{"key": key, "valueFromProvisioningClassDetail": key.title()} for key in ("batch", "rack")]
    cloud = Cloud(parameters={"tier": "gold", "lease": "5"}, podSetUpdates={"nodeSelector": selector})
    cloud.submit(job("a", pods=3, annotations={"provreq.kueue.x-k8s.io/lease": "45", "note": "private"}))
    assert cloud.request.spec.parameters == {"tier": "gold", "lease": "45"}
    [(count, spec)] = cloud.asked_for()
    assert (count, spec["nodeSelector"], spec["tolerations"][0]["key"]) == (3, {"pool": "green"}, "green")

    estimate = RequestCondition(type="Provisioned", status="False", message="in ten minutes")
    rewrite_request(cloud, status=RequestStatus(conditions=(estimate,), provisioning_class_details={"Batch": "b7"}))
    cloud.settle()
    assert (cloud.state("a"), cloud.check("a").message) == ("pending", "in ten minutes")

    cloud.autoscaler_says("Provisioned")
    template = cloud["a"]["spec"]["template"]
    assert template["spec"]["nodeSelector"] == {"pool": "green", "batch": "b7"}
    assert template["metadata"]["annotations"][CONSUMES] == cloud.request.metadata.name
    cloud.patch("a", status={"conditions": [{"type": "Complete", "status": "True"}]})
    assert (cloud.requests, cloud.provisioner.templates) == ([], {})


def test_templates_exist_before_their_request_and_then_belong_to_it():
    cloud = Cloud()
    cloud.run("a", pod_set({"cpu": 1}, name="x"), pod_set({"cpu": 2}, name="y"))
    assert [each["metadata"]["name"] for each in cloud.provisioner.created] == [
        "ppt-a-nodes-1-x",
        "ppt-a-nodes-1-y",
        "a-nodes-1",
    ]
    assert {each.metadata.controller.uid for each in cloud.provisioner.templates.values()} == {
        cloud.request.metadata.uid
    }


@pytest.mark.parametrize("writes", [1, 2, 3, 4])
def test_a_crash_between_any_two_writes_makes_nothing_twice(writes, monkeypatch):
    cloud, made = Cloud(), []
    carry_out = cloud.provisioner.carry_out

    def die_when_due(write):
        if len(made) == writes:
            raise InterruptedError
        made.append(carry_out(write))

    monkeypatch.setattr(cloud.provisioner, "carry_out", die_when_due)
    with pytest.raises(InterruptedError):
        cloud.run("a", pod_set({"cpu": 1}, name="x"), pod_set({"cpu": 2}, name="y"))
    monkeypatch.undo()
    cloud.restart()
    assert len(cloud.provisioner.created) == 3
    assert {each.metadata.controller.kind for each in cloud.provisioner.templates.values()} == {"ProvisioningRequest"}


def test_only_pod_sets_with_pods_and_a_managed_resource_are_asked_for():
    cloud = Cloud(managedResources=["gpu"])
    cloud.run("plain")
    cloud.run("empty", pod_set({"gpu": 1}, 0))
    assert [(cloud.state(name), cloud.check(name).pod_set_updates) for name in ("plain", "empty")] == [
        ("admitted", ())
    ] * 2
    assert cloud.requests == []
    by_limit = pod_set({}, 2, {"containers": [{"name": "main", "resources": {"limits": {"gpu": 3}}}]}, name="limited")
    cloud.run("mixed", pod_set({"cpu": 1}, name="driver"), pod_set({"gpu": 1}, 0, name="none"), by_limit)
    [(count, spec)] = cloud.asked_for()
    assert (count, spec["containers"][0]["resources"]["requests"]) == (2, {"gpu": 3})


def test_a_partly_admitted_job_asks_for_the_pods_that_it_got():
    cloud = Cloud()
    cloud.run("a", pod_set({"cpu": 4}, 8, minCount=2))
    assert cloud.asked_for()[0][0] == 5


@pytest.mark.parametrize(
    ("policy", "counts"),
    [(None, [1, 2, 3, 4]), ("IdenticalPodTemplates", [3, 3, 4]), ("IdenticalWorkloadSchedulingRequirements", [6, 4])],
)
def test_like_pod_sets_are_merged_and_all_of_them_consume_the_request(policy, counts):
    cloud = Cloud(podSetMergePolicy=policy)
    cloud.run(
        "a",
        pod_set({"cpu": 1}, 1, name="one"),
        pod_set({"cpu": "1000m"}, 2, name="respelt"),
        pod_set({"cpu": 1}, 3, {"serviceAccountName": "other"}, name="alike"),
        pod_set({"cpu": 2}, 4, name="larger"),
    )
    assert [count for count, _ in cloud.asked_for()] == counts
    cloud.autoscaler_says("Provisioned")
    assert {each.name for each in cloud.check("a").pod_set_updates} == {"one", "respelt", "alike", "larger"}


def test_pod_sets_on_different_flavors_are_not_merged():
    cloud = Cloud(podSetMergePolicy="IdenticalPodTemplates")
    cloud.apply(objects.flavor("spot", nodeLabels={"pool": "spot"}))
    cloud.sim.queue("q", {"default": {"cpu": 2}, "spot": {"cpu": 2}}, spec=checked_by("nodes"))
    cloud.run("a", pod_set({"cpu": 2}, name="x"), pod_set({"cpu": 2}, name="y"))
    assert [spec["nodeSelector"]["pool"] for _, spec in cloud.asked_for()] == ["green", "spot"]


def test_names_are_valid_and_distinct_at_any_length():
    pick, cloud = random.Random(0), Cloud()
    cloud.run("a")
    for _ in range(100):
        name = ".".join("x" * pick.randint(1, 3) for _ in range(130))[: pick.randint(230, 253)].rstrip(".")
        workload = replace(cloud.workload("a"), metadata=replace(cloud.workload("a").metadata, name=name))
        requests = [request_name(workload, replace(cloud.check("a"), retry_count=count)) for count in range(2)]
        names = {*requests, *(template_name(request, pod_set) for request in requests for pod_set in "xy")}
        assert len(names) == 6
        assert not any(map(subdomain_problem, names))


@pytest.mark.parametrize("docs", [[pod("a")], [member("a"), member("b")]], ids=["pod", "group"])
def test_what_provisioning_adds_to_a_pod_is_no_reason_to_delete_it(docs):
    cloud = Cloud(podSetUpdates={"nodeSelector": [{"key": "batch", "valueFromProvisioningClassDetail": "Batch"}]})
    cloud.submit(*docs)
    rewrite_request(cloud, status=RequestStatus(provisioning_class_details={"Batch": "b7"}))
    cloud.autoscaler_says("Provisioned")
    cloud.run_pod("a")
    cloud.restart()
    assert (cloud.state("a"), cloud["a"]["spec"]["nodeSelector"]["batch"]) == ("admitted", "b7")
    assert "deletionTimestamp" not in cloud["a"]["metadata"]


# Setbacks


@pytest.mark.parametrize("setback", ["Failed", "BookingExpired"])
def test_each_setback_doubles_the_wait_up_to_its_cap_until_the_job_is_deactivated(setback):
    cloud = Cloud(retryStrategy={"backoffLimitCount": 3, "backoffBaseSeconds": 10, "backoffMaxSeconds": 25})
    cloud.run("a")
    for attempt, wait in enumerate([10, 20, 25], 1):
        assert cloud.requests == [f"a-nodes-{attempt}"]
        cloud.autoscaler_says(setback, message="sold out")
        assert "sold out" in cloud.workload("a").condition(EVICTED).message
        cloud.advance(wait - 1)
        cloud.restart()
        assert (cloud.requests, cloud.workload("a").status.admission) == ([], None)
        cloud.advance(1)
    cloud.autoscaler_says(setback)
    assert (cloud.workload("a").condition(EVICTED).reason, cloud.requests) == ("DeactivatedDueToAdmissionCheck", [])
    cloud.edit_workload("a", "spec", active=True)
    assert cloud.requests == ["a-nodes-1"]


def test_a_check_on_one_flavor_keeps_count_of_its_retries():
    cloud = Cloud(retryStrategy={"backoffLimitCount": 1, "backoffBaseSeconds": 0})
    cloud.apply(objects.flavor("spot"))
    cloud.sim.queue("q", {"default": {"cpu": 2}, "spot": {"cpu": 2}}, spec=checked_by(nodes=["default"]))
    cloud.run("a")
    cloud.autoscaler_says("Failed")
    cloud.autoscaler_says("Failed")
    assert not cloud.workload("a").spec.active


def test_a_booking_matters_only_until_the_job_starts():
    cloud = Cloud("budget", retryStrategy={"backoffBaseSeconds": 0})
    cloud.run("a")
    cloud.autoscaler_says("Provisioned")
    cloud.autoscaler_says("BookingExpired")
    assert cloud.requests == ["a-nodes-2"]
    cloud.autoscaler_says("Provisioned")
    cloud.sim.answer("a", budget="Ready")
    cloud.autoscaler_says("BookingExpired")
    assert (cloud.state("a"), cloud.requests) == ("admitted", ["a-nodes-2"])


def test_an_answer_that_admission_has_overtaken_evicts_nobody():
    cloud = Cloud()
    cloud.run("a")
    cloud.autoscaler_says("Provisioned")
    late = CheckAnswered("default/a", "nodes", Answer("Retry", "expired"), seen_state="Ready", seen_admitted=False)
    assert cloud.sim.settle(late) == []


def test_revoked_capacity_deactivates_a_running_job():
    cloud = Cloud()
    cloud.submit(job("a"))
    cloud.autoscaler_says("Provisioned")
    cloud.autoscaler_says("CapacityRevoked", message="lease over")
    assert (cloud["a"]["spec"]["suspend"], cloud.workload("a").spec.active, cloud.requests) == (True, False, [])
    assert "lease over" in cloud.workload("a").condition(EVICTED).message


# Which request counts


@pytest.mark.parametrize("by_kueue", [False, True])
@pytest.mark.parametrize("is_behind", [False, True])
def test_a_preempted_job_is_provisioned_anew_even_if_its_eviction_went_unseen(is_behind, by_kueue):
    cloud = Cloud(managedResources=["gpu"])
    cloud.run("a", pod_set({"cpu": 1, "gpu": 1}))
    if by_kueue:
        leave_as_kueue_would(cloud)
    cloud.autoscaler_says("Provisioned")
    cloud.is_behind = is_behind
    preempt(cloud, "a")
    cloud.is_behind = False
    cloud.settle()
    assert (cloud.state("a"), cloud.request.holds("Provisioned")) == ("pending", False)


@pytest.mark.parametrize(("since", "state"), [([], "admitted"), (["BookingExpired"], "pending")])
def test_without_clean_up_a_request_that_still_stands_is_used_again(since, state):
    cloud = Cloud(config=KEEPS_REQUESTS, managedResources=["gpu"])
    cloud.run("a", pod_set({"cpu": 1, "gpu": 1}))
    cloud.autoscaler_says("Provisioned")
    cloud.autoscaler_says(*since)
    preempt(cloud, "a")
    assert (cloud.state("a"), cloud.requests) == (state, ["a-nodes-1"])


@pytest.mark.parametrize(("quota", "is_kept"), [(4, True), (2, False)])
def test_a_request_outlasts_a_stopped_queue_if_the_job_comes_back_at_the_same_size(quota, is_kept):
    cloud = Cloud()
    cloud.run("a", pod_set({"cpu": 1}, 4, minCount=1))
    first = cloud.request
    for policy in ("Hold", "None"):
        cloud.sim.queue("q", cpu=quota, spec=checked_by("nodes") | {"stopPolicy": policy})
        cloud.settle()
        assert len(cloud.requests) == 1
    assert (cloud.request is first, cloud.asked_for()[0][0]) == (is_kept, quota)


@pytest.mark.parametrize("by_kueue", [False, True])
def test_an_open_request_follows_its_config_and_no_other_change(by_kueue):
    cloud = Cloud(parameters={"tier": "gold"})
    cloud.run("a", annotations={"provreq.kueue.x-k8s.io/tier": "lead"})
    if by_kueue:
        leave_as_kueue_would(cloud)
    first = cloud.request
    cloud.restart()
    cloud.edit_workload("a", "spec", priority=3)
    cloud.apply(provisioning_config(parameters={"tier": "gold"}, retryStrategy={"backoffLimitCount": 9}))
    assert cloud.request is first
    cloud.apply(provisioning_config(provisioningClassName="quick"))
    assert cloud.request.spec.provisioning_class_name == "quick"
    cloud.apply(provisioning_check(config="missing"))
    assert (cloud.requests, cloud.check("a").message) == ([], "the check is not active")


def test_no_edit_to_the_settings_takes_the_request_of_a_running_job():
    cloud = Cloud()
    cloud.run("a")
    cloud.autoscaler_says("Provisioned")
    first = cloud.request
    cloud.apply(provisioning_config(provisioningClassName="quick"))
    cloud.apply(provisioning_check(config="missing"))
    cloud.sim.queue("q", cpu=20)
    cloud.settle()
    assert (cloud.state("a"), cloud.request) == ("admitted", first)


def test_a_request_that_is_deleted_before_the_start_is_made_again():
    cloud = Cloud("budget")
    cloud.run("a")
    cloud.autoscaler_says("Provisioned")
    cloud.provisioner.delete(cloud.request)
    cloud.settle()
    assert (cloud.sim.answer("a", budget="Ready"), cloud.requests) == ([], ["a-nodes-1"])


def test_a_ready_that_is_stored_after_its_request_was_replaced_is_withdrawn():
    cloud = Cloud("budget")
    cloud.run("a")
    cloud.autoscaler_says("Provisioned")
    rewrite_request(cloud, metadata=replace(cloud.request.metadata, uid="another"), status=RequestStatus())
    cloud.settle()
    assert (cloud.check("a").state, cloud.sim.answer("a", budget="Ready")) == ("Pending", [])
    cloud.autoscaler_says("Provisioned")
    assert cloud.state("a") == "admitted"


def test_a_running_job_gets_no_new_request():
    cloud = Cloud()
    cloud.run("a")
    cloud.autoscaler_says("Provisioned")
    cloud.provisioner.delete(cloud.request)
    cloud.apply(provisioning_check("more"))
    cloud.sim.queue("q", cpu=20, spec=checked_by("nodes", "more"))
    cloud.settle()
    assert (cloud.state("a"), cloud.requests) == ("admitted", [])


def test_what_an_earlier_workload_of_the_same_name_left_is_replaced():
    cloud = Cloud()
    cloud.run("a")
    cloud.autoscaler_says("Provisioned")
    cloud.run("a", uid="another")  # the garbage collector has yet to notice
    assert (cloud.state("a"), cloud.request.metadata.controller.uid) == ("pending", "another")


# Being active


@pytest.mark.parametrize(
    ("spec", "has_crd", "expected"),
    [
        (check_spec("how"), True, ("True", "Active")),
        (check_spec("how"), False, ("False", "AutoscalerMissing")),
        (check_spec("missing"), True, ("False", "BadParametersRef")),
        (check_spec("how") | {"parameters": None}, True, ("False", "BadParametersRef")),
    ],
)
def test_a_check_is_active_only_with_its_config_and_the_autoscalers_crd(spec, has_crd, expected):
    configs = {"how": provisioning_config()}
    check = with_activity(objects.build(AdmissionCheck, "nodes", spec=spec), configs, has_crd, START)
    assert [(each.status, each.reason) for each in check.status.conditions] == [expected]
    assert with_activity(check, configs, has_crd, START) is check


def test_a_request_with_null_for_its_details_can_be_read():
    stored = {"conditions": [{"type": "Provisioned", "status": "True"}], "provisioningClassDetails": None}
    provisioned = RequestCondition(type="Provisioned", status="True")
    assert msgspec.convert(stored, RequestStatus) == RequestStatus(conditions=(provisioned,))
