"""What a signed-in user may see. The cluster's RBAC decides."""

import asyncio
from collections.abc import Iterable

from kwota.api.viewer import Viewer
from kwota.kube.access import Access, User
from kwota.kube.resources import CLUSTER_QUEUES, WORKLOADS, Resource


async def viewer_of(access: Access, user: User, namespaces: Iterable[str]) -> Viewer:
    """RBAC cannot be asked where a user has a right, so it is asked about each of `namespaces`."""

    async def may_list(kind: Resource, namespace: str = "") -> bool:
        group = kind.api_version.partition("/")[0]
        return await access.allows(
            user, {"verb": "list", "group": group, "resource": kind.plural, "namespace": namespace}
        )

    reads_all_jobs, reads_all_queues = await asyncio.gather(may_list(WORKLOADS), may_list(CLUSTER_QUEUES))
    if reads_all_jobs:
        return Viewer(user.username, None, reads_all_queues)
    names = list(namespaces)
    verdicts = await asyncio.gather(*(may_list(WORKLOADS, name) for name in names))
    readable = frozenset(name for name, is_allowed in zip(names, verdicts, strict=True) if is_allowed)
    return Viewer(user.username, readable, reads_all_queues)
