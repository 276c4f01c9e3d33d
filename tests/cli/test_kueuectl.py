import json
import os
import shlex
import subprocess
import sys
from datetime import timedelta

import msgspec
import pytest
import yaml

from kwota.api import keys
from kwota.api.cohort_tree import cohort_tree
from kwota.api.queues import Cohort
from kwota.cli.kueuectl.printing import span
from kwota.kube.resources import CLUSTER_QUEUES, JOBS, PODS, WORKLOADS
from tests.api.samples import TEMPLATE, WORKLOAD, edited, group
from tests.cli.running import kwota
from tests.support.control_plane import free_port, programs
from tests.support.controller import eventually


def test_quota_flags_become_resource_groups():
    line = (
        "create cq team --cohort lab --nominal-quota 'a:cpu=9;memory=1.5Gi,b:memory=2Gi;cpu=1' --dry-run client -o yaml"
        " --nominal-quota c:nvidia.com/gpu=4 --borrowing-limit a:cpu=2 --reclaim-within-cohort Any"
    )
    spec = yaml.safe_load(kwota(*shlex.split(line))[1])["spec"]
    first, second = spec.pop("resourceGroups")
    assert spec == {"cohortName": "lab", "namespaceSelector": {}, "preemption": {"reclaimWithinCohort": "Any"}}
    assert second == group("c", "nvidia.com/gpu")
    assert [flavor["resources"] for flavor in first["flavors"]] == [
        [{"name": "cpu", "nominalQuota": "9", "borrowingLimit": "2"}, {"name": "memory", "nominalQuota": "1.5Gi"}],
        [{"name": "cpu", "nominalQuota": "1"}, {"name": "memory", "nominalQuota": "2Gi"}],
    ]


def test_flavor_flags():
    line = "create rf spot --node-labels a=1,b= --node-taints spot=yes:NoSchedule --tolerations k=v,:NoExecute"
    assert json.loads(kwota(*line.split(), "--dry-run=client", "-ojson")[1])["spec"] == {
        "nodeLabels": {"a": "1", "b": ""},
        "nodeTaints": [{"key": "spot", "value": "yes", "effect": "NoSchedule"}],
        "tolerations": [{"key": "k", "value": "v", "operator": "Equal"}, {"effect": "NoExecute", "operator": "Exists"}],
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("create cq q --nominal-quota cpu=9", "--nominal-quota: 'cpu=9' must have the form"),
        ("create cq q --nominal-quota a:cpu=lots", "--nominal-quota: 'lots' is not a quantity"),
        ("create cq q --nominal-quota a:cpu=1 --lending-limit a:cpu=1", "lendingLimit: needs spec.cohortName"),
        ("create rf f --node-taints spot", "nodeTaints[0].effect: is required"),
        ("stop workload job.batch/a", "'job.batch/a' is neither NAME nor workload/NAME"),
        ("resume lq team/main", "A namespace goes after -n"),
        ("delete workload", "either the names of Workloads or --all"),
        ("delete workload a --all", "either the names of Workloads or --all"),
    ],
)
def test_bad_flags_are_named(line, message):
    status, output = kwota(*line.split())
    assert status == 1
    assert message in output


def test_flags_that_say_where_may_come_first():
    assert kwota("create", "-n", "a", "--context=b", "rf", "spot", "--dry-run=client") == (
        0,
        "resourceflavor.kueue.x-k8s.io/spot created (client dry run)\n",
    )


def test_other_verbs_go_to_kubectl(control_plane, controller):
    env = os.environ | {
        "PATH": str(programs()),
        "KUBECONFIG": str(control_plane.kubeconfig),
        "HOME": str(control_plane.folder),
    }
    command = [
        sys.executable,
        "-c",
        "from kwota.cli.main import main; main()",
        "delete",
        "cq",
        "absent",
        "clusterqueue.kueue.x-k8s.io/listed",
        "--wait=false",
    ]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert 'clusterqueues.kueue.x-k8s.io "absent" not found' in done.stderr
    assert 'clusterqueues.kueue.x-k8s.io "listed" not found' in done.stderr


def test_spans_read_as_in_kubectl():
    seconds = [0, 119, 125, 600, 3 * 3600 + 60, 47 * 3600, 49 * 3600, 400 * 86400]
    assert [span(timedelta(seconds=s)) for s in seconds] == ["0s", "119s", "2m5s", "10m", "3h1m", "47h", "2d1h", "400d"]


def test_cohorts_on_a_cycle_are_shown():
    parents = {"a": "b", "b": "a", "under": "a", "sound": "implied"}
    cohorts = [{"metadata": {"name": name}, "spec": {"parentName": parent}} for name, parent in parents.items()]
    roots = cohort_tree(msgspec.convert(cohorts, list[Cohort]), [])
    assert [(root.name, root.trouble, [child.name for child in root.children]) for root in roots] == [
        ("a", "CohortCycle", ["under"]),
        ("b", "CohortCycle", []),
        ("implied", "", ["sound"]),
    ]


@pytest.fixture
def run(control_plane, controller, namespace):
    """Runs a command line that must succeed. `@` stands for the test's unique name."""

    def run(line, stdin=None, status=0):
        place = ["--kubeconfig", control_plane.kubeconfig, *([] if line.startswith("top") else ["-n", namespace])]
        flags, dashes, command = line.replace("@", namespace).partition(" -- ")
        ended, output = kwota(*shlex.split(flags), *place, *shlex.split(dashes + command), stdin=stdin)
        assert ended == status, output
        return output.replace(namespace, "@")

    return run


def rows(table):
    return [line.split() for line in table.splitlines()[1:]]


async def submit(client, namespace, name, pods):
    template = edited(TEMPLATE, {"spec.restartPolicy": "Never"})
    metadata = {"name": name, "labels": {"kueue.x-k8s.io/queue-name": "main"}}
    await client.create(
        JOBS.path(namespace), {"metadata": metadata, "spec": {"parallelism": pods, "template": template}}
    )


async def test_a_day_with_a_queue(run, client, namespace):
    assert run("create rf @ --node-labels pool=a") == "resourceflavor.kueue.x-k8s.io/@ created\n"
    run("create cq @ --cohort @ --nominal-quota @:cpu=1")
    run("create cq @-lender --cohort @ --nominal-quota @:cpu=2")
    run("create lq main -c @")
    await submit(client, namespace, "small", 2)
    await submit(client, namespace, "large", 9)
    await eventually(lambda: [row[:4] for row in rows(run("list lq"))] == [["main", "@", "1", "1"]])
    await eventually(lambda: ["@", "@", "1", "1", "true"] in [row[:5] for row in rows(run("list cq --active true"))])
    assert rows(run("list rf --field-selector metadata.name=@"))[0][:2] == ["@", "pool=a"]

    [small] = rows(run("list kwl --status admitted"))
    assert small[1:6] == ["job.batch", "small", "main", "@", "ADMITTED"]
    assert [row[2] for row in rows(run("list workload -c @ --for jobs.batch/large"))] == ["large"]
    assert [row[0] for row in rows(run("list workload -A -c @"))] == ["@", "@"]
    assert run("list workload -q other") == "No resources found in @ namespace.\n"
    assert len(json.loads(run("list workload -l kueue.x-k8s.io/job-uid -o json"))["items"]) == 2
    await eventually(lambda: len(rows(run("list pods --for job/small"))) == 2)

    tree = rows(run("top"))
    assert tree[tree.index(["@/", "1", "1", "@", "cpu", "2", "3", "67%"]) + 1 :][:2] == [
        ["├─", "@", "1", "1", "@", "cpu", "2", "1", "200%", "1"],
        ["└─", "@-lender", "0", "0", "@", "cpu", "0", "2", "0%"],
    ]

    assert run(f"stop workload {small[0]}") == f"workload.kueue.x-k8s.io/{small[0]} stopped\n"
    await eventually(lambda: len(rows(run("list workload --status pending"))) == 2)
    run(f"resume workload {small[0]}")
    await eventually(lambda: rows(run("list workload --status admitted")))

    assert "job.batch/small in @" in run(f"delete workload {small[0]}", stdin="n\n", status=1)
    assert run("delete workload --all --dry-run server").count("deleted (server dry run)") == 2
    assert len(await client.list(JOBS.path(namespace), dict)) == 2
    assert run(f"delete workload {small[0]}", stdin="y\n").endswith("job.batch/small deleted\n")
    assert "job.batch/large deleted" in run("delete workload --all -y")
    assert await client.list(JOBS.path(namespace), dict) == []


async def test_stop_resume_and_dry_runs(run, client, namespace):
    async def policy():
        return (await client.get(CLUSTER_QUEUES.at(namespace), dict))["spec"]["stopPolicy"]

    assert "there is no ClusterQueue @" in run("create lq main -c @", status=1)
    run("create cq @ --dry-run server")
    run("create cq @")
    assert "already exists" in run("create cq @", status=1)
    for line, expected in [
        ("stop cq @ --dry-run client", "None"),
        ("stop cq @ --dry-run server", "None"),
        ("stop cq @ --keep-already-running", "Hold"),
        ("stop clusterqueue @", "HoldAndDrain"),
        ("resume cq @", "None"),
    ]:
        run(line)
        assert await policy() == expected
    run("create lq main -c missing -i")
    assert json.loads(run("stop lq main -o json"))["spec"]["stopPolicy"] == "HoldAndDrain"


async def test_what_list_prints_as_names_is_taken_back(run, client, namespace):
    async def active():
        return [each["spec"]["active"] for each in await client.list(WORKLOADS.path(namespace), dict)]

    for name in "ab":
        await client.create(WORKLOADS.path(namespace), WORKLOAD | {"metadata": {"name": name}})
    names = run("list workload -o name")
    assert "not found" in run(f"stop workload {names} absent", status=1)
    assert await active() == [True, True]
    assert (run(f"stop workload {names} a -o name"), await active()) == (names, [False, False])
    assert (run(f"resume workload {names} -o name"), await active()) == (names, [True, True])
    assert run(f"delete workload {names} -o name") == names
    for kind, flags in (("cq", ""), ("lq", "-c @")):
        name = run(f"create {kind} @ {flags} -o name").strip()
        assert run(f"stop {kind} {name}") == f"{name} stopped\n"


async def test_submit_follows_a_pod_only_if_that_is_queued(run, client, namespace):
    run("create cq @")
    run("create lq main -c @")
    for name, labels in (("plain", {}), ("queued", {keys.QUEUE: "main", keys.MANAGED: "true"})):
        await client.create(PODS.path(namespace), {**TEMPLATE, "metadata": {"name": name, "labels": labels}})
    submit = "submit --queue main --image busybox --name next --after"
    for name in ("plain", "pod/plain"):
        assert f"--after: there is no job or array {name} in namespace @" in run(f"{submit} {name} -- true", status=1)
    assert await client.list(JOBS.path(namespace), dict) == []
    run(f"{submit} pod/queued -- true")
    [job] = await client.list(JOBS.path(namespace), dict)
    assert job["metadata"]["annotations"]["kwota/after"] == "pod/queued"


async def test_a_workload_without_a_job_is_deleted_itself(run, client, namespace):
    await client.create(WORKLOADS.path(namespace), WORKLOAD)
    assert "not found" in run("delete workload sample other", status=1)
    assert run("delete workload sample") == "workload.kueue.x-k8s.io/sample deleted\n"
    assert await client.list(WORKLOADS.path(namespace), dict) == []


async def test_completion_offers_names_from_the_cluster(run, control_plane, namespace):
    run("create lq main -c any -i")
    words = f"kwota stop lq -n {namespace} --kubeconfig {control_plane.kubeconfig} m"
    env = {"_KWOTA_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": "7"}
    assert kwota(env=env) == (0, "main\n")


@pytest.mark.usefixtures("controller")
async def test_an_unreachable_or_forbidden_cluster_is_one_line(control_plane, namespace):
    control_plane.kubectl("create", "serviceaccount", "nobody", "-n", namespace)
    token = control_plane.kubectl("create", "token", "nobody", "-n", namespace).stdout
    for entries, message in [
        ({"cluster": {"server": f"https://127.0.0.1:{free_port()}"}}, "no answer from https://127.0.0.1:"),
        ({"user": {"token": "stale"}}, "does not accept your credentials"),
        ({"user": {"token": token}}, 'cannot list resource "clusterqueues"'),
    ]:
        status, output = kwota("list", "cq", "--kubeconfig", control_plane.write_kubeconfig(namespace, **entries))
        assert (status, output.count("\n")) == (1, 1)
        assert message in output
