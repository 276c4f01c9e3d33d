"""What an object or a Configuration asks for that Kwota does not do."""

from collections.abc import Iterator

from kwota.api import keys, slices
from kwota.api.concurrent_admission import is_variant
from kwota.api.config import Configuration
from kwota.api.meta import KUEUE_GROUP
from kwota.api.unstructured import Doc, dig, metadata_of
from kwota.jobs.catalogue import FRAMEWORKS, gated_off_kinds

MULTIKUEUE_IS_OFF = "the feature gate MultiKueue is off"
_FRAMEWORK_NAMES = {(framework.group, framework.kind): name for name, framework in FRAMEWORKS.items()}


def configuration_warnings(config: Configuration) -> list[str]:
    """What is missing but does not stop a start."""
    warnings = [
        f"integrations.frameworks: {kind.framework} needs the feature gate {kind.feature_gate}, so it is not queued"
        for kind in gated_off_kinds(config)
    ]
    if config.metrics.custom_labels and not config.enabled("CustomMetricLabels"):
        warnings.append("metrics.customLabels: has no effect without the feature gate CustomMetricLabels")
    return warnings


def unsupported(obj: Doc, config: Configuration) -> list[str]:
    """One line, "field: what is lacking and what follows", for each such feature. Our kinds must be in v1beta2."""
    group, kind = obj["apiVersion"].rpartition("/")[0], obj["kind"]
    if group == KUEUE_GROUP:
        return [*_of_our_kind(kind, obj, config), *_not_elastic(obj, config)]
    name = _FRAMEWORK_NAMES.get((group, kind))
    if name is None or not _asks_for_queueing(obj, name, config):
        return []
    if gate := next((each.feature_gate for each in gated_off_kinds(config) if each.framework == name), None):
        return [f"kind: the feature gate {gate} is off, so this {kind} is not queued"]
    return [*_of_job(obj, config), *_not_elastic(obj, config)]


def _not_elastic(job: Doc, config: Configuration) -> Iterator[str]:
    if not slices.are_enabled(config) and slices.is_marked_elastic(metadata_of(job)):
        effect = "the feature gate ElasticJobsViaWorkloadSlices is off, so a resize restarts it"
        yield f"metadata.annotations[{keys.ELASTIC}]: {effect}"


def without_effect(obj: Doc, config: Configuration) -> list[str]:
    """One line for each setting that does nothing since its feature gate is off. Kueue passes over these too."""
    asks = obj["kind"] == "ClusterQueue" and dig(obj, "spec", "concurrentAdmissionPolicy")
    if asks and not config.enabled("ConcurrentAdmission"):
        return ["spec.concurrentAdmissionPolicy: has no effect without the feature gate ConcurrentAdmission"]
    return []


def _asks_for_queueing(job: Doc, framework: str, config: Configuration) -> bool:
    if keys.QUEUE in (job["metadata"].get("labels") or {}):
        return True
    return config.manage_jobs_without_queue_name and framework in config.integrations.frameworks


def _of_our_kind(kind: str, obj: Doc, config: Configuration) -> Iterator[str]:
    spec = obj.get("spec") or {}
    if is_unanswered(spec.get("controllerName", ""), config):
        yield f"spec.controllerName: {MULTIKUEUE_IS_OFF}, so nothing answers this check"
    if dig(spec, "clusterSource", "clusterProfileRef"):
        yield "spec.clusterSource.clusterProfileRef: Kwota does not support ClusterProfiles, so this worker is not used"
    if spec.get("quotaManagement") == "Automated":
        yield "spec.quotaManagement: Kwota does not support Automated, so the manager's quotas stay as they are written"
    has_checks = dig(spec, "admissionChecksStrategy", "admissionChecks")
    if spec.get("concurrentAdmissionPolicy") and has_checks and config.enabled("ConcurrentAdmission"):
        yield "spec.concurrentAdmissionPolicy: Kwota does not support it with admission checks; one flavor is chosen"
    if spec.get("preemptionGates") and not is_variant(metadata_of(obj)):  # Kwota deletes those
        yield "spec.preemptionGates: Kwota does not support preemption gates, so they hold nothing back"


def is_unanswered(controller_name: str, config: Configuration) -> bool:
    return controller_name == keys.MULTIKUEUE_CONTROLLER and not config.enabled("MultiKueue")


def _of_job(job: Doc, config: Configuration) -> Iterator[str]:
    spec = job.get("spec")
    if isinstance(spec, dict) and is_unanswered(str(spec.get("managedBy")), config):
        yield f"spec.managedBy: {MULTIKUEUE_IS_OFF}, so nothing runs this job"
