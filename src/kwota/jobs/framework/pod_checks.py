"""Holds the pods that exist to what their Workload was admitted with."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kwota.api import annotations
from kwota.api.charges import unpaid
from kwota.api.quantity import Amounts, format_amounts
from kwota.api.reports import PodsLarger
from kwota.api.workload import Workload
from kwota.jobs.framework.actions import Action, DeletePod, Notify, Target, UpdateWorkload
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job_pods import JobPod
from kwota.jobs.kinds.pod import POD


class LargePod(NamedTuple):
    """A pod that was created larger than its template, as by a webhook that adds a sidecar."""

    pod_set: str
    requests: Amounts
    running: bool


def delete_pods(pods: Iterable[JobPod], reason: str, message: str) -> list[Action]:
    return [DeletePod(Target(POD, pod.metadata), reason, message) for pod in pods if not pod.deleted]


def outgrown_message(resources: list[str]) -> str:
    return f"The pod asks for more {', '.join(resources)} than it was admitted with"


def check_sizes(workload: Workload, cluster: ClusterFacts) -> list[Action]:
    """A pod that was resized is deleted. One that was born larger would only come again, so its job is charged."""
    actions: list[Action] = []
    born_larger = []
    for pod in cluster.job_pods.of(workload):
        if pod.deleted or not (resources := unpaid(dict(pod.requests), workload, pod.pod_set, cluster.config)):
            continue
        if pod.resized:
            message = outgrown_message(resources)
            actions += [
                *delete_pods([pod], "NotAdmitted", message),
                Notify(Target(POD, pod.metadata), "Stopped", message),
            ]
        elif pod.controller:  # one that was copied by hand says nothing of the job's pods
            born_larger.append(LargePod(pod.pod_set, dict(pod.requests), pod.running))
    return actions + charge_for(born_larger, workload) if born_larger else actions


def charge_for(pods: list[LargePod], workload: Workload) -> list[Action]:
    """Their size goes into the Workload first, so that it outlasts an eviction."""
    known = annotations.pod_requests(workload.metadata.annotations)
    sizes = {name: dict(requests) for name, requests in known.items()}
    for pod in pods:
        size = sizes.setdefault(pod.pod_set, {})
        size.update({resource: amount for resource, amount in pod.requests.items() if amount > size.get(resource, 0)})
    if sizes == known:
        return [PodsLarger(workload.key, running=any(pod.running for pod in pods))]
    text = msgspec.json.encode({name: format_amounts(size) for name, size in sizes.items()}).decode()
    metadata = replace(workload.metadata, annotations=workload.metadata.annotations | {annotations.POD_REQUESTS: text})
    return [UpdateWorkload(workload, replace(workload, metadata=metadata))]
