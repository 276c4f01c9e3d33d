"""One caller cannot make the server hold more than one answer, or work out more than its limits allow."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestClient, TestServer

from kwota.kube.access import User
from kwota.kube.turns import MOST_OPEN_REQUESTS
from kwota.server.present import PresentAnswers
from kwota.server.routes import routes

ANSWERS = "/apis/server.kwota/v1/answers"


def client_of_ann():
    async def user(_):
        return User("ann")

    sources = SimpleNamespace(access=SimpleNamespace(user=user), viewers=None, database=None)
    return TestClient(TestServer(routes(sources)))


async def test_answers_that_nobody_reads_do_not_pile_up(monkeypatch):
    made = []

    async def top(*_):
        made.append("x" * (32 << 20))  # more than sockets hold
        return made[-1]

    monkeypatch.setattr(PresentAnswers, "top", top)
    async with client_of_ann() as client:
        unread = await client.get(f"{ANSWERS}/top")
        later = [asyncio.ensure_future(client.get(f"{ANSWERS}/top")) for _ in range(MOST_OPEN_REQUESTS)]
        first = await next(asyncio.as_completed(later))
        assert (unread.status, first.status, len(made)) == (200, 429, 1)
        for each in later:
            each.cancel()


@pytest.mark.parametrize("replicas", [1001, 1001.0, 1e9])
async def test_replicas_count_however_they_are_written(replicas):
    job = {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "metadata": {"name": "many"}}
    question = {"namespace": "lab", "unqueued": [job | {"spec": {"replicas": replicas}}]}
    async with client_of_ann() as client:
        answer = await client.post(f"{ANSWERS}/explain", json=question)
        assert (answer.status, "at most 1,000" in await answer.text()) == (400, True)
