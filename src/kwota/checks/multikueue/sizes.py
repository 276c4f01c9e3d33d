"""How a job's size travels. Quota goes to the worker before the pods do, and comes back only after they have gone.

A shrink is first written to the copy. The worker makes the offer smaller as the pods go. The manager reports what the
offer has lost as reclaimable, and by that the life cycle makes the slice smaller.
"""

from collections.abc import Iterable

from kwota.api import slices
from kwota.api.annotations import FOLLOWS_PODS
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, Path
from kwota.api.workload import ReclaimablePod, Workload
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.kinds import DispatchedKind
from kwota.jobs.kinds.batch import JOB

_OF_A_RAY_GROUP = "replicas", "minReplicas", "maxReplicas", "numOfHosts"


def _counts(workload: Workload) -> dict[str, int]:
    return {each.name: each.count for each in workload.spec.pod_sets}


def _follows_its_pods(offer: Workload) -> bool:
    return FOLLOWS_PODS in offer.metadata.labels


def is_paid_for(offer: Workload, workload: Workload) -> bool:
    """A slice may have shrunk just before its worker was chosen."""
    paid = _counts(workload)
    return all(count <= paid.get(name, count) for name, count in _counts(offer).items())


def counts_to_offer(job: FleetJob, workload: Workload, offer: Workload) -> dict[str, int]:
    """The most pods that it may state. A Kueue worker leaves a shrink to its manager, which cannot see the pods."""
    counts, adapter = _counts(workload), job.kind and job.kind.adapter
    is_left_to_us = offer.metadata.controller and not _follows_its_pods(offer)
    if adapter and is_left_to_us and slices.is_marked_elastic(workload.metadata):
        roles = (role for doc in job.originals.values() for role in adapter.roles(doc) if role.name in counts)
        return counts | {role.name: min(role.count, counts[role.name]) for role in roles}
    return counts


def sizes_to_forward(
    kind: DispatchedKind, original: Doc, copy: Doc, workload: Workload, offers: Iterable[Workload]
) -> list[Path]:
    """The fields that hold an elastic job's size. A Kueue worker gets them only once its slice pays for that."""
    if kind.adapter is None or not slices.is_marked_elastic(workload.metadata):
        return []
    paid, roles = _counts(workload), kind.adapter.roles(original)
    if [role.name for role in roles] != [role.name for role in kind.adapter.roles(copy)]:
        return []
    if any(role.count > paid.get(role.name, 0) for role in roles) and not any(map(_follows_its_pods, offers)):
        return []
    if kind.adapter is JOB:
        return [("spec", "parallelism"), ("spec", "completions")]
    groups = (role.path[:-1] for role in roles if "workerGroupSpecs" in role.path)
    return [(*group, field) for group in groups for field in _OF_A_RAY_GROUP]


def spare_pods(workload: Workload, offer: Workload, config: Configuration) -> tuple[ReclaimablePod, ...]:
    """Those that the manager pays for and the worker has let go of.

    An elastic job's finished pods do not count, or it would seem to lack them and ask to grow.
    """
    kept = _counts(offer)
    if slices.is_marked_elastic(workload.metadata):
        kept = slices.despite_a_shrink(kept, workload)
    else:
        done = offer.status.reclaimable_pods if config.enabled("ReclaimablePods") else ()
        kept = {pods.name: max(0, kept.get(pods.name, 0) - pods.count) for pods in done if pods.count}
    spare = {name: count - kept.get(name, count) for name, count in _counts(workload).items()}
    return tuple(ReclaimablePod(name=name, count=count) for name, count in spare.items() if count > 0)
