"""A LocalQueue's past usage, fading with a half-life, for admission fair sharing."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta

from kwota.api.config import AdmissionFairSharingConfig
from kwota.api.quantity import from_amount, parse_quantity
from kwota.api.queues import AdmissionFairSharingStatus
from kwota.engine.accounts import FlavorResource
from kwota.engine.faults import quantity_problem


class UsageHistory:
    def __init__(
        self, config: AdmissionFairSharingConfig, stored: AdmissionFairSharingStatus | None, now: datetime
    ) -> None:
        self.config = config
        self.weight = 1.0
        past = stored.consumed_resources if stored else {}
        self.consumed = {r: float(parse_quantity(q)) for r, q in past.items() if not quantity_problem(q)}
        self.as_of = min(stored.last_update, now) if stored else now

    @property
    def score(self) -> float:
        """The LocalQueue with the lowest goes first."""
        if not self.weight:
            return math.inf
        weights = self.config.resource_weights
        return sum(weights.get(resource, 1) * units for resource, units in self.consumed.items()) / self.weight

    def catch_up(self, now: datetime, in_use: Mapping[FlavorResource, int]) -> None:
        """`in_use` is what it has used ever since the last call."""
        if now > self.as_of:
            faded = self._faded(now - self.as_of)
            self.consumed = {resource: units * (1 - faded) for resource, units in self.consumed.items()}
            self._add(in_use, faded)
            self.as_of = now

    def charge_entry(self, usage: Mapping[FlavorResource, int], sign: int) -> None:
        """An admission counts at once as one interval's use, or a LocalQueue would win every turn until then."""
        self._add(usage, sign * self._faded(self.config.usage_sampling_interval))

    def status(self) -> AdmissionFairSharingStatus:
        return AdmissionFairSharingStatus(
            consumed_resources={resource: f"{round(units * 1000)}m" for resource, units in self.consumed.items()},
            last_update=self.as_of.replace(microsecond=0),
        )

    def _faded(self, elapsed: timedelta) -> float:
        half_life = self.config.usage_half_life_time
        return 1 - math.pow(0.5, elapsed / half_life) if half_life else 0.0

    def _add(self, usage: Mapping[FlavorResource, int], part: float) -> None:
        for (_, resource), amount in usage.items():
            units = self.consumed.get(resource, 0.0) + part * float(from_amount(resource, amount))
            self.consumed[resource] = max(0.0, units)
