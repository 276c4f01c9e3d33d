"""Leaving a cluster as Kueue expects to find it.

Kueue clears a Workload's admission by leaving it out of a server-side apply, which removes only fields that no
other manager owns. So what Kwota wrote must first be signed over to Kueue's managers.
"""

import contextlib

import msgspec

from kwota.api.admission import GUARDED_KINDS
from kwota.api.config import Configuration
from kwota.api.kinds import ALL_KINDS, KINDS
from kwota.api.unstructured import Doc
from kwota.install.default_limits import lift_default_limits
from kwota.install.hooks import STAGES, configuration_name
from kwota.install.user_hooks import USERS_SINCE
from kwota.kube.client import Client
from kwota.kube.errors import Conflict, NotFound
from kwota.kube.objects import STAMP, read
from kwota.kube.resources import WORKLOADS

_OURS = "kwota"
_NOT_IN_KUEUE = {f"v{kind.lower()}.kb.io" for kind in ALL_KINDS if kind not in KINDS or kind not in GUARDED_KINDS}


async def hand_back(client: Client, config: Configuration) -> int:
    """Returns how many Workloads it changed. It can be repeated."""
    await lift_default_limits(client)
    changed = await sign_over_workloads(client)
    for stage, resource in STAGES.items():
        name = configuration_name(config, stage)
        stored = await read(client, resource, name)
        if stored and STAMP in stored["metadata"].get("annotations", {}):
            ours = dict.fromkeys((STAMP, USERS_SINCE))
            metadata = {"resourceVersion": stored["metadata"]["resourceVersion"], "annotations": ours}
            await client.merge(resource.at(name), {"metadata": metadata, "webhooks": _as_kueues(stored["webhooks"])})
    return changed


async def sign_over_workloads(client: Client) -> int:
    changed = 0
    async for page in client.pages(WORKLOADS.path()):
        for item in page.items:
            changed += await _sign_over(client, msgspec.json.decode(item)["metadata"])
    return changed


async def _sign_over(client: Client, metadata: Doc) -> bool:
    path = WORKLOADS.path(metadata["namespace"], metadata["name"])
    with contextlib.suppress(NotFound):
        while (managers := signed_over(metadata.get("managedFields", []))) is not None:
            patch = {"resourceVersion": metadata["resourceVersion"], "managedFields": managers}
            with contextlib.suppress(Conflict):
                await client.merge(path, {"metadata": patch})
                return True
            metadata = (await client.get(path, Doc))["metadata"]
    return False


def signed_over(entries: list[Doc]) -> list[Doc] | None:
    """The `managedFields` with our part of the status given to Kueue, or None if we own none of it."""
    ours = [entry for entry in entries if (entry["manager"], entry.get("subresource")) == (_OURS, "status")]
    kept = [entry for entry in entries if entry not in ours]
    for entry in ours:
        for field, owned in entry["fieldsV1"].get("f:status", {}).items():
            manager = "kueue-reclaimable-pods" if field == "f:reclaimablePods" else "kueue-admission"
            earlier = next((each for each in kept if (each["manager"], each["operation"]) == (manager, "Apply")), None)
            fields = _union(earlier["fieldsV1"] if earlier else {}, {"f:status": {field: owned}})
            heir = entry | {"manager": manager, "operation": "Apply", "fieldsV1": fields}
            kept = [*(each for each in kept if each is not earlier), heir]
    return kept if ours else None


def _union(first: Doc, second: Doc) -> Doc:
    return first | {name: _union(first.get(name, {}), part) for name, part in second.items()}


def _as_kueues(hooks: list[Doc]) -> list[Doc]:
    """Only the hooks that Kueue has too, for every object. They refuse jobs until Kueue answers."""
    shared = (hook for hook in hooks if hook["name"].count(".") == 2 and hook["name"] not in _NOT_IN_KUEUE)
    return [hook | {"matchConditions": [], "objectSelector": {}} for hook in shared]
