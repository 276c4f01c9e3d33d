"""Runs the forecasts of Kwota's own dispatcher: one at a time, each for all the jobs that have come meanwhile."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice

import structlog

from kwota.api.workload import Workload
from kwota.checks.multikueue.facts import FleetFacts, WorkerAdvice
from kwota.checks.multikueue.kinds import job_of_workload
from kwota.checks.multikueue.soonest.forecast import FleetForecast, SeenWorker, WorkerQuestion, as_offered
from kwota.controller.fleet.connection import WorkerConnection
from kwota.jobs.framework.stored import JobKey
from kwota.kube.pacing import paced, time_slice

_MOST_JOBS = 200  # in one forecast
_MOST_SECONDS = 2  # of work on one
_ADVICE_SECONDS = 30  # by then the offer has been made, or the job asks again

log = structlog.get_logger()


class Forecasts:
    """Each is followed by a rest as long as its work, so they never take more than half of the event loop."""

    def __init__(
        self, facts: FleetFacts, connections: Mapping[str, WorkerConnection], mark: Callable[[Iterable[JobKey]], None]
    ) -> None:
        self._facts, self._connections, self._mark = facts, connections, mark
        self._questions: dict[str, WorkerQuestion] = {}
        self._asked = asyncio.Event()
        self._on_their_way: dict[str, dict[str, Workload]] = {}  # offers, by worker and key
        self._slice, self._spent = time_slice(), 0.0

    def ask(self, question: WorkerQuestion) -> None:
        """The job is marked once the facts have its advice."""
        self._questions[question.workload.key] = question
        self._asked.set()

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            taken = [self._questions.pop(key) for key in list(islice(self._questions, _MOST_JOBS))]
            if not self._questions:
                self._asked.clear()
            self._spent = 0
            if questions := [each for each in taken if self._is_open(each)]:
                try:
                    await self._answer(questions)
                except Exception:  # they ask again when they are next looked at
                    log.exception("cannot choose workers", jobs=len(questions))
            await asyncio.sleep(self._spent)

    def _is_open(self, question: WorkerQuestion) -> bool:
        """A job asks whenever it is looked at, and so also while its forecast runs."""
        workload = question.workload
        stored, advice = self._facts.workloads.get(workload.key), self._facts.advice.get(workload.key)
        return stored is workload and not (advice and advice.is_for(workload, question.candidates))

    async def _answer(self, questions: list[WorkerQuestion]) -> None:
        now, config = datetime.now(UTC), self._facts.config
        jobs = {each.workload.key: each.workload for each in questions}
        names = dict.fromkeys(name for each in questions for name in each.candidates)
        workers = {name: self._seen(name, jobs) async for name in paced(names)}
        forecast = FleetForecast(questions, workers, config, now, lambda: self._slice())
        if not await self._work(forecast.run(), _MOST_SECONDS):
            log.warning("forecast cut short", jobs=len(questions), workers=len(workers))
        advised = {}
        async for key, worker in paced(forecast.choices().items()):
            advised[key] = self._facts.advice[key] = WorkerAdvice.of(jobs[key], worker)
            self._on_their_way.setdefault(worker, {})[key] = as_offered(jobs[key], config, now)
            self._mark([job_of_workload(jobs[key])])
        asyncio.get_running_loop().call_later(_ADVICE_SECONDS, self._forget, advised)
        await self._work(forecast.clear(), _MOST_SECONDS)

    def _seen(self, name: str, jobs: Mapping[str, Workload]) -> SeenWorker:
        connection = self._connections.get(name)
        if connection is None or connection.lookout is None:
            return SeenWorker(None)
        extract = connection.lookout.extract(jobs.values())
        there = connection.lookout.workloads if extract else connection.offers
        coming = self._on_their_way[name] = {
            key: offer
            for key, offer in self._on_their_way.get(name, {}).items()
            if key not in there and key not in jobs and key in self._facts.under_way
        }
        if extract:  # an offer of an earlier dispatch may still be there
            extract = extract._replace(workloads=[each for each in extract.workloads if each.key not in jobs])
        return SeenWorker(extract, len(connection.offers) + len(coming), list(coming.values()))

    def _forget(self, advised: Mapping[str, WorkerAdvice]) -> None:
        for key, advice in advised.items():
            if self._facts.advice.get(key) is advice:
                del self._facts.advice[key]
            self._on_their_way[advice.worker].pop(key, None)

    async def _work(self, work: Iterator[None], seconds: float) -> bool:
        """Whether it came to its end. The choices are made in any case, so that no job is left without a worker."""
        limit, has_ended = self._spent + seconds, False
        while not has_ended and self._spent < limit:
            await asyncio.sleep(0)
            began, self._slice = time.perf_counter(), time_slice()
            try:
                has_ended = next(work, True) is True
            except Exception:  # what a worker holds must not stop the manager
                log.exception("forecast failed")
                return False
            self._spent += time.perf_counter() - began
        return has_ended
