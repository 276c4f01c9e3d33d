"""Finds a worker for each of some jobs, by playing the workers side by side. Each choice counts for the later ones."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.workload import Workload
from kwota.checks.multikueue.copies import offer_for
from kwota.checks.multikueue.soonest.contents import WorkerExtract
from kwota.checks.multikueue.soonest.played_worker import Pausing, PlayedWorker
from kwota.checks.multikueue.soonest.ranking import Prospect, StartEstimate, ranked

_HORIZON = timedelta(days=30)  # windows come round for ever
_UNKNOWN = StartEstimate(Prospect.UNKNOWN)


class WorkerQuestion(NamedTuple):
    """Which of these workers is to be asked for this Workload of the manager's?"""

    workload: Workload
    candidates: tuple[str, ...]


class SeenWorker(NamedTuple):
    """`extract` is None for one that cannot be read."""

    extract: WorkerExtract | None
    sent: int = 0  # how many of the manager's Workloads it has, or is about to get
    just_sent: Sequence[Workload] = ()  # the offers among those that the extract lacks


def as_offered(workload: Workload, config: Configuration, now: datetime) -> Workload:
    """Its offer, as a worker would store it."""
    offer = msgspec.json.decode(msgspec.json.encode(offer_for(workload, config)), type=Workload)
    return replace(offer, metadata=replace(offer.metadata, uid=workload.metadata.uid, creation_timestamp=now))


class FleetForecast:
    """Go through `run`, take the `choices`, and go through `clear`. They pause when `has_time` says no.

    If `run` is not gone through to its end, the remaining choices are made from what is known by then.
    """

    def __init__(
        self,
        questions: Sequence[WorkerQuestion],
        workers: Mapping[str, SeenWorker],
        config: Configuration,
        now: datetime,
        has_time: Callable[[], bool],
    ) -> None:
        self._workers, self._config, self._now, self._has_time = workers, config, now, has_time
        # So that none takes the room of one that would then preempt it.
        by_priority = sorted(questions, key=lambda each: -(each.workload.spec.priority or 0))
        self._open = {each.workload.key: each for each in by_priority}
        self._estimates = {key: dict.fromkeys(each.candidates, _UNKNOWN) for key, each in self._open.items()}
        self._sent = Counter({name: worker.sent for name, worker in workers.items()})
        self._offers: dict[str, Workload] = {}
        self._played: dict[str, PlayedWorker] = {}
        self._choices: dict[str, str] = {}

    def run(self) -> Pausing:
        for name, worker in self._workers.items():
            if worker.extract:
                self._played[name] = PlayedWorker(worker.extract, self._now, self._has_time)
                yield from self._played[name].load(worker.just_sent)
        for question in list(self._open.values()):
            yield from self._try_now(question)
        yield from self._play_forward()

    def choices(self) -> dict[str, str]:
        """By the Workload's key."""
        joined: Counter[str] = Counter()  # each one's line, by these choices
        for key in list(self._open):
            self._estimates[key] = {
                name: each._replace(waiting=each.waiting + joined[name]) if each.prospect is Prospect.WAITS else each
                for name, each in self._estimates[key].items()
            }
            joined[self._choose(key)] += 1
        return self._choices

    def clear(self) -> Pausing:
        for played in self._played.values():
            yield from played.clear()

    def _best(self, key: str) -> str:
        return ranked(self._estimates[key], self._sent)[0]

    def _choose(self, key: str) -> str:
        del self._open[key]
        worker = self._choices[key] = self._best(key)
        self._sent[worker] += 1
        return worker

    def _try_now(self, question: WorkerQuestion) -> Pausing:
        key = question.workload.key
        offer = self._offers[key] = as_offered(question.workload, self._config, self._now)
        estimates = self._estimates[key]
        for name in ranked(estimates, self._sent):
            if played := self._played.get(name):
                estimates[name] = yield from played.attempt(offer)
                if estimates[name] == StartEstimate(Prospect.STARTS, self._now):  # no later one can rank above it
                    break
        if estimates[self._best(key)].prospect is Prospect.STARTS:
            yield from self._played[self._choose(key)].add([offer])

    def _play_forward(self) -> Pausing:
        """Each job waits on all of its workers, until the first has given it quota."""
        lines = {
            name: {key: None for key in self._open if self._estimates[key].get(name, _UNKNOWN)[0] is Prospect.WAITS}
            for name, played in self._played.items()
            if played.is_whole
        }
        for name, line in lines.items():
            yield from self._played[name].add(self._offers[key] for key in line)
        while due := [
            (moment, self._sent[name], name)
            for name, line in lines.items()
            if line and (moment := self._played[name].next_instant()) and moment < self._now + _HORIZON
        ]:
            moment, _, name = min(due)
            played = self._played[name]
            yield from played.advance(moment)
            started = [key for key in dict.fromkeys(played.take_started()) if key in lines[name]]
            for key in started:
                self._estimates[key][name] = StartEstimate(Prospect.STARTS, moment)
                self._choose(key)
                del lines[name][key]
            for other, line in lines.items():
                if taken := [key for key in started if key in line]:
                    lines[other] = {key: None for key in line if key in self._open}
                    yield from self._played[other].remove(taken)
