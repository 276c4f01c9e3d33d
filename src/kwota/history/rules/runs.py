"""A job's runs and waits, from those of its Workloads. The slices of an elastic job are counted as the larger."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from kwota.api.slices import REPLACED
from kwota.history.rules.records import (
    FOREVER,
    Eviction,
    Holdings,
    JobRecord,
    JobWait,
    RecordedState,
    Reservation,
    Track,
)


class RunStretch(NamedTuple):
    """The part of a run for which it had one size."""

    start: int
    end: int
    holdings: Holdings


class JobRun(NamedTuple):
    """From getting quota to giving it back."""

    start: int
    end: int
    cluster_queue: str
    stretches: list[RunStretch]
    admitted: int | None
    eviction: Eviction | None
    pods: int  # the most that it was admitted with
    worker: str = ""


class Life(NamedTuple):
    runs: list[JobRun]
    waits: list[JobWait]

    def waited_before(self, run: JobRun) -> int:
        """The seconds in line since the run before it."""
        since = max((each.end for each in self.runs if each.end <= run.start and each is not run), default=0)
        return sum(w.end - w.start for w in self.waits if not w.held and since <= w.start and w.end <= run.start)


def life_of(job: JobRecord) -> Life:
    chains: dict[str, list[Track]] = {}
    for track in job.tracks.values():
        chains.setdefault(track.chain, []).append(track)
    life = Life([], [])
    for tracks in chains.values():
        if len(tracks) == 1:
            life.runs.extend(map(_run_of, tracks[0].reservations))
            life.waits.extend(wait for wait in tracks[0].waits if wait.start < wait.end)
        else:
            runs = list(map(_joined, _overlapping(tracks)))
            life.runs.extend(runs)
            life.waits.extend(_waits_outside(runs, tracks))
    if len(chains) > 1:
        life.runs.sort(key=lambda run: run.start)
        life.waits.sort(key=lambda wait: wait.start)
    return life


def state_of(job: JobRecord) -> tuple[RecordedState, str]:
    """With the reason that its Workload gave for an outcome."""
    live = [track for track in job.tracks.values() if track.end == FOREVER]
    if any(each.end == FOREVER for track in live for each in track.reservations[-1:]):
        return RecordedState.RUNNING, ""
    if live:
        return RecordedState.HELD if all(track.waits[-1].held for track in live) else RecordedState.WAITING, ""
    # A growth that is still waiting when its job ends is deleted, or finished as out of date.
    last = max(
        job.tracks.values(),
        key=lambda track: (
            track.reason in (RecordedState.SUCCEEDED, RecordedState.FAILED),
            track.reason != REPLACED,
            track.end,
        ),
    )
    return last.outcome if last.outcome and last.reason != REPLACED else RecordedState.DELETED, last.reason


def first_difference(before: JobRecord | None, after: JobRecord) -> int:
    """The earliest time for which the two give different totals."""
    if before is None or before.user != after.user:
        return after.submitted
    old, new = _intervals(before), _intervals(after)
    ends = ((what[0], old.get(what), new.get(what)) for what in old.keys() | new.keys())
    return min((min(a, b) if a and b else start for start, a, b in ends if a != b), default=FOREVER)


def _intervals(job: JobRecord) -> dict[tuple[int, str], int]:
    """The end of each, by its start and by all else that totals depend on."""
    life = life_of(job)
    ends = {(wait.start, f"{at} {wait.held} {wait.local_queue}"): wait.end for at, wait in enumerate(life.waits)}
    for at, run in enumerate(life.runs):
        for each in run.stretches:
            ends[each.start, f"{at} {run.cluster_queue} {bool(run.eviction)} {each.holdings}"] = each.end
    return ends


def _run_of(held: Reservation) -> JobRun:
    ends = [*(size.start for size in held.sizes[1:]), held.end]
    stretches = [RunStretch(size.start, end, size.holdings) for size, end in zip(held.sizes, ends, strict=True)]
    return JobRun(
        held.start, held.end, held.cluster_queue, stretches, held.admitted, held.eviction, held.pods, held.worker
    )


def _overlapping(tracks: list[Track]) -> list[list[JobRun]]:
    """The runs of slices, grouped into those of their job. A replaced slice's run goes on in the next."""
    parts = [
        (_run_of(held), track.reason == REPLACED and held.end == track.end and not held.eviction)
        for track in tracks
        for held in track.reservations
    ]
    groups: list[list[JobRun]] = []
    end, goes_on = 0, False
    for run, was_replaced in sorted(parts, key=lambda part: (part[0].start, part[0].end)):
        if not groups or groups[-1][0].cluster_queue != run.cluster_queue or (run.start >= end and not goes_on):
            groups.append([])
            end = 0
        groups[-1].append(run)
        if run.end >= end:
            end, goes_on = run.end, was_replaced
    return groups


def _joined(parts: list[JobRun]) -> JobRun:
    by_start: dict[int, list[RunStretch]] = {}
    for stretch in (stretch for part in parts for stretch in part.stretches):
        by_start.setdefault(stretch.start, []).append(stretch)
        by_start.setdefault(stretch.end, [])
    stretches: list[RunStretch] = []
    current: list[RunStretch] = []  # an autoscaled job may have thousands of slices, but few at a time
    for start, end in pairwise(sorted(by_start)):
        current = [each for each in current + by_start[start] if start < each.end]
        largest = _largest([each.holdings for each in current])
        if stretches and stretches[-1].holdings == largest:
            start = stretches.pop().start
        stretches.append(RunStretch(start, end, largest))
    first, last = parts[0], max(reversed(parts), key=lambda part: part.end)
    admitted = min((part.admitted for part in parts if part.admitted is not None), default=None)
    worker = next((part.worker for part in parts if part.worker), "")
    pods = max(part.pods for part in parts)
    return JobRun(
        first.start, last.end, first.cluster_queue, stretches or last.stretches, admitted, last.eviction, pods, worker
    )


def _largest(all_holdings: list[Holdings]) -> Holdings:
    largest: Holdings = {}
    for holdings in all_holdings:
        for flavor, amounts in holdings.items():
            most = largest.setdefault(flavor, {})
            most.update({resource: max(amount, most.get(resource, 0)) for resource, amount in amounts.items()})
    return largest


def _waits_outside(runs: list[JobRun], tracks: list[Track]) -> Iterator[JobWait]:
    """A job does not wait while it runs, though its growth may; and two slices that wait are one job that does."""
    covered = 0
    for wait in sorted((wait for track in tracks for wait in track.waits), key=lambda wait: wait.start):
        start = max(wait.start, covered)
        for run in runs:
            if start < min(run.start, wait.end):
                yield replace(wait, start=start, end=min(run.start, wait.end))
            start = max(start, run.end)
        if start < wait.end:
            yield replace(wait, start=start)
        covered = max(covered, wait.end)
