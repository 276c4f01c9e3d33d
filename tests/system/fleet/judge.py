"""Holds a fleet to what docs/multikueue.md promises, by its clusters' records and by the faults that were caused."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.system.fleet.records import NEVER

SKEW = 1  # seconds by which one cluster's record may be read later than another's
RECOVERY = 8  # a manager that runs has so long to reach a worker whose link is back
CLEARING = 10  # and then so long to have the pods of a stale copy stopped


class Span(NamedTuple):
    begin: float
    end: float


def outages(cuts, restarts):
    """A restart of the manager begins no outage, but draws out one that it meets."""
    merged = []
    for span in sorted([*cuts, *restarts]):
        if merged and span.begin <= merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, span.end + RECOVERY))
        elif span in cuts:
            merged.append(Span(span.begin, span.end + RECOVERY))
    return merged


class Judge:
    """`cuts` are by worker, and `quotas` by cluster. `restarts` last from a kill until the manager is ready."""

    def __init__(self, manager, workers, quotas, cuts, restarts, lost_after):
        self._manager, self._workers, self._quotas = manager, {each.name: each for each in workers}, quotas
        self._lost = {
            name: [Span(each.begin + lost_after, each.end) for each in outages(cuts[name], restarts)]
            for name in self._workers
        }
        self._restarts, self._copies = restarts, defaultdict(list)
        for job in (job for worker in workers for job in worker.jobs.values() if job.is_sent):
            self._copies[job.name].append(job)
        self.seen = Counter()  # what shows that the run was rough enough

    def faults(self):
        manager = self._manager
        for record in (manager, *self._workers.values()):
            for what, peak in record.peak.items():
                if peak > self._quotas[record.name]:
                    yield f"over quota: {peak} CPUs were {what} on {record.name}"
            yield from (f"not finished: {key} on {record.name}" for key in record.unfinished())
            yield from (f"left over: {key} on {record.name}" for key in record.left_over())
            yield from (f"foreign, yet touched: {key} on {record.name}" for key in sorted(record.touched))
        if manager.has_had_pods:
            yield "a pod was made on the manager"
        yield from self._needless_evictions()
        for job in manager.jobs.values():
            copies = sorted(self._copies[job.name], key=lambda copy: copy.created)
            if job.completed < min((copy.completed for copy in copies), default=NEVER) - SKEW:
                yield f"complete, though no copy was: {job.name}"
            yield from self._runs_without_quota(job.name, copies)
            yield from self._second_runs(job.name, copies)

    def _window_ends(self, worker, moment):
        """None unless the worker may count as lost at that moment."""
        ends = (lost.end for lost in self._lost[worker] if lost.begin <= moment <= lost.end)
        if (end := next(ends, None)) is None:
            return None
        for restart in self._restarts:
            if restart.begin <= end + CLEARING:
                end = max(end, restart.end + RECOVERY)
        return end + CLEARING

    def _needless_evictions(self):
        for eviction in self._manager.evictions:
            stay = eviction.stay
            worker = self._workers[stay.worker] if stay else None
            if eviction.reason == "Preempted":
                self.seen["preempted on the manager"] += 1
            elif worker and self._was_preempted_on(worker, eviction):
                self.seen["preempted on a worker"] += 1
            elif worker and any(job.name == eviction.job and not job.is_sent for job in worker.jobs.values()):
                self.seen["met a namesake"] += 1
            elif worker and self._window_ends(worker.name, eviction.at):
                self.seen["moved from a lost worker"] += 1
            else:
                yield f"evicted needlessly: {eviction}"

    def _was_preempted_on(self, worker, eviction):
        """In this dispatch. The manager may choose an offer whose eviction it has yet to hear of."""
        earlier = [each.at for each in self._manager.evictions if each.job == eviction.job and each.at < eviction.at]
        return any(
            each.job == eviction.job and each.reason == "Preempted"
            for each in worker.evictions
            if max(earlier, default=0) - SKEW <= each.at <= eviction.at + SKEW
        )

    def _runs_without_quota(self, name, copies):
        """Each pod runs while the manager pays for it there, or in the window."""
        for worker in self._workers:
            stays = [stay for stay in self._manager.stays.get(name, ()) if stay.worker == worker]
            paid = [Span(stay.begin, self._window_ends(worker, stay.end) or stay.end) for stay in stays]
            here = [copy for copy in copies if copy.cluster == worker]
            if sum(bool(copy.runs) for copy in here) > len(stays):
                yield f"started more often than dispatched: {name} on {worker}"
            for run in (run for copy in here for run in copy.runs):
                if not any(span.begin - SKEW <= run.start and run.end <= span.end + SKEW for span in paid):
                    yield f"runs without the manager's quota: {name} on {worker}, {run}, {stays}"

    def _stay_of(self, copy):
        stays = [stay for stay in self._manager.stays.get(copy.name, ()) if stay.worker == copy.cluster]
        begun = [stay for stay in stays if stay.begin <= copy.created]
        return begun[-1] if begun else next(iter(stays), None)

    def _is_in_the_window(self, *copies):
        """The one that was dispatched first has been given up on a lost worker."""
        if not all(stays := list(map(self._stay_of, copies))):
            return False
        earlier = min(stays, key=lambda stay: stay.begin)
        return self._window_ends(earlier.worker, earlier.end) is not None

    def _second_runs(self, name, copies):
        started = sorted((copy for copy in copies if copy.runs), key=lambda copy: copy.runs[0].start)
        for first, second in itertools.combinations(started, 2):
            pairs = itertools.product(first.runs, second.runs)
            at_once = any(min(a.end, b.end) - max(a.start, b.start) > SKEW for a, b in pairs)
            how = "at once" if at_once else "after it succeeded"
            if not at_once and first.completed == NEVER:
                if any(run.has_succeeded for run in first.runs):
                    self.seen["evicted after its pod had ended, but before its Job had"] += 1
            elif self._is_in_the_window(first, second):
                self.seen[f"ran twice in the window, {how}"] += 1
            else:
                yield f"runs twice, {how}: {name}, {first}, {second}"
