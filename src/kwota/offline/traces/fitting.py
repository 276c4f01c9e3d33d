"""Fits a trace of any format to the manifests: its queues, its resources and its limits. Each change gets a note."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from kwota.api.annotations import Ends
from kwota.api.quantity import parse_quantity
from kwota.errors import KwotaError
from kwota.offline.traces.request import Overruns
from kwota.offline.traces.rows import JobShape, Row, Trace, Vocabulary
from kwota.offline.traces.shapes import is_device
from kwota.offline.wording import counted, figure, some_of


def as_name(text: str) -> str:
    """The nearest that Kubernetes allows as the name of a queue or a namespace."""
    return re.sub("[^a-z0-9]+", "-", text.lower())[:63].strip("-")


def fitted(source: str, trace: Trace, vocabulary: Vocabulary, queue: str | None, overruns: Overruns) -> Trace:
    """The rows are changed in place. `queue` takes all the jobs."""
    alike: dict[int, list[Row]] = defaultdict(list)  # by the shape that they share, which is slow to hash
    for row in trace.rows:
        alike[id(row.shape)].append(row)
    router, shapes = _Router(source, vocabulary, queue), dict[JobShape, JobShape]()
    respelt: Counter[str] = Counter()
    uncovered: Counter[str] = Counter()
    for rows in alike.values():
        shape, count = rows[0].shape, len(rows)
        namespace, name = router.route(shape.namespace, shape.queue)
        if not queue and shape.queue not in ("", name):
            respelt[f"{shape.queue[:63]} as {name}"] += count
        elif not queue and shape.namespace not in ("", namespace):
            respelt[f"{shape.namespace[:63]} as {namespace}"] += count
        allowed = tuple(each for each in shape.requests if vocabulary.allows(each[0]))
        if len(allowed) < len(shape.requests):
            uncovered.update({resource: count for resource, _ in shape.requests if not vocabulary.allows(resource)})
        requests = allowed if trace.is_export else shape.requests
        shape = JobShape(namespace, name, shape.priority, shape.pods, requests)
        shape = shapes.setdefault(shape, shape)
        for row in rows:
            row.shape = shape

    remarks = [f"read {some_of(list(respelt))}, for {counted(respelt.total(), 'job')}"] if respelt else []
    if lacking := [f"{name} ({counted(count, 'job')})" for name, count in uncovered.items()]:
        kept = f"no queue covers {some_of(lacking, 10)}, so those never start. --column RESOURCE= leaves one out"
        remarks.append(f"left out {some_of(lacking, 10)}, which no queue covers" if trace.is_export else kept)
    remarks += [*_doubts(shapes.values(), vocabulary), *_fractions(trace.rows, shapes.values())]
    remarks += _treat_overruns(trace.rows, overruns)
    return replace(trace, notes=trace.notes + [f"{source}: {remark}" for remark in remarks])


class _Router:
    """Finds the LocalQueue that a row means. One that is not there keeps its name, and the simulation says so."""

    def __init__(self, source: str, vocabulary: Vocabulary, queue: str | None) -> None:
        self._source, self._queue, self._is_open = source, queue, vocabulary.is_open
        self._known = sorted(vocabulary.local_queues)
        self._homes: dict[str, list[str]] = defaultdict(list)
        for namespace, name in self._known:
            self._homes[name].append(namespace)
        self.route = cache(self._route)

    def _route(self, namespace: str, queue: str) -> tuple[str, str]:
        if self._is_open:
            namespace, _, queue = self._queue.rpartition("/") if self._queue else (namespace, "", queue)
            return as_name(namespace) or "default", as_name(queue) or "main"
        if self._queue or not queue:
            return self._for_all(namespace)
        if queue not in self._homes:
            queue = next((each for each in (queue.lower(), as_name(queue)) if each in self._homes), queue)
        homes = self._homes.get(queue, [])
        if namespace:
            return as_name(namespace) if as_name(namespace) in homes else namespace, queue
        if len(homes) > 1 and "default" not in homes:
            problem = f"say which LocalQueue {queue!r} is meant: there is one in {' and in '.join(homes)}"
            raise KwotaError(f"{self._source}, column namespace: {problem}")
        return homes[0] if len(homes) == 1 else "default", queue

    def _for_all(self, namespace: str) -> tuple[str, str]:
        matches = [key for key in self._known if self._queue in (None, key[1], "/".join(key))]
        matches = [key for key in matches if key[0] == namespace] or matches
        if len(matches) != 1:
            choices = some_of(["/".join(key) for key in self._known], 20) or "the manifests have none"
            problem = f"--queue {self._queue} is not one LocalQueue" if self._queue else "its jobs name no LocalQueue"
            raise KwotaError(f"{self._source}: {problem}; name one with --queue ({choices})")
        return matches[0]


def _doubts(shapes: Iterable[JobShape], vocabulary: Vocabulary) -> Iterator[str]:
    """Traces that are valid, but in which every job would seem to fit."""
    requests = {request for shape in shapes for request in shape.requests}
    if not requests and vocabulary.resources and "pods" not in vocabulary.resources:
        yield f"no job requests anything; add a column for {some_of(sorted(vocabulary.resources))}"
    if small := min((size for name, size in requests if name == "memory" and parse_quantity(size) < 2**20), default=""):
        yield f"column memory: {small} is read as bytes; give a unit, as in 16Gi or --unit memory=Gi"


def _fractions(rows: list[Row], shapes: Iterable[JobShape]) -> Iterator[str]:
    requests = {request for shape in shapes for request in shape.requests}
    for resource in sorted({name for name, size in requests if is_device(name) and parse_quantity(size) % 1})[:10]:
        sizes = {size: float(parse_quantity(size)) for name, size in requests if name == resource}
        jobs, asked, charged = 0, 0.0, 0.0
        for row in rows:
            if (size := sizes.get(dict(row.shape.requests).get(resource, ""), 0)) % 1:
                hours = row.shape.pods * row.duration / 3600
                jobs, asked, charged = jobs + 1, asked + size * hours, charged + math.ceil(size) * hours
        yield (
            f"rounded {resource} up for {counted(jobs, 'job')}, as Kubernetes counts whole ones, "
            f"so that {figure(asked)} hours become {figure(charged)}. If jobs share them, count hundredths: "
            f"multiply the quota by 100, and the amounts too, as with --unit {resource}=100"
        )


def _treat_overruns(rows: list[Row], overruns: Overruns) -> list[str]:
    late = [row for row in rows if row.limit and row.duration > row.limit]
    if not late:
        return []
    jobs = (
        f"{counted(len(late), 'job')} with a duration above the limit ({some_of([row.name[:60] for row in late[:3]])}"
    )
    jobs += ", ...)" if len(late) > 3 else ")"
    if overruns == "deactivate":
        return [f"{jobs} will be deactivated there, with all work lost. --overruns extend raises those limits"]
    for row in late:
        row.limit, row.ends = math.ceil(row.duration), Ends.AT_LIMIT if row.ends is Ends.SUCCEEDED else row.ends
    return [f"raised the limit of {jobs} to that duration. --overruns deactivate keeps the limits"]
