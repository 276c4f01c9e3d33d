"""What the agent and one pod's keeper tell each other. It is all in files, so that either may die at any moment."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from kwota.api.meta import ObjectMeta
from kwota.local.files import is_locked, save
from kwota.offline.run.containers import Commands
from kwota.offline.run.processes import kill_orphans

T = TypeVar("T")


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """The agent's: what to run."""

    meta: ObjectMeta
    commands: Commands
    gpu_count: int
    gpus: list[str]  # to choose from
    logs: str


class StopOrder(msgspec.Struct, frozen=True, kw_only=True):
    grace_seconds: int | None = None  # None: the pod's own
    is_disruption: bool = False  # nobody has deleted the pod, and its failure is not its fault


class GpusTaken(msgspec.Struct, frozen=True):
    """The keeper's: it has had to wait for GPUs, which another queue or a `kwota run` holds."""


class PodProgress(msgspec.Struct, frozen=True, kw_only=True):
    """The keeper's. It is on disk before the first process starts, so a pod that has none has never run."""

    started: datetime
    is_ready: bool = False
    ended: datetime | None = None
    failure: str | None = None
    is_disrupted: bool = False
    exit_codes: dict[str, int] = {}  # by container


@dataclass(frozen=True)
class PodFolder:
    path: Path

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    @property
    def has_keeper(self) -> bool:
        return is_locked(self.lock)

    def read(self, what: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._file_of(what).read_bytes(), type=what)
        except FileNotFoundError:
            return None

    def write(self, news: Order | StopOrder | GpusTaken | PodProgress) -> None:
        save(self._file_of(type(news)), msgspec.json.encode(news))

    @property
    def news(self) -> PodProgress | GpusTaken | None:
        return self.read(PodProgress) or self.read(GpusTaken)

    def clear_last_attempt(self) -> None:
        for what in (StopOrder, GpusTaken):
            self._file_of(what).unlink(missing_ok=True)

    def kill_orphans(self) -> None:
        """With no keeper. Its processes may have outlived it, and must not run beside a replacement."""
        if (progress := self.read(PodProgress)) and not progress.ended:
            kill_orphans(self.path.name)

    def _file_of(self, what: type) -> Path:
        return self.path / _FILES[what]


_FILES: dict[type, str] = {
    Order: "order.json",
    StopOrder: "stop.json",
    GpusTaken: "gpus-taken.json",
    PodProgress: "progress.json",
}


def pod_folders(root: Path) -> list[PodFolder]:
    return [PodFolder(path) for path in root.glob("*")]
