"""All that an explanation knows of Workloads comes through here, so it cannot name what its viewer may not read.

The engine decides on the real ones. A Workload of another namespace comes out as a nameless copy, which is built from
its priority and its run time alone.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace as replace_fields
from datetime import datetime
from functools import cached_property, wraps
from typing import Any, ParamSpec, TypeVar

import msgspec
from msgspec.structs import replace

from kwota.api.cluster_state import ClusterState
from kwota.api.meta import Condition, ObjectMeta
from kwota.api.policy_accounts import PolicyAccount, account_of
from kwota.api.stored_messages import preemptor_in, preemptor_uid
from kwota.api.viewer import READS_ALL, Viewer
from kwota.api.workload import ADMITTED, Workload, WorkloadSpec, WorkloadStatus
from kwota.engine.blockers import Promise, Unhandled
from kwota.engine.core import Inspector
from kwota.engine.views import QuotaView, WorkloadView
from kwota.errors import KwotaError
from kwota.explain.phrases import FOREIGN_JOB, NAMELESS, is_stand_in

P = ParamSpec("P")
T = TypeVar("T")

_HOLDERS_LISTED = 20
_NOTES_WITHHELD = "Something could not be read or was assumed, so this may be off. An administrator is told what."


def require_readable(viewer: Viewer, namespaces: Iterable[str]) -> None:
    """Before anything is looked up, so that the error does not tell what exists."""
    if not all(map(viewer.reads, namespaces)):
        raise KwotaError("you may not read the jobs of that namespace")


def readable_part(state: ClusterState) -> ClusterState:
    """Without the objects of other namespaces, and without the notes that may name one."""
    viewer = state.viewer
    if viewer.namespaces is None:
        return state
    objects = [obj for obj in state.objects if not obj.namespaced or viewer.reads(obj.metadata.namespace)]
    withheld = [_NOTES_WITHHELD] if set(state.notes).difference(state.public_notes) else []
    return replace_fields(state, objects=objects, notes=[*state.public_notes, *withheld])


class ViewersInspector:
    """The engine's `Inspector`, as one viewer may hear it. What is not listed here cannot be asked.

    The engine does not know the key of a nameless Workload, so nothing can be asked about one but `verdict_on`.
    """

    def __init__(self, inspector: Inspector, viewer: Viewer, stored: Mapping[str, Workload]) -> None:
        self._whole, self._viewer, self._stored = inspector, viewer, stored
        self._aliases: dict[str, str] = {}  # of keys and UIDs
        self._originals: dict[str, str] = {}
        self._copies: dict[str, tuple[Workload, Workload]] = {}  # the latest that was asked for, with its original
        # These tell of ClusterQueues, or of the accounts that the caller names.
        self.queue, self.shares, self.priorities = inspector.queue, inspector.shares, inspector.priorities
        self.allowances, self.knows = inspector.allowances, inspector.knows
        self.workloads, self.unready = self._telling(inspector.workloads), self._telling(inspector.unready)
        self.holders = self._telling(inspector.holders)
        self.strict_lenders_heads = self._telling(inspector.strict_lenders_heads)
        self.blockers, self.attempt = self._telling(inspector.blockers), self._telling(inspector.attempt)
        self.quota_gaps, self.node_gap = self._telling(inspector.quota_gaps), self._telling(inspector.node_gap)
        self.threat_to, self.why_unplaced = self._telling(inspector.threat_to), self._telling(inspector.why_unplaced)
        self.strict_head_before = self._telling(inspector.strict_head_before)

    @property
    def now(self) -> datetime:
        return self._whole.now

    def workload(self, key: str) -> WorkloadView:
        return self._told(self._whole.workload(self._originals.get(key, key)))

    def stored(self, key: str) -> Workload | None:
        """As it was before the engine decided anything."""
        return self._told(self._stored.get(key))

    def nominee(self, uid: str) -> Workload | None:
        return self._told(self._whole.nominee(self._originals.get(uid, uid)))

    def stored_preemptor(self, key: str) -> Workload | None:
        """The one that its stored status names, while that waits for its victims."""
        return self.nominee(preemptor_uid(self._stored[key]))

    def quota(self, queue: str, flavor: str, resource: str) -> QuotaView:
        """Of the holders it has the largest, and every nameless one, since those are summed."""
        quota = self._whole.quota(queue, flavor, resource, None if self._hides else _HOLDERS_LISTED)
        named = [pair for pair in quota.holders if not self._is_foreign(pair[0].workload)]
        foreign = [pair for pair in quota.holders if self._is_foreign(pair[0].workload)]
        return self._told(quota._replace(holders=(*named[:_HOLDERS_LISTED], *foreign)))

    def holders_in_account(self, queue: str, account: PolicyAccount) -> list[WorkloadView]:
        neighbours = (each for each in self._whole.holders(queue) if each.cluster_queue == queue)
        return self._told([each for each in neighbours if account_of(account.per, each.workload) == account])

    def verdict_on(self, view: WorkloadView, judge: Callable[["ViewersInspector", WorkloadView], bool]) -> bool:
        """`judge` is shown everything, since only a yes or a no comes of it."""
        key = view.workload.key
        return bool(judge(self._of_everything, self._whole.workload(self._originals.get(key, key))))

    @property
    def _hides(self) -> bool:
        return self._viewer.namespaces is not None

    @cached_property
    def _of_everything(self) -> "ViewersInspector":
        return ViewersInspector(self._whole, READS_ALL, self._stored)

    @cached_property
    def _by_uid(self) -> dict[str, Workload]:
        return {each.metadata.uid: each for each in self._stored.values()}

    def _is_foreign(self, workload: Workload) -> bool:
        return not self._viewer.reads(workload.metadata.namespace) and not is_stand_in(workload)

    def _telling(self, ask: Callable[P, T]) -> Callable[P, T]:
        @wraps(ask)
        def telling(*args: P.args, **kwargs: P.kwargs) -> T:
            return self._told(ask(*args, **kwargs))

        return telling if self._hides else ask

    def _told(self, value: T) -> T:
        return self._rebuilt(value) if self._hides else value

    def _rebuilt(self, value: Any) -> Any:
        """It looks into every field, so that a Workload in a new kind of answer is found too."""
        match value:
            case Workload():
                return self._copy(value)
            case WorkloadView():
                blocker = None if self._is_foreign(value.workload) else self._rebuilt(value.set_aside_for)
                preemptor = value.preemptor_uid and self._alias(value.preemptor_uid)
                return value._replace(
                    workload=self._copy(value.workload), set_aside_for=blocker, preemptor_uid=preemptor
                )
            case Promise():
                return Promise(self._copy(value.workload), value.start, tuple(map(self._alias, value.victims)))
            case Unhandled():  # an exception may quote anything
                return Unhandled("an administrator is shown the error")
            case msgspec.Struct():
                return replace(value, **{name: self._rebuilt(getattr(value, name)) for name in value.__struct_fields__})
            case tuple() | list() | set() | frozenset():
                return getattr(value, "_make", type(value))(map(self._rebuilt, value))
            case Mapping():
                return {key: self._rebuilt(each) for key, each in value.items()}
        return value

    def _alias(self, original: str) -> str:
        alias = self._aliases.setdefault(original, f"{NAMELESS}/{len(self._aliases)}")
        self._originals[alias] = original
        return alias

    def _copy(self, workload: Workload) -> Workload:
        key = workload.key
        if key not in self._copies or self._copies[key][0] is not workload:
            copy = _nameless(workload, self._alias(key)) if self._is_foreign(workload) else self._own(workload)
            self._copies[key] = workload, copy
        return self._copies[key][1]

    def _own(self, workload: Workload) -> Workload:
        conditions = tuple(replace(each, message=self._message(each.message)) for each in workload.status.conditions)
        return replace(workload, status=replace(workload.status, conditions=conditions))

    def _message(self, stored: str) -> str:
        """That of a preemption has the preemptor's UIDs. Of a preemptor that is gone, nobody knows whose it was."""
        if (preemptor := preemptor_in(stored)) is None:
            return stored
        known = self._by_uid.get(preemptor.uid)
        if known and not self._is_foreign(known):
            return stored
        grounds = preemptor.grounds and f", due to {preemptor.grounds}"
        return f"Preempted for {FOREIGN_JOB if known else 'a job that is gone'}{grounds}"


def _nameless(workload: Workload, key: str) -> Workload:
    namespace, _, name = key.partition("/")
    spec, status = workload.spec, workload.status
    admitted = tuple(
        Condition(
            type=ADMITTED, status=each.status, reason="", message="", last_transition_time=each.last_transition_time
        )
        for each in status.conditions
        if each.type == ADMITTED
    )
    return Workload(
        metadata=ObjectMeta(name=name, namespace=namespace),
        spec=WorkloadSpec(
            pod_sets=(), priority=spec.priority, maximum_execution_time_seconds=spec.maximum_execution_time_seconds
        ),
        status=WorkloadStatus(
            conditions=admitted, accumulated_past_execution_time_seconds=status.accumulated_past_execution_time_seconds
        ),
    )
