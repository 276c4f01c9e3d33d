"""Which stored jobs, pods and Workloads belong together, and so whose life cycle must run when one changes."""

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec

from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.api.workload import Workload
from kwota.jobs import keys
from kwota.jobs.actions import Action, Target
from kwota.jobs.catalogue import enabled_kinds, queued_owner
from kwota.jobs.cluster import Cluster
from kwota.jobs.documents import Doc, metadata_of
from kwota.jobs.groups import PodGroup
from kwota.jobs.job import Job, named_by, workload_name
from kwota.jobs.kind import Adapter, Kind
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.serving import DEPLOYMENT, STATEFUL_SET
from kwota.jobs.lifecycle import reconcile, reconcile_child
from kwota.jobs.pods import SinglePod
from kwota.jobs.statefulsets import StatefulSetJob
from kwota.jobs.suspendable import SuspendableJob
from kwota.jobs.workloads import abandon, ownerless, reprice

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

_GROUP, _WORKLOAD = "pod group", "workload"


class Unit(NamedTuple):
    """What one run of the life cycle is about: a job or pod by its framework's name, a pod group or a lone Workload."""

    sort: str
    key: str

    @property
    def is_workload(self) -> bool:
        return self.sort == _WORKLOAD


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


class _Index(Generic[K, V]):
    """Each value is filed under at most one key."""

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


class Directory:
    """It reads the mappings it is given, which are by "namespace/name", and must be told of each change to them."""

    def __init__(
        self,
        cluster: Cluster,
        objects: Mapping[Kind, Mapping[str, Stored]],
        workloads: Mapping[str, Workload],
        unreadable_workloads: Container[str] = (),
    ) -> None:
        self.cluster = cluster
        self._objects = objects
        self._kinds = {kind.framework: kind for kind in objects}
        self._workloads = workloads
        self._unreadable = unreadable_workloads
        self._controlled = _Index[str, str]()  # Workloads, by their controller's uid
        self._children = _Index[str, Unit]()  # jobs, likewise
        self._claims = _Index[str, Unit]()  # jobs and pods, by the key of their prebuilt Workload
        self._pods = _Index[Unit, str]()
        self._stateful_sets = _Index[Unit, str]()
        self._repricing: set[str] = set()

    def object_changed(self, kind: Kind, before: Stored | None, after: Stored | None) -> list[Unit]:
        stored = after or before
        assert stored is not None
        if kind is STATEFUL_SET:
            group = self._group_of_set(stored.namespace, stored.name, stored.uid)
            return self._stateful_sets.file(stored.key, group if after else None)
        unit = Unit(kind.framework, stored.key)
        self._claims.file(unit, f"{stored.namespace}/{after.prebuilt}" if after and after.prebuilt else None)
        if kind is POD:
            units = self._pods.file(stored.key, self._unit_of_pod(after) if after else None)
        else:
            self._children.file(unit, after.controller.uid if after and after.controller else None)
            units = [unit]
        return units if after else units + [Unit(_WORKLOAD, key) for key in self._controlled[stored.uid]]

    def _unit_of_pod(self, pod: Stored) -> Unit | None:
        meta, owner = metadata_of(pod.read()), pod.controller
        if meta.labels.get(keys.MANAGED) != "true":
            return None
        if pod.group:
            return Unit(_GROUP, f"{pod.namespace}/{pod.group}")
        of_set = meta.annotations.get(keys.SUSPENDING_PARENT) == STATEFUL_SET.framework
        if of_set and owner and STATEFUL_SET in self._objects and STATEFUL_SET.is_target_of(owner):
            return self._group_of_set(pod.namespace, owner.name, owner.uid)
        return Unit(POD.framework, pod.key)

    def _group_of_set(self, namespace: str, name: str, uid: str) -> Unit:
        """Older versions of Kueue left the uid out of the name."""
        legacy = self._workloads.get(f"{namespace}/{workload_name(STATEFUL_SET, name, '', self.cluster.config)}")
        if legacy and any(owner.uid == uid for owner in legacy.metadata.owner_references):
            return Unit(_GROUP, legacy.key)
        return Unit(_GROUP, f"{namespace}/{workload_name(STATEFUL_SET, name, uid, self.cluster.config)}")

    def workload_changed(self, before: Workload | None, after: Workload | None) -> list[Unit]:
        workload = after or before
        assert workload is not None
        key, controller = workload.key, after.metadata.controller if after else None
        uids = self._controlled.file(key, controller.uid if controller else None)
        units = [*self._claims[key], *(child for uid in uids for child in self._children[uid])]
        for version in (before, after):
            if version and (owner := self.controller_of(version)):
                units.append(Unit(owner[0].framework, owner[1]))
        group = Unit(_GROUP, key)
        if self._pods[group] or self._stateful_sets[group] or keys.IS_GROUP_WORKLOAD in workload.metadata.annotations:
            units.append(group)
        if after is None:
            self._repricing.discard(key)
        elif key in self._repricing or self._unowned(after):
            units.append(Unit(_WORKLOAD, key))
        return units

    def controller_of(self, workload: Workload) -> tuple[Kind, str] | None:
        """The kind and key of the job or pod that controls a Workload, if that kind is ours to run."""
        if controller := workload.metadata.controller:
            for kind in self._objects:
                if kind.is_target_of(controller) and kind is not STATEFUL_SET:
                    return kind, f"{workload.metadata.namespace}/{controller.name}"
        return None

    def _unowned(self, workload: Workload) -> list[Action]:
        controller, owner = workload.metadata.controller, self.controller_of(workload)
        if controller and owner:
            stored = self._objects[owner[0]].get(owner[1])
            return [] if stored and stored.uid == controller.uid else abandon(workload)
        return [] if workload.metadata.owner_references else ownerless(workload)

    def reprice(self, workloads: Iterable[Workload]) -> list[Unit]:
        """The value of these Workloads' priority class may have changed."""
        stale = [workload.key for workload in workloads if reprice(workload, self.cluster)]
        self._repricing.update(stale)
        return [Unit(_WORKLOAD, key) for key in stale]

    def jobs_in(self, namespace: str) -> Iterator[Unit]:
        for kind, objects in self._objects.items():
            if isinstance(kind, Adapter):
                yield from (Unit(kind.framework, key) for key, job in objects.items() if job.namespace == namespace)

    def suspendable(self, unit: Unit) -> Stored | None:
        kind = self._kinds.get(unit.sort)
        return self._objects[kind].get(unit.key) if isinstance(kind, Adapter) else None

    def target_of(self, unit: Unit) -> Target | None:
        """The object on which users would look for news of the unit."""
        places = [(STATEFUL_SET, key) for key in self._stateful_sets[unit]] + [(POD, key) for key in self._pods[unit]]
        for kind, key in [(self._kinds[unit.sort], unit.key)] if self.suspendable(unit) else places:
            return Target(kind, metadata_of(self._objects[kind][key].read()))
        return None

    def plan(self, unit: Unit, owners: Sequence[ObjectMeta] = ()) -> list[Action]:
        """What to do next. `owners` is the chain of a suspendable job's controllers, nearest first."""
        if unit.is_workload:
            return self._plan_workload(unit.key)
        if unit.sort == _GROUP:
            return self._plan_group(unit)
        kind = self._kinds[unit.sort]
        stored = self._objects[kind].get(unit.key)
        if stored is None:
            return []
        if not isinstance(kind, Adapter):
            return self._run(SinglePod(stored.read(), self.cluster)) if self._pods[unit] else []
        job = SuspendableJob(kind, stored.read(), self.cluster)
        owner = queued_owner(job.metadata, owners, self.cluster.config)
        if owner and not self._controlled[stored.uid]:
            return [] if self._exempt(owner) else reconcile_child(job, self._controlled_by(owner.uid))
        return self._run(job)

    def _exempt(self, owner: ObjectMeta) -> bool:
        """Such an owner never gets a Workload, so its parts have no admission to wait for."""
        found = ((kind, objects.get(f"{owner.namespace}/{owner.name}")) for kind, objects in self._objects.items())
        return any(stored and stored.uid == owner.uid and kind.exempt(stored.read()) for kind, stored in found)

    def _controlled_by(self, uid: str) -> list[Workload]:
        return [self._workloads[key] for key in self._controlled[uid]]

    def _run(self, job: Job, *, controls: bool = True) -> list[Action]:
        key = f"{job.metadata.namespace}/{job.workload_name}"
        if key in self._unreadable and key not in self._workloads:
            return []
        workloads = self._controlled_by(job.metadata.uid) if controls else []
        if key in self._workloads and not any(workload.key == key for workload in workloads):
            workloads.append(self._workloads[key])
        return reconcile(job, workloads)

    def _plan_group(self, unit: Unit) -> list[Action]:
        name = unit.key.partition("/")[2]
        pods = [self._objects[POD][key].read() for key in self._pods[unit]]
        for key in self._stateful_sets[unit]:
            doc = self._objects[STATEFUL_SET][key].read()
            if STATEFUL_SET.gates_pods(doc) and "deletionTimestamp" not in doc["metadata"]:
                return self._run(StatefulSetJob(name, doc, pods, self.cluster), controls=False)
        if pods:
            return self._run(PodGroup(name, pods, self.cluster), controls=False)
        workload = self._workloads.get(unit.key)
        if not workload or workload.metadata.controller or keys.IS_GROUP_WORKLOAD not in workload.metadata.annotations:
            return []
        kinds = [kind for kind in (POD, STATEFUL_SET) if kind in self._objects]
        owners = workload.metadata.owner_references
        ours = owners and all(any(kind.is_target_of(owner) for kind in kinds) for owner in owners)
        return abandon(workload) if ours else []

    def _plan_workload(self, key: str) -> list[Action]:
        if (workload := self._workloads.get(key)) is None:
            return []
        if key in self._repricing and (actions := reprice(workload, self.cluster)):
            return actions
        self._repricing.discard(key)
        return self._unowned(workload)


def watched_kinds(cluster: Cluster) -> list[Kind]:
    """A Deployment needs only its webhook. Pods that we gated are seen out even if their integration is now off."""
    return [POD, *(kind for kind in enabled_kinds(cluster.config) if kind not in (POD, DEPLOYMENT))]
