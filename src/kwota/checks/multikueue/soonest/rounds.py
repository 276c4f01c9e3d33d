"""When one more worker is to be asked. It goes by what is stored, so a restart changes nothing."""

from datetime import datetime, timedelta

from kwota.api.status import holds_quota
from kwota.api.stored_messages import is_nominated
from kwota.api.workload import QUOTA_RESERVED, Workload
from kwota.checks.multikueue.job import FleetJob

PATIENCE = timedelta(minutes=1)
PATIENCE_WITH_ROOM = timedelta(minutes=5)  # it has preempted or given quota, and another worker might do the same


def next_round(job: FleetJob, workload: Workload) -> datetime:
    """Once every worker that has been asked has had its time. One that is unreachable or refuses gets none."""
    reserved, nominated = workload.condition(QUOTA_RESERVED), workload.status.nominated_cluster_names
    began, ends = reserved.last_transition_time if reserved else job.now, []
    for worker in nominated:
        if worker not in job.facts.connected or job.refusal_by(worker):
            continue
        if (offer := job.offer_of(workload, worker)) is None:  # it is on its way, unless the worker cannot store it
            ends.append(began + len(nominated) * PATIENCE_WITH_ROOM)
        else:
            has_room = holds_quota(offer) or is_nominated(offer)
            ends.append((offer.metadata.creation_timestamp or began) + (PATIENCE_WITH_ROOM if has_room else PATIENCE))
    return max(ends, default=job.now)
