"""Dependencies beside Kubernetes' own Job controller and garbage collector."""

from kwota.api.job_names import AFTER
from kwota.kube.resources import JOBS, PODS, WORKLOADS
from tests.controller.autoscaler import is_gone
from tests.controller.jobs.test_on_a_cluster import Tenant, garbage_collector_knows_workloads
from tests.controller.objects import conditions, holds
from tests.jobs.world import job
from tests.support.controller import eventually
from tests.support.kubelet import set_phase


async def test_a_chain_survives_a_job_that_succeeds_and_is_deleted_while_kwota_is_down(
    run_controller, client, namespace
):
    run_controller({})
    team = Tenant(client, namespace)
    await team.flavor()
    await team.queue(1)

    async def workload(name, test):
        return (await team.until(WORKLOADS, lambda w: w["metadata"]["name"].startswith(f"job-{name}-") and test(w)))[0]

    async def end(name, phase):
        [pod] = await team.until(
            PODS, lambda p: p["metadata"]["labels"]["job-name"] == name and p["status"]["phase"] == "Running"
        )
        await set_phase(client, pod, phase)
        await team.named(JOBS, name, lambda each: holds(each, "Complete") or holds(each, "Failed"))

    await garbage_collector_knows_workloads(team)
    for name, notes in (("train", {}), ("judge", {AFTER: "train"}), ("report", {AFTER: "judge"})):
        await team.submit(job(name, queue=namespace, annotations=notes, spec={"backoffLimit": 0}))
    await workload("report", lambda each: "judge to succeed" in conditions(each)["QuotaReserved"]["message"])
    await team.named(JOBS, "train", lambda each: not each["spec"]["suspend"])
    run_controller(None)
    await end("train", "Succeeded")
    await client.delete(JOBS.path(namespace, "train"), propagationPolicy="Foreground")  # as at the end of its TTL
    run_controller({})
    await end("judge", "Failed")
    report = await workload("report", lambda each: holds(each, "Evicted"))
    assert conditions(report)["Evicted"]["reason"] == "DeactivatedDueToDependencyFailed"
    await eventually(lambda: is_gone(team, "train", JOBS))
