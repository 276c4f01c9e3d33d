"""JobSet: a role for each replicated job. Its status counts Jobs, not pods."""

from collections.abc import Sequence

from kwota.api.unstructured import Doc, dig, true_condition
from kwota.jobs.kind import Adapter, Outcome, Role
from kwota.jobs.kinds.batch import COMPLETION_INDEX, pods_at_once


class JobSet(Adapter):
    """Each replicated Job is a role."""

    framework = "jobset.x-k8s.io/jobset"
    api_version = "jobset.x-k8s.io/v1alpha2"
    kind = "JobSet"
    plural = "jobsets"

    def roles(self, doc: Doc) -> Sequence[Role]:
        succeeded = {status["name"]: status.get("succeeded", 0) for status in _statuses(doc)}
        roles = []
        for index, replicated in enumerate(_replicated_jobs(doc)):
            jobs, pods = replicated.get("replicas", 1), pods_at_once(replicated["template"]["spec"])
            role = Role(
                name=replicated["name"].lower(),
                count=jobs * pods,
                path=("spec", "replicatedJobs", index, "template", "spec", "template"),
                done=succeeded.get(replicated["name"], 0) * pods,
                index_label=COMPLETION_INDEX,
                subgroup_label="jobset.sigs.k8s.io/job-index",
                subgroup_count=jobs,
            )
            roles.append(role)
        return roles

    def active(self, doc: Doc) -> bool:
        return any(status.get("active") for status in _statuses(doc))

    def ready(self, doc: Doc) -> bool:
        ready: int = sum(status.get("ready", 0) + status.get("succeeded", 0) for status in _statuses(doc))
        wanted: int = sum(replicated.get("replicas", 1) for replicated in _replicated_jobs(doc))
        return ready >= wanted

    def outcome(self, doc: Doc) -> Outcome | None:
        ended = true_condition(doc, "Completed", "Failed")
        return Outcome(ended["type"] == "Completed", ended.get("message", "")) if ended else None


def _replicated_jobs(doc: Doc) -> list[Doc]:
    return list(dig(doc, "spec", "replicatedJobs", default=()))


def _statuses(doc: Doc) -> list[Doc]:
    return list(dig(doc, "status", "replicatedJobsStatus", default=()))


JOB_SET = JobSet()
