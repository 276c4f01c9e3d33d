"""What keeps a MultiKueue set-up from dispatching, worded for `kwota check`."""

from collections.abc import Iterator, Sequence

from kwota.api import keys
from kwota.api.fleet_rules import misused_multikueue
from kwota.api.meta import Object, find_condition
from kwota.api.names import subdomain_problem
from kwota.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from kwota.api.remote import MultiKueueCluster
from kwota.api.unstructured import Doc, labels_of
from kwota.checks.multikueue.activity import ACTIVE, dispatches, dispatching_queues, parameters_problem
from kwota.jobs.catalogue import kind_of
from kwota.jobs.kind import Adapter


def fleet_mistakes(objects: Sequence[Object]) -> Iterator[tuple[Object, str]]:
    """Among the administrator's objects."""
    checks = {obj.key: obj for obj in objects if isinstance(obj, AdmissionCheck)}
    for obj in objects:
        match obj:
            case AdmissionCheck() if dispatches(obj) and (problem := parameters_problem(obj)):
                yield obj, problem
            case AdmissionCheck() if not dispatches(obj) and not parameters_problem(obj):
                yield obj, f"spec.controllerName: must be {keys.MULTIKUEUE_CONTROLLER} to use a MultiKueueConfig"
            case ClusterQueue():
                for _, words in misused_multikueue(obj.spec, checks):
                    yield obj, f"spec.admissionChecksStrategy: it {words}, so it admits nothing"
            case MultiKueueCluster() if (active := find_condition(obj.status.conditions, ACTIVE)) and not active.holds:
                yield obj, f"gets no jobs, for {active.reason}: {active.message}"
            case MultiKueueCluster() if obj.spec and (source := obj.spec.cluster_source.kube_config):
                if source.location_type == "Secret" and subdomain_problem(source.location):
                    advice = "must be only the name of a Secret in the controller's namespace"
                    yield obj, f"spec.clusterSource.kubeConfig.location: {advice}"


def queues_to_workers(objects: Sequence[Object]) -> set[str]:
    """The keys of the LocalQueues."""
    dispatching = dispatching_queues(objects)
    return {obj.key for obj in objects if isinstance(obj, LocalQueue) and obj.spec.cluster_queue in dispatching}


def why_undispatchable(job: Doc, to_workers: set[str]) -> str:
    kind = kind_of(job["apiVersion"], job["kind"])
    queue = f"{job['metadata'].get('namespace') or 'default'}/{labels_of(job).get(keys.QUEUE)}"
    if queue in to_workers and isinstance(kind, Adapter) and not kind.operator:
        return f"kind: MultiKueue cannot dispatch a {kind.kind}, so it is deactivated in LocalQueue {queue}"
    return ""
