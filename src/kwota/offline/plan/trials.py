"""One play of the jobs at one capacity, and what is kept of it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from kwota.api.quantity import amount_of
from kwota.api.workload import Admission
from kwota.offline.plan.causes import causes_of, starving
from kwota.offline.plan.guess import SizedJob, first_guess
from kwota.offline.plan.scaling import Scaler
from kwota.offline.plan.targets import EarlyVerdict, PlanTarget
from kwota.offline.results import JobResult, Simulation, Waits
from kwota.offline.simulate.playback import Spectator
from kwota.offline.simulate.study import Study

Pulse = Callable[[float], None]  # hears now and then what share of the jobs has ended

_PULSE_EVERY = 128  # jobs
_NOT_WORTH_STOPPING = 500  # jobs


class Trial(msgspec.Struct, frozen=True):
    """Only `total` and `meets` are known of one that was stopped as soon as it was sure to miss."""

    total: float
    meets: bool
    figures: dict[str, float] | None = None  # by target
    use: float | None = None
    starved: int | None = None
    preemptions: int | None = None
    delays: dict[str, Waits | None] | None = None  # by ClusterQueue
    starving: list[str] = []


@dataclass(frozen=True)
class Sounding:
    """A trial at a capacity that ought to suffice."""

    trial: Trial
    notes: list[str]
    jobs_by_queue: Mapping[str | None, int]
    holders: int  # jobs that were admitted with some of the resource
    bystanders: int  # and with none
    guess: int = 0
    causes: list[str] = field(default_factory=list)


class _Lost(Exception):
    pass


class _Referee(Spectator):
    """Ends a trial that is lost, unless most of it is played already: its figures are then worth the rest."""

    def __init__(self, verdicts: Sequence[EarlyVerdict], job_count: int, pulse: Pulse) -> None:
        self._verdicts, self._job_count, self._pulse = verdicts, job_count, pulse
        self._ended, self._last_stop = 0, min(job_count // 2, job_count - _NOT_WORTH_STOPPING)

    def left(self, job: JobResult) -> None:
        self._ended += 1
        if self._ended % _PULSE_EVERY == 0:
            self._pulse(self._ended / self._job_count)
        for verdict in self._verdicts if self._ended <= self._last_stop else ():
            verdict.count(job)
            if verdict.is_lost:
                raise _Lost


class _Weigher(_Referee):
    def __init__(self, resource: str, job_count: int, pulse: Pulse) -> None:
        super().__init__((), job_count, pulse)
        self._resource = resource
        self.amounts: dict[int, int] = {}  # by the identity of a job's result

    def admitted(self, job: JobResult, admission: Admission) -> None:
        usages = (each.resource_usage.get(self._resource, 0) for each in admission.pod_set_assignments)
        self.amounts[id(job)] = sum(amount_of(self._resource, usage) for usage in usages)


@dataclass(frozen=True)
class Bench:
    """Totals are the engine's amounts."""

    study: Study
    scaler: Scaler
    targets: Sequence[PlanTarget]

    def trial(self, jobs_by_queue: Mapping[str | None, int] | None, total: int, pulse: Pulse) -> Trial:
        """Given the number of jobs in each queue, it may stop early."""
        verdicts = [EarlyVerdict(target, jobs_by_queue) for target in self.targets] if jobs_by_queue else []
        setup = self.study.with_objects(self.scaler.manifests(total))
        try:
            return self._judged(total, self.study.play(setup, _Referee(verdicts, self.study.job_count, pulse)))
        except _Lost:
            return Trial(self.scaler.shown(total), meets=False)

    def sounding(self, total: int, pulse: Pulse) -> Sounding:
        setup = self.study.with_objects(self.scaler.manifests(total))
        weigher = _Weigher(self.scaler.resource, self.study.job_count, pulse)
        result = self.study.play(setup, weigher)
        trial, counts = self._judged(total, result), Counter(job.cluster_queue for job in result.jobs)
        holders = sum(amount > 0 for amount in weigher.amounts.values())
        bystanders = len(weigher.amounts) - holders
        if not trial.meets:
            causes = causes_of(result, self.targets, lambda spectator: self.study.play(setup, spectator))
            return Sounding(trial, result.notes, counts, holders, bystanders, causes=causes)
        jobs = [SizedJob(job, weigher.amounts.get(id(job), 0)) for job in result.jobs]
        guess = first_guess(jobs, setup, self.scaler, self.targets, total // self.scaler.step)
        return Sounding(trial, result.notes, counts, holders, bystanders, guess)

    def _judged(self, total: int, result: Simulation) -> Trial:
        figures = {target.text: target.value(result.jobs) for target in self.targets}
        shown, resource = self.scaler.shown(total), self.scaler.resource
        used = sum(
            queue.resources[resource].used_hours for queue in result.queues.values() if resource in queue.resources
        )
        owned = shown * (result.end - result.start) / 3600
        return Trial(
            total=shown,
            meets=all(target.allows(figures[target.text]) for target in self.targets),
            figures=figures,
            use=used / owned if owned else None,
            starved=sum(job.starves for job in result.jobs),
            preemptions=sum(queue.preemptions for queue in result.queues.values()),
            delays={name: queue.delay for name, queue in result.queues.items()},
            starving=starving(result.jobs),
        )
