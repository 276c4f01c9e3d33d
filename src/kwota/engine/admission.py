"""Hands out quota: first to those who preempted for it, then to the heads of the queues in turn."""

from __future__ import annotations

from kwota.api.workload import JOB_UID_LABEL
from kwota.engine.accounts import HELD, PLANNED, Usage, book, has_room
from kwota.engine.flavors import Choice, Chooser, Outlook
from kwota.engine.index import Order
from kwota.engine.lanes import Lane
from kwota.engine.queues import Queue, Tree
from kwota.engine.records import Booking, Record, Stage
from kwota.engine.scan import Scan
from kwota.engine.trial import FAIR_SHARING, IN_QUEUE, RECLAIM, RECLAIM_WHILE_BORROWING
from kwota.engine.turns import Turn, in_order
from kwota.engine.victims import VictimFinder
from kwota.engine.workloads import Workloads

_GROUNDS = {
    IN_QUEUE: "prioritization in the ClusterQueue",
    RECLAIM: "reclamation within the cohort",
    FAIR_SHARING: "Fair Sharing within the cohort",
    RECLAIM_WHILE_BORROWING: "reclamation within the cohort while borrowing",
}


class Admitter:
    def __init__(self, workloads: Workloads) -> None:
        self.workloads, self.books = workloads, workloads.books
        self.config, self.agenda = workloads.config, workloads.agenda
        self.finder = VictimFinder(self.config)
        self.stalled: dict[Queue, None] = {}  # had something to admit while unready pods blocked it

    def run(self) -> None:
        agenda = self.agenda
        if self.stalled and not self.books.unready:
            agenda.freed.update(self.stalled)
            self.stalled.clear()
        while agenda.entitled or agenda.freed or agenda.borrowed or agenda.arrivals:
            self._restore_claims()
            self._honour_claims()
            for scans in self._scans():
                self._take_turns(scans)
        for booking in list(self.books.granted):
            if booking.choice:
                self.workloads.admit(booking, booking.choice)

    def _restore_claims(self) -> None:
        """After a restart, an edit or a failed write, a preemptor goes before those who could take its room."""
        freed = {queue.tree for queue in self.agenda.freed}
        for claim in list(self.books.claims.values()):
            if claim.queue.tree in freed and any(account.free(PLANNED) < 0 for account in claim.usage):
                self.workloads.update(claim.record)
        records, self.agenda.entitled = sorted(self.agenda.entitled, key=lambda record: record.order), {}
        for record in records:
            if record.lane and record.entitled:
                choice = Chooser(record, record.lane, self.config, self.finder).choose()
                record.entitled = False
                if choice.possible:
                    self._claim(record, choice)
                    self.agenda.freed[choice.lane.queue] = None

    def _honour_claims(self) -> None:
        freed = {queue.tree for queue in self.agenda.freed}
        claims = [claim for claim in self.books.claims.values() if claim.queue.tree in freed]
        # One whose victims have all gone starts now, even if a later claim has counted on the same free quota.
        for claim in claims:
            self.books.hold(claim, {})
        for claim in claims:
            if claim.record.uid not in self.books.leaving_for and has_room(claim.usage, HELD) and claim.choice:
                self._grant(claim.record, claim.choice)
        claims = [claim for claim in claims if claim.record.booking is claim]
        for claim in claims:
            self.books.earmark(claim)
        for claim in claims:
            self._start_early(claim)

    def _start_early(self, claim: Booking) -> None:
        """Other work may end before its victims do."""
        if (promised := claim.choice) is None:
            return
        self.books.hold(claim, {})
        book(claim.usage, PLANNED, -1)
        choice = Chooser(claim.record, promised.lane, self.config).choose()
        book(claim.usage, PLANNED)
        self.books.earmark(claim)
        if choice.outlook is Outlook.FIT and sum(choice.counts) >= sum(promised.counts):
            self._grant(claim.record, choice)

    def _scans(self) -> list[list[Scan]]:
        """What the agenda asks to be looked at, in groups that compete with each other."""
        agenda = self.agenda
        cursors: dict[Queue, dict[Lane, Order]] = {}
        for lane, order in agenda.arrivals.items():
            cursors.setdefault(lane.queue, {})[lane] = order
        trees = {queue.tree: None for queue in (*cursors, *agenda.freed, *agenda.borrowed)}
        freed, borrowed = {q.tree for q in agenda.freed}, {q.tree for q in agenda.borrowed}
        agenda.arrivals, agenda.freed, agenda.borrowed = {}, {}, {}
        for tree in trees:
            woken = tree.keepers
            if tree in freed or tree.holding:
                woken, tree.holding = tree.queues, False
            elif tree in borrowed:
                woken = [*woken, *(queue for queue in tree.queues if queue.lanes and queue.reclaims)]
            for queue in woken:
                if queue.lanes:
                    cursors[queue] = dict.fromkeys(queue.lanes.values(), ())
        rules = self.config.wait_for_pods_ready
        groups: dict[Tree | None, list[Scan]] = {}
        for queue, lanes in cursors.items():
            if queue.by_usage:
                for local in queue.locals.values():
                    local.catch_up(self.workloads.clock.now)
            scan = Scan(queue, lanes, self.config.fair_sharing is not None)
            groups.setdefault(None if rules and rules.block_admission else queue.tree, []).append(scan)
        return list(groups.values())

    def _take_turns(self, scans: list[Scan]) -> None:
        keepers = [scan for scan in scans if scan.queue.strict and scan.queue.keeps_room]
        while hopefuls := {scan: record for scan in scans if (record := scan.hopeful())}:
            scans = list(hopefuls)
            heads = {scan: scan.head() if len(scans) > 1 and scan.idle_turns > 0 else r for scan, r in hopefuls.items()}
            heads.update((scan, scan.head()) for scan in keepers if scan not in hopefuls)
            turns = [self._nominate(scan, head, head.lane) for scan, head in heads.items() if head and head.lane]
            if not _Round(self).play(turns):
                self.stalled.update((scan.queue, None) for scan in scans)
                return

    def _nominate(self, scan: Scan, record: Record, lane: Lane) -> Turn:
        self.finder.restrained = False
        choice = Chooser(record, lane, self.config, self.finder).choose()
        return Turn(scan, record, choice, self.finder.restrained)

    def _grant(self, record: Record, choice: Choice) -> bool:
        queue = choice.lane.queue
        if self.books.unready:
            self.stalled[queue] = None
            self.agenda.unexplained[record] = None
            return False
        if record.booking:
            self.books.close(record.booking)
        self.workloads.leave_lane(record)
        self.books.promise(record, queue, choice, Stage.GRANTED)
        self._note_growth(queue)
        return True

    def _claim(self, record: Record, choice: Choice) -> None:
        queue = choice.lane.queue
        if not record.has_preempted:
            record.has_preempted = True
            queue.tree.preemptions.clear()
        queue.tree.preemptions[record.key] += 1
        for victim, reason in choice.victims.items():
            if victim.stage is Stage.RESERVED:
                self.workloads.preempt(victim, reason, _preemption_message(record, queue, victim, reason))
            else:  # nobody has heard of it yet, so it simply goes back in line
                self.books.close(victim)
                victim.record.entitled = False
                self.workloads.update(victim.record)
                self.agenda.freed[queue] = None
        record.entitled = True
        self.workloads.leave_lane(record)
        self.books.promise(record, queue, choice, Stage.CLAIMED)
        self.agenda.unexplained[record] = None

    def _note_growth(self, queue: Queue) -> None:
        if queue.tree.holding or (queue.parent and any(node.borrows for node in queue.lineage())):
            self.agenda.borrowed[queue] = None


class _Round:
    """Each queue's head has one turn."""

    def __init__(self, admitter: Admitter) -> None:
        self.admitter = admitter
        self.kept: list[tuple[Queue, Usage]] = []  # room that waiting heads keep from those after them
        self.preempted = False

    def play(self, turns: list[Turn]) -> bool:
        """Returns False if unready pods block all admission."""
        admitter = self.admitter
        for turn in in_order(turns, admitter.config):
            if turn.choice.victims and self.preempted:  # they may be gone, or no longer all needed
                turn = admitter._nominate(turn.scan, turn.record, turn.choice.lane)
            record, choice, queue = turn.record, turn.choice, turn.scan.queue
            if choice.outlook is not Outlook.FIT and not choice.victims:
                self._step_back(turn)
            elif not self._fits(choice, [kept for keeper, kept in self.kept if keeper.strict]):
                if self._fits(choice, []):
                    queue.tree.holding = True
                    turn.scan.move_past(record, for_size=False)
            elif any(not keeper.strict for keeper, _ in self.kept) and not self._fits(
                choice, [k for _, k in self.kept]
            ):
                continue
            elif choice.victims:
                admitter._claim(record, choice)
                self.preempted = True
            elif not admitter._grant(record, choice):
                return False
        return True

    def _step_back(self, turn: Turn) -> None:
        choice, queue = turn.choice, turn.scan.queue
        turn.scan.move_past(turn.record, for_size=not turn.restrained)
        if queue.keeps_room and choice.outlook is not Outlook.NO_FIT:
            kept: Usage = {}
            for account, amount in choice.usage.items():
                limit = account.cap if choice.distance else account.quota
                kept[account] = amount if limit is None else max(0, min(amount, limit - account.used[PLANNED]))
            self.kept.append((queue, kept))

    def _fits(self, choice: Choice, kept: list[Usage]) -> bool:
        """Nothing is ever kept from a queue that reclaims its own quota."""
        if RECLAIM in choice.victims.values():
            kept = []
        changes = [(usage, 1) for usage in kept] + [(victim.usage, -1) for victim in choice.victims]
        for usage, sign in changes:
            book(usage, PLANNED, sign)
        fits = has_room(choice.usage, PLANNED) and (bool(choice.victims) or has_room(choice.usage, HELD))
        for usage, sign in changes:
            book(usage, PLANNED, -sign)
        return fits


def _preemption_message(record: Record, queue: Queue, victim: Booking, reason: str) -> str:
    job = record.workload.metadata.labels.get(JOB_UID_LABEL, "UNKNOWN")
    return (
        f"Preempted to accommodate a workload (UID: {record.uid}, JobUID: {job}) due to {_GROUNDS[reason]}; "
        f"preemptor path: {queue.path}; preemptee path: {victim.queue.path}"
    )
