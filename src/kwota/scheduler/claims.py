"""Writing to ResourceClaims."""

import asyncio
import contextlib
from weakref import WeakValueDictionary

from kwota.api.devices import CLAIM_FINALIZER, Consumer, ResourceClaim
from kwota.api.pods import Pod
from kwota.kube.client import Client
from kwota.kube.errors import Conflict, Invalid, NotFound
from kwota.kube.informer import Informer
from kwota.kube.patches import if_unchanged, with_finalizers
from kwota.placement.messages import ClaimReservation

STRATEGIC_MERGE = "application/strategic-merge-patch+json"
_CONFLICTS_BORNE = 4


class Claims:
    """Every answer goes into the informer, so the scheduler sees a write before it hears how the binding ended."""

    def __init__(self, client: Client, claims: Informer[ResourceClaim]) -> None:
        self._client, self._claims = client, claims
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def reserve(self, reservation: ClaimReservation, pod: Pod) -> None:
        key = reservation.claim.key
        lock = self._locks.setdefault(key, asyncio.Lock())  # the pods that share a claim take turns
        async with lock:
            for _ in range(_CONFLICTS_BORNE):
                try:
                    return await self._reserve(reservation, pod)
                except Conflict:
                    await self._claims.refresh(key)
            return await self._reserve(reservation, pod)

    async def deallocate(self, claim: ResourceClaim) -> None:
        patch = if_unchanged(claim, status={"allocation": None, "reservedFor": None, "devices": None})
        with contextlib.suppress(Conflict, NotFound):  # the watch brings what has become of it
            self._claims.offer(await self._client.merge(self._claims.resource.at(claim.key, "status"), patch))

    async def _reserve(self, reservation: ClaimReservation, pod: Pod) -> None:
        claim, at = self._current(reservation), self._claims.resource.at
        if any(consumer.uid == pod.metadata.uid for consumer in claim.status.reserved_for):
            return
        status: dict[str, object] = {
            "reservedFor": [Consumer(resource="pods", name=pod.metadata.name, uid=pod.metadata.uid)]
        }
        if claim.status.allocation is None:
            status["allocation"] = reservation.allocation
            if CLAIM_FINALIZER not in claim.metadata.finalizers:
                patch = with_finalizers(claim, [*claim.metadata.finalizers, CLAIM_FINALIZER])
                self._claims.offer(await self._client.merge(at(claim.key), patch))
                claim = self._current(reservation)
        patch = if_unchanged(claim, status=status)
        answer = await self._client.request("PATCH", at(claim.key, "status"), patch, content_type=STRATEGIC_MERGE)
        self._claims.offer(answer)

    def _current(self, reservation: ClaimReservation) -> ResourceClaim:
        decided_on = reservation.claim
        claim = self._claims.objects.get(decided_on.key)
        if claim is None or claim.metadata.uid != decided_on.metadata.uid or claim.metadata.deletion_timestamp:
            raise Invalid(f'resourceclaim "{decided_on.metadata.name}" has been deleted')
        if claim.status.allocation not in (decided_on.status.allocation, reservation.allocation):
            raise Invalid(f'the allocation of resourceclaim "{decided_on.metadata.name}" has changed')
        return claim
