"""What to tell the engine about one job, and what to show on the manager's own objects.

A job runs once because of the order of three stored facts. The worker's name is stored before the copy is made. The
job's ending is stored before the copy is deleted. And the name, which holds the quota, goes only after the copy has.
"""

from datetime import datetime
from typing import NamedTuple

from kwota.api import slices
from kwota.api.offers import is_done
from kwota.api.reports import (
    Answer,
    CheckAnswered,
    DispatchFailed,
    JobFinished,
    PodsReclaimed,
    Report,
    WorkerChosen,
    WorkerLeft,
    WorkersNominated,
)
from kwota.api.status import END_OF_TIME, Phase, dispatch_of, holds_quota, phase_of
from kwota.api.unstructured import Doc, dig, merge_patch
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, AdmissionCheckState, Workload
from kwota.checks.multikueue.dispatchers import DISPATCHERS
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.kinds import DispatchedKind
from kwota.checks.multikueue.on_worker import is_admitted
from kwota.checks.multikueue.sizes import spare_pods
from kwota.checks.multikueue.soonest.forecast import WorkerQuestion
from kwota.checks.multikueue.statuses import ended, idle, mirrored

_OUT_OF_TIME = "DeactivatedDueToMaximumExecutionTimeExceeded"


class ShowStatus(NamedTuple):
    """A merge patch for the status of a job or a pod, on condition that it still has this version."""

    kind: DispatchedKind
    key: str
    version: str
    patch: Doc


class ManagerSteps:
    """Ask again whenever the facts name the job, when a worker comes or goes, and at `again_at`."""

    def __init__(self, job: FleetJob) -> None:
        self._job, self._facts = job, job.facts
        self.reports: list[Report] = []
        self.writes: list[ShowStatus] = []
        self.questions: list[WorkerQuestion] = []
        self.again_at: datetime | None = None
        for workload in filter(holds_quota, job.workloads):
            if worker := workload.status.cluster_name:
                self._follow(workload, worker)
            elif (check := self._facts.check_of(workload)) and job.is_wanted(workload):
                self._dispatch(workload, check)
        if job.kind and job.kind.shows_status:
            self._show_statuses(job.kind)
        for refusal in filter(None, map(job.refusal_by, self._facts.refusals[job.key])):
            if refusal.until < END_OF_TIME:
                self._wake(refusal.until)

    def _wake(self, moment: datetime) -> None:
        self.again_at = min(moment, self.again_at or moment)

    def _fail(self, workload: Workload, message: str, *, for_good: bool = False) -> None:
        check = self._facts.check_of(workload)
        if not (check and check.state == "Rejected"):
            name = check.name if check else ""
            self.reports.append(DispatchFailed(workload.key, dispatch_of(workload), name, message, for_good))

    def _dispatch(self, workload: Workload, check: AdmissionCheckState) -> None:
        job = self._job
        if check.state == "Ready":
            self._fail(workload, "It is admitted, but is on no worker")
        elif phase_of(workload) is Phase.ADMITTED:
            return  # it ran here before its queue got the check
        elif problem := job.why_not_dispatchable:
            self._fail(workload, problem, for_good=True)
        elif job.is_ready_to_offer(workload):
            allowed = job.workers_allowed(workload)
            if worker := self._first_to_admit(workload, allowed):
                self.reports.append(WorkerChosen(workload.key, dispatch_of(workload), check.name, worker))
            else:
                self._nominate(workload, allowed)
                self._explain(workload, check)

    def _first_to_admit(self, workload: Workload, allowed: tuple[str, ...]) -> str | None:
        admissions = [
            (admitted.last_transition_time, allowed.index(worker), worker)
            for worker in workload.status.nominated_cluster_names
            if worker in allowed and worker in self._facts.connected and not self._job.refusal_by(worker)
            if (offer := self._job.offer_of(workload, worker)) and is_admitted(offer)
            if (admitted := offer.condition(ADMITTED)) and not self._job.has_the_wrong_deadline(workload, offer, worker)
        ]
        return min(admissions)[2] if admissions else None

    def _nominate(self, workload: Workload, allowed: tuple[str, ...]) -> None:
        """A worker that cannot be reached stays nominated, or each outage would rewrite the whole backlog."""
        nominated = workload.status.nominated_cluster_names
        if self._job.home:
            wanted = set(allowed)
        elif dispatcher := DISPATCHERS.get(self._facts.config.multi_kueue.dispatcher_name):
            willing = [each for each in allowed if each in self._facts.connected and not self._job.refusal_by(each)]
            asked = dispatcher(self._job, workload, willing)
            wanted = {*asked.workers, *nominated} & {*allowed}
            if asked.question:
                self.questions.append(asked.question)
            if asked.again_at:
                self._wake(asked.again_at)
        else:
            return
        if wanted != set(nominated):
            workers = tuple(each for each in allowed if each in wanted)
            self.reports.append(WorkersNominated(workload.key, dispatch_of(workload), workers))

    def _explain(self, workload: Workload, check: AdmissionCheckState) -> None:
        refusals = sorted(self._facts.refusals[self._job.key].items())
        message = "; ".join(f'"{worker}" refuses it: {refusal.message}' for worker, refusal in refusals)
        if message and message != check.message:
            self.reports.append(CheckAnswered(workload.key, check.name, Answer("Pending", message), "Pending", False))

    def _follow(self, workload: Workload, worker: str) -> None:
        job, facts = self._job, self._facts
        lost_at = facts.lost_at(worker)
        is_lost = lost_at is not None and lost_at <= job.now
        if lost_at and not is_lost:
            self._wake(lost_at)
        if job.has_unsaved_ending(worker) or not (is_lost or worker in facts.connected):
            return
        if job.has_ended:
            if is_lost or not any(map(holds_quota, job.offers_on(worker))):
                self._finish(workload)
            return
        if not is_lost and self._finish_by_offer(workload, worker):
            return
        if not job.is_wanted(workload):
            has_copy = worker != job.home and facts.copies[job.key, worker]
            if is_lost or not (has_copy or worker in facts.offers[workload.key]):
                self.reports.append(WorkerLeft(workload.key, dispatch_of(workload)))
        elif is_lost:
            self._fail(workload, f'Worker "{worker}" could not be reached for workerLostTimeout')
        elif job.home not in (None, worker):
            self._fail(workload, f'The rest of its job runs on "{job.home}"')
        elif not any(each.status.cluster_name for each in job.successors_of(workload)):
            self._supervise(workload, worker)

    def _finish(self, workload: Workload) -> None:
        """The worker has freed its quota, so the pods have gone. A pod's own life cycle can tell that by its phase."""
        kind, [original] = self._job.kind, self._job.originals.values()
        if kind and kind.adapter and (outcome := kind.adapter.outcome(original)):
            reason = "Succeeded" if outcome.succeeded else "Failed"
            self.reports.append(JobFinished(workload.key, reason, outcome.message))

    def _finish_by_offer(self, workload: Workload, worker: str) -> bool:
        """Where no status can tell of the ending: the kind is not built in."""
        kind, offer = self._job.kind, self._job.offer_of(workload, worker)
        if (kind and kind.built_in) or not (offer and is_done(offer) and (finished := offer.condition(FINISHED))):
            return False
        self.reports.append(JobFinished(workload.key, finished.reason, finished.message))
        return True

    def _supervise(self, workload: Workload, worker: str) -> None:
        job = self._job
        offer = job.offer_of(workload, worker)
        evicted, finished = (offer.condition(kind) if offer else None for kind in (EVICTED, FINISHED))
        if offer is None or offer.metadata.deletion_timestamp:
            self._fail(workload, f'Its Workload on "{worker}" has been deleted')
        elif evicted and evicted.holds:
            self._fail(workload, f'Evicted on "{worker}": {evicted.message}', for_good=evicted.reason == _OUT_OF_TIME)
        elif finished and finished.holds:
            status_follows = is_done(offer) and job.has_run_under(offer, worker)
            if not status_follows and not (slices.was_replaced(offer) and job.successors_of(workload)):
                self._fail(workload, f'Its Workload on "{worker}" ended as {finished.reason}: {finished.message}')
        elif not is_admitted(offer):
            self._fail(workload, f'Its Workload on "{worker}" is no longer admitted')
        elif (refusal := job.refusal_by(worker)) and job.lacking_on(worker):
            self._fail(workload, f'"{worker}" refuses it: {refusal.message}')
        elif job.kind and job.kind.adapter:
            spare = spare_pods(workload, offer, self._facts.config)
            if spare != workload.status.reclaimable_pods:
                self.reports.append(PodsReclaimed(workload.key, spare))

    def _show_statuses(self, kind: DispatchedKind) -> None:
        job, statuses = self._job, {}
        for worker in self._facts.holders_of(job.key):
            for key, copy in job.copies_on(worker).items():
                if (original := job.original_of(key, copy)) and job.speaks_for_its_original(worker, copy):
                    statuses[key] = mirrored(kind, original, copy)
        for worker in filter(None, {each.status.cluster_name for each in job.workloads}):
            for key, outcome in job.endings_by_offer(worker).items():
                original = job.originals[key]
                if not kind.has_ended(original | {"status": statuses.get(key, {})}):
                    statuses[key] = ended(kind, original, outcome, job.now)
        if self._is_off_its_worker():
            statuses = {key: idle(kind, original, job.now) for key, original in job.originals.items()}
        for key, status in statuses.items():
            if patch := merge_patch(job.originals[key].get("status") or {}, status):
                self.writes.append(ShowStatus(kind, key, dig(job.originals[key], "metadata", "resourceVersion"), patch))

    def _is_off_its_worker(self) -> bool:
        job = self._job
        live = [each for each in job.workloads if not each.holds(FINISHED)]
        was_evicted = any(each.status.scheduling_stats and self._facts.check_of(each) for each in live)
        is_somewhere = any(each.status.cluster_name or phase_of(each) is Phase.ADMITTED for each in live)
        return was_evicted and not is_somewhere and not job.why_not_dispatchable
