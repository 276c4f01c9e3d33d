"""What a take-over has to say of MultiKueue, on a manager and on a worker."""

import base64
from collections.abc import Mapping

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.remote import MultiKueueCluster
from kwota.api.status import holds_quota
from kwota.api.unstructured import dig
from kwota.api.workload import FINISHED, Workload
from kwota.explain.phrases import job_names
from kwota.kube.client import Client
from kwota.kube.errors import Forbidden, NotFound
from kwota.kube.objects import SECRETS, read
from kwota.kube.resources import Resource
from kwota.kube.untrusted import BadKubeconfig, untrusted_credentials
from kwota.offline.wording import some_of
from kwota.switch.findings import Findings

_CLUSTERS = Resource.of(MultiKueueCluster)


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
    live = [each for each in state.of_type(Workload) if not each.holds(FINISHED)]
    if workers:
        findings.found.append(f"MultiKueue: this is the manager of {some_of(list(workers), 10)}")
        findings.problems += [f"MultiKueueCluster {name}: {why}" for name, why in workers.items() if why]
        findings.warnings += [
            "MultiKueue: the rights on the workers were not checked. Kwota needs those that "
            "`kwota manifests --worker-rbac` prints, which may be more than Kueue has",
            "MultiKueue: neither a manager's take-over nor its hand-back has been tried beside a real Kueue, and the "
            "probe dispatches nothing",
        ]
    sent = [w for w in live if holds_quota(w) and (w.status.cluster_name or w.status.nominated_cluster_names)]
    if sent:
        findings.problems.append(
            f"MultiKueue: taking over what Kueue has dispatched is not proven, so {job_names(sent)} might start over. "
            "Hold their ClusterQueues, and let them end"
        )
    if received := [each for each in live if keys.ORIGIN in each.metadata.labels]:
        findings.warnings.append(
            f"MultiKueue: this is a worker, and its take-over has not been tried under a manager's jobs, such as "
            f"{job_names(received)}. To be sure, take it out of the MultiKueueConfig and let them end"
        )
