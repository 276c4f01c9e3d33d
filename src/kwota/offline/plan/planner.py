"""Finds the least total of one resource that meets the targets, and what there is to say about it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import msgspec

from kwota.api.cluster import Node
from kwota.api.quantity import amount_of
from kwota.api.queues import ClusterQueue, Cohort
from kwota.errors import KwotaError
from kwota.offline.plan.search import CapacitySearch
from kwota.offline.plan.targets import EACH
from kwota.offline.plan.trials import Bench, Sounding, Trial
from kwota.offline.plan.workers import Workers
from kwota.offline.wording import amount_text, counted, some_of

Progress = Callable[[float, int], None]  # trials done, and how many there will probably be

_AMPLE = 2**56
_JOBS_AROUND = 20_000  # played on each side of the answer, by default
_LEAST_AROUND, _MOST_AROUND = 2, 16
_CURVE = (0.7, 0.8, 0.9, 1.1, 1.2, 1.3)  # times the answer


class Split(msgspec.Struct, frozen=True):
    """The queues' parts and the cohorts' own add up to the total."""

    total: float
    queues: dict[str, float]
    cohorts: dict[str, float]


class CapacityPlan(msgspec.Struct, frozen=True, kw_only=True):
    """With no `total`, no capacity meets the targets: `unlimited` has the best figures, and `causes` say why."""

    resource: str
    step: float
    targets: list[str]
    total: float | None = None
    queues: dict[str, float] = {}
    cohorts: dict[str, float] = {}
    current: Split
    fewer_that_miss: list[float] = []  # the totals that were checked just below the answer
    more_that_meet: list[float] = []
    more_that_miss: list[float] = []
    trials: list[Trial] = []
    unlimited: dict[str, float] | None = None
    causes: list[str] = []
    notes: list[str] = []


class Planner:
    """`around` is how many steps on each side of the answer to check. `curve` adds totals further off."""

    def __init__(self, bench: Bench, cores: int, around: int | None, curve: bool, progress: Progress) -> None:
        self._bench, self._scaler, self._cores, self._curve = bench, bench.scaler, cores, curve
        affordable = _JOBS_AROUND // max(bench.study.job_count, 1)
        self._around = around or min(max(affordable, _LEAST_AROUND), _MOST_AROUND)
        self._progress, self._done = progress, 0
        self.answer: int | None = None  # in the engine's amounts

    def run(self) -> CapacityPlan:
        scaler = self._scaler
        ceiling, sounding = self._sound()
        self._refuse_idle_scopes(sounding.jobs_by_queue)
        plan = CapacityPlan(
            resource=scaler.resource,
            step=scaler.shown(scaler.step),
            targets=[target.text for target in self._bench.targets],
            current=self._split(scaler.current),
            notes=sounding.notes,
        )
        if not sounding.trial.meets:
            notes = [*plan.notes, *self._on_nodes(_AMPLE)]
            return msgspec.structs.replace(plan, unlimited=sounding.trial.figures, causes=sounding.causes, notes=notes)
        if not sounding.holders:  # the answer would be 0, but the cause is nearly always a column that was not read
            problem = f"nothing to plan: no job that starts requests {scaler.resource}"
            raise KwotaError("\n".join([problem, *sounding.notes]))
        search = CapacitySearch(sounding.guess, ceiling // scaler.step, self._around)
        steps, trials = self._search(search, sounding)
        self.answer = total = steps * scaler.step
        trials |= self._play_out(
            [each for each in self._to_show(total) if each not in trials or not trials[each].figures]
        )
        split, above = self._split(total), [trials[each] for each in sorted(trials) if each > total]
        return msgspec.structs.replace(
            plan,
            total=split.total,
            queues=split.queues,
            cohorts=split.cohorts,
            fewer_that_miss=sorted(scaler.shown(each * scaler.step) for each in search.below(steps)),
            more_that_meet=[trial.total for trial in above if trial.meets],
            more_that_miss=[trial.total for trial in above if not trial.meets],
            trials=[trials[each] for each in sorted(trials)],
            notes=[*plan.notes, *self._remarks(total, trials, sounding)],
        )

    def _sound(self) -> tuple[int, Sounding]:
        """A total that meets the targets, or else the ample one. Less may do better, above all if there are Nodes."""
        step = self._scaler.step
        ample, on_nodes = _AMPLE // step * step, self._node_total()
        fitting = [] if on_nodes is None else [on_nodes // step * step]
        today = (self._scaler.current + step - 1) // step * step  # rounded up to a step
        totals = list(dict.fromkeys([*fitting, ample, today]))
        with Workers(self._bench.sounding, self._cores) as workers:
            for position, total in enumerate(totals):
                self._wait(workers, total, partial(iter, totals[position:]), lambda: 2 + 2 * self._around)
                if workers.results[total].trial.meets:
                    break
            else:
                total = ample
        self._done += 1
        return total, workers.results[total]

    def _search(self, search: CapacitySearch, sounding: Sounding) -> tuple[int, dict[int, Trial]]:
        """The answer in steps, and the trials that led to it."""
        step, consulted = self._scaler.step, {}

        def known() -> dict[int, bool]:
            return {total // step: trial.meets for total, trial in workers.results.items()} | {search.ceiling: True}

        def upcoming() -> Iterator[int]:
            return (steps * step for steps in search.upcoming(known()))

        def meets(steps: int) -> bool:
            total = steps * step
            if steps == search.ceiling:
                if total < _AMPLE - step:  # the ample total stands for no limit, and is not shown
                    consulted[total] = sounding.trial
                return True
            self._wait(workers, total, upcoming, lambda: search.trials_left(known()))
            return consulted.setdefault(total, workers.results[total]).meets

        with Workers(partial(self._bench.trial, sounding.jobs_by_queue), self._cores) as workers:
            steps = search.run(meets)
        self._done += len(workers.results)
        return steps, consulted

    def _to_show(self, total: int) -> list[int]:
        """The totals whose figures are wanted, whether they miss or not."""
        step, current = self._scaler.step, self._scaler.current
        totals = [total - step] if total else []
        if self._curve:
            totals += [round(total * factor / step) * step for factor in _CURVE]
            totals += [current] if total / 4 <= current <= total * 2 else []
        return list(dict.fromkeys(totals))

    def _play_out(self, totals: Sequence[int]) -> dict[int, Trial]:
        with Workers(partial(self._bench.trial, None), self._cores) as workers:
            for total in totals:
                self._wait(workers, total, partial(iter, totals), lambda: len(totals) - len(workers.results))
        return workers.results

    def _wait(
        self,
        workers: Workers[int, Trial] | Workers[int, Sounding],
        total: int,
        wanted: Callable[[], Iterator[int]],
        left: Callable[[], int],
    ) -> None:
        while total not in workers.results:
            workers.want(wanted())
            expected = self._done + len(workers.results) + left()
            while not workers.collect():
                self._progress(min(self._done + workers.done, expected), expected)

    def _split(self, total: int) -> Split:
        owned, shown = self._scaler.by_owner(total), self._scaler.shown
        queues = {name: shown(owned[ClusterQueue.kind, name]) for name in self._bench.study.cluster_queues}
        cohorts = {name: shown(amount) for (kind, name), amount in owned.items() if kind == Cohort.kind}
        return Split(shown(total), queues, cohorts)

    def _refuse_idle_scopes(self, jobs_by_queue: Mapping[str | None, int]) -> None:
        for target in self._bench.targets:
            if target.scope not in (None, EACH) and not jobs_by_queue.get(target.scope):
                raise KwotaError(f"--target {target.text!r}: no job goes to ClusterQueue {target.scope}")

    def _remarks(self, total: int, trials: Mapping[int, Trial], sounding: Sounding) -> Iterator[str]:
        scaler, answer = self._scaler, trials[total]
        if sounding.bystanders:
            yield (
                f"The targets also count {counted(sounding.bystanders, 'job')} with no {scaler.resource}, so the "
                f"{sounding.holders:,} with some may fare worse than they say. --where can leave those out of a trace"
            )
        if not scaler.current:
            yield f"The set-up has no quota of {scaler.resource}, so the total is split evenly"
        if answer.starved:
            yield f"{counted(answer.starved, 'job')} would starve at this total. To allow none, add --target 'max<=7d'"
            yield from answer.starving
        below = (trial for each, trial in sorted(trials.items()) if each < total and each % scaler.step == 0)
        if stray := [amount_text(trial.total) for trial in below if trial.meets]:
            yield f"Further below, {some_of(stray)} met the target too: search there with a larger --around"
        yield from self._on_nodes(total)

    def _on_nodes(self, total: int) -> Iterator[str]:
        if (on_nodes := self._node_total()) is not None and on_nodes < total:
            amount = f"{amount_text(self._scaler.shown(on_nodes))} {self._scaler.resource}"
            yield f"The Nodes have only {amount}, and are not scaled. Leave them out to plan a purchase"

    def _node_total(self) -> int | None:
        nodes, resource = self._bench.study.setup.of_type(Node), self._scaler.resource
        return sum(amount_of(resource, node.status.allocatable.get(resource, 0)) for node in nodes) if nodes else None
