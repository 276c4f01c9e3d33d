"""What the dashboard shows of a cluster."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec

from kwota.api.cluster_state import ClusterState
from kwota.api.cohort_tree import Branch, cohort_tree
from kwota.api.quantity import format_amount
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import ClusterQueue, Cohort, LocalQueue
from kwota.api.standings import by_rule
from kwota.api.stored_messages import last_preemptor
from kwota.api.unstructured import Doc
from kwota.api.windows import queues_at
from kwota.api.workload import PREEMPTED, Workload
from kwota.explain.phrases import job_name
from kwota.offline.standings import Standings
from kwota.web.waiting import EVERY_JOB, Choice, WaitingJobs

_MOST_PREEMPTIONS = 50
_MOST_ACCOUNTS = 10  # under each limit or budget


class PreemptionRow(msgspec.Struct):
    job: str
    by: str | None
    grounds: str
    time: datetime
    exact: bool  # or else the time is when it got quota again


class Overview:
    """It remembers preemptions, since a Workload keeps only its latest. `namespace` narrows the lists of jobs."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._preemptions: dict[tuple[str, int], PreemptionRow] = {}

    def of(self, state: ClusterState, choice: Choice = EVERY_JOB, unqueued: Sequence[Doc] = ()) -> dict[str, object]:
        """`unqueued` are the jobs that wait without a Workload."""
        everyone = state.of_type(Workload)
        workloads = [each for each in everyone if self._namespace in ("", each.metadata.namespace)]
        waiting, roots = WaitingJobs(state, workloads, unqueued), _roots(state)
        self._remember(workloads, {each.metadata.uid: each for each in everyone})
        return {
            "now": state.now,
            "notes": state.notes,
            "namespace": self._namespace,
            "tree": [row for root in roots for row in _rows(root, 0, waiting)],
            "standings": list(_standing_rows(state)),
            "waitingCount": waiting.count,
            "outsideQueuesCount": waiting.count - sum(map(waiting.count_under, roots)),
            **waiting.listing(choice),
            "preemptions": list(self._preemptions.values()),
        }

    def _remember(self, workloads: list[Workload], by_uid: dict[str, Workload]) -> None:
        for workload in workloads:
            if (preempted := workload.condition(PREEMPTED)) is None:
                continue
            stats, preemptor = workload.status.scheduling_stats, last_preemptor(workload)
            grounds = preemptor.grounds if preemptor and preemptor.grounds else preempted.message
            times = sum(each.count for each in stats.evictions if each.reason == PREEMPTED) if stats else 0
            by = job_name(by_uid[preemptor.uid]) if preemptor and preemptor.uid in by_uid else None
            seen = PreemptionRow(job_name(workload), by, grounds, preempted.last_transition_time, preempted.holds)
            self._preemptions.setdefault((workload.metadata.uid, times), seen)
        newest = sorted(self._preemptions.items(), key=lambda pair: pair[1].time, reverse=True)
        self._preemptions = dict(newest[:_MOST_PREEMPTIONS])


def _standing_rows(state: ClusterState) -> Iterator[dict[str, object]]:
    if state.hides_standings:
        standings = state.own_standings
    else:
        standings = Standings(state.config, state.now, state.objects).of_everybody()
    for alike in by_rule(standings):
        rule = {"queue": alike[0].cluster_queue, "rule": alike[0].rule}
        for each in alike[:_MOST_ACCOUNTS]:
            yield rule | {"account": each.holder, "share": each.share, "summary": each.summary}
        if rest := len(alike[_MOST_ACCOUNTS:]):
            yield rule | {"account": f"and {rest:,} more", "share": None, "summary": ""}


def _roots(state: ClusterState) -> list[Branch]:
    """Where a ClusterQueue is hidden, its LocalQueues' statuses still show what the user's own jobs hold."""
    queues = list(queues_at(state.of_type(ClusterQueue), state.of_type(QueuePolicy), state.now))
    known = {queue.key for queue in queues}
    stand_ins = [
        ClusterQueue(metadata=local.metadata, status=local.status)
        for local in state.of_type(LocalQueue)
        if "ClusterQueue" in state.hidden and local.spec.cluster_queue not in known
    ]
    return cohort_tree(state.of_type(Cohort), [*queues, *stand_ins])


def _rows(branch: Branch, depth: int, waiting: WaitingJobs) -> Iterator[dict[str, object]]:
    local = "/" in branch.name
    yield {
        "name": branch.name,
        "kind": "Cohort" if branch.is_cohort else "LocalQueue" if local else "ClusterQueue",
        "depth": depth,
        "trouble": branch.trouble,
        "waiting": branch.waiting,  # by its status: of every namespace, and only those that wait for quota
        "listed": waiting.count_under(branch),
        "admitted": branch.admitted,
        "resources": [
            {
                "flavor": key[0],
                "resource": key[1],
                "used": format_amount(key[1], branch.used[key]),
                "quota": None if local else format_amount(key[1], branch.quota[key]),
                "borrowed": None if local or not branch.borrowed(key) else format_amount(key[1], branch.borrowed(key)),
                "own": min(branch.used[key], branch.quota[key]) / max(branch.used[key], branch.quota[key], 1),
                "over": branch.borrowed(key) / max(branch.used[key], 1),
            }
            for key in dict.fromkeys([*branch.quota, *+branch.used])
        ],
    }
    for child in branch.children:
        yield from _rows(child, depth + 1, waiting)
