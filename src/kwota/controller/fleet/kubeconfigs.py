"""Where a worker's kubeconfig comes from."""

import asyncio
from pathlib import Path

import msgspec

from kwota.api.remote import KubeConfigSource
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.objects import SECRETS
from kwota.kube.untrusted import BadKubeconfig

_LARGEST = 1 << 20  # as a Secret


class _Data(msgspec.Struct):
    kubeconfig: bytes = b""


class _Secret(msgspec.Struct):
    data: _Data | None = None  # nothing else of any Secret is kept


class Kubeconfigs:
    """It watches the Secrets of the controller's namespace, from the first time that one is asked for."""

    def __init__(self, manager: Manager, namespace: str) -> None:
        self._tasks, self._namespace, self._is_watching = manager.tasks, namespace, False
        self._secrets = Informer(manager.client, SECRETS, _Secret, namespace=namespace)

    async def read(self, source: KubeConfigSource) -> bytes:
        """Raises BadKubeconfig."""
        if source.location_type == "Path":
            return await asyncio.to_thread(_read_file, Path(source.location))
        if not self._is_watching:
            self._is_watching = True
            self._tasks.create_task(self._secrets.run())
        while not self._secrets.synced.is_set():
            if self._secrets.problem:
                raise BadKubeconfig(f"cannot list Secrets: {self._secrets.problem}")
            await asyncio.sleep(0.05)
        secret = self._secrets.objects.get(key := f"{self._namespace}/{source.location}")
        if secret is None:
            raise BadKubeconfig(f"Secret {key} not found")
        if not (secret.data and secret.data.kubeconfig):
            raise BadKubeconfig(f"Secret {key} has nothing under the key kubeconfig: use --from-file=kubeconfig=FILE")
        return secret.data.kubeconfig


def _read_file(path: Path) -> bytes:
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST:
            raise BadKubeconfig(f"{path} is not a file of at most 1 MiB")
        return path.read_bytes()
    except OSError as error:
        raise BadKubeconfig(f"cannot read {path}: {error.strerror}") from None
