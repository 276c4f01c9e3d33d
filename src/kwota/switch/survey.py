"""Reading all that a switch is planned from. Nothing is written."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from kwota.api.kinds import GROUP, KINDS
from kwota.api.unstructured import Doc, dig
from kwota.errors import KwotaError
from kwota.install.definitions import converted_at
from kwota.install.endpoint import Endpoint
from kwota.kube.client import Client
from kwota.kube.errors import NotFound, Unavailable
from kwota.kube.objects import CONFIG_MAPS, CRDS, SERVICES, read
from kwota.kube.resources import CLUSTER_QUEUES, DEPLOYMENTS, LOCAL_QUEUES, NAMESPACES, QUEUE_POLICIES, SERVICE_MONITORS
from kwota.switch import helm
from kwota.switch.deployments import kwota_deployment
from kwota.switch.kueue import Kueue, selects
from kwota.switch.objects import key_of
from kwota.switch.way_back import WayBack, load

BY_HAND = "docs/migration.md has the steps to take by hand"


@dataclass(frozen=True)
class Sides:
    """Who is installed, in the namespace that the CRDs' conversion points to."""

    endpoint: Endpoint
    services: list[Doc]
    kueue: Kueue | None
    kwota: Doc | None  # its Deployment
    way_back: WayBack | None


@dataclass(frozen=True)
class Surroundings:
    """What else a take-over has to fit."""

    release: helm.HelmRelease | None
    monitors: list[Doc]
    stored_versions: dict[str, list[str]]  # by kind
    namespaces: list[Doc]
    default_queues: list[str]  # the namespaces that have one
    releases_of_kwota: Sequence[str] = ()  # which a hand-back has left


async def find_sides(client: Client) -> Sides:
    if not await read(client, CRDS, f"workloads.{GROUP}"):
        raise KwotaError("this cluster has neither Kueue nor Kwota: `kwota manifests` prints an installation")
    endpoint = await converted_at(client)
    if endpoint is None:
        raise KwotaError(f"the CRD workloads.{GROUP} has no conversion webhook: upgrade Kueue to v0.15 or later first")
    if not endpoint.service:
        raise KwotaError(f"the controller runs outside the cluster, at {endpoint.host}: {BY_HAND}")
    home = endpoint.namespace
    way_back, services = await load(client, home), await client.list(SERVICES.path(home), Doc)
    deployments = {key_of(each): each for each in await client.list(DEPLOYMENTS.path(home), Doc)}
    kwota = deployments.pop(kwota_deployment(home), None)
    if way_back:
        found = [each for key, each in deployments.items() if key == way_back.kueue.deployment]
    else:
        service = next((each for each in services if each["metadata"]["name"] == endpoint.service), {})
        found = [each for each in deployments.values() if selects(service, each)]
    if len(found) > 1:
        names = ", ".join(map(key_of, found))
        raise KwotaError(f"Service {home}/{endpoint.service} leads to several Deployments, so which is Kueue? {names}")
    kueue = Kueue(found[0], await client.list(CONFIG_MAPS.path(home), Doc), endpoint.service) if found else None
    return Sides(endpoint, services, kueue, kwota, way_back)


async def find_surroundings(client: Client, kueue: Kueue, way_back: WayBack | None) -> Surroundings:
    try:
        monitors = await client.list(SERVICE_MONITORS.path(), Doc)
    except NotFound:
        monitors = []
    stored_versions = {
        name: dig(await read(client, CRDS, f"{kind.plural}.{GROUP}"), "status", "storedVersions", default=[])
        for name, kind in KINDS.items()
    }
    if way_back:  # there may be nobody to convert LocalQueues now
        default_queues = way_back.default_queues
    else:
        queues = await client.list(LOCAL_QUEUES.path(), Doc, {"fieldSelector": "metadata.name=default"})
        default_queues = [queue["metadata"]["namespace"] for queue in queues]
    release, namespaces = await helm.release_of(client, kueue.deployment), await client.list(NAMESPACES.path(), Doc)
    left_over = await helm.releases_of_kwota(client, kueue.namespace)
    return Surroundings(release, monitors, stored_versions, namespaces, default_queues, left_over)


async def find_queue_settings(client: Client) -> list[Doc]:
    """ClusterQueues and QueuePolicies, as far as they can be read: the way back must stay open while Kwota is down."""
    found: list[Doc] = []
    for resource in (CLUSTER_QUEUES, QUEUE_POLICIES):
        with suppress(Unavailable, NotFound):
            found += await client.list(resource.path(), Doc)
    return found
