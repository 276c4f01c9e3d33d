"""What pods have been promised for their claims, of devices or of volumes, before the store says so."""

from collections.abc import Mapping
from typing import Generic, TypeVar

T = TypeVar("T")


class Promises(Generic[T]):
    """Pods and claims go by their UIDs. Several pods may share a claim."""

    def __init__(self) -> None:
        self._by_pod: dict[str, Mapping[str, T]] = {}
        self._by_claim: dict[str, dict[str, T]] = {}

    def on_claim(self, claim_uid: str) -> Mapping[str, T]:
        """By pod, the oldest first."""
        return self._by_claim.get(claim_uid, {})

    def make(self, pod_uid: str, by_claim: Mapping[str, T]) -> None:
        if by_claim:
            self._by_pod[pod_uid] = by_claim
        for claim_uid, promise in by_claim.items():
            self._by_claim.setdefault(claim_uid, {})[pod_uid] = promise

    def withdraw(self, pod_uid: str) -> tuple[T, ...]:
        by_claim = self._by_pod.pop(pod_uid, {})
        for claim_uid in by_claim:
            del self._by_claim[claim_uid][pod_uid]
            if not self._by_claim[claim_uid]:
                del self._by_claim[claim_uid]
        return tuple(by_claim.values())
