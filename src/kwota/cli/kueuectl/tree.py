"""`kwota top`."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

import msgspec

from kwota.api.cohort_tree import Branch, cohort_tree
from kwota.api.quantity import format_amount
from kwota.api.queues import AdmissionCheck, ClusterQueue, Cohort
from kwota.api.standings import Standing, by_rule
from kwota.api.unstructured import Doc
from kwota.api.windows import queues_at
from kwota.api.worker_loads import WorkerLoad, worker_loads
from kwota.api.workload import Workload
from kwota.checks.multikueue.activity import dispatching_queues
from kwota.cli.kueuectl.printing import print_data, print_sentences, print_table
from kwota.cli.kueuectl.session import Session
from kwota.cli.kueuectl.standings import everybodys_standings, print_standings
from kwota.cli.options import Format
from kwota.cli.server_client import try_server
from kwota.kube.errors import Forbidden
from kwota.kube.informer import Informer
from kwota.kube.resources import ADMISSION_CHECKS, CLUSTER_QUEUES, COHORTS, WORKLOADS
from kwota.server.questions import TopAnswer, TopQuestion
from kwota.standings_reader import read_policies

_HEADER = ("NAME", "WAITING", "ADMITTED", "FLAVOR", "RESOURCE", "USED", "QUOTA", "USE", "BORROWED")
_WORKERS_HEADER = ("CLUSTERQUEUE", "WORKER", "ADMITTED", "OFFERED")

_View = tuple[list[Branch], list[Standing], list[WorkerLoad]]


async def show_tree(session: Session, form: Format | None) -> None:
    roots, standings, loads = await _best_view(session)
    if form:
        by_queue = defaultdict(list)
        for each in itertools.chain.from_iterable(by_rule(standings)):
            by_queue[each.cluster_queue].append(each)
        print_data([_data(root, by_queue, loads) for root in roots], form)
    elif roots:
        print_table(_HEADER, [row for root in roots for row in _rows(root, "", "")])
        if loads:
            print()
            _print_loads(loads)
        if standings:
            print()
            print_standings(standings)
    else:
        print("No resources found", file=sys.stderr)


def _print_loads(loads: Sequence[WorkerLoad]) -> None:
    rows = [
        (each.cluster_queue, each.worker + (" (unreachable)" if each.unreachable else ""), each.admitted, each.offered)
        for each in loads
    ]
    print_table(_WORKERS_HEADER, rows)
    if any(each.offered for each in loads):
        print_sentences(["Offered jobs wait for a worker. Above, they are in USED, but not in WAITING or ADMITTED."])


async def _best_view(session: Session) -> _View:
    """The server's, where something is hidden from the user."""
    notes: list[str] = []
    try:
        queues = await _queues_now(session, notes)
        roots = cohort_tree(await session.client.list(COHORTS.path(), Cohort), queues)
        own = roots, await everybodys_standings(session, notes), await _loads(session, queues, notes)
    except Forbidden as error:
        if error.status != 401 and (told := await _servers_view(session)):
            return told
        raise
    if notes and (told := await _servers_view(session)):
        return told
    print_sentences(notes)
    return own


async def _servers_view(session: Session) -> _View | None:
    answer, notes = await try_server(session.client, "top", TopQuestion(), TopAnswer)
    print_sentences(notes)
    return None if answer is None else ([root.branch() for root in answer.roots], answer.standings, answer.workers)


async def _queues_now(session: Session, notes: list[str]) -> list[ClusterQueue]:
    queues = await session.client.list(CLUSTER_QUEUES.path(), ClusterQueue)
    try:
        return list(queues_at(queues, await read_policies(session.client), datetime.now(UTC)))
    except Forbidden:
        notes.append("QueuePolicies are hidden from you, so quotas are shown without their windows.")
        return queues


async def _loads(session: Session, queues: list[ClusterQueue], notes: list[str]) -> list[WorkerLoad]:
    """Only on a manager are the Workloads read."""
    if not any(queue.spec.admission_checks_strategy.admission_checks for queue in queues):
        return []
    try:
        if not dispatching_queues([*queues, *await session.client.list(ADMISSION_CHECKS.path(), AdmissionCheck)]):
            return []
        informer = Informer(session.client, WORKLOADS, Workload)  # one that is malformed hides no other
        await informer.relist()
    except Forbidden:
        notes.append("AdmissionChecks or Workloads are hidden from you, so any MultiKueue workers are left out.")
        return []
    return worker_loads(informer.objects.values())


def _keys(branch: Branch) -> list[tuple[str, str]]:
    """Also what is still held of a flavor that has left the spec."""
    return list(dict.fromkeys([*branch.quota, *+branch.used]))


def _rows(branch: Branch, twig: str, stem: str) -> Iterator[Sequence[object]]:
    """`twig` is drawn before the branch's name, and `stem` before each line under it."""
    name = branch.name + ("/" if branch.is_cohort else "") + (f" ({branch.trouble})" if branch.trouble else "")
    lead: Sequence[object] = (twig + name, branch.waiting, branch.admitted)
    for cells in [_amount_cells(branch, key) for key in _keys(branch)] or [("",) * 6]:
        yield (*lead, *cells)
        lead = (stem + ("│" if branch.children else ""), "", "")
    for child in branch.children:
        last = child is branch.children[-1]
        yield from _rows(child, stem + ("└─ " if last else "├─ "), stem + ("   " if last else "│  "))


def _amount_cells(branch: Branch, key: tuple[str, str]) -> Sequence[str]:
    resource, used, quota, borrowed = key[1], branch.used[key], branch.quota[key], branch.borrowed(key)
    return (
        *key,
        format_amount(resource, used),
        format_amount(resource, quota),
        f"{used / quota:.0%}" if quota else "",
        format_amount(resource, borrowed) if borrowed else "",
    )


def _data(branch: Branch, standings: Mapping[str, list[Standing]], loads: Sequence[WorkerLoad]) -> Doc:
    resources = [
        {"flavor": key[0], "resource": key[1]}
        | {
            name: format_amount(key[1], amount)
            for name, amount in (
                ("used", branch.used[key]),
                ("quota", branch.quota[key]),
                ("borrowed", branch.borrowed(key)),
            )
        }
        for key in _keys(branch)
    ]
    parts = {
        "standings": standings.get(branch.name),
        "workers": [each for each in loads if each.cluster_queue == branch.name],
    }
    return {
        "kind": "Cohort" if branch.is_cohort else "ClusterQueue",
        "name": branch.name,
        "waiting": branch.waiting,
        "admitted": branch.admitted,
        "inactive": branch.trouble or None,
        "resources": resources,
        "children": [_data(child, standings, loads) for child in branch.children],
    } | {name: msgspec.to_builtins(part) for name, part in parts.items() if part and not branch.is_cohort}
