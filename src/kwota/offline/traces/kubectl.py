"""The output of `kubectl get jobs` or `kubectl get workloads`, as JSON or YAML."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from kwota.api import keys
from kwota.api.annotations import Ends
from kwota.api.concurrent_admission import is_variant
from kwota.api.meta import without_nulls
from kwota.api.pods import PodTemplate, pod_requests
from kwota.api.quantity import format_amount
from kwota.api.unstructured import Doc, annotations_of, dig, labels_of, metadata_of, put
from kwota.api.users import USER
from kwota.api.workload import Workload
from kwota.documents import parse_documents
from kwota.errors import KwotaError
from kwota.jobs.kinds.batch import pods_at_once
from kwota.manifests import objects_in
from kwota.offline.pasts import arrival_order, latest_time, limit_of, naming, past_of, queue_of, without_twins
from kwota.offline.traces import cells
from kwota.offline.traces.filters import RowSelection, position_of
from kwota.offline.traces.remarks import NEVER_RAN, ONE_POD, STILL_RUNNING, Remarks
from kwota.offline.traces.request import TraceRequest
from kwota.offline.traces.rows import MAX_PODS, MAX_SECONDS, JobShape, Requested, Row, Trace, Vocabulary
from kwota.offline.traces.shapes import count_from_first
from kwota.offline.traces.table import priority_in

_KINDS = (("batch", "Job"), (keys.PREFIX.rstrip("/"), Workload.kind))
_FIELDS = ("name", "namespace", "queue", "user", "priority")  # they and the labels are its columns
_MOST_LABELS = 200


def read_dump(source: str, text: str, request: TraceRequest, vocabulary: Vocabulary) -> Trace:
    request.allow_only(source, "kubectl's output", "--queue", "--column", "--where", "--overruns")
    if stray := request.columns.keys() - _FIELDS:
        raise KwotaError(f"{source}: kubectl's output takes no --column {min(stray)}")
    remarks = Remarks(source, "object")
    everything, times = [], []
    for place, doc in _objects(source, text):
        with naming(f"{source}: {place}"):
            if (doc["apiVersion"].partition("/")[0], doc["kind"]) not in _KINDS:
                remarks.add("left out {} of other kinds than Job and Workload", place)
                continue
            doc = put(without_nulls(doc), ("metadata", "namespace"), dig(doc, "metadata", "namespace") or "default")
            if not (meta := metadata_of(doc)).name:
                raise ValueError("metadata.name: is required")
            if not meta.creation_timestamp:
                raise ValueError("metadata.creationTimestamp: is required; give a job that is yet to run as a manifest")
            times.append(latest_time(doc))
            everything.append(doc)
    docs = sorted((doc for doc in without_twins(everything) if not is_variant(metadata_of(doc))), key=arrival_order)
    if not docs:
        return Trace([], remarks.notes())
    reader = _Dump(source, docs, request, vocabulary, remarks, max(filter(None, times)))
    rows = []
    for doc in docs:
        with naming(f"{source}: {_label(doc)}"):
            rows += [row] if (row := reader.row_of(doc)) else []
    notes = [*reader.selection.notes(), *remarks.notes()]
    if repeats := len(everything) - len(docs):
        notes.append(f"{source}: left out {repeats:,} of its objects, for which another Workload stands")
    return Trace(rows, notes, count_from_first(source, rows), is_export=True)


def _objects(source: str, text: str) -> Iterator[tuple[str, Doc]]:
    documents = parse_documents(text, source)
    listed = [each for document in documents for each in (document if isinstance(document, list) else [document])]
    for place, doc in objects_in(listed, source):
        match doc:
            case {"apiVersion": str(), "kind": str()}:
                yield _label(doc) or place, doc
            case {"jobs": list()}:
                raise KwotaError(f"{source}: sacct's JSON and YAML are not read; run it with --parsable2")
            case _:
                raise KwotaError(f"{source}: {place}: it has no apiVersion and kind. Save any other table as CSV")


def _label(doc: Any) -> str:
    match doc:
        case {"kind": str(kind), "metadata": {"name": str(name)}}:
            return f"{kind:.100} {name:.300}"
    return ""


class _Dump:
    def __init__(
        self,
        source: str,
        docs: list[Doc],
        request: TraceRequest,
        vocabulary: Vocabulary,
        remarks: Remarks,
        now: datetime,
    ) -> None:
        self._request, self._vocabulary, self._remarks, self._now = request, vocabulary, remarks, now
        labels = Counter(key for doc in docs for key in labels_of(doc))
        self._labels = [key for key, _ in labels.most_common(_MOST_LABELS)]
        titles = [*_FIELDS, *self._labels]
        self.selection = RowSelection(source, request.where, titles)
        stated = {field: request.columns.get(field, field) for field in _FIELDS}
        self._columns = {
            name: position_of(source, "--column", title, titles) for name, title in stated.items() if title
        }

    def row_of(self, doc: Doc) -> Row | None:
        meta, past, place = metadata_of(doc), past_of(doc, self._now), _label(doc)
        owner = meta.controller if doc["kind"] == Workload.kind else None
        name = owner.name if owner else meta.name
        priority = labels_of(doc).get(keys.PRIORITY_CLASS) or str(dig(doc, "spec", "priority", default=""))
        record = [name, meta.namespace, queue_of(doc), annotations_of(doc).get(USER, ""), priority]
        record += [meta.labels.get(key, "") for key in self._labels]
        if not self.selection.keeps(record):
            return None
        fields = dict.fromkeys(_FIELDS, "") | {field: record[position] for field, position in self._columns.items()}
        if past.ran is None:
            self._remarks.add(NEVER_RAN if past.is_over else "left out {} that had yet to run", place)
            return None
        if not (queue := fields["queue"] or self._request.queue or self._default_queue(meta.namespace)):
            self._remarks.add("left out {} in no queue. Give one with --queue, or --column queue=namespace", place)
            return None
        if not past.is_over:
            self._remarks.add(STILL_RUNNING, place)
        pods, requests = self._pods(doc)
        if not pods:
            self._remarks.add("left out {} with no pods", place)
            return None
        # A queue that another column names need not be in the job's own namespace.
        namespace = "" if self._request.columns.keys() & {"queue", "namespace"} == {"queue"} else fields["namespace"]
        shape = JobShape(namespace, queue, priority_in(fields["priority"], self._vocabulary), pods, requests)
        assert meta.creation_timestamp
        submit, duration = meta.creation_timestamp.timestamp(), cells.seconds(str(past.ready_after + past.ran))
        limit = limit_of(doc) and cells.whole_number(str(limit_of(doc)), 1, MAX_SECONDS)
        row = Row(fields["name"] or name, submit, duration, limit, shape, fields["user"])
        row.ends = Ends.FAILED if past.failed else Ends.SUCCEEDED
        is_for_a_job = owner and owner.kind == "Job" and keys.SLICE_REPLACEMENT_FOR not in meta.annotations
        uid = owner.uid if owner and is_for_a_job else meta.uid
        row.identity = uid or f"{meta.namespace}/{meta.name} {submit}"  # an export that was tidied has no uid
        return row

    def _default_queue(self, namespace: str) -> str:
        return "default" if (namespace, "default") in self._vocabulary.local_queues else ""

    def _pods(self, doc: Doc) -> tuple[int, Requested]:
        """A Workload that was admitted in part counts the pods that it got."""
        if doc["kind"] == Workload.kind:
            given = dig(doc, "status", "admission", "podSetAssignments", default=())
            counts = {each.get("name"): each["count"] for each in given if "count" in each}
            sets = [
                (counts.get(each.get("name"), each.get("count", 1)), each["template"])
                for each in doc["spec"]["podSets"]
            ]
        else:
            sets = [(pods_at_once(doc["spec"]), doc["spec"]["template"])]
        specs = [
            (cells.whole_number(str(count), 0, MAX_PODS), msgspec.convert(each, PodTemplate).spec)
            for count, each in sets
        ]
        if any(spec.node_selector or spec.affinity or spec.resource_claims for _, spec in specs):
            self._remarks.add("left out the node selectors, affinities and device claims of {}", _label(doc))
        sizes = [(count, pod_requests(spec)) for count, spec in specs if count]
        pods, amounts = sum(count for count, _ in sizes), sizes[0][1] if sizes else {}
        if any(each != amounts for _, each in sizes):
            self._remarks.add(ONE_POD, _label(doc))
            pods, amounts = (
                1,
                sum((Counter({name: n * count for name, n in each.items()}) for count, each in sizes), Counter()),
            )
        return pods, tuple(
            (name, format_amount(name, amount)) for name, amount in sorted(amounts.items()) if amount > 0
        )
