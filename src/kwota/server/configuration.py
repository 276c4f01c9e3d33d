"""The Configuration that the server is given beside Kueue."""

from pathlib import Path

import structlog

from kwota.api.config import Configuration
from kwota.errors import KwotaError
from kwota.manifests import load_configuration

log = structlog.get_logger()


def kueues_configuration(file: Path, *, in_cluster: bool) -> Configuration | None:
    """In a pod the file is Kueue's own, which may change or go at any time. Recording must outlast that."""
    try:
        return load_configuration(file)
    except KwotaError as error:
        if not in_cluster:
            raise
        log.warning("cannot use --config", error=str(error))
        return None
