"""The history for `kwota dashboard`, from wherever `kwota history` would read it."""

from typing import TYPE_CHECKING

from kwota.cli.accounting.source import HistorySource
from kwota.cli.kueuectl.session import Session
from kwota.history.questions import JobsAnswer, JobsQuestion, Readable
from kwota.history.series import SeriesAnswer, SeriesQuestion

if TYPE_CHECKING:
    from kwota.history.store.database import Database


class FoundPast:
    """It looks again for each question, so a server that is installed meanwhile is found."""

    def __init__(self, source: HistorySource, session: Session) -> None:
        self._source, self._session = source, session

    async def jobs(self, readable: Readable, question: JobsQuestion) -> JobsAnswer:
        def directly(database: "Database", now: int) -> JobsAnswer:
            from kwota.history.store.listing import list_jobs

            return list_jobs(database, readable, question, now)

        return await self._source.ask_in(self._session, "history", question, JobsAnswer, directly)

    async def series(self, readable: Readable, question: SeriesQuestion) -> SeriesAnswer:
        def directly(database: "Database", now: int) -> SeriesAnswer:
            from kwota.history.store.series import series_of

            return series_of(database, readable, question, now)

        return await self._source.ask_in(self._session, "series", question, SeriesAnswer, directly)
