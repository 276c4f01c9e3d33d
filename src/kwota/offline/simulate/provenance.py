"""What a report is about, for a reader who did not run it: the files, the dates, and what differs."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import msgspec

from kwota.documents import source_name
from kwota.offline.setup import Setup
from kwota.offline.simulate.study import File, Study
from kwota.offline.simulate.tables import Table
from kwota.offline.snapshot import copy_rules
from kwota.offline.wording import some_of

_MOST_FILES = 10
_MOST_DIFFERENCES = 100
_IN_EVERY_PATH = ("spec", "resourceGroups", "flavors", "resources")


def provenance(study: Study, changed: Setup | None = None) -> list[Table]:
    rows = [("Before" if changed else "Set-up", _names(study.files))]
    if changed:
        rows.append(("After", _names(study.compared_files)))
    sources = [*dict.fromkeys(job.source for job in study.setup.jobs), *study.trace_files]
    rows.append(("Jobs", _names(sources) or "Not from a file"))
    trace = study.played_trace
    if trace.start and trace.rows:
        first, last = (in_utc(trace.start) + timedelta(seconds=trace.rows[at].submit) for at in (0, -1))
        rows.append(("Submitted", f"From {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"))
    played = Table("What was played", ("Part", "From"), list(rows), 2)
    return [played, _differences(study.setup, changed)] if changed else [played]


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _names(files: Iterable[File]) -> str:
    return some_of([source_name(str(file)) for file in files], _MOST_FILES)


def _differences(before: Setup, after: Setup) -> Table:
    old, new = _objects(before), _objects(after)
    rows: list[tuple[str, ...]] = []
    for name in sorted(old | new):
        if name not in old or name not in new:
            rows.append((name, "", *("present" if name in each else "absent" for each in (old, new))))
        was, now = old.get(name, {}), new.get(name, {})
        fields = [field for field in was | now if was.get(field) != now.get(field)] if name in new else []
        for position, field in enumerate(fields):
            is_first = not position and name in old
            rows.append((name if is_first else "", field, was.get(field, "unset"), now.get(field, "unset")))
    if len(rows) > _MOST_DIFFERENCES:
        rows[_MOST_DIFFERENCES:] = [("", f"{len(rows) - _MOST_DIFFERENCES:,} more", "", "")]
    return Table("What differs", ("Object", "Field", "Before", "After"), rows or [("", "Nothing", "", "")], 4)


def _objects(setup: Setup) -> dict[str, dict[str, str]]:
    """The fields of each, by their paths."""
    docs = {"Configuration": copy_rules(setup.config)}
    for obj in setup.objects:
        doc, meta = msgspec.json.decode(msgspec.json.encode(obj)), obj.metadata
        if obj.kind != "Namespace" or len(meta.labels) > 1:  # the rest follow from the jobs
            docs[f"{obj.kind} {obj.key}"] = doc | {"metadata": {"labels": meta.labels, "annotations": meta.annotations}}
    return {name: dict(_fields(doc, ())) for name, doc in docs.items()}


def _fields(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Items of a list go by their names, if they have any. Their order counts too, as that of flavors does."""
    if isinstance(value, dict) and (value or path[-1].endswith("Selector")):
        for key, item in value.items():
            yield from _fields(item, (*path, key)) if key != "name" or len(value) == 1 else ()
        if not value:
            yield _spelt(path), "{}"
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        if path[-1] == "flavors":
            yield _spelt((*path, "order of flavors")), ", ".join(item["name"] for item in value)
        for position, item in enumerate(value):
            label = item.get("name") or (f"[{position}]" if position else "")
            yield from _fields(item, (*path, label))
    elif value not in ({}, [], None):
        yield _spelt(path), ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _spelt(path: tuple[str, ...]) -> str:
    return " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} ".join(
        step for step in path if step and step not in _IN_EVERY_PATH
    )
