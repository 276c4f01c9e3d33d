"""Before anything starts: what in the manifests cannot be run here, and what will have no effect."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from kwota.api.cluster import Node
from kwota.api.job_names import dependency_annotations, names_in, spellings
from kwota.api.names import suggestion
from kwota.api.unstructured import annotations_of
from kwota.errors import KwotaError
from kwota.jobs.kinds.batch import pods_at_once
from kwota.manifests import Manifest, refuse
from kwota.offline.run.batch import gpus_of
from kwota.offline.run.containers import Commands, obstacles, unused_fields
from kwota.offline.run.gpus import VARIABLE, Gpus
from kwota.offline.setup import Setup
from kwota.offline.wording import counted, some_of

MOST_PODS_AT_ONCE = 1000
_CLUSTER_ONLY = ("podFailurePolicy", "successPolicy")


def check(setup: Setup, gpus: Gpus) -> list[str]:
    """Raises KwotaError, or returns notes for the user."""
    if not setup.jobs:
        raise KwotaError("nothing to run: the manifests have no Job")
    refuse([f"{job}: {problem}" for job in setup.jobs for problem in _problems(job, gpus)])
    refuse(list(_unknown_predecessors(setup.jobs)))
    notes = unused_notes(setup)
    if setup.of_type(Node):
        notes.append("Every pod runs on this machine, whichever Node it is meant for")
    return notes


def unused_notes(setup: Setup) -> list[str]:
    unused = defaultdict(list)
    for job in setup.jobs:
        for field in unused_fields(job.body["spec"]["template"]["spec"]):
            unused[field].append(job.key)
    return [f"Of no effect on one machine: {field}, in {some_of(jobs)}" for field, jobs in unused.items()]


def _problems(job: Manifest, gpus: Gpus) -> Iterator[str]:
    spec = job.body["spec"]
    yield from (f"spec.{field}: `kwota run` does not support it" for field in _CLUSTER_ONLY if field in spec)
    if pods_at_once(spec) > MOST_PODS_AT_ONCE:
        yield f"spec.parallelism: `kwota run` starts {MOST_PODS_AT_ONCE:,} pods of a Job at most"
    yield from pod_problems(job, gpus)


def _unknown_predecessors(jobs: Sequence[Manifest]) -> Iterator[str]:
    """No other job can come, so its dependent would only idle for an hour."""
    names = defaultdict(set)
    for job in jobs:
        names[job.body["metadata"]["namespace"]].add(job.body["metadata"]["name"])
    for job in jobs:
        known = names[job.body["metadata"]["namespace"]]
        for key, text in dependency_annotations(annotations_of(job.body)).items():
            for each in names_in(text):
                if each.name not in known or each.kind not in ("", *spellings(job.kind)):
                    hint = suggestion(each.name, known - {job.body["metadata"]["name"], each.name})
                    yield f"{job}: metadata.annotations[{key}]: {each} is not among these Jobs{hint}"


def pod_problems(job: Manifest, gpus: Gpus) -> Iterator[str]:
    """What keeps its pods from running as processes of this machine."""
    if job.kind != "Job":
        yield "a Workload has no pods to run; give its Job instead, or try `kwota simulate`"
        return
    spec = job.body["spec"]
    commands = msgspec.convert(spec["template"]["spec"], Commands)
    yield from (f"spec.template.spec.{obstacle}" for obstacle in obstacles(commands))
    wanted = gpus_of(spec["template"])
    if gpus.devices is not None and wanted > len(gpus.devices):
        yield f"each pod asks for {counted(wanted, 'GPU')}, but {VARIABLE} lists {len(gpus.devices)}"
