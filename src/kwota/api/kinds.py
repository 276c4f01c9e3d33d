"""The kinds that Kwota defines, and how kubectl shows them."""

from dataclasses import dataclass

from kwota.api import provisioning, queues, remote
from kwota.api.meta import KUEUE_GROUP, Object
from kwota.api.queue_policy import ACTIVE, VALID, QueuePolicy
from kwota.api.spending import QueueSpending
from kwota.api.workload import Workload

GROUP = KUEUE_GROUP


@dataclass(frozen=True)
class Column:
    name: str
    path: str
    type: str = "string"
    wide: bool = False


@dataclass(frozen=True)
class CustomKind:
    type: type[Object]
    short_names: tuple[str, ...]
    columns: tuple[Column, ...] = ()
    converted: bool = False  # by the conversion webhook
    selectable: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return self.type.kind

    @property
    def plural(self) -> str:
        return self.type.plural

    @property
    def group(self) -> str:
        return self.type.api_version.partition("/")[0]

    @property
    def crd_name(self) -> str:
        return f"{self.plural}.{self.group}"

    @property
    def versions(self) -> tuple[str, ...]:
        """The last is stored."""
        return ("v1beta1", "v1beta2") if self.group == GROUP else (self.type.api_version.partition("/")[2],)

    @property
    def namespaced(self) -> bool:
        return self.type.namespaced

    @property
    def has_status(self) -> bool:
        return "status" in self.type.__struct_fields__


def _condition(name: str, condition: str) -> Column:
    return Column(name, f".status.conditions[?(@.type=='{condition}')].status")


_AGE = Column("Age", ".metadata.creationTimestamp", "date")
_PENDING = Column("Pending Workloads", ".status.pendingWorkloads", "integer")

# Those that Kueue has too.
KINDS = {
    kind.kind: kind
    for kind in (
        CustomKind(queues.AdmissionCheck, ("ac",)),
        CustomKind(
            queues.ClusterQueue,
            ("cq",),
            (
                Column("Cohort", ".spec.cohortName"),
                Column("Strategy", ".spec.queueingStrategy", wide=True),
                _PENDING,
                Column("Admitted Workloads", ".status.admittedWorkloads", "integer", wide=True),
            ),
            converted=True,
        ),
        CustomKind(queues.Cohort, ("co",), converted=True),
        CustomKind(
            queues.LocalQueue,
            ("queue", "queues", "lq"),
            (
                Column("ClusterQueue", ".spec.clusterQueue"),
                _PENDING,
                Column("Admitted Workloads", ".status.admittedWorkloads", "integer"),
            ),
            converted=True,
        ),
        CustomKind(remote.MultiKueueCluster, ("mkc",), (_condition("Connected", "Active"), _AGE), converted=True),
        CustomKind(remote.MultiKueueConfig, ("mkconf",)),
        CustomKind(provisioning.ProvisioningRequestConfig, ("prc",)),
        CustomKind(queues.ResourceFlavor, ("flavor", "flavors", "rf")),
        CustomKind(queues.Topology, ("topo",)),
        CustomKind(queues.WorkloadPriorityClass, ("wpc",), (Column("Value", ".value", "integer"),)),
        CustomKind(
            Workload,
            ("kwl", "kueueworkload", "kueueworkloads"),
            (
                Column("Queue", ".spec.queueName"),
                Column("Reserved in", ".status.admission.clusterQueue"),
                _condition("Admitted", "Admitted"),
                _condition("Finished", "Finished"),
                _AGE,
            ),
            converted=True,
            selectable=(".status.admission.clusterQueue",),
        ),
    )
}
POLICY_KIND = CustomKind(QueuePolicy, ("qp",), (_condition(ACTIVE, ACTIVE), _condition(VALID, VALID), _AGE))
SPENDING_KIND = CustomKind(QueueSpending, (), (Column("Until", ".spec.until"),))
POLICY_KINDS = {kind.kind: kind for kind in (POLICY_KIND, SPENDING_KIND)}
ALL_KINDS = KINDS | POLICY_KINDS


def is_ours(api_version: str, kind: str) -> bool:
    """Whether it is one of `ALL_KINDS`, in the version that is stored."""
    return kind in ALL_KINDS and ALL_KINDS[kind].type.api_version == api_version
