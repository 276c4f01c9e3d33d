"""The Configuration file, resolved: every default filled in, whichever version it was written in."""

from datetime import timedelta
from typing import Literal

from kwota.api.meta import Model
from kwota.api.quantity import ResourceList
from kwota.api.selectors import LabelSelector, Requirement

PreemptionStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]


class RequeuingStrategy(Model, frozen=True, kw_only=True):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: int | None = None
    backoff_base_seconds: int = 60
    backoff_max_seconds: int = 3600


class WaitForPodsReady(Model, frozen=True, kw_only=True):
    timeout: timedelta = timedelta(minutes=30)
    recovery_timeout: timedelta = timedelta(minutes=30)  # zero: never evict a job that had been ready
    block_admission: bool = False
    requeuing_strategy: RequeuingStrategy = RequeuingStrategy()


class FairSharingConfig(Model, frozen=True, kw_only=True):
    preemption_strategies: tuple[PreemptionStrategy, ...]


class AdmissionFairSharingConfig(Model, frozen=True, kw_only=True):
    usage_half_life_time: timedelta = timedelta()
    usage_sampling_interval: timedelta = timedelta(minutes=5)
    resource_weights: dict[str, float] = {}


class Transformation(Model, frozen=True, kw_only=True):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: ResourceList = {}


class ResourcesConfig(Model, frozen=True, kw_only=True):
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()


class WorkloadRetention(Model, frozen=True, kw_only=True):
    after_finished: timedelta | None = None
    after_deactivated_by_kueue: timedelta | None = None


class RetentionPolicies(Model, frozen=True, kw_only=True):
    workloads: WorkloadRetention = WorkloadRetention()


class Integrations(Model, frozen=True, kw_only=True):
    frameworks: tuple[str, ...] = ("batch/job",)
    external_frameworks: tuple[str, ...] = ()
    label_keys_to_copy: tuple[str, ...] = ()


class Configuration(Model, frozen=True, kw_only=True):
    namespace: str = "kueue-system"
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector = LabelSelector(
        match_expressions=(
            Requirement(key="kubernetes.io/metadata.name", operator="NotIn", values=("kube-system", "kueue-system")),
        )
    )
    wait_for_pods_ready: WaitForPodsReady | None = WaitForPodsReady()  # None: off, by file or by feature gate
    integrations: Integrations = Integrations()
    fair_sharing: FairSharingConfig | None = None
    admission_fair_sharing: AdmissionFairSharingConfig | None = None
    resources: ResourcesConfig = ResourcesConfig()
    object_retention_policies: RetentionPolicies = RetentionPolicies()
    feature_gates: dict[str, bool] = {}

    def enabled(self, gate: str) -> bool:
        """For a gate that is on by default."""
        return self.feature_gates.get(gate, True)
