"""Pods that share one Workload, named after their group, with a pod set for each role."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.charges import unpaid
from kwota.api.job_names import AFTER, AFTER_ANY
from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.api.reports import JobCondition, JobStopped
from kwota.api.run_time import own_limit
from kwota.api.stored_messages import group_outcome_message
from kwota.api.unstructured import Doc, parse_count, true_condition
from kwota.api.workload import EVICTED, WAITING_FOR_REPLACEMENT_PODS, PodSet, Workload
from kwota.jobs.framework.actions import TERMINATION_TARGET, Action, DeletePod, Notify, Target
from kwota.jobs.framework.cluster import CannotQueue, ClusterFacts
from kwota.jobs.framework.job import WORKLOAD_DELETED, Job, reference_to
from kwota.jobs.framework.templates import pod_set_infos
from kwota.jobs.kind import Outcome, Role
from kwota.jobs.kinds.serving import STATEFUL_SET
from kwota.jobs.pods.single import QueuedPod, covers, covers_claims, pod_set_of


class PodGroup(Job):
    """What a group of plain pods and a StatefulSet have in common."""

    def __init__(self, name: str, target: Target, members: list[QueuedPod], cluster: ClusterFacts) -> None:
        super().__init__(target, cluster)
        self._name = name
        self._members = members

    @property
    def workload_name(self) -> str:
        return self._name

    @property
    def owners(self) -> list[OwnerReference]:
        return [reference_to(pod.target, controller=False) for pod in self._members if pod.live]

    @property
    def workload_labels(self) -> dict[str, str]:
        return {}

    @property
    def workload_annotations(self) -> dict[str, str]:
        return {keys.IS_GROUP_WORKLOAD: "true"}

    def owns(self, workload: Workload) -> bool:
        meta = workload.metadata
        takes_any = self.prebuilt or not self.cluster.config.enabled("PodIntegrationValidateGroupOwner")
        for_group = meta.annotations.get(keys.IS_GROUP_WORKLOAD) == "true" or (takes_any and not meta.controller)
        return meta.name == self._name and bool(for_group)

    @property
    def running(self) -> bool:
        return any(pod.live and not pod.gated for pod in self._members)

    @property
    def waiting(self) -> bool:
        return any(pod.live and pod.gated for pod in self._members)

    @property
    def active(self) -> bool:
        return any(pod.needs_quota(self.cluster.config) for pod in self._members)

    @abstractmethod
    def _role(self, pod: QueuedPod, workload: Workload) -> str:
        """The name of the pod set that pays for the pod, or an empty one."""

    def _place_of(self, pod: QueuedPod) -> str:
        """The pod set in which it takes a place, even if it has outgrown that."""
        return pod.role

    def _done(self, pod: QueuedPod) -> bool:
        """Whether the pod has ended and needs no successor."""
        return False

    def start(self, workload: Workload) -> list[Action]:
        """A replacement waits until the pod before it has really stopped."""
        config, infos = self.cluster.config, pod_set_infos(workload, self.cluster)
        room = Counter({pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets})
        room.subtract(self._place_of(pod) for pod in self._members if pod.needs_quota(config))
        done = Counter(self._role(pod, workload) for pod in self._members if self._done(pod))
        given_back = Counter({pods.name: pods.count for pods in workload.status.reclaimable_pods})
        room.subtract(done | given_back)  # the pod that gave it back may be gone
        actions: list[Action] = []
        for pod in self._members:
            role = self._role(pod, workload)
            if pod.live and pod.gated and room[role] > 0:
                room[role] -= 1
                actions += pod.start(workload, infos[role], first=not self.running)
        return actions

    def release(self) -> list[Action]:
        return [action for pod in self._members for action in pod.release()]


def oldest_first(docs: Iterable[Doc]) -> list[QueuedPod]:
    return sorted(map(QueuedPod, docs), key=lambda pod: (str(pod.metadata.creation_timestamp), pod.metadata.name))


def done_with_their_work(members: list[QueuedPod], workload: Workload | None) -> set[QueuedPod]:
    """A pod that is told to stop may exit with 0 too. In doubt, it was done only if it has given its quota back."""
    succeeded = [pod for pod in members if pod.succeeded]
    done = {pod for pod in succeeded if pod.ended_by_itself}
    given_back = Counter({pods.name: pods.count for pods in workload.status.reclaimable_pods} if workload else {})
    given_back.subtract(pod.role for pod in done)
    for pod in succeeded:
        if pod.ended_by_itself is None and given_back[pod.role] > 0:
            given_back[pod.role] -= 1
            done.add(pod)
    return done


def awaiting_pods(workload: Workload) -> list[Action]:
    """For an evicted group that has no pod left. It does not queue until it has new ones."""
    evicted, key = workload.condition(EVICTED), workload.key
    assert evicted
    reports: list[Action] = []
    if not workload.holds(WAITING_FOR_REPLACEMENT_PODS):
        reports.append(JobCondition(key, WAITING_FOR_REPLACEMENT_PODS, True, evicted.reason, evicted.message))
    return [*reports, JobStopped(key)] if workload.status.admission else reports


class LabelledPodGroup(PodGroup):
    """A pod that has failed or been deleted keeps our finalizer, and so its place, until another replaces it."""

    def __init__(self, name: str, docs: Iterable[Doc], workload: Workload | None, cluster: ClusterFacts) -> None:
        members = oldest_first(docs)
        first = next((pod for pod in members if pod.live), members[0])
        super().__init__(name, first.target, members, cluster)
        annotations = first.metadata.annotations
        self._size = parse_count(annotations.get(keys.GROUP_SIZE, "")) or 0
        self._fast = annotations.get(keys.GROUP_FAST_ADMISSION) == "true"
        self._serving = annotations.get(keys.GROUP_SERVING) == "true"
        self._succeeded = set() if self._serving else done_with_their_work(members, workload)

    @property
    def owners(self) -> list[OwnerReference]:
        """A StatefulSet keeps the Workload, and so its back-off and its place, while it has no pods."""
        maker = self.metadata.controller
        if self._serving and maker and STATEFUL_SET.is_target_of(maker) and (self.running or self.waiting):
            return [*super().owners, replace(maker, controller=None, block_owner_deletion=None)]
        return super().owners

    def _role(self, pod: QueuedPod, workload: Workload) -> str:
        """A copy of a pod keeps its role's name, whatever it then asks for."""
        pod_set = next((each for each in workload.spec.pod_sets if each.name == pod.role), None)
        if pod_set is None or (pod.gated and not covers_claims(pod_set, pod.doc)):
            return ""
        if not pod.live or covers(pod_set, pod.doc, running=True):
            return pod.role
        if not workload.status.admission:  # the admission of a prebuilt one may add a LimitRange's defaults
            return pod.role if self.prebuilt else ""
        return "" if unpaid(pod.requests, workload, pod.role, self.cluster.config) else pod.role

    def _done(self, pod: QueuedPod) -> bool:
        return pod in self._succeeded

    def _counts(self, pod: QueuedPod) -> bool:
        return pod.live or self._done(pod)

    @property
    def managed(self) -> bool:
        return any(pod.claimed(self.cluster) for pod in self._members)

    @property
    def leaving(self) -> bool:
        """All are deleted, and not because we evicted them: then the group would wait for new pods."""
        awaited = (pod for pod in self._members if pod.pinned or self._serving)
        all_deleted = all(pod.deleted for pod in self._members)
        return all_deleted and not any(true_condition(pod.doc, TERMINATION_TARGET) for pod in awaited)

    def is_ready(self, workload: Workload) -> bool:
        return sum(pod.ready or self._done(pod) for pod in self._members) >= self._size

    @property
    def outcome(self) -> Outcome | None:
        if self._serving or any(pod.active or (pod.live and pod.gated) for pod in self._members):
            return None
        succeeded = len(self._succeeded)
        final = any(pod.metadata.annotations.get(keys.RETRIABLE_IN_GROUP) == "false" for pod in self._members)
        if final or succeeded >= self._size > 0:
            return Outcome(True, group_outcome_message(succeeded, self._size))
        return None

    @property
    def ended_objects(self) -> list[tuple[ObjectMeta, bool]]:
        ended = (pod for pod in self._members if self._done(pod) or (pod.ended and not pod.deleted))
        return [(pod.metadata, self._done(pod)) for pod in ended]

    def pod_sets(self) -> tuple[PodSet, ...]:
        pods = [pod for pod in self._members if self._counts(pod)]
        self._check(pods)
        counts = {pods[0].role: self._size} if self._fast else Counter(pod.role for pod in pods)
        examples = {pod.role: pod for pod in reversed(pods)}
        roles = (Role(name=name, count=counts[name], path=(), index_label=keys.GROUP_POD_INDEX) for name in counts)
        pod_sets = {role.name: pod_set_of(examples[role.name].doc, role, self.cluster.config) for role in roles}
        for pod in pods:
            if pod.role in pod_sets and not covers(pod_sets[pod.role], pod.doc, running=True):
                name, first = pod.metadata.name, examples[pod.role].metadata.name
                raise CannotQueue(f"pod {name!r} asks for more than {first!r}, but has the same {keys.ROLE_HASH}")
        return tuple(pod_sets[name] for name in sorted(pod_sets))

    def _check(self, pods: list[QueuedPod]) -> None:
        if not self._size:
            raise CannotQueue(f"pod group {self._name!r} needs a positive {keys.GROUP_SIZE}")
        if len(pods) < (1 if self._fast else self._size) or not any(pod.live for pod in pods):
            raise CannotQueue(f"pod group {self._name!r} has fewer runnable pods than the {self._size} expected")
        if len(sizes := {parse_count(pod.metadata.annotations.get(keys.GROUP_SIZE, "")) for pod in pods}) > 1:
            raise CannotQueue(
                f"the pods of group {self._name!r} differ in {keys.GROUP_SIZE}: {sorted(map(str, sizes))}"
            )
        if len(queues := {pod.metadata.labels.get(keys.QUEUE, "") for pod in pods}) > 1:
            raise CannotQueue(f"the pods of group {self._name!r} differ in {keys.QUEUE}: {sorted(queues)}")
        for key in self.cluster.config.annotations_to_copy:
            if len(values := {pod.metadata.annotations[key] for pod in pods if key in pod.metadata.annotations}) > 1:
                raise CannotQueue(f"the pods of group {self._name!r} differ in {key}: {sorted(values)}")
        for key in self.cluster.config.labels_to_copy:
            if len(values := {pod.metadata.labels[key] for pod in pods if key in pod.metadata.labels}) > 1:
                raise CannotQueue(f"the pods of group {self._name!r} differ in {key}: {sorted(values)}")

    @property
    def workload_labels(self) -> dict[str, str]:
        copied = self.cluster.config.labels_to_copy
        labels = [pod.metadata.labels for pod in self._members if pod.live]
        return {key: each[key] for key in copied for each in labels if key in each}

    @property
    def workload_annotations(self) -> dict[str, str]:
        copied = self.cluster.config.annotations_to_copy
        notes = [pod.metadata.annotations for pod in self._members if pod.live]
        return {key: each[key] for key in copied for each in notes if key in each} | super().workload_annotations

    @property
    def user(self) -> str:
        """Nobody is charged for a pod that another user has added to their group."""
        users = {self.cluster.users.user_of(pod.metadata) for pod in self._members if pod.live}
        return users.pop() if len(users) == 1 else ""

    @property
    def dependency_annotations(self) -> dict[str, str]:
        """It waits for whatever any of its pods names."""
        notes = [pod.metadata.annotations for pod in self._members]
        texts = {key: sorted({each[key] for each in notes if key in each}) for key in (AFTER, AFTER_ANY)}
        return {key: ",".join(each) for key, each in texts.items() if each}

    def fits(self, workload: Workload) -> bool:
        roles = {pod_set.name for pod_set in workload.spec.pod_sets}
        same_limit = self.running or own_limit(workload) == self.time_limit
        return same_limit and any(pod.role in roles for pod in self._members)

    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Action]:
        for_good = reason == WORKLOAD_DELETED
        stops = [action for pod in self._members for action in pod.stop(reason, message, even_gated=for_good)]
        return stops + self._make_way()

    def _make_way(self) -> list[Action]:
        """The successor of a serving pod may need its name, so that one cannot stay to keep its place."""
        if not self._serving:
            return []
        return [action for pod in self._members if pod.is_known_to_be_over for action in pod.release()]

    def tend(self, workload: Workload | None) -> list[Action]:
        if actions := self._make_way():
            return actions
        if workload is None:
            sizes_agree = all(self._size_of(pod) == self._size for pod in self._members if pod.live)
            return self._trim(self._members, self._size, keep_places=False) if sizes_agree and self._size else []
        by_role = defaultdict(list)
        for pod in self._members:
            by_role[self._role(pod, workload)].append(pod)
        actions = [a for s in workload.spec.pod_sets for a in self._trim(by_role[s.name], s.count)]
        for pod in by_role[""]:
            message = f"It matches no role in Workload {workload.key}, or asks for more than its role"
            actions += pod.stop("NotAdmitted", message, even_gated=False) if pod.live else pod.release()
        return actions

    @staticmethod
    def _size_of(pod: QueuedPod) -> int | None:
        return parse_count(pod.metadata.annotations.get(keys.GROUP_SIZE, ""))

    def _trim(self, pods: list[QueuedPod], count: int, *, keep_places: bool = True) -> list[Action]:
        """Delete the pods beyond `count`, the gated and the young first, and release those that have a successor."""
        present = sorted((pod for pod in pods if self._counts(pod)), key=lambda pod: (pod.live, pod.gated))
        actions: list[Action] = []
        for pod in present[count:]:
            if pod.live:
                actions += [DeletePod(pod.target), Notify(pod.target, "ExcessPodDeleted", "Excess pod deleted")]
        lost = [pod for pod in pods if pod.pinned and not (self._counts(pod) and (keep_places or not pod.deleted))]
        vacancies = max(0, count - len(present)) if keep_places else 0
        return actions + [action for pod in lost[: max(0, len(lost) - vacancies)] for action in pod.release()]

    def reclaimable(self, workload: Workload) -> dict[str, int]:
        """A pod that has given its quota back may be gone."""
        given_back = Counter({pods.name: pods.count for pods in workload.status.reclaimable_pods})
        done = Counter(pod.role for pod in self._succeeded) | (given_back if workload.status.admission else Counter())
        return {pod_set.name: min(pod_set.count, done[pod_set.name]) for pod_set in workload.spec.pod_sets}

    def remarks(self, workload: Workload) -> list[Action]:
        message = f"Its resources and constraints match no role in Workload {workload.key}, so it cannot start"
        strangers = [pod for pod in self._members if pod.live and not self._role(pod, workload)]
        notes = [Notify(pod.target, "ErrWorkloadCompose", message, warning=True) for pod in strangers]
        return [*notes, *self._replacement_report(workload)]

    def _replacement_report(self, workload: Workload) -> list[JobCondition]:
        present = Counter(self._role(pod, workload) for pod in self._members if self._counts(pod))
        short = any(present[s.name] < (min(1, s.count) if self._fast else s.count) for s in workload.spec.pod_sets)
        stated, evicted = workload.condition(WAITING_FOR_REPLACEMENT_PODS), workload.condition(EVICTED)
        was_short = stated is not None and stated.holds
        if short and evicted and evicted.holds:
            reason, message = evicted.reason, evicted.message
        elif short == was_short:
            return []
        elif short:
            reason, message = "PodsFailed", "Some Failed pods need replacement"
        else:
            reason, message = "PodsReady", "No pods need replacement"
        if stated and (stated.holds, stated.reason) == (short, reason):
            return []
        return [JobCondition(workload.key, WAITING_FOR_REPLACEMENT_PODS, short, reason, message)]
