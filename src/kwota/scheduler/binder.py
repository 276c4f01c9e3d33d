"""Carries out one `Bind`.

The API server cannot bind several pods at once. So all that can fail is done first, for every pod of a gang: a dry run
of its binding, then the reserving of its claims. Volumes that have to be bound come before all that.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from kwota.api.pods import Pod
from kwota.kube.client import Client, Query
from kwota.kube.errors import ApiError, Conflict, UnknownFate
from kwota.kube.informer import Informer
from kwota.kube.resources import PODS
from kwota.placement.messages import Bind, BindFailed, Bound, Placement, VolumesRequested
from kwota.scheduler.claims import Claims
from kwota.scheduler.volumes import Volumes

_GANG_WIDTH = 16

Step = Callable[[Placement], Awaitable[None]]


class Binder:
    """Reserves the claims of a set of pods, and binds the pods."""

    def __init__(self, client: Client, pods: Informer[Pod], claims: Claims, volumes: Volumes) -> None:
        self._client, self._pods, self._claims, self._volumes = client, pods, claims, volumes

    async def request_volumes(self, bind: Bind) -> VolumesRequested | BindFailed:
        """A write that lands late does no harm: the next attempt takes up what it finds."""
        if errors := await _for_each(self._request_volumes, bind.placements):
            return _none_sent(bind, errors, in_doubt=False)
        return VolumesRequested(bind)

    async def carry_out(self, bind: Bind) -> Bound | BindFailed:
        placements = bind.placements
        with_claims = [placement for placement in placements if placement.reservations]
        for step, subjects in (
            (self._rehearse, placements if len(placements) > 1 else ()),
            (self._reserve, with_claims),
        ):
            if errors := await _for_each(step, subjects):
                return _none_sent(bind, errors, in_doubt=step == self._reserve and _in_doubt(errors))
        if errors := await _for_each(self._bind, placements):
            messages = {key: f"cannot bind pod {key}: {error}" for key, error in errors.items()}
            return BindFailed(bind, messages, _in_doubt(errors))
        return Bound(bind)

    async def _request_volumes(self, placement: Placement) -> None:
        for binding in placement.volumes:
            await self._volumes.request(binding)

    async def _rehearse(self, placement: Placement) -> None:
        await self._post(placement, {"dryRun": "All"})

    async def _reserve(self, placement: Placement) -> None:
        for reservation in placement.reservations:
            await self._claims.reserve(reservation, placement.pod)

    async def _bind(self, placement: Placement) -> None:
        try:
            await self._post(placement)
        except Conflict as conflict:
            # It may be bound already. Its room must not be let go before the scheduler knows where.
            try:
                await self._pods.refresh(placement.pod.key)
            except ApiError:
                raise UnknownFate(str(conflict)) from conflict
            raise

    async def _post(self, placement: Placement, query: Query | None = None) -> None:
        meta = placement.pod.metadata
        binding = {"metadata": {"name": meta.name, "uid": meta.uid}, "target": {"kind": "Node", "name": placement.node}}
        await self._client.request("POST", PODS.path(meta.namespace, meta.name, "binding"), binding, query=query)


async def _for_each(step: Step, placements: Sequence[Placement]) -> dict[str, ApiError]:
    errors: dict[str, ApiError] = {}
    remaining = iter(placements)

    async def work() -> None:
        for placement in remaining:
            try:
                await step(placement)
            except ApiError as error:
                errors[placement.pod.key] = error

    if len(placements) > 1:
        await asyncio.gather(*(work() for _ in placements[:_GANG_WIDTH]))
    else:
        await work()
    return errors


def _none_sent(bind: Bind, errors: dict[str, ApiError], in_doubt: bool) -> BindFailed:
    key, error = next(iter(errors.items()))
    messages = {placement.pod.key: f"cannot bind pod {key}: {error}" for placement in bind.placements}
    return BindFailed(bind, messages, in_doubt, unsent=True)


def _in_doubt(errors: dict[str, ApiError]) -> bool:
    return any(isinstance(error, UnknownFate) for error in errors.values())
