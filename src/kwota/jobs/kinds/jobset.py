"""JobSet: a role for each replicated job. Its status counts Jobs, not pods."""

from collections.abc import Sequence

from kwota.api.unstructured import Doc, Path, dig, true_condition
from kwota.jobs.kind import Adapter, Outcome, Role
from kwota.jobs.kinds.batch import COMPLETION_INDEX, pods_at_once


class JobSet(Adapter):
    """Each replicated Job is a role."""

    framework = "jobset.x-k8s.io/jobset"
    api_version = "jobset.x-k8s.io/v1alpha2"
    kind = "JobSet"
    plural = "jobsets"
    operator = "jobset.sigs.k8s.io/jobset-controller"
    success_condition = "Completed"

    def roles(self, doc: Doc) -> Sequence[Role]:
        succeeded = {status["name"]: status.get("succeeded", 0) for status in _statuses(doc)}
        return [
            replicated_role(
                replicated["name"],
                ("spec", "replicatedJobs", index, "template", "spec", "template"),
                jobs=replicated.get("replicas", 1),
                pods=pods_at_once(replicated["template"]["spec"]),
                succeeded=succeeded.get(replicated["name"], 0),
            )
            for index, replicated in enumerate(_replicated_jobs(doc))
        ]

    def active(self, doc: Doc) -> bool:
        return any(status.get("active") for status in _statuses(doc))

    def ready(self, doc: Doc) -> bool:
        ready: int = sum(status.get("ready", 0) + status.get("succeeded", 0) for status in _statuses(doc))
        wanted: int = sum(replicated.get("replicas", 1) for replicated in _replicated_jobs(doc))
        return ready >= wanted

    def outcome(self, doc: Doc) -> Outcome | None:
        ended = true_condition(doc, "Completed", "Failed")
        return Outcome(ended["type"] == "Completed", ended.get("message", "")) if ended else None


def replicated_role(
    name: str, path: Path, *, jobs: int, pods: int, succeeded: int, template: Doc | None = None
) -> Role:
    """For so many `jobs` of so many `pods` each, of which some jobs have `succeeded`."""
    return Role(
        name=name.lower(),
        count=jobs * pods,
        path=path,
        template=template,
        done=succeeded * pods,
        index_label=COMPLETION_INDEX,
        subgroup_label="jobset.sigs.k8s.io/job-index",
        subgroup_count=jobs,
    )


def _replicated_jobs(doc: Doc) -> list[Doc]:
    return list(dig(doc, "spec", "replicatedJobs", default=()))


def _statuses(doc: Doc) -> list[Doc]:
    return list(dig(doc, "status", "replicatedJobsStatus", default=()))


JOB_SET = JobSet()
