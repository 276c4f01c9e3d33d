"""What Kwota must know of a kind of object to queue it."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import msgspec

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.api.runtimes import Runtime
from kwota.api.unstructured import Doc, Path, dig, put

# What reading a document of the wrong shape raises. A CRD without a schema lets any shape in.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError, msgspec.ValidationError)
# The field in which an adapter finds the spec of its job's runtime, if that exists. It is never stored.
RUNTIME = "runtime"


class Kind:
    """All that the webhooks, the watches and the RBAC rules must know of a kind that can be queued."""

    framework: ClassVar[str]  # its name in the Configuration's integrations.frameworks
    api_version: ClassVar[str]
    kind: ClassVar[str]
    plural: ClassVar[str]
    mutates_updates: ClassVar[bool] = False
    needs: ClassVar[tuple[str, ...]] = ()  # the frameworks that must be on for it to work
    owns_pods_through: ClassVar[tuple[str, str] | None] = None  # the API version and kind that stand between
    watched: ClassVar[bool] = True  # or else the webhook does all that it needs
    watch_labels: ClassVar[str] = ""  # selects the objects that the controller must see
    follows_owner: ClassVar[bool] = True  # as a part of another job, it is not put in the namespace's default queue
    feature_gate: ClassVar[str] = ""  # one that must be on too
    runtime_kinds: ClassVar[tuple[type[Runtime], ...]] = ()  # of other objects, which hold its pod templates
    wraps_any_kind: ClassVar[bool] = False
    leaves_parts_to_us: ClassVar[bool] = False  # we suspend and start the jobs that its operator makes

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    def is_target_of(self, reference: OwnerReference) -> bool:
        return reference.kind == self.kind and reference.api_version.rpartition("/")[0] == self.group

    def exempt(self, doc: Doc) -> bool:
        """Whether to leave this object alone even if it names a queue."""
        return False

    def held_for_owner(self, metadata: ObjectMeta) -> bool:
        """Whether its owner asks for it to be held back, whatever its own labels say."""
        return False

    def is_cleaned_up_by(self, child: ObjectMeta) -> bool:
        """Whether the deletion of such an object waits for this child of it to run."""
        return False

    def has_own_settings(self, metadata: ObjectMeta) -> bool:
        """Whether its `kwota/` annotations are meant for it, so that a wrong one is cause to refuse it."""
        return True

    def held(self, doc: Doc, config: Configuration) -> Doc:
        """The object, changed so that none of its pods runs before it is admitted."""
        raise NotImplementedError

    def suspended(self, doc: Doc) -> bool:
        """Whether nothing of it runs, so that its queue and its limits may still change."""
        raise NotImplementedError

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterable[str]:
        """Why the object, or its change from `old`, must be refused. Each reads "field: what is wrong"."""
        return ()


class Role(msgspec.Struct, frozen=True, kw_only=True):
    """Pods of a job that are made from one template. It becomes a pod set."""

    name: str
    count: int
    path: Path  # of the pod template in the job
    template: Doc | None = None  # what to charge, if the operator adds to what is at `path` or has a default for it
    min_count: int | None = None
    done: int = 0  # pods that have ended and will not run again
    total: int | None = None  # pods that must end before the role is done, if not `count`
    index_label: str | None = None  # the label that gives a pod's rank, and those for ranks within subgroups
    subgroup_label: str | None = None
    subgroup_count: int | None = None
    annotations_path: Path | None = None  # where users write its pods' annotations, if not in the template


class Outcome(msgspec.Struct, frozen=True):
    succeeded: bool
    message: str = ""


def with_condition(status: Doc, kind: str, message: str, now: str) -> Doc:
    """One of those by which a job shows that it has ended on a worker."""
    others = [each for each in status.get("conditions") or () if each["type"] not in (kind, "Running")]
    condition = {"type": kind, "status": "True", "reason": "EndedOnWorker", "message": message}
    return status | {"conditions": [*others, condition | {"lastTransitionTime": now}]}


class Elastic(msgspec.Struct, frozen=True):
    """Says of a kind that its operator adds and removes pods, without a restart, when a role's count changes."""

    through: "Adapter | None" = None  # the kind of a part that it makes, whose counts are the ones that change


class Adapter(Kind):
    """A kind of job that has a field to suspend it. It gets one Workload, with a pod set for each role."""

    suspend_path: ClassVar[Path] = ("spec", "suspend")
    elastic: ClassVar[Elastic | None] = None
    # Labels that the API server or operator ties to one job: kept out of the Workload, and kept in the job.
    identity_labels: ClassVar[frozenset[str]] = frozenset()
    # A status field that must be cleared, while the job is suspended, before its templates may change.
    template_lock: ClassVar[Path | None] = None
    # No edit reaches the pods of a job that runs, so none is cause to stop it.
    fixed_while_running: ClassVar[bool] = False
    # The field by which its operator is told to leave a job to MultiKueue, and that operator's own name there.
    managed_by_path: ClassVar[Path] = ("spec", "managedBy")
    operator: ClassVar[str] = ""  # empty if it has no such field, and so cannot be dispatched
    ends: ClassVar[bool] = True  # or `outcome` is always None
    success_condition: ClassVar[str] = "Complete"  # for `with_outcome`
    migrates: ClassVar[bool] = True  # it may be stopped only to start again in a preferred flavor

    def roles(self, doc: Doc) -> Sequence[Role]:
        raise NotImplementedError

    def roles_by_kueue(self, doc: Doc) -> Sequence[Role] | None:
        """Its roles by Kueue's count, if that can be short of the truth. A job that runs by it is not stopped."""
        return None

    def runtime_of(self, doc: Doc) -> tuple[str, str]:
        """The kind and the key of the job's runtime. Only for a kind with `runtime_kinds`."""
        raise NotImplementedError

    def template_of(self, doc: Doc, role: Role) -> Doc | None:
        """The pod template that an admission adds its labels, node selector, tolerations and gates to."""
        template: Doc | None = dig(doc, *role.path)
        return template

    def with_template(self, doc: Doc, role: Role, template: Doc) -> Doc:
        """The job, changed so that the role's pods get those fields of the template. Roles come in their order."""
        return put(doc, role.path, template)

    def without_placement(self, doc: Doc) -> Doc | None:
        """For a kind that keeps what an admission adds apart from its templates: the job without that."""
        return None

    def active(self, doc: Doc) -> bool:
        """Whether any of its pods may still be there. An evicted job keeps its quota until this is false."""
        raise NotImplementedError

    def ready(self, doc: Doc) -> bool:
        """Whether all of its pods are ready or have succeeded."""
        raise NotImplementedError

    def outcome(self, doc: Doc) -> Outcome | None:
        raise NotImplementedError

    def with_outcome(self, status: Doc, outcome: Outcome, now: str) -> Doc:
        """A status from which `outcome` reads that. MultiKueue writes it in the operator's place."""
        return with_condition(status, self.success_condition if outcome.succeeded else "Failed", outcome.message, now)

    def is_left_to_multikueue(self, doc: Doc) -> bool:
        return bool(self.operator) and dig(doc, *self.managed_by_path) == keys.MULTIKUEUE_CONTROLLER

    def on_hold(self, doc: Doc) -> bool:
        """Whether it cannot use quota for now, although it has not ended."""
        return False

    def priority_class(self, doc: Doc) -> str:
        """A PriorityClass that the job names outside its templates, which outranks theirs."""
        return ""

    def resized(self, doc: Doc, role: Role, count: int) -> Doc:
        """The job with so many pods in the role. Only for roles with a `min_count`."""
        raise NotImplementedError

    def held(self, doc: Doc, config: Configuration) -> Doc:
        return put(doc, self.suspend_path, True)

    def suspended(self, doc: Doc) -> bool:
        return bool(dig(doc, *self.suspend_path))
