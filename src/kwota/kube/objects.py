"""Bringing one stored object into line, in a way that any number of replicas may do at once."""

import contextlib
import hashlib
from collections.abc import Callable

import msgspec
import structlog

from kwota.api.unstructured import Doc
from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.errors import Conflict, NotFound
from kwota.kube.resources import Resource

API_SERVICES = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
MUTATING = Resource("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
SERVICES = Resource("v1", "Service", "services")
VALIDATING = Resource(
    "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)

STAMP = "kwota/digest"

log = structlog.get_logger()


def manifest(resource: Resource, key: str, **fields: object) -> Doc:
    namespace, _, name = key.rpartition("/")
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, **fields}


async def read(client: Client, resource: Resource, key: str) -> Doc | None:
    try:
        return await client.get(resource.at(key), Doc)
    except NotFound:
        return None


def covers(stored: object, wanted: object) -> bool:
    """Does `stored` say all that `wanted` does? The API server adds defaults and drops empty values."""
    if isinstance(wanted, dict) and isinstance(stored, dict):
        return all(covers(stored.get(name), value) for name, value in wanted.items())
    if isinstance(wanted, list | tuple) and isinstance(stored, list):
        return len(wanted) == len(stored) and all(map(covers, stored, wanted))
    return stored == wanted or (stored is None and not wanted)


def stamp(content: object) -> Doc:
    """An annotation that changes with `content`, so that `covers` also notices what we no longer want."""
    return {STAMP: hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:16]}


async def ensure(client: Client, resource: Resource, key: str, want: Callable[[Doc], Doc], *, create: bool) -> Doc:
    """Store the top-level fields that `want` gives for the stored object (empty if absent), and return the result.

    It writes only if they differ. Each field is replaced whole, so nothing of an earlier installer is left in it.
    """
    while True:
        stored = await read(client, resource, key)
        if stored is None and not create:
            raise KwotaError(
                f"{resource.kind} {key} does not exist: restart with --install, or apply `kwota manifests`"
            )
        wanted = want(stored or {})
        if stored is not None and covers(stored, wanted):
            return stored
        body = _merged(stored or manifest(resource, key), wanted)
        with contextlib.suppress(Conflict):
            if stored is not None:
                answer = await client.replace(resource.at(key), body)
            elif "/" in key:
                answer = await client.create(resource.path(body["metadata"]["namespace"]), body)
            else:  # RBAC can limit creation to given names only when it is done by apply
                answer = await client.apply(resource.at(key), body)
            log.info("installed", kind=resource.kind, object=key)
            return msgspec.json.decode(answer, type=Doc)


def _merged(stored: Doc, wanted: Doc) -> Doc:
    metadata = dict(stored["metadata"])
    for field in ("labels", "annotations"):
        metadata[field] = metadata.get(field, {}) | wanted.get("metadata", {}).get(field, {})
    return stored | wanted | {"metadata": metadata}


def holds(stored: Doc, condition: str) -> bool:
    conditions = stored.get("status", {}).get("conditions") or ()
    return any(each["type"] == condition and each["status"] == "True" for each in conditions)
