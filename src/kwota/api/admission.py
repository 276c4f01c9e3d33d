"""Defaults and validation for our kinds: one definition, for the webhooks and for files."""

from collections.abc import Iterator
from functools import cache

import msgspec

from kwota.api import concurrent_admission, keys, queue_rules, slices, workload_rules
from kwota.api.annotations import annotation_problems
from kwota.api.config import Configuration
from kwota.api.conform import conform
from kwota.api.conversion import V1BETA1, V1BETA2, convert
from kwota.api.crds import version_schema
from kwota.api.fields import SchemaProblem
from kwota.api.kinds import ALL_KINDS, GROUP, KINDS, POLICY_KINDS
from kwota.api.meta import Object
from kwota.api.names import decoding_problem, gated_by_problems, suggestion
from kwota.api.queue_policy import POLICY_GROUP, POLICY_VERSION, QueuePolicy
from kwota.api.queue_policy_rules import vet
from kwota.api.queues import ClusterQueue, Cohort, ResourceFlavor
from kwota.api.schema import OPAQUE, Schema
from kwota.api.spending import QueueSpending, spending_problems
from kwota.api.unstructured import Doc
from kwota.api.workload import Workload

DEFAULTED_KINDS = ("ClusterQueue", "ResourceFlavor")
# The other kinds are safe with their schema alone.
GUARDED_KINDS = ("ClusterQueue", "Cohort", "QueuePolicy", "ResourceFlavor", "Workload")


def defaulted(obj: Doc, config: Configuration) -> Doc:
    """A new v1beta2 object as it should be stored. The schema's verdict is left to the API server."""
    if obj["kind"] not in DEFAULTED_KINDS:
        return obj
    # This respells `weight: 0.5`, which the schema would refuse.
    tidy, problems = conform(obj, _schema(obj["kind"], V1BETA2))
    metadata = obj.get("metadata", {})
    finalizers = list(dict.fromkeys([*(metadata.get("finalizers") or ()), keys.IN_USE]))
    return {**(obj if problems else tidy), "metadata": metadata | {"finalizers": finalizers}}


def validate(obj: Doc, old: Doc | None, config: Configuration) -> list[str]:
    """Why to refuse a v1beta2 object that its schema allows, as "field: what is wrong". `old` is None on creation."""
    try:
        new, before = decode(obj), decode(old) if old else None
        problems = list(_problems(new, config))
        if before is None:
            return problems + _gate_problems(new, None, config)
        if problems:  # what was wrong already must not block an edit, such as removing a finalizer
            strict = config.enabled("RejectUpdatesToCQWithInvalidOnFlavors")
            tolerated = {known for known in _problems(before, config) if not (strict and ".onFlavors:" in known)}
            problems = [problem for problem in problems if problem not in tolerated]
        return [*problems, *_change_problems(new, before, config), *_gate_problems(new, before, config)]
    except (msgspec.ValidationError, ValueError) as error:
        return [SchemaProblem(decoding_problem(error))]


def is_meant_for_us(api_version: str, kind: str) -> bool:
    """Even if its group or its kind is misspelt."""
    group = api_version.rpartition("/")[0]
    is_like_ours = not group or "kueue" in group.lower() or "kwota" in group.lower()
    return group in (GROUP, POLICY_GROUP) or (kind in ALL_KINDS and is_like_ours)


def accept(obj: Doc, config: Configuration) -> tuple[Doc, list[str]]:
    """What a cluster would store of an object in our groups, with its defaults, and the reasons to refuse it."""
    kind, version = obj["kind"], obj["apiVersion"]
    if kind in POLICY_KINDS or (kind not in KINDS and version.startswith(f"{POLICY_GROUP}/")):
        return _accept_policy(obj, config)
    if kind not in KINDS:
        return obj, [f"kind: {GROUP} has no {kind!r}{suggestion(kind, KINDS)}"]
    if version not in (V1BETA1, V1BETA2):
        return obj, [f"apiVersion: {version!r} is neither {V1BETA2} nor {V1BETA1}"]
    obj, problems = conform(obj, _schema(kind, version))
    if not problems and version != V1BETA2:
        try:
            obj, problems = conform(convert(obj, V1BETA2), _schema(kind, V1BETA2))
        except ValueError:
            problems = ["status.admission: each domain of a topologyAssignment needs a value for each level"]
    return obj, problems or validate(obj, None, config)


def _accept_policy(obj: Doc, config: Configuration) -> tuple[Doc, list[str]]:
    kind, version = obj["kind"], obj["apiVersion"]
    if kind not in POLICY_KINDS:
        return obj, [f"kind: {POLICY_GROUP} has no {kind!r}{suggestion(kind, POLICY_KINDS)}"]
    if version != POLICY_VERSION:
        return obj, [f"apiVersion: must be {POLICY_VERSION}, not {version!r}"]
    obj, problems = conform(obj, _schema(kind, version))
    return obj, problems or validate(obj, None, config)


def decode(obj: Doc) -> Object:
    """The typed form of a v1beta2 object. Raises msgspec.ValidationError."""
    typed: Object = msgspec.json.decode(msgspec.json.encode(obj), type=ALL_KINDS[obj["kind"]].type)
    return typed


@cache
def _schema(kind: str, api_version: str) -> Schema:
    schema = version_schema(ALL_KINDS[kind], api_version.rpartition("/")[2])
    schema["properties"]["metadata"][OPAQUE] = True
    return schema


def _problems(obj: Object, config: Configuration) -> Iterator[str]:
    yield from annotation_problems(obj.kind, obj.metadata.annotations)
    match obj:
        case ClusterQueue():
            yield from queue_rules.cluster_queue_problems(obj)
            if config.enabled("ConcurrentAdmission"):
                yield from concurrent_admission.policy_problems(obj.spec)
        case Cohort():
            yield from queue_rules.cohort_problems(obj)
        case ResourceFlavor():
            yield from queue_rules.flavor_problems(obj)
        case QueuePolicy():
            yield from vet(obj.spec).problems
        case QueueSpending():
            yield from spending_problems(obj)
        case Workload():
            yield from workload_rules.workload_problems(obj, config)


def _change_problems(obj: Object, old: Object, config: Configuration) -> Iterator[str]:
    if isinstance(obj, Workload) and isinstance(old, Workload):
        yield from workload_rules.workload_change_problems(obj, old, may_shrink=slices.are_enabled(config))
    elif isinstance(obj, ResourceFlavor) and isinstance(old, ResourceFlavor):
        yield from queue_rules.flavor_change_problems(obj, old)


def _gate_problems(obj: Object, old: Object | None, config: Configuration) -> list[str]:
    if not isinstance(obj, Workload) or not config.enabled("AdmissionGatedBy"):
        return []
    return list(gated_by_problems(obj.metadata.annotations, old.metadata.annotations if old else None))
