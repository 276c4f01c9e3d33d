"""Writing to PersistentVolumes and their claims. Kubernetes' volume controller or a provisioner does the rest."""

import asyncio
from weakref import WeakValueDictionary

from kwota.api.volumes import BOUND_BY_CONTROLLER, SELECTED_NODE, PersistentVolume, PersistentVolumeClaim
from kwota.kube.client import Client
from kwota.kube.errors import Conflict, Invalid
from kwota.kube.informer import Informer
from kwota.kube.patches import if_unchanged
from kwota.placement.messages import VolumeBinding


class Volumes:
    """Every answer goes into its informer, so the scheduler sees a write before it begins to wait for the effect."""

    def __init__(
        self, client: Client, claims: Informer[PersistentVolumeClaim], volumes: Informer[PersistentVolume]
    ) -> None:
        self._client, self._claims, self._volumes = client, claims, volumes
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def request(self, binding: VolumeBinding) -> None:
        key = binding.claim.key
        lock = self._locks.setdefault(key, asyncio.Lock())  # the pods that share a claim take turns
        async with lock:
            try:
                await self._request(binding)
            except Conflict:
                await (self._volumes.refresh(binding.volume.key) if binding.volume else self._claims.refresh(key))
                await self._request(binding)

    async def _request(self, binding: VolumeBinding) -> None:
        claim, named = self._claims.objects.get(binding.claim.key), binding.claim.metadata.name
        if claim is None or claim.metadata.uid != binding.claim.metadata.uid:
            raise Invalid(f'persistentvolumeclaim "{named}" has been deleted')
        if claim.spec.volume_name:
            return
        if binding.volume:
            await self._earmark(binding.volume, claim)
        elif not claim.selected_node:
            patch = if_unchanged(claim, metadata={"annotations": {SELECTED_NODE: binding.node}})
            self._claims.offer(await self._client.merge(self._claims.resource.at(claim.key), patch))
        elif claim.selected_node != binding.node:
            raise Invalid(f'persistentvolumeclaim "{named}" is being provisioned for node {claim.selected_node}')

    async def _earmark(self, chosen: PersistentVolume, claim: PersistentVolumeClaim) -> None:
        volume = self._volumes.objects.get(chosen.key)
        if volume and volume.names(claim):
            return
        if volume is None or volume.metadata.uid != chosen.metadata.uid or volume.spec.claim_ref:
            raise Invalid(f'persistentvolume "{chosen.key}" is no longer available')
        meta = claim.metadata
        ref = {"apiVersion": "v1", "kind": claim.kind, "namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
        # With this annotation Kubernetes frees the volume again, should the claim get another.
        patch = if_unchanged(volume, metadata={"annotations": {BOUND_BY_CONTROLLER: "yes"}}, spec={"claimRef": ref})
        self._volumes.offer(await self._client.merge(self._volumes.resource.at(volume.key), patch))
