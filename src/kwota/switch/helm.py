"""Keeping `helm uninstall` of the side that has left from deleting what the other uses.

An uninstall looks for the resource policy only in the manifest that Helm stored, not on the live objects. So the
policy is written there, into the latest revision.
"""

import base64
import gzip
import re
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass

import msgspec

from kwota.api.meta import KUEUE_GROUP
from kwota.api.unstructured import Doc, annotations_of, dig, put
from kwota.documents import parse_documents
from kwota.errors import KwotaError
from kwota.install.release import to_yaml
from kwota.kube.client import Client
from kwota.kube.objects import SECRETS
from kwota.switch.objects import key_of

_POLICY = "helm.sh/resource-policy"
_GUARD = {_POLICY: "keep", "kwota/guarded": "true"}  # the second tells ours from the chart's own
_SEPARATOR = re.compile(r"(^---[ \t]*\n(?:#.*\n)*)", re.MULTILINE)
# Neither side installs these for the other, but it goes on using them.
_INHERITED_KINDS = ("Namespace", "PriorityClass", "Certificate", "Issuer", "ServiceMonitor")
# By the ends of their names: the roles that people and Prometheus are bound to.
_INHERITED_ROLES = (
    "-prometheus-k8s",
    "-metrics-reader",
    "-editor-role",
    "-viewer-role",
    "-batch-admin-role",
    "-batch-user-role",
)


@dataclass(frozen=True)
class HelmRelease:
    """The latest revision of a release."""

    secret: Doc
    record: Doc

    @property
    def name(self) -> str:
        return str(self.record["name"])

    @property
    def manifest(self) -> str:
        return str(self.record.get("manifest", ""))

    @property
    def values(self) -> Doc:
        """Those that the administrator gave."""
        return self.record.get("config") or {}


def release_name(obj: Doc | None) -> str:
    return annotations_of(obj or {}).get("meta.helm.sh/release-name", "")


def guarded(manifest: str, in_use: Collection[Doc]) -> str:
    """The manifest, with the policy to keep these objects and whatever else outlives a switch."""
    names = {(obj["kind"], obj["metadata"]["name"]) for obj in in_use}  # a manifest may leave the namespace out

    def guard(obj: Doc) -> Doc:
        kind, name = obj["kind"], obj["metadata"]["name"]
        is_queue = obj["apiVersion"].startswith(f"{KUEUE_GROUP}/")  # an umbrella chart may hold them
        needed = (kind, name) in names or kind in _INHERITED_KINDS or is_queue or name.endswith(_INHERITED_ROLES)
        if not needed or annotations_of(obj).get(_POLICY) == "keep":
            return obj
        return put(obj, ("metadata", "annotations"), annotations_of(obj) | _GUARD)

    return _edited(manifest, guard)


def unguarded(manifest: str) -> str:
    def unguard(obj: Doc) -> Doc:
        if not _GUARD.items() <= annotations_of(obj).items():
            return obj
        return put(obj, ("metadata", "annotations"), {k: v for k, v in annotations_of(obj).items() if k not in _GUARD})

    return _edited(manifest, unguard)


def _edited(manifest: str, edit: Callable[[Doc], Doc]) -> str:
    """What `edit` leaves as it is keeps its text."""

    def edited(text: str) -> str:
        match parse_documents(text, "the Helm release's manifest"):
            case [{"apiVersion": str(), "kind": str(), "metadata": {"name": str()}} as obj]:
                return text if (new := edit(obj)) is obj else to_yaml(new)
        return text

    return "".join(map(edited, _SEPARATOR.split(manifest)))


async def release_of(client: Client, deployment: Doc | None) -> HelmRelease | None:
    """None if Helm did not install it, has forgotten it, or keeps its releases elsewhere than in Secrets beside it."""
    if not deployment or not (name := release_name(deployment)):
        return None
    path = SECRETS.path(deployment["metadata"]["namespace"])
    if not (revisions := await client.list(path, Doc, {"labelSelector": f"owner=helm,name={name}"})):
        return None
    return _decoded(max(revisions, key=lambda each: int(dig(each, "metadata", "labels", "version", default=0))))


async def releases_of_kwota(client: Client, namespace: str) -> list[str]:
    """Those that hold a controller."""
    secrets = await client.list(SECRETS.path(namespace), Doc, {"labelSelector": "owner=helm,status=deployed"})
    ours = (each for each in map(_decoded, secrets) if dig(each.record, "chart", "metadata", "name") == "kwota")
    return [each.name for each in ours if not each.values.get("serverOnly")]


def _decoded(secret: Doc) -> HelmRelease:
    try:
        packed = base64.b64decode(base64.b64decode(dig(secret, "data", "release", default="")))
        return HelmRelease(secret, msgspec.json.decode(gzip.decompress(packed), type=Doc))
    except (ValueError, OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise KwotaError(f"Secret {key_of(secret)}: release: is not a Helm release: {error}") from None


async def edit_manifest(client: Client, deployment: Doc | None, edit: Callable[[str], str]) -> None:
    """Of the release that this Deployment belongs to, if there is one."""
    release = await release_of(client, deployment)
    if release and (manifest := edit(release.manifest)) != release.manifest:
        packed = gzip.compress(msgspec.json.encode(release.record | {"manifest": manifest}))
        data = {"release": base64.b64encode(base64.b64encode(packed)).decode()}
        version = {"resourceVersion": release.secret["metadata"]["resourceVersion"]}
        await client.merge(SECRETS.at(key_of(release.secret)), {"metadata": version, "data": data})
