"""Gives quota to one workload: at once, or as a claim on what its victims will free."""

from __future__ import annotations

from kwota.api import keys
from kwota.engine.accounts import HELD, PLANNED, has_room
from kwota.engine.flavors import Choice, Chooser, Outlook
from kwota.engine.queues import Queue
from kwota.engine.records import Booking, Record, Stage
from kwota.engine.topology.cells import has_space
from kwota.engine.trial import FAIR_SHARING, IN_QUEUE, RECLAIM, RECLAIM_WHILE_BORROWING
from kwota.engine.victims import VictimFinder
from kwota.engine.workloads import Workloads

_GROUNDS = {
    IN_QUEUE: "prioritization in the ClusterQueue",
    RECLAIM: "reclamation within the cohort",
    FAIR_SHARING: "Fair Sharing within the cohort",
    RECLAIM_WHILE_BORROWING: "reclamation within the cohort while borrowing",
}


class Grants:
    def __init__(self, workloads: Workloads) -> None:
        self.workloads, self.books = workloads, workloads.books
        self.config, self.agenda = workloads.config, workloads.agenda
        self.stalled: dict[Queue, None] = {}  # had something to admit while unready pods blocked it

    def grant(self, record: Record, choice: Choice) -> bool:
        """Returns False if unready pods block all admission."""
        queue = choice.lane.queue
        if self.books.unready:
            self.stalled[queue] = None
            self.agenda.unexplained[record] = None
            return False
        if record.booking:
            self.books.close(record.booking)
        self.workloads.leave_lane(record)
        self.books.promise(record, queue, choice, Stage.GRANTED)
        if queue.tree.holding or queue.tree.plans or _may_expose_victims(queue):
            self.agenda.borrowed[queue] = None
        return True

    def claim(self, record: Record, choice: Choice) -> None:
        queue = choice.lane.queue
        if choice.victims and not record.has_preempted:
            record.has_preempted = True
            queue.tree.preemptions.clear()
        if choice.victims and not record.entitled:
            queue.tree.preemptions[record.key] += 1
        for victim, reason in choice.victims.items():
            if victim.stage is Stage.RESERVED:
                self.workloads.preempt(victim, reason, _message(record, queue, victim, reason))
            else:  # nobody has heard of it yet, so it simply goes back in line
                self.books.close(victim)
                victim.record.entitled = False
                self.workloads.update(victim.record)
                self.agenda.freed[queue] = None
        record.entitled = True
        self.workloads.leave_lane(record)
        self.books.promise(record, queue, choice, Stage.CLAIMED)
        self.agenda.unexplained[record] = None
        if queue.tree.plans:
            self.agenda.borrowed[queue] = None

    def restore_claims(self) -> None:
        """After a restart, an edit or a failed write, a preemptor goes before those who could take its room."""
        for claim in self._claims_with_news():
            if any(account.free(PLANNED) < 0 for account in claim.usage) or _has_lost_its_place(claim):
                self.workloads.update(claim.record)
        records, self.agenda.entitled = sorted(self.agenda.entitled, key=lambda record: record.order), {}
        for record in records:
            if record.lane and record.entitled:
                choice = Chooser(record, record.lane, self.config, VictimFinder(self.config)).choose()
                record.entitled = choice.possible
                if choice.possible:
                    self.claim(record, choice)
                    self.agenda.freed[choice.lane.queue] = None

    def honour_claims(self) -> None:
        claims = self._claims_with_news()
        due = [claim for claim in claims if claim.record.uid not in self.books.leaving_for]
        if due:
            # One whose victims have all gone starts now, even if another claim has counted on the same free quota.
            for claim in claims:
                self.books.hold(claim, {})
            for claim in due:
                if claim.choice and has_room(claim.usage, HELD) and has_space(claim.footprint, HELD):
                    self.grant(claim.record, claim.choice)
            claims = [claim for claim in claims if claim.record.booking is claim]
            for claim in claims:
                self.books.earmark(claim)
        for claim in claims:
            self._start_early(claim)

    def confirm(self) -> None:
        for booking in list(self.books.granted):
            if booking.choice:
                self.workloads.admit(booking, booking.choice)

    def _claims_with_news(self) -> list[Booking]:
        trees = {queue.tree for queue in self.agenda.freed} if self.books.claims else ()
        return [claim for claim in self.books.claims.values() if claim.queue.tree in trees]

    def _start_early(self, claim: Booking) -> None:
        """Other work may end before its victims do."""
        if (promised := claim.choice) is None:
            return
        self.books.hold(claim, {})
        claim.suppose(-1)
        choice = Chooser(claim.record, promised.lane, self.config).choose()
        claim.suppose(1)
        self.books.earmark(claim)
        if choice.outlook is Outlook.FIT and sum(choice.counts) >= sum(promised.counts):
            self.grant(claim.record, choice)


def _has_lost_its_place(claim: Booking) -> bool:
    if not (claim.choice and claim.choice.placement):
        return False
    claim.suppose(-1)
    stands = claim.choice.placement.stands(PLANNED)
    claim.suppose(1)
    return not stands


def _may_expose_victims(queue: Queue) -> bool:
    """An admission can make a borrower of its queue, or make short one more resource that others borrow."""
    return bool(queue.tree.reclaimers) and (len(queue.root.accounts) > 1 or any(n.borrows for n in queue.lineage()))


def _message(record: Record, queue: Queue, victim: Booking, reason: str) -> str:
    job = record.workload.metadata.labels.get(keys.JOB_UID, "UNKNOWN")
    return (
        f"Preempted to accommodate a workload (UID: {record.uid}, JobUID: {job}) due to {_GROUNDS[reason]}; "
        f"preemptor path: {queue.path}; preemptee path: {victim.queue.path}"
    )
