"""From what the autoscaler says of a request to what the check says of the Workload."""

from collections.abc import Iterable

from kwota.api.provisioning import (
    BOOKING_EXPIRED,
    CAPACITY_REVOKED,
    CONSUMES_REQUEST,
    FAILED,
    PROVISIONED,
    PROVISIONING_CLASS,
    ProvisioningRequest,
    ProvisioningRequestConfigSpec,
    RetryStrategy,
)
from kwota.api.reports import Answer
from kwota.api.workload import PodSetUpdate
from kwota.checks.provisioning.pod_sets import RequestedPods

# Kueue's words, which scripts match.
INACTIVE = Answer("Pending", "the check is not active")
NOT_NEEDED = Answer("Ready", "the provisioning request is not needed")

WITHDRAWN = Answer("Pending", "the provisioned request was deleted, so it is made again")

_LONGEST_DELAY = 2**31 - 1


def has_ended(request: ProvisioningRequest) -> bool:
    """No pod that has yet to start can count on it."""
    return any(map(request.holds, (FAILED, CAPACITY_REVOKED, BOOKING_EXPIRED)))


def setback(request: ProvisioningRequest, attempt: int, strategy: RetryStrategy, is_admitted: bool) -> Answer | None:
    """None while the request may yet be met, or is."""
    if request.holds(FAILED):
        return _retry("failure", request.message(FAILED), attempt, strategy)
    if request.holds(CAPACITY_REVOKED):  # the nodes are gone, so new pods would wait for ever
        return Answer("Rejected", request.message(CAPACITY_REVOKED))
    if request.holds(BOOKING_EXPIRED) and not is_admitted:  # pods that run keep their nodes without a booking
        return _retry("booking expired", request.message(BOOKING_EXPIRED), attempt, strategy)
    return None


def progress(
    request: ProvisioningRequest, pod_sets: Iterable[RequestedPods], config: ProvisioningRequestConfigSpec
) -> Answer:
    """The autoscaler's message is passed on: until the nodes are there, it may say when to expect them."""
    message = request.message(PROVISIONED)
    if not request.holds(PROVISIONED):
        return Answer("Pending", message)
    annotations = {CONSUMES_REQUEST: request.metadata.name, PROVISIONING_CLASS: request.spec.provisioning_class_name}
    details = request.status.provisioning_class_details or {}
    selector = {
        label.key: details[label.value_from_provisioning_class_detail]
        for label in (config.pod_set_updates.node_selector if config.pod_set_updates else ())
        if label.value_from_provisioning_class_detail in details
    }
    names = [name for pods in pod_sets for name in pods.names]
    updates = tuple(PodSetUpdate(name=name, annotations=annotations, node_selector=selector) for name in names)
    return Answer("Ready", message, pod_set_updates=updates)


def _retry(cause: str, message: str, attempt: int, strategy: RetryStrategy) -> Answer:
    if attempt > strategy.backoff_limit_count:
        return Answer("Rejected", message)
    delay = strategy.backoff_base_seconds << min(attempt - 1, 32)
    if attempt > 1 and strategy.backoff_max_seconds > 0:  # as in Kueue, the first wait is not capped
        delay = min(delay, strategy.backoff_max_seconds)
    return Answer("Retry", f"Retrying after {cause}: {message}", max(0, min(delay, _LONGEST_DELAY)))
