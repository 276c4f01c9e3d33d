"""From what the user typed to explanations: finds the job, and reads what is needed beside the engine's objects.

Where something is hidden from the user, the server is asked first. It cannot go by a Configuration that they give.
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.config import Configuration
from kwota.api.names import suggestion
from kwota.api.slices import name_on_pods, named_by_pod, replaces, was_replaced
from kwota.api.status import Phase, phase_of
from kwota.api.unstructured import Doc, dig, metadata_of
from kwota.api.workload import FINISHED, PODS_READY, Workload
from kwota.cli.everyday.progress import JobState, name_of, progress_of, tasks_of
from kwota.cli.explain.remote import about_drafts, about_unqueued, about_workloads
from kwota.cli.explain.submitter import with_users
from kwota.cli.kueuectl.session import Session
from kwota.errors import KwotaError
from kwota.explain.answers import Explanation
from kwota.explain.holding import PodNews
from kwota.explain.outcomes import explain_outcomes
from kwota.explain.phrases import job_name
from kwota.explain.submissions import Outcome, Submissions, is_job, without_workload
from kwota.jobs.catalogue import KINDS, MAX_OWNER_DEPTH
from kwota.jobs.framework.job import named_by
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.serving import DEPLOYMENT
from kwota.kube.errors import Forbidden, NotFound
from kwota.kube.resources import PODS, Resource
from kwota.manifests import read_manifests, refuse, sort_out
from kwota.offline.wording import some_of
from kwota.state_reader import StateReader, kinds_behind

_EVENTS = Resource("v1", "Event", "events")
_FORECAST_SECONDS = 20
_WORKLOAD_WORDS = ("workload", "workloads", "wl", "kwl")
_SHORT_WORDS = {"po": "pod", "deploy": "deployment", "sts": "statefulset", "lws": "leaderworkerset"}


async def explain_files(session: Session, files: Sequence[str], config: Configuration | None) -> list[Explanation]:
    problems: list[str] = []
    written = read_manifests(files, problems)
    for _, doc in written:
        doc["metadata"]["namespace"] = doc["metadata"].get("namespace") or session.namespace
    manifests = sort_out(written, config or Configuration(), problems)
    refuse(problems)
    if not (jobs := [each for each in manifests if is_job(each)]):
        raise KwotaError(f"{some_of(files)}: there is no job to explain")
    namespaces = [dig(job.body, "metadata", "namespace", default=session.namespace) for job in jobs]
    reader = StateReader(session.client, namespaces, config)
    state = await reader.look(kinds_behind([job.body for job in jobs]))
    others = [f"{each.kind} {each.key}" for each in manifests if not is_job(each)]
    notes = [f"Only jobs count, so this is left out: {some_of(others)}."] if others else []
    if config is None and state.hidden and (told := await about_drafts(session, jobs, notes)):
        return told
    state = await reader.with_own_standings(_noted(state, notes))
    outcomes = await with_users(session.client, state, Submissions(state).submit(jobs))
    notes = []
    news = await _news_of(session, outcomes, notes)
    return explain_outcomes(_noted(state, notes), outcomes, news, _FORECAST_SECONDS)


async def explain_job(session: Session, typed: str, config: Configuration | None) -> list[Explanation]:
    word, _, name = typed.rpartition("/")
    if not name:
        raise KwotaError(f"{typed!r} is neither NAME nor KIND/NAME")
    kinds = _kinds_called(word)
    reader = StateReader(session.client, [session.namespace], config)
    state = await reader.look()
    finder = _Finder(session, state)
    found = finder.workloads(name, kinds, by_own_name=not (word and kinds))
    if not found and not word:
        with contextlib.suppress(Forbidden):
            if tasks := await tasks_of(session, name):
                return await _explain_array(session, name, tasks, config)
    notes: list[str] = []
    if not found:
        found, docs = await finder.through_objects(name, kinds)
        if not found:
            state = await reader.look(kinds_behind(docs))
            if config is None and state.hidden and (told := await about_unqueued(session, docs, notes)):
                return told
            return [without_workload(each) for each in Submissions(_noted(state, notes)).outcomes(docs)]
    news = await _news_of(session, found, notes)
    if config is None and state.hidden and (told := await about_workloads(session, found, news, notes)):
        return told
    return explain_outcomes(await reader.with_own_standings(_noted(state, notes)), found, news, _FORECAST_SECONDS)


async def _explain_array(
    session: Session, name: str, tasks: Sequence[Doc], config: Configuration | None
) -> list[Explanation]:
    """By its first task that waits, or else runs, or else has failed."""
    by_state = defaultdict(list)
    for task in tasks:
        by_state[progress_of(task, None).state].append(task)
    telling = by_state.get(JobState.WAITING) or by_state.get(JobState.RUNNING) or by_state.get(JobState.FAILED) or tasks
    answers = await explain_job(session, f"job/{name_of(telling[0])}", config)
    tally = ", ".join(f"{len(by_state[state]):,} {state.name.lower()}" for state in JobState if state in by_state)
    for answer in answers:
        answer.notes = [*answer.notes, f"This is one task of the array {name}: {tally}."]
    return answers


def _kinds_called(word: str) -> list[Kind]:
    """Every kind for no word, and none for a word for Workload. Like kubectl, it takes job.batch for job."""
    word = word.lower().partition(".")[0]
    word = _SHORT_WORDS.get(word, word)
    kinds = [kind for kind in KINDS if word in ("", kind.kind.lower(), kind.plural)]
    if not kinds and word not in _WORKLOAD_WORDS:
        known = ", ".join([*(kind.kind.lower() for kind in KINDS), "workload"])
        raise KwotaError(f"{word!r} is not a kind of job: use {known}. A namespace goes after -n")
    return kinds


def _noted(state: ClusterState, notes: Sequence[str]) -> ClusterState:
    return replace(state, notes=[*state.notes, *notes])


async def _news_of(session: Session, outcomes: Sequence[Outcome], notes: list[str]) -> dict[str, PodNews]:
    try:
        return await _pod_news(
            session, [each for each in outcomes if isinstance(each, Workload) and _may_be_starting(each)]
        )
    except Forbidden:
        notes.append("You may not list its pods, so their state is left out.")
        return {}


def _may_be_starting(workload: Workload) -> bool:
    """One without an owner, or on a worker, has no pods that we could know."""
    admitted = phase_of(workload) is Phase.ADMITTED and not workload.status.cluster_name
    return admitted and not workload.holds(PODS_READY) and bool(workload.metadata.owner_references)


async def _pod_news(session: Session, workloads: Sequence[Workload]) -> dict[str, PodNews]:
    news, pods = {}, {}
    for workload in workloads:
        meta = workload.metadata
        there = replace(session, namespace=meta.namespace)
        if meta.namespace not in pods:
            pods[meta.namespace] = await there.list(PODS)
        owners = {owner.uid for owner in meta.owner_references}
        own = [pod for pod in pods[meta.namespace] if _belongs(pod, name_on_pods(workload), owners)]
        events = []
        with contextlib.suppress(Forbidden):
            about = f"involvedObject.uid={meta.owner_references[0].uid},type=Warning"
            events = await there.list(_EVENTS, fields=about)
        events.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
        news[workload.key] = PodNews(own, [event.get("message", "") for event in events])
    return news


def _belongs(pod: Doc, workload: str, owners: set[str]) -> bool:
    """Pods that Kueue started may lack the annotation."""
    meta = metadata_of(pod)
    owned = not owners.isdisjoint([meta.uid, *(owner.uid for owner in meta.owner_references)])
    return (owned or named_by_pod(meta) == workload) and not meta.deletion_timestamp


class _Finder:
    def __init__(self, session: Session, state: ClusterState) -> None:
        self._session = session
        self._workloads = [each for each in state.of_type(Workload) if each.metadata.namespace == session.namespace]

    def workloads(self, name: str, kinds: Sequence[Kind], *, by_own_name: bool) -> list[Workload]:
        """Of a job that was submitted again under one name, the newest. An elastic job may have two slices."""
        by_kind = {
            owner.kind.lower(): workload
            for workload in self._workloads
            if not was_replaced(workload)
            for owner in workload.metadata.owner_references
            if owner.name == name and (kinds == KINDS or any(kind.is_target_of(owner) for kind in kinds))
        }
        if by_own_name and (named := next((each for each in self._workloads if each.metadata.name == name), None)):
            by_kind["workload"] = named
        if len({each.key for each in by_kind.values()}) > 1:
            raise KwotaError(f"{name} is ambiguous: say {' or '.join(f'{kind}/{name}' for kind in by_kind)}")
        found = [part for workload in list(by_kind.values())[:1] for part in self._with_siblings(workload, name)]
        return found if "workload" in by_kind else [each for one in found for each in self._with_other_slice(one)]

    def _with_other_slice(self, workload: Workload) -> list[Workload]:
        unfinished = [each for each in self._workloads if not each.holds(FINISHED)]
        before = [each for each in unfinished if replaces(workload, each)]
        return [*before, workload, *(each for each in unfinished if replaces(each, workload))]

    def _with_siblings(self, workload: Workload, name: str) -> list[Workload]:
        """If `name` is a LeaderWorkerSet's, the Workloads of all its groups."""
        meta = workload.metadata
        if keys.COMPONENT_INDEX not in meta.annotations or meta.annotations.get(keys.OWNER_NAME) != name:
            return [workload]
        uid = meta.labels.get(keys.JOB_UID)
        return [each for each in self._workloads if each.metadata.labels.get(keys.JOB_UID) == uid]

    async def through_objects(self, name: str, kinds: Sequence[Kind]) -> tuple[list[Workload], list[Doc]]:
        """The Workloads of the job that this object is a part of or has pods of, or else the objects without one."""
        doc = await self._get(name, kinds)
        pods = []
        if doc is None and POD in kinds:
            pods = await self._pods_of_group(name)
        elif doc and doc["kind"] == DEPLOYMENT.kind:
            labels = dig(doc, "spec", "selector", "matchLabels", default={})
            pods = await self._session.list(PODS, ",".join(f"{key}={value}" for key, value in labels.items()))
        elif doc and doc["kind"] == POD.kind and (group := named_by(metadata_of(doc), keys.GROUP_NAME)):
            pods = await self._pods_of_group(group)
        if doc is None and not pods:
            known = [job_name(each).partition("/")[2] for each in self._workloads]
            raise KwotaError(
                f"no job or Workload {name} in namespace {self._session.namespace}{suggestion(name, known)}"
            )
        docs = pods or [doc] if doc else pods
        uids = {each["metadata"]["uid"] for each in docs}
        for _ in range(MAX_OWNER_DEPTH):
            found = [each for each in self._workloads if any(o.uid in uids for o in each.metadata.owner_references)]
            owner = metadata_of(doc).controller if doc and not pods else None
            if found or owner is None:
                return found, docs
            uids = {owner.uid}
            if doc := await self._get(owner.name, [kind for kind in KINDS if kind.is_target_of(owner)]):
                docs = [doc]
        return [], docs

    async def _get(self, name: str, kinds: Sequence[Kind]) -> Doc | None:
        for kind in kinds:
            try:
                return await self._session.get(Resource.of(kind), name)
            except NotFound:
                continue
            except Forbidden:
                if len(kinds) == 1:
                    raise
        return None

    async def _pods_of_group(self, group: str) -> list[Doc]:
        try:
            return [
                pod for pod in await self._session.list(PODS) if named_by(metadata_of(pod), keys.GROUP_NAME) == group
            ]
        except Forbidden:
            return []
