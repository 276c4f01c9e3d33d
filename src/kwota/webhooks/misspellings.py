"""Slips in a Workload's pod template that would make its pods look cheaper. The schema leaves templates open."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from kwota.api.fields import SchemaProblem
from kwota.api.meta import without_nulls
from kwota.api.unstructured import Doc, dig
from kwota.builtin_fields import unknown_fields

_CHARGED = (
    *("containers", "initContainers", "overhead", "runtimeClassName", "restartPolicy"),
    *("resources", "requests", "limits", "cpu", "memory"),
)
_HOLD_A_CHARGE = ("PodTemplateSpec", "PodSpec", "Container", "ResourceRequirements")


def misspellings(workload: Doc, old: Doc | None) -> list[str]:
    """What was wrong already does not block an edit."""
    if old and old.get("spec") == workload.get("spec"):
        return []
    known = set(_misspellings(old)) if old else set()
    return [problem for problem in _misspellings(workload) if problem not in known]


def _misspellings(workload: Doc) -> Iterator[str]:
    for index, pod_set in enumerate(dig(workload, "spec", "podSets", default=())):
        template = without_nulls(pod_set["template"])
        for field in unknown_fields(template, "PodTemplateSpec", f"spec.podSets[{index}].template"):
            # Any other unknown field may be one of a newer Kubernetes. Only the name of a resource has a slash.
            if field.model in _HOLD_A_CHARGE and ("/" in field.name or _resembles_a_charge(field.name)):
                yield SchemaProblem(field.problem)


def _resembles_a_charge(name: str) -> bool:
    """A longer name, such as `restartPolicyRules` once was, is a new field rather than a slip."""
    return any(
        abs(len(name) - len(meant)) <= 2 and SequenceMatcher(None, name.lower(), meant.lower()).ratio() >= 0.8
        for meant in _CHARGED
    )
