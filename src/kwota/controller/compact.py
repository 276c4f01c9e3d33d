"""Decodes a Workload for keeping. The controller holds every one, and most of each is its pod templates."""

from functools import lru_cache
from sys import intern

import msgspec
from msgspec.structs import replace

from kwota.api.meta import Condition
from kwota.api.workload import PodSetRequest, Workload, packed

_decode = msgspec.json.Decoder(Workload).decode


def compact_workload(document: bytes) -> Workload:
    """What most Workloads have in common is kept once."""
    workload = _decode(document)
    meta, spec, status = workload.metadata, workload.spec, workload.status
    owners = [
        replace(each, api_version=intern(each.api_version), kind=intern(each.kind)) for each in meta.owner_references
    ]
    # A decoded template is a view that would keep its whole document in memory.
    pod_sets = [
        replace(each, name=intern(each.name), template=_template(bytes(each.template))) for each in spec.pod_sets
    ]
    return Workload(
        metadata=replace(
            meta,
            namespace=intern(meta.namespace),
            finalizers=_finalizers(meta.finalizers),
            owner_references=tuple(owners),
        ),
        spec=replace(spec, queue_name=intern(spec.queue_name), pod_sets=tuple(pod_sets)),
        status=replace(
            status,
            conditions=tuple(map(_condition, status.conditions)),
            resource_requests=_requests(msgspec.json.encode(status.resource_requests)),
        ),
    )


@lru_cache(maxsize=256)
def _template(template: bytes) -> msgspec.Raw:
    return packed(template)


@lru_cache(maxsize=16)
def _finalizers(names: tuple[str, ...]) -> tuple[str, ...]:
    return names


@lru_cache(maxsize=256)
def _condition(each: Condition) -> Condition:
    return replace(each, type=intern(each.type), reason=intern(each.reason), message=_message(each.message))


@lru_cache(maxsize=256)  # not interned, since Python 3.12 would keep each for ever
def _message(text: str) -> str:
    return text


@lru_cache(maxsize=256)
def _requests(encoded: bytes) -> tuple[PodSetRequest, ...]:
    return msgspec.json.decode(encoded, type=tuple[PodSetRequest, ...])
