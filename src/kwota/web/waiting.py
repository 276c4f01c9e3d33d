"""The dashboard's waiting jobs: how many there are, and the causes of those that the reader has chosen."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.cohort_tree import Branch
from kwota.api.queues import LocalQueue
from kwota.api.status import Phase, holds_quota, phase_of
from kwota.api.unstructured import Doc, metadata_of, put
from kwota.api.workload import PODS_READY, Workload
from kwota.errors import KwotaError
from kwota.explain.answers import Cause, Explanation
from kwota.explain.inquiry import Inquiry
from kwota.explain.phrases import job_name, sentence
from kwota.explain.submissions import Submissions, without_workload
from kwota.history.rules.lives import job_id
from kwota.jobs.framework.job import named_by
from kwota.jobs.kinds.leaderworkerset import LEADER_WORKER_SET
from kwota.jobs.kinds.pod import POD

MOST_JOBS = 200
_MOST_JUDGED = 2_000  # to tell of more whether they are stuck would slow every refresh
_FORECAST_SECONDS = 2
_NEVER_QUEUED = ("NoWorkload", "NotQueued")


class Choice(NamedTuple):
    """Which jobs a page lists. `search` is in lower case."""

    queue: str = ""
    search: str = ""
    only_stuck: bool = False

    def takes(self, name: str, queue: str | None) -> bool:
        return self.queue in ("", queue) and self.search in name.lower()


EVERY_JOB = Choice()


class JobRow(Explanation, kw_only=True):
    id: str  # the same for as long as it is listed
    stuck: bool
    job_id: str = ""  # tells it from other jobs of its name. Empty while it has no Workload.


class WaitingJobs:
    """Every count on the page comes from here, so that they agree. `unqueued` are jobs that have no Workload."""

    def __init__(self, state: ClusterState, workloads: Sequence[Workload], unqueued: Sequence[Doc]) -> None:
        self._state, self._workloads = state, list(filter(is_waiting, workloads))
        self._unqueued = list(unqueued_rows(state, unqueued))
        self._targets = {local.key: local.spec.cluster_queue for local in state.of_type(LocalQueue)}
        self._counts = Counter(name for each in self._workloads for name in (_local_queue(each), self._queue(each)))
        self.count = len(self._workloads) + len(self._unqueued)

    def count_under(self, branch: Branch) -> int:
        return sum(map(self.count_under, branch.children)) if branch.is_cohort else self._counts[branch.name]

    def listing(self, choice: Choice) -> dict[str, object]:
        """The first of the chosen jobs, and their counts. The heads of all queues come before the depths of any."""
        unqueued = [row for row in self._unqueued if choice.takes(row.job, None)]
        unqueued = [row for row in unqueued if row.stuck or not choice.only_stuck]
        workloads = [each for each in self._workloads if choice.takes(job_name(each), self._queue(each))]
        room = max(MOST_JOBS - len(unqueued), MOST_JOBS // 2)  # neither sort may crowd the other out
        rows, verdicts = self._explain(workloads, room, choice.only_stuck)
        rows += unqueued[: MOST_JOBS - len(rows)]
        return {
            "chosenCount": (verdicts[True] if choice.only_stuck else len(workloads)) + len(unqueued),
            "stuckCount": verdicts[True] + sum(row.stuck for row in unqueued),
            "unjudgedCount": verdicts[None],
            "waiting": sorted(rows, key=lambda row: (row.cluster_queue or "", row.position or 0)),
        }

    def _explain(
        self, workloads: list[Workload], room: int, only_stuck: bool
    ) -> tuple[list[JobRow], Counter[bool | None]]:
        """Rows for those nearest their turn, and how many of all are stuck (True) or were not judged (None)."""
        if not workloads:
            return [], Counter()
        inquiry = Inquiry(self._state)
        nearest = sorted(workloads, key=lambda each: (not each.spec.active, inquiry.position(each.key) or 1))
        in_order = {each.key: each for each in nearest}
        judged = list(in_order)[: None if only_stuck else _MOST_JUDGED]
        is_stuck = {key: brief.is_stuck for key, brief in inquiry.briefs(judged).items()}
        verdicts = Counter(is_stuck.values())
        verdicts[None] += len(in_order) - len(judged)
        listed = [key for key in in_order if is_stuck.get(key) or not only_stuck][:room]
        return explained_rows(inquiry, [in_order[key] for key in listed], is_stuck), verdicts

    def _queue(self, workload: Workload) -> str | None:
        if workload.status.admission and holds_quota(workload):
            return workload.status.admission.cluster_queue
        return self._targets.get(_local_queue(workload))


def _local_queue(workload: Workload) -> str:
    return f"{workload.metadata.namespace}/{workload.spec.queue_name}"


def is_waiting(workload: Workload) -> bool:
    """For quota, for checks or for its pods."""
    phase, readiness = phase_of(workload), workload.condition(PODS_READY)
    if phase is Phase.ADMITTED:
        return readiness is not None and not readiness.holds
    return phase is not Phase.FINISHED


def explained_rows(
    inquiry: Inquiry, workloads: Sequence[Workload], is_stuck: Mapping[str, bool | None]
) -> list[JobRow]:
    answers = inquiry.explain([each.key for each in workloads], seconds=_FORECAST_SECONDS)
    return [
        _row(answer, each.key, bool(is_stuck.get(each.key)), job_id(each.metadata))
        for each, answer in zip(workloads, answers, strict=True)
    ]


def _row(answer: Explanation, row_id: str, stuck: bool, of_job: str = "") -> JobRow:
    answer.notes, answer.ahead, answer.cause.shortfalls = [], [], []  # the page has no use for them
    return JobRow(**asdict(answer), id=row_id, stuck=stuck, job_id=of_job)


def unqueued_rows(state: ClusterState, docs: Sequence[Doc]) -> Iterator[JobRow]:
    """One for each job or pod group. They are explained one by one, so that a malformed one stops no other."""
    if not docs:
        return
    jobs = defaultdict(list)
    for doc in docs:
        if doc["kind"] == LEADER_WORKER_SET.kind:  # its first group stands for all, of which there may be thousands
            doc = put(doc, ("spec", "replicas"), 1)
        meta = metadata_of(doc)
        group = named_by(meta, keys.GROUP_NAME) if doc["kind"] == POD.kind else ""
        jobs[meta.namespace, group or meta.name, "PodGroup" if group else doc["kind"]].append(doc)
    submissions = Submissions(state)
    for (namespace, name, kind), parts in jobs.items():
        try:
            answer = without_workload(submissions.outcomes(parts)[0])
        except KwotaError as error:
            answer = Explanation(job="", state="unqueued", cause=Cause("NoWorkload", sentence(str(error))))
        answer.job, answer.created = f"{namespace}/{name}", metadata_of(parts[0]).creation_timestamp
        yield _row(answer, f"{kind}/{answer.job}", answer.cause.code in _NEVER_QUEUED)
