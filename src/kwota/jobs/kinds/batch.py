"""Kubernetes' own Job."""

from collections.abc import Iterator, Sequence

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.slices import is_elastic
from kwota.api.unstructured import Doc, annotations_of, dig, metadata_of, parse_bool, parse_count, put, true_condition
from kwota.jobs.kind import Adapter, Elastic, Outcome, Role, with_condition

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
INDEX_VARIABLE = "JOB_COMPLETION_INDEX"


def pods_at_once(spec: Doc) -> int:
    """For the spec of a Job, or of a template for one."""
    parallelism: int = dig(spec, "parallelism", default=1)
    completions: int = dig(spec, "completions", default=parallelism)
    return min(parallelism, completions)


class BatchJob(Adapter):
    """Kubernetes' own Job, which has one role."""

    framework = "batch/job"
    api_version = "batch/v1"
    kind = "Job"
    plural = "jobs"
    operator = "kubernetes.io/job-controller"
    identity_labels = frozenset(("job-name", "controller-uid", "batch.kubernetes.io/controller-uid"))
    template_lock = ("status", "startTime")
    elastic = Elastic()

    def roles(self, doc: Doc) -> Sequence[Role]:
        minimum = annotations_of(doc).get(keys.MIN_PARALLELISM)
        role = Role(
            name="main",
            count=pods_at_once(doc["spec"]),
            path=("spec", "template"),
            min_count=parse_count(minimum) if minimum else None,
            done=_done(doc),
            # Completions that shrank with a partial admission grow back at the next eviction.
            total=None if _completions_follow(doc) else dig(doc, "spec", "completions"),
            index_label=COMPLETION_INDEX,
        )
        return (role,)

    def active(self, doc: Doc) -> bool:
        return bool(dig(doc, "status", "active") or dig(doc, "status", "terminating"))

    def ready(self, doc: Doc) -> bool:
        uncounted = len(dig(doc, "status", "uncountedTerminatedPods", "succeeded", default=()))
        ready: int = dig(doc, "status", "ready", default=0)
        return ready + uncounted + _done(doc) >= pods_at_once(doc["spec"])

    def outcome(self, doc: Doc) -> Outcome | None:
        ended = true_condition(doc, "Complete", "Failed")
        return Outcome(ended["type"] == "Complete", ended.get("message", "")) if ended else None

    def with_outcome(self, status: Doc, outcome: Outcome, now: str) -> Doc:
        """The API server wants a start, the condition that announces the end, and every pod counted."""
        status = {"startTime": now} | put(status, ("uncountedTerminatedPods",), None)
        for kind in ("SuccessCriteriaMet", "Complete") if outcome.succeeded else ("FailureTarget", "Failed"):
            status = with_condition(status, kind, outcome.message, now)
        return status | ({"completionTime": max(now, status["startTime"])} if outcome.succeeded else {})

    def resized(self, doc: Doc, role: Role, count: int) -> Doc:
        doc = put(doc, ("spec", "parallelism"), count)
        return put(doc, ("spec", "completions"), count) if _completions_follow(doc) else doc

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        minimum = annotations_of(doc).get(keys.MIN_PARALLELISM)
        if minimum is not None and (old is None or minimum != annotations_of(old).get(keys.MIN_PARALLELISM)):
            count = pods_at_once(doc["spec"])
            if (parse_count(minimum) or count) >= count:
                yield (
                    f"metadata.annotations[{keys.MIN_PARALLELISM}]: {minimum!r} must be a whole number of at least 1, "
                    f"and below the {count} that the Job runs at once"
                )
        if minimum is not None and is_elastic(metadata_of(doc), config):
            field = f"metadata.annotations[{keys.MIN_PARALLELISM}]"
            yield f"{field}: partial admission and elastic job cannot be used together"
        yield from _completions_problems(doc)
        if old is not None and not self.suspended(old):
            resized = dig(doc, "spec", "parallelism") != dig(old, "spec", "parallelism")
            if resized and keys.MIN_PARALLELISM in annotations_of(old):
                yield "spec.parallelism: cannot change while a Job that allows partial admission is running"
            if not self.suspended(doc) and _completions_follow(doc) != _completions_follow(old):
                yield f"metadata.annotations[{keys.COMPLETIONS_EQUAL_PARALLELISM}]: cannot change while the Job runs"


def _completions_follow(doc: Doc) -> bool:
    return parse_bool(annotations_of(doc).get(keys.COMPLETIONS_EQUAL_PARALLELISM, "")) is True


def _completions_problems(doc: Doc) -> Iterator[str]:
    key = keys.COMPLETIONS_EQUAL_PARALLELISM
    follow = parse_bool(annotations_of(doc).get(key, "false"))
    if follow is None:
        yield f'metadata.annotations[{key}]: must be "true" or "false"'
    if follow and dig(doc, "spec", "completionMode") != "Indexed":
        yield f"metadata.annotations[{key}]: needs a Job with completionMode Indexed"
    if follow and dig(doc, "spec", "completions", default=1) != dig(doc, "spec", "parallelism", default=1):
        yield f"spec.completions: must equal parallelism when {key} is true"


def _done(doc: Doc) -> int:
    """Pods that succeeded, and indexes that have used up their retries."""
    status = doc.get("status") or {}
    ranges = [text for field in ("completedIndexes", "failedIndexes") if (text := status.get(field))]
    if not ranges:
        succeeded: int = status.get("succeeded") or 0
        return succeeded
    # After a Job is scaled down, its status may still list indexes past the new end.
    end: int = dig(doc, "spec", "completions", default=1)
    bounds = (part.split("-") for text in ranges for part in text.split(","))
    return sum(max(0, min(int(bound[-1]) + 1, end) - int(bound[0])) for bound in bounds)


JOB = BatchJob()
