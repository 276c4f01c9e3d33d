import asyncio
import time

import pytest

from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.election import Election
from kwota.kube.resources import LEASES
from tests.support.controller import eventually
from tests.support.proxy import delay, drop_answer, drop_request

BRISK = {"duration": 4, "renew_deadline": 3, "retry_period": 0.1}


async def test_a_release_hands_over_without_waiting_for_the_lease(client, namespace):
    first, second = (Election(client, namespace, "lead", duration=600, renew_deadline=300) for _ in range(2))
    await first.acquire()
    waiting = asyncio.create_task(second.acquire())
    await asyncio.wait([waiting], timeout=0.3)
    assert second.seconds_left() < 0 < first.seconds_left()
    await first.release()
    await asyncio.wait_for(waiting, 30)
    assert first.seconds_left() < 0 < second.seconds_left()
    spec = (await client.get(LEASES.path(namespace, "lead"), dict))["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == (second.identity, 1)


async def test_a_leader_that_is_cut_off_stops_before_another_starts(client, proxy, namespace):
    async with Client.connect(proxy.kubeconfig) as proxied:
        first, second = Election(proxied, namespace, "lead", **BRISK), Election(client, namespace, "lead", **BRISK)
        await first.acquire()
        holding = asyncio.create_task(first.hold())
        await proxy.once(lambda seen: seen.method == "PATCH", drop_answer).wait()
        renewals = len(proxy.seen)
        await eventually(lambda: len(proxy.seen) > renewals + 4)
        assert not holding.done(), "a renewal that landed unheard must not cost the lead"

        proxy.fault = lambda seen: drop_request
        await second.acquire()
        assert first.seconds_left() < 0
        with pytest.raises(KwotaError, match="no longer the leader"):
            await holding


async def test_renewals_slower_than_their_period_keep_the_lead(proxy, namespace):
    async with Client.connect(proxy.kubeconfig) as proxied:
        election = Election(proxied, namespace, "lead", duration=600, renew_deadline=300, retry_period=0.05)
        await election.acquire()
        answer = asyncio.Event()
        proxy.fault = lambda seen: delay(answer.wait)
        holding, asked = asyncio.create_task(election.hold()), len(proxy.seen)
        await eventually(lambda: len(proxy.seen) > asked + 3)
        proxy.fault = lambda seen: drop_request
        until = time.monotonic() + election.seconds_left()
        answer.set()
        await eventually(lambda: time.monotonic() + election.seconds_left() > until + 0.1)
        holding.cancel()


async def test_a_leader_whose_lease_is_taken_gives_up(client, namespace):
    election = Election(client, namespace, "lead", duration=600, renew_deadline=300, retry_period=0.05)
    await election.acquire()
    await client.merge(LEASES.path(namespace, "lead"), {"spec": {"holderIdentity": "rival"}})
    with pytest.raises(KwotaError, match="someone else has taken"):
        await election.hold()
    assert election.seconds_left() < 0
