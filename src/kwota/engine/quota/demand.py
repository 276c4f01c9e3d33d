"""What a Workload's pods ask for."""

import msgspec

from kwota.api.quantity import Amounts
from kwota.api.selectors import NodeSelector, Toleration
from kwota.api.workload import TopologyRequest


class Constraints(msgspec.Struct, frozen=True, gc=False):
    """Where a pod set's pods may run."""

    node_selector: tuple[tuple[str, str], ...]
    affinity: NodeSelector | None
    tolerations: tuple[Toleration, ...]


ANYWHERE = Constraints((), None, ())


class PodSetDemand(msgspec.Struct, frozen=True, gc=False):
    """The pods of one pod set that the Workload can still need."""

    name: str
    count: int
    min_count: int
    charge: Amounts  # for one pod, against quota
    requests: Amounts  # for one pod, on a node
    constraints: Constraints
    topology: TopologyRequest | None


Demand = tuple[PodSetDemand, ...]
