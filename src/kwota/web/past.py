"""What the pages ask of the history, wherever that is kept."""

from typing import Protocol

from kwota.history.questions import JobsAnswer, JobsQuestion, Readable
from kwota.history.series import SeriesAnswer, SeriesQuestion


class PastReader(Protocol):
    """Its methods raise KwotaError if the history cannot be read."""

    async def jobs(self, readable: Readable, question: JobsQuestion) -> JobsAnswer: ...

    async def series(self, readable: Readable, question: SeriesQuestion) -> SeriesAnswer: ...
