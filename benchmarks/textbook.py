"""A textbook simulation of one pool of CPUs under a limit, a daily budget and dependencies. It uses nothing of Kwota's.

At each instant jobs end, then arrive, then start. All times are whole seconds, and second 0 begins a day.
"""

import heapq
from collections import Counter, deque
from dataclasses import dataclass
from math import inf

DAY = 86_400


@dataclass(frozen=True)
class Job:
    name: str
    user: str
    submit: int
    duration: int
    cpus: int
    time_limit: int | None = None  # it fails if it is stopped there
    after: tuple[str, ...] = ()

    @property
    def fails(self) -> bool:
        return self.time_limit is not None and self.time_limit < self.duration


@dataclass(frozen=True)
class Rules:
    cpus: int
    in_order: bool  # nobody passes a job that lacks nothing but CPUs
    cpus_per_user: float = inf
    jobs_per_user: float = inf
    daily_hours_per_user: float = inf


def starts(jobs: list[Job], rules: Rules) -> dict[str, int]:
    """When each job starts, of those that ever do. `jobs` are in order of arrival."""
    pool = _Pool(rules)
    coming = deque(_without_the_doomed(jobs, rules))
    while coming or pool.running or pool.waiting:
        midnight = (pool.now // DAY + 1) * DAY
        pool.move_to(min(midnight, coming[0].submit if coming else inf, pool.running[0][0] if pool.running else inf))
        pool.end_jobs()
        while coming and coming[0].submit == pool.now:
            pool.waiting.append(coming.popleft())
        pool.start_jobs()
    return pool.started


def _without_the_doomed(jobs: list[Job], rules: Rules) -> list[Job]:
    """A job that can never start blocks nobody. It is over its limit, in a cycle, or after one that never succeeds."""
    will_start: set[str] = set()
    will_succeed: set[str] = set()
    left = [job for job in jobs if job.cpus <= rules.cpus_per_user]
    while ready := [job for job in left if will_succeed.issuperset(job.after)]:
        will_start.update(job.name for job in ready)
        will_succeed.update(job.name for job in ready if not job.fails)
        left = [job for job in left if job.name not in will_start]
    return [job for job in jobs if job.name in will_start]


class _Pool:
    def __init__(self, rules: Rules) -> None:
        self.rules, self.now = rules, 0
        self.waiting: list[Job] = []
        self.running: list[tuple[int, str, Job]] = []  # a heap, by end
        self.started: dict[str, int] = {}
        self.succeeded: set[str] = set()
        self.spent: Counter[str] = Counter()  # CPU-seconds today, by user

    def move_to(self, now: int) -> None:
        """No later than the next midnight."""
        for _, _, job in self.running:
            self.spent[job.user] += job.cpus * (now - self.now)
        if now // DAY > self.now // DAY:
            self.spent.clear()
        self.now = now

    def end_jobs(self) -> None:
        while self.running and self.running[0][0] == self.now:
            _, _, job = heapq.heappop(self.running)
            if not job.fails:
                self.succeeded.add(job.name)

    def start_jobs(self) -> None:
        free = self.rules.cpus - sum(job.cpus for _, _, job in self.running)
        for job in self.waiting:
            if self._is_held(job):
                continue
            if job.cpus <= free:
                free -= job.cpus
                self.started[job.name] = self.now
                end = self.now + (job.time_limit if job.fails else job.duration)
                heapq.heappush(self.running, (end, job.name, job))
            elif self.rules.in_order:
                break
        self.waiting = [job for job in self.waiting if job.name not in self.started]

    def _is_held(self, job: Job) -> bool:
        if self.spent[job.user] >= self.rules.daily_hours_per_user * 3600 or not self.succeeded.issuperset(job.after):
            return True
        own = [other.cpus for _, _, other in self.running if other.user == job.user]
        return len(own) >= self.rules.jobs_per_user or sum(own) + job.cpus > self.rules.cpus_per_user
