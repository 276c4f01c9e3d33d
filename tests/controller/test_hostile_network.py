"""Each test stages one bad moment for the write that admits `first`, while `second` wants the same quota."""

import asyncio
import secrets

import pytest
import pytest_asyncio

from kwota.kube.client import Client
from kwota.kube.resources import NAMESPACES, WORKLOADS
from tests.controller.objects import Team, holds
from tests.support.controller import Controller, eventually
from tests.support.proxy import Proxy, delay, drop_answer, drop_request, land_late, refuse

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def network(control_plane, run_controller):
    run_controller(None)
    async with Proxy(control_plane) as proxy, Client.connect(control_plane.kubeconfig) as client:
        controller = Controller(control_plane, kubeconfig=proxy.kubeconfig)
        try:
            await asyncio.to_thread(controller.ready)
            yield proxy, client
        finally:
            controller.stop()


@pytest_asyncio.fixture(loop_scope="module")
async def stage(network):
    proxy, client = network
    proxy.fault = lambda seen: None
    team = Team(client, f"test-{secrets.token_hex(4)}")
    await team.create(NAMESPACES, team.name)
    await team.flavor()
    await team.queue(cpu=1)

    def admits_first(seen):
        return seen.path == WORKLOADS.path(team.name, "first", "status") and b'"admission"' in seen.body

    return proxy, team, admits_first


@pytest.mark.parametrize("fault", [drop_request, drop_answer, refuse(500), refuse(429, Retry_After="0"), refuse(409)])
async def test_a_failed_admission_is_made_again(stage, fault):
    proxy, team, admits_first = stage
    struck = proxy.once(admits_first, fault)
    await team.workload("first", cpu=1)
    await struck.wait()
    await team.workload("second", cpu=1)
    await team.wait("first", "Admitted")
    await team.wait("second", "QuotaReserved", "False")
    await team.add_condition("first", "Finished")
    await team.wait("second", "Admitted")


async def test_a_write_in_doubt_keeps_its_quota_until_it_lands(stage):
    proxy, team, admits_first = stage
    land = asyncio.Event()
    proxy.fault = lambda seen: refuse(503) if admits_first(seen) else None
    struck = proxy.once(admits_first, land_late(land.wait))
    await team.workload("first", cpu=1)
    await struck.wait()
    await team.workload("second", cpu=1, priority=10)
    await team.wait("second", "QuotaReserved", "False")
    land.set()
    await team.wait("first", "Admitted")
    assert not holds(await team.get("second"), "QuotaReserved")


async def test_an_admission_overtaken_by_a_deactivation_is_withdrawn(stage):
    proxy, team, admits_first = stage
    go = asyncio.Event()
    struck = proxy.once(admits_first, delay(go.wait))
    await team.workload("first", cpu=1)
    await struck.wait()
    await team.client.merge(WORKLOADS.path(team.name, "first"), {"spec": {"active": False}})
    await team.workload("second", cpu=1)
    go.set()
    await team.wait("second", "Admitted")
    assert "admission" not in (await team.get("first")).get("status", {})


async def test_a_workload_that_a_policy_will_not_let_in_steps_aside(stage):
    proxy, team, admits_first = stage
    proxy.fault = lambda seen: refuse(403) if admits_first(seen) else None
    await team.workload("first", cpu=1)
    await eventually(lambda: any(map(admits_first, proxy.seen)))
    await team.workload("second", cpu=1)
    await team.wait("second", "Admitted")
    proxy.fault = lambda seen: None
    await team.add_condition("second", "Finished")
    await team.wait("first", "Admitted")
