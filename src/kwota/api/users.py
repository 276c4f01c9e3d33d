"""Whose job it is."""

from dataclasses import dataclass
from datetime import datetime

from kwota.api.meta import ObjectMeta
from kwota.api.unstructured import Doc, put

USER = "kwota/user"
# The right to name the user that one acts for, as RBAC has it. The resource is not served.
GATEWAY_GROUP, GATEWAY_RESOURCE, GATEWAY_VERB = "policy.kwota", "users", "submit-for"


def user_of(metadata: ObjectMeta) -> str:
    """Of a Workload. Empty if that is not known."""
    return metadata.annotations.get(USER, "")


def with_user(doc: Doc, user: str) -> Doc:
    return put(doc, ("metadata", "annotations", USER), user or None)


def rights_to_name(namespace: str, user: str) -> list[dict[str, str]]:
    """Either is enough, since whoever may impersonate a user could submit in their name anyway."""
    granted = {"group": GATEWAY_GROUP, "resource": GATEWAY_RESOURCE, "verb": GATEWAY_VERB, "namespace": namespace}
    return [right | {"name": user} for right in (granted, {"resource": "users", "verb": "impersonate"})]


@dataclass
class UserRecords:
    """The webhooks have guarded the annotation `since` then. In files there is no such time, and it is believed."""

    since: datetime | None = None

    def user_of(self, job: ObjectMeta) -> str:
        """On an older object anybody may have written anything."""
        created = job.creation_timestamp
        return "" if self.since and created and created < self.since else user_of(job)
