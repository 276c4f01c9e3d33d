"""Refuses a job that asks for a longer time limit than its queue's QueuePolicy allows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queue_policy_rules import vet
from kwota.api.queues import LocalQueue
from kwota.api.run_time import excess
from kwota.api.unstructured import Doc, dig, labels_of, metadata_of, parse_count
from kwota.api.workload import Workload
from kwota.jobs.catalogue import is_queueable


@dataclass
class RunTimeCheck:
    """Both mappings go by key, and may be live. Whatever slips through, the engine holds back."""

    config: Configuration
    local_queues: Mapping[str, LocalQueue] = field(default_factory=dict)
    policies: Mapping[str, QueuePolicy] = field(default_factory=dict)

    @classmethod
    def among(cls, objects: Iterable[Object], config: Configuration) -> Self:
        wanted = [obj for obj in objects if isinstance(obj, LocalQueue | QueuePolicy)]
        local_queues = {obj.key: obj for obj in wanted if isinstance(obj, LocalQueue)}
        return cls(config, local_queues, {obj.key: obj for obj in wanted if isinstance(obj, QueuePolicy)})

    def problems(self, job: Doc, old: Doc | None = None) -> list[str]:
        """For a job or a Workload that is otherwise valid. A limit that it had already bars no edit."""
        if not self.policies or (old and _asked(old) == _asked(job)) or self._is_part_of_another(job):
            return []
        path, queue, seconds = _asked(job)
        local_queue = self.local_queues.get(f"{job['metadata'].get('namespace')}/{queue}")
        policy = self.policies.get(local_queue.spec.cluster_queue) if local_queue else None
        if policy and seconds and (problem := excess(seconds, vet(policy.spec).in_force.run_time)):
            return [f"{path}: {problem} in ClusterQueue {policy.key}"]
        return []

    def _is_part_of_another(self, job: Doc) -> bool:
        """That one may have started before the max was lowered, and must still get its pods."""
        owner = metadata_of(job).controller
        return owner is not None and (job["kind"] in ("Pod", Workload.kind) or is_queueable(owner, self.config))


def _asked(job: Doc) -> tuple[str, str | None, int | None]:
    """The field that holds its time limit, its LocalQueue, and the seconds."""
    if job["kind"] == Workload.kind:
        name = "maximumExecutionTimeSeconds"
        return f"spec.{name}", dig(job, "spec", "queueName"), dig(job, "spec", name)
    labels = labels_of(job)
    seconds = parse_count(labels.get(keys.MAX_EXEC_TIME, ""))
    return f"metadata.labels[{keys.MAX_EXEC_TIME}]", labels.get(keys.QUEUE), seconds
