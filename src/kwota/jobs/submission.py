"""From what `kwota submit` is told to plain Jobs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kwota.api import keys
from kwota.api.annotations import ARRAY_LIMIT, ArrayLimit
from kwota.api.unstructured import Doc
from kwota.jobs.kinds.batch import INDEX_VARIABLE, JOB

ARRAY_LABEL = "kwota/array"
ARRAY_SIZE_LABEL = "kwota/array-size"
DEFAULT_QUEUE = "default"
NO_IMAGE = "none"  # a Job must name one, even where none is used
MOST_TASKS = 10_000

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)
# A pod that a reboot or a drain has stopped has not failed.
_IGNORE_DISRUPTIONS = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


class Array(NamedTuple):
    indexes: Sequence[int]
    at_once: int | None = None


def parse_array(text: str) -> Array:
    """Slurm's form: 0-99, 1,3,7-9 or 0-15:4, and %N at the end. Raises ValueError."""
    listed, has_limit, limit = text.replace(" ", "").partition("%")
    found = [_RANGE.fullmatch(part) for part in listed.split(",")]
    if not all(found) or (has_limit and not re.fullmatch(r"[1-9]\d{0,8}", limit, re.ASCII)):
        raise ValueError(f"{text!r:.100} is not a list of indexes such as 0-99, 1,3,7-9 or 0-99%8")
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1, int(each[3] or 1)) for each in found if each]
    if not all(ranges):
        raise ValueError(f"{text!r:.100} has a range that ends before it begins")
    if sum(map(len, ranges)) > MOST_TASKS:
        raise ValueError(f"an array has at most {MOST_TASKS:,} tasks")
    return Array(sorted({index for each in ranges for index in each}), int(limit) if has_limit else None)


@dataclass(frozen=True, kw_only=True)
class Submission:
    """One job, or an array of them. Its texts reach the program as they are."""

    name: str
    command: Sequence[str]
    queue: str = ""
    resources: Mapping[str, str] = field(default_factory=dict)
    priority: str = ""
    seconds: int | None = None
    retries: int = 0
    image: str = ""
    folder: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    array: Array | None = None
    earlier_tasks: int = 0  # of the array that these join
    kept_seconds: int | None = None  # after its end
    dependencies: Mapping[str, str] = field(default_factory=dict)  # as annotations

    def jobs(self) -> Iterator[Doc]:
        """Each task is a Job of its own, so that it gets quota, fails and is preempted by itself."""
        if self.array is None:
            yield self._job(self.name, {}, self.env)
            return
        labels = {ARRAY_LABEL: self.name, ARRAY_SIZE_LABEL: str(self.earlier_tasks + len(self.array.indexes))}
        for index in self.array.indexes:
            yield self._job(f"{self.name}-{index}", labels, {**self.env, INDEX_VARIABLE: str(index)})

    def _job(self, name: str, labels: Mapping[str, str], env: Mapping[str, str]) -> Doc:
        limit = str(self.seconds) if self.seconds else ""
        container = {
            "name": "main",
            "image": self.image or NO_IMAGE,
            "command": list(map(_literal, self.command)),
            "workingDir": self.folder,
            "env": [{"name": variable, "value": _literal(value)} for variable, value in env.items()],
            "resources": self._requests_and_limits(),
        }
        queueing = {keys.QUEUE: self.queue, keys.PRIORITY_CLASS: self.priority, keys.MAX_EXEC_TIME: limit}
        return {
            "apiVersion": JOB.api_version,
            "kind": JOB.kind,
            "metadata": {"name": name, "labels": _without_empty(queueing) | dict(labels)} | self._annotations(),
            "spec": {
                "suspend": True,  # even if no webhook is there to do it
                "backoffLimit": self.retries,
                **_without_empty({"ttlSecondsAfterFinished": self.kept_seconds}),
                "podFailurePolicy": {"rules": [_IGNORE_DISRUPTIONS]},
                "template": {"spec": {"restartPolicy": "Never", "containers": [_without_empty(container)]}},
            },
        }

    def _annotations(self) -> Doc:
        at_once = self.array.at_once if self.array else None
        limit = {ARRAY_LIMIT: str(ArrayLimit(self.name, at_once))} if at_once else {}
        return _without_empty({"annotations": {**limit, **self.dependencies}})

    def _requests_and_limits(self) -> Doc:
        """A limit on CPU would only throttle it beside idle cores."""
        limits = {resource: amount for resource, amount in self.resources.items() if resource != "cpu"}
        return _without_empty({"requests": dict(self.resources), "limits": limits})


def _literal(text: str) -> str:
    """Kubernetes would fill in $(NAME), and reads $$ as $."""
    return text.replace("$", "$$")


def _without_empty(fields: Doc) -> Doc:
    return {name: value for name, value in fields.items() if value}
