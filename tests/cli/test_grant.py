"""`kwota grant` on a cluster, with names that are right and wrong."""

import asyncio

from kwota.kube.resources import QUEUE_POLICIES
from tests.cli.running import kwota
from tests.support.queueing import Office, job, manifest


async def test_a_name_that_has_used_nothing_gets_its_hours_and_a_note(client, control_plane, namespace, controller):
    office = await Office(client, control_plane, namespace).open()
    budgets = [{"per": per, "resource": "cpu", "hours": 10, "period": "Week"} for per in ("User", "LocalQueue")]
    await client.create(QUEUE_POLICIES.path(), manifest(QUEUE_POLICIES, namespace, spec={"budgets": budgets}))
    await office.submit(job("holder", 6, annotations={"kwota/user": "ann@example.com"}))

    async def grant(*flags):
        place = ("--kubeconfig", control_plane.kubeconfig, "-n", namespace)
        status, printed = await asyncio.to_thread(kwota, "grant", namespace, "--hours", 5, *flags, *place)
        assert status == 0
        return printed.replace(f"queuepolicy.policy.kwota/{namespace} granted\n", "")

    assert await grant("--user", "ann@example.com") == ""
    assert await grant("--localqueue", "main") == ""
    assert "so check the name (did you mean ann@example.com?)" in await grant("--user", "ann")
    assert f"(did you mean {namespace}/main?)" in await grant("--localqueue", "mian")
    grants = (await client.get(QUEUE_POLICIES.at(namespace), dict))["spec"]["grants"]
    assert [each["account"] for each in grants] == ["ann@example.com", f"{namespace}/main", "ann", f"{namespace}/mian"]
