"""The groups of a LeaderWorkerSet: which there are, and the life of each."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta
from kwota.api.run_time import own_limit
from kwota.api.unstructured import Doc, annotations_of, labels_of, metadata_of, parse_count
from kwota.api.workload import Workload
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job import naming_uid, workload_name
from kwota.jobs.framework.stored import POD_GROUP, JobKey, ReverseIndex, Stored
from kwota.jobs.kind import MALFORMED, Role
from kwota.jobs.kinds import leaderworkerset as lws
from kwota.jobs.kinds.leaderworkerset import LEADER_WORKER_SET
from kwota.jobs.pods.single import QueuedPod, covers
from kwota.jobs.pods.templated import TemplatedGroup


class LeaderGroup(TemplatedGroup):
    """A leader and its workers, which are admitted together. The groups of a set do not depend on each other."""

    set_kind = LEADER_WORKER_SET

    def __init__(self, name: str, doc: Doc, number: int, pods: Iterable[Doc], cluster: ClusterFacts) -> None:
        super().__init__(name, doc, pods, cluster)
        self._number = number

    @cached_property
    def _roles(self) -> list[Role]:
        """A new size reaches one group at a time, by a rolling update. A group's pods say which size they are for."""
        sizes = [parse_count(pod.metadata.annotations.get(lws.GROUP_SIZE, "")) for pod in self._members if pod.live]
        return lws.group_roles(self._doc, max(filter(None, sizes), default=lws.size_of(self._doc)))

    def _place_of(self, pod: QueuedPod) -> str:
        return self._roles[-1 if lws.LEADER_NAME in pod.metadata.annotations else 0].name

    def _marks(self, pod: QueuedPod) -> dict[str, str]:
        return {}

    @property
    def workload_annotations(self) -> dict[str, str]:
        return super().workload_annotations | {keys.COMPONENT_INDEX: str(self._number)}

    @property
    def leaving(self) -> bool:
        """Its set no longer wants it. The pods of a surge may come before the set's status counts them."""
        if self.running:
            return False
        wanted = lws.most_groups(self._doc) if self.waiting else lws.groups_of(self._doc)
        return super().leaving or self._number >= wanted

    def fits(self, workload: Workload) -> bool:
        pod_sets = workload.spec.pod_sets
        if [(role.name, role.count) for role in self._roles] != [(each.name, each.count) for each in pod_sets]:
            return False
        same_limit = self.running or own_limit(workload) == self.time_limit
        return same_limit and all(
            covers(pod_set, self._template(role), running=self.running)
            for role, pod_set in zip(self._roles, pod_sets, strict=True)
        )


class GroupPlace(NamedTuple):
    """Which group of which set."""

    set_key: str
    number: int


class _Set(NamedTuple):
    """What the life of its groups depends on."""

    uid: str
    groups: int
    settings: int  # a hash of all else


class LeaderGroups:
    """Gives each group the key of its Workload. A group exists while its set counts it, or it has pods.

    The methods for changes return the groups that need a look.
    """

    def __init__(self, config: Configuration, sets: Mapping[str, Stored], pods: Mapping[str, Stored]) -> None:
        self._config, self._stored_sets, self._pods = config, sets, pods
        self._sets: dict[str, _Set] = {}  # those that are queued
        self._members = ReverseIndex[GroupPlace, str]()
        self._with_pods = ReverseIndex[str, GroupPlace]()  # by the key of the set
        self._places = ReverseIndex[JobKey, GroupPlace]()
        self._keys: dict[GroupPlace, JobKey] = {}

    def key_of(self, place: GroupPlace) -> JobKey | None:
        return self._keys.get(place)

    def place_of(self, job_key: JobKey) -> GroupPlace | None:
        return next(iter(self._places[job_key]), None)

    def members(self, place: GroupPlace) -> list[str]:
        return list(self._members[place])

    def set_changed(self, key: str) -> dict[GroupPlace, list[JobKey]]:
        """Most changes are to its status, and concern no group."""
        before, after = self._sets.pop(key, None), _summary(self._stored_sets.get(key))
        if after:
            self._sets[key] = after
        if before == after:
            return {}
        counted = (GroupPlace(key, number) for number in range(max(each.groups for each in (before, after) if each)))
        return {place: self._file(place) for place in (*counted, *self._with_pods[key])}

    def pod_changed(self, pod: Stored, meta: ObjectMeta | None) -> dict[GroupPlace, list[JobKey]]:
        """`meta` is None once the pod is gone."""
        places = self._members.file(pod.key, place_of_pod(meta) if meta else None)
        for place in places:
            self._with_pods.file(place, place.set_key if self._members[place] else None)
        return {place: self._file(place) for place in places}

    def _file(self, place: GroupPlace) -> list[JobKey]:
        found = self._sets.get(place.set_key)
        self._keys.pop(place, None)
        if found and (place.number < found.groups or self._members[place]):
            self._keys[place] = JobKey(POD_GROUP, self._workload_key(place, found))
        return self._places.file(place, self._keys.get(place))

    def _workload_key(self, place: GroupPlace, found: _Set) -> str:
        """A set that is made again after `--cascade=orphan` finds its pods running, on their old Workload."""
        namespace, _, name = place.set_key.partition("/")
        named = (pod.group for key in self._members[place] if (pod := self._pods.get(key)) and pod.group)
        own = workload_name(LEADER_WORKER_SET, f"{name}-{place.number}", found.uid, self._config)
        return f"{namespace}/{min(named, default=own)}"


def _summary(stored: Stored | None) -> _Set | None:
    """None unless it is queued. The pods of one that cannot be read stay gated."""
    if stored is None:
        return None
    doc = stored.read()
    settings = doc.get("spec"), labels_of(doc), annotations_of(doc), doc["metadata"].get("deletionTimestamp")
    try:
        return (
            _Set(naming_uid(metadata_of(doc)), lws.groups_of(doc), hash(repr(settings)))
            if LEADER_WORKER_SET.gates_pods(doc)
            else None
        )
    except MALFORMED:
        return None


def is_of_a_leader_group(pod: ObjectMeta) -> bool:
    return pod.annotations.get(keys.SUSPENDING_PARENT) == LEADER_WORKER_SET.framework


def place_of_pod(pod: ObjectMeta) -> GroupPlace | None:
    name, number = pod.labels.get(lws.SET_NAME), pod.labels.get(lws.GROUP_INDEX, "")
    is_member = is_of_a_leader_group(pod) and keys.MANAGED in pod.labels and name and number.isdecimal()
    return GroupPlace(f"{pod.namespace}/{name}", int(number)) if is_member else None
