"""Keeping the serving certificate fresh, and the API server pointed at the webhooks."""

import asyncio
import contextlib
import ssl
from dataclasses import replace

import structlog

from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.unstructured import Doc
from kwota.errors import KwotaError
from kwota.install.certificates import KeyPair
from kwota.install.definitions import ensure_crds
from kwota.install.endpoint import Endpoint, service_names
from kwota.install.hooks import STAGES, Hooks, configuration_name
from kwota.install.keys import current_credentials
from kwota.install.published_rules import publish_rules
from kwota.kube.client import Client
from kwota.kube.informer import Informer
from kwota.kube.listening import ServerTls
from kwota.kube.objects import ensure, read, stamp
from kwota.kube.resources import LOCAL_QUEUES
from kwota.webhooks.kinds import Stage

_RECHECK_SECONDS = 15
_TRUST_SPREADS_SECONDS = 2

log = structlog.get_logger()


class Registration:
    """Every replica keeps it up, leader or not. `here` is this replica's address, if it is to install itself."""

    def __init__(self, client: Client, config: Configuration, user: str, here: Endpoint | None) -> None:
        self.here = here
        self.tls = ServerTls(config.tls)
        self.default_queues = Informer(client, LOCAL_QUEUES, Object, fields="metadata.name=default")
        self._client, self._config, self._user = client, config, user
        self._endpoint = Endpoint()
        self._credentials = self._presented = KeyPair()
        self._servers = [self.tls]
        self._leading = self._crds_in_doubt = False
        self._changed = asyncio.Event()
        self.default_queues.subscribe(lambda old, new: None if old and new else self._changed.set())

    def share(self, tls: ServerTls) -> ServerTls:
        """Have another server present the same certificate, now and after each renewal."""
        tls.present(self._presented.certificate, self._presented.key)
        self._servers.append(tls)
        return tls

    def lead(self) -> None:
        """Replicas outside a cluster have different addresses. The leader's is the one known to be alive."""
        self._leading = True
        self._crds_in_doubt |= self._config.leader_election.leader_elect
        self._changed.set()

    async def prepare(self) -> None:
        """Have a certificate to serve with."""
        await self._look(claim=True)
        self._present()

    async def register(self, *, create: bool) -> None:
        await ensure_crds(self._client, self._endpoint, install=create)
        self._crds_in_doubt = False
        if not self.default_queues.synced.is_set():
            await self.default_queues.relist()
        await self._register_hooks(create)

    async def keep_up(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            try:
                await self._recheck()
            except KwotaError as error:
                log.warning("cannot keep the webhooks registered", error=str(error))
                await asyncio.sleep(2)
                self._changed.set()

    async def _recheck(self) -> None:
        await self._look(claim=self._leading)
        if self._crds_in_doubt:
            await self.register(create=False)
        else:
            await self._register_hooks(create=False)
        if self._leading:
            await publish_rules(self._client, self._config)
        if self._credentials != self._presented:
            await asyncio.sleep(_TRUST_SPREADS_SECONDS)  # trusted first, presented second
            self._present()
            log.info("serving a new certificate")

    async def _look(self, *, claim: bool) -> None:
        """Settle the address and the certificate."""
        stored = await read(self._client, STAGES["mutate"], configuration_name(self._config, "mutate")) or {}
        installed = Endpoint.parse(stored["webhooks"][0]["clientConfig"]) if stored.get("webhooks") else None
        endpoint = (self.here if claim else None) or installed
        if endpoint is None:
            raise KwotaError("Kwota is not installed on this cluster: use --install, or apply `kwota manifests`")
        hosts = {endpoint.server_name, *service_names(self._config.namespace)}
        self._credentials = await current_credentials(self._client, self._config, hosts)
        # Files without a ca.crt leave the bundle to whoever injects it.
        self._endpoint = replace(endpoint, trusted=self._credentials.trusted or (installed or endpoint).trusted)
        self._crds_in_doubt |= self._endpoint != installed

    def _present(self) -> None:
        try:
            for tls in self._servers:
                tls.present(self._credentials.certificate, self._credentials.key)
        except ssl.SSLError as error:
            raise KwotaError("webhook.certDir: tls.crt and tls.key are not a certificate and its key") from error
        self._presented = self._credentials

    async def _register_hooks(self, create: bool) -> None:
        await self._register_stage("mutate", create)
        await self._register_stage("validate", create)

    async def _register_stage(self, stage: Stage, create: bool) -> None:
        def want(_: Doc) -> Doc:
            namespaces = {queue.metadata.namespace for queue in self.default_queues.objects.values()}
            hooks = Hooks(self._config, self._endpoint, self._user).all(stage, namespaces)
            return {"metadata": {"annotations": stamp(hooks)}, "webhooks": hooks}

        await ensure(self._client, STAGES[stage], configuration_name(self._config, stage), want, create=create)
