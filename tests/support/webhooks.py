"""Kwota's webhooks served from inside the test, with no controller behind them."""

import contextlib

import msgspec

from kwota.install.hooks import STAGES, configuration_name
from kwota.kube.errors import Forbidden, NotFound
from kwota.kube.resources import JOBS, PODS
from kwota.manifests import configuration_from
from tests.support.control_plane import free_port
from tests.support.controller import eventually

QUEUE = "kueue.x-k8s.io/queue-name"
POD_SPEC = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}


def configuration(**fields):
    fields["webhook"] = {"host": "127.0.0.1", "port": free_port()} | fields.get("webhook", {})
    return configuration_from(
        {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **fields}, "test"
    )


async def remove_hooks(client):
    for stage, resource in STAGES.items():
        with contextlib.suppress(NotFound):
            await client.delete(resource.at(configuration_name(configuration(), stage)))


def job(name="job", queue=None, **metadata):
    labels = {"labels": {QUEUE: queue}} if queue else {}
    return {"metadata": {"name": name, **labels, **metadata}, "spec": {"template": {"spec": POD_SPEC}}}


def pod(name="pod", queue=None, **metadata):
    return {"metadata": job(name, queue, **metadata)["metadata"], "spec": POD_SPEC}


async def try_out(client, namespace, obj):
    """A Job or Pod as the API server would store it."""
    path = (JOBS if "template" in obj["spec"] else PODS).path(namespace)
    return msgspec.json.decode(await client.request("POST", path, obj, query={"dryRun": "All"}))


async def in_force(client, namespace):
    """The API server picks up the mutating and the validating configuration separately."""

    async def suspends():
        return (await try_out(client, namespace, job(queue="main")))["spec"]["suspend"]

    async def refuses():
        query = {"dryRun": "All", "fieldManager": "kubectl"}
        try:
            await client.request("POST", JOBS.path(namespace), job(queue="Big_Queue"), query=query)
        except Forbidden:
            return True
        return False

    await eventually(suspends)
    await eventually(refuses)
