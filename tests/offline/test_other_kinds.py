"""`simulate` plays the manifests of every kind of job."""

import json
from pathlib import Path

import pytest

import kwota
from kwota.api import keys
from kwota.api.unstructured import patched
from kwota.jobs.catalogue import KINDS
from kwota.offline.setup import build_setup, read_files
from kwota.offline.simulate.study import Study
from kwota.offline.traces.request import TraceRequest
from tests.jobs import test_frameworks, world, wrapped
from tests.offline.test_budgets import ours as of_kwota
from tests.offline.test_simulate import story
from tests.support import offline
from tests.support.offline import configuration, job, node, ours, queue, save

EXAMPLES = Path(__file__).parents[2] / "examples"
JOB_SET, GROUPS = test_frameworks.JOB_SET, wrapped.leader_worker_set(replicas=2)
RUNTIME = {
    "apiVersion": "trainer.kubeflow.org/v1alpha1",
    "kind": "ClusterTrainingRuntime",
    "metadata": {"name": "torch"},
    "spec": wrapped.runtime_spec(),
}
# Each with the CPUs of all its pods.
ONE_WORKLOAD = [
    *((doc, sum(counts.values())) for doc, counts, *_ in test_frameworks.CASES if doc["kind"] != "RayJob"),
    (test_frameworks.ray_job(), 3.5),
    (wrapped.ray_service(), 2),
    (wrapped.train_job(trainer={"numNodes": 3}), 4),
    (wrapped.app_wrapper(world.job("inner", pods=2, queue=None)), 2),
    (wrapped.spark(driver={"cores": 1}, executor={"instances": 2, "cores": 2}), 5),
    (world.serving("StatefulSet", "a", replicas=3), 3),
    (world.pod("a", cpu=2), 2),
]


def timed(doc, name="a", labels=None, **timing):
    notes = {f"kwota/{key.replace('_', '-')}": value for key, value in timing.items()}
    return patched(doc, {"metadata": {"name": name, "annotations": notes, "labels": labels or {}}})


def quota(cpu=7, **spec):
    return queue("q", {"default": {"cpu": cpu, "memory": "1Ti"}}, **spec)


def policy(**spec):
    return of_kwota("QueuePolicy", **spec) | {"metadata": {"name": "q"}}


@pytest.fixture
def simulate(tmp_path):
    return lambda *docs: kwota.simulate(save(tmp_path / "in.yaml", *json.loads(json.dumps(docs))))


def test_no_kind_is_missing_here():
    tested = {doc["kind"] for doc, _ in ONE_WORKLOAD} | {"Job", "Deployment", "LeaderWorkerSet"}
    assert tested == {kind.kind for kind in KINDS}


@pytest.mark.parametrize(("doc", "cpus"), ONE_WORKLOAD, ids=[doc["kind"] for doc, _ in ONE_WORKLOAD])
def test_a_job_holds_quota_for_all_its_pods_and_can_be_awaited(simulate, doc, cpus):
    follower = job("next", queue="q", duration="0s", after=f"{doc['kind'].lower()}/a")
    doc = timed(doc, submit_at="1m", ready_after="10m", duration="50m")
    result = simulate(*quota(), RUNTIME, follower, doc, node("big", cpu=8, memory="1Ti"))
    assert story(result) == {"a": ("finished", 60, 3660, 0), "next": ("finished", 3660, 3660, 0)}
    assert (result.queues["q"].resources["cpu"].used_hours, result.notes) == (cpus, [])


def test_jobs_of_all_kinds_arrive_in_file_order(simulate):
    plain = job("b", queue="q", requests={"cpu": 7}, duration="1s")
    result = simulate(*quota(), timed(JOB_SET, "c", duration="1s"), plain, timed(JOB_SET, "a", duration="1s"))
    assert [(each.name, each.started) for each in result.jobs] == [("c", 0), ("b", 1), ("a", 2)]


def test_each_leader_group_is_a_job_and_the_set_ends_with_the_last(simulate):
    last = job("z", queue="q", duration="1s", after="a")
    docs = job("first", queue="q", duration="5s"), timed(GROUPS, duration="10s", after="first"), last
    starts = {each.name: each.started for each in simulate(*quota(3), *docs).jobs}
    assert starts == {"first": 0, "a-0": 5, "a-1": 15, "z": 25}


def test_a_deployment_is_its_pods_and_a_pod_group_is_one_job(simulate):
    crew = [timed(world.member("m"), name, duration="5s") for name in "ab"]
    web = timed(world.serving("Deployment", "web"), "web", duration="1s", after="crew")
    assert {each.name: each.started for each in simulate(*quota(), *crew, web).jobs} == {
        "crew": 0,
        "web-1": 5,
        "web-2": 5,
    }


def test_a_kind_tells_two_jobs_of_one_name_apart(simulate):
    twins = timed(JOB_SET, duration="5s"), timed(wrapped.ray_service(), duration="9s")
    waiters = [job(kind, queue="q", duration="1s", after=f"{kind}/a") for kind in ("jobset", "rayservice")]
    assert [each.started for each in simulate(*quota(20), *twins, *waiters).jobs] == [0, 0, 5, 9]


def test_a_time_limit_stops_it_and_fails_its_dependents(simulate):
    late = timed(JOB_SET, labels={keys.MAX_EXEC_TIME: "30"}, duration="1h")
    result = simulate(*quota(), late, timed(JOB_SET, "b", duration="1s", after="a"))
    assert story(result) == {"a": ("deactivated", 0, None, 1), "b": ("deactivated", None, None, 0)}
    assert result.end == 30


def test_priority_preempts_a_service(simulate):
    urgent = timed(JOB_SET, "b", {keys.PRIORITY_CLASS: "high"}, submit_at="5s", duration="5s")
    objects = *quota(preemption={"withinClusterQueue": "LowerPriority"}), ours("WorkloadPriorityClass", "high", value=9)
    result = simulate(*objects, wrapped.ray_service(), urgent)
    assert story(result) == {"a": ("running", 0, None, 1), "b": ("finished", 5, 10, 0)}


def test_the_user_counts_for_a_limit(simulate):
    jobs = [timed(JOB_SET, name, duration="5s", user=user) for name, user in zip("abc", "uuv", strict=True)]
    result = simulate(*quota(99), policy(limits=[{"per": "User", "jobs": 1}]), *jobs)
    assert [each.started for each in result.jobs] == [0, 5, 0]


@pytest.mark.parametrize(
    "doc", [GROUPS, wrapped.ray_service(), *(world.serving(kind, "a") for kind in ("StatefulSet", "Deployment"))]
)
def test_a_service_without_a_duration_runs_to_the_end_whatever_the_default_limit(simulate, doc):
    rules = policy(runTime={"default": "1m"}, budgets=[{"per": "User", "resource": "cpu", "period": "Day", "hours": 9}])
    *served, big = simulate(*quota(), rules, doc, timed(JOB_SET, "big", duration="1s")).jobs
    assert {(each.state, each.evictions, each.reason) for each in served} == {
        ("running", 0, "Nothing says when it ends")
    }
    assert big.state == "pending"


@pytest.mark.parametrize(
    ("docs", "why"),
    [
        ([JOB_SET], "without kwota/duration"),
        (
            [wrapped.make("workload.codeflare.dev/v1beta2", "AppWrapper", "a", {"queue": None})],
            "without kwota/duration",
        ),
        ([wrapped.make("workload.codeflare.dev/v1beta1", "AppWrapper", "a", {"queue": None})], "does not queue"),
        ([wrapped.app_wrapper(queue=None) | {"spec": 3}], "without kwota/duration"),
        ([world.pod("a")], "without kwota/duration"),
        ([world.serving("Deployment", "a", queue=None)], "names no queue"),
        ([world.serving("StatefulSet", "a", replicas=0)], "wants no pods"),
        ([timed(JOB_SET, labels={keys.PREBUILT_WORKLOAD: "w"}, duration="1s")], "prebuilt Workload"),
        ([timed(JOB_SET, duration="1s"), configuration(integrations={"frameworks": ["batch/job"]})], "frameworks"),
    ],
)
def test_what_cannot_be_played_is_left_out_with_a_note(simulate, docs, why):
    result = simulate(*quota(), job("plain", queue="q", duration="1s"), *docs)
    [note] = result.notes
    assert list(story(result)) == ["plain"]
    assert note.startswith(f"Left out {docs[0]['kind']} default/a: ")
    assert why in note
    with pytest.raises(kwota.KwotaError, match=f"(?s)nothing to play.*{why}"):
        simulate(*quota(), *docs)


def with_container(**fields):
    template = {"spec": {"containers": [{"name": "main", **fields}]}}
    return patched(world.serving("StatefulSet", "a"), {"spec": {"template": template}})


@pytest.mark.parametrize(
    ("doc", "words"),
    [
        (wrapped.train_job(), "cannot be queued: ClusterTrainingRuntime 'torch' does not exist"),
        (timed(JOB_SET, labels={keys.PRIORITY_CLASS: "hihg"}), "WorkloadPriorityClass 'hihg' does not exist"),
        (timed(JOB_SET, submit_at="soon"), r"kwota/submit-at\]: 'soon' is not a duration"),
        (JOB_SET | {"spec": {"replicatedJobs": 3}}, "spec: not a valid JobSet"),
        (JOB_SET | {"apiVersion": "jobset.x-k8s.io/v9"}, "does not queue jobset.x-k8s.io/v9 JobSet"),
        (GROUPS | {"spec": 3}, "spec: must be a mapping"),
        (world.serving("StatefulSet", "a", replicas=-1), "must not be negative"),
        (
            patched(world.serving("Deployment", "a"), {"spec": {"template": {"metadata": {"labels": {"app": 1}}}}}),
            "labels",
        ),
        (with_container(resource={}), r"pod set main: template.spec.containers\[0\].resource: unknown field"),
        (with_container(resources={"requests": {"cpu": "lots"}}), "lots"),
    ],
)
def test_a_bad_manifest_is_refused_by_name(simulate, doc, words):
    with pytest.raises(kwota.KwotaError, match=f"in.yaml: {doc['kind']} default/a: .*{words}"):
        simulate(*quota(), timed(doc, duration="1s"))


def test_a_comparison_plays_them_with_the_other_runtime(tmp_path):
    jobs = [timed(wrapped.train_job(), name, duration="5s") for name in "ab"]
    study = Study([save(tmp_path / "in.yaml", *quota(), RUNTIME, *jobs)], TraceRequest())
    larger = RUNTIME | {"spec": wrapped.runtime_spec(numNodes=4)}
    changed = study.changed([save(tmp_path / "other.yaml", larger, *jobs)])
    assert [[each.started for each in study.play(setup).jobs] for setup in (study.setup, changed)] == [[0, 0], [0, 5]]


def test_run_names_what_it_cannot_run(tmp_path):
    setup = build_setup(*read_files([save(tmp_path / "in.yaml", wrapped.app_wrapper(queue=None))], None))
    assert setup.notes == ["Of no effect without a cluster: AppWrapper default/a"]
    with pytest.raises(kwota.KwotaError, match="AppWrapper default/a: needs a cluster"):
        build_setup(*read_files([save(tmp_path / "in.yaml", timed(wrapped.app_wrapper(), duration="1s"))], None))


def test_the_command_plays_the_example_of_a_leader_worker_set():
    done = offline.kwota("simulate", EXAMPLES / "leaderworkerset.yaml", "--output", "json")
    states = [(each["name"], each["state"]) for each in json.loads(done.stdout)["jobs"]]
    assert states == [("chat-0", "running"), ("chat-1", "running"), ("chat-2", "pending")]
