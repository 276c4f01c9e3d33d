"""The order in which the entries of one cycle are served."""

from collections.abc import Iterator
from dataclasses import dataclass

from kwota.api.config import Configuration
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.index import Order, Size
from kwota.engine.model.infos import WorkloadInfo
from kwota.engine.queue.scan import QueueScan
from kwota.engine.quota.measures import PLANNED
from kwota.engine.quota.tree import NO_SHARE, QuotaNode, Share, passed_up_to

# Whether it would borrow, its branch's share with it running, and its seniority. The lowest wins.
_Standing = tuple[bool, Share, Order]


@dataclass(slots=True, eq=False)
class Entry:
    """The Workload that one queue puts forward in a cycle, and how it would start."""

    scan: QueueScan
    info: WorkloadInfo
    assignment: Assignment
    rules_out: Size | None  # if it cannot start, neither can any of its class that is no smaller than this


def in_order(entries: list[Entry], config: Configuration) -> Iterator[Entry]:
    if len(entries) == 1:
        return iter(entries)
    if config.fair_sharing:
        return iter(_ShareTournament(entries, config))
    return iter(sorted(entries, key=lambda entry: (entry.assignment.borrowing_level, _seniority(entry, config))))


def _seniority(entry: Entry, config: Configuration) -> Order:
    by_priority_then_time = entry.info.order
    return by_priority_then_time if config.enabled("PrioritySortingWithinCohort") else by_priority_then_time[1:]


class _ShareTournament:
    """In each cohort the branch wins whose share would be lowest with its best entry running."""

    def __init__(self, entries: list[Entry], config: Configuration) -> None:
        self._config = config
        # Both by cohort, with None standing above the roots.
        self._entries: dict[QuotaNode | None, list[tuple[_Standing, Entry]]] = {}
        self._branches: dict[QuotaNode | None, dict[QuotaNode, None]] = {}
        for entry in entries:
            queue = entry.scan.queue
            self._entries.setdefault(queue.parent, []).append((self._standing(entry, queue), entry))
            if queue.parent:
                for cohort in queue.parent.lineage():
                    self._branches.setdefault(cohort.parent, {})[cohort] = None
        # A queue's standing lasts the cycle, since it has only one entry. A cohort's moves with its members'.
        for best_last in self._entries.values():
            best_last.sort(key=lambda pair: pair[0], reverse=True)

    def __iter__(self) -> Iterator[Entry]:
        while entry := self._winner(None):
            self._entries[entry.scan.queue.parent].pop()
            yield entry

    def _winner(self, cohort: QuotaNode | None) -> Entry | None:
        finalists = self._entries.get(cohort, [])[-1:]
        if cohort not in self._branches:
            return finalists[0][1] if finalists else None
        branches = [(branch, entry) for branch in self._branches.get(cohort, ()) if (entry := self._winner(branch))]
        if len(branches) == 1 and not finalists:
            return branches[0][1]
        finalists += [(self._standing(entry, branch), entry) for branch, entry in branches]
        return min(finalists, key=lambda pair: pair[0])[1] if finalists else None

    def _standing(self, entry: Entry, branch: QuotaNode) -> _Standing:
        if branch.parent is None:
            return False, NO_SHARE, _seniority(entry, self._config)
        extra = passed_up_to(branch, entry.scan.queue, entry.assignment.usage)
        borrows = self._config.enabled("FairSharingPrioritizeNonBorrowing") and any(
            account.used[PLANNED] + amount > account.quota for account, amount in extra.items()
        )
        return borrows, branch.share_with(extra), _seniority(entry, self._config)
