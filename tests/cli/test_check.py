import textwrap

import pytest
import yaml

from tests.api.samples import QUEUE, TEMPLATE, edited, ours
from tests.cli.running import kwota

CONFIGURATION = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
MULTIKUEUE_CHECK = ours("AdmissionCheck", spec={"controllerName": "kueue.x-k8s.io/multikueue"})


def config_map(text):
    data = {"controller_manager_config.yaml": CONFIGURATION + text}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kueue-manager-config"}, "data": data}


def job(**labels):
    metadata = {"name": "train", "labels": {f"kueue.x-k8s.io/{key.replace('_', '-')}": v for key, v in labels.items()}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": TEMPLATE}}


def check(*objects, flags=()):
    return kwota("check", "-", *flags, stdin=yaml.safe_dump_all(objects))


def test_sound_files_pass():
    assert check(QUEUE, job(queue_name="q")) == (0, "No problems in 2 objects.\n")


def test_every_problem_is_listed():
    status, output = check(
        edited(QUEUE, {"spec.stopPolicy": "Pause"}),
        MULTIKUEUE_CHECK,
        job(queue_name="q", max_exec_time_seconds="2h"),
        config_map("featureGates: {ConcurrentAdmission: true}"),
    )
    assert status == 1
    assert [line.split(": ")[1:3] for line in output.splitlines()[:-1]] == [
        ["ConfigMap kueue-manager-config", "featureGates[ConcurrentAdmission]"],
        ["ClusterQueue sample", "spec.stopPolicy"],
        ["AdmissionCheck sample", "spec.controllerName"],
        ["Job default/train", "metadata.labels[kueue.x-k8s.io/max-exec-time-seconds]"],
    ]
    assert output.endswith("4 problems found.\n")


def test_a_lacking_integration_that_is_only_listed_warns(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIGURATION + "integrations: {frameworks: [ray.io/rayservice]}")
    status, output = check(QUEUE, flags=("--config", tmp_path / "config.yaml"))
    assert status == 0
    assert output.startswith(f"warning: {tmp_path}/config.yaml: integrations.frameworks: Kwota does not support ray.io")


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
    objects = [edited(MULTIKUEUE_CHECK, {"metadata.name": namespace}), config_map("multiKueue: {origin: hub}")]
    control_plane.kubectl("create", "-n", namespace, "-f-", stdin=yaml.safe_dump_all(objects))
    status, output = kwota("check", "-n", namespace, "--kubeconfig", control_plane.kubeconfig)
    control_plane.kubectl("delete", "admissioncheck", namespace, "--wait=false")
    assert status == 1
    assert "cluster: ConfigMap kueue-manager-config: multiKueue: Kwota does not support MultiKueue" in output
    assert f"cluster: AdmissionCheck {namespace}: spec.controllerName: Kwota does not support MultiKueue" in output
