"""What an API server would refuse in a Job, so that a slip is named here too and not run as something else."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect as info

from kwota.api.names import decoding_problem, dns_label_problem, suggestion
from kwota.api.pods import PodTemplate
from kwota.api.quantity import parse_quantity
from kwota.jobs.documents import Doc, dig

_FORMS: dict[type, tuple[type, str]] = {
    info.StrType: (str, "text (put it in quotes)"),
    info.IntType: (int, "a whole number"),
    info.BoolType: (bool, "true or false"),
    info.ListType: (list, "a list"),
    info.DictType: (dict, "a mapping"),
    info.StructType: (dict, "a mapping"),
}
_PARTS = ("apiVersion", "kind", "metadata", "spec", "status")
_MOST = {"parallelism": 100_000, "completions": 2**31, "backoffLimit": 2**31, "activeDeadlineSeconds": 2**31}


def job_problems(doc: Doc) -> list[str]:
    spec = doc.get("spec", {})
    strays = [f"{name}: unknown field{suggestion(name, _PARTS)}" for name in doc if name not in _PARTS]
    return [*strays, *_shape_problems(spec, _spec_type(), "spec")] or [*_spec_problems(spec)] or _unreadable(spec)


def _unreadable(spec: Doc) -> list[str]:
    """What is left to go wrong is inside free-form mappings, such as labels."""
    try:
        msgspec.convert(spec["template"], PodTemplate)
    except msgspec.ValidationError as error:
        return [decoding_problem(error, "spec.template")]
    return []


@cache
def _spec_type() -> info.Type:
    from lightkube.models.batch_v1 import JobSpec  # slow to import, and a trace has no use for it

    return info.type_info(JobSpec)


def _shape_problems(value: Any, shape: info.Type, path: str) -> Iterator[str]:
    choices = shape.types if isinstance(shape, info.UnionType) else (shape,)
    choices = tuple(choice for choice in choices if type(choice) in _FORMS)
    fitting = next((choice for choice in choices if type(value) is _FORMS[type(choice)][0]), None)
    if choices and fitting is None:
        yield f"{path}: must be {' or '.join(_FORMS[type(choice)][1] for choice in choices)}"
    elif isinstance(fitting, info.ListType):
        for position, item in enumerate(value):
            yield from _shape_problems(item, fitting.item_type, f"{path}[{position}]")
    elif isinstance(fitting, info.StructType):
        fields = {field.encode_name: field for field in fitting.fields}
        for name, item in value.items():
            if name in fields:
                yield from _shape_problems(item, fields[name].type, f"{path}.{name}")
            else:
                yield f"{path}.{name}: unknown field{suggestion(name, fields)}"
        yield from (f"{path}.{name}: is required" for name in fields if fields[name].required and name not in value)


def _spec_problems(spec: Doc) -> Iterator[str]:
    for name, most in _MOST.items():
        if not 0 <= spec.get(name, 0) <= most:
            yield f"spec.{name}: must be between 0 and {most:,}"
    if spec.get("parallelism") == 0:
        yield "spec.parallelism: with 0, the Job would never end"
    if spec.get("completionMode", "NonIndexed") not in ("Indexed", "NonIndexed"):
        yield "spec.completionMode: must be Indexed or NonIndexed"
    if spec.get("completionMode") == "Indexed" and "completions" not in spec and "parallelism" in spec:
        yield "spec.completions: is required when completionMode is Indexed"
    pod = dig(spec, "template", "spec", default={})
    if not pod.get("containers"):
        yield "spec.template.spec.containers: is required"
    for name in ("terminationGracePeriodSeconds", "activeDeadlineSeconds"):
        if not 0 <= pod.get(name, 0) <= 2**31:
            yield f"spec.template.spec.{name}: must be between 0 and {2**31:,}"
    for field in ("initContainers", "containers"):
        for position, container in enumerate(pod.get(field, ())):
            yield from (f"spec.template.spec.{field}[{position}].{fault}" for fault in _container_problems(container))


def _container_problems(container: Doc) -> Iterator[str]:
    if problem := dns_label_problem(container["name"]):
        yield f"name: {problem}"
    for part in ("requests", "limits"):
        for resource, quantity in dig(container, "resources", part, default={}).items():
            try:
                if parse_quantity(str(quantity)) < 0:
                    yield f"resources.{part}[{resource}]: must not be negative"
            except ValueError as error:
                yield f"resources.{part}[{resource}]: {error}"
