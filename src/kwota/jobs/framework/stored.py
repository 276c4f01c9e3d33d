"""How jobs and pods are kept between runs of the life cycle, and found again."""

from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

import msgspec

from kwota.api import keys
from kwota.api.meta import OwnerReference
from kwota.api.unstructured import Doc, metadata_of
from kwota.jobs.framework.job import named_by

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

POD_GROUP, LONE_WORKLOAD = "pod group", "workload"


class JobKey(NamedTuple):
    """What one run of the life cycle is about. `sort` is a framework's name, POD_GROUP or LONE_WORKLOAD."""

    sort: str
    key: str

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def is_workload(self) -> bool:
        return self.sort == LONE_WORKLOAD


class Stored(msgspec.Struct, frozen=True, gc=False):
    """A job or pod as it is kept between runs. JSON takes a fraction of the memory of its decoded form."""

    namespace: str
    name: str
    uid: str
    controller: OwnerReference | None
    prebuilt: str
    group: str
    source: bytes

    @classmethod
    def of(cls, doc: Doc) -> "Stored":
        meta = metadata_of(doc)
        slim = doc | {"metadata": {key: value for key, value in doc["metadata"].items() if key != "managedFields"}}
        prebuilt, group = named_by(meta, keys.PREBUILT_WORKLOAD), named_by(meta, keys.GROUP_NAME)
        return cls(meta.namespace, meta.name, meta.uid, meta.controller, prebuilt, group, msgspec.json.encode(slim))

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def read(self) -> Doc:
        doc: Doc = msgspec.json.decode(self.source)
        return doc


class ReverseIndex(Generic[K, V]):
    """Finds values by a key. Each value is filed under at most one."""

    def __init__(self) -> None:
        self._values: dict[K, dict[V, None]] = {}
        self._keys: dict[V, K] = {}

    def __getitem__(self, key: K) -> Iterable[V]:
        return self._values.get(key, ())

    def file(self, value: V, key: K | None) -> list[K]:
        """Returns the keys that it was and is under."""
        old = self._keys.get(value)
        if old != key and old is not None:
            del self._keys[value], self._values[old][value]
            if not self._values[old]:
                del self._values[old]
        if old != key and key is not None:
            self._keys[value] = key
            self._values.setdefault(key, {})[value] = None
        return [each for each in dict.fromkeys((old, key)) if each is not None]
