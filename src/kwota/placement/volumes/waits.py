"""Pods that have their nodes, and are bound once their volumes are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from kwota.api.cluster import Node
from kwota.api.pods import Pod
from kwota.api.volumes import PersistentVolume, PersistentVolumeClaim
from kwota.placement.changes import NODE, about
from kwota.placement.cluster import SchedulerCache
from kwota.placement.demand import demand_of
from kwota.placement.messages import Bind, BindFailed, Placement, VolumeBinding
from kwota.placement.nodes import Host
from kwota.placement.volumes.reach import reaches

VOLUME_TIMEOUT = timedelta(minutes=10)


class _Setback(Exception):
    """The pod cannot go to its node after all."""


@dataclass(slots=True, eq=False)
class _VolumeWait:
    bind: Bind
    deadline: datetime
    topics: dict[str, list[Placement]]
    unready: dict[str, str]  # by the pod's key, a claim that is not bound yet


class VolumeWaits:
    """A gang is one wait, which ends for all of its pods. `still_waits` says that a pod is neither gone nor bound."""

    def __init__(self, cluster: SchedulerCache, still_waits: Callable[[Pod], bool]) -> None:
        self._cluster, self._still_waits = cluster, still_waits
        self._waits: dict[_VolumeWait, None] = {}  # oldest first
        self._by_topic: dict[str, dict[_VolumeWait, None]] = {}
        self._to_review: dict[_VolumeWait, dict[str, Placement]] = {}

    @property
    def next_deadline(self) -> datetime | None:
        return next((wait.deadline for wait in self._waits), None)

    def begin(self, bind: Bind, now: datetime) -> None:
        """Call it once the claims and volumes have been written to, and seen so."""
        wait = _VolumeWait(bind, now + VOLUME_TIMEOUT, {}, {})
        for placement in bind.placements:
            for topic in _topics(placement):
                wait.topics.setdefault(topic, []).append(placement)
                self._by_topic.setdefault(topic, {})[wait] = None
        self._waits[wait] = None
        self._to_review[wait] = {placement.pod.key: placement for placement in bind.placements}

    def note_pod(self, pod: Pod) -> None:
        if self._waits:
            self._notify(about(Pod.kind, pod.key))

    def review(self, now: datetime) -> Iterator[Bind | BindFailed]:
        """The waits that the cluster's news, or the time, has brought to an end."""
        if not self._waits:
            return
        for change in self._cluster.news:
            self._notify(about(Node.kind, change.node) if change.topic == NODE else change.topic)
        to_review, self._to_review = self._to_review, {}
        for wait, placements in to_review.items():
            if setbacks := [setback for each in placements.values() if (setback := self._check(wait, each))]:
                yield self._fail(wait, setbacks[0])
            elif not wait.unready:
                yield self._end(wait)
        while self._waits and (wait := next(iter(self._waits))).deadline <= now:
            key, claim = next(iter(wait.unready.items()))
            minutes = VOLUME_TIMEOUT // timedelta(minutes=1)
            yield self._fail(
                wait, f'cannot bind pod {key}: persistentvolumeclaim "{claim}" is unbound after {minutes}m'
            )

    def _notify(self, topic: str) -> None:
        for wait in self._by_topic.get(topic, ()):
            self._to_review.setdefault(wait, {}).update((each.pod.key, each) for each in wait.topics[topic])

    def _check(self, wait: _VolumeWait, placement: Placement) -> str | None:
        """Brings `wait.unready` up to date. Returns what has gone wrong, if anything."""
        key = placement.pod.key
        try:
            host = self._host_of(placement)
            unready = [each.claim.metadata.name for each in placement.volumes if not self._is_ready(each, host)]
        except _Setback as setback:
            return f"cannot bind pod {key}: {setback}"
        wait.unready.pop(key, None)
        if unready:
            wait.unready[key] = unready[0]
        return None

    def _host_of(self, placement: Placement) -> Host:
        if not self._still_waits(placement.pod):
            raise _Setback("it no longer waits for a node")
        host = self._cluster.nodes.present.get(placement.node)
        beside_its_room = msgspec.structs.replace(demand_of(placement.pod).shape, requests={}, ports=())
        if host is None or host.refuses(beside_its_room):
            raise _Setback(f"node {placement.node} no longer takes it")
        return host

    def _is_ready(self, binding: VolumeBinding, host: Host) -> bool:
        storage, named = self._cluster.storage, f'persistentvolumeclaim "{binding.claim.metadata.name}"'
        claim = storage.claims.get(binding.claim.key)
        if claim is None or claim.metadata.uid != binding.claim.metadata.uid or claim.metadata.deletion_timestamp:
            raise _Setback(f"{named} has been deleted")
        if claim.bound:
            volume = storage.volumes.get(claim.spec.volume_name)  # its watch may be behind
            if volume and not reaches(volume, host):
                raise _Setback(f"the volume of {named} cannot be used on node {host.name}")
            return volume is not None
        if binding.volume:
            volume = storage.volumes.get(binding.volume.key)
            if volume is None or not volume.names(claim):
                raise _Setback(f'persistentvolume "{binding.volume.key}" is no longer kept for {named}')
        elif claim.selected_node != binding.node:  # this is how a provisioner says that it has given up
            if binding.node == host.name:
                storage.note_setback(claim.key, host)
            raise _Setback(f"provisioning failed for {named} on node {binding.node}")
        return False

    def _fail(self, wait: _VolumeWait, message: str) -> BindFailed:
        bind = self._end(wait)
        return BindFailed(bind, {placement.pod.key: message for placement in bind.placements}, unsent=True)

    def _end(self, wait: _VolumeWait) -> Bind:
        del self._waits[wait]
        for topic in wait.topics:
            del self._by_topic[topic][wait]
            if not self._by_topic[topic]:
                del self._by_topic[topic]
        return wait.bind


def _topics(placement: Placement) -> Iterator[str]:
    """A volume that names a claim makes news on that claim's topic too."""
    yield about(Pod.kind, placement.pod.key)
    yield about(Node.kind, placement.node)
    for binding in placement.volumes:
        yield about(PersistentVolumeClaim.kind, binding.claim.key)
        if binding.volume:
            yield about(PersistentVolume.kind, binding.volume.key)
