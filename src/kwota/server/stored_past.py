"""The server's own database, as the pages ask for it."""

import asyncio
import time

from kwota.history.questions import JobsAnswer, JobsQuestion, Readable
from kwota.history.series import SeriesAnswer, SeriesQuestion
from kwota.history.store.database import Database
from kwota.history.store.listing import list_jobs
from kwota.history.store.series import series_of


class StoredPast:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def jobs(self, readable: Readable, question: JobsQuestion) -> JobsAnswer:
        return await asyncio.to_thread(list_jobs, self._database, readable, question, int(time.time()))

    async def series(self, readable: Readable, question: SeriesQuestion) -> SeriesAnswer:
        return await asyncio.to_thread(series_of, self._database, readable, question, int(time.time()))
