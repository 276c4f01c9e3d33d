"""Keeps each Workload where its status says it belongs: in line, in the ledger, or set aside with a blocker."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import count

from kwota.api.quantity import format_amounts
from kwota.api.reports import PodsLarger, PodsReclaimed, Report
from kwota.api.slices import running_since
from kwota.api.status import (
    END_OF_TIME,
    Phase,
    after,
    awaits_placement,
    holds_quota,
    is_on_hold,
    phase_of,
    queued_since,
    readiness_deadline,
)
from kwota.api.stored_messages import is_nominated, preemptor_uid
from kwota.api.workload import ADMITTED, DEACTIVATION_TARGET, EVICTED, FINISHED, PODS_READY, PodSetRequest, Workload
from kwota.engine.blockers import Blocker, NotPending, PolicyBlocker, Preempting, Unhandled
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.ledger import Ledger
from kwota.engine.messages import Deactivate, Decision, Expire, Failed, Save
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, LocalQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.queue.manager import QueueManager
from kwota.engine.quota.capacity import covering
from kwota.engine.quota.tree import larger_of
from kwota.engine.views import Stage
from kwota.engine.work import Work
from kwota.engine.workload.admissions import admission_of, node_usage_of, usage_inputs, usage_of
from kwota.engine.workload.charges import InvalidPodSpec, demand_of, live_counts
from kwota.engine.workload.draft import Draft
from kwota.engine.workload.growth import Growth
from kwota.engine.workload.inadmissible import blockers_of
from kwota.engine.workload.lifecycle import Lifecycle
from kwota.engine.workload.policy_stops import stop_for_policies
from kwota.engine.workload.reports import apply_report
from kwota.engine.workload.slices import Slices
from kwota.engine.workload.unadmitted import complete_conditions, detailed_reason

_REPORT_AWAITED = timedelta(seconds=5)
_RETURN_AWAITED = timedelta(minutes=5)


class WorkloadTracker:
    """Knows every Workload, and alone changes their statuses."""

    def __init__(
        self,
        clock: Clock,
        agenda: Agenda,
        policies: PolicySet,
        cache: Cache,
        nodes: NodeCache,
        ledger: Ledger,
        queues: QueueManager,
    ) -> None:
        self._config, self._clock, self._agenda, self._policies = cache.config, clock, agenda, policies
        self._cache, self._nodes, self._ledger, self._queues = cache, nodes, ledger, queues
        self.infos: dict[str, WorkloadInfo] = {}
        self._growth = Growth(cache, nodes, ledger, policies)
        self.slices = Slices(agenda, cache, nodes, ledger, self.infos)
        self._arrivals = count()
        self._is_detailed = self._config.enabled("UnadmittedWorkloadsObservability")
        self._changed: dict[WorkloadInfo, None] = {}
        self._unheard: dict[WorkloadInfo, None] | None = None  # those with unready pods, while reports are awaited
        self._failures: list[Failed] = []
        self._endings: dict[WorkloadInfo, Deactivate | Expire] = {}  # as of each one's last update

    # What the driver says.

    def observe(self, workload: Workload) -> None:
        info = self.infos.get(key := workload.key)
        if info and info.workload.metadata.uid != workload.metadata.uid:
            self.delete(info.workload)
            info = None
        may_lack_a_report = info is None or info.urgent  # after a restart, or a failed write
        if info is None:
            info = self.infos[key] = WorkloadInfo(key, workload, next(self._arrivals))
            info.nominated = is_nominated(workload)
        queue = info.local_queue.queue if info.local_queue else None
        if queue and queue.tree.preemptions and workload.spec != info.workload.spec:  # an outside change
            queue.tree.preemptions.clear()
            self._agenda.wake(queue)
        self.withdraw(info)
        info.workload = info.told = workload
        info.urgent, info.demand, info.failure = False, (), ""
        self.slices.note_stored(info, workload)
        if may_lack_a_report and workload.status.admission:
            self._excuse_if_overdue(info)
        if info.reservation and holds_quota(workload):
            self._ledger.note_stored(info.reservation)
        if not holds_quota(workload):
            self._release(info)
        elif not _matches(info.reservation, workload):
            self._restore(info, workload, releasing=_is_releasing(workload))
        self.update(info)

    def saved(self, stored: Workload) -> None:
        if (info := self._info_of(stored)) is None:
            return
        if stored is info.workload:
            info.urgent = False
        self.slices.note_stored(info, stored)
        reservation = info.reservation
        if reservation is None or reservation.stage is Stage.NOMINATED:
            if stored.holds(DEACTIVATION_TARGET):
                self.update(info)
        elif holds_quota(stored):
            info.nominated = False
            self._ledger.note_stored(reservation)
            if reservation.derived_from != usage_inputs(stored):
                self._restore(info, stored, releasing=reservation.stage is Stage.RELEASING)
                self.update(info)
            elif stored.status.unhealthy_nodes or stored.holds(DEACTIVATION_TARGET):
                self.update(info)
        elif not holds_quota(info.workload):
            self._release(info)
            self.update(info)

    def delete(self, workload: Workload) -> None:
        if (info := self._info_of(workload)) is None:
            return
        self.withdraw(info)
        self._release(info)
        self._queues.join(info, None)
        if info.timer:
            self._clock.cancel(info.timer)
        self._changed.pop(info, None)
        self._endings.pop(info, None)
        del self.infos[info.key]
        self.slices.note_stored(info, None)
        if self.slices:
            self.slices.follow(info)

    def report(self, report: Report) -> None:
        if info := self.infos.get(report.workload):
            draft = self.draft(info)
            apply_report(draft, report, self._config)
            if info.reservation and _needs_more(report, info.workload, draft):
                self._growth.follow(info.reservation, draft, isinstance(report, PodsLarger) and report.running)
            if draft.is_edited:
                self.update(info, draft)

    def await_reports(self, awaited: bool) -> Work:
        unheard, self._unheard = self._unheard or {}, {} if awaited else None
        for info in unheard:
            self._excuse_if_overdue(info)
            self.look_again(info)
            yield

    def _excuse_if_overdue(self, info: WorkloadInfo) -> None:
        rules = self._config.wait_for_pods_ready
        if rules and (deadline := readiness_deadline(info.workload, rules)) and deadline.due <= self._clock.now:
            info.excused_until = self._clock.now + _REPORT_AWAITED

    # What the scheduler decides.

    def admit(self, reservation: QuotaReservation, assignment: Assignment) -> None:
        info = reservation.info
        draft = self.draft(info)
        self.slices.reserve(reservation, draft, admission_of(info.demand, assignment))
        self._expect_pods(draft)
        self._ledger.confirm(reservation, usage_inputs(draft.result()))
        self.update(info, draft)

    def preempt(self, victim: QuotaReservation, reason: str, message: str) -> None:
        if victim.stage is Stage.RESERVED:
            draft = self.draft(victim.info)
            draft.preempt(reason, message)
            self.update(victim.info, draft)
        else:
            self.take_back(victim)

    def take_back(self, unstarted: QuotaReservation) -> None:
        """Nobody has heard of its reservation yet, so it simply goes back in line."""
        self._ledger.release(unstarted)
        unstarted.info.nominated = False
        self.update(unstarted.info)

    def set_nominated(self, info: WorkloadInfo, nominated: bool) -> None:
        info.nominated = nominated

    def count_preemption(self, info: WorkloadInfo, assignment: Assignment) -> None:
        """A first preemption is an outside change. A nominee that preempts again is still at the same one."""
        preemptions = assignment.eq_class.queue.tree.preemptions
        if not info.has_preempted:
            info.has_preempted = True
            preemptions.clear()
        if not info.nominated:
            preemptions[info.key] += 1

    def explain(self, info: WorkloadInfo, blocker: Blocker) -> None:
        """Say why a Workload in line, or a nominee, has not started."""
        draft = self.draft(info)
        draft.show_requests(tuple([_request(each.name, each.count, *each.charge.items()) for each in info.demand]))
        if not isinstance(blocker, Preempting):
            draft.explain(blocker)
        elif not is_nominated(info.workload):
            draft.explain(blocker, urgent=True)  # a restart knows a nominee by these words
        self._queues.note_blocker(info, blocker.code)
        self._commit(info, draft)

    # What follows from either.

    def draft(self, info: WorkloadInfo) -> Draft:
        if self._is_detailed:
            return Draft(info.workload, self._clock.now, detailed_reason)
        return Draft(info.workload, self._clock.now)

    def update(self, info: WorkloadInfo, draft: Draft | None = None) -> None:
        """Let a change to the Workload, to its queues or to the time take effect."""
        draft = draft or self.draft(info)
        self.withdraw(info)
        if info.reservation and draft.status.admission_checks:
            self._release_if_held(info.reservation, draft)
        if slices := self.slices or None:
            slices.prepare(info, draft)
        given = draft.result()
        local_queue, has_quota = self._local_queue_of(given), holds_quota(given)
        queue = info.reservation.queue if has_quota and info.reservation else local_queue.queue
        if queue and queue.policy and not (info.reservation or has_quota or draft.holds(FINISHED)):
            given = self._add_defaults(info, draft, queue)
        lifecycle = Lifecycle(draft, local_queue, queue, self._config, self._clock)
        if info.urgent and has_quota:  # its job cannot take back a "not ready" that it has yet to see stored
            self._excuse_if_overdue(info)
        excused_until = info.excused_until
        if self._unheard is not None and has_quota and not draft.holds(PODS_READY):
            self._unheard[info], excused_until = None, END_OF_TIME
        lifecycle.advance(has_quota, excused_until)
        stop_for_policies(info, draft, self._policies)
        if slices:
            slices.conclude(info, draft, blockers_of(draft.result(), local_queue, self._cache))
        workload, finished = draft.result(), draft.holds(FINISHED)

        if finished and not info.reservation:
            self._queues.join(info, None)
            self._cache.forget_if_unnamed(local_queue)
        elif info.local_queue is not local_queue:
            self._queues.join(info, local_queue)
        info.priority = workload.spec.priority or 0
        info.order = (-info.priority, queued_since(workload, self._config) or self._clock.now, info.arrival)
        info.set_aside_for = policy_due = None
        if info.reservation:
            policy_due = self._follow(info.reservation, draft, workload)
        elif not finished and (blocker := self._enqueue(info, local_queue, workload)):
            policy_due = self._set_aside(info, blocker, draft)
        elif info.eq_class:
            policy_due = self._policies.hold_begins(info, info.eq_class.queue)
        draft.show_inadmissible(info.set_aside_for)
        if not (info.eq_class or info.reservation):
            info.nominated = False
        due = lifecycle.due
        if policy_due:
            due = min(self._clock.ahead(policy_due), due or END_OF_TIME)
        if due or info.timer:
            self._set_timer(info, due)

        if lifecycle.expired and (finished or not self.slices.predecessor(info)):  # or its job may still be running
            self._endings[info] = Expire(given, job=not finished)
        elif given.spec.active and not finished and not info.urgent and given.holds(DEACTIVATION_TARGET):
            self._endings[info] = Deactivate(given)  # only once the condition that gives the cause is stored
        else:
            self._endings.pop(info, None)
        self._commit(info, draft)
        if slices:
            slices.follow(info)

    def look_again(self, info: WorkloadInfo) -> None:
        if self.infos.get(info.key) is info:  # it may have been deleted since
            self.guarded(info, self.update, info)

    def guarded(self, info: WorkloadInfo, work: Callable[..., object], *arguments: object) -> None:
        try:
            work(*arguments)
        except Exception as error:
            self.set_aside_as_unhandled(info, error)

    def set_aside_as_unhandled(self, info: WorkloadInfo, error: Exception) -> None:
        """No Workload may stop the others. One that holds quota keeps it, since its pods may run."""
        info.failure = f"{type(error).__name__}: {error}"
        self._failures.append(Failed(info.workload, error))
        self.withdraw(info)
        if info.reservation and info.reservation.stage is Stage.ASSUMED:
            self._ledger.release(info.reservation)
        if info.reservation is None and not holds_quota(info.workload) and self.infos.get(info.key) is info:
            self._queues.join(info, self._local_queue_of(info.workload))
            draft = self.draft(info)
            self._set_aside(info, Unhandled(info.failure), draft)
            self._commit(info, draft)

    def withdraw(self, info: WorkloadInfo) -> None:
        """Take it out of line, with whatever it has been promised."""
        if info.pending:
            self._queues.remove(info)
        if info.reservation and info.reservation.stage is Stage.NOMINATED:
            self._ledger.release(info.reservation)

    @property
    def has_decisions(self) -> bool:
        return bool(self._changed or self._endings or self._failures)

    def take_decisions(self) -> Iterator[Decision]:
        """Saves come first."""
        for info in self._changed:
            if info.workload is not info.told:
                info.told = info.workload
                yield Save(info.workload, info.urgent)
        self._changed = {}
        if self._endings or self._failures:
            yield from self._endings.values()
            yield from self._failures
            self._endings, self._failures = {}, []

    def _info_of(self, workload: Workload) -> WorkloadInfo | None:
        info = self.infos.get(workload.key)
        return info if info and info.workload.metadata.uid == workload.metadata.uid else None

    def _local_queue_of(self, workload: Workload) -> LocalQueueInfo:
        return self._cache.local_queue(f"{workload.metadata.namespace}/{workload.spec.queue_name}")

    def _commit(self, info: WorkloadInfo, draft: Draft) -> None:
        if self._is_detailed:
            complete_conditions(draft, info.set_aside_for, self._config.enabled("UnadmittedWorkloadsExplicitStatus"))
        if draft.status is info.workload.status:
            return
        if PODS_READY not in draft.conditions and not draft.status.admission and not draft.holds(FINISHED):
            self._expect_pods(draft)
        info.workload = draft.result()
        info.urgent |= draft.urgent
        self._changed[info] = None

    def _add_defaults(self, info: WorkloadInfo, draft: Draft, queue: ClusterQueueInfo) -> Workload:
        if (completed := self._policies.with_defaults(info.workload, queue)) is not info.workload:
            info.workload = draft.workload = completed
            info.urgent, self._changed[info] = True, None
        return draft.result()

    def _expect_pods(self, draft: Draft) -> None:
        if self._config.wait_for_pods_ready and draft.workload.metadata.owner_references:
            draft.set_readiness("WaitForStart")  # its job would say so next, at the cost of another write

    def _set_timer(self, info: WorkloadInfo, due: datetime | None) -> None:
        if info.timer:
            if info.timer.due == due and info.timer.action and not (info.timer.background or info.eq_class):
                return
            self._clock.cancel(info.timer)
        info.timer = None
        if due:
            in_line = info.eq_class is not None  # a hold that came round for ever would keep a simulation going
            info.timer = self._clock.set_timer(
                due, partial(self.look_again, info), rank=info.arrival, background=in_line
            )

    def _enqueue(self, info: WorkloadInfo, local_queue: LocalQueueInfo, workload: Workload) -> Blocker | None:
        """Returns what keeps it out of line, if anything does."""
        if blocker := next(blockers_of(workload, local_queue, self._cache), None):
            return blocker
        if info.failure:
            return Unhandled(info.failure)
        try:
            info.demand = demand_of(workload, self._cache)
        except InvalidPodSpec as error:
            return error.blocker
        assert local_queue.queue
        if self.slices:
            if blocker := self.slices.blocker(info, local_queue.queue):
                return blocker
            info.demand = self.slices.with_inheritance(info, info.demand)
        if blocker := self._policies.hold(info, local_queue.queue):
            return blocker
        self._queues.count_as_pending(info)
        self._queues.push(info, local_queue.queue, workload)
        if info.nominated:
            self._agenda.to_nominate[info] = None
        return None

    def _release_if_held(self, reservation: QuotaReservation, draft: Draft) -> None:
        """A hold with no `until` does not count: under a limit, this very reservation may be its cause."""
        info, workload = reservation.info, draft.result()
        if phase_of(workload) is Phase.QUOTA_RESERVED:
            with suppress(InvalidPodSpec):
                info.demand = demand_of(workload, self._cache)
            if (blocker := self._policies.hold(info, reservation.queue)) and blocker.until:
                draft.release(draft.reason_of(blocker), blocker.message)

    def _set_aside(self, info: WorkloadInfo, blocker: Blocker, draft: Draft) -> datetime | None:
        """Returns when a policy's hold ends."""
        info.set_aside_for = blocker
        self._queues.note_blocker(info, blocker.code)
        if not isinstance(blocker, NotPending):
            self._queues.count_as_pending(info)
        if not is_on_hold(draft.result()):  # that reason is all that records it
            draft.explain(blocker)
        return blocker.until if isinstance(blocker, PolicyBlocker) else None

    def _follow(self, reservation: QuotaReservation, draft: Draft, workload: Workload) -> datetime | None:
        """Bring the ledger in line with the status. Returns when time alone will change that."""
        info, ledger, admitted = reservation.info, self._ledger, draft.holds(ADMITTED)
        if reservation.stage is Stage.RESERVED and (_is_releasing(draft) or not holds_quota(workload)):
            ledger.begin_release(reservation, preemptor_uid(workload))
        admission = draft.status.admission
        if admission and (draft.urgent or info.urgent) and reservation.derived_from != usage_inputs(workload):
            live = live_counts(workload, self._config)
            ledger.anticipate(reservation, usage_of(reservation.queue, workload, admission, live))
        protected_until = None
        if admitted and reservation.queue.tree.protects and reservation.stage is Stage.RESERVED:
            since = running_since(workload) or self._clock.now
            protected_until = self._policies.protected_until(info, reservation.queue, since)
        if protected_until or reservation.protected_until:
            ledger.set_protection(reservation, protected_until)
        if reservation.node_usage:
            self._nodes.suspect(reservation)
        if not admitted and awaits_placement(workload):
            self._agenda.to_place[info] = None
        ledger.count_for(reservation, info.local_queue)
        ledger.set_admitted(reservation, admitted)
        ledger.set_ready(info, draft.holds(PODS_READY))
        if reservation.preemptor_uid:
            return self._expect_back(reservation, workload)
        return reservation.protected_until

    def _expect_back(self, victim: QuotaReservation, workload: Workload) -> datetime | None:
        """Returns until when, since its pods may never stop."""
        info, queue, evicted = victim.info, victim.queue, workload.condition(EVICTED)
        until = after(evicted.last_transition_time, _RETURN_AWAITED) if evicted else self._clock.now
        could_preempt = queue.preempts and not queue.inactive and workload.spec.active and not workload.holds(FINISHED)
        if could_preempt and not workload.metadata.deletion_timestamp and until > self._clock.now:
            with suppress(InvalidPodSpec):
                info.demand = demand_of(workload, self._cache)
                self._queues.expect_back(info, queue)
                return until
        self._queues.expect_back(info, None)
        return None

    def _release(self, info: WorkloadInfo) -> None:
        if reservation := info.reservation:
            if self.slices:  # policies must get back no more than it was given
                self.slices.follow(info)
            self._ledger.release(reservation)
            if info.returns_to:
                self._queues.expect_back(info, None)
            if not reservation.preemptor_uid:  # an outside change
                reservation.queue.tree.preemptions.clear()

    def _restore(self, info: WorkloadInfo, stored: Workload, releasing: bool) -> None:
        """Reserve what a stored Workload holds, which is the only way that a reservation ever shrinks."""
        admission = stored.status.admission
        assert admission
        self._release(info)
        self._queues.join(info, self._local_queue_of(stored))
        info.priority, info.nominated = stored.spec.priority or 0, False
        queue = self._cache.queue(admission.cluster_queue)
        usage = usage_of(queue, stored, admission, live_counts(stored, self._config))
        node_usage = node_usage_of(stored, self._cache, self._nodes)
        newest = info.workload
        if newest is not stored and newest.status.admission:  # its growth, or a node's replacement, may be unsaved
            live = live_counts(newest, self._config)
            usage = larger_of(usage, usage_of(queue, newest, newest.status.admission, live))
            node_usage = covering(node_usage, node_usage_of(newest, self._cache, self._nodes))
        reservation = QuotaReservation(info, queue, usage, Stage.RELEASING if releasing else Stage.RESERVED, node_usage)
        self._ledger.restore(reservation, stored, usage_inputs(stored))


def _is_releasing(workload: Workload | Draft) -> bool:
    return workload.holds(EVICTED) or workload.holds(DEACTIVATION_TARGET)


def _needs_more(report: Report, before: Workload, draft: Draft) -> bool:
    if not isinstance(report, PodsLarger | PodsReclaimed) or _is_releasing(draft) or not holds_quota(draft.result()):
        return False
    spare = {pods.name: pods.count for pods in draft.status.reclaimable_pods}
    return isinstance(report, PodsLarger) or any(spare.get(p.name, 0) < p.count for p in before.status.reclaimable_pods)


def _matches(reservation: QuotaReservation | None, workload: Workload) -> bool:
    if reservation is None or (reservation.stage is Stage.RELEASING) != _is_releasing(workload):
        return False
    return reservation.derived_from == usage_inputs(workload)


@lru_cache(maxsize=1024)  # look-alikes share one value
def _request(name: str, pods: int, *charge: tuple[str, int]) -> PodSetRequest:
    return PodSetRequest(name=name, resources=format_amounts({resource: amount * pods for resource, amount in charge}))
