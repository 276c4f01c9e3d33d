"""Explains Workloads: first their causes, from an engine of its own, then their starts, from a forecast."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.dependencies import DEPENDENCY, DEPENDENCY_CODES, DEPENDENCY_CYCLE, DEPENDENCY_MISSING
from kwota.api.policy_accounts import account_of
from kwota.api.queues import LocalQueue
from kwota.api.slices import replaces
from kwota.api.status import Phase, admitted_pods, awaits_placement, holds_quota, phase_of
from kwota.api.stored_messages import is_nominated, is_refused, preemptor_uid, waiting_message
from kwota.api.workload import EVICTED, Workload
from kwota.engine.blockers import (
    ADMISSION_REFUSED,
    AdmissionBlocked,
    Blocker,
    ClusterQueueInactive,
    ClusterQueueMissing,
    WouldBePreempted,
)
from kwota.engine.views import ClusterQueueView, Stage, WorkloadView
from kwota.explain import inadmissible
from kwota.explain.answers import Cause, Estimate, Explanation, State
from kwota.explain.briefs import HIDDEN, REPORTED, Brief, brief_of, controllers_words, waits
from kwota.explain.budgets import budget_facts
from kwota.explain.forecast import Forecast
from kwota.explain.holding import HoldingCauses, PodNews, not_acted_on
from kwota.explain.in_line import LineCauses
from kwota.explain.nameless import ViewersInspector, readable_part, require_readable
from kwota.explain.open_ended import holders_in_the_way, open_ended
from kwota.explain.peers import peers, peers_in_line
from kwota.explain.phrases import is_stand_in, job_name, job_names, sentence, when
from kwota.explain.predecessors import with_names_looked_up
from kwota.explain.rbac_gaps import RbacGaps
from kwota.explain.shortfalls import NEVER_FITS
from kwota.explain.workers import AWAITING_WORKER, NO_WORKER_CAN, whereabouts, worker_notes
from kwota.offline.memory.driver import InMemoryDriver, without_retention
from kwota.offline.wording import counted, some_of

_FITS = "Fits"
_AHEAD_LISTED = 20
_BASIS = "If nothing new arrives, jobs use all of their run-time limits, and pods start and stop at once."
_AWAIT_A_START = ("unsubmitted", "pending", "reserved", "stopping")


class Inquiry:
    """`drafts` are Workloads that arrive now, as if they had been submitted. It answers once: a forecast uses it up.

    Its engine has the whole of `state`. What it says is made only of what the state's viewer may be told.
    """

    def __init__(self, state: ClusterState, drafts: Sequence[Workload] = ()) -> None:
        require_readable(state.viewer, (each.metadata.namespace for each in drafts))
        self._state = readable_part(state)
        drafts = with_names_looked_up(drafts, self._state.of_type(Workload), state.now)
        stored = {workload.key: workload for workload in (*state.of_type(Workload), *drafts)}
        self._drafts = {workload.key for workload in drafts}
        self._driver = driver = InMemoryDriver(without_retention(state.config), state.now, whole_seconds=True)
        self._engine, self._inspector = driver.engine, ViewersInspector(driver.engine.inspector, state.viewer, stored)
        self._gaps = RbacGaps(state, driver.engine.inspector)
        self._victims: defaultdict[str, dict[str, WorkloadView]] = defaultdict(dict)  # by preemptor's UID, then by key
        self._positions: dict[str, dict[str, int]] = {}  # by ClusterQueue, then by key
        for obj in self._gaps.completed():
            driver.apply(obj)
        driver.watch(self._note_preemption)
        driver.step()
        driver.settle()
        for draft in drafts:
            driver.apply(draft)
            driver.settle()
        for workload in driver.workloads.values():
            self._note_preemption(None, workload, urgent=True)
        self._holding = HoldingCauses(self._inspector, self._state)
        self._line = LineCauses(self._inspector, self._state)

    def position(self, key: str) -> int | None:
        """In its ClusterQueue, if it waits there and no hidden Workload does."""
        self._require_readable([key])
        queue = self._queue_of(self._inspector.workload(key))
        if queue is None or queue.obj is None or self._gaps.waiting(queue):
            return None
        if queue.name not in self._positions:
            self._positions[queue.name] = {each.key: n for n, each in enumerate(self._engine.pending(queue.name), 1)}
        return self._positions[queue.name].get(key)

    def explain(
        self, keys: Sequence[str], news: Mapping[str, PodNews] | None = None, seconds: float = 20
    ) -> list[Explanation]:
        """`seconds` bounds the work of running forward."""
        self._require_readable(keys)
        self._line = LineCauses(self._inspector, self._state)
        views = {key: self._inspector.workload(key) for key in keys}
        answers = {key: self._at_present(view, (news or {}).get(key)) for key, view in views.items()}
        waiting = [key for key in views if answers[key].state in _AWAIT_A_START]
        for key in waiting:
            answers[key].estimate = self._without_forecast(views[key], answers[key].cause)
        wanted = [views[key] for key in waiting if answers[key].estimate is None]
        forecast = Forecast(self._driver, wanted, seconds)
        self._line = LineCauses(self._inspector, self._state)
        for view in wanted:
            answer = answers[view.workload.key]
            answer.estimate = self._estimate(view.workload, answer.cause, forecast)
        return list(answers.values())

    def briefs(self, keys: Iterable[str]) -> dict[str, Brief]:
        """Of those that are known and wait for quota or checks. It is much quicker than `explain`."""
        self._require_readable(keys := list(keys))
        self._line = LineCauses(self._inspector, self._state, brief=True)
        waiting = (self._stored(key) for key in keys if self._inspector.knows(key))
        return {each.key: self._brief(each) for each in waiting if waits(each)}

    def _require_readable(self, keys: Iterable[str]) -> None:
        require_readable(self._state.viewer, (key.partition("/")[0] for key in keys))

    def _stored(self, key: str) -> Workload:
        stored = self._inspector.stored(key)
        assert stored
        return stored

    def _brief(self, stored: Workload) -> Brief:
        if holding := self._holding.cause(stored, None):
            return brief_of(holding[1], stored)
        view = self._inspector.workload(stored.key)
        brief = brief_of(self._why_it_waits(view, stored), stored)
        if brief.code == "Behind" and self._is_behind_one_that_never_fits(view):
            return brief._replace(is_stuck=True)
        return brief

    def _note_preemption(self, before: Workload | None, after: Workload | None, urgent: bool) -> None:
        if after and urgent and after.holds(EVICTED) and (preemptor := preemptor_uid(after)):
            view = self._inspector.workload(after.key)
            if view.stage:
                self._victims[preemptor][after.key] = view

    def _victims_of(self, workload: Workload) -> list[WorkloadView]:
        return list(self._victims.get(workload.metadata.uid or workload.key, {}).values())

    def _queue_of(self, view: WorkloadView) -> ClusterQueueView | None:
        return None if view.cluster_queue is None else self._inspector.queue(view.cluster_queue)

    def _at_present(self, view: WorkloadView, news: PodNews | None) -> Explanation:
        key = view.workload.key
        stored, is_draft = self._stored(key), key in self._drafts
        unstarted: State = "unsubmitted" if is_draft else "pending"
        state, cause = self._holding.cause(stored, news) or (unstarted, self._why_it_waits(view, stored))
        cause.details[:0] = whereabouts(stored, self._state.now)
        if threat := self._line.windows.threat(view):
            cause.details.append(threat)
        if "QueueSpending" not in self._state.hidden:
            cause.details += budget_facts(view, self._inspector)
        position, ahead = self.position(key), []
        if position and view.cluster_queue is not None:
            first_few = islice(self._positions[view.cluster_queue], min(position - 1, _AHEAD_LISTED))
            ahead = peers_in_line(map(self._inspector.workload, first_few))
        return Explanation(
            job=job_name(stored),
            state=state,
            cause=cause,
            workload=None if is_draft else key,
            local_queue=stored.spec.queue_name or None,
            cluster_queue=view.cluster_queue,
            priority=stored.spec.priority or 0,
            created=None if is_draft else stored.metadata.creation_timestamp,
            position=position,
            ahead=ahead,
            notes=list(self._state.notes),
            worker=stored.status.cluster_name,
            worker_notes=worker_notes(stored),
        )

    def _why_it_waits(self, view: WorkloadView, stored: Workload) -> Cause:
        if is_refused(stored) and not view.set_aside_for:  # no engine can tell what the API server will take
            remedy = "Change the job, or the policy that refuses it. It then queues again by itself."
            return Cause(ADMISSION_REFUSED, sentence(waiting_message(stored)), remedies=[remedy])
        cause = self._own_cause(view) or self._in_the_controllers_words(view, stored) or self._cause(view)
        queue = self._queue_of(view)
        if predecessor := self._running_predecessor(stored):
            pods = counted(sum(each.count for each in stored.spec.pod_sets), "pod")
            growth = f"Its job runs on as Workload {predecessor.metadata.name}. This is only what it lacks for {pods}."
            cause.details.insert(0, growth)
        if queue and (unseen := self._gaps.waiting(queue)):
            cause.details.append(f"Its ClusterQueue also has {counted(unseen, 'waiting job')} that you may not read.")
        return cause

    def _running_predecessor(self, stored: Workload) -> Workload | None:
        named = self._inspector.stored(stored.metadata.annotations.get(keys.SLICE_REPLACEMENT_FOR, ""))
        return named if named and replaces(stored, named) and phase_of(named) is Phase.ADMITTED else None

    def _own_cause(self, view: WorkloadView) -> Cause | None:
        """What can be told from its own namespace, unless something that comes before it can be read too."""
        if view.set_aside_for is None:
            return None
        first = next((each for each in self._inspector.blockers(view.workload.key) if self._is_sure(each)), None)
        if first and (isinstance(first, inadmissible.OWN_BLOCKERS) or first.code in DEPENDENCY_CODES):
            return inadmissible.cause_of(first, view.workload, self._state)
        return None

    def _is_sure(self, blocker: Blocker) -> bool:
        """A ClusterQueue may only seem to be missing or inactive, for lack of what is hidden."""
        if isinstance(blocker, ClusterQueueMissing | ClusterQueueInactive):
            return not self._gaps.unreadable(self._inspector.queue(blocker.name))
        return True

    def _cause(self, view: WorkloadView) -> Cause:
        if view.in_line:
            return self._line.cause(view)
        if view.set_aside_for:
            return inadmissible.cause_of(view.set_aside_for, view.workload, self._state)
        return self._about_to_start(view) if view.stage else Cause("NoFit", sentence(waiting_message(view.workload)))

    def _in_the_controllers_words(self, view: WorkloadView, stored: Workload) -> Cause | None:
        """Where this engine lacks something that the controller has, and cannot tell or disagrees."""
        queue, told = self._queue_of(view), waiting_message(stored)
        lacking = (queue and self._gaps.unreadable(queue)) or (not told and self._gaps.of_devices(view.set_aside_for))
        agreed = told == waiting_message(view.workload) or (is_nominated(stored) and view.stage is not None)
        if not lacking and not (self._state.hidden and told and not agreed):
            return None
        local_queue = self._driver.objects.get(
            (LocalQueue.kind, f"{stored.metadata.namespace}/{stored.spec.queue_name}")
        )
        details = inadmissible.local_queue_facts(local_queue) if isinstance(local_queue, LocalQueue) else []
        details += self._own_standings(view, stored)
        if not told:
            summary = f"Only the controller can tell, since you may not read {lacking}."
            return Cause(HIDDEN, summary, details, ["Once it has seen the job, kwota explain gives its reason."])
        remedy = "Someone who may read all queues and namespaces gets the numbers and an estimate."
        return Cause(REPORTED, controllers_words(stored), details, [remedy])

    def _own_standings(self, view: WorkloadView, stored: Workload) -> list[str]:
        """The figures that the controller's words leave out."""
        return [
            sentence(f"{each.rule} of {each.holder}: {each.summary}")
            for each in self._state.own_standings
            if each.cluster_queue == view.cluster_queue and each.account == account_of(each.per, stored).name
        ]

    def _about_to_start(self, view: WorkloadView) -> Cause:
        is_draft = view.workload.key in self._drafts
        if victims := self._victims_of(view.workload):
            names = job_names(each.workload for each in victims)
            if any(is_stand_in(each.workload) for each in victims):
                return Cause("Preempting", f"It does not fit now, and might preempt some of the {names}.")
            if is_draft or view.stage is Stage.NOMINATED:
                summary = f"It {'would preempt' if is_draft else 'has preempted'} {names} to make room."
                return Cause("Preempting", summary, remedies=["It starts once their pods are gone."])
        if view.stage is Stage.NOMINATED:
            [blocker] = self._inspector.blockers(view.workload.key)
            if isinstance(blocker, WouldBePreempted):
                summary = (
                    f"It fits, but would be preempted as soon as {job_name(blocker.by)} had stopped and queued again."
                )
                return Cause(blocker.code, summary, remedies=["It is tried again once that job's pods are gone."])
            summary = "It has been promised quota that evicted jobs still hold."
            return Cause("EvictedJobsStopping", summary, remedies=["It starts once their pods are gone."])
        if view.stage is Stage.RELEASING and (preemptor := self._inspector.nominee(view.preemptor_uid)):
            return Cause("Stopping", f"It would start, and at once be preempted for {job_name(preemptor)}.")
        if is_draft:
            return _fitting(view)
        return not_acted_on(f"It fits in ClusterQueue {view.cluster_queue}, but the controller has not admitted it.")

    def _without_forecast(self, view: WorkloadView, cause: Cause) -> Estimate | None:
        """Where running forward is of no use."""
        queue = self._queue_of(view)
        why = self._gaps.unforeseeable(queue) if queue else None
        if queue and cause.code == _FITS and not self._gaps.waiting_in_tree(queue):
            why = None  # what others hold is in their queues' statuses, and nothing else matters
        if cause.code in NEVER_FITS:
            why = "It cannot start unless the job or the queue is changed."
        elif cause.code == DEPENDENCY_CYCLE:
            why = "It cannot start unless the cycle is broken."
        elif cause.code == DEPENDENCY_MISSING:
            why = "Nothing says when the job that it waits for will come."
        elif cause.code == NO_WORKER_CAN:
            why = "It cannot start unless the job or a worker is changed."
        elif cause.code == AWAITING_WORKER:
            why = "Only the workers can tell when they will have room."
        elif cause.code == ADMISSION_REFUSED:
            why = "Nothing says when the API server will take its admission."
        elif cause.code in (REPORTED, HIDDEN):
            why = why or "The controller knows something that is hidden from you."
        elif cause.code == AdmissionBlocked().code:
            why = "Nothing says when those pods will be ready."
        return Estimate(reason=why) if why else None

    def _estimate(self, workload: Workload, present: Cause, forecast: Forecast) -> Estimate:
        victims = peers(self._victims_of(workload))
        if start := forecast.starts.get(workload.key):
            return Estimate(start=start, reason=_BASIS, preempts=victims)
        return Estimate(reason=self._why_unknown(workload.key, present, forecast), preempts=victims)

    def _why_unknown(self, key: str, present: Cause, forecast: Forecast) -> str:
        if not self._inspector.knows(key):
            is_growth = self._running_predecessor(self._stored(key))
            return "Its job reaches its run-time limit first." if is_growth else "Its Workload is being deleted."
        view, now = self._inspector.workload(key), self._state.now
        checks = [check.name for check in view.workload.status.admission_checks if check.state != "Ready"]
        if holds_quota(view.workload) and checks:
            reserved = forecast.reservations[key]
            gets = f"It would get quota at {when(reserved, now)}, but nothing" if reserved > now else "Nothing"
            return f"{gets} says when AdmissionCheck {some_of(checks)} will pass."
        if holds_quota(view.workload) and awaits_placement(view.workload):
            return "Nothing says when its nodes will be ready."
        if forecast.cut_short:
            return f"It is later than {when(self._inspector.now, now)}, which is as far as the queue was played."
        final = self._cause(view)
        holders = holders_in_the_way(view, final, self._inspector, self._line)
        if holders and final.code not in NEVER_FITS and not self._is_behind_one_that_never_fits(view):
            of_what_it_lacks = self._line.shortfalls.holder_keys(view.cluster_queue or "", final.shortfalls)
            return open_ended([each.workload for each in holders], of_what_it_lacks)
        if final.code == DEPENDENCY:
            return f"{final.summary.removesuffix('.')}, and no run-time limit says when that will be."
        if final.code == present.code:
            return "No job's end would change this: somebody has to act."
        return f"This would still hold it back: {final.summary}"

    def _is_behind_one_that_never_fits(self, view: WorkloadView) -> bool:
        head = self._inspector.strict_head_before(view.workload.key) if view.in_line else None
        return head is not None and self._line.never_fits(head)


def _fitting(view: WorkloadView) -> Cause:
    flavors = ", ".join(sorted(view.flavors))
    cause = Cause(_FITS, f"It fits in ClusterQueue {view.cluster_queue} now{flavors and f', on flavor {flavors}'}.")
    given, asked = admitted_pods(view.workload), sum(each.count for each in view.workload.spec.pod_sets)
    if given < asked:
        cause.details.append(f"It would start with {given:,} of its {counted(asked, 'pod')}.")
    if borrowed := ", ".join(sorted(view.borrowed)):
        cause.details.append(f"It would borrow {borrowed} from its cohort, whose owners may reclaim it.")
    return cause
