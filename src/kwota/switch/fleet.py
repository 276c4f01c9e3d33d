"""What a switch has to say of MultiKueue, on a manager and on a worker."""

import base64
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.queues import AdmissionCheck, ClusterQueue
from kwota.api.remote import MultiKueueCluster
from kwota.api.slices import is_marked_elastic
from kwota.api.status import holds_quota
from kwota.api.unstructured import Doc, dig
from kwota.api.workload import Workload
from kwota.checks.multikueue.activity import dispatching_queues
from kwota.checks.multikueue.kinds import PODS_SORT, job_of_workload, sort_of
from kwota.explain.phrases import job_names
from kwota.jobs.framework.stored import LONE_WORKLOAD, POD_GROUP
from kwota.jobs.kinds.batch import JOB
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, Forbidden, NotFound
from kwota.kube.informer import Informer
from kwota.kube.objects import SECRETS, read
from kwota.kube.resources import WORKLOADS, Resource
from kwota.kube.untrusted import BadKubeconfig, untrusted_credentials
from kwota.offline.wording import some_of
from kwota.switch.findings import Findings

_CLUSTERS = Resource.of(MultiKueueCluster)
_TRIED = (sort_of(JOB.api_version, JOB.kind), PODS_SORT, POD_GROUP, LONE_WORKLOAD)  # the last: an offer with no copy


async def survey_workers(client: Client, namespace: str) -> dict[str, str]:
    """For each MultiKueueCluster, why Kwota could not use its kubeconfig, or nothing. No worker is contacted."""
    try:
        clusters = await client.list(_CLUSTERS.path(), MultiKueueCluster)
    except (Forbidden, NotFound):  # the inspection names what it may not list
        return {}
    return {each.key: await _kubeconfig_problem(client, namespace, each) for each in clusters}


async def _kubeconfig_problem(client: Client, namespace: str, cluster: MultiKueueCluster) -> str:
    if not (source := cluster.spec and cluster.spec.cluster_source.kube_config):
        return ""  # the inspection refuses a ClusterProfile
    if source.location_type == "Path":
        return f"Kwota's pods will lack the file {source.location}: put it in a Secret"
    key = f"{namespace}/{source.location}"
    try:
        if not (text := dig(await read(client, SECRETS, key), "data", "kubeconfig")):
            return f"there is no Secret {key} with the key kubeconfig"
        untrusted_credentials(base64.b64decode(text))
    except (BadKubeconfig, Forbidden) as error:
        return f"Secret {key}: {error}"
    return ""


def note_fleet(findings: Findings, state: ClusterState, workers: Mapping[str, str]) -> None:
    """`workers` is what `survey_workers` has found."""
    if workers:
        findings.found.append(f"MultiKueue: this is the manager of {some_of(list(workers), 10)}")
        findings.problems += [f"MultiKueueCluster {name}: {why}" for name, why in workers.items() if why]
        findings.warnings.append(
            "MultiKueue: the rights on the workers were not checked. Kwota needs those that "
            "`kwota manifests --worker-rbac` prints, which may be more than Kueue has"
        )
    workloads = list(state.of_type(Workload))
    findings.warnings += offer_warnings(workloads, "one that Kueue is just sending starts over")
    dispatching = dispatching_queues([*state.of_type(AdmissionCheck), *state.of_type(ClusterQueue)])
    if unrecorded := [each for each in workloads if _lacks_a_worker(each, dispatching)]:
        findings.warnings.append(
            f"MultiKueue: no worker is recorded or nominated for {job_names(unrecorded)}, in spite of quota. "
            "One that runs on a worker all the same starts over, so let it end first"
        )
    if untried := [each for each in workloads if _is_dispatched(each) and not _has_been_tried(each)]:
        findings.warnings.append(
            "MultiKueue: a switch has been tried only under Jobs and pods that are not elastic, so "
            f"{job_names(untried)} might start over"
        )


async def hand_back_warnings(client: Client) -> list[str]:
    """As far as the cluster can be read: the way back must stay open while Kwota is down."""
    with suppress(ApiError):
        if await client.list(_CLUSTERS.path(), Doc):
            await (workloads := Informer(client, WORKLOADS, Workload)).relist()
            risk = "Kueue may run one that is admitted during the switch without ever recording its worker"
            return offer_warnings(workloads.objects.values(), risk)
    return []


def offer_warnings(workloads: Iterable[Workload], risk: str) -> list[str]:
    """A queue that is held withdraws its offers, and leaves alone what runs."""
    offered = [each for each in workloads if holds_quota(each) and each.status.nominated_cluster_names]
    queues = sorted({each.status.admission.cluster_queue for each in offered if each.status.admission})
    if not queues:
        return []
    return [
        f"MultiKueue: workers have offers for {job_names(offered)}, and {risk}. First run "
        f"`kwota stop clusterqueue {' '.join(queues)} --keep-already-running`, and `kwota resume` afterwards"
    ]


def _lacks_a_worker(workload: Workload, dispatching: Container[str]) -> bool:
    status = workload.status
    is_for_a_worker = status.admission is not None and status.admission.cluster_queue in dispatching
    return is_for_a_worker and holds_quota(workload) and not (status.cluster_name or status.nominated_cluster_names)


def _is_dispatched(workload: Workload) -> bool:
    """Seen from the manager, or from its worker."""
    return holds_quota(workload) and bool(workload.status.cluster_name or keys.ORIGIN in workload.metadata.labels)


def _has_been_tried(workload: Workload) -> bool:
    return job_of_workload(workload).sort in _TRIED and not is_marked_elastic(workload.metadata)
