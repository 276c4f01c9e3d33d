"""Carrying a switch out. Every step can be repeated, and a switch reaches its end from whatever state it begins in."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from msgspec.structs import replace

from kwota.api.unstructured import Doc, dig
from kwota.errors import KwotaError
from kwota.install.default_limits import lift_default_limits
from kwota.install.hand_back import sign_over_workloads
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, NotFound
from kwota.kube.events import micro_time
from kwota.kube.objects import SECRETS, manifest, read
from kwota.kube.resources import DEPLOYMENTS, LEASES
from kwota.switch import helm
from kwota.switch.deployments import kwota_deployment, require_ready, require_stopped, scale
from kwota.switch.objects import copies_of, key_of, replicas_of, resource_of, title_of, write
from kwota.switch.plan import TakeOver, removable
from kwota.switch.probe import remove_probe, run_probe
from kwota.switch.waiting import until
from kwota.switch.way_back import Side, WayBack, save, secret_key

P = ParamSpec("P")
T = TypeVar("T")

_PATIENCE_SECONDS = 180  # for every other wait, where giving up early gains nothing
_HOLDER = "kwota-hand-back"
_HOLD_SECONDS = 3600  # not renewed, so that it outlasts an interruption


class Switch:
    """The side that comes in has `seconds` to become ready, and as many for the probe. `say` is told of each step."""

    def __init__(self, client: Client, seconds: float, say: Callable[[str], None]) -> None:
        self._client, self._seconds, self._say = client, seconds, say
        self._patience = max(seconds, _PATIENCE_SECONDS)

    async def rehearse(self, plan: TakeOver) -> None:
        """Have the API server check the writes, so that a missing right or a policy shows while Kueue still runs."""
        await self._until(scale, plan.way_back.kueue.deployment, 0, dry_run=True)
        for obj in plan.kwota.objects:
            try:
                await self._until(write, obj, dry_run=True)
            except KwotaError as error:
                raise KwotaError(f"nothing was changed, since {title_of(obj)} cannot be written: {error}") from error

    async def try_probe(self, way_back: WayBack) -> None:
        """A probe that Kueue fails would say nothing about Kwota."""
        self._say("Trying the probe on Kueue")
        try:
            await run_probe(self._client, way_back.probe, self._patience)
        except KwotaError as error:
            advice = "Try another --probe-namespace, or skip this trial with --force"
            raise KwotaError(f"nothing was changed, since Kueue fails the probe: {error}. {advice}") from error
        finally:
            await self._remove_probe(way_back)

    async def take_over(self, plan: TakeOver) -> None:
        way_back = plan.way_back
        self._say(f"Saving the way back in Secret {secret_key(way_back.namespace)}")
        await self._until(save, way_back)
        await self._edit_release(way_back.kueue.deployment, partial(helm.guarded, in_use=plan.kwota.objects))
        try:
            await self._to_kwota(way_back, plan.kwota)
        except KwotaError as error:
            async with self._falling_back("Kwota", "Kueue", error):
                await self._to_kueue(way_back)
                await self._remove_kwota(way_back)

    async def hand_back(self, way_back: WayBack) -> None:
        """After an interrupted take-over there is no working Kwota to fall back on."""
        key = kwota_deployment(way_back.namespace)
        if way_back.taken_over:
            self._say("Saving Kwota's objects")
            replicas = max(replicas_of(await self._until(read, DEPLOYMENTS, key)), 1)
            objects = await self._until(copies_of, way_back.kueue.objects)
            kwota = Side(name="Kwota", deployment=key, replicas=replicas, objects=objects)
            way_back = replace(way_back, taken_over=False, kwota=kwota)
            await self._until(save, way_back)
        await self._edit_release(key, partial(helm.guarded, in_use=way_back.kueue.objects))
        try:
            await self._to_kueue(way_back)
        except KwotaError as error:
            if way_back.kwota is None:
                raise
            async with self._falling_back("Kueue", "Kwota", error):
                await self._to_kwota(way_back, way_back.kwota)
        await self._remove_kwota(way_back)

    @contextlib.asynccontextmanager
    async def _falling_back(self, failed: str, other: str, cause: KwotaError) -> AsyncIterator[None]:
        """Raises however the block ends."""
        self._say(f"{failed} has failed: {cause}")
        self._say(f"Putting {other} back")
        self._seconds = self._patience
        try:
            yield
        except KwotaError as error:
            advice = "Jobs may be refused until you mend that and run `kwota hand-back --restore --yes`"
            raise KwotaError(f"{failed} has failed, and so has {other}: {error}. {advice}") from error
        raise KwotaError(f"{other} is back in place, since {failed} failed: {cause}") from cause

    async def _to_kwota(self, way_back: WayBack, kwota: Side) -> None:
        await self._stop_both(way_back)
        await self._until(_free_lease, way_back.lease)
        await self._start(kwota)
        await self._prove(way_back, stopped=way_back.kueue.deployment)
        await self._edit_release(kwota.deployment, helm.unguarded)
        await self._until(save, replace(way_back, taken_over=True, kwota=None))

    async def _to_kueue(self, way_back: WayBack) -> None:
        """Kueue must not lead before the Workloads are signed over, yet listing them may need its conversion."""
        with contextlib.suppress(ApiError):  # once Kwota has stopped, there may be nobody to convert Workloads
            await lift_default_limits(self._client, waiting_too=False)
        await self._stop_both(way_back)
        try:
            await lift_default_limits(self._client)
        except ApiError as error:
            self._say(f"warning: Kueue will queue again any job that still has a default time limit: {error}")
        self._say("Signing the Workloads over")
        try:
            await sign_over_workloads(self._client)
        except ApiError:
            self._say("That needs Kueue's webhooks, so Kueue is kept from leading until it is done")
            await self._until(_hold_lease, way_back.lease)
            await self._start(way_back.kueue)
            await self._until(sign_over_workloads)
        else:
            await self._start(way_back.kueue)
        await self._until(_free_lease, way_back.lease)
        await self._prove(way_back, stopped=kwota_deployment(way_back.namespace))

    async def _stop_both(self, way_back: WayBack) -> None:
        """After an interruption, either may be running."""
        keys = way_back.kueue.deployment, kwota_deployment(way_back.namespace)
        self._say("Stopping the controller")
        for key in keys:
            await self._until(scale, key, 0)
        for key in keys:
            await self._until(require_stopped, key)

    async def _start(self, side: Side) -> None:
        self._say(f"Writing {side.name}'s objects")
        for obj in side.objects:
            await self._until(write, obj)
        self._say(f"Starting {side.name}")
        await self._until(scale, side.deployment, side.replicas)
        await until(lambda: require_ready(self._client, side.deployment), self._seconds)

    async def _prove(self, way_back: WayBack, stopped: str) -> None:
        self._say("Probing")
        proof = await run_probe(self._client, way_back.probe, self._seconds)
        await self._until(require_stopped, stopped)  # or the other side may have answered
        self._say(proof)
        await self._remove_probe(way_back)

    async def _remove_probe(self, way_back: WayBack) -> None:
        try:
            await remove_probe(self._client, way_back.probe)
        except ApiError as error:  # no reason to undo a switch
            self._say(f"warning: the probe's objects were not all deleted: {error}")

    async def _remove_kwota(self, way_back: WayBack) -> None:
        self._say("Deleting what only Kwota used")
        await self._until(save, replace(way_back, kwota=None))  # nothing may fall back on it from here on
        await self._edit_release(way_back.kueue.deployment, helm.unguarded)
        for obj in (*reversed(removable(way_back)), manifest(SECRETS, secret_key(way_back.namespace))):
            await self._until(_delete, obj)

    async def _edit_release(self, deployment: str, edit: Callable[[str], str]) -> None:
        await self._until(helm.edit_manifest, await self._until(read, DEPLOYMENTS, deployment), edit)

    async def _until(self, step: Callable[Concatenate[Client, P], Awaitable[T]], *args: P.args, **more: P.kwargs) -> T:
        return await until(lambda: step(self._client, *args, **more), self._patience)


async def _hold_lease(client: Client, key: str) -> None:
    """Both sides have stopped, so it is taken from nobody."""
    if key:
        spec = {"holderIdentity": _HOLDER, "leaseDurationSeconds": _HOLD_SECONDS}
        await write(client, manifest(LEASES, key, spec=spec | {"renewTime": micro_time(datetime.now(UTC))}))


async def _free_lease(client: Client, key: str) -> None:
    if key and dig(await read(client, LEASES, key), "spec", "holderIdentity") == _HOLDER:
        await client.merge(LEASES.at(key), {"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}})


async def _delete(client: Client, obj: Doc) -> None:
    with contextlib.suppress(NotFound):
        await client.delete(resource_of(obj).at(key_of(obj)))
