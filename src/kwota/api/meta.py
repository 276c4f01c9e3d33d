"""What every Kubernetes object has: metadata and conditions."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

import msgspec

from kwota.api import keys
from kwota.api.fields import (
    ATOMIC,
    Int64,
    Message,
    Text,
    about,
    keyed,
)

KUEUE_GROUP = keys.GROUP
KUEUE_VERSION = f"{KUEUE_GROUP}/v1beta2"


class Model(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, gc=False):
    """Base of every API type. Values are immutable trees, so the garbage collector need not track them."""


def without_nulls(value: Any) -> Any:
    """A copy of some JSON without its null fields, which Kubernetes reads as absent."""
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def timestamp(utc: datetime) -> str:
    """As a status holds it."""
    return utc.strftime("%Y-%m-%dT%H:%M:%SZ")


class OwnerReference(Model, frozen=True, kw_only=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class ObjectMeta(Model, frozen=True, kw_only=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Object(Model, frozen=True, kw_only=True):
    """A top-level object. Its `apiVersion` and `kind` belong to the class, and are neither decoded nor encoded."""

    api_version: ClassVar[str] = KUEUE_VERSION
    kind: ClassVar[str]
    plural: ClassVar[str]
    namespaced: ClassVar[bool] = False

    metadata: ObjectMeta

    @property
    def key(self) -> str:
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class Condition(Model, frozen=True, kw_only=True):
    """One fact about the object, with its reason and the time when it last turned."""

    type: Text
    status: Annotated[str, about(enum=["True", "False", "Unknown"])]
    reason: Annotated[str, about(minLength=1, maxLength=1024)]
    message: Message
    last_transition_time: datetime
    observed_generation: Annotated[Int64, about(minimum=0)] | None = None

    @property
    def holds(self) -> bool:
        return self.status == "True"


Conditions = Annotated[tuple[Annotated[Condition, ATOMIC], ...], keyed("type", most=16)]


LONGEST_MESSAGE = 4096  # of a condition that Kwota writes


def find_condition(conditions: Conditions, kind: str) -> Condition | None:
    for condition in conditions:
        if condition.type == kind:
            return condition
    return None


def holds(conditions: Conditions, kind: str) -> bool:
    for condition in conditions:
        if condition.type == kind:
            return condition.status == "True"
    return False


def with_condition(conditions: Conditions, new: Condition) -> Conditions:
    """Set a condition, keeping its transition time unless its status changes. No change gives the same tuple.

    A new generation is a change: `kubectl wait` ignores a condition that is older than the object's last edit.
    """
    for position, old in enumerate(conditions):
        if old.type == new.type:
            if old.status == new.status:
                new = msgspec.structs.replace(new, last_transition_time=old.last_transition_time)
            if new == old:
                return conditions
            return (*conditions[:position], new, *conditions[position + 1 :])
    return (*conditions, new)
