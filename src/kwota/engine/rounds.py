"""One round, in which the head of each queue has one turn."""

from __future__ import annotations

from kwota.engine.accounts import HELD, PLANNED, Usage, book, has_room
from kwota.engine.flavors import Choice, Chooser, Outlook, delayed_by
from kwota.engine.grants import Grants
from kwota.engine.lanes import Lane, at_any_length
from kwota.engine.records import Record
from kwota.engine.scan import Scan
from kwota.engine.topology.cells import NOW, has_space
from kwota.engine.trial import RECLAIM
from kwota.engine.turns import Turn, in_order
from kwota.engine.victims import VictimFinder


class Round:
    def __init__(self, grants: Grants) -> None:
        self.grants, self.config = grants, grants.config
        # Room that heads who cannot start keep from those after them. A strict queue's will do so in every round.
        self.kept_for_good: list[Usage] = []
        self.kept_for_now: list[Usage] = []
        self.preempted = False
        self.blocked = False  # unready pods block all admission

    def play(self, scans: list[Scan], keepers: list[Scan]) -> list[Scan]:
        """Returns the scans that had a chance, and so take part in the next round."""
        # Borrowers come last, and are looked at only then: often the owners have left them nothing to ask for.
        late = [scan for scan in scans if scan.can_only_borrow()] if len(scans) > 1 else []
        postponed = set(late)
        hopefuls = _hopefuls([scan for scan in scans if scan not in postponed])
        if not hopefuls and not late:
            return []
        contested = len(hopefuls) + len(late) > 1
        idle = {scan: head for scan in keepers if scan not in hopefuls and (head := scan.head())}
        turns = self._turns(hopefuls | idle, contested)
        if late:
            self._serve_all([turn for turn in turns if not turn.choice.distance])
            borrowers = _hopefuls(late)
            turns = [turn for turn in turns if turn.choice.distance]
            turns += self._turns(borrowers, len(hopefuls) + len(borrowers) > 1)
            hopefuls |= borrowers
        self._serve_all(turns)
        return list(hopefuls)

    def _turns(self, hopefuls: dict[Scan, Record], contested: bool) -> list[Turn]:
        """With nobody to take turns with, a queue skips straight to its hopeful."""
        heads = {scan: scan.head() if contested and scan.idle_turns > 0 else hopefuls[scan] for scan in hopefuls}
        return [self._turn(scan, head, head.lane) for scan, head in heads.items() if head and head.lane]

    def _serve_all(self, turns: list[Turn]) -> None:
        self.blocked = self.blocked or not all(self._serve(turn) for turn in in_order(turns, self.config))

    def _turn(self, scan: Scan, record: Record, lane: Lane) -> Turn:
        finder = VictimFinder(self.config)
        chooser = Chooser(record, lane, self.config, finder)
        choice = chooser.choose()
        # A larger one can have other victims: when it lacks more kinds of quota, or this one needed none.
        doubtful = lane.queue.preempts and (chooser.yields_to or len(choice.short) < len(choice.usage))
        if finder.restrained or (doubtful and scan.idle_turns > 0):
            return Turn(scan, record, choice, None)
        return Turn(scan, record, choice, record.least if chooser.yields_to else at_any_length(record))

    def _serve(self, turn: Turn) -> bool:
        # Its victims may be gone or no longer all needed. Its nodes may be taken, while others would do.
        if (turn.choice.victims and self.preempted) or (turn.choice.placement and not _still_free(turn.choice)):
            turn = self._turn(turn.scan, turn.record, turn.choice.lane)
        scan, record, choice = turn.scan, turn.record, turn.choice
        if choice.outlook is not Outlook.FIT and not choice.victims:
            scan.move_past(record, turn.failed)
            self._keep_room(turn)
        elif not _fits(choice, []) or delayed_by(record, choice):
            pass  # an earlier turn took the room, so it tries again in the next round
        elif self._must_yield(turn, self.kept_for_good) or (scan.yielded and choice.distance and not _reclaims(choice)):
            scan.queue.tree.holding = scan.yielded = True
            scan.move_past(record, turn.failed if choice.distance and not scan.queue.reclaims else None)
        elif self.kept_for_now and self._must_yield(turn, self.kept_for_good + self.kept_for_now):
            pass
        elif choice.victims:
            self.grants.claim(record, choice)
            self.preempted = True
        else:
            return self.grants.grant(record, choice)
        return True

    def _must_yield(self, turn: Turn, kept: list[Usage]) -> bool:
        return bool(kept) and not _reclaims(turn.choice) and not _fits(turn.choice, kept)

    def _keep_room(self, turn: Turn) -> None:
        choice, queue = turn.choice, turn.scan.queue
        if queue.keeps_room and choice.outlook is not Outlook.NO_FIT:
            kept: Usage = {}
            for account, amount in choice.usage.items():
                limit = account.cap if choice.distance else account.quota
                kept[account] = amount if limit is None else max(0, min(amount, limit - account.used[PLANNED]))
            (self.kept_for_good if queue.strict else self.kept_for_now).append(kept)


def _hopefuls(scans: list[Scan]) -> dict[Scan, Record]:
    return {scan: record for scan in scans if (record := scan.hopeful())}


def _reclaims(choice: Choice) -> bool:
    """Nothing is ever kept from a queue that takes its own quota back."""
    return (choice.lane.queue.reclaims and not choice.distance) or RECLAIM in choice.victims.values()


def _still_free(choice: Choice) -> bool:
    for victim in choice.victims:
        victim.suppose(-1)
    free = has_space(choice.footprint, NOW if choice.outlook is Outlook.FIT else PLANNED)
    for victim in choice.victims:
        victim.suppose(1)
    return free


def _fits(choice: Choice, kept: list[Usage]) -> bool:
    changes = [(usage, 1) for usage in kept] + [(victim.usage, -1) for victim in choice.victims]
    for usage, sign in changes:
        book(usage, PLANNED, sign)
    fits = has_room(choice.usage, PLANNED) and (bool(choice.victims) or has_room(choice.usage, HELD))
    for usage, sign in changes:
        book(usage, PLANNED, -sign)
    return fits
