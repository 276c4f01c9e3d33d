"""Where to begin the search: a sketch of the queues, far quicker than a trial. It decides nothing."""

import heapq
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kwota.api.queues import ClusterQueue, Cohort
from kwota.offline.plan.scaling import Scaler
from kwota.offline.plan.targets import PlanTarget
from kwota.offline.results import JobResult
from kwota.offline.setup import Setup
from kwota.offline.simulate.figures import slowdown_of

_Owner = tuple[str, str]  # a kind and a name


class SizedJob(NamedTuple):
    """A job as it fared with ample quota, and how much of the resource it held."""

    result: JobResult
    amount: int


def first_guess(
    jobs: Sequence[SizedJob], setup: Setup, scaler: Scaler, targets: Sequence[PlanTarget], most: int
) -> int:
    """The steps that suffice if each cohort tree is one pool, which starts its jobs in order."""
    roots = _roots(setup)

    def suffices(steps: int) -> bool:
        capacities: Counter[_Owner | None] = Counter()
        for owner, amount in scaler.by_owner(steps * scaler.step).items():
            capacities[roots.get(owner)] += amount
        pools: defaultdict[_Owner | None, _Pool] = defaultdict(_Pool)
        results = []
        for job in jobs:
            root = roots.get((ClusterQueue.kind, job.result.cluster_queue or ""))
            results.append(pools[root].start(job, capacities[root]))
        return all(target.allows(target.value(results)) for target in targets)

    enough = 1
    while enough < most and not suffices(enough):
        enough *= 4
    return min(most, bisect_left(range(enough), True, lo=enough // 4, key=suffices))


class _Pool:
    def __init__(self) -> None:
        self._now, self._held = 0.0, 0
        self._running: list[tuple[float, int]] = []

    def start(self, job: SizedJob, capacity: int) -> JobResult:
        result = job.result
        if not job.amount or result.starves:
            return result
        if job.amount > capacity:
            return replace(result, delay=math.inf, slowdown=math.inf)
        now = max(self._now, result.submitted)
        while self._held + job.amount > capacity:
            end, amount = heapq.heappop(self._running)
            now, self._held = max(now, end), self._held - amount
        work = math.inf if result.ended is None else result.ended - result.submitted - result.delay
        heapq.heappush(self._running, (now + work, job.amount))
        self._now, self._held = now, self._held + job.amount
        delay = max(now - result.submitted, result.delay)
        return replace(result, delay=delay, slowdown=slowdown_of(delay, work))


def _roots(setup: Setup) -> Mapping[_Owner, _Owner]:
    parents = {(each.kind, each.key): each.spec.cohort_name for each in setup.of_type(ClusterQueue)}
    parents |= {(each.kind, each.key): each.spec.parent_name for each in setup.of_type(Cohort)}

    def root_of(owner: _Owner) -> _Owner:
        seen = set()
        while parents.get(owner) and owner not in seen:  # cohorts may form a cycle
            seen.add(owner)
            owner = Cohort.kind, parents[owner]
        return owner

    return {owner: root_of(owner) for owner in parents}
