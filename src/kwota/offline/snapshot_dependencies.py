"""A snapshot has Workloads and no jobs, so its dependencies name Workloads."""

from collections.abc import Sequence

from kwota.api.dependencies import dependencies_of, job_uid
from kwota.api.job_names import AFTER, AFTER_ANY, is_dependent
from kwota.api.unstructured import Doc, annotations_of, metadata_of, put
from kwota.api.workload import Workload, WorkloadSpec
from kwota.offline.wording import counted


def with_dependencies(copies: Sequence[Doc], originals: Sequence[Doc]) -> tuple[list[Doc], list[str]]:
    """The copies, and notes. Both lists are in order of age, so an elastic job stands for its last slice."""
    if not any(is_dependent(annotations_of(each)) for each in originals):
        return list(copies), []
    workloads = [Workload(metadata=metadata_of(each), spec=WorkloadSpec(pod_sets=())) for each in originals]
    names = {uid: each.metadata.name for each in workloads for uid in (each.metadata.uid, job_uid(each))}
    docs, lost = [], 0
    for doc, workload in zip(copies, workloads, strict=True):
        awaited: dict[str, list[str]] = {AFTER: [], AFTER_ANY: []}
        for each in dependencies_of(workload):
            if each.link and each.link.uid in names:
                awaited[AFTER if each.must_succeed else AFTER_ANY].append(names[each.link.uid])
            else:
                lost += not each.is_met
        notes = {key: ",".join(each) for key, each in awaited.items() if each}
        docs.append(put(doc, ("metadata", "annotations"), annotations_of(doc) | notes))
    note = f"Left out {counted(lost, 'job')} that others wait for, and so those dependencies"
    return docs, [note] if lost else []
