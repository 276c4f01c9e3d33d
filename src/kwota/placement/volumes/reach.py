"""Which nodes can use a volume, and an index of storage by the nodes that it may serve."""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from kwota.api.volumes import PersistentVolume
from kwota.placement.nodes import Host

T = TypeVar("T")
Label = tuple[str, str]

ZONE = "topology.kubernetes.io/zone"
ANYWHERE: Label = ("", "")

# Each label that confines a volume, with the label that stands for it on a newer node.
_ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


def has_affinity(volume: PersistentVolume, host: Host) -> bool:
    required = volume.spec.node_affinity.required
    return required is None or required.matches(host.labels, host.name)


def in_zone(volume: PersistentVolume, host: Host) -> bool:
    """A node with no zone or region label at all is taken to be in a cluster of one zone."""
    if _ZONE_LABELS.keys().isdisjoint(host.labels):
        return True
    return all(
        host.labels.get(label, host.labels.get(newer)) in volume.metadata.labels[label].split("__")
        for label, newer in _ZONE_LABELS.items()
        if label in volume.metadata.labels
    )


def reaches(volume: PersistentVolume, host: Host) -> bool:
    return has_affinity(volume, host) and in_zone(volume, host)


def telling_labels(volume: PersistentVolume) -> Iterator[Label]:
    """A node that can use the volume has one of these."""
    required = volume.spec.node_affinity.required
    if required is None:
        yield ANYWHERE
        return
    for term in required.node_selector_terms:
        listed = next((each for each in term.match_expressions if each.operator == "In"), None)
        yield from ((listed.key, value) for value in listed.values) if listed else (ANYWHERE,)


class StorageIndex(Generic[T]):
    """By StorageClass and node label. Local disks are as many as the nodes, and a node must not look at them all."""

    def __init__(self) -> None:
        self._shelves: dict[tuple[str, Label], dict[str, T]] = {}
        self._places: dict[str, set[tuple[str, Label]]] = {}

    def add(self, key: str, item: T, storage_class: str, labels: Iterable[Label]) -> None:
        self._places[key] = {(storage_class, label) for label in labels}
        for place in self._places[key]:
            self._shelves.setdefault(place, {})[key] = item

    def discard(self, key: str) -> None:
        for place in self._places.pop(key, ()):
            del self._shelves[place][key]
            if not self._shelves[place]:
                del self._shelves[place]

    def near(self, storage_class: str, host: Host) -> Iterator[T]:
        """All that the node can use, and maybe more."""
        for label in (ANYWHERE, *host.labels.items()):
            if shelf := self._shelves.get((storage_class, label)):
                yield from shelf.values()
