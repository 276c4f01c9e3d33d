"""The admission checks of a snapshot. A simulation can play those that provision nodes, so only they are kept."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from kwota.api import keys
from kwota.api.annotations import READY_AFTER
from kwota.api.provisioning import CONSUMES_REQUEST, ProvisioningRequestConfig
from kwota.api.queues import AdmissionCheck
from kwota.api.unstructured import Doc, annotations_of, dig, put, true_condition
from kwota.api.workload import QUOTA_RESERVED
from kwota.offline.wording import some_of

_STRATEGY = ("spec", "admissionChecksStrategy")


def with_playable_checks(docs: list[Doc], workloads: Iterable[Doc]) -> tuple[list[Doc], list[str]]:
    """Returns notes too. A config that states no delay gets the median of those that the `workloads` show."""
    configs = {
        _name(doc): dig(doc, "spec", "parameters", "name", default="")
        for doc in docs
        if doc["kind"] == AdmissionCheck.kind and doc["spec"]["controllerName"] == keys.PROVISIONING_CONTROLLER
    }
    delays, kept, unchecked = _delays(workloads, configs), [], []
    for doc in docs:
        if doc["kind"] == ProvisioningRequestConfig.kind and (seconds := delays.get(_name(doc))):
            measured = {READY_AFTER: f"{statistics.median(seconds):.0f}s"}
            doc = put(doc, ("metadata", "annotations"), measured | annotations_of(doc))
        elif rules := dig(doc, *_STRATEGY, "admissionChecks"):
            playable = [rule for rule in rules if rule["name"] in configs]
            doc = put(doc, _STRATEGY, {"admissionChecks": playable} if playable else None)
            unchecked += [_name(doc)] if playable != rules else []
        if doc["kind"] != AdmissionCheck.kind or _name(doc) in configs:
            kept.append(doc)
    exception = ", except those that provision nodes" if configs else ""
    left_out = f"Admission checks are left out, as if they passed at once, in {some_of(unchecked)}{exception}"
    notes = [left_out] if unchecked else []
    return kept, [*notes, *_fleet_notes(docs)]


def _fleet_notes(docs: list[Doc]) -> Iterator[str]:
    ours = {_name(doc) for doc in docs if dig(doc, "spec", "controllerName") == keys.MULTIKUEUE_CONTROLLER}
    queues = [
        doc for doc in docs if any(r["name"] in ours for r in dig(doc, *_STRATEGY, "admissionChecks", default=()))
    ]
    if not queues:
        return
    yield (
        f"MultiKueue's workers are left out, so {some_of(list(map(_name, queues)))} is played as if a worker always "
        "had room. A worker's own snapshot shows its limits"
    )
    groups = (group for doc in queues for group in dig(doc, "spec", "resourceGroups", default=()))
    used = {flavor["name"] for group in groups for flavor in group["flavors"]}
    if placed := [_name(doc) for doc in docs if dig(doc, "spec", "topologyName") and _name(doc) in used]:
        yield f"The nodes of flavor {some_of(placed)} are on MultiKueue's workers, so its jobs never start"


def _delays(workloads: Iterable[Doc], configs: Mapping[str, str]) -> dict[str, list[float]]:
    """By config: the seconds from getting quota to being provisioned."""
    delays = defaultdict(list)
    for workload in workloads:
        reserved = true_condition(workload, QUOTA_RESERVED)
        for check in dig(workload, "status", "admissionChecks", default=()):
            consumes = any(CONSUMES_REQUEST in each.get("annotations", ()) for each in check.get("podSetUpdates", ()))
            if reserved and consumes and check["name"] in configs:
                delays[configs[check["name"]]].append(max(0, (_time(check) - _time(reserved)).total_seconds()))
    return delays


def _name(doc: Doc) -> str:
    name: str = doc["metadata"]["name"]
    return name


def _time(condition_or_check: Doc) -> datetime:
    return datetime.fromisoformat(condition_or_check["lastTransitionTime"])
