"""What an API server would refuse in a Job, so that a slip is named here too and not run as something else."""

from collections.abc import Iterator

import msgspec

from kwota.api.names import decoding_problem, dns_label_problem, suggestion
from kwota.api.pods import PodTemplate
from kwota.api.quantity import parse_quantity
from kwota.api.unstructured import Doc, dig
from kwota.builtin_fields import shape_problems

_PARTS = ("apiVersion", "kind", "metadata", "spec", "status")
_MOST = {"parallelism": 100_000} | dict.fromkeys(
    ("completions", "backoffLimit", "backoffLimitPerIndex", "maxFailedIndexes", "activeDeadlineSeconds"), 2**31
)


def job_problems(doc: Doc) -> list[str]:
    spec = doc.get("spec", {})
    strays = [f"{name}: unknown field{suggestion(name, _PARTS)}" for name in doc if name not in _PARTS]
    return [*strays, *shape_problems(spec, "JobSpec", "spec")] or [*_spec_problems(spec)] or _unreadable(spec)


def template_problems(template: Doc) -> list[str]:
    """The same for the pod template of a job of any kind."""
    misshapen = shape_problems(template, "PodTemplateSpec", "template")
    return misshapen or [f"template.{fault}" for fault in _pod_problems(template.get("spec", {}))]


def endless(doc: Doc) -> list[str]:
    """A cluster takes such a Job, since somebody may raise its parallelism later."""
    return ["spec.parallelism: with 0, the Job would never end"] if doc["spec"].get("parallelism") == 0 else []


def _unreadable(spec: Doc) -> list[str]:
    """What is left to go wrong is inside free-form mappings, such as labels."""
    try:
        msgspec.convert(spec["template"], PodTemplate)
    except msgspec.ValidationError as error:
        return [decoding_problem(error, "spec.template")]
    return []


def _spec_problems(spec: Doc) -> Iterator[str]:
    for name, most in _MOST.items():
        if not 0 <= spec.get(name, 0) <= most:
            yield f"spec.{name}: must be between 0 and {most:,}"
    if spec.get("completionMode", "NonIndexed") not in ("Indexed", "NonIndexed"):
        yield "spec.completionMode: must be Indexed or NonIndexed"
    if spec.get("completionMode") == "Indexed" and "completions" not in spec and "parallelism" in spec:
        yield "spec.completions: is required when completionMode is Indexed"
    yield from _per_index_problems(spec)
    yield from (f"spec.template.{fault}" for fault in _pod_problems(dig(spec, "template", "spec", default={})))


def _pod_problems(pod: Doc) -> Iterator[str]:
    if not pod.get("containers"):
        yield "spec.containers: is required"
    for name in ("terminationGracePeriodSeconds", "activeDeadlineSeconds"):
        if not 0 <= pod.get(name, 0) <= 2**31:
            yield f"spec.{name}: must be between 0 and {2**31:,}"
    for field in ("initContainers", "containers"):
        for position, container in enumerate(pod.get(field, ())):
            yield from (f"spec.{field}[{position}].{fault}" for fault in _container_problems(container))


def _per_index_problems(spec: Doc) -> Iterator[str]:
    if "backoffLimitPerIndex" in spec and spec.get("completionMode") != "Indexed":
        yield "spec.backoffLimitPerIndex: needs completionMode Indexed"
    if "maxFailedIndexes" in spec and "backoffLimitPerIndex" not in spec:
        yield "spec.maxFailedIndexes: needs backoffLimitPerIndex"
    if spec.get("maxFailedIndexes", 0) > spec.get("completions", 1):
        yield "spec.maxFailedIndexes: must not exceed completions"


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
