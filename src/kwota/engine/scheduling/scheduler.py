"""Hands out quota: first to those who preempted for it, then to the woken queues, cycle by cycle."""

from kwota.api.config import Configuration
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.infos import CohortTree
from kwota.engine.policy import PolicySet
from kwota.engine.queue.scan import QueueScan
from kwota.engine.scheduling.admitter import Admitter
from kwota.engine.scheduling.cycle import Cycle
from kwota.engine.work import Work


class QuotaScheduler:
    """Runs cycles until the agenda calls for no more."""

    def __init__(self, config: Configuration, agenda: Agenda, policies: PolicySet, admitter: Admitter) -> None:
        self._config, self._agenda, self._policies, self._admitter = config, agenda, policies, admitter
        self._blocks_admission = bool(config.wait_for_pods_ready and config.wait_for_pods_ready.block_admission)
        self.scans = 0  # so far

    def run(self) -> Work:
        while self._agenda.calls_for_cycles:
            if self._admitter.has_preemptors:
                yield from self._admitter.serve_preemptors()
            # Cohort trees are independent, unless one admission blocks all others or they may share nodes.
            competing: dict[CohortTree | None, list[QueueScan]] = {}
            for queue, cursors in self._agenda.take_cursors():
                for tell in self._policies.before_scan:
                    tell(queue)
                independent = not (self._blocks_admission or queue.tree.has_topology)
                competing.setdefault(queue.tree if independent else None, []).append(QueueScan(queue, cursors))
                yield
            for scans in competing.values():
                self.scans += len(scans)
                yield from self._run_cycles(scans)
            if not self._agenda.calls_for_cycles:
                yield from self._admitter.confirm()  # a Workload that starts may give its tree a new time to plan with

    def _run_cycles(self, scans: list[QueueScan]) -> Work:
        strict_lenders = [scan for scan in scans if scan.queue.is_strict_lender]
        looking_ahead = {scan.queue.tree: None for scan in scans if scan.queue.tree.looks_ahead}
        while scans:
            for tree in looking_ahead:
                for tell in self._policies.before_cycle:
                    yield from tell(tree, self._policies)
            cycle = Cycle(self._config, self._agenda, self._policies, self._admitter)
            yield from cycle.run(scans, strict_lenders)
            if cycle.is_blocked:
                for scan in scans:
                    self._admitter.wait_for_ready_pods(scan.queue)
                return
            scans = list(cycle.chances)
