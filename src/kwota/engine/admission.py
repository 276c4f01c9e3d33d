"""Hands out quota: first to those who preempted for it, then to the heads of the queues in turn."""

from __future__ import annotations

from kwota.engine.grants import Grants
from kwota.engine.index import Order
from kwota.engine.lanes import Lane
from kwota.engine.planner import Planner
from kwota.engine.queues import Queue, Tree
from kwota.engine.rounds import Round
from kwota.engine.scan import Scan
from kwota.engine.workloads import Workloads


class Admitter:
    def __init__(self, workloads: Workloads) -> None:
        self.config, self.agenda, self.clock = workloads.config, workloads.agenda, workloads.clock
        self.books = workloads.books
        self.grants = Grants(workloads)

    def run(self) -> None:
        agenda, grants = self.agenda, self.grants
        if grants.stalled and not self.books.unready:
            agenda.freed.update(grants.stalled)
            grants.stalled.clear()
        while agenda.calls_for_turns:
            grants.restore_claims()
            grants.honour_claims()
            for scans in self._contests(self._woken_lanes()):
                self._take_turns(scans)
            if not agenda.calls_for_turns:
                grants.confirm()  # a workload that starts may give its tree a new time to plan with

    def _woken_lanes(self) -> dict[Queue, dict[Lane, Order]]:
        """Where the agenda gives cause to look, and from which place in each lane."""
        agenda = self.agenda
        cursors: dict[Queue, dict[Lane, Order]] = {}
        for lane, order in agenda.arrivals.items():
            cursors.setdefault(lane.queue, {})[lane] = order
        trees = {queue.tree: None for queue in (*cursors, *agenda.freed, *agenda.borrowed)}
        freed, borrowed = {queue.tree for queue in agenda.freed}, {queue.tree for queue in agenda.borrowed}
        agenda.arrivals, agenda.freed, agenda.borrowed = {}, {}, {}
        for tree in trees:
            woken = tree.keepers
            if tree in freed or tree.holding or tree.plans:
                woken, tree.holding = tree.queues, False
            elif tree in borrowed:
                woken = woken + tree.reclaimers
            for queue in woken:
                if queue.lanes:
                    cursors[queue] = dict.fromkeys(queue.lanes.values(), ())
        return cursors

    def _contests(self, cursors: dict[Queue, dict[Lane, Order]]) -> list[list[Scan]]:
        """Trees are independent, unless one admission blocks all others or they may share nodes."""
        rules = self.config.wait_for_pods_ready
        contests: dict[Tree | None, list[Scan]] = {}
        for queue, lanes in cursors.items():
            for local in queue.locals.values() if queue.by_usage else ():
                local.catch_up(self.clock.now)
            scan = Scan(queue, lanes, self.config.fair_sharing is not None)
            shared = queue.tree.places or (rules and rules.block_admission)
            contests.setdefault(None if shared else queue.tree, []).append(scan)
        return list(contests.values())

    def _plan(self, tree: Tree) -> None:
        if tree.plans:
            before = [reservation.record for reservation in tree.reservations]
            Planner(tree, self.config, self.clock.now).plan()
            self.agenda.unexplained.update(dict.fromkeys([*before, *(r.record for r in tree.reservations)]))

    def _take_turns(self, scans: list[Scan]) -> None:
        keepers = [scan for scan in scans if scan.queue.strict and scan.queue.keeps_room]
        trees = {scan.queue.tree: None for scan in scans}
        while scans:
            for tree in trees:
                self._plan(tree)
            one_round = Round(self.grants)
            following = one_round.play(scans, keepers)
            if one_round.blocked:
                self.grants.stalled.update((scan.queue, None) for scan in scans)
                return
            scans = following
