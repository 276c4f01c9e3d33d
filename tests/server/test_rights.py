"""What the server asks the API server about a user, and how it copes with a watch that lags."""

import asyncio
from types import SimpleNamespace

import pytest

from kwota.kube.access import Access, User
from kwota.server import rights
from kwota.server.present import PresentAnswers
from kwota.server.questions import AskedWorkload, ExplainQuestion
from kwota.server.rights import DENIAL_SECONDS, GRANT_SECONDS, Viewers
from kwota.server.sources import Sources
from tests.controller.objects import Team
from tests.support.controller import eventually

RBAC = "/apis/rbac.authorization.k8s.io/v1"
OTHERS = [f"other-{number}" for number in range(60)]


class CountingAccess(Access):
    reviews = open_now = most_open = 0

    async def allows(self, user, attributes, **options):
        self.reviews, self.open_now = self.reviews + 1, self.open_now + 1
        self.most_open = max(self.most_open, self.open_now)
        try:
            return await super().allows(user, attributes, **options)
        finally:
            self.open_now -= 1


@pytest.fixture
async def reader(client, namespace):
    """A user who may list the Workloads of the namespace."""
    rules = [{"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": ["list"]}]
    await client.create(f"{RBAC}/namespaces/{namespace}/roles", {"metadata": {"name": "r"}, "rules": rules})
    binding = {"roleRef": {"kind": "Role", "name": "r"}, "subjects": [{"kind": "User", "name": namespace}]}
    await client.create(f"{RBAC}/namespaces/{namespace}/rolebindings", {"metadata": {"name": "r"}, **binding})
    await may_list(client, namespace, True)
    return User(namespace)


async def may_list(client, namespace, wanted):
    right = {"verb": "list", "group": "kueue.x-k8s.io", "resource": "workloads", "namespace": namespace}

    async def probe():
        return await Access(client).allows(User(namespace), right) == wanted

    await eventually(probe)


async def test_each_namespace_is_asked_about_once_until_the_answer_is_old(client, namespace, reader, monkeypatch):
    async def namespaces():
        return [*OTHERS, namespace]

    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(rights, "time", clock)
    access = CountingAccess(client)
    viewers = Viewers(access, namespaces)
    assert ((await viewers.within(reader, [namespace, "", "x" * 64])).namespaces, access.reviews) == ({namespace}, 3)
    found = await asyncio.gather(*(viewers.of(reader) for _ in range(5)))
    assert {(each.namespaces, each.reads_all_queues) for each in found} == {(frozenset([namespace]), False)}
    assert (access.reviews, access.most_open) == (3 + len(OTHERS), 4)

    await client.delete(f"{RBAC}/namespaces/{namespace}/rolebindings/r")
    await may_list(client, namespace, False)
    clock.now += GRANT_SECONDS
    assert ((await viewers.of(reader)).namespaces, access.reviews) == (frozenset(), 6 + len(OTHERS))
    clock.now += DENIAL_SECONDS
    await viewers.of(reader)
    assert access.reviews == 9 + 2 * len(OTHERS)

    access.reviews = 0
    assert ((await viewers.of(User("root", groups=("system:masters",)))).namespaces, access.reviews) == (None, 2)


async def test_a_workload_that_no_watch_has_brought_yet_is_explained(client, controller, namespace, reader):
    never_run = SimpleNamespace(create_task=lambda watch: watch.close())
    sources, team = Sources(client, None, None, never_run), Team(client, namespace)
    await sources.cluster.look()
    await team.workload("new", 1)
    version = int((await team.get("new"))["metadata"]["resourceVersion"])
    assert all(obj.key != f"{namespace}/new" for obj in (await sources.cluster.look())[0].objects)
    question = ExplainQuestion(namespace=namespace, workloads=[AskedWorkload(name="new", resource_version=version)])
    (answer,) = (await PresentAnswers(sources).explain(reader, question)).items
    assert (answer.workload, answer.cause.code) == (f"{namespace}/new", "LocalQueueMissing")
