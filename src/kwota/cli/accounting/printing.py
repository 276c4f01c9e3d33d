"""Jobs and usage as tables, JSON and CSV. Notes go to standard error, except under a table."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from kwota.api.names import plain
from kwota.cli.kueuectl.printing import print_sentences, print_table, span
from kwota.history.questions import (
    Covered,
    GapView,
    GroupUse,
    JobsAnswer,
    JobView,
    ResourceUse,
    UsageAnswer,
    WaitSummary,
)
from kwota.offline.wording import some_of

_GAPS = {
    "NotBegun": "recording had not begun",
    "Outage": "the server was not recording",
    "Unreadable": "an object could not be read",
    "Expired": "the records have expired",
}
_MOST_GAPS_SHOWN = 5
_JOB_COLUMNS = [name for name in JobView.__struct_encode_fields__ if name not in ("runs", "waits", "worker")]


def print_jobs(answer: JobsAnswer, form: str | None) -> None:
    if form == "json":
        _print_json(answer)
    elif form == "csv":
        rows = (msgspec.to_builtins(job) | {"resources": _resources(job)} for job in answer.jobs)
        _print_csv([*_JOB_COLUMNS, "resources", "worker"], rows)
    elif answer.jobs:
        header = "NAMESPACE NAME USER QUEUE STATE SUBMITTED WAITED RAN EVICTIONS RESOURCES".split()  # noqa: SIM905
        has_workers = any(job.worker for job in answer.jobs)
        lines = [_job_line(job) + [job.worker] * has_workers for job in answer.jobs]
        print_table(header + ["WORKER"] * has_workers, lines)
    else:
        print("No jobs found.", file=sys.stderr)
    more = [f"These are the last {len(answer.jobs)} jobs; --limit shows more."] if answer.more else []
    notes = [*more, *scope_notes(answer.namespaces), *gap_notes("This list", answer.gaps)]
    print_sentences(notes, beside_data=bool(form))


def print_usage(answer: UsageAnswer, form: str | None, is_priced: bool, resource: str) -> None:
    period = f"{_time(answer.since)} to {_time(answer.until)} UTC"
    if form == "json":
        _print_json(answer)
    elif form == "csv":
        figures = [*ResourceUse.__struct_encode_fields__, *WaitSummary.__struct_encode_fields__]
        _print_csv([answer.by, "unverified", *figures, "complete"], _usage_rows(answer))
        print_sentences([f"This is from {period}."], beside_data=bool(form))
    else:
        print(f"From {period}, in hours:")
        _print_use(answer, is_priced)
        _print_waits(answer)
    print_sentences(_usage_notes(answer, resource), beside_data=bool(form))


def _usage_notes(answer: UsageAnswer, resource: str) -> Iterator[str]:
    if resource and not any(group.resources for group in answer.groups):
        yield f"No use of a resource called {resource} is recorded. Without --resource, all are shown."
    if answer.unpriced:
        yield f"The cost leaves out what has no price: {', '.join(answer.unpriced)}."
    if answer.unknown_flavors:
        yield f"The price list has flavors that no queue had in this period: {', '.join(answer.unknown_flavors)}."
    yield from scope_notes(answer.namespaces)
    yield from gap_notes("These totals", answer.gaps)


def _job_line(job: JobView) -> list[object]:
    return [
        job.namespace,
        job.name,
        _name(job.user, job.user_unverified, "user"),
        job.cluster_queue or "<none>",
        job.state,
        _time(job.submitted),
        _span(job.queued_seconds),
        _span(job.run_seconds) if job.runs else "",
        job.evictions,
        _resources(job),
    ]


def _resources(job: JobView) -> str:
    """The last that it held, as `kwota create clusterqueue` spells quota."""
    flavors = next((s.flavors for run in reversed(job.runs) for s in reversed(run.stretches) if s.flavors), {})
    spelt = {flavor: ";".join(map("=".join, sorted(amounts.items()))) for flavor, amounts in flavors.items()}
    return ",".join(map(":".join, sorted(spelt.items())))


def _print_use(answer: UsageAnswer, is_priced: bool) -> None:
    uses = [(group, use) for group in answer.groups for use in group.resources]
    has_quota = any(use.quota_hours is not None for _, use in uses)
    header = [answer.by.upper(), "RESOURCE", "USED", "BORROWED", "LOST"]
    header += ["QUOTA", "USED/QUOTA"] * has_quota + [f"COST {answer.currency}".strip()] * is_priced
    lines = []
    for group, use in uses:
        line = [_label(group, answer), f"{use.resource} ({use.unit})" if use.unit else use.resource]
        line += map(_figure, (use.used_hours, use.borrowed_hours, use.lost_hours))
        if has_quota:
            line += [_figure(use.quota_hours), f"{use.used_hours / use.quota_hours:.0%}" if use.quota_hours else ""]
        lines.append(line + [_figure(use.cost)] * is_priced)
    print_table(header, lines)


def _print_waits(answer: UsageAnswer) -> None:
    lines = [
        [
            _label(group, answer),
            waits.starts,
            *map(_span, (waits.mean_wait_seconds, waits.longest_wait_seconds)),
            *map(_figure, (waits.queued_hours, waits.held_hours)),
        ]
        for group in answer.groups
        if (waits := group.waits)
    ]
    if lines:
        print()
        print_table([answer.by.upper(), "STARTS", "MEAN WAIT", "LONGEST WAIT", "IN LINE", "HELD"], lines)


def _usage_rows(answer: UsageAnswer) -> Iterator[dict[str, Any]]:
    """Waits have a row of their own, so that a column's sum counts them once."""
    for group in answer.groups:
        shared = {answer.by: group.name, "unverified": group.unverified, "complete": answer.complete}
        yield from (shared | msgspec.to_builtins(part) for part in (*group.resources, group.waits) if part)


def scope_notes(namespaces: Covered) -> list[str]:
    return [f"This covers only the namespaces that you may read: {some_of(namespaces)}."] if namespaces else []


def gap_notes(subject: str, gaps: list[GapView]) -> Iterator[str]:
    for gap in gaps[-_MOST_GAPS_SHOWN:]:
        when = f"from {_time(gap.start)} to {_time(gap.end)}" if gap.start else f"before {_time(gap.end)}"
        yield f"{subject} may be incomplete: {when} UTC {_GAPS.get(gap.reason, gap.reason)}."
    if len(gaps) > _MOST_GAPS_SHOWN:
        yield f"There are {len(gaps)} gaps in all; -o json lists them."


def _print_json(answer: object) -> None:
    print(json.dumps(msgspec.to_builtins(answer), indent=4))


def _print_csv(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: object) -> object:
    """A spreadsheet runs text that begins with one of = + - @, and in some locales splits cells at semicolons."""
    if isinstance(value, str):
        return re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", plain(value))
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6f}" if isinstance(value, float) else value


def _label(group: GroupUse, answer: UsageAnswer) -> str:
    return _name(group.name, group.unverified, answer.by)


def _name(name: str, unverified: bool, of: str) -> str:
    return f"{name} (unverified)" if unverified else name or ("<unknown>" if of == "user" else "<none>")


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def _span(seconds: float | None) -> str:
    return "" if seconds is None else span(timedelta(seconds=seconds))


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"
