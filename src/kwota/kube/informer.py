"""A live copy of one collection: list, then watch, for ever."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import msgspec
import structlog

from kwota.kube.client import Client
from kwota.kube.discovery import is_served
from kwota.kube.errors import ApiError, Forbidden, NotFound, error_for
from kwota.kube.pacing import paced
from kwota.kube.resources import Resource
from kwota.kube.throttle import backoff

T = TypeVar("T")
_P = ParamSpec("_P")
Listener = Callable[[T | None, T | None], None]
"""Called with (before, after). `before` is None for a new object and `after` for a deleted one."""

log = structlog.get_logger()


class _Identity(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: int = 0

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _Head(msgspec.Struct, gc=False):
    metadata: _Identity


class WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Failure(msgspec.Struct):
    code: int = 500
    message: str = ""


class Undecodable(NamedTuple):
    document: bytes
    why: str


class _Version(NamedTuple):
    uid: str
    number: int


_head = msgspec.json.Decoder(_Head, strict=False).decode
decode_event = msgspec.json.Decoder(WatchEvent).decode


def version_of(document: bytes) -> int:
    return _head(document).metadata.resource_version


def raise_if_failure(event: WatchEvent) -> None:
    if event.type == "ERROR":
        failure = msgspec.json.decode(event.object, type=_Failure)
        raise error_for(failure.code, failure.message, writing=False)


class Informer(Generic[T]):
    """`objects` maps "namespace/name" or "name" to the newest version seen, and never goes back in time.

    An object that does not decode keeps its last good version, if any, and is noted in `undecodable`.
    An `optional` collection counts as empty while its CRD is absent. `decode` takes the place of plain decoding.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        into: type[T],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        optional: bool = False,
        decode: Callable[[bytes], T] | None = None,
        silence: float = 60,
    ) -> None:
        self.resource = resource
        self.objects: dict[str, T] = {}
        self.synced = asyncio.Event()
        self.problem = ""
        self.is_served = False  # as of the last list
        self._served_listeners: list[Callable[[], None]] = []
        self._decode = decode or msgspec.json.Decoder(into).decode
        self.undecodable: dict[str, Undecodable] = {}
        self._undecodable_listeners: list[Callable[[str], None]] = []
        self._client = client
        self._path = resource.path(namespace)
        self._selectors = {name: text for name, text in (("labelSelector", labels), ("fieldSelector", fields)) if text}
        self._optional = optional
        self._silence = silence
        self._listeners: list[tuple[Listener[T], set[str]]] = []  # each with the keys that it has yet to be shown
        self._versions: dict[str, _Version] = {}
        self._position = 0  # every change up to this version has been seen
        self._listing = asyncio.Lock()

    def subscribe(self, listener: Listener[T]) -> None:
        """It hears of the changes from now on."""
        self._listeners.append((listener, set()))

    async def replay_and_subscribe(self, listener: Listener[T]) -> None:
        """The objects already known are presented as new, each as it is when its turn comes."""
        unseen = set(self.objects)
        self._listeners.append((listener, unseen))
        async for key in paced(list(self.objects)):
            unseen.remove(key)
            if (obj := self.objects.get(key)) is not None:
                self._tell(listener, None, obj)
        unseen.clear()  # only this gives its memory back

    def subscribe_to_undecodable(self, listener: Callable[[str], None]) -> None:
        """It gets each key that is in `undecodable`, and then each whose entry comes, changes or goes."""
        self._undecodable_listeners.append(listener)
        for key in self.undecodable:
            self._tell(listener, key)

    def subscribe_to_served(self, listener: Callable[[], None]) -> None:
        """It is called when the CRD of an optional collection has come or gone."""
        self._served_listeners.append(listener)

    def offer(self, document: bytes) -> None:
        """Take the answer to a read or write now, without waiting for the watch to echo it."""
        identity = _head(document).metadata
        if identity.resource_version > self._position:
            self._store(identity, document)

    def remind(self, key: str) -> None:
        """Have the listeners look at an unchanged object again."""
        if (obj := self.objects.get(key)) is not None:
            self._announce(key, obj, obj)

    async def refresh(self, key: str) -> None:
        """Read one object afresh."""
        known = self._versions.get(key)
        try:
            self.offer(await self._client.request("GET", self.resource.at(key)))
        except NotFound:
            if known and self._versions.get(key) == known:
                self._versions[key] = known._replace(uid="")  # so that a late echo does not revive it
                self._drop(key)

    async def relist(self) -> None:
        """When this returns, `objects` is at least as new as the moment of the call."""
        async with self._listing:
            try:
                await self._list()
            except (NotFound, Forbidden) as error:
                # Rights are checked first, so a role from before the CRD is told that it may not.
                if not self._optional or (
                    isinstance(error, Forbidden) and await is_served(self._client, self.resource)
                ):
                    raise
                self._position = 0
                self._versions.clear()
                async for key in paced(list(self.objects)):
                    self._drop(key)
        if self.is_served != bool(self._position):
            self.is_served = not self.is_served
            for listener in self._served_listeners:
                self._tell(listener)
        self.synced.set()

    async def run(self, *, listed: bool = False) -> None:
        """With `listed`, it goes on from a `relist` that the caller has made."""
        failures, must_list = 0, not (listed and self._position)
        while True:
            began = time.monotonic()
            try:
                if must_list:
                    await self.relist()
                if self._position:
                    must_list = False
                    await self._watch()
                else:
                    await asyncio.sleep(5)
            except Exception as error:  # whatever it was, a frozen cache would be worse
                # 504 is the answer to a version from the future, as after a restore from backup.
                must_list = must_list or not isinstance(error, ApiError) or error.status in (404, 410, 504)
                if self.problem != str(error):
                    unexpected = not isinstance(error, ApiError)
                    log.warning("watch interrupted", kind=self.resource.kind, error=str(error), exc_info=unexpected)
                self.problem = str(error)
            failures = 0 if time.monotonic() - began > 1 else failures + 1
            await asyncio.sleep(backoff(failures, longest=3))

    async def _list(self) -> None:
        listed: set[str] = set()
        position, previous = 0, self._position
        async for page in self._client.pages(self._path, self._selectors):
            position = int(page.metadata.resource_version)
            if position < previous:  # the store was restored from a backup
                async for key in paced(list(self._versions)):
                    self._versions[key] = self._versions[key]._replace(number=0)
                self._position = previous = 0
            async for item in paced(page.items):
                identity = _head(item).metadata
                listed.add(identity.key)
                self._store(identity, item)
        self._position = max(self._position, position)  # first, or a late answer could revive what is dropped here
        async for key in paced(list(self._versions)):
            if key not in listed and self._versions[key].number <= position:
                del self._versions[key]
                self._drop(key)
        self.problem = ""

    async def _watch(self) -> None:
        query = self._selectors | {
            "resourceVersion": str(self._position),
            "allowWatchBookmarks": "true",
            # The server ends a healthy watch sooner than we call it silent.
            "timeoutSeconds": str(max(1, int(self._silence * random.uniform(0.6, 0.85)))),
        }
        async with contextlib.aclosing(self._client.watch(self._path, query, self._silence)) as lines:
            async for line in lines:
                if self._listing.locked():  # what a list under way would miss must not overtake it
                    async with self._listing:
                        pass
                self._take(decode_event(line))

    def _take(self, event: WatchEvent) -> None:
        raise_if_failure(event)
        identity = _head(event.object).metadata
        self.problem = ""
        if identity.resource_version <= self._position:
            return
        self._position = identity.resource_version
        if event.type in ("ADDED", "MODIFIED"):
            self._store(identity, event.object)
        elif event.type == "DELETED":
            known = self._versions.get(identity.key)
            if known and known.number <= identity.resource_version:
                del self._versions[identity.key]
                self._drop(identity.key)

    def _store(self, identity: _Identity, document: bytes | msgspec.Raw) -> None:
        key = identity.key
        known = self._versions.get(key)
        if known and known.number >= identity.resource_version:
            return
        self._versions[key] = _Version(identity.uid, identity.resource_version)
        if known and known.uid != identity.uid:
            self._drop(key)
        document = bytes(document)  # or a Raw field would keep the whole page alive
        try:
            after = self._decode(document)
        except Exception as error:  # one bad object must not stop the others
            log.error("cannot read object", kind=self.resource.kind, object=key, error=str(error))
            self.undecodable[key] = Undecodable(document, str(error))
            self._announce_undecodable(key)
            return
        self._forget_undecodable(key)
        before = self.objects.get(key)
        self.objects[key] = after
        self._announce(key, before, after)

    def _announce_undecodable(self, key: str) -> None:
        for listener in self._undecodable_listeners:
            self._tell(listener, key)

    def _forget_undecodable(self, key: str) -> None:
        if self.undecodable.pop(key, None):
            self._announce_undecodable(key)

    def _drop(self, key: str) -> None:
        self._forget_undecodable(key)
        if (before := self.objects.pop(key, None)) is not None:
            self._announce(key, before, None)

    def _announce(self, key: str, before: T | None, after: T | None) -> None:
        for listener, unseen in self._listeners:
            if key not in unseen:
                self._tell(listener, before, after)

    def _tell(self, listener: Callable[_P, None], *args: _P.args, **options: _P.kwargs) -> None:
        try:
            listener(*args, **options)
        except Exception:  # one bad object must not stop the others
            log.exception("listener failed", kind=self.resource.kind)


class Informers:
    """One informer for each collection, shared by all who ask for it in the same way."""

    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._tasks = tasks
        self._all: dict[tuple[object, ...], Informer[Any]] = {}
        self._decoders: dict[tuple[object, ...], object] = {}

    def of(
        self,
        resource: Resource,
        into: type[T],
        *,
        labels: str = "",
        optional: bool = False,
        decode: Callable[[bytes], T] | None = None,
    ) -> Informer[T]:
        key = (resource, into, labels)
        if key not in self._all:
            self._all[key] = Informer(self._client, resource, into, labels=labels, optional=optional, decode=decode)
            self._tasks.create_task(self._all[key].run())
            self._decoders[key] = decode
        assert decode in (None, self._decoders[key]), (
            f"the first to ask for {resource.plural} decides how they are read"
        )
        return self._all[key]

    def cached_objects(self) -> int:
        return sum(len(informer.objects) for informer in self._all.values())

    def unsynced(self) -> list[Informer[Any]]:
        return [informer for informer in self._all.values() if not informer.synced.is_set()]

    async def synced(self) -> None:
        while waiting := self.unsynced():
            await waiting[0].synced.wait()

    async def relist(self) -> None:
        """Make every cache at least as new as this moment, however many attempts it takes."""
        await asyncio.gather(*(self.relist_one(informer) for informer in self._all.values()))

    async def relist_one(self, informer: Informer[Any]) -> None:
        for failures in itertools.count(1):
            try:
                await informer.relist()
                return
            except Exception as error:  # as in `Informer.run`
                log.warning("cannot list", kind=informer.resource.kind, error=str(error))
                await asyncio.sleep(backoff(failures, longest=3))
