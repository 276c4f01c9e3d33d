"""Whose jobs a page may list."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from kwota.api.cluster_state import ClusterState
from kwota.api.unstructured import Doc, metadata_of
from kwota.api.viewer import Viewer
from kwota.api.workload import Workload


class Scope(NamedTuple):
    """Those that the viewer reads, and of them only those in `namespace`, if there is one."""

    viewer: Viewer
    namespace: str = ""

    def covers(self, namespace: str) -> bool:
        return self.viewer.reads(namespace) and self.namespace in ("", namespace)

    def workloads(self, state: ClusterState) -> list[Workload]:
        return [each for each in state.of_type(Workload) if self.covers(each.metadata.namespace)]

    def jobs(self, docs: Iterable[Doc]) -> list[Doc]:
        return [doc for doc in docs if self.covers(metadata_of(doc).namespace)]

    def heading(self, now: datetime, notes: Sequence[str]) -> dict[str, object]:
        """What every page says at its top. `namespaces` is None for all."""
        own = self.viewer.namespaces
        return {
            "now": now,
            "notes": notes,
            "user": self.viewer.user,
            "namespace": self.namespace,
            "namespaces": [self.namespace] if self.namespace else None if own is None else sorted(own),
        }
