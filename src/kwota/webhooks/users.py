"""Records whose job it is, by the API server's word for who sends it and for what they may do."""

from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.api.unstructured import Doc, annotations_of, dig, labels_of, metadata_of, put
from kwota.api.users import USER, UserRecords, rights_to_name, with_user
from kwota.jobs.catalogue import is_queueable, queued_owner, worth_following
from kwota.kube.access import Access
from kwota.kube.errors import NotFound
from kwota.kube.resources import PODS
from kwota.webhooks.kinds import JOB_KINDS, OWNER_KINDS
from kwota.webhooks.owners import Owners
from kwota.webhooks.server import Request

_WITH_A_USER = {(kind.api_version.rpartition("/")[0], kind.kind) for kind in (*JOB_KINDS.values(), *OWNER_KINDS)}
_POD_OF_A_TOKEN = "authentication.kubernetes.io/pod-uid"
_WHERE_A_QUEUE_IS_NAMED = (
    (),
    ("spec", "template"),
    ("spec", "jobTemplate"),
    ("spec", "jobTemplate", "spec", "template"),
)


class Amended(NamedTuple):
    """The object as it is to be stored, and what to tell its sender of that."""

    object: Doc
    warnings: tuple[str, ...] = ()


class Users:
    """Its methods raise ApiError if the API server does not answer. A job that has no owner costs no request."""

    def __init__(self, access: Access, owners: Owners, records: UserRecords, config: Configuration) -> None:
        self._access, self._owners, self._records, self._config = access, owners, records, config

    async def with_user(self, request: Request, amended: Amended) -> Amended:
        """A wrong user is put right and not refused, so that a copied manifest can be applied, again and again."""
        obj = amended.object
        old, named = request.old_object, annotations_of(obj).get(USER, "")
        if old is not None and (USER in annotations_of(old) or not _is_brought_to_a_queue(obj, old)):
            user, why = annotations_of(old).get(USER, ""), "it cannot be changed"
        elif self._records.since and datetime.now(UTC) < self._records.since:
            user, why = "", "no users are recorded until the upgrade is over"
        elif owner := metadata_of(obj).controller:
            user, why = await self._user_under(request, owner), "an object that has a controller cannot name its user"
        else:
            user, why = await self._sender_or(request, named), "you may not submit jobs for that user"
        warning = f"metadata.annotations[{USER}]: {named!r:.100} is ignored, since {why}"
        return Amended(with_user(obj, user), amended.warnings + ((warning,) if named not in ("", user) else ()))

    def needs_user(self, obj: Doc) -> bool:
        """Whether it is queued or may make something that is. The pods of a queued job are left alone."""
        if USER in annotations_of(obj):
            return True
        if obj["kind"] == PODS.kind:
            return keys.MANAGED in labels_of(obj)
        return self._config.queues_job(labels_of(obj)) or _names_a_queue(obj)

    async def without_forged_owner(self, request: Request, chain: list[Doc]) -> Amended | None:
        """A part of a job runs on that job's quota. So only the job's controller may declare one."""
        if not (obj := request.object)["metadata"].get("ownerReferences"):
            return None
        meta = metadata_of(obj)
        owner, before = meta.controller, metadata_of(request.old_object or {}).controller
        if owner is None or (before and before.uid == owner.uid):
            return None
        owners = msgspec.convert(chain, list[ObjectMeta])
        is_a_part = is_queueable(owner, self._config) or queued_owner(meta, owners, self._config)
        if not is_a_part or await self._controls(request, owner):
            return None
        references = [put(each, ("controller",), None) for each in obj["metadata"]["ownerReferences"]]
        why = f"only the controller of {owner.kind} {owner.name!r:.100} can make its parts, so this is queued by itself"
        changed = put(obj, ("metadata", "ownerReferences"), references)
        return Amended(changed, (f"metadata.ownerReferences: {why}",))

    async def _sender_or(self, request: Request, named: str) -> str:
        sender = request.user_info
        if named in ("", sender.username):
            return sender.username
        for right in rights_to_name(request.namespace, named):
            if await self._access.allows(sender, right):
                return named
        return sender.username

    async def _user_under(self, request: Request, owner: OwnerReference) -> str:
        """Never the one that it names: a controller may have any rights, and copies what a tenant's template says."""
        if not _has_a_user(owner) or not await self._controls(request, owner):
            return request.user_info.username
        try:
            found = msgspec.convert(await self._owners.metadata(request.namespace, owner), ObjectMeta)
        except NotFound:
            return ""
        return self._records.user_of(found) if found.uid == owner.uid else ""

    async def _controls(self, request: Request, owner: OwnerReference) -> bool:
        """A kind's controller may set its finalizers or its status. Those who only create and edit it may not."""
        assert _has_a_user(owner) or worth_following(owner, self._config), "the group comes from a tenant"
        if owner.uid in request.user_info.extra.get(_POD_OF_A_TOKEN, ()):  # such as Spark's driver
            return True
        try:
            resource = await self._owners.resource(owner)
        except NotFound:
            return False
        group = resource.api_version.rpartition("/")[0]
        right = {"verb": "update", "group": group, "resource": resource.plural, "namespace": request.namespace}
        for subresource in ("finalizers", "status"):
            if await self._access.allows(request.user_info, right | {"subresource": subresource}):
                return True
        return False


def _has_a_user(owner: OwnerReference) -> bool:
    return (owner.api_version.rpartition("/")[0], owner.kind) in _WITH_A_USER


def _is_brought_to_a_queue(obj: Doc, old: Doc) -> bool:
    """Each place counts by itself, or a label that has no effect would make the real one look like no news."""
    places = ((*path, "metadata", "labels", keys.QUEUE) for path in _WHERE_A_QUEUE_IS_NAMED)
    return any(dig(obj, *place) is not None and dig(old, *place) is None for place in places)


def _names_a_queue(obj: Doc) -> bool:
    """In its own labels or in any template."""
    return keys.QUEUE in labels_of(obj) or f'"{keys.QUEUE}":'.encode() in msgspec.json.encode(obj.get("spec"))
