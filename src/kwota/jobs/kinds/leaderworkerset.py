"""LeaderWorkerSet: groups of one leader and its workers. It cannot be suspended, so its pods are gated."""

import math
from collections.abc import Iterator

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, Path, annotations_of, dig, labels_of, path_text, put
from kwota.jobs.framework.topology import role_problems
from kwota.jobs.kind import Role
from kwota.jobs.kinds.serving import Serving, passed_on, replicas_of, shape_problems

# On its pods.
SET_NAME = "leaderworkerset.sigs.k8s.io/name"
GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
GROUP_SIZE = "leaderworkerset.sigs.k8s.io/size"
LEADER_NAME = "leaderworkerset.sigs.k8s.io/leader-name"  # only on workers

LEADER, WORKER = "leader", "worker"
MAX_GROUPS = 10_000

_GROUP: Path = ("spec", "leaderWorkerTemplate")
_LEADER_TEMPLATE: Path = (*_GROUP, "leaderTemplate")
_WORKER_TEMPLATE: Path = (*_GROUP, "workerTemplate")


class LeaderWorkerSetKind(Serving):
    """Each group has a Workload of its own."""

    framework = "leaderworkerset.x-k8s.io/leaderworkerset"
    api_version = "leaderworkerset.x-k8s.io/v1"
    kind = "LeaderWorkerSet"
    plural = "leaderworkersets"
    template_path = _WORKER_TEMPLATE

    def held(self, doc: Doc, config: Configuration) -> Doc:
        for role in group_roles(doc, size_of(doc)):
            template = dig(doc, *role.path, default={})
            marks = {keys.SUSPENDING_PARENT: self.framework, keys.GROUP_SERVING: "true"}
            # The leader has rank 0. In a pod set group the ungater allows for that by itself.
            is_shifted = role.name == WORKER and keys.POD_SET_GROUP not in annotations_of(template)
            if is_shifted and config.enabled("TopologyAwareScheduling"):
                marks[keys.POD_INDEX_OFFSET] = "1"
            template = put(template, ("metadata", "annotations"), annotations_of(template) | marks)
            doc = put(doc, role.path, put(template, ("metadata", "labels"), labels_of(template) | passed_on(doc)))
        return doc

    def template_problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        if not 0 <= replicas_of(doc) <= MAX_GROUPS:
            yield f"spec.replicas: must be between 0 and {MAX_GROUPS:,}, as each group gets a Workload"
        if size_of(doc) < 1:
            yield f"{path_text(_GROUP)}.size: must be at least 1"
        if config.enabled("TopologyAwareScheduling"):
            yield from role_problems(doc, group_roles(doc, size_of(doc)), config, sized=True)
        if old is None or not self.gates_pods(doc):
            return
        if size_of(doc) != size_of(old) and config.enabled("LWSImmutableGroupSize"):
            yield f"{path_text(_GROUP)}.size: cannot change in a queued LeaderWorkerSet"
        if _has_leader_template(doc) != _has_leader_template(old):
            yield f"{path_text(_LEADER_TEMPLATE)}: cannot be added to or removed from a queued LeaderWorkerSet"
        else:
            for role in group_roles(doc, size_of(doc)):
                yield from shape_problems(self, doc, old, role.path)


def _has_leader_template(doc: Doc) -> bool:
    return dig(doc, *_LEADER_TEMPLATE) is not None


def size_of(doc: Doc) -> int:
    size: int = dig(doc, *_GROUP, "size", default=1)
    return size


def group_roles(doc: Doc, size: int) -> list[Role]:
    """A leader that has no template of its own is one more pod of the workers'."""
    if not _has_leader_template(doc):
        return [Role(name="main", count=size, path=_WORKER_TEMPLATE, index_label=WORKER_INDEX)]
    workers = Role(name=WORKER, count=size - 1, path=_WORKER_TEMPLATE, index_label=WORKER_INDEX)
    return [Role(name=LEADER, count=1, path=_LEADER_TEMPLATE), workers]


def most_groups(doc: Doc) -> int:
    """How many it may have during a rolling update."""
    replicas = replicas_of(doc)
    surge = dig(doc, "spec", "rolloutStrategy", "rollingUpdateConfiguration", "maxSurge", default=0)
    extra = math.ceil(int(surge.removesuffix("%")) * replicas / 100) if isinstance(surge, str) else int(surge)
    return replicas + min(extra, replicas)


def groups_of(doc: Doc) -> int:
    """How many it has now, with those of a surge. `kubectl scale` passes no webhook, so the bound is kept here too."""
    replicas = replicas_of(doc)
    is_updating = dig(doc, "status", "updatedReplicas", default=0) < replicas
    surged: int = min(dig(doc, "status", "replicas", default=0), most_groups(doc)) if is_updating else 0
    return min(max(replicas, surged), MAX_GROUPS)


LEADER_WORKER_SET = LeaderWorkerSetKind()
