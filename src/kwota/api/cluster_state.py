"""A cluster at one moment, as far as one user's rights let them see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.standings import Standing
from kwota.api.viewer import READS_ALL, Viewer

T = TypeVar("T", bound=Object)


@dataclass(frozen=True)
class ClusterState:
    config: Configuration
    objects: Sequence[Object]  # Workloads are in order of arrival
    now: datetime
    hidden: frozenset[str] = frozenset()  # kinds of which some objects may be missing, and "Configuration" if assumed
    notes: Sequence[str] = ()  # the same, for people
    own_standings: Sequence[Standing] = ()  # as the controller tells them to a user who cannot work them out
    viewer: Viewer = READS_ALL  # what is said of it must not name what they may not read
    public_notes: Sequence[str] = ()  # those of `notes` that name nothing, which any viewer gets

    @property
    def hides_standings(self) -> bool:
        """Whether what counts for limits and budgets may be missing."""
        return not self.hidden.isdisjoint(("QueuePolicy", "QueueSpending", "Workload"))

    def of_type(self, kind: type[T]) -> list[T]:
        return [obj for obj in self.objects if isinstance(obj, kind)]
