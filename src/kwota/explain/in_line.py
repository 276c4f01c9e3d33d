"""Words, numbers and remedies for the engine's diagnosis of a Workload that stands in line."""

from collections.abc import Iterator
from datetime import datetime

from kwota.api import keys
from kwota.api.annotations import MIN_RUNTIME
from kwota.engine.accounts import Node
from kwota.engine.core import Engine
from kwota.engine.flavors import Choice
from kwota.engine.lanes import Lane, head_of
from kwota.engine.queues import Queue
from kwota.engine.reasons import Diagnosis, Hindrance, blocker_of, diagnose
from kwota.engine.records import Record, Stage
from kwota.engine.reservations import UNKNOWN, Reservation, time_left
from kwota.engine.statuses import cohort_status
from kwota.explain.answers import Cause
from kwota.explain.aside import verdict
from kwota.explain.crowding import crowding_cause
from kwota.explain.phrases import job_name, job_names, sentence, when
from kwota.explain.shortfalls import NEVER_FITS, Shortfalls
from kwota.explain.what_ifs import WhatIf
from kwota.offline.wording import span


class Line:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._shortfalls = Shortfalls(engine)

    @property
    def _now(self) -> datetime:
        return self._engine.clock.now

    def cause(self, record: Record, lane: Lane) -> Cause:
        diagnosis, queue = diagnose(record, lane, self._engine.workloads), lane.queue
        match diagnosis.hindrance:
            case Hindrance.QUOTA:
                return self._quota(record, lane, diagnosis)
            case Hindrance.RESERVATION if diagnosis.reservation:
                return self._would_delay(record, lane, diagnosis.reservation, "It fits, but starting now")
            case Hindrance.BEHIND if blocker := blocker_of(record, queue):
                return self._behind(blocker, queue, Cause("", "It would fit now."))
            case Hindrance.LEAVERS:
                holders = (each for other in queue.tree.queues for each in other.holders.values())
                leavers = job_names(each for each in holders if each.booking and each.booking.stage is Stage.LEAVING)
                summary = f"Its quota is still held by {leavers}, whose pods have yet to stop."
                return Cause("EvictedJobsStopping", summary, remedies=["It starts once their pods are gone."])
            case Hindrance.UNREADY:
                unready = job_names(sorted(self._engine.books.unready, key=lambda each: each.arrival))
                summary = f"It fits, but nothing is admitted until the pods of {unready} are ready."
                remedy = "It starts once they are ready, or are evicted for being late."
                return Cause("AdmissionBlocked", summary, ["waitForPodsReady.blockAdmission is true."], [remedy])
            case Hindrance.KEPT:
                return self._kept(queue, "It fits, but")
        return Cause("NoFit", sentence(verdict(record.workload)))

    def _quota(self, record: Record, lane: Lane, diagnosis: Diagnosis) -> Cause:
        lack, own = self._lack(record, lane, diagnosis.choice), diagnosis.reservation
        if lack is None:
            return Cause("NoFit", sentence(verdict(record.workload)))
        if lack.code in NEVER_FITS:
            return lack
        if blocker := blocker_of(record, lane.queue):
            return self._behind(blocker, lane.queue, lack)
        what_if = WhatIf(record, lane, self._engine.config)
        chooser = what_if.chooser()
        if chooser.choose().possible:
            return _over(self._kept(lane.queue, "It could preempt, but"), lack)
        if chooser.yields_to:
            return _over(self._would_delay(record, lane, chooser.yields_to, "It could preempt, but that"), lack)
        victims = [each.record for each in own.gone] if own and own.preempts else what_if.unprotected_victims()
        if any(each.booking and each.booking.protected_until for each in victims):
            return _over(self._protected(victims), lack)
        if what_if.restrained():
            lack.details.append("It may not preempt, since its victims would at once take the quota back.")
        else:
            lack.details += self._preemption(record, lane.queue)
        lack.remedies += _preemption_remedies(what_if)
        if own:
            lack.details.append(f"Backfill gives it {self._promise(own)}.")
        return lack

    def _lack(self, record: Record, lane: Lane, choice: Choice) -> Cause | None:
        """Of quota or of nodes. What no waiting cures comes first."""
        found = [self._shortfalls.cause(record, lane), crowding_cause(choice, self._engine)]
        causes = sorted(filter(None, found), key=lambda cause: cause.code not in NEVER_FITS)
        if len(causes) > 1:
            causes[0].details.append(causes[1].summary)
        return causes[0] if causes else None

    def _behind(self, blocker: Record, queue: Queue, rest: Cause) -> Cause:
        name = job_name(blocker.workload)
        summary = f"It waits behind {name}, since ClusterQueue {queue.name} is StrictFIFO."
        remedies = [
            f"Give it a priority above {blocker.priority}, or take {name} out of the queue.",
            "Let jobs pass in this ClusterQueue: annotate it kwota/backfill, or make it BestEffortFIFO.",
        ]
        lane = blocker.lane
        theirs = self._lack(blocker, lane, diagnose(blocker, lane, self._engine.workloads).choice) if lane else None
        details = [f"About {name}: {theirs.summary}"] if theirs else []
        return Cause("Behind", summary, [*details, f"About this job: {rest.summary}"], remedies, rest.shortfalls)

    def _kept(self, queue: Queue, opening: str) -> Cause:
        heads = [
            f"{job_name(head.workload)} in {keeper.name}"
            for keeper in queue.tree.keepers
            if keeper is not queue and (head := head_of(keeper))
        ]
        return Cause(
            "KeptForAnother",
            f"{opening} the unused quota is kept for {' or '.join(heads)}.",
            ["The first job of a StrictFIFO ClusterQueue keeps others from borrowing what it could not take back."],
            ["It can start once that job has, or if that queue sets reclaimWithinCohort: Any."],
        )

    def _promise(self, reservation: Reservation) -> str:
        if reservation.start == UNKNOWN:
            return "a reservation with no time, since it waits for a job that has no limit"
        return f"a reservation for {when(reservation.start, self._now)}"

    def _would_delay(self, record: Record, lane: Lane, reservation: Reservation, opening: str) -> Cause:
        other, left = job_name(reservation.record.workload), time_left(record.workload)
        cause = Cause(
            "WouldDelayReservation",
            f"{opening} would delay {other}, which has {self._promise(reservation)}.",
            ["It has no run-time limit." if left is None else f"Its run-time limit lets it run for {span(left)}."],
        )
        seconds = 0 if reservation.start == UNKNOWN else int((reservation.start - self._now).total_seconds())
        if seconds > 0 and WhatIf(record, lane, self._engine.config).fits_with_limit(seconds):
            cause.remedies.append(f"With the label {keys.MAX_EXEC_TIME} under {seconds} it could pass now.")
        cause.remedies.append(
            f"Wait until {other} has started, or outrank its priority of {reservation.record.priority}."
        )
        return cause

    def _protected(self, victims: list[Record]) -> Cause:
        until = max(each.booking.protected_until for each in victims if each.booking and each.booking.protected_until)
        summary = (
            f"It may preempt {job_names(victims)}, but a minimum run time protects that until {when(until, self._now)}."
        )
        return Cause(
            "MinRuntime", summary, remedies=[f"Wait until then, or shorten {MIN_RUNTIME} on the victims' queue."]
        )

    def _preemption(self, record: Record, queue: Queue) -> Iterator[str]:
        policy, fair = queue.spec.preemption, self._engine.config.fair_sharing
        settings = [f"withinClusterQueue: {policy.within_cluster_queue}"]
        if queue.parent:
            settings.append(f"reclaimWithinCohort: {policy.reclaim_within_cohort}")
        if queue.reclaims and not fair:
            threshold = policy.borrow_within_cohort.max_priority_threshold
            limit = "" if threshold is None else f" up to priority {threshold}"
            settings.append(f"borrowWithinCohort: {policy.borrow_within_cohort.policy}{limit}")
        if not queue.preempts:
            yield f"Its ClusterQueue never preempts ({', '.join(settings)})."
            return
        yield f"At priority {record.priority}, it may not preempt enough to make room ({', '.join(settings)})."
        if fair and queue.reclaims and (shares := self._shares(queue)):
            yield f"Fair sharing takes only from a higher share than its own would be. The shares are {shares}."

    def _shares(self, queue: Queue) -> str:
        """Of its own branch and of the borrowers beside it, in the thousandths that statuses show."""
        nodes: list[Node] = []
        for ours in queue.lineage():
            if rivals := [each for each in ours.parent.borrowers() if each is not ours] if ours.parent else []:
                nodes += [ours, *sorted(rivals, key=Node.share, reverse=True)[:3]]
        statuses = {node.name: cohort_status(node, self._engine.config).fair_sharing for node in nodes}
        return ", ".join(f"{name} {status.weighted_share}" for name, status in statuses.items() if status)


def _over(cause: Cause, lack: Cause) -> Cause:
    """The lack of quota is then only the background."""
    cause.details += [lack.summary, *lack.details]
    cause.shortfalls = lack.shortfalls
    return cause


def _preemption_remedies(what_if: WhatIf) -> Iterator[str]:
    if higher := what_if.priority():
        yield f"With a priority of {higher[0]} or more, it would preempt {job_names(higher[1])}."
    if bolder := what_if.policy():
        yield f"With {bolder[0]} in the ClusterQueue's preemption, it would preempt {job_names(bolder[1])}."
