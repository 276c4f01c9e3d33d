"""How a ClusterQueue may use MultiKueue. It takes its AdmissionChecks to tell, so no webhook can refuse a mistake."""

from collections.abc import Iterator, Mapping

from kwota.api import keys
from kwota.api.queues import AdmissionCheck, ClusterQueueSpec


def misused_multikueue(spec: ClusterQueueSpec, checks: Mapping[str, AdmissionCheck]) -> Iterator[tuple[str, str]]:
    """Each as the reason of the queue's condition, and words."""
    rules = spec.admission_checks_strategy.admission_checks
    controllers = {name: checks[name].spec.controller_name for name in sorted(r.name for r in rules) if name in checks}
    ours = [name for name, controller in controllers.items() if controller == keys.MULTIKUEUE_CONTROLLER]
    if not ours:
        return
    if len(ours) > 1:
        yield "MultipleMultiKueueAdmissionChecks", f"has more than one MultiKueue AdmissionCheck: {','.join(ours)}"
    flavors = {flavor.name for group in spec.resource_groups for flavor in group.flavors}
    if partial := [r.name for r in rules if r.name in ours and r.on_flavors and flavors - {*r.on_flavors}]:
        words = f"has a MultiKueue AdmissionCheck on only some of its flavors: {','.join(partial)}"
        yield "MultiKueueAdmissionCheckAppliedPerFlavor", words
    if others := [name for name, controller in controllers.items() if controller == keys.PROVISIONING_CONTROLLER]:
        words = f"has a provisioning check beside MultiKueue, though it belongs on the workers: {','.join(others)}"
        yield "MultiKueueWithProvisioningRequest", words
