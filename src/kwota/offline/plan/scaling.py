"""A set-up's quota of one resource, scaled to another total in the same proportions."""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from kwota.api.names import suggestion
from kwota.api.quantity import Quantity, amount_of, format_amount, is_in_bytes, parse_quantity, to_amount
from kwota.api.queue_policy import QueuePolicy
from kwota.api.queues import ClusterQueue, Cohort
from kwota.api.unstructured import Doc, dig
from kwota.errors import KwotaError
from kwota.manifests import Manifest
from kwota.offline.wording import some_of, unit_of

_LEAST_BYTES = 2**20


class _Place(NamedTuple):
    """Where a nominal quota is stated."""

    kind: str
    name: str
    flavor: str


class Scaler:
    """Amounts are the engine's. The parts of a total are whole GPUs, cores or GiB, unless the step is finer."""

    def __init__(self, manifests: Sequence[Manifest], resource: str | None, step: str | None) -> None:
        self._manifests = manifests
        self.resource = _chosen(resource, {quota["name"] for each in manifests for _, quota in _quotas(each)})
        self.step = _step(self.resource, step)
        self._grain = math.gcd(self.step, unit_of(self.resource).size)
        self._stated = {
            place: amount_of(self.resource, quota["nominalQuota"])
            for manifest in sorted(manifests, key=lambda each: (each.kind, each.key))
            for place, quota in self._own_quotas(manifest)
        }
        self.current = sum(self._stated.values())

    def by_owner(self, total: int) -> Counter[tuple[str, str]]:
        """By kind and name, over all flavors."""
        owned: Counter[tuple[str, str]] = Counter()
        for place, amount in self._parts(total).items():
            owned[place.kind, place.name] += amount
        return owned

    def manifests(self, total: int) -> list[Manifest]:
        """Those that state an amount of the resource, with the amounts for this total."""
        parts, changed = self._parts(total), []
        for manifest in self._manifests:
            if manifest.kind in (ClusterQueue.kind, Cohort.kind, QueuePolicy.kind):
                scaled = replace(manifest, body=copy.deepcopy(manifest.body))
                self._scale_quotas(scaled, parts)
                self._scale_windows(scaled, parts)
                changed += [scaled] if scaled.body != manifest.body else []
        return changed

    def shown(self, amount: int) -> float:
        """In the unit of a simulation's results."""
        whole, rest = divmod(amount, size := unit_of(self.resource).size)
        return amount / size if rest else whole

    def _parts(self, total: int) -> dict[_Place, int]:
        if total == self.current:
            return self._stated
        weights = self._stated
        if not self.current:  # no proportions to keep
            weights = {place: int(place.kind == ClusterQueue.kind) for place in weights}
        shares = apportion(total // self._grain, list(weights.values()))
        return {place: share * self._grain for place, share in zip(weights, shares, strict=True)}

    def _own_quotas(self, manifest: Manifest) -> Iterator[tuple[_Place, Doc]]:
        return ((place, quota) for place, quota in _quotas(manifest) if quota["name"] == self.resource)

    def _scale_quotas(self, manifest: Manifest, parts: dict[_Place, int]) -> None:
        for place, quota in self._own_quotas(manifest):
            if parts[place] != self._stated[place]:
                quota["nominalQuota"] = self._spelt(parts[place])
            # A queue lends from its own quota. The other limits are on what is owned elsewhere.
            for limit, base in (("borrowingLimit", None), ("lendingLimit", place)):
                if quota.get(limit) is not None:
                    quota[limit] = self._scaled(quota[limit], parts, base if place.kind == ClusterQueue.kind else None)

    def _scale_windows(self, manifest: Manifest, parts: dict[_Place, int]) -> None:
        for window in dig(manifest.body, "spec", "windows", default=()):
            place, amounts = _Place(ClusterQueue.kind, manifest.key, window["flavor"]), window["nominalQuota"]
            if self.resource in amounts:
                amounts[self.resource] = self._scaled(amounts[self.resource], parts, place)

    def _scaled(self, quantity: Quantity, parts: dict[_Place, int], base: _Place | None) -> Quantity:
        """It grows as the quota at `base` does, or else as the total, and is rounded up."""
        old, new = self.current, sum(parts.values())
        if base and self._stated.get(base):
            old, new = self._stated[base], parts[base]
        if old in (0, new):
            return quantity
        grains = math.ceil(Fraction(amount_of(self.resource, quantity) * new, old * self._grain))
        return self._spelt(grains * self._grain)

    def _spelt(self, amount: int) -> Quantity:
        shown = self.shown(amount)
        is_count = isinstance(shown, int) and not is_in_bytes(self.resource)
        return shown if is_count else format_amount(self.resource, amount)


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """Whole shares that add up. By Sainte-Laguë's method, under which none shrinks as the total grows."""
    weights = weights if any(weights) else [1] * len(weights)
    sure, whole = max(0, total - len(weights)), sum(weights)
    shares = [(2 * sure * weight + whole) // (2 * whole) for weight in weights]
    for _ in range(total - sum(shares)):
        shares[max(range(len(shares)), key=lambda at: Fraction(weights[at], 2 * shares[at] + 1))] += 1
    return shares


def _quotas(manifest: Manifest) -> Iterator[tuple[_Place, Doc]]:
    if manifest.kind in (ClusterQueue.kind, Cohort.kind):
        for group in dig(manifest.body, "spec", "resourceGroups", default=()):
            for flavor in group["flavors"]:
                for quota in flavor["resources"]:
                    yield _Place(manifest.kind, manifest.key, flavor["name"]), quota


def _chosen(resource: str | None, covered: set[str]) -> str:
    if not covered:
        raise KwotaError("there is no quota to scale: no ClusterQueue among the files covers a resource")
    there_are = f"the queues cover {some_of(sorted(covered), 10)}"
    if resource is None and len(covered) > 1:
        raise KwotaError(f"say with --resource which to plan: {there_are}")
    if resource is not None and resource not in covered:
        raise KwotaError(f"--resource: no quota of {resource[:100]}{suggestion(resource, covered)}; {there_are}")
    return resource or min(covered)


def _step(resource: str, text: str | None) -> int:
    if text is None:
        return unit_of(resource).size
    try:
        quantity = parse_quantity(text)
    except ValueError as error:
        raise KwotaError(f"--step: {error}") from None
    if not 0 < quantity <= 2**50 or (resource != "cpu" and quantity.denominator != 1):
        raise KwotaError(f"--step: {text} is not a whole amount of {resource} above 0, such as one node's")
    if is_in_bytes(resource) and quantity < _LEAST_BYTES:
        raise KwotaError(f"--step: {resource} is in bytes, so give a unit, as in {text}Gi")
    return to_amount(resource, quantity)
