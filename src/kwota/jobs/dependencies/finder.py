"""Which jobs have a name just now, and whether they have ended."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kwota.api import keys
from kwota.api.annotations import part_of
from kwota.api.dependencies import Ending, Link, ending_of
from kwota.api.job_names import JobName, spellings
from kwota.api.slices import REPLACED, is_marked_elastic
from kwota.api.status import is_on_hold
from kwota.api.unstructured import Doc
from kwota.api.workload import FINISHED, Workload
from kwota.jobs.directory import Directory
from kwota.jobs.elastic.chain import OUT_OF_SYNC
from kwota.jobs.framework.stored import ReverseIndex, Stored
from kwota.jobs.kind import MALFORMED, Adapter, Kind
from kwota.jobs.kinds.pod import POD
from kwota.jobs.pods.single import QueuedPod


class Found(NamedTuple):
    """A job. `answers_to` are the kinds, as a `JobName` has them, with which its name still means it."""

    link: Link
    answers_to: tuple[str, ...]


class JobFinder:
    """Reads the mappings that the `Directory` reads. It keeps nothing for a job, unless it has parts."""

    def __init__(
        self, directory: Directory, objects: Mapping[Kind, Mapping[str, Stored]], workloads: Mapping[str, Workload]
    ) -> None:
        self._directory, self._objects, self._workloads = directory, objects, workloads
        self._kinds = sorted(objects, key=lambda kind: kind is POD)  # in the order in which a bare name means them
        self._of_sets = ReverseIndex[str, str]()  # Workloads, by the UID of their StatefulSet or LeaderWorkerSet
        self._of_upgrades = ReverseIndex[str, str]()  # those of upgrade clusters, by the UID of their RayService
        # By key and kind. Where there is no cluster: jobs that have left, have yet to come, or have only Workloads.
        self.absent: dict[str, dict[str, Link]] = {}

    def workload_changed(self, workload: Workload, *, present: bool) -> None:
        if keys.OWNER_NAME in workload.metadata.annotations:
            self._of_sets.file(workload.key, workload.metadata.labels.get(keys.JOB_UID) if present else None)
        whole = part_of(workload.metadata.annotations) if present and not workload.holds(FINISHED) else None
        self._of_upgrades.file(workload.key, whole.uid if whole else None)

    def at(self, key: str) -> tuple[Found, ...]:
        """All that have this "namespace/name". A job comes before its parts, which often share its name."""
        jobs = [(kind, stored) for kind in self._kinds if (stored := self._objects[kind].get(key))]
        uids = {stored.uid for _, stored in jobs}
        jobs.sort(key=lambda job: job[1].controller is not None and job[1].controller.uid in uids)
        found = [self._job(kind, stored) for kind, stored in jobs]
        if workload := self._workloads.get(key):
            found.append(self._lone(workload))
        for link in self.absent.get(key, {}).values():
            found.insert(0 if link.ending else len(found), Found(link, ("", *spellings(link.kind))))
        return tuple(found)

    def after_deletion(self, link: Link) -> Link:
        """Its Workload may have outlived it."""
        return Link(link.kind, link.uid, _ending_by(self._workloads_of(link.uid)) or Ending.DELETED)

    def _job(self, kind: Kind, stored: Stored) -> Found:
        doc, workloads = stored.read(), self._workloads_of(stored.uid)
        is_deleted = "deletionTimestamp" in doc["metadata"]
        ending = _own_ending(kind, doc) or _ending_by(workloads) or (Ending.DELETED if is_deleted else None)
        return Found(Link(kind.kind, stored.uid, ending), () if is_deleted else ("", *spellings(kind.kind)))

    def _lone(self, workload: Workload) -> Found:
        """That of a pod group, or one made by hand. Any other is meant only if its kind is named."""
        meta = workload.metadata
        link = Link(Workload.kind, meta.uid, ending_of(workload), meta.name)
        if meta.deletion_timestamp:
            return Found(Link(link.kind, link.uid, link.ending or Ending.DELETED, link.workload), ())
        if workload.holds(FINISHED) and self._has_outlived_its_pods(workload):
            return Found(link, ())
        return Found(
            link, spellings(link.kind) if self._directory.controller_of(workload) else ("", *spellings(link.kind))
        )

    def _has_outlived_its_pods(self, workload: Workload) -> bool:
        """The garbage collector is then about to take it."""
        meta, pods = workload.metadata, self._objects[POD]
        uids = {pod.uid for owner in meta.owner_references if (pod := pods.get(f"{meta.namespace}/{owner.name}"))}
        return keys.IS_GROUP_WORKLOAD in meta.annotations and uids.isdisjoint(
            each.uid for each in meta.owner_references
        )

    def _workloads_of(self, uid: str) -> list[Workload]:
        """A service's own is on hold for good once an upgrade cluster has taken over, and then tells nothing."""
        own = [*self._directory.controlled_by(uid), *(self._workloads[key] for key in self._of_sets[uid])]
        upgrades = [self._workloads[key] for key in self._of_upgrades[uid]]
        return [*(each for each in own if not is_on_hold(each)), *upgrades] if upgrades else own


def meant_by(name: JobName, found: Iterable[Found]) -> Link | None:
    return next((each.link for each in found if name.kind in each.answers_to), None)


def _own_ending(kind: Kind, doc: Doc) -> Ending | None:
    try:
        if kind is POD:
            pod = QueuedPod(doc)  # one that is told to stop may exit with 0 too
            succeeded = pod.succeeded if pod.ended and pod.ended_by_itself is not False else None
        else:
            outcome = kind.outcome(doc) if isinstance(kind, Adapter) else None
            succeeded = outcome.succeeded if outcome else None
    except MALFORMED:
        return None
    return None if succeeded is None else Ending.SUCCEEDED if succeeded else Ending.FAILED


def _ending_by(workloads: list[Workload]) -> Ending | None:
    return joint_ending([ending_of(each) for each in workloads if not _is_a_spent_slice(each)])


def joint_ending(endings: list[Ending | None]) -> Ending | None:
    """A job with several Workloads goes on for as long as any of them does."""
    return endings[0] if endings and all(endings) else None


def _is_a_spent_slice(workload: Workload) -> bool:
    finished = workload.condition(FINISHED) if is_marked_elastic(workload.metadata) else None
    return finished is not None and finished.reason in (REPLACED, OUT_OF_SYNC)
