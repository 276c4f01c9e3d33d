"""What a signed-in user may see. The cluster's RBAC decides."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass, field

import msgspec

from kwota.api.viewer import Viewer
from kwota.kube.access import Access, User
from kwota.kube.resources import CLUSTER_QUEUES, WORKLOADS, Resource

GRANT_SECONDS = 30  # so a revoked right ends within this time
DENIAL_SECONDS = 60
_NAMED_DENIAL_SECONDS = 2  # of a namespace that the user names, so that a new right soon works there
_REVIEWS_AT_ONCE = 16
_REVIEWS_FOR_ONE_USER = 4
_MOST_USERS = 1024
_LONGEST_NAMESPACE = 63

_Right = tuple[Resource, str]  # to list a kind in a namespace, or everywhere


@dataclass
class _Verdicts:
    """Each with the time at which it was asked for."""

    known: dict[_Right, tuple[float, bool]] = field(default_factory=dict)
    sweeping: asyncio.Lock = field(default_factory=asyncio.Lock)
    used: float = 0

    def recall(self, right: _Right, denial_seconds: float) -> bool | None:
        asked, is_allowed = self.known.get(right, (-math.inf, False))
        return is_allowed if time.monotonic() - asked < (GRANT_SECONDS if is_allowed else denial_seconds) else None


class Viewers:
    """RBAC cannot be asked where a user has a right, so it is asked about each namespace, and the answers are kept.

    Its methods raise ApiError if the API server does not tell.
    """

    def __init__(self, access: Access, namespaces: Callable[[], Awaitable[Collection[str]]]) -> None:
        self._access, self._namespaces = access, namespaces
        self._users: dict[bytes, _Verdicts] = {}  # the least recent first
        self._reviews = asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def of(self, user: User) -> Viewer:
        """With every namespace that they may read, of the cluster's and the history's."""
        viewer = await self.within(user, ())
        return viewer if viewer.namespaces is None else await self.within(user, (), await self._namespaces())

    async def within(self, user: User, named: Collection[str], others: Collection[str] = ()) -> Viewer:
        """Unless they may read all namespaces, only these count: the few that they have `named`, and `others`."""
        verdicts = self._verdicts_of(user)

        async def may_list(kind: Resource, namespace: str, denial_seconds: float) -> bool:
            if (is_allowed := verdicts.recall((kind, namespace), denial_seconds)) is None:
                group = kind.api_version.partition("/")[0]
                right = {"verb": "list", "group": group, "resource": kind.plural, "namespace": namespace}
                async with self._reviews:
                    asked = time.monotonic()
                    is_allowed = await self._access.allows(user, right, remember=False)
                verdicts.known[kind, namespace] = asked, is_allowed
            return is_allowed

        async def readable(names: Iterator[str], denial_seconds: float) -> list[str]:
            possible = (name for name in names if 0 < len(name) <= _LONGEST_NAMESPACE)
            return [name for name in possible if await may_list(WORKLOADS, name, denial_seconds)]

        reads_all_queues = await may_list(CLUSTER_QUEUES, "", _NAMED_DENIAL_SECONDS)
        if await may_list(WORKLOADS, "", _NAMED_DENIAL_SECONDS):
            return Viewer(user.username, None, reads_all_queues)
        found = await readable(iter(named), _NAMED_DENIAL_SECONDS)
        if others:
            async with verdicts.sweeping:  # their other requests then find the answers
                rest = iter(others)
                sweeps = [asyncio.create_task(readable(rest, DENIAL_SECONDS)) for _ in range(_REVIEWS_FOR_ONE_USER)]
                try:
                    found += [name for part in await asyncio.gather(*sweeps) for name in part]
                finally:
                    for sweep in sweeps:
                        sweep.cancel()
        return Viewer(user.username, frozenset(found), reads_all_queues)

    def _verdicts_of(self, user: User) -> _Verdicts:
        key, now = msgspec.json.encode(user, order="sorted"), time.monotonic()
        verdicts = self._users[key] = self._users.pop(key, _Verdicts())
        if now - verdicts.used > _NAMED_DENIAL_SECONDS:  # or the names that a user makes up would pile up
            verdicts.known = {right: each for right, each in verdicts.known.items() if now - each[0] < DENIAL_SECONDS}
            verdicts.used = now
        for oldest, theirs in list(self._users.items()):
            if len(self._users) <= _MOST_USERS and now - theirs.used < 2 * DENIAL_SECONDS:
                break
            del self._users[oldest]
        return verdicts
