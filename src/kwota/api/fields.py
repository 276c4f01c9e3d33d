"""Descriptions and limits for the fields of API types.

They reach the schema, which the API server and `schema.conform` enforce. Decoding ignores them, so a stored object
is read at full speed and is never lost to a limit.
"""

from typing import Annotated, Any

import msgspec

from kwota.api.names import DNS_LABEL, LABEL_KEY, SUBDOMAIN


class SchemaProblem(str):
    """A problem that Kueue's CRDs refuse by schema or CEL. Clients expect status 422 for it, not a webhook's 403."""

    __slots__ = ()


def about(description: str = "", /, **schema: Any) -> msgspec.Meta:
    """A field's description, and any OpenAPI keywords."""
    return msgspec.Meta(description=description or None, extra_json_schema=schema)


def keyed(*keys: str, most: int, least: int = 0) -> msgspec.Meta:
    """A list whose items are told apart, and merged by server-side apply, by these fields."""
    return about(**_size(least, most), **{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)})


def distinct(*, most: int, least: int = 0) -> msgspec.Meta:
    return about(**_size(least, most), **{"x-kubernetes-list-type": "set"})


def sized(*, most: int, least: int = 0) -> msgspec.Meta:
    return about(**_size(least, most))


def _size(least: int, most: int) -> dict[str, Any]:
    return {"minItems": least, "maxItems": most} if least else {"maxItems": most}


def rules(*pairs: tuple[str, str]) -> msgspec.Meta:
    """CEL rules with their messages, for the kinds that can be written while no webhook answers."""
    return msgspec.Meta(
        extra_json_schema={"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in pairs]}
    )


IMMUTABLE = ("self == oldSelf", "field is immutable")
# The API server tracks who set each field on every write. It counts an atomic object, like an unkeyed list, as one.
ATOMIC = msgspec.Meta(extra_json_schema={"x-kubernetes-map-type": "atomic"})
EXACTLY_ONE = about(minProperties=1, maxProperties=1)

ObjectName = Annotated[str, about(maxLength=253, pattern=f"^{SUBDOMAIN}$")]
DnsLabel = Annotated[str, about(maxLength=63, pattern=f"^{DNS_LABEL}$")]
LabelKey = Annotated[str, about(maxLength=317, pattern=f"^{LABEL_KEY}$")]
ShortText = Annotated[str, about(maxLength=63)]
Text = Annotated[str, about(minLength=1, maxLength=316)]
ClusterName = Annotated[str, about(minLength=1, maxLength=256)]
Message = Annotated[str, about(maxLength=32768)]
# The API server does not hold a number to its format, and Go clients cannot read one that overflows.
Int32 = Annotated[int, about(minimum=-(2**31), maximum=2**31 - 1)]
Count = Annotated[int, about(minimum=0, maximum=2**31 - 1)]
Positive = Annotated[int, about(minimum=1, maximum=2**31 - 1)]
Int64 = Annotated[int, about(format="int64")]
