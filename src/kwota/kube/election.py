"""Leader election on a Lease, by the rules of client-go, so that it excludes Go programs too."""

import asyncio
import contextlib
import math
import socket
import time
import uuid
from datetime import UTC, datetime

import msgspec
import structlog

from kwota.api.meta import Model, ObjectMeta
from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, Conflict, NotFound
from kwota.kube.events import micro_time
from kwota.kube.informer import Informer
from kwota.kube.resources import LEASES

log = structlog.get_logger()


class _LeaseSpec(Model, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    renew_time: str | None = None


class _Lease(Model, frozen=True):
    metadata: ObjectMeta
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
        self._version = ""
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
        """Renew for ever. Raises KwotaError when the lead is lost."""
        problem = "this process was held up"
        while self.seconds_left() > 0:
            await asyncio.sleep(min(self._retry_period, self.seconds_left()))
            try:
                async with asyncio.timeout(min(self.seconds_left(), self._renew_deadline / 3)):
                    await self._renew()
            except (ApiError, TimeoutError) as error:
                problem = str(error) or "timed out"
                log.warning("cannot renew the lease", lease=self._name, error=problem)
        raise KwotaError(f"no longer the leader: Lease {self._namespace}/{self._name} was not renewed: {problem}")

    async def release(self) -> None:
        """Let a standby take over at once. Call it only when no write of ours is under way."""
        self._leads_until = -math.inf
        with contextlib.suppress(ApiError, TimeoutError):  # then the Lease just runs out
            async with asyncio.timeout(self._retry_period):
                lease = await self._client.get(self._path, _Lease)
                if lease.spec.holder_identity == self.identity:
                    await self._patch(lease.metadata.resource_version, holderIdentity="", leaseDurationSeconds=1)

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
                    await self._claim(lease)
                    return
                except ApiError as error:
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
            await self._patch(lease.metadata.resource_version, **spec)
        else:
            body = {"metadata": {"name": self._name}, "spec": spec}
            self._note(await self._client.create(LEASES.path(self._namespace), body))
        self._leads_until = began + self._renew_deadline

    async def _renew(self) -> None:
        began, now = time.monotonic(), micro_time(datetime.now(UTC))
        if self.seconds_left() <= 0:
            return
        try:
            await self._patch(self._version, renewTime=now)
        except NotFound:
            await self._claim(None)
        except Conflict:  # an earlier renewal may have landed unheard
            lease = await self._client.get(self._path, _Lease)
            if lease.spec.holder_identity != self.identity:
                self._leads_until = -math.inf
                raise Conflict(f"it is held by {lease.spec.holder_identity!r}") from None
            await self._patch(lease.metadata.resource_version, renewTime=now)
        self._leads_until = began + self._renew_deadline

    async def _patch(self, version: str, **spec: object) -> None:
        self._note(await self._client.merge(self._path, {"metadata": {"resourceVersion": version}, "spec": spec}))

    def _note(self, answer: bytes) -> None:
        self._version = msgspec.json.decode(answer, type=_Lease).metadata.resource_version
