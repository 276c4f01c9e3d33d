"""A group of pods that is queued whole, from the templates of its set, before most of them exist."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from kwota.api import keys
from kwota.api.charges import unpaid
from kwota.api.meta import OwnerReference
from kwota.api.names import label_value_problem
from kwota.api.unstructured import Doc, dig, labels_of, metadata_of, put
from kwota.api.workload import PodSet, Workload
from kwota.jobs.framework.actions import Action, Notify, Target
from kwota.jobs.framework.cluster import ClusterFacts
from kwota.jobs.framework.job import reference_to
from kwota.jobs.framework.job_pods import was_edited
from kwota.jobs.framework.pod_checks import LargePod, charge_for, outgrown_message
from kwota.jobs.kind import Kind, Outcome, Role
from kwota.jobs.pods.groups import PodGroup, oldest_first
from kwota.jobs.pods.single import QueuedPod, covers_claims, pod_set_of


def _ordinal(pod: QueuedPod) -> tuple[int, str]:
    """So that a pod beyond the admitted size does not take the place of one that has restarted."""
    return len(pod.metadata.name), pod.metadata.name


class TemplatedGroup(PodGroup):
    """What a StatefulSet and a group of a LeaderWorkerSet have in common."""

    set_kind: ClassVar[Kind]

    def __init__(self, name: str, doc: Doc, pods: Iterable[Doc], cluster: ClusterFacts) -> None:
        members = sorted(oldest_first(pods), key=_ordinal)
        super().__init__(name, Target(self.set_kind, metadata_of(doc)), members, cluster)
        self._doc = doc

    @property
    @abstractmethod
    def _roles(self) -> list[Role]: ...

    @abstractmethod
    def _marks(self, pod: QueuedPod) -> dict[str, str]:
        """Annotations that only this kind's pods get."""

    def _template(self, role: Role) -> Doc:
        template: Doc = dig(self._doc, *role.path, default={})
        return template

    @property
    def _size(self) -> int:
        return sum(role.count for role in self._roles)

    @property
    def prebuilt(self) -> str:
        """On a worker, its Workload comes from the manager."""
        return self.workload_name if keys.ORIGIN in self.metadata.labels else ""

    @property
    def owners(self) -> list[OwnerReference]:
        return [reference_to(self.target, controller=False), *super().owners]

    @property
    def workload_labels(self) -> dict[str, str]:
        return {keys.JOB_UID: self.metadata.uid}

    @property
    def workload_annotations(self) -> dict[str, str]:
        kind = f"{self.set_kind.api_version}, Kind={self.set_kind.kind}"
        return super().workload_annotations | {keys.OWNER_KIND: kind, keys.OWNER_NAME: self.metadata.name}

    @property
    def managed(self) -> bool:
        return self.waiting or self.cluster.manages_namespace(self.metadata.namespace)

    def is_ready(self, workload: Workload) -> bool:
        """Pods beyond its admission stay gated, which is no failure of theirs."""
        admitted = sum(pod_set.count for pod_set in workload.spec.pod_sets)
        return sum(pod.ready for pod in self._members) >= min(self._size, admitted)

    @property
    def outcome(self) -> Outcome | None:
        return None

    def _role(self, pod: QueuedPod, workload: Workload) -> str:
        return "" if self._unpaid(pod, workload) else self._place_of(pod)

    def _unpaid(self, pod: QueuedPod, workload: Workload) -> list[str]:
        place = self._place_of(pod)
        if pod.gated and self.cluster.config.counts_devices:
            pod_set = next((each for each in workload.spec.pod_sets if each.name == place), workload.spec.pod_sets[0])
            if not covers_claims(pod_set, pod.doc):
                return ["devices"]
        return unpaid(pod.requests, workload, place, self.cluster.config) if pod.live else []

    def check_sizes(self, workload: Workload) -> list[Action]:
        """A larger pod that is still gated is no cause to disturb those that serve."""
        actions: list[Action] = []
        born_larger = []
        for pod in self._members:
            if not (resources := self._unpaid(pod, workload)):
                continue
            if pod.gated and self.running:
                message = f"{outgrown_message(resources)}. Scale its {self.set_kind.kind} to 0 and then up again"
                actions.append(Notify(pod.target, "ErrWorkloadCompose", message, warning=True))
            elif not pod.gated and was_edited(pod.metadata):
                actions += pod.stop("NotAdmitted", outgrown_message(resources), even_gated=False)
            else:
                born_larger.append(LargePod(self._place_of(pod), pod.requests, running=not pod.gated))
        return actions + charge_for(born_larger, workload) if born_larger else actions

    def pod_sets(self) -> tuple[PodSet, ...]:
        return tuple(pod_set_of(self._template(role), role, self.cluster.config) for role in self._roles)

    def stop(self, workload: Workload | None, reason: str, message: str) -> list[Action]:
        return [action for pod in self._members for action in pod.stop(reason, message, even_gated=False)]

    def tend(self, workload: Workload | None) -> list[Action]:
        starts = None if self.running else workload  # no pod can start without its marks
        return [
            action
            for pod in self._members
            for action in (pod.patch(self._marked(pod), starts) if pod.live and pod.gated else pod.release())
        ]

    def _marked(self, pod: QueuedPod) -> Doc:
        """The pod as a member of the group, by which it stays known if it loses its owner."""
        doc = pod.doc
        for key in (keys.QUEUE, keys.PRIORITY_CLASS):
            if key in self.metadata.labels:
                doc = put(doc, ("metadata", "labels", key), self.metadata.labels[key])
        names = dict.fromkeys((keys.GROUP_NAME, keys.PREBUILT_WORKLOAD), self.workload_name)
        as_labels = not self.cluster.config.enabled("WorkloadIdentifierAnnotations")
        if as_labels and not label_value_problem(self.workload_name):
            doc, names = put(doc, ("metadata", "labels"), labels_of(doc) | names), {}
        marks = names | {
            keys.GROUP_SIZE: str(max(1, self._size)),
            keys.GROUP_SERVING: "true",
            keys.ROLE_HASH: self._place_of(pod),
        }
        return put(doc, ("metadata", "annotations"), pod.metadata.annotations | marks | self._marks(pod))
