"""After `kwota hand-back`, a server-side apply under Kueue's name can clear what Kwota wrote."""

from kwota.install.hand_back import hand_back, signed_over
from kwota.install.serving import serve_webhooks
from kwota.kube.objects import VALIDATING
from kwota.kube.resources import WORKLOADS
from tests.controller.objects import Team
from tests.support.controller import eventually
from tests.support.webhooks import configuration, remove_hooks


def entry(manager, operation, *fields):
    owned = {"f:status": {f"f:{field}": {} for field in fields}}
    return {"manager": manager, "operation": operation, "subresource": "status", "fieldsV1": owned}


def test_each_field_goes_to_the_manager_that_kueue_writes_it_with():
    check = entry("provisioner", "Apply", "admissionChecks")
    entries = [
        entry("kueue-admission", "Apply", "requeueState"),
        check,
        entry("kwota", "Update", "admission", "reclaimablePods"),
    ]
    result = signed_over(entries)
    assert result == [
        check,
        entry("kueue-admission", "Apply", "requeueState", "admission"),
        entry("kueue-reclaimable-pods", "Apply", "reclaimablePods"),
    ]
    assert signed_over(result) is None


async def test_kueue_can_release_what_kwota_admitted(run_controller, client, namespace):
    run_controller(None)
    team, config, status = Team(client, namespace), configuration(), WORKLOADS.path(namespace, "w", "status")

    async def admission_survives_kueues_release():
        release = {"apiVersion": WORKLOADS.api_version, "kind": "Workload", "status": {"conditions": []}}
        await eventually(lambda: client.apply(status, release, "kueue-admission"))
        return "admission" in (await team.get("w")).get("status", {})

    try:
        async with serve_webhooks(client, config, install=True):
            await team.workload("w", 1)
        admission = {"clusterQueue": "q", "podSetAssignments": [{"name": "main"}]}
        await client.merge(status, {"status": {"admission": admission}})
        assert await admission_survives_kueues_release()
        assert await hand_back(client, config) >= 1
        assert await hand_back(client, config) == 0
        hooks = (await client.get(VALIDATING.at("kueue-validating-webhook-configuration"), dict))["webhooks"]
        kinds = "clusterqueue", "cohort", "resourceflavor", "workload", "job"
        assert [hook["name"] for hook in hooks] == [f"v{kind}.kb.io" for kind in kinds]
    finally:
        await remove_hooks(client)
    assert not await admission_survives_kueues_release()
    await client.delete(WORKLOADS.path(namespace, "w"))
