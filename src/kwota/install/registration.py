"""Keeping the serving certificate fresh, and the API server pointed at the webhooks."""

import asyncio
import contextlib
import ssl
from dataclasses import replace
from datetime import UTC, datetime

import structlog

from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.unstructured import Doc, dig
from kwota.api.users import UserRecords
from kwota.errors import KwotaError
from kwota.install.certificates import KeyPair
from kwota.install.definitions import converted_at, ensure_crds
from kwota.install.endpoint import Endpoint, service_names
from kwota.install.hooks import STAGES, Hooks, configuration_name
from kwota.install.keys import Keys
from kwota.install.published_rules import publish_rules
from kwota.install.user_hooks import USERS_SINCE, users_since
from kwota.kube.client import Client
from kwota.kube.informer import Informer
from kwota.kube.listening import ServerTls
from kwota.kube.objects import SERVICES, covers, ensure, read, stamp
from kwota.kube.resources import LOCAL_QUEUES
from kwota.webhooks.kinds import Stage

_RECHECK_SECONDS = 15
_TRUST_SPREADS_SECONDS = 2
# Longer than a deleted pod's preStop pause, and shorter than its readiness probe takes to give up.
_SECOND_LOOK_SECONDS = 6
_HELM_OWNERSHIP = ("app.kubernetes.io/managed-by", "meta.helm.sh/")

log = structlog.get_logger()


class Registration:
    """Every replica keeps it up, leader or not. `here` is this replica's address, if it is to install itself."""

    def __init__(self, client: Client, config: Configuration, user: str, here: Endpoint | None) -> None:
        self.here = here
        self.in_force = False  # both webhook configurations exist
        self.users = UserRecords()
        self.tls = ServerTls(config.tls)
        self.default_queues = Informer(client, LOCAL_QUEUES, Object, fields="metadata.name=default")
        self._client, self._config, self._user = client, config, user
        self._keys = Keys(client, config)
        self._endpoint = Endpoint()
        self._ownership: Doc = {}
        self._credentials = self._presented = KeyPair()
        self._servers = [self.tls]
        self._leading = self._crds_in_doubt = self.retired = False
        self._changed = asyncio.Event()
        self.default_queues.subscribe(lambda old, new: None if old and new else self._changed.set())
        self.informers = [self.default_queues]
        for stage, resource in STAGES.items():
            informer = Informer(client, resource, Object, fields=f"metadata.name={configuration_name(config, stage)}")
            informer.subscribe(self._hooks_changed)
            self.informers.append(informer)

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

    def retire(self) -> None:
        """A replica that is stopping must not bring back hooks that nobody will answer."""
        self.retired = True

    async def prepare(self) -> None:
        """Have a certificate to serve with."""
        await self._look(claim=True)
        self._present()

    async def register(self, *, create: bool) -> None:
        await self._register(create_crds=create, create_hooks=create or await self._must_restore())

    async def add_default_queues(self) -> None:
        """Behind a Service, they become known only after `register`."""
        if not self.default_queues.synced.is_set():
            await self.default_queues.synced.wait()
            self._changed.set()

    async def keep_up(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            try:
                await self._recheck()
            except Exception as error:  # nothing else would ever renew the certificate
                unexpected = not isinstance(error, KwotaError)
                log.warning("cannot keep the webhooks registered", error=str(error), exc_info=unexpected)
                await asyncio.sleep(2)
                self._changed.set()

    def _hooks_changed(self, before: Object | None, after: Object | None) -> None:
        """Edits wait for the next recheck, or two replicas that differ in Configuration would race without end."""
        if after is None:
            self.in_force = False
        if after is None or before is None:
            self._changed.set()

    async def _recheck(self) -> None:
        restore = await self._must_restore()
        await self._look(claim=self._leading)
        if restore or self._crds_in_doubt:
            await self._register(create_crds=False, create_hooks=restore)
        else:
            await self._register_hooks(create=False)
        if self._leading:
            await publish_rules(self._client, self._config)
        if self._credentials != self._presented:
            await asyncio.sleep(_TRUST_SPREADS_SECONDS)  # trusted first, presented second
            self._present()
            log.info("serving a new certificate")

    async def _must_restore(self) -> bool:
        """Is a webhook configuration missing? Raises if it is, and should stay so."""
        names = {configuration_name(self._config, stage): resource for stage, resource in STAGES.items()}
        missing = [name for name, resource in names.items() if not await read(self._client, resource, name)]
        if not missing:
            return False
        self.in_force = False
        log.warning("webhook configurations are missing, so new jobs can start without quota", names=missing)
        if not self.here:
            await asyncio.sleep(_SECOND_LOOK_SECONDS)  # an uninstall takes the Service and our rights meanwhile
            if self._endpoint.service:
                self._ownership = _helm_ownership(await self._service())
        if self.retired:
            raise KwotaError("this replica is stopping, so it does not restore them")
        return True

    async def _service(self) -> Doc:
        key = f"{self._endpoint.namespace}/{self._endpoint.service}"
        service = await read(self._client, SERVICES, key)
        if service is None or "deletionTimestamp" in service["metadata"]:
            raise KwotaError(f"Service {key} is gone too, so Kwota counts as uninstalled: install it again")
        return service

    async def _look(self, *, claim: bool) -> None:
        """Settle the address and the certificate."""
        stored = await read(self._client, STAGES["mutate"], configuration_name(self._config, "mutate")) or {}
        self.users.since = users_since(stored, self._config, datetime.now(UTC))
        installed = _endpoint_of(stored)
        known = installed or await self._last_endpoint()
        endpoint = (self.here if claim else None) or known
        if endpoint is None:
            raise KwotaError("Kwota is not installed on this cluster: use --install, or apply `kwota manifests`")
        hosts, trusted = {endpoint.server_name, *service_names(self._config.namespace)}, (known or endpoint).trusted
        self._credentials = await self._keys.current(hosts, trusted)
        # Files without a ca.crt leave the bundle to whoever injects it.
        self._endpoint = replace(endpoint, trusted=self._credentials.trusted or trusted)
        self._crds_in_doubt |= self._endpoint != installed

    async def _last_endpoint(self) -> Endpoint | None:
        """Where the deleted hooks pointed. At a start only the CRDs tell, and only a Service is sure to lead to us."""
        if self._endpoint.server_name:
            return self._endpoint
        found = await converted_at(self._client)
        return found if found and found.service else None

    def _present(self) -> None:
        try:
            for tls in self._servers:
                tls.present(self._credentials.certificate, self._credentials.key)
        except ssl.SSLError as error:
            raise KwotaError("webhook.certDir: tls.crt and tls.key are not a certificate and its key") from error
        self._presented = self._credentials

    async def _register(self, *, create_crds: bool, create_hooks: bool) -> None:
        await ensure_crds(self._client, self._endpoint, install=create_crds)
        self._crds_in_doubt = False
        # Listing may need our conversion webhook, and a Service leads to that only once we are ready.
        if not self.default_queues.synced.is_set() and not self._endpoint.service:
            await self.default_queues.relist()
        await self._register_hooks(create_hooks)

    async def _register_hooks(self, create: bool) -> None:
        await self._register_stage("mutate", create)
        await self._register_stage("validate", create)
        self.in_force = True

    async def _register_stage(self, stage: Stage, create: bool) -> None:
        def want(stored: Doc) -> Doc:
            if not self.default_queues.synced.is_set() and _endpoint_of(stored) == self._endpoint:
                return {}  # they may know of default queues that we have yet to list
            namespaces = {queue.metadata.namespace for queue in self.default_queues.objects.values()}
            hooks = Hooks(self._config, self._endpoint, self._user).all(stage, namespaces)
            metadata = {} if stored else self._ownership
            annotations = metadata.get("annotations", {}) | stamp(hooks)
            if covers(dig(stored, "metadata", "annotations"), annotations):
                hooks = [_with_added_expressions(hook, stored.get("webhooks", [])) for hook in hooks]
            if stage == "mutate":
                self.users.since = users_since(stored, self._config, datetime.now(UTC))
                annotations[USERS_SINCE] = self.users.since.isoformat()
            return {"metadata": metadata | {"annotations": annotations}, "webhooks": hooks}

        await ensure(self._client, STAGES[stage], configuration_name(self._config, stage), want, create=create)


def _endpoint_of(configuration: Doc) -> Endpoint | None:
    return Endpoint.parse(configuration["webhooks"][0]["clientConfig"]) if configuration.get("webhooks") else None


def _with_added_expressions(hook: Doc, stored_hooks: list[Doc]) -> Doc:
    """AKS keeps every webhook from its own namespaces, and would add its expressions again as often as we drop them."""
    stored = next((each for each in stored_hooks if each["name"] == hook["name"]), None)
    ours, theirs = (dig(each, "namespaceSelector", "matchExpressions", default=[]) for each in (hook, stored))
    if len(theirs) <= len(ours) or not covers(theirs[: len(ours)], ours):
        return hook
    return hook | {"namespaceSelector": (hook.get("namespaceSelector") or {}) | {"matchExpressions": theirs}}


def _helm_ownership(obj: Doc) -> Doc:
    """The labels and annotations by which Helm knows an object as part of a release, to upgrade and uninstall it."""
    marks = {field: dig(obj, "metadata", field, default={}) for field in ("labels", "annotations")}
    return {field: {k: v for k, v in each.items() if k.startswith(_HELM_OWNERSHIP)} for field, each in marks.items()}
