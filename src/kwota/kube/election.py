"""Leader election on a Lease, by the rules of client-go, so that it excludes Go programs too."""

import asyncio
import contextlib
import math
import socket
import time
import uuid
from datetime import UTC, datetime

import structlog

from kwota.api.meta import Model, Object
from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, Invalid, NotFound
from kwota.kube.events import micro_time
from kwota.kube.informer import Informer
from kwota.kube.patches import if_unchanged
from kwota.kube.resources import LEASES

log = structlog.get_logger()


class _LeaseSpec(Model, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    renew_time: str | None = None


class _Lease(Object, frozen=True, kw_only=True):
    spec: _LeaseSpec = _LeaseSpec()


class Election:
    """Clocks are never compared: a rival's Lease has run out once we have seen it unchanged for its duration.

    The leader gives up `renew_deadline` after it began its last good renewal, which is sooner.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        *,
        duration: float = 15,
        renew_deadline: float = 10,
        retry_period: float = 2,
    ) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._client = client.unthrottled()
        self._namespace, self._name = namespace, name
        self._path = LEASES.path(namespace, name)
        self._duration, self._renew_deadline, self._retry_period = duration, renew_deadline, retry_period
        self._problem = "no renewal was answered in time"
        self._leads_until = -math.inf

    def seconds_left(self) -> float:
        """How much longer we may write. For `Client.fenced`."""
        return self._leads_until - time.monotonic()

    async def acquire(self) -> None:
        """Return once we lead. Call `hold` next."""
        leases = Informer(self._client, LEASES, _Lease, namespace=self._namespace, fields=f"metadata.name={self._name}")
        changed = asyncio.Event()
        leases.subscribe(lambda *_: changed.set())
        async with asyncio.TaskGroup() as tasks:
            watch = tasks.create_task(leases.run())
            await leases.synced.wait()
            await self._campaign(leases, changed)
            watch.cancel()
        log.info("leading", lease=self._name, identity=self.identity)

    async def hold(self) -> None:
        """Renew for ever. Raises KwotaError when the lead is lost.

        Renewals may overlap, so that neither a slow answer nor a lost one costs the lead.
        """
        async with asyncio.TaskGroup() as tasks:
            under_way: set[asyncio.Task[None]] = set()
            while self.seconds_left() > 0:
                await asyncio.sleep(min(self._retry_period, self.seconds_left()))
                under_way.add(renewal := tasks.create_task(self._renew()))
                renewal.add_done_callback(under_way.discard)
            for renewal in under_way:
                renewal.cancel()
        raise KwotaError(f"no longer the leader: Lease {self._namespace}/{self._name} was not renewed: {self._problem}")

    async def release(self) -> None:
        """Let a standby take over at once. Call it only when no write of ours is under way."""
        self._leads_until = -math.inf
        with contextlib.suppress(ApiError, TimeoutError):  # then the Lease just runs out
            async with asyncio.timeout(self._retry_period):
                await self._set_while_ours(holderIdentity="", leaseDurationSeconds=1)

    async def _campaign(self, leases: Informer[_Lease], changed: asyncio.Event) -> None:
        key = f"{self._namespace}/{self._name}"
        seen, free_at = None, -math.inf
        while True:
            changed.clear()
            lease = leases.objects.get(key)
            if lease and lease.spec != seen:  # deleting a Lease does not end its holder's term
                seen = lease.spec
                taken = seen.holder_identity not in ("", self.identity)
                free_at = time.monotonic() + (seen.lease_duration_seconds if taken else 0)
            if time.monotonic() >= free_at:
                try:
                    await asyncio.wait_for(self._claim(lease), self._renew_deadline / 2)
                    return
                except (ApiError, TimeoutError) as error:
                    log.info("cannot take the lease", lease=self._name, error=str(error))
                    with contextlib.suppress(ApiError):
                        await leases.refresh(key)
                    free_at = time.monotonic() + self._retry_period
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), free_at - time.monotonic())

    async def _claim(self, lease: _Lease | None) -> None:
        began, now = time.monotonic(), micro_time(datetime.now(UTC))
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._duration),
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": lease.spec.lease_transitions + 1 if lease else 0,
        }
        if lease:
            await self._client.merge(self._path, if_unchanged(lease, spec=spec))
        else:
            body = {"metadata": {"name": self._name}, "spec": spec}
            await self._client.create(LEASES.path(self._namespace), body)
        self._leads_until = began + self._renew_deadline

    async def _renew(self) -> None:
        began = time.monotonic()
        try:
            await self._set_while_ours(renewTime=micro_time(datetime.now(UTC)))
        except ApiError as error:
            self._problem = str(error)
            log.warning("cannot renew the lease", lease=self._name, error=self._problem)
            if isinstance(error, Invalid | NotFound):
                self._problem, self._leads_until = "someone else has taken or deleted it", -math.inf
        else:
            if self.seconds_left() > 0:  # a lead that has lapsed stays lapsed
                self._leads_until = max(self._leads_until, began + self._renew_deadline)

    async def _set_while_ours(self, **spec: object) -> None:
        patch = [
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            *({"op": "add", "path": f"/spec/{name}", "value": value} for name, value in spec.items()),
        ]
        await self._client.request("PATCH", self._path, patch, content_type="application/json-patch+json")
