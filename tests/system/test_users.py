"""A tenant with the batch-user role cannot pass a job off as somebody else's.

Kubernetes' controllers each have their own account here, and Kwota has only the rights that it is installed with.
"""

import contextlib
import json
import time

import pytest

from kwota.api import keys
from kwota.api.config import Configuration, Integrations
from kwota.api.unstructured import annotations_of, patched
from kwota.api.users import USER
from kwota.install.roles import CONTROLLER, controller_roles, people_roles
from kwota.kube.client import Client
from kwota.kube.errors import ApiError
from kwota.kube.resources import EVENTS, JOBS, LOCAL_QUEUES, PODS, WORKLOADS, Resource
from kwota.webhooks.kinds import CRON_JOBS, job_kinds
from tests.jobs import world
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually
from tests.support.transcripts import ROOT
from tests.webhooks.test_hooks import local_queue, workload

FRAMEWORKS = ("batch/job", "pod", "deployment", "statefulset")
DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS = (
    Resource("apps/v1", kind, f"{kind.lower()}s") for kind in ("Deployment", "ReplicaSet", "StatefulSet")
)
RESOURCES = {each.kind: each for each in (JOBS, PODS, CRON_JOBS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, WORKLOADS)}
TENANTS = ("ann", "bob", "gateway")
ANNS = {USER: "ann"}


class Plane(ControlPlane):
    def _launch(self, program, flags):
        if program == "kube-apiserver":
            with flags["token-auth-file"].open("a") as tokens:
                tokens.writelines(f"{self.token}-{name},{name},{name},tenants\n" for name in TENANTS)
        if program == "kube-controller-manager":
            flags = flags | {
                "use-service-account-credentials": "true",
                "controllers": f"{flags['controllers']},cronjob",
            }
        return super()._launch(program, flags)

    def apply(self, *docs, user=None, verb="apply"):
        """Returns the warnings."""
        token = [f"--token={self.token}-{user}"] if user else []
        return self.kubectl(verb, *token, "--validate=false", "-f", "-", stdin="\n".join(map(json.dumps, docs))).stderr


def binding(role, kind, name):
    meta, subject = {"name": f"{name}-{role}"}, {"kind": kind, "name": name}
    body = {"metadata": meta, "subjects": [subject], "roleRef": {"kind": "ClusterRole", "name": role}}
    return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", **body}


def cron_job(name, queue="q", **fields):
    template = world.job("", queue=queue, annotations=ANNS)
    spec = {"schedule": "* * * * *", "jobTemplate": {"metadata": template["metadata"], "spec": template["spec"]}}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": world.metadata(name, "", **fields), "spec": spec}


def with_labelled_template(doc):
    return patched(doc, {"spec": {"template": {"metadata": {"labels": {keys.QUEUE: "q"}, "annotations": ANNS}}}})


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Tenants may also make pods and Workloads, which takes more than the batch-user role."""
    config = Configuration(integrations=Integrations(frameworks=FRAMEWORKS))
    rules = [{"apiGroups": [keys.GROUP], "resources": ["workloads"], "verbs": ["create", "patch"]}]
    by_hand = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "by-hand"}}
    with Plane(tmp_path_factory.mktemp("users")) as plane:
        plane.kubectl("create", "namespace", config.namespace)
        plane.kubectl("create", "serviceaccount", "-n", config.namespace, CONTROLLER)
        secret = config.internal_cert_management.webhook_secret_name
        plane.kubectl("create", "secret", "generic", "-n", config.namespace, secret)
        plane.apply(
            *people_roles(),
            *controller_roles(config, job_kinds(config)),
            by_hand | {"rules": rules},
            *(binding(role, "Group", "tenants") for role in ("kueue-batch-user-role", "edit", "by-hand")),
            binding("kwota-submit-for-others", "User", "gateway"),
            world.job("from-before", annotations=ANNS, spec={"suspend": True}),
            patched(cron_job("cron-from-before", annotations=ANNS), {"spec": {"suspend": True}}),
            verb="create",
        )
        time.sleep(1)  # timestamps are in whole seconds
        yield plane


@pytest.fixture(scope="module")
def controller(plane):
    token = plane.kubectl("create", "token", "-n", "kueue-system", CONTROLLER).stdout.strip()
    kubeconfig = plane.write_kubeconfig("controller", user={"token": token})
    with Controller(plane, {"integrations": {"frameworks": FRAMEWORKS}}, kubeconfig=kubeconfig) as controller:
        yield controller


class Tenant:
    def __init__(self, client):
        self.client = client

    async def create(self, doc, namespace="default", **query):
        answer = await self.client.request("POST", RESOURCES[doc["kind"]].path(namespace), doc, query=query)
        return json.loads(answer)

    async def try_out(self, doc):
        return await self.create(doc, dryRun="All")

    async def patch(self, kind, name, **patch):
        return json.loads(await self.client.merge(RESOURCES[kind].path("default", name), patch))

    async def charged(self, prefix, namespace="default"):
        """The users of the Workloads whose names begin so."""

        async def users():
            found = (await self.client.get(WORKLOADS.path(namespace), dict))["items"]
            return {user_of(each) for each in found if each["metadata"]["name"].startswith(prefix)}

        return await eventually(users)


def user_of(doc):
    return annotations_of(doc).get(USER)


@pytest.fixture
async def tenants(plane, controller):
    async with contextlib.AsyncExitStack() as stack:
        files = [plane.write_kubeconfig(name, user={"token": f"{plane.token}-{name}"}) for name in TENANTS]
        tenants = [Tenant(await stack.enter_async_context(Client.connect(each))) for each in files]

        async def is_in_force():
            return user_of(await tenants[0].try_out(world.pod("probe")))

        await eventually(is_in_force)
        yield tenants


@pytest.fixture
async def admin(plane):
    async with Client.connect(plane.kubeconfig) as client:
        yield client


async def run_now(admin, name, namespace="default"):
    """Its controller then makes up for a minute that it seems to have missed."""
    await admin.merge(CRON_JOBS.path(namespace, name, "status"), {"status": {"lastScheduleTime": long_ago()}})
    await admin.merge(CRON_JOBS.path(namespace, name), {"spec": {"suspend": False}})


def long_ago():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 120))


async def test_no_annotation_on_a_job_its_template_or_a_copy_chooses_the_user(plane, tenants):
    ann, bob, _ = tenants
    original = await ann.create(world.job("original"))
    assert user_of(original) == "ann"
    copy = world.job("copy", annotations=annotations_of(original), pod_meta={"annotations": ANNS})
    assert "'ann' is ignored, since you may not submit jobs for that user" in plane.apply(copy, user="bob")
    assert "since it cannot be changed" in plane.apply(copy, user="bob")
    assert (await ann.charged("job-original"), await bob.charged("job-copy")) == ({"ann"}, {"bob"})


async def test_no_later_edit_changes_it_and_a_manifest_without_it_still_applies(plane, tenants):
    _, bob, gateway = tenants
    await bob.create(world.job("edited"))
    for editor, value in ((bob, "ann"), (bob, None), (gateway, "ann")):
        assert user_of(await editor.patch("Job", "edited", metadata={"annotations": {USER: value}})) == "bob"
    manifests = world.serving("Deployment", "replaced", replicas=0), cron_job("replaced")
    templates = [(await bob.create(doc))["spec"] for doc in manifests]
    assert plane.apply(*manifests, user="ann", verb="replace") == ""
    for doc, spec in zip(manifests, templates, strict=True):
        stored = await bob.patch(doc["kind"], "replaced")
        assert (user_of(stored), stored["spec"]) == ("bob", spec)


async def test_a_job_that_is_queued_later_belongs_to_whoever_queues_it(tenants):
    _, bob, _ = tenants
    assert user_of(await bob.create(world.job("later", queue="", spec={"suspend": True}))) is None
    await bob.patch("Job", "later", metadata={"labels": {keys.QUEUE: "q"}, "annotations": ANNS})
    assert await bob.charged("job-later") == {"bob"}


async def test_a_job_cannot_name_its_user_ahead_of_being_queued(tenants):
    _, bob, _ = tenants
    assert user_of(await bob.create(world.job("ahead", queue="", annotations=ANNS, spec={"suspend": True}))) == "bob"


async def test_a_queue_name_of_no_effect_does_not_get_a_job_into_the_shared_account(tenants):
    _, bob, _ = tenants
    decoy = {"spec": {"jobTemplate": {"metadata": {"annotations": {keys.QUEUE: "q"}}}}}
    assert user_of(await bob.create(patched(cron_job("decoy", queue=""), decoy))) is None
    queued = await bob.patch("CronJob", "decoy", spec={"jobTemplate": {"metadata": {"labels": {keys.QUEUE: "q"}}}})
    assert user_of(queued) == "bob"


async def test_a_job_cannot_take_over_anothers_workload_by_calling_it_prebuilt(tenants, admin):
    ann, bob, _ = tenants
    await ann.create(patched(world.member("solo", size=1), {"metadata": {"labels": {keys.GROUP_NAME: "soloist"}}}))
    assert await ann.charged("soloist") == {"ann"}
    await bob.create(world.job("squatter", labels={keys.PREBUILT_WORKLOAD: "soloist"}))

    async def is_turned_away():
        events = (await admin.get(EVENTS.path("default"), dict))["items"]
        return "WorkloadNameConflict" in {e["reason"] for e in events if e["regarding"]["name"] == "squatter"}

    await eventually(is_turned_away)
    assert [each["name"] for each in (await ann.patch("Workload", "soloist"))["metadata"]["ownerReferences"]] == [
        "solo"
    ]


async def test_what_is_made_by_hand_belongs_to_its_maker(tenants):
    ann, bob, _ = tenants
    assert user_of(await bob.create(workload("by-hand", annotations=ANNS))) == "bob"
    assert user_of(await bob.patch("Workload", "by-hand", metadata={"annotations": ANNS})) == "bob"
    await bob.create(world.pod("plain", annotations=ANNS))
    gates = {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
    await bob.create(world.pod("gated", queue="", labels={keys.MANAGED: "true"}, annotations=ANNS, spec=gates))
    assert await bob.charged("pod-plain") == await bob.charged("pod-gated") == {"bob"}
    await ann.create(world.member("hers"))
    await bob.create(world.member("his", cpu=99))
    assert await bob.charged("crew") == {None}


async def test_a_reference_to_anothers_object_gives_neither_her_name_nor_her_quota(tenants):
    ann, bob, _ = tenants
    hers = [await ann.create(doc) for doc in (world.job("host"), world.pod("host"), cron_job("host"))]
    started = {keys.POD_SET: "main"}
    for owner in hers:
        job = await bob.try_out(world.job("guest", ownerReferences=world.owned_by(owner)))
        pod = await bob.try_out(world.pod("guest", labels=started, ownerReferences=world.owned_by(owner)))
        assert (user_of(job), user_of(pod), job["spec"]["suspend"]) == ("bob", "bob", True)
        assert {"name": keys.ADMISSION_GATE} in pod["spec"]["schedulingGates"]
    await bob.create(world.job("guest"))
    adopted = await bob.patch("Job", "guest", metadata={"ownerReferences": world.owned_by(hers[0])})
    assert "controller" not in adopted["metadata"]["ownerReferences"][0]


async def test_what_an_owner_makes_belongs_to_the_owners_user(tenants, admin):
    _, bob, _ = tenants
    await bob.create(cron_job("nightly"))
    await run_now(admin, "nightly")
    deployment = await bob.create(world.serving("Deployment", "web", 1, annotations=ANNS))
    assert USER not in annotations_of(deployment["spec"]["template"])
    await bob.create(world.serving("StatefulSet", "db", 1))
    await bob.create(with_labelled_template(world.serving("Deployment", "unqueued", 1, queue="")))
    await bob.create(with_labelled_template(world.serving("ReplicaSet", "bare", 1, queue="")))
    await bob.create(with_labelled_template(world.job("parent", queue="", labels={"not": "those-of-its-template"})))
    for prefix in ("job-nightly", "pod-web", "statefulset-db", "pod-unqueued", "pod-bare", "pod-parent"):
        assert await bob.charged(prefix) == {"bob"}, prefix


async def test_so_it_does_where_a_default_queue_claims_it(plane, tenants, admin):
    _, bob, _ = tenants
    plane.kubectl("create", "namespace", "claimed")
    await admin.create(LOCAL_QUEUES.path("claimed"), local_queue("default"))

    async def is_claimed():
        return user_of(await bob.create(cron_job("probe", queue=""), "claimed", dryRun="All"))

    await eventually(is_claimed)
    await bob.create(cron_job("hourly", queue=""), "claimed")
    await run_now(admin, "hourly", "claimed")
    assert await bob.charged("job-hourly", "claimed") == {"bob"}


async def test_a_gateway_names_the_user_that_it_acts_for(tenants):
    _, _, gateway = tenants
    await gateway.create(world.pod("notebook", annotations=ANNS))
    assert await gateway.charged("pod-notebook") == {"ann"}
    assert user_of(await gateway.try_out(world.job("own"))) == "gateway"


async def test_the_right_of_the_example_holds_in_its_namespace_and_a_role_can_list_the_users(plane, tenants):
    plane.kubectl("create", "namespace", "vision")
    plane.kubectl("apply", "-f", ROOT / "examples/gateway.yaml")
    airflow, bob = "system:serviceaccount:airflow:airflow", tenants[1]
    rule = {"apiGroups": ["policy.kwota"], "resources": ["users"], "verbs": ["submit-for"], "resourceNames": ["cy"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "for-cy"}}
    plane.apply(role | {"rules": [rule]}, binding("for-cy", "User", "bob"))
    plane.apply(binding("kueue-batch-user-role", "User", airflow))

    def user_in(namespace):
        flags = f"--as={airflow}", "-n", namespace, "--dry-run=server", "-o", "json", "-f", "-"
        sent = json.dumps(world.job("task", annotations=ANNS))
        return user_of(json.loads(plane.kubectl("create", *flags, stdin=sent).stdout))

    assert (user_in("vision"), user_in("default")) == ("ann", airflow)
    named = [await bob.try_out(world.job("task", annotations={USER: name})) for name in ("cy", "ann")]
    assert list(map(user_of, named)) == ["cy", "bob"]


async def test_what_is_older_than_the_webhooks_has_no_user(tenants, admin):
    _, bob, _ = tenants
    await run_now(admin, "cron-from-before")
    assert await bob.charged("job-from-before") == await bob.charged("job-cron-from-before") == {None}


async def test_while_kwota_is_down_only_what_bears_on_a_user_is_refused_and_users_outlast_it(
    plane, tenants, controller
):
    _, bob, _ = tenants
    await bob.create(world.job("lasting", labels={keys.PRIORITY_CLASS: "to-come"}))
    controller.stop()
    for doc in (
        cron_job("other", queue=""),
        world.serving("ReplicaSet", "other", queue=""),
        world.pod("other", queue=""),
    ):
        await bob.create(doc)
        await bob.patch(doc["kind"], "other", metadata={"annotations": {"example.com/note": "fine"}})
        with pytest.raises(ApiError, match="failed calling webhook"):
            await bob.patch(doc["kind"], "other", metadata={"annotations": ANNS})
    for doc in (cron_job("queued"), world.job("forged", queue="", annotations=ANNS)):
        with pytest.raises(ApiError, match="failed calling webhook"):
            await bob.try_out(doc)
    controller.start()
    controller.ready()
    priority = {"apiVersion": WORKLOADS.api_version, "kind": "WorkloadPriorityClass", "value": 1}
    plane.apply(priority | {"metadata": {"name": "to-come"}})
    assert await bob.charged("job-lasting") == {"bob"}
