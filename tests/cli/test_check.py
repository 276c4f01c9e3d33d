import os
import subprocess
import textwrap

import pytest
import yaml

from kwota.api.unstructured import put
from kwota.kube.resources import WORKLOADS
from tests.api.samples import QUEUE, TEMPLATE, edited, group, ours
from tests.cli.running import kwota
from tests.support.controller import eventually
from tests.support.installed import KWOTA

CONFIGURATION = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
AUTOMATED = ours("MultiKueueConfig", spec={"clusters": ["east"], "quotaManagement": "Automated"})


def config_map(text):
    data = {"controller_manager_config.yaml": CONFIGURATION + text}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kueue-manager-config"}, "data": data}


def job(**labels):
    metadata = {"name": "train", "labels": {f"kueue.x-k8s.io/{key.replace('_', '-')}": v for key, v in labels.items()}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": TEMPLATE}}


def sound(name="pool"):
    queue = {"namespaceSelector": {}, "resourceGroups": [group(name, "cpu")]}
    return [
        ours("ResourceFlavor", metadata={"name": name}),
        ours("ClusterQueue", metadata={"name": name}, spec=queue),
        ours("LocalQueue", metadata={"name": "q"}, spec={"clusterQueue": name}),
    ]


def check(*objects, flags=()):
    return kwota("check", "-", *flags, stdin=yaml.safe_dump_all(objects))


def test_sound_files_pass():
    assert check(*sound(), job(queue_name="q"), flags=["--strict"]) == (0, "No problems in 4 objects.\n")


def test_a_misspelt_cluster_queue_in_a_sub_folder_fails_only_a_strict_check(tmp_path):
    flavor, queue, local = sound()
    (tmp_path / "teams").mkdir()
    (tmp_path / "pool.yaml").write_text(yaml.safe_dump_all([flavor, queue]))
    (tmp_path / "teams/q.yaml").write_text(yaml.safe_dump(edited(local, {"spec.clusterQueue": "polo"})))
    warnings = (
        f"warning: {tmp_path}/teams/q.yaml: LocalQueue default/q: spec.clusterQueue: "
        "ClusterQueue 'polo' is not in these files (did you mean pool?)\n"
        f"warning: {tmp_path}/pool.yaml: ClusterQueue pool: spec.resourceGroups: "
        "nobody can use 4 cpu in flavor pool: no LocalQueue leads here\n"
    )
    assert kwota("check", "-R", tmp_path) == (0, f"{warnings}No problems in 3 objects.\n")
    assert kwota("check", "-R", "--strict", tmp_path) == (
        1,
        f"{warnings}2 warnings found, which --strict does not allow.\n",
    )


@pytest.mark.parametrize("position", range(3))
def test_a_refused_object_is_not_missed_too(position):
    objects = sound()
    objects[position] = edited(objects[position], {"spec.slip": 1})
    problem, total = check(*objects, job(queue_name="q"))[1].splitlines()
    assert (problem.split(": ")[2], total) == ("spec.slip", "1 problem found.")


def test_nothing_is_missed_that_may_be_in_an_unreadable_file(tmp_path):
    (tmp_path / "broken.yaml").write_text("{")
    status, output = check(job(queue_name="q"), flags=[tmp_path])
    assert (status, "warning" in output) == (1, False)


def test_many_jobs_with_one_mistake_are_summed_up():
    lines = check(*(edited(job(queue_name="q"), {"metadata.name": f"j{n}"}) for n in range(13)))[1].splitlines()
    assert lines[10:-1] == ["warning: LocalQueue 'q' of namespace default is named by jobs 3 more times"]


def test_text_that_the_locale_cannot_spell_is_escaped():
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    manifest = yaml.safe_dump(edited(QUEUE, {"metadata.name": "zoë"}))
    done = subprocess.run([*KWOTA, "check", "-"], input=manifest, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert r"ClusterQueue zo\xeb: metadata.name" in done.stdout


def test_every_problem_is_listed():
    status, output = check(
        edited(QUEUE, {"spec.stopPolicy": "Pause"}),
        AUTOMATED,
        job(queue_name="q", max_exec_time_seconds="2h"),
        config_map("featureGates: {PriorityBoost: true}"),
    )
    assert status == 1
    assert [line.split(": ")[1:3] for line in output.splitlines()[:4]] == [
        ["ConfigMap kueue-manager-config", "featureGates[PriorityBoost]"],
        ["ClusterQueue sample", "spec.stopPolicy"],
        ["MultiKueueConfig sample", "spec.quotaManagement"],
        ["Job default/train", "metadata.labels[kueue.x-k8s.io/max-exec-time-seconds]"],
    ]
    assert output.endswith("4 problems found.\n")


def test_an_integration_that_is_listed_without_its_feature_gate_warns(tmp_path):
    spark = "sparkoperator.k8s.io/sparkapplication"
    (tmp_path / "config.yaml").write_text(CONFIGURATION + f"integrations: {{frameworks: [{spark}]}}")
    status, output = check(QUEUE, flags=("--config", tmp_path / "config.yaml"))
    assert status == 0
    assert output.startswith(f"warning: {tmp_path}/config.yaml: integrations.frameworks: {spark} needs")


@pytest.mark.parametrize("kind", ["ClusterTrainingRuntime", "TrainingRuntime"])
def test_a_trainjob_whose_runtime_is_missing_warns(kind):
    version = {"apiVersion": "trainer.kubeflow.org/v1alpha1"}
    runtime = version | {"kind": kind, "metadata": {"name": "torch"}, "spec": {}}

    def output(name):
        spec = {"runtimeRef": {"kind": kind, "name": name}}
        return check(*sound(), runtime, job(queue_name="q") | version | {"kind": "TrainJob", "spec": spec})[1]

    assert output("torch").startswith("No problems")
    assert "is not in these files (did you mean torch?)" in output("torhc")


def test_gates_count_without_a_configuration():
    flavor, queue, local = sound()
    moving = edited(queue, {"spec.concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}})
    gates = ["--feature-gates=ConcurrentAdmission=true"]
    assert [check(flavor, moving, local, flags=["--strict", *flags])[0] for flags in ([], gates)] == [1, 0]


def test_a_job_of_a_kind_that_the_configuration_does_not_queue_warns():
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": job(queue_name="q")["metadata"], **TEMPLATE}
    objects = [*sound(), job(queue_name="q"), pod, edited(job(), {"metadata.name": "unqueued"})]
    assert "warning" not in check(*objects)[1]
    for listed, unlisted in (("batch/job", "Pod"), ("deployment", "Job")):
        warning, _ = check(*objects, config_map(f"integrations: {{frameworks: [{listed}]}}"))[1].splitlines()
        assert warning.endswith(f"so this {unlisted} runs without quota")


ELASTIC, SAFE = "kueue.x-k8s.io/elastic-job", "kueue.x-k8s.io/safe-to-forcefully-delete"


@pytest.mark.parametrize(
    ("path", "key", "value", "gate", "why"),
    [
        ("metadata", ELASTIC, "True", True, 'only "true"'),
        ("metadata", ELASTIC, "false", True, ""),
        ("metadata", SAFE, "true", True, "put it on the pod template"),
        ("spec.template.metadata", SAFE, "yes", True, 'only "true"'),
        ("spec.template.metadata", SAFE, "true", False, "feature gate FailureRecoveryPolicy"),
        ("spec.template.metadata", SAFE, "true", True, ""),
    ],
)
def test_an_annotation_that_would_be_ignored_warns(path, key, value, gate, why):
    annotated = put(job(queue_name="q"), (*path.split("."), "annotations", key), value)
    config = config_map(f"featureGates: {{FailureRecoveryPolicy: {gate}}}")
    *warnings, _ = check(*sound(), annotated, config)[1].splitlines()
    assert [f"{path}.annotations[{key}]" in each and why in each for each in warnings] == ([True] if why else [])


@pytest.mark.parametrize("args", ["[--feature-gates=PriorityBoost=true]", "[--feature-gates, PriorityBoost=true]"])
def test_gates_on_the_controllers_command_line(args):
    deployment = f"""
        apiVersion: apps/v1
        kind: Deployment
        metadata: {{name: manager, labels: {{app.kubernetes.io/name: kueue}}}}
        spec: {{template: {{spec: {{containers: [{{args: {args}}}]}}}}}}
    """
    status, output = kwota("check", "-", stdin=textwrap.dedent(deployment))
    assert status == 1
    assert "Deployment manager: --feature-gates: featureGates[PriorityBoost]" in output


def test_a_misspelt_job_and_misshapen_settings_are_no_traceback():
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": []}
    deployment["metadata"] = {"name": "manager", "labels": {"app.kubernetes.io/name": "kueue"}}
    _, output = check(edited(job(), {"spec.paralelism": 2}), deployment, config_map("") | {"data": 5})
    assert "Job default/train: spec.paralelism: unknown field (did you mean parallelism?)" in output


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (
            {"spec.template.spec.containers": [{"name": "c", "resources": {"limits": {"memory": "1GB"}}}]},
            "'1GB' is not",
        ),
        ({"apiVersion": "v1"}, "apiVersion: must be batch/v1"),
        ({"spec.parallelism": 0}, "No problems"),
    ],
)
def test_a_job_is_judged_as_an_api_server_would(edit, words):
    assert words in check(edited(job(queue_name="q"), edit))[1]


def test_short_help_flag():
    assert kwota("list", "cq", "-h") == kwota("list", "cq", "--help")


def test_a_name_cannot_steer_the_terminal():
    _, output = check(edited(QUEUE, {"metadata.name": "a\x1b[2J"}))
    assert "ClusterQueue a\\x1b[2J: metadata.name" in output


@pytest.mark.usefixtures("controller")
async def test_cluster(control_plane, namespace):
    objects = [edited(AUTOMATED, {"metadata.name": namespace}), config_map("pprofBindAddress: ':8083'")]
    control_plane.kubectl("create", "-n", namespace, "-f-", stdin=yaml.safe_dump_all(objects))
    status, output = kwota("check", "-n", namespace, "--kubeconfig", control_plane.kubeconfig)
    control_plane.kubectl("delete", "multikueueconfig", namespace)
    assert status == 1
    assert "cluster: ConfigMap kueue-manager-config: pprofBindAddress: Kwota does not support" in output
    assert f"cluster: MultiKueueConfig {namespace}: spec.quotaManagement: Kwota does not support" in output


@pytest.mark.usefixtures("controller")
async def test_mistakes_in_a_cluster(control_plane, client, namespace):
    flavor, queue, local = sound(namespace)
    objects = [
        flavor,
        edited(queue, {"spec.namespaceSelector": {"matchLabels": {"team": "other"}}}),
        local,
        edited(local, {"metadata.name": "slip", "spec.clusterQueue": f"{namespace}x"}),
        edited(job(queue_name="slop"), {"spec.template.spec.restartPolicy": "Never"}),
    ]
    control_plane.kubectl("create", "-n", namespace, "-f-", stdin=yaml.safe_dump_all(objects))
    await eventually(lambda: client.list(WORKLOADS.path(namespace), dict))

    def warnings(kubeconfig):
        lines = kwota("check", "--kubeconfig", kubeconfig)[1].splitlines()
        ours = (line for line in lines if namespace in line.partition(" (")[0])  # the hints of others may name it too
        return [line.removeprefix("warning: cluster: ").replace(namespace, "N") for line in ours]

    dangling = [
        "LocalQueue N/slip: spec.clusterQueue: ClusterQueue 'Nx' is not in the cluster (did you mean N?)",
        "Job N/train: metadata.labels[kueue.x-k8s.io/queue-name]: "
        "LocalQueue 'slop' of namespace N is not in the cluster (did you mean slip?)",
    ]
    assert warnings(control_plane.kubeconfig) == [
        *dangling,
        "LocalQueue N/q: spec.clusterQueue: ClusterQueue N admits nothing from namespace N: "
        "its namespaceSelector does not match",
        "ClusterQueue N: spec.resourceGroups: nobody can use 4 cpu in flavor N: it admits nothing from its LocalQueues",
    ]

    kinds = "--resource=localqueues,clusterqueues,cohorts,jobs"
    control_plane.kubectl("create", "clusterrole", namespace, "--verb=list", kinds)
    control_plane.kubectl("-n", namespace, "create", "serviceaccount", "reader")
    account = f"--serviceaccount={namespace}:reader"
    control_plane.kubectl("create", "clusterrolebinding", namespace, f"--clusterrole={namespace}", account)
    token = control_plane.kubectl("-n", namespace, "create", "token", "reader").stdout
    seen = warnings(control_plane.write_kubeconfig(namespace, user={"token": token}))
    assert [line for line in seen if "were not checked" not in line] == dangling  # no flavor, and no namespace
    assert sum(line.startswith(("namespaces were not", "priorityclasses were not")) for line in seen) == 2
