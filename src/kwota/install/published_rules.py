"""The rules that the controller decides by, left where a client can read them and so reach the same decisions."""

import msgspec
import structlog

from kwota.api.config import Configuration
from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.objects import CONFIG_MAPS, ensure, read

# A namespace that every cluster has, so a client need not know where Kwota is installed.
PUBLISHED = "kube-public/kwota-rules"

_KEY = "rules.json"
_RULES = (
    *("manage_jobs_without_queue_name", "managed_jobs_namespace_selector", "integrations", "resources"),
    *("wait_for_pods_ready", "fair_sharing", "admission_fair_sharing", "feature_gates"),
)

log = structlog.get_logger()


async def publish_rules(client: Client, config: Configuration) -> None:
    """Queueing does not depend on it, so a failure is only logged."""
    text = msgspec.json.encode(Configuration(**{name: getattr(config, name) for name in _RULES})).decode()
    try:
        await ensure(client, CONFIG_MAPS, PUBLISHED, lambda _: {"data": {_KEY: text}}, create=True)
    except KwotaError as error:
        log.warning("cannot publish the rules for kwota explain", error=str(error))


async def published_rules(client: Client) -> Configuration | None:
    stored = await read(client, CONFIG_MAPS, PUBLISHED) or {}
    text = stored.get("data", {}).get(_KEY)
    try:
        return msgspec.json.decode(text, type=Configuration) if text else None
    except msgspec.DecodeError as error:
        raise KwotaError(f"ConfigMap {PUBLISHED}: {_KEY}: {error}; use --config") from None
