"""Answers `kwota history`, `kwota usage` and `kwota simulate --history`, from the namespaces that the caller reads."""

import time
from collections.abc import Callable
from typing import TypeVar

from kwota.errors import KwotaError
from kwota.history.questions import (
    JobsAnswer,
    JobsQuestion,
    Period,
    PricedQuestion,
    Readable,
    RecordsAnswer,
    UsageAnswer,
)
from kwota.history.series import SeriesAnswer, SeriesQuestion
from kwota.history.store.listing import list_jobs, records_of
from kwota.history.store.series import series_of
from kwota.history.store.usage import usage_of
from kwota.kube.access import User
from kwota.kube.turns import Threads
from kwota.server.refusals import NOT_IN_ANY_NAMESPACE, NOT_IN_THAT_NAMESPACE, NotAllowed
from kwota.server.sources import Sources

A = TypeVar("A", JobsAnswer, UsageAnswer, RecordsAnswer, SeriesAnswer)

MOST_JOBS_LISTED = 10_000
MOST_JOBS_PLAYED = 50_000
_DIRECTLY = "For more, read its database with --database"


class PastAnswers:
    def __init__(self, sources: Sources) -> None:
        self._viewers, self._database = sources.viewers, sources.database
        self._threads = Threads(2)

    async def history(self, user: User, question: JobsQuestion) -> JobsAnswer:
        if question.limit > MOST_JOBS_LISTED:
            raise KwotaError(f"limit: kwota server lists at most {MOST_JOBS_LISTED:,} jobs. {_DIRECTLY}")
        return await self._answer(
            user, question.namespace, lambda may, now: list_jobs(self._database, may, question, now)
        )

    async def usage(self, user: User, question: PricedQuestion) -> UsageAnswer:
        def add_up(readable: Readable, now: int) -> UsageAnswer:
            return usage_of(self._database, readable, question, now, question.prices)

        return await self._answer(user, question.namespace, add_up)

    async def series(self, user: User, question: SeriesQuestion) -> SeriesAnswer:
        return await self._answer(
            user, question.namespace, lambda may, now: series_of(self._database, may, question, now)
        )

    async def records(self, user: User, period: Period) -> RecordsAnswer:
        def fetch(readable: Readable, now: int) -> RecordsAnswer:
            answer = RecordsAnswer(*records_of(self._database, readable, period, now, most=MOST_JOBS_PLAYED + 1))
            if len(answer.jobs) > MOST_JOBS_PLAYED:
                raise KwotaError(f"kwota server gives at most {MOST_JOBS_PLAYED:,} jobs of a period. {_DIRECTLY}")
            return answer

        return await self._answer(user, "", fetch)

    async def _answer(self, user: User, namespace: str, ask: Callable[[Readable, int], A]) -> A:
        """An answer that covers less than was asked for says what it covers."""
        viewer = await (self._viewers.within(user, [namespace]) if namespace else self._viewers.of(user))
        if viewer.namespaces == frozenset():
            raise NotAllowed(NOT_IN_THAT_NAMESPACE if namespace else NOT_IN_ANY_NAMESPACE)
        answer = await self._threads.run(lambda: ask(viewer.namespaces, int(time.time())))
        if viewer.namespaces is not None and not namespace:
            answer.namespaces = sorted(viewer.namespaces)
        return answer
