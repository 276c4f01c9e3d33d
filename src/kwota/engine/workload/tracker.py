"""Keeps each Workload where its status says it belongs: in line, in the ledger, or set aside with a blocker."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import count

from kwota.api.quantity import format_amounts
from kwota.api.reports import PodsLarger, PodsReclaimed, Report, WorkerLeft
from kwota.api.status import (
    END_OF_TIME,
    holds_quota,
    queued_since,
    readiness_deadline,
)
from kwota.api.stored_messages import is_nominated
from kwota.api.workload import DEACTIVATION_TARGET, FINISHED, PODS_READY, PodSetRequest, Workload
from kwota.engine.blockers import Blocker, Preempting, Unhandled
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.ledger import Ledger
from kwota.engine.messages import Deactivate, Expire, Failed
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.assignment import Assignment
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.queue.manager import QueueManager
from kwota.engine.views import Stage
from kwota.engine.work import Work
from kwota.engine.workload.admissions import admission_of, usage_inputs
from kwota.engine.workload.draft import Draft
from kwota.engine.workload.growth import Growth
from kwota.engine.workload.inadmissible import blockers_of
from kwota.engine.workload.lifecycle import Lifecycle
from kwota.engine.workload.outbox import Outbox
from kwota.engine.workload.policy_stops import stop_for_policies
from kwota.engine.workload.reports import apply_report, let_the_blocked_go_first
from kwota.engine.workload.reservations import Reservations, is_releasing, matches
from kwota.engine.workload.slices import Slices
from kwota.engine.workload.unadmitted import detailed_reason
from kwota.engine.workload.waiting import PendingWorkloads

_REPORT_AWAITED = timedelta(seconds=5)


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
        outbox: Outbox,
    ) -> None:
        self._config, self._clock, self._agenda, self._policies = cache.config, clock, agenda, policies
        self._cache, self._ledger, self._queues, self._outbox = cache, ledger, queues, outbox
        self.infos: dict[str, WorkloadInfo] = {}
        self._growth = Growth(cache, nodes, ledger, policies)
        self.slices = Slices(agenda, cache, nodes, ledger, self.infos)
        self._reservations = Reservations(clock, agenda, policies, cache, nodes, ledger, queues, self.slices)
        self._waiting = PendingWorkloads(agenda, policies, cache, queues, self.slices)
        self._arrivals = count()
        self._is_detailed = self._config.enabled("UnadmittedWorkloadsObservability")
        self._unheard: dict[WorkloadInfo, None] | None = None  # those with unready pods, while reports are awaited
        self._awaits_writes = False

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
        draft = self.draft(info)
        if not holds_quota(workload):
            if info.reservation:  # the job's own controller may have ended an eviction
                let_the_blocked_go_first(draft, self._config)
            self._reservations.release(info)
        elif not matches(info.reservation, workload):
            self._reservations.restore(info, workload, releasing=is_releasing(workload))
        self.update(info, draft)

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
                self._reservations.restore(info, stored, releasing=reservation.stage is Stage.RELEASING)
                self.update(info)
            elif stored.status.unhealthy_nodes or stored.holds(DEACTIVATION_TARGET):
                self.update(info)
        elif not holds_quota(info.workload):
            self._reservations.release(info)
            self.update(info)

    def delete(self, workload: Workload) -> None:
        if (info := self._info_of(workload)) is None:
            return
        self.withdraw(info)
        self._reservations.release(info)
        self._queues.join(info, None)
        if info.timer:
            self._clock.cancel(info.timer)
        self._outbox.forget(info)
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
            if isinstance(report, WorkerLeft):  # its pods are not late: its job is about to let go of it
                info.excused_until = self._clock.now + _REPORT_AWAITED
            if draft.is_edited:
                self.update(info, draft)

    @property
    def awaits_jobs(self) -> bool:
        """After a start: whether what their life cycles have to say, or to write, may still be on its way."""
        return self._unheard is not None or self._awaits_writes

    def _stop_awaiting_writes(self) -> None:
        self._awaits_writes = False

    def await_reports(self, awaited: bool) -> Work:
        unheard, self._unheard = self._unheard or {}, {} if awaited else None
        if not awaited and self._config.enabled("ConcurrentAdmission"):
            self._awaits_writes = True
            self._clock.set_timer(self._clock.now + _REPORT_AWAITED, self._stop_awaiting_writes)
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
        self._outbox.expect_pods(draft)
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
        self._outbox.commit(info, draft)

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
            self._reservations.release_if_held(info.reservation, draft)
        if slices := self.slices or None:
            slices.prepare(info, draft)
        given = draft.result()
        local_queue, has_quota = self._cache.local_queue_of(given), holds_quota(given)
        queue = info.reservation.queue if has_quota and info.reservation else local_queue.queue
        if queue and queue.policy and not (info.reservation or has_quota or draft.holds(FINISHED)):
            given = self._add_defaults(info, draft, queue)
        lifecycle = Lifecycle(draft, local_queue, queue, self._cache.checks, self._config, self._clock)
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
            policy_due = self._reservations.follow(info.reservation, draft, workload)
        elif not finished and (blocker := self._waiting.enqueue(info, local_queue, workload)):
            policy_due = self._waiting.set_aside(info, blocker, draft)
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
            self._outbox.endings[info] = Expire(given, job=not finished)
        elif given.spec.active and not finished and not info.urgent and given.holds(DEACTIVATION_TARGET):
            self._outbox.endings[info] = Deactivate(given)  # only once the condition that gives the cause is stored
        else:
            self._outbox.endings.pop(info, None)
        self._outbox.commit(info, draft)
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
        self._outbox.failures.append(Failed(info.workload, error))
        self.withdraw(info)
        if info.reservation and info.reservation.stage is Stage.ASSUMED:
            self._ledger.release(info.reservation)
        if info.reservation is None and not holds_quota(info.workload) and self.infos.get(info.key) is info:
            self._queues.join(info, self._cache.local_queue_of(info.workload))
            draft = self.draft(info)
            self._waiting.set_aside(info, Unhandled(info.failure), draft)
            self._outbox.commit(info, draft)

    def withdraw(self, info: WorkloadInfo) -> None:
        """Take it out of line, with whatever it has been promised."""
        if info.pending:
            self._queues.remove(info)
        if info.reservation and info.reservation.stage is Stage.NOMINATED:
            self._ledger.release(info.reservation)

    def _info_of(self, workload: Workload) -> WorkloadInfo | None:
        info = self.infos.get(workload.key)
        return info if info and info.workload.metadata.uid == workload.metadata.uid else None

    def _add_defaults(self, info: WorkloadInfo, draft: Draft, queue: ClusterQueueInfo) -> Workload:
        if (completed := self._policies.with_defaults(info.workload, queue)) is not info.workload:
            info.workload = draft.workload = completed
            self._outbox.save_urgently(info)
        return draft.result()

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


def _needs_more(report: Report, before: Workload, draft: Draft) -> bool:
    if not isinstance(report, PodsLarger | PodsReclaimed) or is_releasing(draft) or not holds_quota(draft.result()):
        return False
    spare = {pods.name: pods.count for pods in draft.status.reclaimable_pods}
    return isinstance(report, PodsLarger) or any(spare.get(p.name, 0) < p.count for p in before.status.reclaimable_pods)


@lru_cache(maxsize=1024)  # look-alikes share one value
def _request(name: str, pods: int, *charge: tuple[str, int]) -> PodSetRequest:
    return PodSetRequest(name=name, resources=format_amounts({resource: amount * pods for resource, amount in charge}))
