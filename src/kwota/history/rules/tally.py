"""Sums up the jobs of a period. Sums of periods that follow each other can be added, which is how days are stored."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from kwota.history.rules.records import JobRecord, Mutable
from kwota.history.rules.runs import Life, life_of
from kwota.history.rules.setups import Quota, Setups

Pool = tuple[str, str, str]  # a ClusterQueue, a flavor and a resource


class Party(NamedTuple):
    """Whom a sum is put down to."""

    user_name: str
    unverified: bool
    namespace: str
    cluster_queue: str
    cohort: str


class UseSum(Mutable):
    """Amounts times seconds. What was borrowed and what was lost are parts of what was used."""

    used: float = 0
    borrowed: float = 0
    lost: float = 0


class WaitSum(Mutable):
    """Seconds in line and held within the period; and the runs that began in it, with their whole waits."""

    queued: int = 0
    held: int = 0
    starts: int = 0
    waited: int = 0
    longest: int = 0


class Curve(Mutable):
    """How many seconds one unit in a pool had been borrowed for by each time, if it was held throughout."""

    times: list[int] = []
    seconds: list[float] = []

    def between(self, start: int, end: int) -> float:
        return self._at(end) - self._at(start)

    def _at(self, moment: int) -> float:
        after = bisect_right(self.times, moment)
        if after in (0, len(self.times)):
            return self.seconds[-1] if after else 0
        part = (moment - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return self.seconds[after - 1] + part * (self.seconds[after] - self.seconds[after - 1])


class PeriodTally:
    """What a ClusterQueue holds beyond its nominal quota is borrowed, by all its jobs in proportion to their size."""

    def __init__(self, jobs: Iterable[JobRecord], setups: Setups, since: int, until: int) -> None:
        self.uses: dict[tuple[Party, str, str], UseSum] = defaultdict(UseSum)  # also by flavor and resource
        self.waits: dict[Party, WaitSum] = defaultdict(WaitSum)
        self.curves: dict[Pool, Curve] = {}  # only where something was borrowed
        self._setups, self._since, self._until = setups, since, until
        self._quotas: dict[str, list[Quota]] = defaultdict(list)
        for quota in setups.quotas(since, until):
            self._quotas[quota.cluster_queue].append(quota)
        self._quotas.pop("", None)
        self._cohorts = {name: _cohorts(quotas, since, until) for name, quotas in self._quotas.items()}
        self._held: dict[Pool, list[tuple[int, int, int, UseSum]]] = defaultdict(list)
        for job in jobs:
            life = life_of(job)
            self._add_runs(job, life)
            self._add_waits(job, life)
        for pool, held in self._held.items():
            self._add_borrowing(pool, held)

    def _parts(self, job: JobRecord, queue: str, start: int, end: int) -> Iterator[tuple[Party, int, int]]:
        """What of the interval lies in the period, split where the queue changed its cohort."""
        for opens, closes, cohort in self._cohorts.get(queue) or [(self._since, self._until, "")]:
            if start < closes and opens < end and start < end:
                party = Party(job.user.name, job.user.unverified, job.namespace, queue, cohort)
                yield party, max(start, opens), min(end, closes)

    def _add_runs(self, job: JobRecord, life: Life) -> None:
        for run in life.runs:
            for party, _, _ in self._parts(job, run.cluster_queue, run.start, run.start + 1):
                waiting, waited = self.waits[party], life.waited_before(run)
                waiting.starts += 1
                waiting.waited += waited
                waiting.longest = max(waiting.longest, waited)
            for stretch in run.stretches:
                for party, start, end in self._parts(job, run.cluster_queue, stretch.start, stretch.end):
                    for flavor, amounts in stretch.holdings.items():
                        for resource, amount in amounts.items():
                            use = self.uses[party, flavor, resource]
                            use.used += float(amount * (end - start))
                            if run.eviction:
                                use.lost += float(amount * (end - start))
                            self._held[run.cluster_queue, flavor, resource].append((start, end, amount, use))

    def _add_waits(self, job: JobRecord, life: Life) -> None:
        for wait in life.waits:
            for in_queue in self._setups.cluster_queues_of(job.namespace, wait.local_queue, wait.start, wait.end):
                for party, start, end in self._parts(job, *in_queue):
                    if wait.held:
                        self.waits[party].held += end - start
                    else:
                        self.waits[party].queued += end - start

    def _add_borrowing(self, pool: Pool, held: list[tuple[int, int, int, UseSum]]) -> None:
        usage: dict[int, int] = defaultdict(int)  # changes, by time
        for start, end, amount, _ in held:
            usage[start] += amount
            usage[end] -= amount
        # Where no quota is on record, nothing is known to be borrowed.
        nominal: dict[int, int | None] = {quota.end: None for quota in self._quotas[pool[0]]}
        nominal |= {quota.start: quota.nominal.get(pool[1:], 0) for quota in self._quotas[pool[0]]}
        curve, used, owned, seconds = Curve(), 0, None, 0.0
        reached = {}
        for start, end in pairwise(sorted(usage.keys() | nominal.keys())):
            used, owned = used + usage.get(start, 0), nominal.get(start, owned)
            if owned is not None and used > max(owned, 0):
                if curve.times[-1:] != [start]:
                    curve.times.append(start)
                    curve.seconds.append(seconds)
                seconds += (used - owned) / used * (end - start)
                curve.times.append(end)
                curve.seconds.append(seconds)
            reached[end] = seconds
        if curve.times:
            self.curves[pool] = curve
            for start, end, amount, use in held:
                use.borrowed += amount * (reached[end] - reached.get(start, 0))


def _cohorts(quotas: list[Quota], since: int, until: int) -> list[tuple[int, int, str]]:
    """A queue's cohorts, for times that cover the period. It is in none while it does not exist."""
    changes = {since: ""} | {quota.end: "" for quota in quotas} | {quota.start: quota.cohort for quota in quotas}
    return [(start, end, changes[start]) for start, end in pairwise(sorted(changes.keys() | {until}))]
