"""A job's life as a list of steps, from its history or from what its Workloads still show."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

import msgspec

from kwota.api.quantity import format_amount
from kwota.api.stored_messages import last_preemptor, preemptor_in
from kwota.api.workload import EVICTED, PREEMPTED, Workload
from kwota.explain.phrases import sentence
from kwota.history.questions import GapView, JobView, as_time
from kwota.history.rules.lives import Sighting, UserRule, observe
from kwota.history.rules.records import FOREVER, Holdings, JobRecord, RecordedState, WaitCause
from kwota.history.rules.runs import life_of, state_of
from kwota.offline.wording import counted

_SOMEBODY = "a job that is gone or hidden"


class TimelineStep(msgspec.Struct):
    """A wait, a hold and a run last, and have no `end` while they do. The others happen at `start`."""

    kind: Literal["submitted", "wait", "hold", "run", "eviction", "outcome"]
    start: datetime
    end: datetime | None
    title: str
    lines: list[str] = []


class Timeline(msgspec.Struct):
    state: RecordedState
    steps: list[TimelineStep]
    notes: list[str] = []


def recorded_timeline(job: JobView, gaps: Sequence[GapView]) -> Timeline:
    steps = [_wait(wait.start, wait.end, wait.held, wait.causes) for wait in job.waits]
    for run in job.runs:
        sizes = [(each.start, each.flavors) for each in run.stretches]
        steps.append(_run(run.start, run.end, run.cluster_queue, run.worker, sizes))
        if borrowed := [f"{hours:,.2f} {name}-hours" for name, hours in run.borrowed_hours.items() if hours >= 0.005]:
            steps[-1].lines.append(f"Borrowed from its cohort: {', '.join(borrowed)}.")
        if eviction := run.eviction:
            by = f"{eviction.preemptor.namespace}/{eviction.preemptor.name}" if eviction.preemptor else None
            steps.append(_eviction(eviction.at, eviction.reason, by))
    timeline = _timeline(job.submitted, steps, job.state, job.reason, job.ended, job.evictions)
    if any(gap.end > job.submitted and not (gap.start and job.ended and job.ended < gap.start) for gap in gaps):
        timeline.notes.append("The history has a gap in this job's life, so steps may be missing or mistimed.")
    return timeline


def shown_timeline(
    workloads: Sequence[Workload], now: datetime, name_of: Callable[[str], str | None]
) -> Timeline | None:
    """Of one job's Workloads, as a server that began now would record them. `name_of` takes a preemptor's UID."""
    record, second = JobRecord(workloads[0].metadata.namespace), int(now.timestamp())
    for workload in workloads:
        with suppress(ValueError):
            observe(record, workload, Sighting(second, second), UserRule())
    if not record.tracks:
        return None
    life = life_of(record)
    steps = [_wait(as_time(wait.start), _end(wait.end), wait.held, wait.causes) for wait in life.waits]
    for run in life.runs:
        sizes = [(as_time(each.start), spelt(each.holdings)) for each in run.stretches]
        steps.append(_run(as_time(run.start), _end(run.end), run.cluster_queue, run.worker, sizes))
    for workload in workloads:
        if (evicted := workload.condition(EVICTED)) and evicted.holds:
            by = last_preemptor(workload)
            steps.append(_eviction(evicted.last_transition_time, evicted.reason, name_of(by.uid) if by else None))
    timeline = _timeline(as_time(record.submitted), steps, *state_of(record), _end(record.end), 0)
    if evictions := sum(count for track in record.tracks.values() for count in track.evictions.values()):
        lost = "Its earlier runs are left out, and its earlier waits are shown as one."
        timeline.notes.append(f"It has had {counted(evictions, 'eviction')}. {lost}")
    return timeline


def spelt(holdings: Holdings) -> dict[str, dict[str, str]]:
    return {
        flavor: {resource: format_amount(resource, amount) for resource, amount in amounts.items()}
        for flavor, amounts in holdings.items()
    }


def amounts_text(flavors: Mapping[str, Mapping[str, str]]) -> str:
    """Such as "4 cpu, 8Gi memory on spot"."""
    return "; ".join(
        f"{', '.join(f'{amount} {resource}' for resource, amount in sorted(amounts.items()))} on {flavor}"
        for flavor, amounts in sorted(flavors.items())
    )


def _timeline(
    submitted: datetime,
    steps: list[TimelineStep],
    state: RecordedState,
    reason: str,
    ended: datetime | None,
    evictions: int,
) -> Timeline:
    # Times have whole seconds. Within one, an eviction comes after its run and before the wait that it begins.
    steps.sort(key=lambda step: (step.start, step.end != step.start, step.kind == "eviction"))
    steps.insert(0, TimelineStep("submitted", submitted, submitted, "Submitted"))
    if ended:
        why = [f"Reason: {reason}."] if reason not in ("", state) else []
        steps.append(TimelineStep("outcome", ended, ended, state, why))
    unseen = evictions - sum(step.kind == "eviction" for step in steps)
    return Timeline(state, steps, [f"The record lacks {counted(unseen, 'eviction')}."] if unseen > 0 else [])


def _wait(start: datetime, end: datetime | None, held: bool, causes: Sequence[WaitCause]) -> TimelineStep:
    lines = list(dict.fromkeys(map(_cause_text, causes)))
    if held:
        return TimelineStep("hold", start, end, "Held out of line", lines)
    return TimelineStep("wait", start, end, "Waiting for quota", lines)


def _cause_text(cause: WaitCause) -> str:
    """A preemption's message has the UIDs of the preemptor, which may be anybody's."""
    if preemptor := preemptor_in(cause.message):
        return f"It was preempted{preemptor.grounds and f', due to {preemptor.grounds}'}."
    return sentence(cause.message or cause.reason)


def _run(
    start: datetime,
    end: datetime | None,
    queue: str,
    worker: str,
    sizes: Sequence[tuple[datetime, dict[str, dict[str, str]]]],
) -> TimelineStep:
    def lines() -> Iterator[str]:
        for at, (since, flavors) in enumerate(sizes):
            if flavors:
                yield f"{f'From {since:%Y-%m-%d %H:%M:%S} UTC: ' if at else ''}{amounts_text(flavors)}."

    return TimelineStep(
        "run", start, end, f"Running in ClusterQueue {queue}{worker and f', on worker {worker}'}", list(lines())
    )


def _eviction(at: datetime, reason: str, preemptor: str | None) -> TimelineStep:
    title = f"Preempted for {preemptor or _SOMEBODY}" if reason == PREEMPTED else f"Evicted: {reason}"
    return TimelineStep("eviction", at, at, title)


def _end(moment: int) -> datetime | None:
    return None if moment == FOREVER else as_time(moment)
