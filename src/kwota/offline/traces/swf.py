"""The Standard Workload Format of the Parallel Workloads Archive. Each processor becomes a pod of one CPU."""

import math
import sys
from collections.abc import Iterable

from kwota.errors import KwotaError
from kwota.offline.traces.rows import MAX_PODS, MAX_SECONDS, JobShape, Row, Trace
from kwota.offline.wording import counted

_FIELD_COUNT = 18
_STATUS_COLUMN = 11
_USER_COLUMN = 12
_PART_OF_A_RUN = ("2", "3", "4")  # of a job that was swapped out, and that has another line for its whole run
_READ = (  # column, name, largest value
    (2, "submit time", MAX_SECONDS),
    (4, "run time", MAX_SECONDS),
    (5, "allocated processors", MAX_PODS),
    (8, "requested processors", MAX_PODS),
    (9, "requested time", MAX_SECONDS),
)


def read_swf(source: str, lines: Iterable[str]) -> Trace:
    """Its jobs name no queue."""
    rows: list[Row] = []
    shapes: dict[int, JobShape] = {}
    skipped = parts = 0
    for number, line in enumerate(lines, 1):
        fields = (line.partition(";")[0] if ";" in line else line).split()
        if not fields:
            continue
        submit, duration, allocated, requested, limit = _numbers(source, number, fields)
        if fields[_STATUS_COLUMN - 1] in _PART_OF_A_RUN:
            parts += 1
            continue
        pods = int(allocated if allocated > 0 else requested)
        if submit < 0 or duration < 0 or pods < 1:
            skipped += 1
            continue
        if pods not in shapes:
            shapes[pods] = JobShape("", "", 0, pods, (("cpu", "1"),))
        allowed = math.ceil(limit) if limit > 0 else None
        user = fields[_USER_COLUMN - 1]
        known_user = "" if user.startswith("-") else sys.intern(user)
        rows.append(Row(f"job-{fields[0]}", submit, duration, allowed, shapes[pods], known_user))
    left_out = (
        (skipped, "job", "whose submit time, run time or processors are unknown"),
        (parts, "line", "whose status, 2 to 4, marks a part of a job's run"),
    )
    return Trace(rows, [f"{source}: left out {counted(count, noun)} {why}" for count, noun, why in left_out if count])


def _numbers(source: str, line: int, fields: list[str]) -> list[float]:
    if len(fields) != _FIELD_COUNT:
        problem = f"{len(fields)} columns, where the Standard Workload Format has {_FIELD_COUNT}"
        raise KwotaError(f"{source}, line {line}: {problem}")
    numbers = []
    for column, name, largest in _READ:
        try:
            value = float(fields[column - 1])
        except ValueError:
            value = math.nan
        if not abs(value) <= largest:
            problem = f"{fields[column - 1][:40]!r} is not a number up to {largest:,}"
            raise KwotaError(f"{source}, line {line}, column {column} ({name}): {problem}")
        numbers.append(value)
    return numbers
