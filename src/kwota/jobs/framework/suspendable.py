"""A job of any kind that has an adapter."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from kwota.api import keys
from kwota.api.annotations import DISPATCH, FOLLOWS_PODS, PART_OF, PartOf
from kwota.api.run_time import own_limit
from kwota.api.slices import is_elastic, is_elastic_copy, is_marked_elastic
from kwota.api.status import holds_quota
from kwota.api.unstructured import Doc, annotations_of, dig, labels_of, merge_patch, metadata_of, put
from kwota.api.workload import ADMITTED, FINISHED, PodSet, Workload, WorkloadStatus
from kwota.jobs.framework.actions import Action, Notify, PatchJob, Target
from kwota.jobs.framework.cluster import ClusterFacts, MissingObject
from kwota.jobs.framework.job import Job, started
from kwota.jobs.framework.pod_checks import check_sizes
from kwota.jobs.framework.templates import (
    CannotStart,
    PodSetInfo,
    for_template,
    for_workload,
    is_marked,
    placed,
    pod_set_infos,
    restored,
    same_fields,
    template_of,
    unmarked,
)
from kwota.jobs.framework.topology import topology_request
from kwota.jobs.kind import MALFORMED, RUNTIME, Adapter, Outcome, Role

_STOPPING = ("metadata", "annotations", keys.STOPPING)
_COLLECTORS_FINALIZERS = frozenset(("foregroundDeletion", "orphan"))
_CHARGED = ("containers", "initContainers", "resources", "resourceClaims")
# These decide only where a job may go, so they do not matter while it holds quota.
_STEERING = ("nodeSelector", "affinity", "runtimeClassName", "overhead")


class SuspendableJob(Job):
    """It is started and stopped by patches, which its adapter locates."""

    parts: Sequence[Doc] = ()  # those through which its kind is elastic

    def __init__(self, adapter: Adapter, doc: Doc, cluster: ClusterFacts) -> None:
        super().__init__(Target(adapter, metadata_of(doc)), cluster)
        self._adapter = adapter
        self._doc = _with_runtime(adapter, doc, cluster) if adapter.runtime_kinds else doc

    @cached_property
    def _roles(self) -> Sequence[Role]:
        return self._adapter.roles(self._doc)

    @property
    def is_elastic(self) -> bool:
        if keys.ELASTIC not in self.metadata.annotations:
            return False
        return bool(self._adapter.elastic) and is_elastic(self.metadata, self.cluster.config) and not self.prebuilt

    def is_resizable(self, workload: Workload) -> bool:
        """A manager resizes a copy and its slice with a write each."""
        if is_elastic_copy(self.metadata, self.cluster.config):
            return is_marked_elastic(workload.metadata) and holds_quota(workload)
        return super().is_resizable(workload)

    @property
    def is_left_to_multikueue(self) -> bool:
        return self._adapter.is_left_to_multikueue(self._doc)

    @property
    def shrinks_its_offer(self) -> bool:
        """A Kueue manager, which names no dispatch, would withdraw an offer that has been edited."""
        return DISPATCH in self.metadata.annotations and is_elastic_copy(self.metadata, self.cluster.config)

    @property
    def workload_labels(self) -> dict[str, str]:
        return super().workload_labels | ({FOLLOWS_PODS: "true"} if self.shrinks_its_offer else {})

    @cached_property
    def elastic_roles(self) -> Sequence[Role]:
        if not ((self.is_elastic or self.shrinks_its_offer) and (elastic := self._adapter.elastic)):
            return ()
        if self.is_dispatched:
            return [replace(role, done=0) for role in self._roles]
        counts: Counter[str] = Counter()
        if elastic.through and not self.halted:
            for part in self.parts:
                counts.update({role.name: role.count for role in elastic.through.roles(part)})
        return [replace(role, count=counts.get(role.name, role.count)) for role in self._roles]

    @property
    def managed(self) -> bool:
        asked = self.cluster.config.queues_job(self.metadata.labels)
        return asked and self.cluster.manages_namespace(self.metadata.namespace) and not self._adapter.exempt(self._doc)

    @property
    def workload_annotations(self) -> dict[str, str]:
        maker = None if self._adapter.has_own_settings(self.metadata) else self.metadata.controller
        return {PART_OF: str(PartOf(maker.name, maker.uid))} if maker else {}

    @property
    def running(self) -> bool:
        return not self.halted or self._is_placed

    @property
    def halted(self) -> bool:
        return self._adapter.suspended(self._doc)

    @cached_property
    def _is_placed(self) -> bool:
        """Its templates still have what an admission added. Kueue marks a stop that is under way."""
        if self.metadata.annotations.get(keys.STOPPING) == "true":
            return True
        if (bare := self._adapter.without_placement(self._doc)) is not None:
            return bare != self._doc
        templates = (self._adapter.template_of(self._doc, role) for role in self._roles)
        return any(is_marked(template or {}) for template in templates)

    @property
    def waiting(self) -> bool:
        return self._adapter.suspended(self._doc)

    @property
    def active(self) -> bool:
        # An operator need not keep up the status of a job that the garbage collector is deleting.
        collected = self.leaving and not _COLLECTORS_FINALIZERS.isdisjoint(self.metadata.finalizers)
        return not collected and not self.is_left_to_multikueue and self._adapter.active(self._doc)

    def is_ready(self, workload: Workload) -> bool:
        return not self.waiting and self._adapter.ready(self._doc)

    @property
    def outcome(self) -> Outcome | None:
        return self._adapter.outcome(self._doc)

    @property
    def on_hold(self) -> bool:
        return self._adapter.on_hold(self._doc)

    @property
    def priority_class(self) -> str:
        return self._adapter.priority_class(self._doc)

    def pod_sets(self) -> tuple[PodSet, ...]:
        if self._adapter.runtime_kinds and RUNTIME not in self._doc:
            raise MissingObject(*self._adapter.runtime_of(self._doc))
        return tuple(self._pod_set(role, self._charged_template(role)) for role in self._roles)

    def _pod_set(self, role: Role, template: Doc) -> PodSet:
        labels = {key: value for key, value in labels_of(template).items() if key not in self._adapter.identity_labels}
        return PodSet(
            name=role.name,
            count=role.count,
            min_count=self._min_count(role, role.count),
            template=msgspec.Raw(msgspec.json.encode(put(template, ("metadata", "labels"), labels))),
            topology_request=topology_request(annotations_of(template), role, self.cluster.config),
        )

    def _charged_template(self, role: Role) -> Doc:
        return for_workload(role.template or dig(self._doc, *role.path, default={}))

    def _min_count(self, role: Role, count: int) -> int | None:
        if role.min_count is None or not count or not self.cluster.config.enabled("PartialAdmission"):
            return None
        return min(role.min_count, count)

    def fits(self, workload: Workload) -> bool:
        if own_limit(workload) != self.time_limit:
            return False
        if self._is_fixed(workload) or self._roles_fit(self._roles, workload):
            return True
        inherited = self._adapter.roles_by_kueue(self._doc) if self.running else None
        return inherited is not None and self._roles_fit(inherited, workload)

    def may_migrate(self, workload: Workload) -> bool:
        as_if_pending = replace(workload, status=WorkloadStatus())
        has_changed = self._is_fixed(workload) and not self._roles_fit(self._roles, as_if_pending)
        return self._adapter.migrates and not has_changed

    def _is_fixed(self, workload: Workload) -> bool:
        return self._adapter.fixed_while_running and not self.halted and self._is_placed and workload.holds(ADMITTED)

    def _roles_fit(self, roles: Sequence[Role], workload: Workload) -> bool:
        pod_sets = workload.spec.pod_sets
        return len(roles) == len(pod_sets) and all(
            self._role_fits(role, pod_set, workload) for role, pod_set in zip(roles, pod_sets, strict=True)
        )

    def _role_fits(self, role: Role, pod_set: PodSet, workload: Workload) -> bool:
        if pod_set.min_count != self._min_count(role, pod_set.count):
            return False
        granted = _granted(pod_set, workload)
        has_its_size = role.count == granted or (self.waiting and role.count == pod_set.count)
        if not has_its_size and not self.is_resizable(workload):
            return False
        template = self._charged_template(role)
        fields: tuple[str, ...] = _CHARGED if workload.holds(ADMITTED) else (*_CHARGED, "tolerations")
        if not self.prebuilt and (not workload.status.admission or workload.holds(FINISHED)):
            fields += _STEERING
            request = topology_request(annotations_of(template), role, self.cluster.config)
            if (role.name, request) != (pod_set.name, pod_set.topology_request):
                return False
        return same_fields(template, template_of(pod_set), fields)

    def _placement(self, workload: Workload) -> dict[str, PodSetInfo]:
        return pod_set_infos(workload, self.cluster)

    def start(self, workload: Workload) -> list[Action]:
        infos = self._placement(workload)
        doc = put(self._restored(workload) if self._is_placed else self._doc, self._adapter.suspend_path, False)
        for role, pod_set in zip(self._roles, workload.spec.pod_sets, strict=True):
            info = infos[pod_set.name]
            template = self._adapter.template_of(doc, role) or role.template
            if template is None:
                raise CannotStart(f"pod set {role.name!r} has no pod template")
            doc = self._adapter.with_template(doc, role, placed(template, for_template(info)))
            if pod_set.min_count is not None and info.count != (pod_set.count if self._is_placed else role.count):
                doc = self._adapter.resized(doc, role, info.count)
        if unlocking := self._unlock():
            return [replace(write, starts=workload) for write in unlocking]
        return [replace(self._patch(doc), starts=workload), started(self.target, workload)]

    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Action]:
        if self.halted:
            doc = self._restored(workload) if self._is_placed else self._doc
            if doc == self._doc:
                return []
            [write] = self._unlock() or [self._patch(doc)]
            return [replace(write, may_be_early=True) if self.active else replace(write, restores=workload)]
        # This write changes nothing else, so that nothing in the job can make it fail.
        suspend = replace(self._patch(put(self._doc, self._adapter.suspend_path, True)), stops=workload)
        return [suspend, Notify(self.target, "Stopped", message)]

    def check_sizes(self, workload: Workload) -> list[Action]:
        return check_sizes(workload, self.cluster)

    def suspend_child(self) -> list[Action]:
        doc = put(self._doc, self._adapter.suspend_path, True)
        return [self._patch(doc), Notify(self.target, "Suspended", "Suspended, as its owner is not admitted")]

    def for_a_worker(self, workload: Workload) -> Doc:
        """The job, suspended, at the size that it was admitted with, and without the rest of this admission."""
        doc = self._restored(workload) if self._is_placed else self._doc
        for role, pod_set in self._paired(workload):
            if pod_set and pod_set.min_count is not None:
                doc = self._adapter.resized(doc, role, count := _granted(pod_set, workload))
                if count <= pod_set.min_count:
                    doc = put(doc, ("metadata", "annotations", keys.MIN_PARALLELISM), None)
        return put(put(doc, (RUNTIME,), None), self._adapter.suspend_path, True)

    def _restored(self, workload: Workload | None) -> Doc:
        doc = put(self._doc, _STOPPING, None)
        if (bare := self._adapter.without_placement(doc)) is not None:
            return bare
        for role, pod_set in self._paired(workload):
            if (template := self._adapter.template_of(doc, role)) is None:
                continue
            if pod_set:
                template = restored(template, template_of(pod_set), self._adapter.identity_labels)
            doc = self._adapter.with_template(doc, role, unmarked(template))
            if pod_set and pod_set.min_count is not None and role.count != pod_set.count:
                doc = self._adapter.resized(doc, role, pod_set.count)
        return doc

    def _paired(self, workload: Workload | None) -> list[tuple[Role, PodSet | None]]:
        """Each role with its pod set. A prebuilt Workload may name its pod sets as it likes."""
        pod_sets = workload.spec.pod_sets if workload else ()
        if self.prebuilt and len(pod_sets) == len(self._roles):
            return list(zip(self._roles, pod_sets, strict=True))
        by_name = {pod_set.name: pod_set for pod_set in pod_sets}
        return [(role, by_name.get(role.name)) for role in self._roles]

    def _unlock(self) -> list[PatchJob]:
        lock = self._adapter.template_lock
        if lock is None or dig(self._doc, *lock) is None:
            return []
        return [PatchJob(self.target, merge_patch(self._doc, put(self._doc, lock, None)), status=True)]

    def _patch(self, doc: Doc) -> PatchJob:
        return PatchJob(self.target, merge_patch(self._doc, doc))

    def reclaimable(self, workload: Workload) -> dict[str, int]:
        if self._is_fixed(workload) and [r.count for r in self._roles] != [s.count for s in workload.spec.pod_sets]:
            return {pods.name: pods.count for pods in workload.status.reclaimable_pods}  # its runtime has changed
        return {
            pod_set.name: pod_set.count - max(0, min(pod_set.count, (role.total or pod_set.count) - role.done))
            for role, pod_set in self._paired(workload)
            if pod_set and role.done
        }


def _with_runtime(adapter: Adapter, doc: Doc, cluster: ClusterFacts) -> Doc:
    try:
        runtime = cluster.runtimes.get(adapter.runtime_of(doc))
    except MALFORMED:  # the life cycle meets that again, and reports it
        runtime = None
    return put(doc, (RUNTIME,), None) | ({RUNTIME: runtime.spec} if runtime else {})


def _granted(pod_set: PodSet, workload: Workload) -> int:
    """How many pods the role has once it is started."""
    if pod_set.min_count is not None and workload.status.admission:
        for assignment in workload.status.admission.pod_set_assignments:
            if assignment.name == pod_set.name and assignment.count is not None:
                return assignment.count
    return pod_set.count
