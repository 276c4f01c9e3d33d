"""Kueue's feature gates with their defaults, and which of them may be changed."""

from collections.abc import Iterator, Mapping

from kwota.api.names import suggestion

# Kwota does what either value asks.
HONOURED = {
    "AdmissionFairSharing": True,
    "AdmissionGatedBy": True,
    "AssignQueueLabelsForPods": True,
    "CleanupProvisioningRequestsOnEviction": True,
    "ConcurrentAdmission": False,
    "CustomMetricLabels": False,
    "DeferRayServiceFinalizationForRedisCleanup": True,
    "DisableWaitForPodsReady": False,
    "ElasticJobsViaWorkloadSlices": True,
    "FailureRecoveryPolicy": False,
    "FairSharingPreemptWithinNominal": True,
    "FairSharingPrioritizeNonBorrowing": True,
    "FastQuotaReleaseInPodIntegration": False,
    "FinishOrphanedWorkloads": True,
    "FlavorFungibility": True,
    "KueueDRAIntegration": True,
    "KueueDRAIntegrationConsumableCapacity": False,
    "KueueDRAIntegrationExtendedResource": True,
    "KueueDRAIntegrationPartitionableDevices": True,
    "KueueDRARejectWorkloadsWhenDRADisabled": True,
    "LWSImmutableGroupSize": True,
    "LocalQueueMetrics": True,
    "MetricForWorkloadCreationLatency": True,
    "MetricsForCohorts": True,
    "MultiKueue": True,
    "MultiKueueAdaptersForCustomJobs": True,
    "MultiKueueIncrementalDispatcherConfig": True,
    "MultiKueueIncrementalDispatcherRespectConfigOrder": True,
    "MultiKueueRemoteSpecSync": True,
    "PartialAdmission": True,
    "PodIntegrationValidateGroupOwner": True,
    "PrioritySortingWithinCohort": True,
    "QuotaCheckStrategy": True,
    "ReclaimablePods": True,
    "RejectUpdatesToCQWithInvalidOnFlavors": False,
    "ShortWorkloadNames": False,
    "SparkApplicationIntegration": False,
    "TASFailedNodeReplacement": True,
    "TASFailedNodeReplacementFailFast": True,
    "TASMultiLayerTopology": True,
    "TASProfileMixed": True,
    "TASReplaceNodeDueToNotReadyOverFixedTime": False,
    "TASReplaceNodeOnNodeTaints": True,
    "TASReplaceNodeOnPodTermination": True,
    "TASValidateWorkloadSliceSize": True,
    "TLSOptions": True,
    "TopologyAwareScheduling": True,
    "UnadmittedWorkloadsExplicitStatus": False,
    "UnadmittedWorkloadsObservability": False,
    "ValidateRayAndSparkJobUpdates": True,
    "VisibilityOnDemand": True,
    "WorkloadIdentifierAnnotations": True,
    "WorkloadPriorityClassDefaulting": False,
    "WorkloadValidateResourcesAreNonNegative": True,
    "WorkloadValidationForPodSetMetadata": True,
}
# These tune how Kueue does its work, or mend a fault that Kwota does not have.
INTERNAL = {
    "ElasticJobsViaWorkloadSlicesWithTAS": False,  # with either value, a growth leaves running pods in their places
    "FlavorFungibilityPreserveScanProgress": True,
    "PrioritizePreemptorWorkloads": False,
    "RecomputeAssignmentUponPreemptionTargetsOverlap": False,
    "RemoveFinalizersWithStrictPatch": True,
    "SchedulerLongRequeueInterval": False,
    "SchedulingEquivalenceHashing": True,
    "SkipAncestorCheckForDeletedWorkloads": True,  # off, Kueue refuses edits to what has outlived its owner
    "SkipReassignmentForPodOwnedWorkloads": True,  # off, Kueue books another node for a pod that cannot move
    "TASAssignmentsEncodingByHostnamePrefix": True,
    "TASCacheNodeMatchResults": True,
    "TASCacheTopologyTree": False,
    "TASCachingRemainingResources": True,
    "TASHandleOverlappingFlavors": True,  # off, Kueue gives a node's room away once for each flavor
    "TASRecomputeAssignmentWithinSchedulingCycle": True,
    "VectorizedResourceRequests": True,
    "WorkloadRequestUseMergePatch": False,
}
# Kwota has only the default. These are locked or alpha in Kueue.
FIXED = {
    "HierarchicalCohorts": True,
    "ManagedJobsNamespaceSelectorAlwaysRespected": True,
    "MultiKueueAllowInsecureKubeconfigs": False,
    "MultiKueueClusterProfile": False,
    "MultiKueueKubeConfigPathValidation": False,
    "MultiKueueManagerQuotaAutomation": False,
    "MultiKueueOrchestratedPreemption": False,
    "MultiKueueRedoAdmissionOnEvictionInWorker": True,
    "MultiKueueWaitForWorkloadAdmitted": True,
    "ObjectRetentionPolicies": True,
    "PriorityBoost": False,
    "PropagateBatchJobLabelsToWorkload": True,
    "SchedulerLibraryIntegration": False,
    "SchedulerTimestampPreemptionBuffer": False,
    "SkipFinalizersForPodsSuspendedByParent": True,
    "TASBalancedPlacement": False,
    "TASRespectNodeAffinityPreferred": False,
}
DEFAULTS = HONOURED | INTERNAL | FIXED

_SPELLINGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def parse_gates(text: str) -> dict[str, bool]:
    """Read `--feature-gates`. Raises ValueError."""
    gates = {}
    for setting in filter(str.strip, text.split(",")):
        name, _, value = (part.strip() for part in setting.partition("="))
        if value.lower() not in _SPELLINGS:
            raise ValueError(f"{setting.strip()!r} must have the form Name=true or Name=false")
        gates[name] = _SPELLINGS[value.lower()]
    return gates


def gate_problems(gates: Mapping[str, bool]) -> Iterator[str]:
    for name, value in gates.items():
        if name not in DEFAULTS:
            yield f"featureGates[{name}]: unknown feature gate{suggestion(name, DEFAULTS)}"
        elif name in FIXED and value != FIXED[name]:
            yield f"featureGates[{name}]: Kwota does not support turning it {'on' if value else 'off'}"
    if gates.get("UnadmittedWorkloadsExplicitStatus") and not gates.get("UnadmittedWorkloadsObservability"):
        yield "featureGates[UnadmittedWorkloadsExplicitStatus]: requires UnadmittedWorkloadsObservability to be enabled"
    for needed in ("ElasticJobsViaWorkloadSlices", "TopologyAwareScheduling"):
        if gates.get("ElasticJobsViaWorkloadSlicesWithTAS") and gates.get(needed) is False:
            yield f"featureGates[ElasticJobsViaWorkloadSlicesWithTAS]: requires {needed} to be enabled"
