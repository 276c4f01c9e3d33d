"""Gives quota to one Workload: at once, or by nominating it for what its victims will free."""

from datetime import datetime

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.stored_messages import preemption_message
from kwota.engine.ledger import Ledger
from kwota.engine.model.agenda import Agenda
from kwota.engine.model.assignment import Assignment, Mode
from kwota.engine.model.clock import Clock
from kwota.engine.model.infos import ClusterQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.preemption.finder import VictimFinder
from kwota.engine.queue.manager import QueueManager
from kwota.engine.quota.capacity import has_space
from kwota.engine.quota.measures import HELD, PLANNED
from kwota.engine.quota.tree import has_room
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.flavors import FlavorAssigner
from kwota.engine.scheduling.returns import return_to_await
from kwota.engine.work import Work
from kwota.engine.workload.tracker import WorkloadTracker


class Admitter:
    """The only way from the line to a quota reservation, so here a policy's hold has the last word."""

    def __init__(
        self,
        config: Configuration,
        clock: Clock,
        agenda: Agenda,
        policies: PolicySet,
        ledger: Ledger,
        queues: QueueManager,
        tracker: WorkloadTracker,
    ) -> None:
        self._config, self._clock, self._agenda, self._policies = config, clock, agenda, policies
        self._ledger, self._queues, self._tracker = ledger, queues, tracker
        self._blocked: dict[ClusterQueueInfo, None] = {}  # were woken while unready pods blocked all admission
        self._wake_ups: set[tuple[datetime, ClusterQueueInfo]] = set()

    def admit(self, info: WorkloadInfo, assignment: Assignment) -> bool:
        """Returns False if unready pods block all admission."""
        queue = assignment.eq_class.queue
        if self._set_aside_if_held(info, queue):
            return True
        if self._ledger.unready:
            self.wait_for_ready_pods(queue)
            self._agenda.to_explain[info] = None
            return False
        if info.reservation:
            self._ledger.release(info.reservation)  # its nomination
        self._ledger.assume(info, assignment)  # first, or a screen would show the next in line only to hide it again
        self._queues.pop(info)
        return True

    def nominate(self, info: WorkloadInfo, assignment: Assignment) -> None:
        """Evict its victims, if it still has any, and promise it their room."""
        queue = assignment.eq_class.queue
        if self._set_aside_if_held(info, queue):
            return
        if assignment.victims:
            self._tracker.count_preemption(info, assignment)
        job_uid = info.workload.metadata.labels.get(keys.JOB_UID, "UNKNOWN")
        for victim, reason in assignment.victims.items():
            message = preemption_message(info.uid, job_uid, reason, queue.path, victim.queue.path)
            self._tracker.preempt(victim, reason, message)
        self._tracker.set_nominated(info, True)
        self._queues.pop(info)
        self._ledger.nominate(info, assignment)
        self._agenda.to_explain[info] = None

    def confirm(self) -> Work:
        """Write the admissions that have lasted until the scheduler came to rest."""
        for reservation, assignment in list(self._ledger.assumed.items()):
            self._tracker.guarded(reservation.info, self._confirm, reservation, assignment)
            yield

    def _confirm(self, reservation: QuotaReservation, assignment: Assignment) -> None:
        if self._tracker.slices.has_lost_its_predecessor(reservation.info):
            self._tracker.take_back(reservation)
            self.wake_unblocked_queues()
        elif self._awaits_a_return(reservation):
            self._ledger.postpone(reservation, assignment)
            self._agenda.to_explain[reservation.info] = None
            self.wake_unblocked_queues()
        else:
            self._tracker.admit(reservation, assignment)

    def _awaits_a_return(self, unstarted: QuotaReservation) -> bool:
        return bool(self._ledger.releasing_for and return_to_await(unstarted, self._config, self._policies))

    def _set_aside_if_held(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> bool:
        """A policy may have come to hold it since it was queued, and a slice's predecessor may have been preempted."""
        if self._policies.hold(info, queue) is None and not self._tracker.slices.has_lost_its_predecessor(info):
            return False
        self._tracker.update(info)
        return True

    def give_up_on(self, info: WorkloadInfo, error: Exception) -> None:
        self._tracker.set_aside_as_unhandled(info, error)

    def wake_at(self, moment: datetime, queue: ClusterQueueInfo) -> None:
        def wake() -> None:
            self._wake_ups.remove((moment, queue))
            self._agenda.wake(queue)

        if (moment, queue) not in self._wake_ups:
            self._wake_ups.add((moment, queue))
            self._clock.set_timer(self._clock.ahead(moment), wake)

    def wait_for_ready_pods(self, queue: ClusterQueueInfo) -> None:
        self._blocked[queue] = None

    def wake_unblocked_queues(self) -> None:
        if self._blocked and not self._ledger.unready:
            for queue in self._blocked:
                self._agenda.wake(queue)
            self._blocked.clear()

    @property
    def has_preemptors(self) -> bool:
        return bool(self._ledger.nominations or self._agenda.to_nominate)

    def serve_preemptors(self) -> Work:
        """After a restart, an edit or a failed write, a preemptor goes before those who could take its room."""
        for nomination, assignment in self._nominations_with_news().items():
            lacks_quota = any(account.free(PLANNED) < 0 for account in nomination.usage)
            if lacks_quota or _has_lost_its_nodes(nomination, assignment):
                self._tracker.update(nomination.info)
            yield
        for info in self._agenda.take_preemptors():
            self._tracker.guarded(info, self._renew, info)
            yield
        yield from self._admit_nominees()

    def _renew(self, info: WorkloadInfo) -> None:
        if info.eq_class and info.nominated:
            finder = VictimFinder(self._config)
            assignment = FlavorAssigner(info, info.eq_class, self._config, self._policies, finder).assign()
            if assignment.possible:
                self.nominate(info, assignment)
                self._agenda.wake(assignment.eq_class.queue)  # its room may be free already
            else:
                self._tracker.set_nominated(info, False)

    def _admit_nominees(self) -> Work:
        nominations = self._nominations_with_news()
        victims_gone = [each for each in nominations if each.info.uid not in self._ledger.releasing_for]
        if victims_gone:
            with self._ledger.nominees_holding_nothing(nominations):
                for nomination in victims_gone:
                    is_free = has_room(nomination.usage, HELD) and has_space(nomination.node_usage, HELD)
                    if is_free and not self._awaits_a_return(nomination):
                        self.admit(nomination.info, nominations[nomination])
                    yield
        for nomination, promised in nominations.items():
            if nomination.info.reservation is nomination:
                self._tracker.guarded(nomination.info, self._admit_early, nomination, promised)
                yield

    def _nominations_with_news(self) -> dict[QuotaReservation, Assignment]:
        trees = self._agenda.trees_with_news
        return {each: promised for each, promised in self._ledger.nominations.values() if each.queue.tree in trees}

    def _admit_early(self, nomination: QuotaReservation, promised: Assignment) -> None:
        """Other work may end before its victims do."""
        with self._ledger.nominees_holding_nothing([nomination]), WhatIf() as what_if:
            what_if.remove(nomination)
            assignment = FlavorAssigner(nomination.info, promised.eq_class, self._config, self._policies).assign()
        is_as_good = assignment.mode is Mode.FIT and sum(assignment.counts) >= sum(promised.counts)
        if is_as_good and not self._awaits_a_return(nomination):
            self.admit(nomination.info, assignment)


def _has_lost_its_nodes(nomination: QuotaReservation, assignment: Assignment) -> bool:
    if assignment.placement is None:
        return False
    with WhatIf() as what_if:
        what_if.remove(nomination)
        return not assignment.placement.stands(PLANNED)
