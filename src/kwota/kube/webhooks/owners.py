"""Looking up who controls an object that is being created."""

import re
import time

import msgspec

from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.jobs.catalogue import MAX_OWNER_DEPTH, worth_following
from kwota.kube.client import Client
from kwota.kube.errors import NotFound
from kwota.kube.resources import Resource
from kwota.kube.webhooks.server import Json

_REMEMBER_SECONDS = 2
_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+")


class _Owner(msgspec.Struct):
    metadata: Json


class Owners:
    """A job's pods come in a burst, so each answer is kept for a moment."""

    def __init__(self, client: Client, config: Configuration) -> None:
        self._client, self._config = client, config
        self._plurals: dict[tuple[str, str], str] = {}
        self._recent: dict[str, Json] = {}
        self._recent_since = 0.0

    async def chain(self, namespace: str, metadata: Json) -> list[Json]:
        """The metadata of its controllers, nearest first, as far up as one might be queued."""
        found: list[Json] = []
        while len(found) < MAX_OWNER_DEPTH:
            reference = msgspec.convert(metadata, ObjectMeta).controller
            if reference is None or not worth_following(reference, self._config):
                break
            try:
                metadata = await self._metadata(namespace, reference)
            except NotFound:
                break
            found.append(metadata)
        return found

    async def _metadata(self, namespace: str, owner: OwnerReference) -> Json:
        if time.monotonic() - self._recent_since > _REMEMBER_SECONDS:
            self._recent, self._recent_since = {}, time.monotonic()
        if (known := self._recent.get(owner.uid)) is not None:
            return known
        resource = Resource(owner.api_version, owner.kind, await self._plural(owner))
        metadata = (await self._client.get(resource.path(namespace, owner.name), _Owner)).metadata
        self._recent[metadata["uid"]] = metadata
        return metadata

    async def _plural(self, owner: OwnerReference) -> str:
        key = owner.api_version, owner.kind
        if not _API_VERSION.fullmatch(owner.api_version):  # a user wrote it, and it goes into a path
            raise NotFound(f"no API is called {owner.api_version!r}")
        if key not in self._plurals:
            served = await self._client.get(Resource(*key, "").path().rstrip("/"), Json)
            plurals = [each["name"] for each in served["resources"] if each["kind"] == owner.kind]
            if not plurals:
                raise NotFound(f"{owner.api_version} has no {owner.kind}")
            self._plurals[key] = min(plurals, key=len)  # the others are subresources
        return self._plurals[key]
