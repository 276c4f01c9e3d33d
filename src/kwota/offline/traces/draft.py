"""Queues for a trace's teams, to start from."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kwota.api.meta import KUEUE_VERSION
from kwota.api.quantity import amount_of, format_amount
from kwota.api.unstructured import Doc
from kwota.errors import KwotaError
from kwota.offline.traces.rows import Row, Trace
from kwota.offline.traces.shapes import is_device
from kwota.offline.wording import counted, figure, some_of, unit_of

_FLAVOR = "default"
_COHORT = "shared"
_MOST_TEAMS = 1000
_MOST_RESOURCES = 64  # of a resource group


class DraftedQueues(NamedTuple):
    docs: list[Doc]
    summary: list[str]  # a line for each team, the largest first
    notes: list[str]


class _Use:
    """What some jobs hold of each resource, in the engine's amounts."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.jobs = len(rows)
        self.seconds: dict[str, float] = defaultdict(float)
        self.largest: Counter[str] = Counter()
        for row in rows:
            for resource, quantity in row.shape.requests:
                amount = amount_of(resource, quantity) * row.shape.pods
                self.seconds[resource] += amount * row.duration
                self.largest[resource] = max(self.largest[resource], amount)

    def quota(self, resource: str, span: float) -> str | int:
        """The mean use, and enough for the largest job, in whole cores, GiB or devices."""
        unit = unit_of(resource).size
        whole = math.ceil(max(self.seconds[resource] / span, self.largest[resource]) / unit)
        text = format_amount(resource, whole * unit)
        return whole if resource == "cpu" or is_device(resource) else text

    def hours(self, resource: str) -> float:
        return self.seconds[resource] / unit_of(resource).size / 3600


def draft_queues(trace: Trace, resources: Sequence[str], is_pool: bool) -> DraftedQueues:
    """A LocalQueue for each queue that the rows name. They share one ClusterQueue, or have one each in a cohort."""
    teams: dict[str, list[Row]] = defaultdict(list)
    for row in trace.rows:
        teams[row.shape.queue].append(row)
    if len(teams) > _MOST_TEAMS:
        raise KwotaError(f"{len(teams):,} queues are more than {_MOST_TEAMS:,}; choose another --column queue=TITLE")
    whole, uses = _Use(trace.rows), {team: _Use(rows) for team, rows in teams.items()}
    covered = _covered(trace, sorted(whole.largest), resources)
    span = max(1, max(row.submit + row.duration for row in trace.rows) - trace.rows[0].submit)
    ranked = sorted(uses, key=lambda team: (-uses[team].hours(covered[0]), team))

    owners = (
        {"pool" if len(teams) > 1 else ranked[0]: whole}
        if is_pool or len(teams) == 1
        else {team: uses[team] for team in ranked}
    )
    sharing: Doc = {"cohortName": _COHORT, "preemption": {"reclaimWithinCohort": "Any"}} if len(owners) > 1 else {}
    docs = [_object("ResourceFlavor", _FLAVOR), *([_object("Cohort", _COHORT)] if sharing else ())]
    docs += [
        _cluster_queue(name, {each: use.quota(each, span) for each in covered}, sharing) for name, use in owners.items()
    ]
    places = sorted({(row.shape.queue, row.shape.namespace) for row in trace.rows})
    docs += [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        for name in sorted({namespace for _, namespace in places} - {"default"})
    ]
    for team, namespace in places:
        local = _object("LocalQueue", team, spec={"clusterQueue": team if sharing else next(iter(owners))})
        docs.append(local | {"metadata": {"name": team, "namespace": namespace}})
    classes = sorted({row.shape.priority for row in trace.rows if isinstance(row.shape.priority, str)})
    docs += [_object("WorkloadPriorityClass", name, value=0) for name in classes]

    first, label = covered[0], unit_of(covered[0]).label
    summary = [
        f"{team}: {counted(uses[team].jobs, 'job')}, {figure(uses[team].hours(first))} hours of {label}"
        for team in ranked
    ]
    notes = (
        [f"Nothing says what the priorities {some_of(classes, 10)} are worth, so each has the value 0"]
        if classes
        else []
    )
    if others := sorted(whole.largest.keys() - set(covered)):
        notes.append(
            f"The queues do not cover {some_of(others, 10)}. Name each resource that they should with --resource"
        )
    return DraftedQueues(docs, summary, notes)


def _covered(trace: Trace, requested: list[str], chosen: Sequence[str]) -> list[str]:
    """Devices come first. An export is played without what no queue covers, so for one they are all that is needed."""
    if stray := [name for name in chosen if name not in requested]:
        raise KwotaError(f"--resource {stray[0]}: no job requests that, only {some_of(requested, 10) or 'nothing'}")
    named = [
        name for name in requested if name in ("cpu", "memory") or "." in name.partition("/")[0] or not trace.is_export
    ]
    if not (named or chosen):
        raise KwotaError("no job requests anything; name a column for it, as in --column nvidia.com/gpu=TITLE")
    devices = [name for name in named if is_device(name)]
    covered = chosen or (devices if devices and trace.is_export else devices + named)
    return list(dict.fromkeys(covered))[:_MOST_RESOURCES]


def _cluster_queue(name: str, quota: dict[str, str | int], sharing: Doc) -> Doc:
    limits = [{"name": resource, "nominalQuota": amount} for resource, amount in quota.items()]
    groups = [{"coveredResources": list(quota), "flavors": [{"name": _FLAVOR, "resources": limits}]}]
    return _object("ClusterQueue", name, spec={"namespaceSelector": {}, **sharing, "resourceGroups": groups})


def _object(kind: str, name: str, **fields: object) -> Doc:
    return {"apiVersion": KUEUE_VERSION, "kind": kind, "metadata": {"name": name}, **fields}
