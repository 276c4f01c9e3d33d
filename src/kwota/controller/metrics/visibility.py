"""The visibility.kueue.x-k8s.io API: who waits in a queue, and in which order. Kwota adds a user's own allowance."""

from collections.abc import Iterable

import msgspec
from aiohttp import web

from kwota.api.standings import OwnStandings
from kwota.api.unstructured import Doc
from kwota.api.workload import Workload
from kwota.controller.metrics.allowance import OwnAllowance
from kwota.controller.metrics.known_queues import KnownQueues
from kwota.install.aggregation import GROUP, VISIBILITY_API
from kwota.kube.access import Access, failure
from kwota.kube.errors import ApiError
from kwota.kube.listening import respond_in_chunks
from kwota.kube.pacing import paced

_DEFAULT_LIMIT, _MAX_LIMIT = 1000, 100_000


def visibility_app(queues: KnownQueues, access: Access, own: OwnAllowance) -> web.Application:
    async def pending_workloads(request: web.Request) -> web.StreamResponse:
        version, name = request.match_info["version"], request.match_info["name"]
        namespace = request.match_info.get("namespace", "")
        plural = "localqueues" if namespace else "clusterqueues"
        target = {"resource": plural, "subresource": "pendingworkloads", "namespace": namespace, "name": name}
        await access.require(request, {"group": GROUP, "version": version, **target})
        local = queues.local_queues.get(f"{namespace}/{name}")
        if not (local if namespace else name in queues.cluster_queues):
            raise failure(web.HTTPNotFound, f'{plural[:-1]}.{GROUP} "{name}" not found')
        offset, limit = _count(request, "offset", 0), min(_count(request, "limit", _DEFAULT_LIMIT), _MAX_LIMIT)
        items: list[msgspec.Raw] = []
        waiting = await queues.pending(local.spec.cluster_queue if local else name)
        async for workload, in_cluster_queue, in_local_queue in paced(_positions(waiting)):
            if len(items) == limit:
                break
            ours = not local or (workload.metadata.namespace, workload.spec.queue_name) == (namespace, name)
            if ours and (in_local_queue if local else in_cluster_queue) >= offset:
                items.append(msgspec.Raw(msgspec.json.encode(_item(workload, in_cluster_queue, in_local_queue))))
        summary = {"apiVersion": f"{GROUP}/{version}", "kind": "PendingWorkloadsSummary", "metadata": {}}
        return await respond_in_chunks(request, [msgspec.json.encode(summary | {"items": items})], "application/json")

    async def allowance(request: web.Request) -> web.Response:
        """The request has no way to name a user: it is always for whoever sent it."""
        version, namespace, name = (request.match_info[part] for part in ("version", "namespace", "name"))
        target = {"resource": "localqueues", "subresource": "allowance", "namespace": namespace, "name": name}
        user = await access.require(request, {"group": GROUP, "version": version, **target})
        if (local := queues.local_queues.get(f"{namespace}/{name}")) is None:
            raise failure(web.HTTPNotFound, f'localqueue.{GROUP} "{name}" not found')
        try:
            answer = OwnStandings(api_version=f"{GROUP}/{version}", items=await own.of(user.username, local))
        except ApiError as error:
            raise failure(web.HTTPServiceUnavailable, f"cannot read what has been spent: {error}") from error
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    app = web.Application()
    root = VISIBILITY_API.add_discovery(app, _resources())
    app.router.add_get(root + "/clusterqueues/{name}/pendingworkloads", pending_workloads)
    app.router.add_get(root + "/namespaces/{namespace}/localqueues/{name}/pendingworkloads", pending_workloads)
    app.router.add_get(root + "/namespaces/{namespace}/localqueues/{name}/allowance", allowance)
    return app


def _count(request: web.Request, name: str, default: int) -> int:
    try:
        return min(max(0, int(request.query.get(name, default))), 2**31)
    except ValueError:
        raise failure(web.HTTPBadRequest, f"{name} must be a whole number") from None


def _positions(waiting: Iterable[Workload]) -> Iterable[tuple[Workload, int, int]]:
    ahead: dict[tuple[str, str], int] = {}
    for position, workload in enumerate(waiting):
        local = workload.metadata.namespace, workload.spec.queue_name
        ahead[local] = ahead.get(local, -1) + 1
        yield workload, position, ahead[local]


def _item(workload: Workload, in_cluster_queue: int, in_local_queue: int) -> Doc:
    meta = workload.metadata
    owners = [
        {"apiVersion": o.api_version, "kind": o.kind, "name": o.name, "uid": o.uid} for o in meta.owner_references
    ]
    identity = {"name": meta.name, "namespace": meta.namespace, "creationTimestamp": meta.creation_timestamp}
    return {
        "metadata": identity | ({"ownerReferences": owners} if owners else {}),
        "priority": workload.spec.priority or 0,
        "localQueueName": workload.spec.queue_name,
        "positionInClusterQueue": in_cluster_queue,
        "positionInLocalQueue": in_local_queue,
    }


def _resources() -> list[Doc]:
    resources: list[Doc] = []
    for kind, namespaced in (("ClusterQueue", False), ("LocalQueue", True)):
        plural, common = f"{kind.lower()}s", {"singularName": "", "namespaced": namespaced}
        resources.append(common | {"name": plural, "kind": kind, "verbs": []})
        resources.append(
            common | {"name": f"{plural}/pendingworkloads", "kind": "PendingWorkloadsSummary", "verbs": ["get"]}
        )
    own = {"name": "localqueues/allowance", "singularName": "", "namespaced": True}
    resources.append(own | {"kind": "Allowance", "verbs": ["get"]})
    return resources
