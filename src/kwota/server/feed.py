"""Brings every change of one kind to the recorder.

An Informer would not do: it lists whenever it starts, and so skips what happened while it was down. This goes on from
the stored position, and lists only when the API server has forgotten that.
"""

import asyncio
import contextlib
import time
from collections.abc import Sequence

import msgspec
import structlog

from kwota.api.meta import Object
from kwota.api.users import user_of
from kwota.errors import KwotaError
from kwota.history.rules.lives import UserRule
from kwota.history.store.recording import Batch, HistoryRecorder, ObjectChange
from kwota.kube.client import Client, Page
from kwota.kube.discovery import is_served
from kwota.kube.errors import Forbidden, Gone, NotFound
from kwota.kube.informer import WatchEvent, decode_event, raise_if_failure, version_of
from kwota.kube.pacing import paced
from kwota.kube.throttle import backoff
from kwota.state_reader import resource_for, users_guarded_since

log = structlog.get_logger()

_WATCH_SECONDS = 5  # the orderly end of a watch is the proof that nothing has happened
_WRITE_SECONDS = 0.25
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
        self.is_recording = False
        self._client, self._recorder, self._optional, self._user_label = client, recorder, optional, user_label
        self._resource, self._decode = resource_for(kind), msgspec.json.Decoder(kind).decode
        self._unwritten: list[ObjectChange] = []
        self._written = self._position = self._confirmed = 0

    async def present_position(self) -> int:
        """0 if the kind is optional and absent."""
        try:
            return int((await self._client.get(self._resource.path(), Page, {"limit": "1"})).metadata.resource_version)
        except (NotFound, Forbidden):
            if self._optional and not await is_served(self._client, self._resource):
                return 0
            raise

    async def run(self) -> None:
        failures, problem = 0, ""
        while True:
            try:
                await self._catch_up_and_follow()
            except* _Overtaken:
                pass
            except* KwotaError as errors:
                failures = 1 if self.is_recording else failures + 1
                if (error := str(errors.exceptions[0])) != problem or self.is_recording:
                    log.warning("recording interrupted", kind=self._resource.kind, error=error)
                self.is_recording, problem = False, error
            await asyncio.sleep(backoff(failures, longest=3))

    async def _catch_up_and_follow(self) -> None:
        self._unwritten, self._confirmed = [], 0
        self._written = self._position = await asyncio.to_thread(self._recorder.position, self._resource.kind)
        present = await self.present_position()
        if not present:
            await self._write([], int(time.time()), 0, listing=True)
            await asyncio.sleep(_WATCH_SECONDS)
        elif 0 < self._position <= present:  # one from the future is from before the cluster was restored
            try:
                await self._follow(replayed_until=present)
            except* Gone:
                stored = await asyncio.to_thread(self._recorder.position, self._resource.kind)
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
                query = {
                    "resourceVersion": str(self._position),
                    "allowWatchBookmarks": "true",
                    "timeoutSeconds": str(_WATCH_SECONDS),
                }
                began, position = time.monotonic(), self._position
                watch = self._client.watch(self._resource.path(), query, 3 * _WATCH_SECONDS)
                async with contextlib.aclosing(watch) as lines:
                    async for line in lines:
                        self._take(decode_event(line), replayed_until)
                if time.monotonic() - began < _WATCH_SECONDS / 2:  # cut short, as by an API server that is leaving
                    await asyncio.sleep(_WRITE_SECONDS)
                elif not position < self._position < replayed_until:  # or more of the replay may follow
                    self._confirmed = int(time.time())

    def _take(self, event: WatchEvent, replayed_until: int) -> None:
        raise_if_failure(event)
        document, now = bytes(event.object), int(time.time())
        self._position = max(self._position, version_of(document))
        if event.type in ("ADDED", "MODIFIED", "DELETED"):
            is_replayed = self._position <= replayed_until
            self._unwritten.append(ObjectChange(self._read(document), now, event.type == "DELETED", is_replayed))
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
                changes, seen = self._unwritten, self._confirmed
                self._unwritten, self._confirmed = [], 0
                await self._write(changes, seen, self._position)

    async def _write(self, changes: Sequence[ObjectChange], seen: int, position: int, listing: bool = False) -> None:
        # Asked after the changes were read, so that no time without the guard can lie unnoticed before them.
        has_users = any(user_of(change.obj.metadata) for change in changes)
        users = UserRule(await users_guarded_since(self._client) if has_users else None, self._user_label)
        batch = Batch(self._resource.kind, self._written, position, seen, changes, listing, users)
        if not await asyncio.to_thread(self._recorder.record, batch):
            raise _Overtaken
        self._written, self.is_recording = position, True
