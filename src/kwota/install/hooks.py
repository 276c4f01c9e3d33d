"""Which writes the API server sends us, and which of them must fail while nobody answers.

A hook that guards something of ours fails closed. Whatever we would only like to see goes to a hook that fails open.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec

from kwota.api import keys
from kwota.api.admission import DEFAULTED_KINDS, GUARDED_KINDS
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc
from kwota.install import user_hooks
from kwota.install.endpoint import Endpoint
from kwota.jobs.kinds.ray import RAY_CLUSTER
from kwota.jobs.kinds.rayservice import RAY_SERVICE
from kwota.kube.objects import MUTATING, VALIDATING
from kwota.kube.resources import LOCAL_QUEUES, PODS, WORKLOADS, Resource
from kwota.webhooks.kinds import (
    JOB_KINDS,
    OWNER_KINDS,
    POD_PARENTS,
    QUEUE_KINDS,
    USER_PATH,
    Stage,
    job_kinds,
    path_of,
    unsupported_kinds,
)

STAGES: dict[Stage, Resource] = {"mutate": MUTATING, "validate": VALIDATING}
_WRITES = ("CREATE", "UPDATE")
_CLOSED_SECONDS, _OPEN_SECONDS = 10, 2


def configuration_name(config: Configuration, stage: Stage) -> str:
    prefix = config.internal_cert_management.webhook_service_name.removesuffix("-webhook-service")
    return f"{prefix}-{'mutating' if stage == 'mutate' else 'validating'}-webhook-configuration"


def _changes(*fields: str) -> str:
    return " || ".join(["oldObject == null", *(f"object.{field} != oldObject.{field}" for field in fields)])


def _has(field: str, key: str) -> str:
    return f"'{key}' in object.metadata.?{field}.orValue({{}})"


def _by_queue_label(operator: str) -> Doc:
    return {"objectSelector": {"matchExpressions": [{"key": keys.QUEUE, "operator": operator}]}}


def _controlled_by(kinds: Iterable[Resource], external: Iterable[str] = ()) -> str:
    """CEL: is the object a part of a job of one of these kinds? `external` ones read Kind.version.group."""
    names = [f"{k.kind}.{k.api_version.partition('/')[0]}" for k in kinds if k != PODS and k.kind not in POD_PARENTS]
    names += [f"{kind}.{group}" for kind, _, group in (name.split(".", 2) for name in external)]
    is_job = f"o.?controller.orValue(false) && (o.kind + '.' + o.apiVersion.split('/')[0]) in {json.dumps(names)}"
    return f"object.metadata.?ownerReferences.orValue([]).exists(o, {is_job})"


_STARTED = _has("labels", keys.POD_SET)
# Its template may name the queue too.
_NEW_POD_OF_A_JOB = f"oldObject == null && {_STARTED} && {_controlled_by(JOB_KINDS.values())}"
# Leaves out the removal of finalizers and owner references.
_EDITED = _changes("?spec", "?value", "metadata.?labels", "metadata.?annotations")
_QUOTA_EDITED = _changes("?status.?admission", "?status.?reclaimablePods")
_SUSPEND_EDITED = _changes("?spec.?suspend.orValue(false)")
_DEFAULT_QUEUE = "oldObject == null && object.metadata.name == 'default'"


@dataclass(frozen=True)
class Hooks:
    """`user` is who the controller is to the API server."""

    config: Configuration
    endpoint: Endpoint
    user: str

    def fixed(self, stage: Stage) -> list[Doc]:
        """The hooks that do not depend on what the cluster holds."""
        own = self._queue_defaults() if stage == "mutate" else self._queue_checks()
        return [*own, *(self.for_labelled(stage, kind) for kind in job_kinds(self.config))]

    def all(self, stage: Stage, default_queues: Collection[str]) -> list[Doc]:
        """`default_queues` are the namespaces that have a LocalQueue named `default`."""
        kinds = job_kinds(self.config)
        unlabelled = (hook for kind in kinds for hook in self._for_unlabelled(stage, kind, default_queues))
        lacking = unsupported_kinds(self.config) if stage == "validate" else []
        warning = (self._hook(stage, kind, ("CREATE",), name="unsupported", closed=False) for kind in lacking)
        parts = [self._job_hook(stage, PODS, "Exists", _NEW_POD_OF_A_JOB, name="part", closed=False)]
        return [
            *(self._user_guards() if stage == "mutate" else ()),  # first, or they would see the user that others record
            *self.fixed(stage),
            *(parts if PODS in kinds else ()),
            *unlabelled,
            *warning,
            *self._for_clusters(stage),
            *(self._for_claimed_owners(default_queues) if stage == "mutate" else ()),
        ]

    def _user_guards(self) -> Iterator[Doc]:
        """Whatever the integrations: a pod that is gated by hand gets a Workload, and a kind may be turned on later."""
        kinds = dict.fromkeys((*JOB_KINDS.values(), *OWNER_KINDS))
        condition = user_hooks.guarded(self.config, _controlled_by(JOB_KINDS.values()))
        # A new job with a queue's label gets its user from its own hook. A selector leaves it out for free, where
        # each condition makes the API server copy the whole object.
        hooked = [kind for kind in job_kinds(self.config) if kind != PODS]
        writes = {kind: ("UPDATE",) if kind in hooked else _WRITES for kind in kinds}
        yield self._user_hook(user_hooks.GUARD, writes, condition) | self._in_managed_namespaces()
        if hooked:
            hook = self._user_hook("unlabelled.mobjects.kb.io", dict.fromkeys(hooked, ("CREATE",)), condition)
            yield hook | self._in_managed_namespaces() | _by_queue_label("DoesNotExist")
        yield self._user_hook("user.mworkload.kb.io", {WORKLOADS: _WRITES}, user_hooks.FOR_WORKLOADS)

    def _for_claimed_owners(self, default_queues: Collection[str]) -> Iterator[Doc]:
        if condition := user_hooks.claimed_owners(self.config, default_queues):
            hook = self._user_hook(
                "owner.mobjects.kb.io", dict.fromkeys(OWNER_KINDS, ("CREATE",)), condition, closed=False
            )
            yield hook | self._in_managed_namespaces()

    def _user_hook(
        self, name: str, writes: Mapping[Resource, tuple[str, ...]], condition: str, closed: bool = True
    ) -> Doc:
        hooks = [
            self._hook("mutate", kind, operations, condition, closed=closed) for kind, operations in writes.items()
        ]
        rules = [rule for hook in hooks for rule in hook["rules"]]
        return hooks[0] | {"name": name, "rules": rules, "clientConfig": self.endpoint.client_config(USER_PATH)}

    def _for_clusters(self, stage: Stage) -> Iterator[Doc]:
        """A RayService's operator must not start the clusters that wait for quota."""
        if stage == "mutate" and RAY_SERVICE.framework in self.config.integrations.frameworks:
            conditions = [_controlled_by([JOB_KINDS[RAY_SERVICE.framework]]), _SUSPEND_EDITED]
            conditions += [] if self.config.manage_jobs_without_queue_name else [_has("labels", keys.QUEUE)]
            hook = self._hook(stage, JOB_KINDS[RAY_CLUSTER.framework], ("UPDATE",), *conditions, name="part")
            yield hook | self._in_managed_namespaces()

    def _in_managed_namespaces(self) -> Doc:
        return {"namespaceSelector": json.loads(msgspec.json.encode(self.config.managed_jobs_namespace_selector))}

    def for_labelled(self, stage: Stage, kind: Resource) -> Doc:
        conditions = [f"!({_NEW_POD_OF_A_JOB})"] if kind == PODS else []
        return self._job_hook(stage, kind, "Exists", *conditions)

    def _queue_defaults(self) -> Iterator[Doc]:
        for kind in QUEUE_KINDS:
            if kind.kind in DEFAULTED_KINDS:
                yield self._hook("mutate", kind, ("CREATE",))

    def _queue_checks(self) -> Iterator[Doc]:
        for kind in QUEUE_KINDS:
            yield self._hook("validate", kind, _WRITES, _EDITED, closed=kind.kind in GUARDED_KINDS)
        status = WORKLOADS._replace(plural="workloads/status")
        yield self._hook("validate", status, ("UPDATE",), _QUOTA_EDITED, name="quota")
        yield self._hook("validate", status, ("UPDATE",), f"!({_QUOTA_EDITED})", name="status", closed=False)
        # A default queue claims its namespace's jobs, and only a running controller can add it to their hooks.
        yield self._hook("validate", LOCAL_QUEUES, ("CREATE",), _DEFAULT_QUEUE, name="default")

    def _for_unlabelled(self, stage: Stage, kind: Resource, default_queues: Collection[str]) -> Iterator[Doc]:
        claimed = self._claimed(kind, default_queues if stage == "mutate" else ())
        if claimed:
            yield self._job_hook(stage, kind, "DoesNotExist", claimed, name="claimed")
        # This one also covers the moment between a default queue's creation and our update of these hooks.
        others = [f"!({claimed})"] if claimed else []
        yield self._job_hook(stage, kind, "DoesNotExist", *others, name="other", closed=False)

    def _claimed(self, kind: Resource, default_queues: Collection[str]) -> str:
        """CEL: is this job ours though it names no queue? Empty if none is."""
        reasons = [_has("annotations", keys.SUSPENDING_PARENT)] if kind == PODS else []
        if kind not in map(JOB_KINDS.get, self.config.integrations.frameworks):  # it is on only for another's sake
            return " || ".join(reasons)
        if self.config.manage_jobs_without_queue_name:
            reasons.append(f"!({self._child(kind)})")
        elif default_queues:
            new_there = f"oldObject == null && request.namespace in {json.dumps(sorted(default_queues))}"
            reasons.append(f"{new_there} && !({self._child(kind)})")
        return " || ".join(reasons)

    def _child(self, kind: Resource) -> str:
        """CEL: does this object run on its parent's quota? If so, admitted work goes on while we are down."""
        owned = _controlled_by(job_kinds(self.config), self.config.integrations.external_frameworks)
        return f"{owned} && {_STARTED}" if kind == PODS else owned

    def _job_hook(
        self, stage: Stage, kind: Resource, label: str, *conditions: str, name: str = "", closed: bool = True
    ) -> Doc:
        if stage == "validate" or kind.kind in POD_PARENTS:
            hook = self._hook(stage, kind, _WRITES, _EDITED, *conditions, name=name, closed=closed)
        else:
            hook = self._hook(stage, kind, ("CREATE",), *conditions, name=name, closed=closed)
        return hook | self._in_managed_namespaces() | _by_queue_label(label)

    def _hook(
        self,
        stage: Stage,
        kind: Resource,
        operations: tuple[str, ...],
        *conditions: str,
        name: str = "",
        closed: bool = True,
    ) -> Doc:
        group, _, version = kind.api_version.rpartition("/")
        if "UPDATE" in operations:
            conditions = (self._not_our_own(), *conditions)
        rule = {"apiGroups": [group], "apiVersions": [version], "resources": [kind.plural], "scope": "*"}
        hook = {
            "name": f"{name}.{stage[0]}{kind.kind.lower()}.kb.io".lstrip("."),
            "clientConfig": self.endpoint.client_config(path_of(stage, kind)),
            "rules": [rule | {"operations": list(operations)}],
            "failurePolicy": "Fail" if closed else "Ignore",
            "timeoutSeconds": _CLOSED_SECONDS if closed else _OPEN_SECONDS,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        joined = " && ".join(f"({condition})" for condition in conditions)
        return hook | ({"matchConditions": [{"name": "concerns-kwota", "expression": joined}]} if joined else {})

    def _not_our_own(self) -> str:
        """The user alone would also exempt an administrator who runs us; the field manager alone, anybody."""
        manager = "request.?options.?fieldManager.orValue('')"
        ours = f"{manager}.startsWith('kwota') || {manager}.startsWith('kueue')"
        return f"!(request.userInfo.username == {json.dumps(self.user, ensure_ascii=False)} && ({ours}))"
