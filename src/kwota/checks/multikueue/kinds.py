"""The kinds that can be dispatched, and how an object is traced to its job."""

from typing import NamedTuple

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, Path, dig
from kwota.api.workload import Workload
from kwota.jobs.catalogue import enabled_kinds
from kwota.jobs.framework.stored import LONE_WORKLOAD, POD_GROUP, JobKey, Stored
from kwota.jobs.kind import Adapter, Kind
from kwota.jobs.kinds.pod import POD


class DispatchedKind(NamedTuple):
    """A kind whose objects are copied to workers."""

    api_version: str
    kind: str
    plural: str
    built_in: Kind | None  # None for an external framework

    @property
    def sort(self) -> str:
        """Its name in a JobKey."""
        return sort_of(self.api_version, self.kind)

    @property
    def adapter(self) -> Adapter | None:
        return self.built_in if isinstance(self.built_in, Adapter) else None

    @property
    def managed_by_path(self) -> Path | None:
        """None for a kind whose pods are made on the manager too, where they stay gated."""
        return self.adapter.managed_by_path if self.adapter else None if self.built_in else Adapter.managed_by_path

    @property
    def shows_status(self) -> bool:
        """A set's own controller would overwrite it."""
        return self.built_in is POD or self.managed_by_path is not None

    def has_ended(self, doc: Doc) -> bool:
        if self.built_in is POD:
            return dig(doc, "status", "phase") in ("Succeeded", "Failed")
        return self.adapter is not None and self.adapter.outcome(doc) is not None


def sort_of(api_version: str, kind: str) -> str:
    """As Kueue's annotation for a Workload's owner spells it."""
    return f"{api_version}, Kind={kind}"


PODS_SORT = sort_of(POD.api_version, POD.kind)


def dispatched_kinds(config: Configuration) -> dict[str, DispatchedKind]:
    """By sort. An external framework's plural is the usual one, which a driver may know better."""
    built_in = (kind for kind in enabled_kinds(config) if kind.watched)
    kinds = [
        DispatchedKind(k.api_version, k.kind, k.plural, k) for k in built_in if not isinstance(k, Adapter) or k.operator
    ]
    for framework in (
        config.multi_kueue.external_frameworks if config.enabled("MultiKueueAdaptersForCustomJobs") else ()
    ):
        kind, version, group = framework.name.split(".", 2)
        kinds.append(DispatchedKind(f"{group}/{version}", kind, _plural(kind.lower()), None))
    return {kind.sort: kind for kind in kinds}


def _plural(noun: str) -> str:
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return f"{noun[:-1]}ies"
    return f"{noun}es" if noun.endswith(("s", "x", "ch", "sh")) else f"{noun}s"


def job_of_workload(workload: Workload) -> JobKey:
    """An elastic job's slices have one job, and so have the groups of a LeaderWorkerSet."""
    meta, notes = workload.metadata, workload.metadata.annotations
    if keys.OWNER_KIND in notes and keys.OWNER_NAME in notes:
        return JobKey(notes[keys.OWNER_KIND], f"{meta.namespace}/{notes[keys.OWNER_NAME]}")
    if owner := meta.controller:
        return JobKey(sort_of(owner.api_version, owner.kind), f"{meta.namespace}/{owner.name}")
    is_a_groups = keys.IS_GROUP_WORKLOAD in notes or any(each.kind == POD.kind for each in meta.owner_references)
    return JobKey(POD_GROUP if is_a_groups else LONE_WORKLOAD, workload.key)


def job_of_object(kind: DispatchedKind, stored: Stored) -> JobKey:
    if kind.built_in is POD and stored.group:
        return JobKey(POD_GROUP, f"{stored.namespace}/{stored.group}")
    return JobKey(kind.sort, stored.key)
