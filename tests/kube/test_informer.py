import asyncio

import msgspec
import pytest
from aiohttp import web

from kwota.kube import pacing
from kwota.kube.client import Client
from kwota.kube.informer import Informer
from kwota.kube.resources import Resource
from tests.support.controller import eventually
from tests.support.proxy import refuse

MAPS = Resource("v1", "ConfigMap", "configmaps")


class Count(msgspec.Struct):
    n: str


class Counted(msgspec.Struct):
    data: Count


@pytest.fixture
async def informer(proxy, client, namespace):
    """It has listed one object, `a`, and watches through the proxy. `changes` holds what happened since."""
    await client.create(MAPS.path(namespace), counted("a", "1"))
    async with Client.connect(proxy.kubeconfig) as proxied:
        informer = Informer(proxied, MAPS, Counted, namespace=namespace, silence=1.5)
        task = asyncio.create_task(informer.run())
        await eventually(lambda: any(seen.watch for seen in proxy.seen))
        informer.changes = []
        informer.subscribe(lambda *pair: informer.changes.append(tuple(o and o.data.n for o in pair)))
        yield informer
        task.cancel()


def counted(name, n):
    return {"metadata": {"name": name}, "data": {"n": n}}


def lists(proxy):
    return sum(not seen.watch for seen in proxy.seen)


async def too_old(proxy, request, seen):
    return web.Response(text='{"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}\n')


async def test_the_echo_of_an_offered_write_is_dropped(client, namespace, informer):
    informer.offer(await client.merge(MAPS.path(namespace, "a"), {"data": {"n": "2"}}))
    await client.delete(MAPS.path(namespace, "a"))
    await eventually(lambda: not informer.objects)
    assert informer.changes == [("1", "2"), ("2", None)]


async def test_a_late_answer_does_not_revive_a_deleted_object(client, namespace, informer):
    answer = await client.merge(MAPS.path(namespace, "a"), {"data": {"n": "2"}})
    await client.delete(MAPS.path(namespace, "a"))
    await eventually(lambda: not informer.objects)
    informer.offer(answer)
    assert not informer.objects


async def test_a_late_answer_does_not_revive_what_a_list_is_dropping(client, namespace):
    await client.create(MAPS.path(namespace), counted("a", "1"))
    informer = Informer(client, MAPS, Counted, namespace=namespace)
    await informer.relist()
    answer = await client.merge(MAPS.path(namespace, "a"), {"data": {"n": "2"}})
    await client.delete(MAPS.path(namespace, "a"))
    informer.subscribe(lambda before, after: after or informer.offer(answer))
    await informer.relist()
    assert not informer.objects


@pytest.mark.parametrize("cut", [True, False], ids=["disconnect", "silence"])
async def test_a_broken_watch_resumes_without_a_list(proxy, client, namespace, informer, cut):
    proxy.muted = True
    resumed = proxy.once(lambda seen: seen.watch, None)
    await client.merge(MAPS.path(namespace, "a"), {"data": {"n": "2"}})
    if cut:
        proxy.cut_watches()
    await resumed.wait()
    proxy.muted = False
    await eventually(lambda: informer.changes == [("1", "2")])
    assert lists(proxy) == 1


@pytest.mark.parametrize("gone", [too_old, refuse(410)], ids=["in the stream", "as status"])
async def test_a_relist_reports_what_was_deleted_and_replaced(proxy, client, namespace, informer, gone):
    await client.create(MAPS.path(namespace), counted("b", "2"))
    await client.create(MAPS.path(namespace), counted("unchanged", "3"))
    await eventually(lambda: len(informer.objects) == 3)
    proxy.muted = True
    informer.changes.clear()
    for name in "ab":
        await client.delete(MAPS.path(namespace, name))
    await client.create(MAPS.path(namespace), counted("b", "4"))
    proxy.once(lambda seen: seen.watch, gone)
    proxy.cut_watches()
    await eventually(lambda: len(informer.changes) == 3)
    assert informer.changes == [("2", None), (None, "4"), ("1", None)]


async def test_an_undecodable_object_stops_nothing_else(client, namespace, informer):
    await client.merge(MAPS.path(namespace, "a"), {"data": {"n": None, "m": "1"}})
    await client.create(MAPS.path(namespace), counted("b", "2"))
    await eventually(lambda: informer.changes == [(None, "2")])
    assert "missing required field `n`" in informer.undecodable[f"{namespace}/a"].why
    await client.delete(MAPS.path(namespace, "a"))
    await eventually(lambda: not informer.undecodable)


async def test_an_object_that_breaks_a_decoder_stops_nothing_else(client, namespace):
    for name, n in (("a", "many"), ("b", "2")):
        await client.create(MAPS.path(namespace), counted(name, n))
    informer = Informer(
        client, MAPS, int, namespace=namespace, decode=lambda doc: int(msgspec.json.decode(doc)["data"]["n"])
    )
    await informer.relist()
    assert informer.objects == {f"{namespace}/b": 2}
    assert "many" in informer.undecodable[f"{namespace}/a"].why


async def test_an_optional_kind_is_empty_until_its_crd_comes(client, namespace):
    group = f"{namespace}.example.com"
    things = Resource(f"{group}/v1", "Thing", "things")
    informer = Informer(client, things, dict, optional=True)
    await informer.relist()
    assert informer.synced.is_set()

    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": group, "scope": "Cluster", "names": {"plural": "things", "kind": "Thing"}, "versions": [version]}
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    await client.create(crds, {"metadata": {"name": f"things.{group}"}, "spec": spec})
    task = asyncio.create_task(informer.run())
    thing = {"apiVersion": things.api_version, "kind": "Thing", "metadata": {"name": "one"}}
    await eventually(lambda: client.create(things.path(), thing))
    await eventually(lambda: "one" in informer.objects)
    task.cancel()


async def test_no_exception_ends_it(client, namespace, informer, monkeypatch):
    def fail_once(event):
        monkeypatch.undo()
        raise ZeroDivisionError

    monkeypatch.setattr(informer, "_take", fail_once)
    informer.subscribe_to_undecodable(lambda key: 1 / 0)
    await client.create(MAPS.path(namespace), {"metadata": {"name": "bare"}})
    await client.create(MAPS.path(namespace), counted("b", "2"))
    await eventually(lambda: informer.changes == [(None, "2")])


async def test_a_change_during_a_replay_is_told_once(client, namespace, monkeypatch):
    for name in "ab":
        await client.create(MAPS.path(namespace), counted(name, "1"))
    quiet = Informer(client, MAPS, Counted, namespace=namespace)
    await quiet.relist()
    edits = [await client.merge(MAPS.path(namespace, name), {"data": {"n": n}}) for name, n in ("a2", "b3")]
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 0)
    told = []
    replay = asyncio.create_task(quiet.replay_and_subscribe(lambda *pair: told.append([o and o.data.n for o in pair])))
    while not told:
        await asyncio.sleep(0)
    for edit in edits:
        quiet.offer(edit)
    await replay
    assert told == [[None, "1"], ["1", "2"], [None, "3"]]
