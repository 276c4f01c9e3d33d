"""Words, numbers and remedies for what blocks a Workload that stands in line."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from kwota.api import keys
from kwota.api.annotations import BACKFILL, MIN_RUNTIME
from kwota.api.cluster_state import ClusterState
from kwota.api.queues import ResourceFlavor
from kwota.api.status import time_left
from kwota.api.workload import Workload
from kwota.engine.blockers import (
    AdmissionBlocked,
    Behind,
    Blocker,
    EvictedJobsStopping,
    KeptForAnother,
    NoFit,
    Promise,
    ReachesIntoWindow,
    WouldDelayReservation,
)
from kwota.engine.views import ClusterQueueView, Stage, WorkloadView
from kwota.explain import inadmissible
from kwota.explain.answers import Cause
from kwota.explain.nameless import ViewersInspector
from kwota.explain.nodes import node_cause
from kwota.explain.phrases import is_nameless, job_name, job_name_again, job_names, sentence, when
from kwota.explain.shortfalls import NEVER_FITS, Shortfalls
from kwota.explain.what_ifs import named_victims, preemption_remedies
from kwota.explain.windows import WindowWords
from kwota.offline.wording import span


class LineCauses:
    """Good only until the engine's next step. `brief` leaves out the remedies that take long to try."""

    def __init__(self, inspector: ViewersInspector, state: ClusterState, *, brief: bool = False) -> None:
        self._inspector, self._state, self._brief = inspector, state, brief
        self._fair_sharing = state.config.fair_sharing is not None
        self.shortfalls = Shortfalls(inspector, {flavor.key: flavor for flavor in state.of_type(ResourceFlavor)})
        self.windows = WindowWords(inspector, state)
        self.holders = cache(inspector.holders)
        self._briefly_by = cache(partial(LineCauses, state=state, brief=True))

    def cause(self, view: WorkloadView) -> Cause:
        assert view.cluster_queue is not None
        workload, queue = view.workload, self._inspector.queue(view.cluster_queue)
        [blocker] = self._inspector.blockers(workload.key)
        match blocker:
            case NoFit():
                return self._no_fit(workload, queue, blocker)
            case ReachesIntoWindow():
                return self.windows.held(workload, blocker, self._lack(workload, queue))
            case Behind():
                return self._behind(self._inspector.workload(blocker.head.key), queue, Cause("", "It would fit now."))
            case EvictedJobsStopping():
                holders = self.holders(queue.name)
                stopping = job_names(each.workload for each in holders if each.stage is Stage.RELEASING)
                summary = f"Its quota is still held by {stopping}, whose pods have yet to stop."
                return Cause(blocker.code, summary, remedies=["It starts once their pods are gone."])
            case AdmissionBlocked():
                unready = job_names(self._inspector.unready())
                summary = f"It fits, but nothing is admitted until the pods of {unready} are ready."
                remedy = "It starts once they are ready, or are evicted for being late."
                return Cause(blocker.code, summary, ["waitForPodsReady.blockAdmission is true."], [remedy])
            case KeptForAnother():
                return self._kept(queue, "It fits, but")
        return self._vetoed(workload, blocker, "It fits, but starting now")

    def never_fits(self, head: WorkloadView) -> bool:
        """For the first of a StrictFIFO queue, which may be anybody's."""
        return head.in_line and self._inspector.verdict_on(
            head, lambda inspector, view: self._briefly_by(inspector).cause(view).code in NEVER_FITS
        )

    def _no_fit(self, workload: Workload, queue: ClusterQueueView, blocker: NoFit) -> Cause:
        lack, promise = self._lack(workload, queue), blocker.promise
        if lack is None:
            return Cause(blocker.code, sentence(blocker.message))
        if lack.code in NEVER_FITS:
            return lack
        if head := self._inspector.strict_head_before(workload.key):
            return self._behind(head, queue, lack)
        attempt = self._inspector.attempt(workload.key)
        if attempt.possible:
            return _over(self._kept(queue, "It could preempt, but"), lack)
        if attempt.veto:
            return _over(self._vetoed(workload, attempt.veto, "It could preempt, but that"), lack)
        victims = self._victims_but_for_protection(workload, queue, promise)
        if any(victim.protected_until for victim in victims):
            return _over(self._protected(victims), lack)
        if self._brief:
            return lack
        if attempt.restrained:
            lack.details.append("It may not preempt, since its victims would at once take the quota back.")
        else:
            lack.details += self._preemption(workload, queue)
        lack.remedies += preemption_remedies(workload, queue, self._inspector, self._fair_sharing)
        if promise:
            lack.details.append(f"Backfill gives it {self._promise(promise)}.")
        return lack

    def _lack(self, workload: Workload, queue: ClusterQueueView) -> Cause | None:
        """Of quota or of nodes. What no waiting cures comes first."""
        node_gap = self._inspector.node_gap(workload.key)
        found = [self.shortfalls.cause(workload, queue), node_cause(node_gap) if node_gap else None]
        causes = sorted(filter(None, found), key=lambda cause: cause.code not in NEVER_FITS)
        if len(causes) > 1:
            causes[0].details.append(causes[1].summary)
        if causes and causes[0].shortfalls:
            causes[0].details += self.windows.behind(causes[0].shortfalls[0], queue)
        return causes[0] if causes else None

    def _behind(self, head: WorkloadView, queue: ClusterQueueView, own: Cause) -> Cause:
        summary = f"It waits behind {job_name(head.workload)}, since ClusterQueue {queue.name} is StrictFIFO."
        name = job_name_again(head.workload)
        removal = f"have {name} taken" if is_nameless(head.workload) else f"take {name}"
        remedies = [
            f"Give it a priority above {head.workload.spec.priority or 0}, or {removal} out of the queue.",
            f"Let jobs pass in this ClusterQueue: annotate it {BACKFILL}, or make it BestEffortFIFO.",
        ]
        theirs = self._lack_of_head(head, queue)
        details = [f"About {name}: {theirs}"] if theirs else []
        return Cause("Behind", summary, [*details, f"About this job: {own.summary}"], remedies, own.shortfalls)

    def _lack_of_head(self, head: WorkloadView, queue: ClusterQueueView) -> str | None:
        if is_nameless(head.workload):  # the full words would quote its pod sets and selectors
            return "It can never start unless it or the queue is changed." if self.never_fits(head) else None
        lack = self._lack(head.workload, queue) if head.in_line else None
        return lack.summary if lack else None

    def _kept(self, queue: ClusterQueueView, opening: str) -> Cause:
        heads = self._inspector.strict_lenders_heads(queue.name)
        names = " or ".join(map(_with_its_queue, heads))
        return Cause(
            "KeptForAnother",
            f"{opening} the unused quota is kept for {names}.",
            ["The first job of a StrictFIFO ClusterQueue keeps others from borrowing what it could not take back."],
            ["It can start once that job has, or if that queue sets reclaimWithinCohort: Any."],
        )

    def _promise(self, promise: Promise) -> str:
        if promise.start is None:
            return "a reservation with no time, since it waits for a job that has no limit"
        return f"a reservation for {when(promise.start, self._inspector.now)}"

    def _vetoed(self, workload: Workload, veto: Blocker, opening: str) -> Cause:
        if not isinstance(veto, WouldDelayReservation):
            return inadmissible.cause_of(veto, workload, self._state)
        promise, left = veto.promise, time_left(workload)
        cause = Cause(
            veto.code,
            f"{opening} would delay {job_name(promise.workload)}, which has {self._promise(promise)}.",
            ["It has no run-time limit." if left is None else f"Its run-time limit lets it run for {span(left)}."],
        )
        seconds = int((promise.start - self._inspector.now).total_seconds()) if promise.start else 0
        if seconds > 0 and self._inspector.attempt(workload.key, time_limit=seconds).possible:
            cause.remedies.append(f"With the label {keys.MAX_EXEC_TIME} under {seconds} it could pass now.")
        other, priority = job_name_again(promise.workload), promise.workload.spec.priority or 0
        cause.remedies.append(f"Wait until {other} has started, or outrank its priority of {priority}.")
        return cause

    def _victims_but_for_protection(
        self, workload: Workload, queue: ClusterQueueView, promise: Promise | None
    ) -> list[WorkloadView]:
        if promise and promise.victims:
            return [self._inspector.workload(key) for key in promise.victims]
        if not queue.tree_protects:
            return []
        return named_victims(self._inspector.attempt(workload.key, ignore_protection=True))

    def _protected(self, victims: Sequence[WorkloadView]) -> Cause:
        until = when(max(each.protected_until for each in victims if each.protected_until), self._inspector.now)
        names = job_names(each.workload for each in victims)
        queues = [self._inspector.queue(each.cluster_queue or "").obj for each in victims if each.protected_until]
        if not any(queue and MIN_RUNTIME in queue.metadata.annotations for queue in queues):
            summary = f"It may preempt {names}, but a policy protects that until {until}."
            return Cause("Protected", summary, remedies=["Wait until then."])
        summary = f"It may preempt {names}, but a minimum run time protects that until {until}."
        remedy = f"Wait until then, or shorten {MIN_RUNTIME} on the victims' queue."
        return Cause("MinRuntime", summary, remedies=[remedy])

    def _preemption(self, workload: Workload, queue: ClusterQueueView) -> Iterator[str]:
        preemption = queue.preemption
        settings = [f"withinClusterQueue: {preemption.within_cluster_queue}"]
        if queue.cohort:
            settings.append(f"reclaimWithinCohort: {preemption.reclaim_within_cohort}")
        if queue.reclaims and not self._fair_sharing:
            threshold = preemption.borrow_within_cohort.max_priority_threshold
            limit = "" if threshold is None else f" up to priority {threshold}"
            settings.append(f"borrowWithinCohort: {preemption.borrow_within_cohort.policy}{limit}")
        if not queue.preempts:
            yield f"Its ClusterQueue never preempts ({', '.join(settings)})."
            return
        priority = workload.spec.priority or 0
        yield f"At priority {priority}, it may not preempt enough to make room ({', '.join(settings)})."
        if self._fair_sharing and queue.reclaims and (shares := self._inspector.shares(queue.name)):
            listed = ", ".join(f"{name} {share}" for name, share in shares.items())
            yield f"Fair sharing takes only from a higher share than its own would be. The shares are {listed}."


def _with_its_queue(view: WorkloadView) -> str:
    place = "ClusterQueue " if is_nameless(view.workload) else ""  # or it would read as the namespace's name
    return f"{job_name(view.workload)} in {place}{view.cluster_queue}"


def _over(cause: Cause, lack: Cause) -> Cause:
    """The lack of quota is then only the background."""
    cause.details += [lack.summary, *lack.details]
    cause.shortfalls = lack.shortfalls
    return cause
