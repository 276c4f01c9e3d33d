"""Who must be there before a gang is placed, by its Workload's admission."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

import msgspec

from kwota.api import keys
from kwota.api.meta import ObjectMeta
from kwota.api.pods import Pod, PodTemplate
from kwota.api.queues import ResourceFlavor
from kwota.api.status import Phase, phase_of
from kwota.api.workload import PodSet, Workload
from kwota.placement.demand import PodDemand, demand_of
from kwota.placement.roster import Gang, Pending, pod_set_of

PATIENCE = timedelta(seconds=5)
"""How long a gang must have been unchanged before pods that may never come are no longer waited for."""


class GangRole(msgspec.Struct, frozen=True):
    """One pod set of an admitted Workload. `size` pods of it should run now."""

    pod_set: PodSet
    size: int
    reclaimable: int
    flavors: tuple[str, ...]


Roles = dict[str, GangRole]


def roles_of(workload: Workload) -> Roles | None:
    """None unless it is admitted and meant to run."""
    admission = workload.status.admission
    if admission is None or phase_of(workload) is not Phase.ADMITTED:
        return None
    assignments = {assignment.name: assignment for assignment in admission.pod_set_assignments}
    reclaimable = {entry.name: entry.count for entry in workload.status.reclaimable_pods}
    roles = {}
    for pod_set in workload.spec.pod_sets:
        if assignment := assignments.get(pod_set.name):
            done = reclaimable.get(pod_set.name, 0)
            # An admission that was made after pods had finished has left them out already.
            size = min(pod_set.count - done, pod_set.count if assignment.count is None else assignment.count)
            roles[pod_set.name] = GangRole(pod_set, max(size, 0), done, tuple(sorted(set(assignment.flavors.values()))))
    return roles


def role_name(roles: Roles, label: str) -> str:
    """A pod without the label can only be of the one pod set, if there is just one."""
    return next(iter(roles)) if not label and len(roles) == 1 else label


@dataclass(slots=True)
class Lineup:
    """`present` are bound together, with room kept for the `absent`, unless something is `lacking`."""

    present: list[Pending] = field(default_factory=list)
    absent: dict[str, int] = field(default_factory=dict)
    lacking: str | None = None
    doubtful: bool = False  # more pods may be just about to come


def line_up(gang: Gang, roles: Roles | None, scheduler: str | None) -> Lineup:
    name = gang.key.partition("/")[2]
    waiting = sorted(gang.waiting.values(), key=lambda pending: bool(pending.pod.spec.scheduling_gates))
    if roles is None:
        return Lineup(waiting, lacking=f'the pod\'s Workload "{name}" does not exist or is not admitted')
    by_role: dict[str, list[Pending]] = {}
    for pending in waiting:
        by_role.setdefault(role_name(roles, pod_set_of(pending.pod)), []).append(pending)
    succeeded = Counter(role_name(roles, label) for label in gang.succeeded.values())
    lineup = Lineup()
    for label, role in roles.items():
        present = by_role.get(label, [])[: role.size]
        lineup.present += present
        short = role.size - len(present)
        if not short or not (present or is_ours(role, scheduler)):
            continue
        # A pod that has succeeded may or may not have a successor, unless the Workload says.
        due = short - max(succeeded[label] - role.reclaimable, 0)
        if gang.one_by_one:  # they may come all at once even so, and only real pods show all that they need
            lineup.doubtful = True
            lineup.absent[label] = short
        elif due > 0 and present:
            lineup.lacking = f'waiting for all {role.size} pods of pod set "{label}" of Workload "{name}" to exist'
        else:
            lineup.doubtful = True
            lineup.absent[label] = max(due, 0)
    lineup.present = lineup.present or waiting[:1]
    return lineup


def is_ours(role: GangRole, scheduler: str | None) -> bool:
    return scheduler in (None, _template(role).spec.scheduler_name)


def stand_in(gang: Gang, role: GangRole, number: int, flavors: Mapping[str, ResourceFlavor]) -> PodDemand:
    """What a pod that does not exist yet will ask for, but for its volumes and devices."""
    template = _template(role)
    selector, tolerations = template.spec.node_selector, template.spec.tolerations
    for flavor in (flavors[name].spec for name in role.flavors if name in flavors):
        selector, tolerations = selector | flavor.node_labels, tolerations + flavor.tolerations
    spec = msgspec.structs.replace(
        template.spec, node_selector=selector, tolerations=tolerations, volumes=(), resource_claims=()
    )
    namespace, _, workload = gang.key.partition("/")
    name = f"{workload}/{role.pod_set.name}/{number}"  # no pod can have this name
    labels = template.metadata.labels | {keys.POD_SET: role.pod_set.name}
    meta = ObjectMeta(name=name, namespace=namespace, labels=labels, annotations={keys.WORKLOAD: workload})
    return demand_of(Pod(metadata=meta, spec=spec), tentative=True)


def _template(role: GangRole) -> PodTemplate:
    try:
        return role.pod_set.read_template()
    except msgspec.ValidationError:  # no pod can be made from it either
        return PodTemplate()
