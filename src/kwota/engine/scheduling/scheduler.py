"""Hands out quota: first to those who preempted for it, then to the woken queues, cycle by cycle."""

from kwota.api.config import Configuration
from kwota.engine.model.agenda import Agenda, Cursors
from kwota.engine.model.infos import CohortTree
from kwota.engine.policy import PolicySet
from kwota.engine.queue.scan import QueueScan
from kwota.engine.scheduling.admitter import Admitter
from kwota.engine.scheduling.cycle import Cycle


class QuotaScheduler:
    """Runs cycles until the agenda calls for no more."""

    def __init__(self, config: Configuration, agenda: Agenda, policies: PolicySet, admitter: Admitter) -> None:
        self._config, self._agenda, self._policies, self._admitter = config, agenda, policies, admitter
        self._blocks_admission = bool(config.wait_for_pods_ready and config.wait_for_pods_ready.block_admission)

    def run(self) -> None:
        self._admitter.wake_unblocked_queues()
        while self._agenda.calls_for_cycles:
            self._admitter.serve_preemptors()
            for scans in self._competing_scans(self._agenda.take_cursors()):
                self._run_cycles(scans)
            if not self._agenda.calls_for_cycles:
                self._admitter.confirm()  # a Workload that starts may give its tree a new time to plan with

    def _competing_scans(self, cursors: Cursors) -> list[list[QueueScan]]:
        """Cohort trees are independent, unless one admission blocks all others or they may share nodes."""
        groups: dict[CohortTree | None, list[QueueScan]] = {}
        for queue, classes in cursors.items():
            for tell in self._policies.before_scan:
                tell(queue)
            independent = not (self._blocks_admission or queue.tree.has_topology)
            scan = QueueScan(queue, classes, fair_sharing=self._config.fair_sharing is not None)
            groups.setdefault(queue.tree if independent else None, []).append(scan)
        return list(groups.values())

    def _run_cycles(self, scans: list[QueueScan]) -> None:
        strict_lenders = [scan for scan in scans if scan.queue.is_strict_lender]
        looking_ahead = {scan.queue.tree: None for scan in scans if scan.queue.tree.looks_ahead}
        while scans:
            for tree in looking_ahead:
                for tell in self._policies.before_cycle:
                    tell(tree, self._policies)
            cycle = Cycle(self._config, self._agenda, self._policies, self._admitter)
            with_a_chance = cycle.run(scans, strict_lenders)
            if cycle.is_blocked:
                for scan in scans:
                    self._admitter.wait_for_ready_pods(scan.queue)
                return
            scans = with_a_chance
