import asyncio

import msgspec
import pytest

from kwota.kube.informer import Informer
from kwota.kube.resources import Resource
from tests.support.controller import eventually

MAPS = Resource("v1", "ConfigMap", "configmaps")


class Count(msgspec.Struct):
    n: str


class Counted(msgspec.Struct):
    data: Count


@pytest.fixture
async def informer(client, namespace):
    informer = Informer(client, MAPS, Counted, fields=f"metadata.namespace={namespace}")
    informer.changes = []
    informer.subscribe(lambda *pair: informer.changes.append(tuple(obj and obj.data.n for obj in pair)))
    return informer


def counted(name, n):
    return {"metadata": {"name": name}, "data": {"n": n}}


async def test_lists_then_follows_changes(client, namespace, informer):
    await client.create(MAPS.path(namespace), counted("a", "1"))
    task = asyncio.create_task(informer.run())
    await informer.synced.wait()
    informer.offer(await client.merge(MAPS.path(namespace, "a"), {"data": {"n": "2"}}))
    await client.delete(MAPS.path(namespace, "a"))
    await eventually(lambda: not informer.objects)
    task.cancel()
    assert informer.changes == [(None, "1"), ("1", "2"), ("2", None)]
