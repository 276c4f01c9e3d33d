"""One cycle, in which each woken queue has one entry."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from kwota.api.config import Configuration
from kwota.api.stored_messages import RECLAIM
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.assignment import Assignment, Mode
from kwota.engine.model.infos import EquivalenceClass, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.preemption.finder import VictimFinder
from kwota.engine.queue.classes import at_any_length
from kwota.engine.queue.loans import Loans
from kwota.engine.queue.scan import QueueScan
from kwota.engine.quota.capacity import has_space
from kwota.engine.quota.measures import HELD, NOW, PLANNED
from kwota.engine.quota.tree import Usage, has_room
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.admitter import Admitter
from kwota.engine.scheduling.flavors import FlavorAssigner
from kwota.engine.scheduling.order import Entry, in_order
from kwota.engine.work import Work


class Verdict(Enum):
    """What a cycle does with one entry."""

    CANNOT_START = auto()
    RETRY_NEXT_CYCLE = auto()
    YIELD = auto()
    PREEMPT = auto()
    ADMIT = auto()


class Cycle:
    """Assigns flavors to each queue's entry, then serves the entries in order."""

    def __init__(self, config: Configuration, agenda: Agenda, policies: PolicySet, admitter: Admitter) -> None:
        self._config, self._agenda, self._policies, self._admitter = config, agenda, policies, admitter
        # Room that entries which cannot start keep from those after them. A strict lender does so in every cycle.
        self._kept_by_strict_lenders: list[Usage] = []
        self._kept_for_this_cycle: list[Usage] = []
        self._has_preempted = False
        self.chances: dict[QueueScan, WorkloadInfo] = {}  # the scans that had one take part in the next cycle
        self.is_blocked = False  # unready pods block all admission

    def run(self, scans: list[QueueScan], strict_lenders: list[QueueScan]) -> Work:
        # Borrowers come last, and are looked at only then: often the owners have left them nothing to ask for.
        postponed: list[QueueScan] = []
        may_postpone, loans = len(scans) > 1 and not self._config.fair_sharing, Loans(self._config)
        for scan in scans:
            if may_postpone and scan.can_only_borrow():
                postponed.append(scan)
            else:
                self._look_for_a_chance(scan, loans)
            yield
        if not self.chances and not postponed:
            return
        entries: list[Entry] = []
        contested = len(self.chances) + len(postponed) > 1
        for scan, info in self.chances.items():
            self._add_entry(entries, scan, info, contested)
            yield
        for scan in strict_lenders:
            if scan not in self.chances and (head := scan.head()):
                self._add_entry(entries, scan, head, contested)  # it cannot start, but may keep room
                yield
        if postponed:
            yield from self._serve([entry for entry in entries if not entry.assignment.borrowing_level])
            entries = [entry for entry in entries if entry.assignment.borrowing_level]
            for scan in postponed:
                self._look_for_a_chance(scan, loans)  # they do not preempt, so loans do not matter to them
                yield
            for scan in postponed:
                if scan in self.chances:
                    self._add_entry(entries, scan, self.chances[scan], contested=len(self.chances) > 1)
                    yield
        yield from self._serve(entries)

    def _look_for_a_chance(self, scan: QueueScan, loans: Loans) -> None:
        info = scan.first_with_a_chance(loans)
        if scan.has_met_held_quota:
            self._agenda.expect_held_quota(scan.queue)
        if info:
            self.chances[scan] = info
        elif scan.covers_the_queue:
            self._agenda.found_no_chance(scan.queue)

    def _add_entry(self, entries: list[Entry], scan: QueueScan, with_a_chance: WorkloadInfo, contested: bool) -> None:
        """With no other queue to take turns with, a queue skips straight to the first Workload that has a chance."""
        info = scan.head() if contested and scan.idle_cycles_left > 0 else with_a_chance
        if info and info.eq_class:
            try:
                entries.append(self._entry(scan, info, info.eq_class))
            except Exception as error:
                self._admitter.give_up_on(info, error)

    def _entry(self, scan: QueueScan, info: WorkloadInfo, eq_class: EquivalenceClass) -> Entry:
        finder = VictimFinder(self._config)
        assigner = FlavorAssigner(info, eq_class, self._config, self._policies, finder)
        assignment = assigner.assign()
        if assigner.veto_ends:
            self._admitter.wake_at(min(assigner.veto_ends), eq_class.queue)
        if assigner.veto and eq_class.screen and not assignment.possible:
            eq_class.screen.mind_time_limits()
        # A larger one can have other victims: when it lacks more kinds of quota, or this one needed none.
        larger_may_differ = eq_class.queue.preempts and (assigner.veto or len(assignment.short) < len(assignment.usage))
        if finder.restrained or (larger_may_differ and scan.idle_cycles_left > 0):
            return Entry(scan, info, assignment, rules_out=None)
        if assigner.veto and (defer := eq_class.queue.tree.deferral) and (deferral := defer(info, eq_class)):
            return Entry(scan, info, assignment, deferral.rules_out)
        # Only a veto can depend on how long it runs.
        return Entry(scan, info, assignment, info.min_size if assigner.veto else at_any_length(info.min_size))

    def _serve(self, entries: list[Entry]) -> Work:
        if self.is_blocked:
            return
        for entry in in_order(entries, self._config):
            try:
                self._act(*self._decide(entry))
            except Exception as error:
                self._admitter.give_up_on(entry.info, error)
            if self.is_blocked:
                return
            yield

    def _decide(self, entry: Entry) -> tuple[Entry, Verdict]:
        if self._is_outdated(entry.assignment):
            entry = self._entry(entry.scan, entry.info, entry.assignment.eq_class)
        verdict = self._verdict(entry)
        if verdict is Verdict.YIELD and entry.assignment.eq_class.only_accounts is None:
            other = self._on_other_flavors(entry)
            if (other_verdict := self._verdict(other)) in (Verdict.ADMIT, Verdict.PREEMPT):
                return other, other_verdict
        return entry, verdict

    def _on_other_flavors(self, entry: Entry) -> Entry:
        """The flavor that it prefers is kept for another, but a later one may do."""
        eq_class, is_kept = entry.assignment.eq_class, partial(self._must_yield, entry.scan)
        assigner = FlavorAssigner(
            entry.info, eq_class, self._config, self._policies, VictimFinder(self._config), is_kept
        )
        return replace(entry, assignment=assigner.assign())

    def _must_yield(self, scan: QueueScan, assignment: Assignment) -> bool:
        if _takes_kept_room(assignment, self._kept_by_strict_lenders):
            return True
        # Or it would pass the one of its own queue that did yield.
        return scan.has_yielded and assignment.borrowing_level > 0 and not _reclaims(assignment)

    def _is_outdated(self, assignment: Assignment) -> bool:
        """Its victims may be gone or no longer all needed. Its nodes may be taken, while others would do."""
        if assignment.victims and self._has_preempted:
            return True
        return assignment.placement is not None and not _nodes_are_still_free(assignment)

    def _verdict(self, entry: Entry) -> Verdict:
        assignment = entry.assignment
        if assignment.mode is not Mode.FIT and not assignment.victims:
            return Verdict.CANNOT_START
        if not _fits(assignment) or self._policies.veto(entry.info, assignment):  # an earlier entry took the room
            return Verdict.RETRY_NEXT_CYCLE
        if self._must_yield(entry.scan, assignment):
            return Verdict.YIELD
        if self._kept_for_this_cycle:
            all_kept = self._kept_by_strict_lenders + self._kept_for_this_cycle
            if _takes_kept_room(assignment, all_kept):
                return Verdict.RETRY_NEXT_CYCLE
        return Verdict.PREEMPT if assignment.victims else Verdict.ADMIT

    def _act(self, entry: Entry, verdict: Verdict) -> None:
        scan, info, assignment = entry.scan, entry.info, entry.assignment
        match verdict:
            case Verdict.ADMIT:
                self.is_blocked = not self._admitter.admit(info, assignment)
            case Verdict.PREEMPT:
                self._admitter.nominate(info, assignment)
                self._has_preempted = True
            case Verdict.CANNOT_START:
                if assignment.mode is Mode.SOON:
                    self._agenda.expect_held_quota(scan.queue)
                scan.move_past(info, entry.rules_out)
                self._keep_room(assignment)
            case Verdict.YIELD:
                self._agenda.yielded(scan.queue)
                larger_must_yield_too = assignment.borrowing_level and not scan.queue.reclaims
                scan.yield_room(info, entry.rules_out if larger_must_yield_too else None)

    def _keep_room(self, assignment: Assignment) -> None:
        """A queue that could not take back what it lends keeps the room that its entry has a right to."""
        queue = assignment.eq_class.queue
        if not queue.lends_for_good or assignment.mode is Mode.NO_FIT:
            return
        kept: Usage = {}
        for account, amount in assignment.usage.items():
            limit = account.limit if assignment.borrowing_level else account.quota
            kept[account] = amount if limit is None else max(0, min(amount, limit - account.used[PLANNED]))
        (self._kept_by_strict_lenders if queue.strict else self._kept_for_this_cycle).append(kept)


def _takes_kept_room(assignment: Assignment, kept: list[Usage]) -> bool:
    """Nothing is ever kept from a queue that takes its own quota back."""
    return bool(kept) and not _reclaims(assignment) and not _fits(assignment, kept)


def _reclaims(assignment: Assignment) -> bool:
    within_own_quota = assignment.eq_class.queue.reclaims and not assignment.borrowing_level
    return within_own_quota or RECLAIM in assignment.victims.values()


def _nodes_are_still_free(assignment: Assignment) -> bool:
    with WhatIf() as what_if:
        what_if.remove_all(assignment.victims)
        return has_space(assignment.node_usage, NOW if assignment.mode is Mode.FIT else PLANNED)


def _fits(assignment: Assignment, kept: Sequence[Usage] = ()) -> bool:
    """As far as quota goes. A preemptor need not fit beside held usage, since it waits for its victims."""
    if not assignment.victims and not has_room(assignment.usage, HELD):
        return False
    if not kept and not assignment.victims:
        return has_room(assignment.usage, PLANNED)
    with WhatIf() as what_if:
        for usage in kept:
            what_if.add_usage(usage)
        for victim in assignment.victims:
            what_if.add_usage(victim.usage, sign=-1)
        return has_room(assignment.usage, PLANNED)
