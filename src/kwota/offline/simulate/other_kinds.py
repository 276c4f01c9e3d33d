"""Jobs of other kinds than batch/v1 Job are played by the Workloads that the controller would make of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from kwota.api import keys
from kwota.api.annotations import DURATION, ENDS, READY_AFTER, SUBMIT_AT
from kwota.api.cluster_state import ClusterState
from kwota.api.config import Configuration
from kwota.api.meta import without_nulls
from kwota.api.unstructured import annotations_of, labels_of, metadata_of, put
from kwota.api.workload import Workload
from kwota.jobs.catalogue import KINDS, kind_of
from kwota.jobs.framework.actions import Notify
from kwota.jobs.framework.job import named_by
from kwota.jobs.framework.templates import template_of
from kwota.jobs.kinds.pod import POD
from kwota.jobs.support import unsupported
from kwota.manifests import Manifest, refuse
from kwota.offline.job_rules import template_problems
from kwota.offline.previews import Previewer, Unqueued
from kwota.offline.setup import Setup, decoded_as, is_other_job
from kwota.offline.simulate.arrivals import duration_of
from kwota.offline.wording import some_of

_RUNTIMES = {(each.api_version, each.kind): each for kind in KINDS for each in kind.runtime_kinds}
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)  # a Workload gets its age as it arrives
_NO_DURATION = f"without {DURATION} or a time limit, nothing says how long it runs"
_PREBUILT = "its prebuilt Workload stands for it, if that is among the files"
_WHY_UNQUEUED = {
    Unqueued.UNKNOWN_KIND: "Kwota does not queue its kind and apiVersion",
    Unqueued.UNLISTED_KIND: "the Configuration's integrations.frameworks does not turn its kind on",
    Unqueued.UNMANAGED_NAMESPACE: "its namespace is outside managedJobsNamespaceSelector",
    Unqueued.NO_QUEUE: "it names no queue",
    Unqueued.PASSED_BY: "it is a part of another job",
    Unqueued.WANTS_NONE: "it wants no pods, or is being deleted",
}


def is_for_other_kinds(manifest: Manifest) -> bool:
    """Whether it is such a job, or a runtime for one."""
    return is_other_job(manifest) or (manifest.body["apiVersion"], manifest.kind) in _RUNTIMES


def add_other_kinds(setup: Setup, manifests: Sequence[Manifest], config: Configuration) -> None:
    """Adds their Workloads to the set-up's jobs, which stay in file order. `config` says which kinds are queued."""
    others = [each for each in manifests if is_other_job(each)]
    refuse([f"{job}: Kwota does not queue {job.body['apiVersion']} {job.kind}" for job in others if _is_astray(job)])
    setup.add_namespaces(job.body["metadata"]["namespace"] for job in others)
    left_out: dict[str, list[Manifest]] = defaultdict(list)
    wanted: list[Manifest] = []
    for job in others:
        (left_out[why] if (why := _why_not_submitted(job)) else wanted).append(job)

    played = {_identity(job): [job] for job in setup.jobs}
    taken = {job.key for job in setup.jobs if job.kind == Workload.kind}
    problems = []
    for job, result in _drafted(wanted, manifests, setup, config):
        if isinstance(result, Notify):
            problems.append(f"{job}: cannot be queued: {result.message}")
        elif isinstance(result, Unqueued):
            left_out[_WHY_UNQUEUED[result]].append(job)
        elif faults := _workload_problems(result, taken):
            problems += [f"{job}: {fault}" for fault in faults]
        elif duration_of(part := _standing_in_for(job, result)) is None:
            left_out[_NO_DURATION].append(job)
        else:
            played.setdefault(_identity(job), []).append(part)
    refuse(list(dict.fromkeys(problems)))

    setup.jobs = [part for each in manifests for part in played.get(_identity(each), ())]
    setup.notes += [f"{job}: {remark}" for job in others for remark in unsupported(job.body, config)]
    for why, jobs in left_out.items():
        setup.notes.append(f"Left out {some_of([f'{job.kind} {job.key}' for job in jobs], 10)}: {why}")


def _identity(manifest: Manifest) -> tuple[str, str, str]:
    return manifest.body["apiVersion"], manifest.kind, manifest.key


def _is_astray(job: Manifest) -> bool:
    return keys.QUEUE in labels_of(job.body) and kind_of(job.body["apiVersion"], job.kind) is None


def _why_not_submitted(job: Manifest) -> str | None:
    """Such a job is not judged either, so that a folder may hold it."""
    kind = kind_of(job.body["apiVersion"], job.kind)
    if kind is None:
        return _WHY_UNQUEUED[Unqueued.UNKNOWN_KIND]
    if named_by(metadata_of(job.body), keys.PREBUILT_WORKLOAD):
        return _PREBUILT
    return _NO_DURATION if kind is not POD and duration_of(job) is None else None  # a pod may be one of a group


def _drafted(
    jobs: Sequence[Manifest], manifests: Sequence[Manifest], setup: Setup, config: Configuration
) -> Iterator[tuple[Manifest, Workload | Unqueued | Notify]]:
    if not jobs:
        return
    kinds = ((_RUNTIMES.get((each.body["apiVersion"], each.kind)), each) for each in manifests)
    runtimes = [decoded_as(kind, manifest) for kind, manifest in kinds if kind]
    previewer = Previewer(ClusterState(config, [*setup.objects, *runtimes], _ANY_TIME))
    for preview in previewer.submit(jobs):
        yield previewer.manifest_of(preview), preview.result


def _workload_problems(workload: Workload, taken: set[str]) -> list[str]:
    if workload.key in taken:
        return [f"its Workload would be {workload.key}, which is among the files already"]
    if negative := [each.name for each in workload.spec.pod_sets if each.count < 0]:
        return [f"pod set {name}: its number of pods must not be negative" for name in negative]
    return [
        f"pod set {pod_set.name}: {problem}"
        for pod_set in workload.spec.pod_sets
        for problem in template_problems(without_nulls(template_of(pod_set)))
    ]


def _standing_in_for(job: Manifest, workload: Workload) -> Manifest:
    """The Workload, with the job's kind and times, and the name by which users know it."""
    times = {
        key: text for key, text in annotations_of(job.body).items() if key in (SUBMIT_AT, DURATION, READY_AFTER, ENDS)
    }
    body = {"apiVersion": Workload.api_version, "kind": Workload.kind} | msgspec.json.decode(
        msgspec.json.encode(workload)
    )
    body = put(body, ("metadata", "annotations"), workload.metadata.annotations | times)
    return Manifest(job.source, job.kind, workload.job_key, body)
