"""What to write on one worker for one job.

A driver carries the list out in order, drops the rest if one fails, and then asks again.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kwota.api.annotations import UNCHOSEN, WORKER
from kwota.api.status import Phase, phase_of
from kwota.api.unstructured import Doc, metadata_of, put
from kwota.api.workload import EVICTED, FINISHED, Workload
from kwota.checks.multikueue.copies import copy_edits, copy_of, offer_edits, offer_for
from kwota.checks.multikueue.job import FleetJob, is_leaving
from kwota.checks.multikueue.kinds import DispatchedKind
from kwota.checks.multikueue.pod_groups import members_to_send
from kwota.checks.multikueue.sizes import counts_to_offer, is_paid_for, sizes_to_forward
from kwota.checks.multikueue.statuses import mirrored
from kwota.jobs.framework.stored import POD_GROUP


class CreateOnWorker(NamedTuple):
    """`kind` is None for an offer, here and below."""

    kind: DispatchedKind | None
    key: str
    manifest: Doc


class PatchOnWorker(NamedTuple):
    """A merge patch, on condition that the object still has this version."""

    kind: DispatchedKind | None
    key: str
    version: str
    patch: Doc


class DeleteOnWorker(NamedTuple):
    """Only while it has this version, so that no ending goes unseen. A copy must stay until its pods are gone."""

    kind: DispatchedKind | None
    key: str
    uid: str
    version: str


WorkerWrite = CreateOnWorker | PatchOnWorker | DeleteOnWorker


def worker_writes(job: FleetJob, worker: str) -> list[WorkerWrite]:
    copies = job.facts.copies[job.key, worker]
    is_unknown = any(f"{copy.namespace}/{copy.prebuilt}" in job.facts.unreadable for copy in copies.values())
    if worker not in job.facts.connected or is_unknown or job.has_unsaved_ending(worker):
        return []
    if job.kind and job.kind.built_in is None and _has_unsaved_last_status(job, job.kind, worker):
        return []
    writes = _for_copies(job, job.kind, worker) if job.kind else []
    # A replaced slice goes only once the copy names its successor, or the worker would stop the job.
    in_use = {copy.prebuilt for copy in copies.values()} if worker == job.home else set()
    for workload in job.workloads:
        writes += _for_offer(job, workload, worker, in_use)
    for holder, offer in job.facts.orphans_of(job.key):
        if holder == worker and offer.metadata.name not in in_use:
            writes += _withdraw(offer)
    return writes


def _has_unsaved_last_status(job: FleetJob, kind: DispatchedKind, worker: str) -> bool:
    """Only the Workload tells that a job of an external framework has ended."""
    if job.done_on(worker):
        return True
    return any(each.holds(FINISHED) for each in job.workloads) and any(
        job.speaks_for_its_original(worker, copy) and mirrored(kind, original, copy) != (original.get("status") or {})
        for key, copy in job.copies_on(worker).items()
        if (original := job.original_of(key, copy))
    )


def _for_copies(job: FleetJob, kind: DispatchedKind, worker: str) -> list[WorkerWrite]:
    here = [each for each in job.running if each.status.cluster_name == worker == job.home]
    current = next((each for each in here if not any(other in here for other in job.successors_of(each))), None)
    offer = job.offer_of(current, worker) if current else None
    may_write = current and offer and is_admitted(offer) and is_paid_for(offer, current) and not job.refusal_by(worker)
    writes: list[WorkerWrite] = []
    for key, copy in job.copies_on(worker).items():
        if is_leaving(copy):
            continue
        meta, original = metadata_of(copy), job.original_of(key, copy)
        if current is None or original is None:
            writes.append(DeleteOnWorker(kind, key, meta.uid, meta.resource_version))
        elif may_write:
            sizes = sizes_to_forward(kind, original, copy, current, job.offers_on(worker))
            if patch := copy_edits(kind, original, copy, current, sizes, job.facts.config):
                writes.append(PatchOnWorker(kind, key, meta.resource_version, patch))
    if current and offer and may_write and not job.has_stale_copies:
        writes += _new_copies(job, kind, current, offer, worker)
    return writes


def _new_copies(
    job: FleetJob, kind: DispatchedKind, workload: Workload, offer: Workload, worker: str
) -> Iterator[CreateOnWorker]:
    # An offer that has the owner has had its copy. Whoever deleted that may have let it do its work first.
    had = {owner.name for owner in offer.metadata.owner_references if owner.kind == kind.kind}
    is_a_group = job.key.sort == POD_GROUP
    originals = members_to_send(job, worker, workload, offer) if is_a_group else job.lacking_on(worker)
    for key, original in originals.items():
        if original["metadata"]["name"] not in had or is_a_group:
            yield _create(kind, key, copy_of(kind, original, workload, job.facts.config), worker)


def is_admitted(offer: Workload) -> bool:
    return phase_of(offer) is Phase.ADMITTED and not offer.metadata.deletion_timestamp


def _for_offer(job: FleetJob, workload: Workload, worker: str, in_use: set[str]) -> list[WorkerWrite]:
    status, found = workload.status, job.facts.offers[workload.key].get(worker)
    is_chosen = status.cluster_name == worker
    is_wanted = (is_chosen or worker in status.nominated_cluster_names) and job.is_wanted(workload)
    if found is None:
        may_ask = is_wanted and not is_chosen and job.is_ready_to_offer(workload) and not job.refusal_by(worker)
        may_ask = may_ask and worker in job.workers_allowed(workload)
        return [_create(None, workload.key, offer_for(workload, job.facts.config), worker)] if may_ask else []
    if not is_wanted or job.offer_of(workload, worker) is None:
        return [] if workload.metadata.name in in_use else _withdraw(found)
    # One that was evicted may have been deactivated too, and on a Kueue worker it would never give its quota back.
    is_spent = found.holds(EVICTED) or found.holds(FINISHED) or job.has_the_wrong_deadline(workload, found, worker)
    if not is_chosen and (is_spent or worker not in job.workers_allowed(workload)):
        return _withdraw(found)
    if job.refusal_by(worker) or found.holds(FINISHED):
        return []
    patch: Doc = {"spec": spec} if (spec := offer_edits(workload, found, counts_to_offer(job, workload, found))) else {}
    if UNCHOSEN in found.metadata.labels and worker == job.home and is_chosen and phase_of(workload) is Phase.ADMITTED:
        patch["metadata"] = {"labels": {UNCHOSEN: None}}
    return [PatchOnWorker(None, found.key, found.metadata.resource_version, patch)] if patch else []


def _create(kind: DispatchedKind | None, key: str, manifest: Doc, worker: str) -> CreateOnWorker:
    return CreateOnWorker(kind, key, put(manifest, ("metadata", "annotations", WORKER), worker))


def _withdraw(offer: Workload) -> list[WorkerWrite]:
    meta = offer.metadata
    return [] if meta.deletion_timestamp else [DeleteOnWorker(None, offer.key, meta.uid, meta.resource_version)]
