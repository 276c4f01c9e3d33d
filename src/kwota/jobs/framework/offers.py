"""On a worker, a finished offer outlasts its copy. Or a job that was tidied away during an outage would run again."""

import msgspec
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.annotations import DISPATCH, ENDED_COPIES
from kwota.api.offers import EndedCopy, is_done
from kwota.api.workload import Workload
from kwota.jobs.framework.actions import Action, UpdateWorkload
from kwota.jobs.framework.job import Job

_MOST_COPIES = 2000  # that fit in an object's annotations


def leave_to_its_manager(job: Job, offer: Workload) -> list[Action]:
    """Drops the finalizer, and the owners with which it would be collected. Only for a manager that runs Kwota."""
    meta = offer.metadata
    is_sent = keys.ORIGIN in meta.labels and DISPATCH in meta.annotations
    if not (is_sent and is_done(offer) and keys.IN_USE in meta.finalizers) or meta.deletion_timestamp:
        return []
    owners = {owner.uid for owner in meta.owner_references}
    ended = {
        copy.annotations[keys.ORIGIN_UID]: EndedCopy(copy.uid, succeeded)
        for copy, succeeded in job.ended_objects
        if copy.uid in owners and keys.ORIGIN_UID in copy.annotations
    }
    if not 0 < len(ended) <= _MOST_COPIES:
        return []
    notes = meta.annotations | {ENDED_COPIES: msgspec.json.encode(ended).decode()}
    finalizers = tuple(name for name in meta.finalizers if name != keys.IN_USE)
    meta = replace(meta, annotations=notes, finalizers=finalizers, owner_references=())
    return [UpdateWorkload(offer, replace(offer, metadata=meta))]
