"""What a limit or a budget counts by itself: one user, one LocalQueue or the whole ClusterQueue."""

from typing import NamedTuple

from kwota.api.queue_policy import Per
from kwota.api.users import user_of
from kwota.api.workload import Workload


class PolicyAccount(NamedTuple):
    """Within one ClusterQueue. Jobs with no known user share the account of the user with no name."""

    per: Per
    name: str  # the user, the LocalQueue's key, or nothing for the ClusterQueue

    def __str__(self) -> str:
        if self.per == "User":
            return f"user {self.name}" if self.name else "the unknown user"
        return f"LocalQueue {self.name}" if self.per == "LocalQueue" else "the ClusterQueue"


def account_of(per: Per, workload: Workload) -> PolicyAccount:
    if per == "User":
        return PolicyAccount(per, user_of(workload.metadata))
    if per == "LocalQueue":
        return PolicyAccount(per, f"{workload.metadata.namespace}/{workload.spec.queue_name}")
    return PolicyAccount(per, "")
