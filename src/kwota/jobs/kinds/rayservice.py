"""KubeRay's RayService, which serves from a RayCluster and makes a new one whenever that is to change."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, Path, annotations_of, dig, path_text, true_condition
from kwota.jobs.kind import Adapter, Elastic, Outcome, Role
from kwota.jobs.kinds.ray import RAY_CLUSTER

_CLUSTER: Path = ("spec", "rayClusterConfig")


class RayService(Adapter):
    """It has the roles of the cluster that it describes."""

    framework = "ray.io/rayservice"
    api_version = "ray.io/v1"
    kind = "RayService"
    plural = "rayservices"
    operator = "ray.io/kuberay-operator"
    ends = False
    suspend_path = (*_CLUSTER, "suspend")
    needs = (RAY_CLUSTER.framework,)
    leaves_parts_to_us = True
    elastic = Elastic()
    migrates = False  # it could not start again if an upgrade is under way

    def roles(self, doc: Doc) -> Sequence[Role]:
        return _in_service(RAY_CLUSTER.roles(_as_cluster(doc)))

    def roles_by_kueue(self, doc: Doc) -> Sequence[Role]:
        return _in_service(RAY_CLUSTER.roles_by_kueue(_as_cluster(doc)))

    def active(self, doc: Doc) -> bool:
        return self.ready(doc)

    def ready(self, doc: Doc) -> bool:
        return true_condition(doc, "Ready") is not None

    def on_hold(self, doc: Doc) -> bool:
        """Its owner has asked KubeRay to delete its clusters for now."""
        return bool(dig(doc, "spec", "suspend"))

    def outcome(self, doc: Doc) -> Outcome | None:
        return None

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        for problem in RAY_CLUSTER.problems(_as_cluster(doc), old and _as_cluster(old), config):
            yield path_text(_CLUSTER) + problem.removeprefix("spec") if problem.startswith("spec") else problem


def _as_cluster(service: Doc) -> Doc:
    return {"metadata": service.get("metadata"), "spec": dig(service, *_CLUSTER)}


def _in_service(roles: Iterable[Role]) -> list[Role]:
    return [replace(role, path=(*_CLUSTER, *role.path[1:])) for role in roles]


def serving_cluster(service: Doc) -> str:
    """The name of the cluster that gets the service's requests."""
    return str(dig(service, "status", "activeServiceStatus", "rayClusterName", default=""))


def replaces_its_cluster(service: Doc) -> bool:
    return bool(dig(service, "spec", "upgradeStrategy", "type") != "None")


def cleans_up_redis(cluster: Doc) -> bool:
    """Whether the RayCluster, once deleted, stays until a Job has removed its data."""
    by_annotation = annotations_of(cluster).get("ray.io/ft-enabled", "").lower() == "true"
    return by_annotation or dig(cluster, "spec", "gcsFaultToleranceOptions") is not None


RAY_SERVICE = RayService()
