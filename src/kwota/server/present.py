"""Answers `kwota explain` and `kwota top`, from the whole cluster and in the words that the caller may hear."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace

import structlog
from msgspec import structs

from kwota.api.cluster_state import ClusterState
from kwota.api.queues import LocalQueue
from kwota.api.unstructured import Doc, dig, metadata_of
from kwota.api.users import USER, user_of
from kwota.api.viewer import Viewer
from kwota.api.workload import Workload
from kwota.errors import KwotaError
from kwota.explain.answers import Explanation
from kwota.explain.holding import PodNews
from kwota.explain.outcomes import explain_outcomes
from kwota.explain.submissions import Outcome, Submissions, is_job, without_workload
from kwota.explain.visible import visible_loads, visible_roots, visible_standings
from kwota.jobs.kind import MALFORMED
from kwota.kube.access import User
from kwota.kube.informer import Informer
from kwota.kube.resources import WORKLOADS
from kwota.kube.turns import Threads
from kwota.manifests import outline_problems, refuse, sort_out
from kwota.server.questions import (
    MOST_JOBS_EXPLAINED,
    BranchView,
    ExplainAnswer,
    ExplainQuestion,
    TopAnswer,
    TopQuestion,
    WrittenJob,
)
from kwota.server.refusals import NOT_IN_ANY_NAMESPACE, NOT_IN_THAT_NAMESPACE, JobRefused, NotAllowed, NotStored
from kwota.server.sources import Sources
from kwota.state_reader import arrival, kinds_behind

log = structlog.get_logger()

_FORECAST_SECONDS = 4
_SWEEP_SECONDS = 1
_MOST_NAMESPACES = 50


class PresentAnswers:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._thread = Threads(1)

    async def top(self, user: User, _: TopQuestion) -> TopAnswer:
        state, _unqueued = await self._sources.cluster.look()
        with_queues = {local.metadata.namespace for local in state.of_type(LocalQueue)}
        viewer = await self._sources.viewers.within(user, (), with_queues)
        if viewer.namespaces == frozenset() and not viewer.reads_all_queues:
            raise NotAllowed(f"{NOT_IN_ANY_NAMESPACE} that has a LocalQueue")
        state = replace(state, viewer=viewer)
        return await self._thread.run(
            lambda: TopAnswer(
                list(map(BranchView.of, visible_roots(state))), visible_standings(state), visible_loads(state)
            )
        )

    async def explain(self, user: User, question: ExplainQuestion) -> ExplainAnswer:
        jobs = [*question.unqueued, *(draft.object for draft in question.drafts)]
        named = _settle_namespaces(jobs, question.namespace) or {question.namespace}
        viewer = await self._sources.viewers.within(user, named)
        if not all(map(viewer.reads, named)):
            raise NotAllowed(NOT_IN_THAT_NAMESPACE)
        if jobs:
            await self._sources.cluster.include(kinds_behind(jobs))
        state, _unqueued = await self._sources.cluster.look()
        state = await self._caught_up(state, question)
        state = replace(state, viewer=await self._widened(user, viewer, named, state))
        return ExplainAnswer(await self._thread.run(lambda: _explanations(state, question)))

    async def _caught_up(self, state: ClusterState, question: ExplainQuestion) -> ClusterState:
        """The caller has read the API server itself, and so may know of something that no watch has brought yet."""
        workloads, namespace = state.of_type(Workload), question.namespace
        own = (each.metadata for each in workloads if each.metadata.namespace == namespace)
        versions = {meta.name: int(meta.resource_version) for meta in own}
        if all(versions.get(asked.name, -1) >= asked.resource_version for asked in question.workloads):
            return state
        fresh = Informer(self._sources.client, WORKLOADS, Workload, namespace=namespace)
        await fresh.relist()
        workloads = [*(each for each in workloads if each.metadata.namespace != namespace), *fresh.objects.values()]
        others = (obj for obj in state.objects if not isinstance(obj, Workload))
        return replace(state, objects=[*others, *sorted(workloads, key=arrival)])

    async def _widened(self, user: User, viewer: Viewer, named: Collection[str], state: ClusterState) -> Viewer:
        """By their other namespaces, if those are found in time. Otherwise the jobs there only go without names."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SWEEP_SECONDS):
                with_jobs = {each.metadata.namespace for each in state.of_type(Workload)}
                wider = await self._sources.viewers.within(user, named, with_jobs)
                return wider if all(map(wider.reads, named)) else viewer
        return viewer


def _settle_namespaces(jobs: Sequence[Doc], default: str) -> set[str]:
    """Checks that these are objects, and few. Each that names no namespace is given `default`."""
    refuse([f"a job's {problem}" for job in jobs for problem in outline_problems(job)])
    for job in jobs:
        job["metadata"]["namespace"] = job["metadata"].get("namespace") or default
    namespaces = {job["metadata"]["namespace"] for job in jobs}
    replicas = (dig(job, "spec", "replicas") for job in jobs)  # each may get a Workload of its own
    count = sum(max(1, each) if isinstance(each, int | float) else 1 for each in replicas)
    if count > MOST_JOBS_EXPLAINED or len(namespaces) > _MOST_NAMESPACES:
        raise KwotaError(
            f"it explains at most {MOST_JOBS_EXPLAINED:,} jobs or replicas, in {_MOST_NAMESPACES} namespaces"
        )
    return namespaces


def _explanations(state: ClusterState, question: ExplainQuestion) -> list[Explanation]:
    try:
        if question.unqueued:
            return [without_workload(each) for each in Submissions(state).outcomes(question.unqueued)]
        if question.drafts:
            return _of_drafts(state, question.drafts)
        return _of_stored(state, question)
    except MALFORMED as error:  # no API server has checked the jobs and pods in a question
        log.warning("cannot explain", user=state.viewer.user, exc_info=True)
        raise KwotaError("a job or pod in the question is malformed") from error


def _of_stored(state: ClusterState, question: ExplainQuestion) -> list[Explanation]:
    own = {
        each.metadata.name: each for each in state.of_type(Workload) if each.metadata.namespace == question.namespace
    }
    if any(asked.name not in own for asked in question.workloads):
        raise NotStored("there is no such Workload")
    news = {
        own[asked.name].key: PodNews(asked.pods, asked.warnings)
        for asked in question.workloads
        if asked.pods is not None
    }
    return explain_outcomes(state, [own[asked.name] for asked in question.workloads], news, _FORECAST_SECONDS)


def _of_drafts(state: ClusterState, drafts: Sequence[WrittenJob]) -> list[Explanation]:
    """They are the caller's, whichever user they name."""
    problems: list[str] = []
    user = state.viewer.user
    try:
        manifests = sort_out([(draft.source, draft.object) for draft in drafts], state.config, problems)
        refuse([*problems, *(f"{each}: is not a job" for each in manifests if not is_job(each))])
        outcomes = Submissions(state).submit(manifests)
    except KwotaError as error:
        raise JobRefused(str(error)) from None
    if not all(state.viewer.reads(each.metadata.namespace) for each in outcomes if isinstance(each, Workload)):
        raise NotAllowed(NOT_IN_THAT_NAMESPACE)
    answers = explain_outcomes(state, [_as_submitted_by(user, each) for each in outcomes], {}, _FORECAST_SECONDS)
    if any(user_of(metadata_of(each.body)) not in ("", user) for each in manifests):
        for answer in answers:
            answer.notes.append(f"kwota server takes each job for your own, whichever user its {USER} names.")
    return answers


def _as_submitted_by(user: str, outcome: Outcome) -> Outcome:
    if not isinstance(outcome, Workload):
        return outcome
    meta = outcome.metadata
    return structs.replace(outcome, metadata=structs.replace(meta, annotations=meta.annotations | {USER: user}))
