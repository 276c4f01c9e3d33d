"""Takes the default time limits off Workloads, since Kueue stops a job whose Workload has a limit that it lacks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec

from kwota.api.annotations import DEFAULT_TIME_LIMIT
from kwota.api.run_time import has_default_limit
from kwota.api.unstructured import Doc, annotations_of
from kwota.api.workload import FINISHED, Workload
from kwota.kube.client import Client
from kwota.kube.errors import NotFound, UnknownFate
from kwota.kube.objects import STAMP, VALIDATING
from kwota.kube.resources import WORKLOADS

_PATIENT_TRIES = 20
_HOOK = "vworkload.kb.io"
_WITHOUT_LIMIT = {
    "metadata": {"annotations": {DEFAULT_TIME_LIMIT: None}},
    "spec": {"maximumExecutionTimeSeconds": None},
}


async def lift_default_limits(client: Client, *, waiting_too: bool = True) -> None:
    """Under Kwota's CRD, since Kueue's forbids it for a job that runs. Kwota may have stopped."""
    keys = []
    async for page in client.pages(WORKLOADS.path()):
        for item in filter(lambda item: DEFAULT_TIME_LIMIT.encode() in bytes(item), page.items):
            workload = msgspec.json.decode(item, type=Workload)
            is_concerned = not workload.holds(FINISHED) and (waiting_too or workload.status.admission)
            if is_concerned and has_default_limit(workload):
                keys.append(workload.key)
    if keys:
        async with _unanswered_hook_passed(client):
            for key in keys:
                with contextlib.suppress(NotFound):
                    await _lift(client, key)


async def _lift(client: Client, key: str) -> None:
    for _ in range(_PATIENT_TRIES):
        with contextlib.suppress(UnknownFate):  # the API server has yet to hear that the hook may go unanswered
            await client.merge(WORKLOADS.at(key), _WITHOUT_LIMIT)
            return
        await asyncio.sleep(0.25)
    await client.merge(WORKLOADS.at(key), _WITHOUT_LIMIT)


@contextlib.asynccontextmanager
async def _unanswered_hook_passed(client: Client) -> AsyncIterator[None]:
    """Kwota's own hook would refuse every edit of a Workload while Kwota is down."""
    await _set_failure_policy(client, "Ignore")
    try:
        yield
    finally:
        await _set_failure_policy(client, "Fail")


async def _set_failure_policy(client: Client, policy: str) -> None:
    patch = {"webhooks": [{"name": _HOOK, "failurePolicy": policy}]}
    for stored in await client.list(VALIDATING.path(), Doc):
        is_ours = STAMP in annotations_of(stored)
        if is_ours and any(hook["name"] == _HOOK for hook in stored.get("webhooks", ())):
            path = VALIDATING.at(stored["metadata"]["name"])
            await client.request("PATCH", path, patch, content_type="application/strategic-merge-patch+json")
