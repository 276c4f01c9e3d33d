"""Whether a provisioning check can be answered, which its condition `Active` shows."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.meta import Condition, with_condition
from kwota.api.provisioning import ProvisioningRequest, ProvisioningRequestConfig
from kwota.api.queues import AdmissionCheck, AdmissionCheckStatus

NO_CRD = (
    f"The cluster does not serve {ProvisioningRequest.kind} in {ProvisioningRequest.api_version}, "
    "whose CRD comes with the autoscaler"
)

_BAD_REFERENCE = "BadParametersRef"
_CONFIG = ProvisioningRequestConfig.kind


def provisions(check: AdmissionCheck) -> bool:
    return check.spec.controller_name == keys.PROVISIONING_CONTROLLER


def config_name(check: AdmissionCheck) -> str:
    """Empty unless it is a provisioning check whose parameters are a ProvisioningRequestConfig."""
    named = check.spec.parameters
    return named.name if provisions(check) and named and (named.api_group, named.kind) == (keys.GROUP, _CONFIG) else ""


def reference_problem(check: AdmissionCheck) -> str | None:
    if provisions(check) and not config_name(check):
        return f"spec.parameters: must name a {_CONFIG} of apiGroup {keys.GROUP}"
    return None


def with_activity(
    check: AdmissionCheck, configs: Mapping[str, ProvisioningRequestConfig], has_crd: bool, now: datetime
) -> AdmissionCheck:
    """The same object if its condition is right already."""
    status, reason, message = _activity(check, configs, has_crd)
    active = Condition(
        type="Active",
        status=status,
        reason=reason,
        message=message,
        last_transition_time=now,
        observed_generation=check.metadata.generation or None,
    )
    conditions = with_condition(check.status.conditions, active)
    if conditions is check.status.conditions:
        return check
    return replace(check, status=AdmissionCheckStatus(conditions=conditions))


def _activity(
    check: AdmissionCheck, configs: Mapping[str, ProvisioningRequestConfig], has_crd: bool
) -> tuple[str, str, str]:
    if problem := reference_problem(check):
        return "False", _BAD_REFERENCE, problem
    config = configs.get(name := config_name(check))
    if config is None or config.spec is None:
        return "False", _BAD_REFERENCE, f'{_CONFIG} "{name}" {"has no spec" if config else "not found"}'
    if not has_crd:
        return "False", "AutoscalerMissing", NO_CRD
    return "True", "Active", "The admission check is active"
