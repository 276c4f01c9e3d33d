import json
from datetime import datetime, timedelta

import pytest
import yaml

from kwota.api.config import Configuration, FairSharingConfig
from kwota.install.published_rules import publish_rules, published_rules
from kwota.kube.resources import JOBS, PODS
from tests.cli.running import kwota
from tests.support.controller import eventually
from tests.support.kubelet import STUCK
from tests.support.queueing import Office, job


@pytest.fixture
async def office(client, control_plane, namespace, controller):
    return await Office(client, control_plane, namespace).open()


def explain(office, *args, kubeconfig=None, stdin=None):
    return kwota(
        "explain", *args, "-n", office.ours, "--kubeconfig", kubeconfig or office.plane.kubeconfig, stdin=stdin
    )


def answer(office, *args, **options):
    status, output = explain(office, *args, "-o", "json", **options)
    assert status == 0, output
    return json.loads(output)


async def test_a_waiting_job_by_each_of_its_names_and_for_each_users_rights(office):
    holder = await office.submit(job("secret", 6, seconds=3600), office.theirs)
    workload = await office.submit(job("mine", 4), until="QuotaReserved")
    admitted = next(each for each in holder["status"]["conditions"] if each["type"] == "Admitted")
    end = datetime.fromisoformat(admitted["lastTransitionTime"]) + timedelta(hours=1)
    summary = f"It needs 4 cpu of flavor {office.ours}, but ClusterQueue {office.ours} can get 2 now: 2 short."
    for name in ("mine", "job.batch/mine", f"wl/{workload['metadata']['name']}"):
        full = answer(office, name)
        assert full["cause"]["summary"] == summary
        assert not [note for note in full["notes"] if "may not" in note or "assumed" in note]
        assert datetime.fromisoformat(full["estimate"]["start"]) == end
    assert f"Held by {office.theirs}/secret (6, for at most " in explain(office, "mine")[1]
    assert (
        explain(office, "mien")[1]
        == f"kwota: no job or Workload mien in namespace {office.ours} (did you mean mine?)\n"
    )

    await office.statuses_show(waiting=1, admitted=1)
    user = office.user()
    least = await eventually(lambda: answer(office, "mine", kubeconfig=user))
    assert least["cause"]["code"] == "Reported"
    assert "insufficient unused quota for cpu" in least["cause"]["summary"]
    assert least["estimate"]["reason"] == f"You may not read ClusterQueue {office.ours}."
    assert least["notes"][0] == f"You may list localqueues, workloads only in namespace {office.ours}."
    assert answer(office, "-f", "-", kubeconfig=user, stdin=json.dumps(job("new", 1)))["cause"]["code"] == "Hidden"

    office.let_user_read_quotas()
    await eventually(lambda: answer(office, "mine", kubeconfig=user)["cause"]["summary"] == summary)
    text = explain(office, "mine", kubeconfig=user)[1]
    assert f"Held by hidden jobs of {office.ours} (6)." in text
    assert "Unknown. It depends on 1 job in namespaces that you may not read." in text
    status, refusal = kwota("explain", "secret", "-n", office.theirs, "--kubeconfig", user)
    assert (status, refusal.count("\n")) == (1, 1)
    assert "is forbidden" in refusal


async def test_a_file_is_answered_without_submitting_it(office, client, tmp_path):
    await office.submit(job("victim", 6))
    file = tmp_path / "jobs.yaml"
    docs = [job("urgent", 4, priority_class=office.ours), job("huge", 9), job("odd", 1, priority_class="nonesuch")]
    file.write_text(yaml.safe_dump_all(docs))
    urgent, huge, odd = answer(office, "-f", file)["items"]
    assert [each["job"] for each in urgent["estimate"]["preempts"]] == [f"{office.ours}/victim"]
    assert huge["cause"]["code"] == "ExceedsQuota"
    assert "WorkloadPriorityClass 'nonesuch' does not exist" in odd["cause"]["summary"]
    assert [each["metadata"]["name"] for each in await client.list(JOBS.path(office.ours), dict)] == ["victim"]

    file.write_text(yaml.safe_dump(job("bad", "lots")))
    status, output = explain(office, "-f", file)
    assert status == 1
    assert f"{file}: Job {office.ours}/bad: spec.template.spec.containers[0].resources.requests[cpu]" in output


async def test_jobs_with_no_workload_and_pods_that_do_not_start(office, client):
    await client.create(JOBS.path(office.ours), job("classless", 1, priority_class="nonesuch"))
    await client.create(JOBS.path(office.ours), job("free", 1, queue=None))
    assert answer(office, "classless")["cause"]["code"] == "NoWorkload"
    assert answer(office, "free")["cause"]["summary"] == "It names no queue, so no quota holds it back."

    await office.submit(job("stuck", 1, pod={"annotations": {STUCK: "true"}}))
    owned = {"labelSelector": "job-name=stuck"}
    pod = (await eventually(lambda: client.list(PODS.path(office.ours), dict, owned)))[0]["metadata"]["name"]
    refusal = {"type": "PodScheduled", "status": "False", "message": "no \x1b[2Jroom"}
    await client.merge(PODS.path(office.ours, pod, "status"), {"status": {"conditions": [refusal]}})
    assert "with 0 of 1 pod ready. 1 pod is unschedulable: no \\x1b[2Jroom." in explain(office, f"pod/{pod}")[1]


async def test_the_rules_reach_a_client_unchanged(client, controller):
    in_force = await eventually(lambda: published_rules(client))
    controller.stop()  # or it could put its own back in between
    fair = FairSharingConfig(preemption_strategies=("LessThanInitialShare",))
    rules = Configuration(fair_sharing=fair, wait_for_pods_ready=None, feature_gates={"PartialAdmission": False})
    await publish_rules(client, rules)
    seen = await published_rules(client)
    await publish_rules(client, in_force)
    assert seen == rules


@pytest.mark.parametrize("args", [(), ("x", "-f", "job.yaml")])
def test_it_takes_a_name_or_a_file(args):
    assert kwota("explain", *args) == (1, "kwota: give either a job's name or -f FILE\n")
