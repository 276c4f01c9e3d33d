"""Where the serving certificate comes from: our Secret, or files that something like cert-manager keeps."""

import base64
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

from kwota.api.config import Configuration
from kwota.api.unstructured import Doc
from kwota.errors import KwotaError
from kwota.install.certificates import KeyPair
from kwota.kube.client import Client
from kwota.kube.errors import NotFound
from kwota.kube.objects import SECRETS, ensure, manifest
from kwota.kube.resources import NAMESPACES

_FILES = ("tls.crt", "tls.key", "ca.crt")


async def current_credentials(client: Client, config: Configuration, hosts: Collection[str]) -> KeyPair:
    """Issues or renews our own certificate when that is due."""
    if not config.internal_cert_management.enable:
        return _from_folder(Path(config.webhook.cert_dir))

    def want(secret: Doc) -> Doc:
        found, now = _from_secret(secret), datetime.now(UTC)
        if found.serves(hosts, now):
            return {}
        new = found.renewed(hosts, now)
        texts = (base64.b64encode(pem).decode() for pem in (new.certificate, new.key, new.trusted))
        return {"data": dict(zip(_FILES, texts, strict=True))}

    key = f"{config.namespace}/{config.internal_cert_management.webhook_secret_name}"
    try:
        return _from_secret(await ensure(client, SECRETS, key, want, create=True))
    except NotFound:
        await client.apply(NAMESPACES.at(config.namespace), manifest(NAMESPACES, config.namespace))
        return _from_secret(await ensure(client, SECRETS, key, want, create=True))


def _from_secret(secret: Doc) -> KeyPair:
    return KeyPair(*(base64.b64decode(secret.get("data", {}).get(name, "")) for name in _FILES))


def _from_folder(folder: Path) -> KeyPair:
    certificate, key, authority = (folder / name for name in _FILES)
    try:
        trusted = authority.read_bytes() if authority.exists() else b""
        return KeyPair(certificate.read_bytes(), key.read_bytes(), trusted)
    except OSError as error:
        raise KwotaError(f"webhook.certDir: cannot read {error.filename}: {error.strerror}") from error
