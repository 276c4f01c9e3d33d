"""What the dashboard shows of a cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from kwota.api.cluster_state import ClusterState
from kwota.api.cohort_tree import Branch
from kwota.api.quantity import format_amount
from kwota.api.standings import Standing, by_rule
from kwota.api.stored_messages import last_preemptor
from kwota.api.unstructured import Doc
from kwota.api.workload import PREEMPTED, Workload
from kwota.explain.phrases import job_name
from kwota.explain.visible import visible_loads, visible_notes, visible_roots, visible_standings
from kwota.history.rules.lives import job_id
from kwota.web.scope import Scope
from kwota.web.waiting import EVERY_JOB, Choice, WaitingJobs

_MOST_PREEMPTIONS = 50
_MOST_ACCOUNTS = 10  # under each limit or budget


class PreemptionRow(msgspec.Struct, frozen=True, rename="camel"):
    job: str
    job_id: str
    by: str | None
    grounds: str
    time: datetime
    exact: bool  # or else the time is when it got quota again


class _Preemption(NamedTuple):
    row: PreemptionRow
    preemptors_namespace: str


class Overview:
    """It remembers preemptions, since a Workload keeps only its latest. `namespace` narrows the lists of jobs."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        # By namespace, so that one tenant's do not push out another's.
        self._preemptions: dict[str, dict[tuple[str, int], _Preemption]] = defaultdict(dict)

    def of(self, state: ClusterState, choice: Choice = EVERY_JOB, unqueued: Sequence[Doc] = ()) -> dict[str, object]:
        """`unqueued` are the jobs that wait without a Workload."""
        scope = Scope(state.viewer, self._namespace)
        waiting, roots = WaitingJobs(state, scope.workloads(state), scope.jobs(unqueued)), visible_roots(state)
        self._remember(state.of_type(Workload))
        self._forget_deleted_namespaces(state)
        return {
            **scope.heading(state.now, visible_notes(state)),
            "tree": [row for root in roots for row in _rows(root, 0, waiting)],
            "standings": list(standing_rows(visible_standings(state))),
            "workers": visible_loads(state),
            "waitingCount": waiting.count,
            "outsideQueuesCount": waiting.count - sum(map(waiting.count_under, roots)),
            **waiting.listing(choice),
            "preemptions": self._latest_preemptions(scope),
        }

    def _remember(self, workloads: list[Workload]) -> None:
        by_uid = {each.metadata.uid: each for each in workloads}
        for workload in workloads:
            if (preempted := workload.condition(PREEMPTED)) is None:
                continue
            meta, stats, preemptor = workload.metadata, workload.status.scheduling_stats, last_preemptor(workload)
            grounds = preemptor.grounds if preemptor else preempted.message
            times = sum(each.count for each in stats.evictions if each.reason == PREEMPTED) if stats else 0
            by = by_uid.get(preemptor.uid) if preemptor else None
            name, when = job_name(by) if by else None, preempted.last_transition_time
            row = PreemptionRow(job_name(workload), job_id(meta), name, grounds, when, preempted.holds)
            seen = _Preemption(row, by.metadata.namespace if by else "")
            self._preemptions[meta.namespace].setdefault((meta.uid, times), seen)
        for namespace, known in self._preemptions.items():
            newest = sorted(known.items(), key=lambda pair: pair[1].row.time, reverse=True)
            self._preemptions[namespace] = dict(newest[:_MOST_PREEMPTIONS])

    def _forget_deleted_namespaces(self, state: ClusterState) -> None:
        in_use = {each.metadata.namespace for each in state.objects}
        for namespace in self._preemptions.keys() - in_use:
            del self._preemptions[namespace]

    def _latest_preemptions(self, scope: Scope) -> list[PreemptionRow]:
        rows = (
            row if scope.viewer.reads(preemptors_namespace) else msgspec.structs.replace(row, by=None)
            for namespace, known in self._preemptions.items()
            if scope.covers(namespace)
            for row, preemptors_namespace in known.values()
        )
        return sorted(rows, key=lambda row: row.time, reverse=True)[:_MOST_PREEMPTIONS]


def standing_rows(standings: Iterable[Standing]) -> Iterator[dict[str, object]]:
    for alike in by_rule(standings):
        rule = {"queue": alike[0].cluster_queue, "rule": alike[0].rule}
        for each in alike[:_MOST_ACCOUNTS]:
            yield rule | {"account": each.holder, "share": each.share, "summary": each.summary}
        if rest := len(alike[_MOST_ACCOUNTS:]):
            yield rule | {"account": f"and {rest:,} more", "share": None, "summary": ""}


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
