"""Files and the API server must give one verdict."""

import contextlib
import json
import re

import pytest

from kwota.api.admission import accept
from kwota.api.config import Configuration
from kwota.api.conversion import convert
from kwota.api.kinds import KINDS
from kwota.kube.errors import Forbidden, Invalid
from kwota.kube.resources import Resource
from tests.api.samples import (
    ADMITTED,
    COHORT,
    FLAVOR,
    ONE_OF_EACH,
    QUEUE,
    REFUSED,
    REMOTE_CLUSTERS,
    TOPOLOGY,
    V1,
    V2,
    WORKLOAD,
    edited,
)

AS_USER = {"fieldManager": "kubectl", "fieldValidation": "Strict"}
pytestmark = pytest.mark.usefixtures("controller")


def collection(obj, namespace, version=None):
    kind = KINDS[obj["kind"]]
    return Resource(version or obj["apiVersion"], kind.kind, kind.plural).path(namespace if kind.namespaced else "")


async def test_the_cluster_refuses_what_files_refuse(client, namespace):
    async def verdict(obj):
        try:
            await client.request("POST", collection(obj, namespace), obj, query=AS_USER | {"dryRun": "All"})
        except (Invalid, Forbidden) as refusal:
            return str(refusal)
        return "allowed"

    verdicts = [(changes, field, await verdict(edited(valid, changes))) for valid, changes, field in REFUSED]
    assert [(changes, said) for changes, field, said in verdicts if field not in said] == []


@pytest.mark.parametrize("version", [V1, V2])
async def test_the_cluster_stores_what_files_become(client, namespace, version):
    for sample in ONE_OF_EACH:
        obj = edited(convert(sample, version), {"metadata.name": namespace})
        await client.request("POST", collection(obj, namespace), obj, query=AS_USER)
        path = f"{collection(obj, namespace, V2)}/{namespace}"
        stored = await client.get(path, dict)
        await client.delete(path)
        assert stored.get("spec") == accept(obj, Configuration())[0].get("spec")


async def test_the_last_to_apply_a_fleet_says_which_workers_it_has_and_in_what_order(client, namespace):
    path = f"{collection(REMOTE_CLUSTERS, '')}/{namespace}"
    for manager, workers in (("helm", ["east", "west", "north"]), ("kubectl", ["west", "east"])):
        await client.apply(
            path, edited(REMOTE_CLUSTERS, {"metadata.name": namespace, "spec.clusters": workers}), manager
        )
    assert (await client.get(path, dict))["spec"]["clusters"] == ["west", "east"]


async def test_topology_levels_are_immutable(client, namespace):
    await client.create(collection(TOPOLOGY, ""), edited(TOPOLOGY, {"metadata.name": namespace}))
    with pytest.raises(Invalid, match="immutable"):
        await client.merge(f"{collection(TOPOLOGY, '')}/{namespace}", {"spec": {"levels": [{"nodeLabel": "zone"}]}})


QUOTAS = "spec.resourceGroups.0.flavors.0.resources"
POD = "spec.podSets.0.template.spec"
CPU = {"cpu": "1"}


async def status_of(write):
    try:
        await write
    except (Invalid, Forbidden) as refusal:
        return refusal.status
    return 200


@pytest.mark.parametrize(
    ("valid", "changes", "status"),
    [
        (QUEUE, {f"{QUOTAS}.0.borrowingLimit": 0, "spec.cohortName": None}, 422),
        (QUEUE, {f"{QUOTAS}.0.lendingLimit": 0, "spec.cohortName": None}, 403),
        (COHORT, {f"{QUOTAS}.0.borrowingLimit": 0, "spec.parentName": None}, 403),
        (COHORT, {"spec.resourceGroups.0.coveredResources": ["cpu", "memory"]}, 422),
        (QUEUE, {f"{QUOTAS}.0.name": "memory"}, 403),
        (QUEUE, {"spec.preemption.borrowWithinCohort.policy": "LowerPriority"}, 422),
        (QUEUE, {"spec.flavorFungibility.preference": "PreemptionOverBorrowing", f"{QUOTAS}.0.nominalQuota": -1}, 422),
        (FLAVOR, {"spec.nodeTaints": [{"key": "spot", "effect": "Never"}]}, 422),
        (FLAVOR, {"spec.tolerations": [{"value": "a"}]}, 422),
        (FLAVOR, {"spec.tolerations": [{"key": "two words"}]}, 403),
        (WORKLOAD, {"spec.podSets.0.minCount": 3}, 422),
        (WORKLOAD, {f"{POD}.containers.0.resources.requests.cpu": "lots"}, 422),
        (WORKLOAD, {f"{POD}.containers.0.resources.requests.cpu": "-1"}, 403),
    ],
)
async def test_the_status_is_kueues(client, namespace, valid, changes, status):
    obj, query = edited(valid, changes), AS_USER | {"dryRun": "All"}
    assert await status_of(client.request("POST", collection(obj, namespace), obj, query=query)) == status


async def test_the_status_of_an_edit_is_kueues(client, namespace):
    await client.create(collection(WORKLOAD, namespace), edited(WORKLOAD, {"metadata.name": "w"}))

    def edit(patch, part=""):
        path, query = f"{collection(WORKLOAD, namespace)}/w{part}", {"fieldManager": "kubectl"}
        return status_of(client.request("PATCH", path, patch, content_type="application/merge-patch+json", query=query))

    assert await edit(edited(ADMITTED, {"status.admission.clusterQueue": "@invalid", "metadata": {}}), "/status") == 422
    assert await edit({"status": ADMITTED["status"]}, "/status") == 200
    assert await edit({"spec": {"queueName": "other"}}) == 422
    assert await edit({"spec": {"maximumExecutionTimeSeconds": 5}}) == 422
    assert await edit({"spec": edited(WORKLOAD, {"spec.podSets.0.count": 3})["spec"]}) == 403


def test_kubectl_gets_the_causes(control_plane):
    flavor = json.dumps(edited(FLAVOR, {"spec.tolerations": [{"value": "a"}]}))
    said = control_plane.kubectl("create", "-f", "-", stdin=flavor, check=False).stderr
    assert said.startswith('The ResourceFlavor "sample" is invalid: spec.tolerations[0].operator: must be Exists')


@pytest.mark.parametrize(
    ("container", "pod", "field"),
    [
        ({"resource": {"requests": CPU}}, {}, "containers[0].resource"),
        ({"Resources": {"requests": CPU}}, {}, "containers[0].Resources"),
        ({"resources": {"request": CPU}}, {}, "containers[0].resources.request"),
        ({"resources": {"limtis": CPU}}, {}, "containers[0].resources.limtis"),
        ({"resources": CPU}, {}, "containers[0].resources.cpu"),
        ({"requests": CPU}, {}, "containers[0].requests"),
        ({"resources": {"requests": {"cpu": None}}}, {}, "containers[0].resources.requests[cpu]"),
        ({}, {"overhead": {"cpu": None}}, "overhead[cpu]"),
        ({}, {"initContainer": []}, "initContainer"),
        ({"resourcePolicy": {}, "resources": {"burst": CPU, "limits": None}}, {"overheadClass": "new"}, None),
    ],
)
async def test_a_slip_that_would_change_the_charge_is_refused_and_a_newer_field_is_not(
    client, namespace, container, pod, field
):
    obj = edited(WORKLOAD, {POD: {"containers": [{"name": "c", **container}], **pod}})
    with pytest.raises(Invalid, match=re.escape(f"template.spec.{field}: ")) if field else contextlib.nullcontext():
        await client.request("POST", collection(obj, namespace), obj, query=AS_USER | {"dryRun": "All"})
