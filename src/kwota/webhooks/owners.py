"""Looking up who controls an object that is being created."""

import time

import msgspec

from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.api.unstructured import Doc
from kwota.jobs.catalogue import MAX_OWNER_DEPTH, worth_following
from kwota.kube.client import Client
from kwota.kube.discovery import served_kinds
from kwota.kube.errors import NotFound
from kwota.kube.resources import Resource

_REMEMBER_SECONDS = 2


class _Owner(msgspec.Struct):
    metadata: Doc


class Owners:
    """A job's pods come in a burst, so each answer is kept for a moment."""

    def __init__(self, client: Client, config: Configuration) -> None:
        self._client, self._config = client, config
        self._resources: dict[tuple[str, str], Resource] = {}
        self._recent: dict[str, Doc] = {}
        self._recent_since = 0.0

    async def chain(self, namespace: str, metadata: Doc) -> list[Doc]:
        """The metadata of its controllers, nearest first, as far up as one might be queued."""
        found: list[Doc] = []
        while len(found) < MAX_OWNER_DEPTH:
            reference = msgspec.convert(metadata, ObjectMeta).controller
            if reference is None or not worth_following(reference, self._config):
                break
            try:
                metadata = await self.metadata(namespace, reference)
            except NotFound:
                break
            found.append(metadata)
        return found

    async def metadata(self, namespace: str, owner: OwnerReference) -> Doc:
        if time.monotonic() - self._recent_since > _REMEMBER_SECONDS:
            self._recent, self._recent_since = {}, time.monotonic()
        if (known := self._recent.get(owner.uid)) is not None:
            return known
        resource = await self.resource(owner)
        metadata = (await self._client.get(resource.path(namespace, owner.name), _Owner)).metadata
        self._recent[metadata["uid"]] = metadata
        return metadata

    async def resource(self, owner: OwnerReference) -> Resource:
        group = owner.api_version.rpartition("/")[0]  # the caller must know it, since it goes into a path
        key = group, owner.kind
        if key not in self._resources:
            served = await served_kinds(self._client, group)
            if owner.kind not in served:
                raise NotFound(f"{group} has no {owner.kind}")
            self._resources[key] = served[owner.kind]
        return self._resources[key]
