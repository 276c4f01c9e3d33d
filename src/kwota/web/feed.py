"""The figures of each page, for one viewer."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal, NamedTuple, TypeVar

import msgspec

from kwota.api.cluster_state import ClusterState
from kwota.api.unstructured import Doc
from kwota.api.users import UserRecords
from kwota.api.viewer import Viewer
from kwota.errors import KwotaError
from kwota.explain.visible import visible_notes
from kwota.history.questions import Grouping, JobsAnswer, JobsQuestion, as_time
from kwota.history.rules.records import DAY
from kwota.history.series import SeriesQuestion, next_edge, step_for
from kwota.kube.turns import TooManyRequests
from kwota.web.live_cluster import LiveCluster
from kwota.web.my_jobs import ENDED_STATES, MOST_ENDED, RECENT, ended_jobs, own_jobs
from kwota.web.one_job import JobAddress, job_page, present_jobs
from kwota.web.overview import Overview
from kwota.web.past import PastReader
from kwota.web.scope import Scope
from kwota.web.sharing import SharedAnswers
from kwota.web.waiting import Choice

T = TypeVar("T")

_MOST_NAMESAKES = 10
_PERIODS = {"1h": 3600, "6h": 6 * 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "90d": 90 * DAY, "1y": 364 * DAY}


class ChartChoice(msgspec.Struct, frozen=True):
    period: Literal["1h", "6h", "24h", "7d", "30d", "90d", "1y"] = "7d"
    by: Grouping = "queue"
    resource: str = ""


class _Look(NamedTuple):
    state: ClusterState
    unqueued: list[Doc]
    scope: Scope
    users: UserRecords | None


class Feed:
    """With no page open it only watches. `describe` words an error for the readers, who may not be told all of it."""

    def __init__(
        self,
        cluster: LiveCluster,
        past: PastReader,
        tasks: asyncio.TaskGroup,
        describe: Callable[[KwotaError], str] = str,
    ) -> None:
        self._cluster, self._past, self._tasks, self.describe = cluster, past, tasks, describe
        self._overview: Overview | None = None
        self._of_cluster, self._of_history = SharedAnswers(), SharedAnswers()  # a slow database holds up no overview

    async def overview(self, viewer: Viewer, choice: Choice) -> object:
        def work(look: _Look) -> object:
            self._overview = self._overview or Overview(look.scope.namespace)
            return self._overview.of(look.state, choice, look.unqueued)

        return await self._from_cluster(viewer, ("overview", choice), work)

    async def job(self, viewer: Viewer, address: JobAddress) -> object:
        async def recorded(past: PastReader) -> JobsAnswer | None:
            if not (address.namespace and address.name and self._scope(viewer).covers(address.namespace)):
                return None
            question = JobsQuestion(namespace=address.namespace, name=address.name, limit=_MOST_NAMESAKES)
            newest = await past.jobs(viewer.namespaces, question)
            if address.id and all(job.id != address.id for job in newest.jobs):
                older = await past.jobs(viewer.namespaces, msgspec.structs.replace(question, id=address.id))
                if older.jobs:
                    return msgspec.structs.replace(older, jobs=[*older.jobs, *newest.jobs])
            return newest

        heading, present = await self._from_cluster(
            viewer,
            ("job", address),
            lambda look: (
                look.scope.heading(look.state.now, visible_notes(look.state)),
                present_jobs(look.state, look.unqueued, look.scope, address, look.users),
            ),
        )
        answer, lack = await self._from_history(viewer, ("job", address), recorded)
        return heading | job_page(address, present, answer) | {"noHistory": lack}

    async def mine(self, viewer: Viewer) -> object:
        own = await self._from_cluster(viewer, "mine", lambda look: own_jobs(*look))
        question = JobsQuestion(
            since=datetime.now(UTC) - RECENT,
            namespace=self._cluster.namespace,
            user=viewer.user if own.page["knowsUsers"] else "",
            states=ENDED_STATES,
            limit=MOST_ENDED,
        )
        answer, lack = await self._from_history(viewer, "mine", lambda past: past.jobs(viewer.namespaces, question))
        ended = ended_jobs(own.ended, answer.jobs if answer else [])
        return own.page | {"ended": ended, "hasGaps": bool(answer and answer.gaps), "noHistory": lack}

    async def charts(self, viewer: Viewer, choice: ChartChoice) -> object:
        now, seconds, scope = int(time.time()), _PERIODS[choice.period], self._scope(viewer)
        since = as_time(next_edge(now - seconds, step_for(seconds)))
        question = SeriesQuestion(since=since, by=choice.by, namespace=scope.namespace, resource=choice.resource)
        series, lack = await self._from_history(viewer, choice, lambda past: past.series(viewer.namespaces, question))
        return scope.heading(as_time(now), []) | {"series": series, "noHistory": lack}

    def _scope(self, viewer: Viewer) -> Scope:
        return Scope(viewer, self._cluster.namespace)

    async def _from_cluster(self, viewer: Viewer, question: Hashable, work: Callable[[_Look], T]) -> T:
        async def answer() -> T:
            state, unqueued = await self._cluster.look()
            self._cluster.watch(self._tasks)
            look = _Look(replace(state, viewer=viewer), unqueued, self._scope(viewer), await self._cluster.users(state))
            return await asyncio.to_thread(work, look)

        return await self._of_cluster.get(viewer, question, answer)

    async def _from_history(
        self, viewer: Viewer, question: Hashable, ask: Callable[[PastReader], Awaitable[T]]
    ) -> tuple[T | None, str]:
        """The answer, or else a sentence on why there is none."""
        try:
            return await self._of_history.get(viewer, question, lambda: ask(self._past)), ""
        except TooManyRequests:
            raise
        except KwotaError as error:
            return None, f"There is no history to show: {self.describe(error).rstrip('.')}."
