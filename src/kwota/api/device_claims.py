"""Which claims on devices can be charged against quota, as far as that does not depend on what devices exist.

The messages hold the phrases of Kueue's that scripts match, such as "is not mapped".
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from kwota.api.config import Configuration
from kwota.api.device_mappings import mappings_of
from kwota.api.devices import DeviceRequest
from kwota.api.meta import without_nulls
from kwota.api.pods import PodResourceClaim
from kwota.api.unstructured import Doc, dig, parts_of

_RULES = ("Configuration",)
_ASK_FOR_A_NUMBER = "Create the template again, asking for a number of devices of one class under `exactly`."
_MAP_IT = "Have an administrator list the class in resources.deviceClassMappings of the Configuration."


class Uncountable(NamedTuple):
    """Why nothing tells what some devices cost. `depends_on` are the kinds of object that this verdict rests on."""

    problem: str
    remedy: str
    depends_on: tuple[str, ...] = ()

    def within(self, place: str) -> "Uncountable":
        return self._replace(problem=f"{place}: {self.problem}")


def uncountable_claim(claim: PodResourceClaim, config: Configuration) -> Uncountable | None:
    """Whatever its template says. With both gates off, claims are free."""
    if not config.enabled("KueueDRAIntegration"):
        if not config.enabled("KueueDRARejectWorkloadsWhenDRADisabled"):
            return None
        problem = "it claims devices, and the KueueDRAIntegration feature gate is not enabled"
        return Uncountable(problem, "Drop the claim, or have an administrator turn that gate on.", _RULES)
    if name := claim.resource_claim_name:
        problem = f"KueueDRAIntegration does not support use of resource claims, as other pods may share {name}"
        return Uncountable(problem, "Name a ResourceClaimTemplate in resourceClaimTemplateName instead.", _RULES)
    if (name := claim.resource_claim_template_name) and not config.counts_devices:
        problem = f"the DeviceClass of ResourceClaimTemplate {name} is not mapped, as there are no deviceClassMappings"
        return Uncountable(problem, _MAP_IT, _RULES)
    return None


def uncountable_requests(requests: Iterable[DeviceRequest], config: Configuration) -> Uncountable | None:
    """For those of one template. It holds for as long as the template and the Configuration stand."""
    for request in requests:
        if found := _uncountable_request(request, config):
            return found.within(f"request {request.name}")
    return None


def _uncountable_request(request: DeviceRequest, config: Configuration) -> Uncountable | None:
    if (exactly := request.exactly) is None:
        return Uncountable("FirstAvailable device selection is not supported", _ASK_FOR_A_NUMBER)
    if exactly.admin_access:
        return Uncountable("AdminAccess is not supported", "Create the template again, without adminAccess.")
    if exactly.allocation_mode not in ("", "ExactCount"):
        return Uncountable(f"AllocationMode '{exactly.allocation_mode}' is not supported", _ASK_FOR_A_NUMBER)
    if exactly.count < 0:
        return Uncountable("its count is negative", _ASK_FOR_A_NUMBER)
    if not mappings_of(exactly.device_class_name, config.resources.device_class_mappings):
        return Uncountable(f"DeviceClass {exactly.device_class_name} is not mapped in deviceClassMappings", _MAP_IT)
    return None


def claims_in(value: object, path: str) -> Iterator[tuple[str, PodResourceClaim]]:
    """With their paths, wherever a kind of job keeps its pod specs. The job may be of any shape."""
    for where, part in parts_of(value, path):
        claims = part.get("resourceClaims") if "containers" in part else None
        for index, claim in enumerate(claims if isinstance(claims, list) else ()):
            with suppress(msgspec.ValidationError):  # whoever checks the job's shape says so
                yield f"{where}.resourceClaims[{index}]", msgspec.convert(without_nulls(claim), PodResourceClaim)


def claimed_templates(pod: Doc) -> Counter[str]:
    """How often a pod or a pod template names each. Ready-made claims count under the empty name."""
    claims = dig(pod, "spec", "resourceClaims") or ()
    return Counter(claim.get("resourceClaimTemplateName") or "" for claim in claims)
