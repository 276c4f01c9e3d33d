"""Provisioning checks on a real API server."""

import asyncio
import contextlib

import pytest

from kwota.kube.errors import NotFound
from kwota.kube.objects import CRDS
from kwota.kube.resources import ADMISSION_CHECKS, CLUSTER_QUEUES, RESOURCE_FLAVORS, TOPOLOGIES, WORKLOADS
from tests.cli.running import kwota
from tests.controller.autoscaler import (
    CRD,
    REQUESTS,
    TEMPLATES,
    add_check,
    autoscaler_says,
    install_autoscaler,
    is_gone,
    is_owned_by,
    notes,
)
from tests.controller.objects import conditions, template
from tests.support.controller import Controller, eventually
from tests.support.provisioning import checked_by
from tests.support.proxy import drop_answer, refuse


async def open_queue(team):
    await team.flavor()
    await add_check(team)
    await team.queue(cpu=4, **checked_by(team.name))


@pytest.fixture
async def cloud(controller, team):
    await install_autoscaler(team.client)
    await open_queue(team)
    return team


async def test_nothing_is_watched_for_no_check_and_finding_its_own_objects_is_no_error(
    control_plane, run_controller, proxy, team
):
    def is_ours(seen):
        return seen.path.endswith((TEMPLATES.plural, REQUESTS.plural))

    def lag_and_lose(seen):
        """The caches never hear of what was created."""
        if is_ours(seen) and seen.watch:
            return refuse(503)
        if is_ours(seen) and seen.method == "POST" and seen.path not in lost:
            lost.add(seen.path)
            return drop_answer
        return None

    run_controller(None)
    lost, proxy.fault, request = set(), lag_and_lose, f"a-{team.name}-1"
    await install_autoscaler(team.client)
    controller = Controller(control_plane, kubeconfig=proxy.kubeconfig)
    try:
        await asyncio.to_thread(controller.ready)
        await eventually(lambda: "deciding" in controller.output())
        assert not any(map(is_ours, proxy.seen))
        await open_queue(team)
        await team.workload("a", cpu=1)
        await eventually(lambda: is_owned_by(team, f"ppt-{request}-main", TEMPLATES, request))
        assert (await team.get("a"))["status"]["admissionChecks"][0]["message"] == ""
        assert (len(lost), await notes(team, "FailedCreate")) == (2, [])
    finally:
        await asyncio.to_thread(controller.stop)


async def test_a_check_waits_for_the_autoscalers_crd_and_then_retries_until_provisioned(
    control_plane, controller, team
):
    with contextlib.suppress(NotFound):
        await team.client.delete(CRDS.at(CRD))
    await open_queue(team)

    async def reasons():
        objects = [await team.client.get(kind.at(team.name), dict) for kind in (ADMISSION_CHECKS, CLUSTER_QUEUES)]
        return [conditions(obj)["Active"]["reason"] for obj in objects] == [
            "AutoscalerMissing",
            "AdmissionCheckInactive",
        ]

    async def is_warned_of():
        _, output = await asyncio.to_thread(kwota, "check", "--kubeconfig", control_plane.kubeconfig)
        return f"warning: cluster: AdmissionCheck {team.name}: The cluster does not serve ProvisioningRequest" in output

    await eventually(reasons)
    await team.workload("a", cpu=1)  # only now, or its request could meet the CRD on its way out
    assert await is_warned_of()
    await install_autoscaler(team.client)
    first, second = f"a-{team.name}-1", f"a-{team.name}-2"
    await autoscaler_says(team, first, "Failed")
    await autoscaler_says(team, second, "Provisioned")
    await team.wait("a", "Admitted")
    assert not await is_warned_of()
    assert await is_gone(team, first, REQUESTS)
    await eventually(lambda: is_owned_by(team, f"ppt-{second}-main", TEMPLATES, second))
    await eventually(lambda: notes(team, "AdmissionCheckUpdated"))
    await team.add_condition("a", "Finished")
    await eventually(lambda: is_gone(team, second, REQUESTS))
    await eventually(lambda: notes(team, "ProvisioningRequestCreated"))
    assert await notes(team, "FailedCreate") == []


async def test_a_job_whose_nodes_have_not_come_is_told_why_it_is_not_placed(controller, team):
    await install_autoscaler(team.client)
    await team.create(TOPOLOGIES, team.name, spec={"levels": [{"nodeLabel": "rack"}]})
    await team.create(RESOURCE_FLAVORS, team.name, spec={"topologyName": team.name, "nodeLabels": {"for": team.name}})
    await add_check(team)
    await team.queue(cpu=4, **checked_by(team.name))
    await team.workload("a", cpu=1)
    await autoscaler_says(team, f"a-{team.name}-1", "Provisioned")
    await team.wait_for_event("a", "SecondPassFailed", "ready domains: 0")
    for resource in (CLUSTER_QUEUES, RESOURCE_FLAVORS, TOPOLOGIES):  # or later tests would have nodes watched
        await team.client.delete(resource.at(team.name))
    await team.client.delete(WORKLOADS.path(team.name, "a"))


@pytest.mark.parametrize("resource", [TEMPLATES, REQUESTS], ids=lambda resource: resource.kind)
async def test_a_strangers_object_is_reported_and_left_alone_and_the_error_goes_with_it(cloud, resource):
    request = f"a-{cloud.name}-1"
    name = request if resource is REQUESTS else f"ppt-{request}-main"
    await eventually(lambda: cloud.client.get(REQUESTS.path(), dict))
    await cloud.create(resource, name, cloud.name, template=template(1))
    await cloud.workload("a", cpu=1)

    async def message_is(text):
        return (await cloud.get("a", WORKLOADS))["status"]["admissionChecks"][0]["message"] == text

    [note] = await eventually(lambda: notes(cloud, "FailedCreate"))
    assert note.startswith(f'Error creating {resource.kind} "{name}"')
    await eventually(lambda: message_is(note))
    assert "ownerReferences" not in (await cloud.get(name, resource))["metadata"]
    await cloud.client.delete(resource.path(cloud.name, name))
    await eventually(lambda: message_is(""))
    assert await is_owned_by(cloud, request, REQUESTS, "a")
