"""A cluster at one moment, as far as one user's rights let them see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from kwota.api.config import Configuration
from kwota.api.meta import Object

T = TypeVar("T", bound=Object)


@dataclass(frozen=True)
class ClusterState:
    config: Configuration
    objects: Sequence[Object]  # Workloads are in order of arrival
    now: datetime
    hidden: frozenset[str] = frozenset()  # kinds of which some objects may be missing, and "Configuration" if assumed
    notes: Sequence[str] = ()  # the same, for people

    def of_type(self, kind: type[T]) -> list[T]:
        return [obj for obj in self.objects if isinstance(obj, kind)]
