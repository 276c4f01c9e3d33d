"""Explains Workloads: first their causes, from the replica as it stands, then their starts, from one run forward."""

from collections.abc import Mapping, Sequence
from itertools import islice

from kwota.api.cluster_state import ClusterState
from kwota.api.workload import ADMITTED, Workload
from kwota.engine.conditions import holds_quota, is_preempting
from kwota.engine.messages import Observed
from kwota.engine.queues import Queue
from kwota.engine.reasons import blocker_of
from kwota.engine.records import Booking, Record, Stage
from kwota.explain.answers import Cause, Estimate, Explanation, State
from kwota.explain.aside import local_queue_facts, own_cause, queue_cause, verdict
from kwota.explain.forecast import Forecast
from kwota.explain.holding import PodNews, holding_cause, not_acted_on
from kwota.explain.in_line import Line
from kwota.explain.phrases import job_name, job_names, peer, sentence, when
from kwota.explain.rbac_gaps import RbacGaps
from kwota.explain.replica import Replica
from kwota.explain.shortfalls import NEVER_FITS
from kwota.offline.wording import counted, some_of

_AHEAD_LISTED = 20
_BASIS = "If nothing new arrives, jobs use all of their run-time limits, and pods start and stop at once."
_AWAIT_A_START = ("unsubmitted", "pending", "reserved", "stopping")


class Inquiry:
    """`drafts` are Workloads that arrive now, as if they had been submitted. It answers once: a forecast uses it up."""

    def __init__(self, sight: ClusterState, drafts: Sequence[Workload] = ()) -> None:
        self._sight, self._blind = sight, RbacGaps(sight)
        self._stored = {workload.key: workload for workload in (*sight.of_type(Workload), *drafts)}
        self._drafts = {workload.key for workload in drafts}
        self._replica = replica = Replica(sight.config)
        replica.settle(sight.now, [Observed(obj) for obj in self._blind.completed()])
        for draft in drafts:
            replica.settle(sight.now, [Observed(draft)])
        self._engine, self._line = replica.engine, Line(replica.engine)
        for bookings in self._engine.books.leaving_for.values():
            for booking in bookings:
                replica.note_preemption(booking.record.workload)
        self._lines: dict[Queue, dict[str, int]] = {}

    def position(self, key: str) -> int | None:
        """In its ClusterQueue, if it waits there and so does nobody out of sight."""
        queue = _queue_of(self._replica.records[key])
        if queue is None or queue.obj is None or self._blind.waiting(queue):
            return None
        if queue not in self._lines:
            self._lines[queue] = {each.key: n for n, each in enumerate(self._engine.pending(queue.name), 1)}
        return self._lines[queue].get(key)

    def explain(
        self, keys: Sequence[str], news: Mapping[str, PodNews] | None = None, seconds: float = 20
    ) -> list[Explanation]:
        """`seconds` bounds the work of running forward."""
        records = [self._replica.records[key] for key in keys]
        answers = {record: self._at_present(record, (news or {}).get(record.key)) for record in records}
        waiting = [record for record in records if answers[record].state in _AWAIT_A_START]
        for record in waiting:
            answers[record].estimate = self._without_forecast(record, answers[record].cause)
        wanted = [record for record in waiting if answers[record].estimate is None]
        forecast = Forecast(self._replica, wanted, seconds)
        later = Line(self._engine)
        for record in wanted:
            answers[record].estimate = self._estimate(record, answers[record].cause, forecast, later)
        return list(answers.values())

    def _at_present(self, record: Record, news: PodNews | None) -> Explanation:
        stored, queue, draft = self._stored[record.key], _queue_of(record), record.key in self._drafts
        waits: State = "unsubmitted" if draft else "pending"
        state, cause = holding_cause(stored, self._engine, news) or (waits, self._why_it_waits(record, stored))
        position = self.position(record.key)
        ahead = islice(self._lines[queue], min(position - 1, _AHEAD_LISTED)) if queue and position else ()
        return Explanation(
            job=job_name(stored),
            state=state,
            cause=cause,
            workload=None if draft else stored.key,
            local_queue=stored.spec.queue_name or None,
            cluster_queue=queue.name if queue else None,
            priority=record.priority,
            created=None if draft else stored.metadata.creation_timestamp,
            position=position,
            ahead=[peer(self._stored[key], queue.name) for key in ahead if queue],
            notes=list(self._sight.notes),
        )

    def _why_it_waits(self, record: Record, stored: Workload) -> Cause:
        cause = own_cause(record, self._engine) or self._in_the_controllers_words(record, stored)
        cause = cause or self._cause(record, self._line)
        queue = _queue_of(record)
        if queue and (unseen := self._blind.waiting(queue)):
            cause.details.append(f"Its ClusterQueue also has {counted(unseen, 'waiting job')} that you may not read.")
        return cause

    def _cause(self, record: Record, line: Line) -> Cause:
        if record.lane:
            return line.cause(record, record.lane)
        if record.booking:
            return self._about_to_start(record)
        aside = own_cause(record, self._engine) or queue_cause(record, self._engine)
        return aside or Cause("NoFit", sentence(verdict(record.workload)))

    def _in_the_controllers_words(self, record: Record, stored: Workload) -> Cause | None:
        """Where the replica lacks something that the controller has, and cannot tell or disagrees."""
        queue, told = _queue_of(record), verdict(stored)
        lacking = queue and self._blind.unreadable(queue)
        agreed = told == verdict(record.workload) or (is_preempting(stored) and record.booking is not None)
        if record.local is None or not (lacking or (self._sight.hidden and told and not agreed)):
            return None
        details = local_queue_facts(record.local)
        if not told:
            summary = f"Only the controller can tell, since you may not read {lacking}."
            return Cause("Hidden", summary, details, ["Once it has seen the job, kwota explain gives its reason."])
        remedy = "Someone who may read all queues and namespaces gets the numbers and an estimate."
        return Cause("Reported", sentence(f"The controller says: {told}"), details, [remedy])

    def _about_to_start(self, record: Record) -> Cause:
        booking, draft = record.booking, record.key in self._drafts
        assert booking
        if victims := self._replica.victims.get(record.uid):
            names = some_of([each.job for each in victims.values()])
            if any(each.workload is None for each in victims.values()):
                return Cause("Preempting", f"It does not fit now, and might preempt some of the {names}.")
            if draft or booking.stage is Stage.CLAIMED:
                summary = f"It {'would preempt' if draft else 'has preempted'} {names} to make room."
                return Cause("Preempting", summary, remedies=["It starts once their pods are gone."])
        if booking.stage is Stage.CLAIMED:
            summary = "It has been promised quota that evicted jobs still hold."
            return Cause("EvictedJobsStopping", summary, remedies=["It starts once their pods are gone."])
        if booking.stage is Stage.LEAVING and (claim := self._engine.books.claims.get(booking.preemptor)):
            return Cause("Stopping", f"It would start, and at once be preempted for {job_name(claim.record.workload)}.")
        if draft:
            return _fitting(record.workload, booking)
        return not_acted_on(f"It fits in ClusterQueue {booking.queue.name}, but the controller has not admitted it.")

    def _without_forecast(self, record: Record, cause: Cause) -> Estimate | None:
        """Where running forward is of no use."""
        queue = _queue_of(record)
        why = queue and self._blind.unforeseeable(queue)
        if queue and cause.code == "Fits" and not any(map(self._blind.waiting, queue.tree.queues)):
            why = None  # what others hold is in their queues' statuses, and nothing else matters
        if cause.code in NEVER_FITS:
            why = "It cannot start unless the job or the queue is changed."
        elif cause.code == "Reported":
            why = why or "The controller knows something that is hidden from you."
        elif cause.code == "AdmissionBlocked":
            why = "Nothing says when those pods will be ready."
        return Estimate(reason=why) if why else None

    def _estimate(self, record: Record, present: Cause, forecast: Forecast, line: Line) -> Estimate:
        victims = list(self._replica.victims.get(record.uid, {}).values())
        if start := forecast.starts.get(record.key):
            return Estimate(start=start, reason=_BASIS, preempts=victims)
        return Estimate(reason=self._why_unknown(record, present, forecast, line), preempts=victims)

    def _why_unknown(self, record: Record, present: Cause, forecast: Forecast, line: Line) -> str:
        if record.key not in self._replica.records:
            return "Its Workload is being deleted."
        now, checks = self._sight.now, [c.name for c in record.workload.status.admission_checks if c.state != "Ready"]
        if holds_quota(record.workload) and checks:
            reserved = forecast.reservations[record.key]
            gets = f"It would get quota at {when(reserved, now)}, but nothing" if reserved > now else "Nothing"
            return f"{gets} says when AdmissionCheck {some_of(checks)} will pass."
        if forecast.cut_short:
            return f"It is later than {when(self._replica.now, now)}, which is as far as the queue was played."
        final = self._cause(record, line)
        holders = self._rivals(record, final)
        if holders and final.code not in NEVER_FITS and not self._behind_a_misfit(record, line):
            return _open_ended(holders, final)
        if final.code == present.code:
            return "No job's end would change this: somebody has to act."
        return f"This would still hold it back: {final.summary}"

    def _rivals(self, record: Record, cause: Cause) -> list[Record]:
        """Those that hold what it stands in line for."""
        if cause.code == "TopologyFull":
            return [each for each in self._replica.records.values() if each.booking and each.booking.footprint]
        queues = record.lane.queue.tree.queues if record.lane else ()
        return [each for queue in queues for each in queue.holders.values()]

    def _behind_a_misfit(self, record: Record, line: Line) -> bool:
        head = record.lane and blocker_of(record, record.lane.queue)
        return bool(head and head.lane and line.cause(head, head.lane).code in NEVER_FITS)


def _fitting(workload: Workload, booking: Booking) -> Cause:
    flavors = ", ".join(sorted({account.key[0] for account in booking.usage}))
    cause = Cause("Fits", f"It fits in ClusterQueue {booking.queue.name} now{flavors and f', on flavor {flavors}'}.")
    admission = workload.status.admission
    given = sum(each.count or 0 for each in admission.pod_set_assignments) if admission else 0
    if given < (asked := sum(each.count for each in workload.spec.pod_sets)):
        cause.details.append(f"It would start with {given:,} of its {counted(asked, 'pod')}.")
    if borrowed := sorted({account.key[1] for account in booking.usage if account.borrows}):
        cause.details.append(f"It would borrow {', '.join(borrowed)} from its cohort, whose owners may reclaim it.")
    return cause


def _open_ended(holders: list[Record], final: Cause) -> str:
    """Everything that could end by itself has, so these are what it is left waiting for."""
    named = {each.workload for shortfall in final.shortfalls for each in shortfall.holders}
    holders = [each for each in holders if each.key in named] or holders
    if unlimited := [each for each in holders if each.workload.holds(ADMITTED)]:
        verb = "has" if len(unlimited) == 1 else "have"
        return f"It waits for {job_names(unlimited)}, which {verb} no run-time limit."
    return f"It waits for {job_names(holders)}, and nothing says when their admission checks will pass."


def _queue_of(record: Record) -> Queue | None:
    return record.booking.queue if record.booking else record.local.queue if record.local else None
