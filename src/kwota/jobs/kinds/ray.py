"""KubeRay's RayCluster, and RayJob, which runs one job on a cluster of its own."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kwota.api import keys, slices
from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta
from kwota.api.pods import Pod, held_requests
from kwota.api.quantity import Amounts, parse_quantity
from kwota.api.unstructured import Doc, Path, annotations_of, dig, metadata_of, path_text, put, true_condition
from kwota.jobs.kind import Adapter, Elastic, Outcome, Role

_CONTAINERS: Path = ("spec", "containers")
_JOBS_CLUSTER: Path = ("spec", "rayClusterSpec")
# What the operator gives the containers that it adds.
_SUBMITTER = {
    "name": "ray-job-submitter",
    "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
}
_COLLECTOR_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "200m", "memory": "256Mi"}}
_AUTOSCALER_RESOURCES = {side: {"cpu": "500m", "memory": "512Mi"} for side in ("requests", "limits")}
_REDIS_CLEANUP = {"cpu": "200m", "memory": "256Mi"}
_WAITING_CONTAINERS = ("wait-gcs-ready", "wait-for-tls-ip-san")


def requests_to_charge(pod: Pod) -> Amounts:
    """KubeRay may add init containers that wait. They must not make a pod need quota of a resource it never named."""
    requests = held_requests(pod)
    own = tuple(each for each in pod.spec.init_containers if each.name not in _WAITING_CONTAINERS)
    if len(own) == len(pod.spec.init_containers):
        return requests
    named = held_requests(replace(pod, spec=replace(pod.spec, init_containers=own)))
    return {name: amount for name, amount in requests.items() if name in named or name not in ("cpu", "memory")}


def _cluster_roles(doc: Doc, path: Path, *, exact: bool = True) -> list[Role]:
    """Unless `exact`, as Kueue counts: by `replicas` alone, and blind to the collector and to limits as requests."""
    spec = dig(doc, *path)
    if spec is None:
        return []
    head = spec["headGroupSpec"]["template"]
    fault_tolerant = annotations_of(doc).get("ray.io/ft-enabled", "").lower() == "true"
    if fault_tolerant or spec.get("gcsFaultToleranceOptions") is not None:
        head = _with_room_for_cleanup(head, exact=exact)
    roles = [Role(name="head", count=1, path=(*path, "headGroupSpec", "template"), template=head)]
    if spec.get("enableInTreeAutoscaling"):
        resources = dig(spec, "autoscalerOptions", "resources", default=_AUTOSCALER_RESOURCES)
        roles[0] = _with_container(roles[0], {"name": "autoscaler", "resources": resources})
    for index, group in enumerate(spec.get("workerGroupSpecs") or ()):
        replicas = _desired_replicas(group) if exact else dig(group, "replicas", default=1)
        count = replicas * max(1, dig(group, "numOfHosts", default=1))
        place = (*path, "workerGroupSpecs", index, "template")
        roles.append(Role(name=group["groupName"].lower(), count=count, path=place, template=group["template"]))
    if exact and (collector := dig(spec, "historyServerOptions", "collectorOptions")) is not None:
        container = {"name": "collector", "resources": dig(collector, "resources", default=_COLLECTOR_RESOURCES)}
        return [_with_container(role, container) for role in roles]
    return roles


def _desired_replicas(group: Doc) -> int:
    if group.get("suspend"):
        return 0
    asked: int = dig(group, "replicas", default=1)
    least: int = dig(group, "minReplicas", default=0)
    most: int = dig(group, "maxReplicas", default=asked)
    return least if asked < least else min(asked, most)


def _with_container(role: Role, container: Doc) -> Role:
    template = role.template or {}
    return replace(role, template=put(template, _CONTAINERS, [*dig(template, *_CONTAINERS), container]))


def _with_room_for_cleanup(head: Doc, *, exact: bool) -> Doc:
    """The pod that cleans Redis up runs after the head has gone, in the head's room."""
    path = (*_CONTAINERS, 0, "resources")
    asked = (dig(head, *path, "limits", default={}) if exact else {}) | dig(head, *path, "requests", default={})
    for resource, least in _REDIS_CLEANUP.items():
        if parse_quantity(asked.get(resource, 0)) < parse_quantity(least):
            head = put(head, (*path, "requests", resource), least)
    return head


def _cluster_problems(doc: Doc, old: Doc | None, path: Path, config: Configuration) -> Iterator[str]:
    if slices.is_elastic(metadata_of(doc), config):
        return
    if dig(doc, *path, "enableInTreeAutoscaling"):
        needed = f'the annotation {keys.ELASTIC}: "true" and the feature gate ElasticJobsViaWorkloadSlices'
        yield f"{path_text(path)}.enableInTreeAutoscaling: only an elastic job can use autoscaling. It needs {needed}"
    if old is not None and not dig(doc, "spec", "suspend") and _uncounted(doc, path) > _uncounted(old, path):
        yield f"{path_text(path)}.workerGroupSpecs: minReplicas cannot be raised above replicas while it runs"


def _uncounted(doc: Doc, path: Path) -> int:
    """Workers that only minReplicas asks for. A running cluster would gain them unnoticed."""
    exact, short = _cluster_roles(doc, path), _cluster_roles(doc, path, exact=False)
    return sum(max(0, real.count - counted.count) for real, counted in zip(exact, short, strict=True))


class RayCluster(Adapter):
    """A head and groups of workers, which run until they are deleted."""

    framework = "ray.io/raycluster"
    api_version = "ray.io/v1"
    kind = "RayCluster"
    plural = "rayclusters"
    operator = "ray.io/kuberay-operator"
    ends = False
    elastic = Elastic()

    def roles(self, doc: Doc) -> Sequence[Role]:
        return _cluster_roles(doc, ("spec",))

    def roles_by_kueue(self, doc: Doc) -> Sequence[Role]:
        return _cluster_roles(doc, ("spec",), exact=False)

    def is_cleaned_up_by(self, child: ObjectMeta) -> bool:
        return child.labels.get("ray.io/node-type") == "redis-cleanup"

    def has_own_settings(self, metadata: ObjectMeta) -> bool:
        """KubeRay copies a RayService's annotations to each cluster that it makes."""
        return metadata.controller is None or metadata.controller.kind != "RayService"

    def active(self, doc: Doc) -> bool:
        """`state` does not show pods that are still starting. The condition, where the operator sets it, does."""
        if any(each.get("type") == "RayClusterSuspended" for each in dig(doc, "status", "conditions", default=())):
            return true_condition(doc, "RayClusterSuspended") is None
        return self.ready(doc)

    def ready(self, doc: Doc) -> bool:
        return bool(dig(doc, "status", "state") == "ready")

    def outcome(self, doc: Doc) -> Outcome | None:
        return None

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        return _cluster_problems(doc, old, ("spec",), config)


RAY_CLUSTER = RayCluster()


class RayJob(Adapter):
    """A RayCluster for one job, and the pod that submits it."""

    framework = "ray.io/rayjob"
    api_version = "ray.io/v1"
    kind = "RayJob"
    plural = "rayjobs"
    operator = "ray.io/kuberay-operator"
    elastic = Elastic(through=RAY_CLUSTER)

    def exempt(self, doc: Doc) -> bool:
        """It runs on an existing cluster, which has the quota."""
        return bool(dig(doc, "spec", "clusterSelector"))

    def roles(self, doc: Doc) -> Sequence[Role]:
        return self._with_submitter(doc, _cluster_roles(doc, _JOBS_CLUSTER))

    def roles_by_kueue(self, doc: Doc) -> Sequence[Role]:
        return self._with_submitter(doc, _cluster_roles(doc, _JOBS_CLUSTER, exact=False))

    def _with_submitter(self, doc: Doc, roles: list[Role]) -> list[Role]:
        head, mode = roles[0].template if roles else None, dig(doc, "spec", "submissionMode") or "K8sJobMode"
        if head and mode == "SidecarMode":
            roles[0] = _with_container(roles[0], _SUBMITTER)
        elif head and mode == "K8sJobMode":
            path = ("spec", "submitterPodTemplate")
            container = _SUBMITTER | {"image": dig(head, *_CONTAINERS, 0, "image", default="")}
            default = {"spec": {"containers": [container], "restartPolicy": "Never"}}
            roles.append(Role(name="submitter", count=1, path=path, template=dig(doc, *path, default=default)))
        return roles

    def active(self, doc: Doc) -> bool:
        return _phase(doc) not in ("", "Suspended", "ValidationFailed")

    def ready(self, doc: Doc) -> bool:
        return bool(dig(doc, "status", "rayClusterStatus", "state") == "ready")

    def on_hold(self, doc: Doc) -> bool:
        return _phase(doc) == "ValidationFailed"

    def outcome(self, doc: Doc) -> Outcome | None:
        if _phase(doc) not in ("Complete", "Failed"):
            return None
        return Outcome(doc["status"].get("jobStatus") == "SUCCEEDED", doc["status"].get("message", ""))

    def with_outcome(self, status: Doc, outcome: Outcome, now: str) -> Doc:
        phase, result = ("Complete", "SUCCEEDED") if outcome.succeeded else ("Failed", "FAILED")
        return status | {"jobDeploymentStatus": phase, "jobStatus": result, "message": outcome.message}

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        own_cluster = dig(doc, *_JOBS_CLUSTER) is not None
        if own_cluster == self.exempt(doc):
            yield "spec.rayClusterSpec: a queued RayJob needs either this or spec.clusterSelector, and not both"
        elif own_cluster and not dig(doc, "spec", "shutdownAfterJobFinishes"):
            yield "spec.shutdownAfterJobFinishes: must be true, or the cluster would run on without quota"
        yield from _cluster_problems(doc, old, _JOBS_CLUSTER, config)


def _phase(doc: Doc) -> str:
    return str(dig(doc, "status", "jobDeploymentStatus", default=""))


RAY_JOB = RayJob()
