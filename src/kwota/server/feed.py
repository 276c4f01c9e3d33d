"""Brings every change of one kind to the recorder.

An Informer would not do: it lists whenever it starts, and so skips what happened while it was down. This goes on from
the stored position, and lists only when the API server has forgotten that.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec
import structlog

from kwota.api.meta import Object
from kwota.api.users import user_of
from kwota.errors import KwotaError
from kwota.history.rules.lives import UserRule
from kwota.history.store.coverage import LATE_SECONDS, SILENCE_SECONDS
from kwota.history.store.database import DatabaseError
from kwota.history.store.recording import Batch, HistoryRecorder, ObjectChange
from kwota.kube.client import Client, Page
from kwota.kube.discovery import is_served
from kwota.kube.errors import Forbidden, Gone, NotFound
from kwota.kube.informer import WatchEvent, decode_event, raise_if_failure, version_of
from kwota.kube.pacing import paced
from kwota.kube.resources import Resource
from kwota.kube.throttle import backoff
from kwota.state_reader import users_guarded_since

T = TypeVar("T")

log = structlog.get_logger()

_WATCH_SECONDS = 5  # the orderly end of a watch is the proof that nothing has happened
_WRITE_SECONDS = 0.25
_MOST_UNWRITTEN_BYTES = 32 << 20
_decode_metadata = msgspec.json.Decoder(Object).decode


class _Overtaken(Exception):
    """The stored position is not one that this feed can go on from."""


class ChangeFeed:
    """An `optional` kind counts as empty while its CRD is absent."""

    def __init__(
        self,
        client: Client,
        recorder: HistoryRecorder,
        kind: type[Object],
        *,
        optional: bool = False,
        user_label: str = "",
    ) -> None:
        self._client, self._recorder, self._optional, self._user_label = client, recorder, optional, user_label
        self._resource, self._decode = Resource.of(kind), msgspec.json.Decoder(kind).decode
        self._unwritten: list[ObjectChange] = []
        self._written = self._position = self._confirmed = self._unwritten_bytes = 0
        self._last_write = -math.inf
        self._thread = ThreadPoolExecutor(1)  # its own, which slow questions cannot take

    @property
    def is_recording(self) -> bool:
        return time.monotonic() - self._last_write < SILENCE_SECONDS

    async def present_position(self) -> int:
        """0 if the kind is optional and absent."""
        try:
            return int((await self._client.get(self._resource.path(), Page, {"limit": "1"})).metadata.resource_version)
        except (NotFound, Forbidden):
            if self._optional and not await is_served(self._client, self._resource):
                return 0
            raise

    async def run(self) -> None:
        failures, problem, longest = 0, "", 3
        task = asyncio.current_task()
        while task and not task.cancelling():  # a TaskGroup drops a cancellation that comes together with an error
            try:
                await self._catch_up_and_follow()
            except* _Overtaken:
                pass
            except* KwotaError as errors:
                failures = 1 if self.is_recording else failures + 1
                if (error := str(errors.exceptions[0])) != problem or self.is_recording:
                    log.warning("recording interrupted", kind=self._resource.kind, error=error)
                self._last_write, problem = -math.inf, error
                # A full database fails only at the write, so each try costs the API server a replay or a listing.
                longest = 30 if isinstance(errors.exceptions[0], DatabaseError) else 3
            await asyncio.sleep(backoff(failures, longest))

    async def _in_thread(self, call: Callable[..., T], argument: object) -> T:
        return await asyncio.wrap_future(self._thread.submit(call, argument))

    async def _catch_up_and_follow(self) -> None:
        self._take_unwritten()
        self._written = self._position = await self._in_thread(self._recorder.position, self._resource.kind)
        present = await self.present_position()
        if not present:
            await self._write([], int(time.time()), 0, listing=True)
            await asyncio.sleep(_WATCH_SECONDS)
        elif 0 < self._position <= present:  # one from the future is from before the cluster was restored
            try:
                await self._follow(replayed_until=present)
            except* Gone:
                stored = await self._in_thread(self._recorder.position, self._resource.kind)
                if stored <= self._position:  # or another replica has got further
                    self._written = stored
                    await self._list()
        else:
            await self._list()

    async def _list(self) -> None:
        changes, position = [], 0
        async for page in self._client.pages(self._resource.path()):
            position = int(page.metadata.resource_version)
            changes += [ObjectChange(self._read(bytes(item)), int(time.time())) async for item in paced(page.items)]
        await self._write(changes, int(time.time()), position, listing=True)

    async def _follow(self, replayed_until: int) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._write_as_it_comes())
            while True:
                if not await self._watch(replayed_until):
                    while self._confirmed:  # the API server keeps the rest meanwhile
                        await asyncio.sleep(_WRITE_SECONDS)
                    replayed_until = await self.present_position()

    async def _watch(self, replayed_until: int) -> bool:
        """False if it has fallen behind, as when the database is slow or the process was suspended."""
        query = {
            "resourceVersion": str(self._position),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        began, position = time.time(), self._position  # the monotonic clock stops while a machine sleeps
        async with contextlib.aclosing(self._client.watch(self._resource.path(), query, 3 * _WATCH_SECONDS)) as lines:
            async for line in lines:
                if time.time() - began > LATE_SECONDS or self._unwritten_bytes > _MOST_UNWRITTEN_BYTES:
                    return False
                self._take(decode_event(line), replayed_until)
        lasted = time.time() - began
        if lasted < _WATCH_SECONDS / 2:  # cut short, as by an API server that is leaving
            await asyncio.sleep(_WRITE_SECONDS)
        elif lasted > LATE_SECONDS:
            return False
        elif not position < self._position < replayed_until:  # or more of the replay may follow
            self._confirmed = int(time.time())
        return True

    def _take(self, event: WatchEvent, replayed_until: int) -> None:
        raise_if_failure(event)
        document, now = bytes(event.object), int(time.time())
        self._position = max(self._position, version_of(document))
        if event.type in ("ADDED", "MODIFIED", "DELETED"):
            is_replayed = self._position <= replayed_until
            self._unwritten.append(ObjectChange(self._read(document), now, event.type == "DELETED", is_replayed))
            self._unwritten_bytes += len(document)
            self._confirmed = now
        elif self._position >= replayed_until:
            self._confirmed = now

    def _read(self, document: bytes) -> Object:
        try:
            return self._decode(document)
        except msgspec.DecodeError as error:
            bare = _decode_metadata(document)
            log.error("cannot read object", kind=self._resource.kind, object=bare.key, error=str(error))
            return bare

    async def _write_as_it_comes(self) -> None:
        while True:
            await asyncio.sleep(_WRITE_SECONDS)
            if self._confirmed:
                await self._write(*self._take_unwritten(), self._position)

    def _take_unwritten(self) -> tuple[list[ObjectChange], int]:
        """With the time at which they were the latest."""
        taken = self._unwritten, self._confirmed
        self._unwritten, self._unwritten_bytes, self._confirmed = [], 0, 0
        return taken

    async def _write(self, changes: Sequence[ObjectChange], seen: int, position: int, listing: bool = False) -> None:
        # Asked after the changes were read, so that no time without the guard can lie unnoticed before them.
        has_users = any(user_of(change.obj.metadata) for change in changes)
        users = UserRule(await users_guarded_since(self._client) if has_users else None, self._user_label)
        batch = Batch(self._resource.kind, self._written, position, seen, changes, listing, users)
        if not await self._in_thread(self._recorder.record, batch):
            raise _Overtaken
        self._written, self._last_write = position, time.monotonic()
