"""Keeps the charge of Workloads in step with the claim templates that they name."""

from contextlib import suppress
from datetime import datetime

import msgspec

from kwota.api.status import holds_quota
from kwota.api.workload import FINISHED, PODS_READY, QUOTA_RESERVED, Workload
from kwota.engine.cache.nodes import NodeCache
from kwota.engine.cache.objects import Cache
from kwota.engine.ledger import Ledger
from kwota.engine.model.infos import WorkloadInfo
from kwota.engine.policy import PolicySet
from kwota.engine.views import Stage
from kwota.engine.work import Work
from kwota.engine.workload.charges import InvalidPodSpec, demand_of
from kwota.engine.workload.draft import OUTGROWN
from kwota.engine.workload.growth import Growth
from kwota.engine.workload.tracker import WorkloadTracker


class Claimants:
    """One that waits is counted afresh. One that holds quota keeps its charge, unless a template is *swapped*.

    A template cannot be edited, but it can be deleted and created again, and later pods then get what the new one says.
    """

    def __init__(
        self, policies: PolicySet, cache: Cache, nodes: NodeCache, ledger: Ledger, tracker: WorkloadTracker
    ) -> None:
        self._cache, self._devices, self._tracker = cache, cache.devices, tracker
        self._growth = Growth(cache, nodes, ledger, policies)
        # All by their keys.
        self._templates_of: dict[str, tuple[str, ...]] = {}
        self._claimants_of: dict[str, dict[str, None]] = {}
        self._suspects: dict[str, None] = {}
        self._seen_swapped: dict[str, datetime] = {}  # when each had been given the quota that it held then

    def observe(self, workload: Workload, present: bool) -> None:
        key = workload.key
        for template in self._templates_of.pop(key, ()):
            del self._claimants_of[template][key]
            if not self._claimants_of[template]:
                del self._claimants_of[template]
        if present and not workload.holds(FINISHED) and (templates := _templates_named_by(workload)):
            self._templates_of[key] = templates
            for template in templates:
                self._claimants_of.setdefault(template, {})[key] = None
            self._suspects[key] = None  # after a restart, or a failed write
        else:
            self._seen_swapped.pop(key, None)

    def recount(self, concerned: dict[WorkloadInfo, None]) -> Work:
        """Act on a batch of edits to templates and devices, and add those that must be filed afresh to `concerned`."""
        created: list[str] = []
        repriced: list[str] = []
        yield from self._devices.settle(created, repriced)
        for info in self._infos_naming(created):
            if reserved_at := _reserved_at(info.workload):
                self._seen_swapped[info.key] = reserved_at
            yield
        for info in self._infos_naming(repriced):
            concerned[info] = self._suspects[info.key] = None
            yield

    def charge_for_swaps(self) -> Work:
        """Call it once the step has taken in every Workload, or quota that another holds would seem free."""
        suspects, self._suspects = self._suspects, {}
        for info in filter(None, map(self._tracker.infos.get, suspects)):
            if info.reservation and info.reservation.stage is Stage.RESERVED and self._has_a_swap(info.workload):
                self._tracker.guarded(info, self._charge_again, info)
            yield

    def _infos_naming(self, templates: list[str]) -> list[WorkloadInfo]:
        keys = {key: None for template in templates for key in self._claimants_of.get(template, ())}
        return list(filter(None, map(self._tracker.infos.get, keys)))

    def _existing_templates(self, workload: Workload) -> list[str]:
        return [key for key in self._templates_of.get(workload.key, ()) if key in self._devices.templates]

    def _has_a_swap(self, workload: Workload) -> bool:
        """Timestamps tell of one while no controller ran. They are too coarse for one just after the admission."""
        if (reserved_at := _reserved_at(workload)) is None:
            return False
        births = (
            self._devices.templates[key].metadata.creation_timestamp for key in self._existing_templates(workload)
        )
        return self._seen_swapped.get(workload.key) == reserved_at or any(at and at > reserved_at for at in births)

    def _charge_again(self, info: WorkloadInfo) -> None:
        assert info.reservation
        workload, draft = info.workload, self._tracker.draft(info)
        if flaw := next(filter(None, map(self._devices.flaw_of, self._existing_templates(workload))), None):
            draft.evict(
                OUTGROWN, f"Its ResourceClaimTemplate was replaced by one that cannot be counted: {flaw.problem}"
            )
        else:
            readiness = workload.condition(PODS_READY)
            has_started = readiness is None or readiness.reason != "WaitForStart"
            self._growth.follow(info.reservation, draft, has_started and self._can_be_charged_in_place(workload))
        if draft.is_edited:
            self._tracker.update(info, draft)

    def _can_be_charged_in_place(self, workload: Workload) -> bool:
        """Devices of another mapping have no flavor in its admission."""
        assert workload.status.admission
        flavors = {given.name: given.flavors for given in workload.status.admission.pod_set_assignments}
        mapped = {mapping.name for mapping in self._cache.config.resources.device_class_mappings}
        with suppress(InvalidPodSpec):
            demand = demand_of(workload, self._cache)
            return all(name in flavors.get(each.name, ()) for each in demand for name in mapped & each.charge.keys())
        return False


def _reserved_at(workload: Workload) -> datetime | None:
    reserved = workload.condition(QUOTA_RESERVED)
    return reserved.last_transition_time if reserved and holds_quota(workload) else None


def _templates_named_by(workload: Workload) -> tuple[str, ...]:
    names = set()
    for pod_set in workload.spec.pod_sets:
        if b"resourceClaimTemplateName" in pod_set.template_json:
            with suppress(msgspec.DecodeError, ValueError, RecursionError):  # its condition will say what is wrong
                names |= {claim.resource_claim_template_name for claim in pod_set.read_template().spec.resource_claims}
    return tuple(f"{workload.metadata.namespace}/{name}" for name in sorted(names) if name)
