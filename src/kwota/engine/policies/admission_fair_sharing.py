"""Admission fair sharing: of a ClusterQueue's LocalQueues, the one that has used least of late goes first."""

import math
from collections.abc import Hashable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from kwota.api.config import AdmissionFairSharingConfig, Configuration
from kwota.api.quantity import from_amount, parse_quantity
from kwota.api.queues import AdmissionFairSharingStatus, FairSharingStatus, QueueStatus
from kwota.engine.cache.bad_settings import quantity_problem
from kwota.engine.model.infos import ClusterQueueInfo, Effect, LocalQueueInfo, QuotaReservation, WorkloadInfo
from kwota.engine.policy import Policy
from kwota.engine.quota.tree import FlavorResource


class AdmissionFairSharing(Policy):
    """Keeps the usage history of every LocalQueue, and ranks them by it where a ClusterQueue asks for that."""

    @classmethod
    def is_enabled(cls, config: Configuration) -> bool:
        return config.admission_fair_sharing is not None and config.enabled("AdmissionFairSharing")

    def start(self) -> None:
        assert self.config.admission_fair_sharing
        self._rules = self.config.admission_fair_sharing
        self._histories: dict[LocalQueueInfo, UsageHistory] = {}
        self._admitted = 0
        self._next_sample: datetime | None = None

    def configure(self, queue: ClusterQueueInfo) -> Effect:
        return Effect.RANKS if _goes_by_usage(queue) else Effect.NONE

    def configure_local(self, local_queue: LocalQueueInfo) -> None:
        obj = local_queue.obj
        if obj is None:
            self._histories.pop(local_queue, None)
        elif not local_queue.bad_setting:
            if local_queue not in self._histories:
                stored = obj.status.fair_sharing.admission_fair_sharing_status if obj.status.fair_sharing else None
                self._histories[local_queue] = UsageHistory(self._rules, stored, self.clock.now)
            self._histories[local_queue].weight = float(parse_quantity(obj.spec.fair_sharing.weight))

    def class_key(self, info: WorkloadInfo, queue: ClusterQueueInfo) -> Hashable:
        return info.local_queue if _goes_by_usage(queue) else None

    def rank(self, local_queue: LocalQueueInfo) -> float:
        history = self._histories.get(local_queue)
        return history.score if history else 0.0

    def before_scan(self, queue: ClusterQueueInfo) -> None:
        if _goes_by_usage(queue):
            for local_queue in queue.local_queues.values():
                self._catch_up(local_queue)

    def on_assumed(self, reservation: QuotaReservation, sign: int) -> None:
        history = reservation.local_queue and self._histories.get(reservation.local_queue)
        if history and _goes_by_usage(reservation.queue):
            history.charge_entry({account.key: amount for account, amount in reservation.usage.items()}, sign)

    def on_admitted(self, reservation: QuotaReservation, sign: int) -> None:
        self._admitted += sign
        if reservation.local_queue:
            self._catch_up(reservation.local_queue)

    def after_scheduling(self) -> None:
        """Histories are brought up to date at intervals, for as long as anything runs."""
        if self._next_sample and self._next_sample <= self.clock.now:
            self._next_sample = None
            self._sample()
        if self._admitted and not self._next_sample:
            self._next_sample = self.clock.now + self._rules.usage_sampling_interval
            self.clock.set_timer(self._next_sample, lambda: None, background=True)  # it need only bring about a step

    def local_status(self, local_queue: LocalQueueInfo, status: QueueStatus) -> QueueStatus:
        if (history := self._histories.get(local_queue)) is None:
            return status
        covered = [resource.name for flavor in status.flavors_usage or () for resource in flavor.resources]
        fair_sharing = FairSharingStatus(weighted_share=0, admission_fair_sharing_status=history.status(covered))
        return replace(status, fair_sharing=fair_sharing)

    def _sample(self) -> None:
        for local_queue in self._histories:
            self._catch_up(local_queue)
            self.agenda.outdate(local_queue.stale)
            if (queue := local_queue.queue) and queue.strict and _goes_by_usage(queue):  # it may have another head now
                self.agenda.wake(queue)

    def _catch_up(self, local_queue: LocalQueueInfo) -> None:
        if history := self._histories.get(local_queue):
            history.catch_up(self.clock.now, local_queue.admitted.amounts)


def _goes_by_usage(queue: ClusterQueueInfo) -> bool:
    scope = queue.spec.admission_scope
    return scope is not None and scope.admission_mode == "UsageBasedAdmissionFairSharing"


class UsageHistory:
    """One LocalQueue's past usage, which fades with a half-life."""

    def __init__(
        self, rules: AdmissionFairSharingConfig, stored: AdmissionFairSharingStatus | None, now: datetime
    ) -> None:
        self._rules = rules
        self.weight = 1.0
        past = stored.consumed_resources if stored else {}
        self._consumed = {
            name: float(parse_quantity(used)) for name, used in past.items() if not quantity_problem(used)
        }
        self._as_of = min(stored.last_update, now) if stored else now

    @property
    def score(self) -> float:
        """The LocalQueue with the lowest goes first."""
        if not self.weight:
            return math.inf
        weights = self._rules.resource_weights
        return sum(weights.get(resource, 1) * units for resource, units in self._consumed.items()) / self.weight

    def catch_up(self, now: datetime, in_use: Mapping[FlavorResource, int]) -> None:
        """`in_use` is what it has used ever since the last call."""
        if now > self._as_of:
            faded = self._faded(now - self._as_of)
            self._consumed = {resource: units * (1 - faded) for resource, units in self._consumed.items()}
            self._add(in_use, faded)
            self._as_of = now

    def charge_entry(self, usage: Mapping[FlavorResource, int], sign: int) -> None:
        """An admission counts at once as one interval's use, or a LocalQueue would win every cycle until then."""
        self._add(usage, sign * self._faded(self._rules.usage_sampling_interval))

    def status(self, covered: list[str]) -> AdmissionFairSharingStatus:
        consumed = dict.fromkeys(covered, 0.0) | self._consumed  # scripts expect an entry for each
        return AdmissionFairSharingStatus(
            consumed_resources={name: f"{round(units * 1000)}m" if units else "0" for name, units in consumed.items()},
            last_update=self._as_of.replace(microsecond=0),
        )

    def _faded(self, elapsed: timedelta) -> float:
        half_life = self._rules.usage_half_life_time
        return 1 - math.pow(0.5, elapsed / half_life) if half_life else 0.0

    def _add(self, usage: Mapping[FlavorResource, int], part: float) -> None:
        for (_, resource), amount in usage.items():
            units = self._consumed.get(resource, 0.0) + part * float(from_amount(resource, amount))
            self._consumed[resource] = max(0.0, units)
