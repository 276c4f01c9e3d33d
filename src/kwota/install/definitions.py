"""Installing the CRDs."""

import asyncio

from kwota.api.crds import crds
from kwota.api.meta import KUEUE_GROUP
from kwota.api.unstructured import Doc, dig
from kwota.errors import KwotaError
from kwota.install.endpoint import Endpoint
from kwota.kube.client import Client
from kwota.kube.objects import CRDS, ensure, holds, read, stamp
from kwota.webhooks.server import CONVERSION_PATH

_ESTABLISH_SECONDS = 60


async def ensure_crds(client: Client, endpoint: Endpoint, *, install: bool) -> None:
    """Returns when all are served. Without `install` Kueue's kinds must exist, and only their conversion is set."""
    wanted = crds(endpoint.client_config(CONVERSION_PATH))
    wanted = [crd for crd in wanted if install or crd["spec"]["group"] == KUEUE_GROUP]
    outcomes = await asyncio.gather(*(_ensure(client, crd, install) for crd in wanted), return_exceptions=True)
    for outcome in outcomes:
        if outcome is not None:
            raise outcome


async def converted_at(client: Client) -> Endpoint | None:
    """Where the installed CRDs send their conversions."""
    crd = await read(client, CRDS, f"workloads.{KUEUE_GROUP}")
    client_config = dig(crd, "spec", "conversion", "webhook", "clientConfig")
    return Endpoint.parse(client_config) if client_config else None


async def _ensure(client: Client, crd: Doc, install: bool) -> None:
    name, spec = crd["metadata"]["name"], crd["spec"]

    def want(stored: Doc) -> Doc:
        if not install:
            return {"spec": stored["spec"] | {"conversion": spec["conversion"]}}
        return {"metadata": {"annotations": stamp(spec["versions"])}, "spec": spec}

    stored = await ensure(client, CRDS, name, want, create=install)
    try:
        async with asyncio.timeout(_ESTABLISH_SECONDS):
            while not holds(stored, "Established"):
                await asyncio.sleep(0.05)
                stored = await client.get(CRDS.at(name), Doc)
    except TimeoutError:
        raise KwotaError(f"the API server does not serve {name}: see `kubectl describe crd {name}`") from None
