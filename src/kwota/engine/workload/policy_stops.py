"""Carries out a policy's wish to evict or deactivate a Workload."""

from kwota.api.status import BY_QUEUE_POLICY, holds_quota
from kwota.api.workload import ADMITTED, DEACTIVATION_TARGET, EVICTED, FINISHED
from kwota.engine.model.infos import WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.views import Stage
from kwota.engine.workload.draft import Draft


def stop_for_policies(info: WorkloadInfo, draft: Draft, policies: PolicySet) -> None:
    """After its life cycle has advanced, so that one which is stopping anyway keeps that cause."""
    if draft.holds(FINISHED) or draft.holds(DEACTIVATION_TARGET) or not draft.workload.spec.active:
        return
    if stop := policies.deactivation(info):
        draft.set(DEACTIVATION_TARGET, True, stop.cause, stop.message)
        return
    reservation = info.reservation
    if reservation is None or reservation.stage is not Stage.RESERVED or draft.holds(EVICTED):
        return
    if (stop := policies.eviction(reservation)) and holds_quota(draft.result()):
        draft.evict(BY_QUEUE_POLICY, stop.message, stop.cause)
        if not draft.holds(ADMITTED):  # it never started, so there is nothing to stop
            draft.finish_eviction()
