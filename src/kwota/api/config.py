"""The Configuration file, resolved: every default filled in, whichever version it was written in."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Literal

from kwota.api import keys
from kwota.api.custom_labels import CustomLabel
from kwota.api.device_mappings import DeviceClassMappings
from kwota.api.fields import Count, DnsLabel, Int64, ObjectName, Positive, about
from kwota.api.gates import DEFAULTS
from kwota.api.meta import Model
from kwota.api.quantity import ResourceList
from kwota.api.selectors import LabelSelector, Requirement

PreemptionStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
Port = Annotated[int, about(minimum=1, maximum=65535)]


class RequeuingStrategy(Model, frozen=True, kw_only=True):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: Count | None = None
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 3600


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
    resource_weights: dict[str, Annotated[float, about(minimum=0)]] = {}


class Transformation(Model, frozen=True, kw_only=True):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: ResourceList = {}


class ResourcesConfig(Model, frozen=True, kw_only=True):
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    device_class_mappings: DeviceClassMappings = ()


class WorkloadRetention(Model, frozen=True, kw_only=True):
    after_finished: timedelta | None = None
    after_deactivated_by_kueue: timedelta | None = None


class RetentionPolicies(Model, frozen=True, kw_only=True):
    workloads: WorkloadRetention = WorkloadRetention()


class Integrations(Model, frozen=True, kw_only=True):
    frameworks: tuple[str, ...] = ("batch/job",)
    external_frameworks: tuple[str, ...] = ()
    label_keys_to_copy: tuple[str, ...] = ()


class ExternalFramework(Model, frozen=True, kw_only=True):
    name: str  # Kind.version.group


class IncrementalDispatcherConfig(Model, frozen=True, kw_only=True):
    step_size: Positive = 3


class MultiKueueSettings(Model, frozen=True, kw_only=True):
    gc_interval: timedelta = timedelta(minutes=1)  # Kwota needs no sweep: it collects a copy as soon as it sees it
    origin: str = "multikueue"
    worker_lost_timeout: timedelta = timedelta(minutes=15)
    dispatcher_name: str = keys.ALL_AT_ONCE
    incremental_dispatcher_config: IncrementalDispatcherConfig | None = None
    external_frameworks: tuple[ExternalFramework, ...] = ()


class Webhook(Model, frozen=True, kw_only=True):
    host: str = ""
    port: Port = 9443
    cert_dir: str = "/tmp/k8s-webhook-server/serving-certs"


class InternalCertManagement(Model, frozen=True, kw_only=True):
    enable: bool = True
    webhook_service_name: DnsLabel = "kueue-webhook-service"
    webhook_secret_name: ObjectName = "kueue-webhook-server-cert"


class TlsOptions(Model, frozen=True, kw_only=True):
    min_version: Literal["VersionTLS12", "VersionTLS13"] = "VersionTLS12"
    cipher_suites: tuple[str, ...] = ()
    curve_preferences: tuple[int, ...] = ()


class LocalQueueMetrics(Model, frozen=True, kw_only=True):
    enable: bool = False
    local_queue_selector: LabelSelector | None = None


class Metrics(Model, frozen=True, kw_only=True):
    bind_address: str = ":8443"
    enable_cluster_queue_resources: bool = False
    local_queue_metrics: LocalQueueMetrics = LocalQueueMetrics(enable=True)
    custom_labels: tuple[CustomLabel, ...] = ()


class Health(Model, frozen=True, kw_only=True):
    health_probe_bind_address: str = ":8081"
    readiness_endpoint_name: str = "readyz"
    liveness_endpoint_name: str = "healthz"


class VisibilityServer(Model, frozen=True, kw_only=True):
    bind_address: str = "0.0.0.0"
    bind_port: Port = 8082


class LeaderElection(Model, frozen=True, kw_only=True):
    leader_elect: bool = True
    resource_lock: Literal["leases"] = "leases"
    resource_name: ObjectName = "c1f6bfd2.kueue.x-k8s.io"
    resource_namespace: str = ""  # empty: the controller's own
    lease_duration: timedelta = timedelta(seconds=15)
    renew_deadline: timedelta = timedelta(seconds=10)
    retry_period: timedelta = timedelta(seconds=2)


class ClientConnection(Model, frozen=True, kw_only=True):
    qps: float = 300  # negative: no limit
    burst: int = 500


class ControllerTuning(Model, frozen=True, kw_only=True):
    """Sizes Kueue's pools of workers, and their wait for its caches. Kwota has neither."""

    group_kind_concurrency: dict[str, int] = {}
    cache_sync_timeout: Int64 | None = None


class Configuration(Model, frozen=True, kw_only=True):
    namespace: DnsLabel = "kueue-system"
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
    multi_kueue: MultiKueueSettings = MultiKueueSettings()
    feature_gates: dict[str, bool] = {}
    webhook: Webhook = Webhook()
    internal_cert_management: InternalCertManagement = InternalCertManagement()
    tls: TlsOptions = TlsOptions()
    metrics: Metrics = Metrics()
    health: Health = Health()
    visibility_server: VisibilityServer = VisibilityServer()
    leader_election: LeaderElection = LeaderElection()
    client_connection: ClientConnection = ClientConnection()
    controller: ControllerTuning = ControllerTuning()

    def queues_job(self, labels: Mapping[str, str]) -> bool:
        """Whether a job with these labels is to be queued, if its kind and its namespace are."""
        return bool(labels.get(keys.QUEUE)) or self.manage_jobs_without_queue_name

    @property
    def counts_devices(self) -> bool:
        """Without a mapping no claim can be counted, and an extended resource is charged under its own name."""
        return bool(self.resources.device_class_mappings) and self.enabled("KueueDRAIntegration")

    def custom_labels(self, kind: str) -> list[CustomLabel]:
        """The labels that objects of this kind give to metrics."""
        labels = self.metrics.custom_labels if self.enabled("CustomMetricLabels") else ()
        return [label for label in labels if label.source_kind == kind]

    @property
    def labels_to_copy(self) -> list[str]:
        """From a job to its Workload, as are `annotations_to_copy`."""
        for_metrics = (label.label_key for label in self.custom_labels("Workload") if label.label_key)
        return [*self.integrations.label_keys_to_copy, *for_metrics]

    @property
    def annotations_to_copy(self) -> list[str]:
        return [label.source_annotation_key for label in self.custom_labels("Workload") if label.source_annotation_key]

    def enabled(self, gate: str) -> bool:
        return self.feature_gates.get(gate, DEFAULTS[gate])
