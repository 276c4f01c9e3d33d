"""Why a pod cannot go somewhere, in kube-scheduler's plugin names, and the hard constraints that Kwota refuses."""

from collections.abc import Iterator
from typing import NamedTuple

from kwota.api import keys
from kwota.api.pods import Pod

AFFINITY = "InterPodAffinity"
DEVICES = "DynamicResources"
VOLUME_BINDING = "VolumeBinding"
VOLUME_LIMITS = "NodeVolumeLimits"
VOLUME_RESTRICTIONS = "VolumeRestrictions"
VOLUME_ZONE = "VolumeZone"
SCHEDULING_GATES = "SchedulingGates"
GANG = "GangScheduling"
UNSUPPORTED = "Unsupported"

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"


class Refusal(NamedTuple):
    plugin: str
    reasons: tuple[str, ...]


def refusal(plugin: str, reason: str) -> Refusal:
    return Refusal(plugin, (reason,))


class Unplaceable(Exception):
    """No node can take the pod, whatever its state."""

    def __init__(self, plugin: str, reason: str) -> None:
        super().__init__(reason)
        self.refusal = refusal(plugin, reason)


def not_supported(field: str) -> str:
    return f"the kwota scheduler does not support {field}: use default-scheduler for this pod"


def refuse_unsupported(pod: Pod) -> None:
    if fields := list(unsupported_fields(pod)):
        raise Unplaceable(UNSUPPORTED, not_supported(", ".join(fields)))


def unsupported_fields(pod: Pod) -> Iterator[str]:
    spec = pod.spec
    for position, spread in enumerate(spec.topology_spread_constraints):
        if spread.when_unsatisfiable != "ScheduleAnyway":
            yield f"spec.topologySpreadConstraints[{position}].whenUnsatisfiable={spread.when_unsatisfiable}"
    for position, volume in enumerate(spec.volumes):
        if disk := volume.disk:
            yield f"spec.volumes[{position}].{disk}"
    if spec.scheduling_group is not None:
        yield "spec.schedulingGroup"
    if COSCHEDULING_LABEL in pod.metadata.labels and keys.WORKLOAD not in pod.metadata.annotations:
        yield f"metadata.labels[{COSCHEDULING_LABEL}]"
    # The last two need a node that declares the feature.
    if spec.host_network and spec.host_users is False:
        yield "spec.hostUsers=false with spec.hostNetwork"
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for position, container in enumerate(containers):
            if any(rule.action == "RestartAllContainers" for rule in container.restart_policy_rules):
                yield f"spec.{field}[{position}].restartPolicyRules.action=RestartAllContainers"
