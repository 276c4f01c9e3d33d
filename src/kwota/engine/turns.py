"""The order in which the heads of several queues are served."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from kwota.api.config import Configuration
from kwota.engine.accounts import NO_SHARE, PLANNED, Node, Share, passed_up
from kwota.engine.flavors import Choice
from kwota.engine.index import Order, Vector
from kwota.engine.records import Record
from kwota.engine.scan import Scan


@dataclass(slots=True, eq=False)
class Turn:
    scan: Scan
    record: Record
    choice: Choice
    failed: Vector | None  # what the scan may conclude if it cannot start


def in_order(turns: list[Turn], config: Configuration) -> Iterator[Turn]:
    if len(turns) == 1:
        return iter(turns)
    if config.fair_sharing:
        return iter(_ByShare(turns, config))
    return iter(sorted(turns, key=lambda turn: (turn.choice.distance, _seniority(turn, config))))


def _seniority(turn: Turn, config: Configuration) -> Order:
    return turn.record.order if config.enabled("PrioritySortingWithinCohort") else turn.record.order[1:]


class _ByShare:
    """In each cohort the branch wins whose share would be lowest with its best head running."""

    def __init__(self, turns: list[Turn], config: Configuration) -> None:
        self.config = config
        # Both by cohort, with None standing above the roots.
        self.turns: dict[Node | None, list[tuple[tuple[bool, Share, Order], Turn]]] = {}
        self.branches: dict[Node | None, dict[Node, None]] = {}
        for turn in turns:
            queue = turn.scan.queue
            self.turns.setdefault(queue.parent, []).append((self._standing(turn, queue), turn))
            for cohort in queue.parent.lineage() if queue.parent else ():
                self.branches.setdefault(cohort.parent, {})[cohort] = None
        # A queue's standing lasts the round, since it has only one turn. A cohort's moves with its members'.
        for waiting in self.turns.values():
            waiting.sort(key=lambda pair: pair[0], reverse=True)

    def __iter__(self) -> Iterator[Turn]:
        while turn := self._winner(None):
            self.turns[turn.scan.queue.parent].pop()
            yield turn

    def _winner(self, cohort: Node | None) -> Turn | None:
        finalists = self.turns.get(cohort, [])[-1:]
        branches = [(branch, turn) for branch in self.branches.get(cohort, ()) if (turn := self._winner(branch))]
        if len(branches) == 1 and not finalists:
            return branches[0][1]
        finalists += [(self._standing(turn, branch), turn) for branch, turn in branches]
        return min(finalists, key=lambda pair: pair[0])[1] if finalists else None

    def _standing(self, turn: Turn, branch: Node) -> tuple[bool, Share, Order]:
        if branch.parent is None:
            return False, NO_SHARE, _seniority(turn, self.config)
        extra = turn.choice.usage
        for node in turn.scan.queue.lineage():
            if node is branch:
                break
            extra = passed_up(extra)
        borrows = self.config.enabled("FairSharingPrioritizeNonBorrowing") and any(
            account.used[PLANNED] + amount > account.quota for account, amount in extra.items()
        )
        return borrows, branch.share_with(extra), _seniority(turn, self.config)
