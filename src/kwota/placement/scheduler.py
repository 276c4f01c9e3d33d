"""The pod scheduler: events in, decisions out.

An attempt runs to its end within one step, so no event can fall between its filters and its waiting. What is left of
it is the binding, and a binding that fails is retried after a backoff, whatever has happened meanwhile. Pods with
volumes still to be bound keep their room while they wait for those, and their binding comes after.
"""

from collections.abc import Container, Iterable
from datetime import datetime
from itertools import islice

from kwota.api.events import Deleted, Observed
from kwota.api.meta import Object
from kwota.api.pods import Pod
from kwota.api.queues import ResourceFlavor
from kwota.api.workload import Workload
from kwota.placement.cluster import SchedulerCache
from kwota.placement.demand import demand_of
from kwota.placement.gangs import Gangs
from kwota.placement.hints import claim_gate, wait_after_refusal
from kwota.placement.lineup import PATIENCE, Lineup
from kwota.placement.messages import (
    WAITING_FOR_VOLUMES,
    Bind,
    BindFailed,
    Bound,
    Deallocate,
    Decision,
    Event,
    Placement,
    RequestVolumes,
    Unschedulable,
    VolumesRequested,
)
from kwota.placement.queue import PodQueue, QueueEntry, Wait
from kwota.placement.refusals import GANG, SCHEDULING_GATES
from kwota.placement.roster import Gang, Pending, Roster
from kwota.placement.search import Search
from kwota.placement.volumes.waits import VolumeWaits

_HELD_BY_GATES = Wait(frozenset({SCHEDULING_GATES}))


class Scheduler:
    """It places the pods whose `schedulerName` is `name`, or all pods if that is None.

    The first step must get all that exists. Without `sweep`, only events and backoff ever wake a waiting pod.
    """

    def __init__(self, name: str | None = "kwota", *, sweep: bool = True) -> None:
        self.queue: PodQueue[Pending | Gang] = PodQueue(self._gate, sweep)
        self.cluster = SchedulerCache()
        self.pods_refused = 0  # summed over all attempts
        self.pods_failed_by_volumes = 0
        self.wake_at: datetime | None = None
        self._roster = Roster(name, self.cluster, self.queue)
        self._gangs = Gangs(name, self.cluster, self.queue, self._roster)
        self._volume_waits = VolumeWaits(self.cluster, lambda pod: self._roster.find(pod) is not None)
        self._decisions: list[Decision] = []

    def step(self, now: datetime, events: Iterable[Event] = (), limit: int | None = None) -> list[Decision]:
        """Apply the events, then try at most `limit` pods or gangs. `wake_at` says when to step again unasked."""
        for event in events:
            match event:
                case Observed(obj) | Deleted(obj):
                    self._put(obj, isinstance(event, Observed), now)
                case Bound() | BindFailed():
                    self._take_answer(event, now)
                case VolumesRequested(bind):
                    self._await_volumes(bind, now)
        self._end_volume_waits(now)
        self._spread_news(now)
        self.queue.fire_timers(now)
        attempts = 0
        while self.queue.ready and attempts != limit:
            attempts += 1
            subject = self.queue.pop().subject
            if isinstance(subject, Gang):
                self._try_gang(subject, now)
            elif subject.unsent and subject.gang:
                self._roster.regroup(subject.gang, now)
            else:
                self._try_pod(subject, now)
            self._spread_news(now)
        timers = filter(None, (self.queue.next_timer, self._volume_waits.next_deadline))
        self.wake_at = now if self.queue.ready else min(timers, default=None)
        decisions, self._decisions = self._decisions, []
        return decisions

    def _put(self, obj: Object, exists: bool, now: datetime) -> None:
        match obj:
            case Pod() if exists:
                self._roster.observe(obj, now)
                self._volume_waits.note_pod(obj)
            case Pod():
                self._roster.forget(obj.key, now)
                self._volume_waits.note_pod(obj)
            case Workload():
                self._gangs.put_workload(obj, exists, now)
            case ResourceFlavor():
                self._gangs.put_flavor(obj, exists)
            case _:
                self.cluster.put(obj, exists)

    def _spread_news(self, now: datetime) -> None:
        if self._roster.changed:
            self._gangs.requeue_changed(now)
        for change in self.cluster.news:
            self.queue.notify(change, now)
        self.cluster.news.clear()

    def _gate(self, subject: Pending | Gang, now: datetime) -> Wait | None:
        if isinstance(subject, Pending):
            return _HELD_BY_GATES if subject.pod.spec.scheduling_gates else claim_gate(self.cluster, subject.pod)
        lineup = self._gangs.line_up(subject)
        if any(pending.pod.spec.scheduling_gates for pending in lineup.present):
            return _HELD_BY_GATES
        if (lineup.lacking or lineup.doubtful) and now < subject.changed_at + PATIENCE:
            return Wait(frozenset({GANG}), until=subject.changed_at + PATIENCE)
        return next((wait for pending in lineup.present if (wait := claim_gate(self.cluster, pending.pod))), None)

    def _try_pod(self, pending: Pending, now: datetime) -> None:
        demand = demand_of(pending.pod)
        prefer = self._roster.release(pending) if pending.held else None
        holds_room = pending.gang is not None and any(pending.gang.stand_ins.values())
        search = Search(self.cluster)
        if pending.gang and holds_room and not prefer:
            search, placement = self._gangs.place_member(pending.gang, demand)
        else:
            placement = search.place_one(demand, prefer)
        if placement:
            self._bind(pending.entry, [pending], [placement], now)
            return
        assert search.failure
        wait = wait_after_refusal(self.cluster, [demand], search.refusers, search.failure.plugins, holds_room)
        self._refuse(pending.entry, [pending], wait, search.failure.message, now)
        self._give_up_claims([pending], search.confining_claims([demand]))

    def _try_gang(self, gang: Gang, now: datetime) -> None:
        lineup, everyone = self._gangs.line_up(gang), list(gang.waiting.values())
        if lineup.lacking:
            self._refuse(gang.entry, everyone, Wait(frozenset({GANG})), lineup.lacking, now)
            self._give_up_claims(everyone)
            return
        # A Workload can ask for millions of pods. One more than the nodes have slots for is as sure not to fit.
        enough = self.cluster.nodes.count_free_slots() + 1 if lineup.absent else 0
        stand_ins = list(islice(self._gangs.stand_ins(gang, lineup.absent), enough))
        demands = [demand_of(pending.pod) for pending in lineup.present] + stand_ins
        search = Search(self.cluster)
        if placements := search.place_all(demands):
            for demand in stand_ins:
                self._gangs.keep(gang, demand)
            real = {placement.pod.key: placement for placement in placements}
            self._bind(gang.entry, lineup.present, [real[pending.pod.key] for pending in lineup.present], now)
            return
        assert search.failure
        wait = wait_after_refusal(self.cluster, demands, search.refusers, search.failure.plugins, holds_room=False)
        message = search.failure.message + _gang_note(gang, lineup, search.failure.placed)
        self._refuse(gang.entry, everyone, wait, message, now)
        self._give_up_claims(everyone, search.confining_claims(demands))

    def _bind(
        self, entry: QueueEntry[Pending | Gang], pods: list[Pending], placements: list[Placement], now: datetime
    ) -> None:
        self.queue.remove(entry, now)
        for pending in pods:
            self._roster.place(pending)
        bind = Bind(tuple(placements), entry.attempts, entry.queued_at)
        self._decisions.append(RequestVolumes(bind) if any(each.volumes for each in placements) else bind)

    def _await_volumes(self, bind: Bind, now: datetime) -> None:
        self._volume_waits.begin(bind, now)
        for placement in bind.placements:
            names = ", ".join(f'"{binding.claim.metadata.name}"' for binding in placement.volumes)
            awaited = f"persistentvolumeclaim {names}" if names else "the volumes of the Workload's other pods"
            if pending := self._roster.find(placement.pod):
                self._tell(pending, f"has room on {placement.node}, and waits for {awaited}", WAITING_FOR_VOLUMES)

    def _end_volume_waits(self, now: datetime) -> None:
        for outcome in self._volume_waits.review(now):
            if isinstance(outcome, Bind):
                self._decisions.append(outcome)
            else:
                self.pods_failed_by_volumes += len(outcome.errors)
                self._take_answer(outcome, now)

    def _refuse(
        self, entry: QueueEntry[Pending | Gang], pods: list[Pending], wait: Wait, message: str, now: datetime
    ) -> None:
        self.pods_refused += len(pods)
        self.queue.refuse(entry, wait, now)
        for pending in pods:
            self._tell(pending, message, "Unschedulable")

    def _take_answer(self, answer: Bound | BindFailed, now: datetime) -> None:
        errors = answer.errors if isinstance(answer, BindFailed) else {}
        failed = []
        for pod in (placement.pod for placement in answer.bind.placements):
            if pod.key in errors and (pending := self._roster.find(pod)):
                failed.append(pending)
                self._tell(pending, errors[pod.key], "SchedulerError")
            else:
                self.cluster.withdraw_promises(pod.metadata.uid)
        if failed and isinstance(answer, BindFailed):
            self._retry(failed, answer, now)

    def _retry(self, failed: list[Pending], answer: BindFailed, now: datetime) -> None:
        """The room is kept for a pod that may be bound after all, and for one whose gang is already on nodes."""
        gang = failed[0].gang
        keep = answer.in_doubt or (gang is not None and len(gang.placed) > len(failed))
        for pending in failed:
            self.queue.note_error(pending.entry, now)
            if keep:
                self._roster.hold(pending)
                pending.unsent = answer.unsent and len(answer.bind.placements) > 1
            else:
                self._roster.release(pending)
        if not keep:
            self._give_up_claims(failed)
        if gang and not keep:
            self.queue.note_error(gang.entry, now)
        else:
            for pending in failed:
                self.queue.enqueue(pending.entry, now, "ScheduleAttemptFailure")

    def _give_up_claims(self, pods: list[Pending], confining: Container[str] = ()) -> None:
        """A pod that is on no node must not hold devices, nor be held to one node by them."""
        self._decisions += map(Deallocate, self.cluster.ledger.give_up([pending.pod for pending in pods], confining))

    def _tell(self, pending: Pending, message: str, reason: str) -> None:
        if message != pending.told and not pending.pod.spec.scheduling_gates:
            pending.told = message
            self._decisions.append(Unschedulable(pending.pod, message, reason))


def _gang_note(gang: Gang, lineup: Lineup, placed: int) -> str:
    if (size := len(lineup.present) + sum(lineup.absent.values())) == 1:
        return ""
    return f' Workload "{gang.key.partition("/")[2]}" is placed whole, and only {placed} of its {size} pods fit.'
