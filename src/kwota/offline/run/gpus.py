"""Hands each pod GPUs that no other pod has."""

import itertools
from collections.abc import Iterable

RESOURCE = "nvidia.com/gpu"
VARIABLE = "CUDA_VISIBLE_DEVICES"


class Gpus:
    """This machine's GPUs that no pod has."""

    def __init__(self, visible: str | None) -> None:
        """`visible` is our own CUDA_VISIBLE_DEVICES. Without it devices count from 0, and only quota limits them."""
        names = (name.strip() for name in (visible or "").split(","))
        self.devices = None if visible is None else list(dict.fromkeys(n for n in names if n not in ("", "-1")))
        self._taken: set[str] = set()

    def take(self, count: int) -> list[str] | None:
        devices: Iterable[str] = map(str, itertools.count()) if self.devices is None else self.devices
        chosen = list(itertools.islice((name for name in devices if name not in self._taken), count))
        if len(chosen) < count:
            return None
        self._taken.update(chosen)
        return chosen

    def give_back(self, devices: Iterable[str]) -> None:
        self._taken.difference_update(devices)
