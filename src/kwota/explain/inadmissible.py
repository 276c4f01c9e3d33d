"""Words and remedies for what keeps a Workload out of line."""

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.meta import find_condition
from kwota.api.names import suggestion
from kwota.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from kwota.api.status import Withheld
from kwota.api.viewer import Viewer
from kwota.api.workload import EVICTED, WAITING_FOR_REPLACEMENT_PODS, Workload
from kwota.engine.blockers import (
    BackOff,
    Blocker,
    ClusterQueueInactive,
    ClusterQueueMissing,
    InvalidPods,
    LocalQueueInactive,
    LocalQueueMissing,
    NamespaceSelector,
    NotPending,
    PolicyBlocker,
    UncountedDevices,
)
from kwota.explain.answers import Cause
from kwota.explain.phrases import labels_text, namespace_selector_text, sentence, when
from kwota.offline.wording import counted, some_of

# These can be told from the Workload's own namespace.
OWN_BLOCKERS = (NotPending, LocalQueueMissing, LocalQueueInactive, BackOff)

_QUEUE_REMEDIES = {
    "Terminating": "Submit the job to another queue.",
    "FlavorNotFound": "Create the ResourceFlavor, or take it out of the ClusterQueue's resourceGroups.",
    "AdmissionCheckNotFound": "Create the AdmissionCheck, or take it out of the ClusterQueue.",
    "AdmissionCheckInactive": "See the AdmissionCheck's Active condition and its controller, or take the check out.",
    "TopologyNotFound": "Create the Topology that the flavor names.",
    "CohortCycle": "Change spec.parentName of one of these Cohorts.",
}


def cause_of(blocker: Blocker, workload: Workload, state: ClusterState) -> Cause:
    """A blocker that has no words here gets those of its condition."""
    match blocker:
        case NotPending():
            return _not_pending(blocker, workload)
        case LocalQueueMissing():
            return _local_queue_missing(blocker, workload.metadata.namespace, state)
        case LocalQueueInactive():
            return _local_queue_inactive(blocker, workload.metadata.namespace)
        case ClusterQueueMissing():
            summary = f"ClusterQueue {blocker.name}, which LocalQueue {workload.spec.queue_name} names, does not exist."
            return Cause(blocker.code, summary, remedies=["Create it, or submit the job to another queue."])
        case ClusterQueueInactive():
            return _cluster_queue_inactive(blocker, state)
        case BackOff():
            return _back_off(blocker, workload, state)
        case NamespaceSelector():
            return _outside_selector(blocker, workload.metadata.namespace, state.viewer)
        case InvalidPods(problem):
            summary = f"Its pods could not be created: {problem}."
            return Cause(blocker.code, summary, remedies=["Mend the job's pod template, or what it runs into."])
        case UncountedDevices(problem, remedy):
            return Cause(blocker.code, sentence(f"Its devices cannot be counted: {problem}"), remedies=[remedy])
        case PolicyBlocker():
            details = [f"That lasts until {when(blocker.until, state.now)}."] if blocker.until else []
            summary = sentence(blocker.figures or blocker.text)
            return Cause(blocker.code, summary, details, [blocker.remedy] if blocker.remedy else [])
    return Cause(blocker.code, sentence(blocker.message))


def _not_pending(blocker: NotPending, workload: Workload) -> Cause:
    code, meta = blocker.code, workload.metadata
    match blocker.why:
        case Withheld.DEACTIVATED:
            resume = f"Reactivate it: kwota resume workload {meta.name} -n {meta.namespace}"
            return Cause(code, sentence(blocker.detail or "It is deactivated"), remedies=[resume])
        case Withheld.DELETING:
            return Cause(code, "Its Workload is being deleted.", remedies=["Submit the job again."])
        case Withheld.REPLACING_PODS:
            summary = "Its pod group has lost pods, and queues again once they are replaced."
            missing = workload.condition(WAITING_FOR_REPLACEMENT_PODS)
            details = [sentence(missing.message)] if missing else []
            return Cause(code, summary, details, ["Create the missing pods again."])
        case Withheld.ON_HOLD:
            return Cause(code, "The job wants no pods for now, so it is not queued.", remedies=["Scale it up."])
        case Withheld.GATED:
            remedy = f"Have them take their names out of the job's annotation {keys.ADMISSION_GATED_BY}."
            return Cause(code, f"It is gated by {blocker.detail}.", remedies=[remedy])


def _local_queue_missing(blocker: LocalQueueMissing, namespace: str, state: ClusterState) -> Cause:
    names = [each.metadata.name for each in state.of_type(LocalQueue) if each.metadata.namespace == namespace]
    summary = f"LocalQueue {blocker.name} does not exist in namespace {namespace}{suggestion(blocker.name, names)}."
    return Cause(
        blocker.code,
        summary if blocker.name else "It names no LocalQueue.",
        [f"The namespace has {some_of(sorted(names), 8) or 'no LocalQueue'}."],
        [f"Set the job's label {keys.QUEUE} to a LocalQueue that exists, or create one."],
    )


def _local_queue_inactive(blocker: LocalQueueInactive, namespace: str) -> Cause:
    code, name = blocker.code, blocker.name
    if blocker.deleting:
        return Cause(code, f"LocalQueue {name} is being deleted.", remedies=[_QUEUE_REMEDIES["Terminating"]])
    if blocker.bad_setting:
        summary = sentence(f"LocalQueue {name} is inactive: {blocker.bad_setting}")
        return Cause(code, summary, remedies=["Mend the LocalQueue."])
    resume = f"Resume it: kwota resume localqueue {name} -n {namespace}"
    return Cause(code, f"LocalQueue {name} is stopped (stopPolicy: {blocker.stop_policy}).", remedies=[resume])


def _cluster_queue_inactive(blocker: ClusterQueueInactive, state: ClusterState) -> Cause:
    summary = f"ClusterQueue {blocker.name} {blocker.why.predicate}"
    if blocker.why.reason == "Stopped":
        resume = f"Resume it: kwota resume clusterqueue {blocker.name}"
        return Cause(blocker.code, f"{summary} (stopPolicy: {blocker.stop_policy}).", remedies=[resume])
    remedy = _QUEUE_REMEDIES.get(blocker.why.reason, "Mend the ClusterQueue.")
    return Cause(blocker.code, f"{summary}.", _inactive_checks(blocker.name, state), [remedy])


def _inactive_checks(queue_name: str, state: ClusterState) -> list[str]:
    """What their controllers say of them."""
    queues = (queue for queue in state.of_type(ClusterQueue) if queue.key == queue_name)
    names = {rule.name for queue in queues for rule in queue.spec.admission_checks_strategy.admission_checks}
    return [
        sentence(f"AdmissionCheck {check.key} is inactive: {condition.message or condition.reason}")
        for check in state.of_type(AdmissionCheck)
        if check.key in names
        for condition in check.status.conditions
        if condition.type == "Active" and not condition.holds
    ]


def _back_off(blocker: BackOff, workload: Workload, state: ClusterState) -> Cause:
    requeue, evicted, rules = (
        workload.status.requeue_state,
        workload.condition(EVICTED),
        state.config.wait_for_pods_ready,
    )
    details = [f"Its last eviction: {sentence(evicted.message)}"] if evicted else []
    if rules and requeue and requeue.count:
        limit = rules.requeuing_strategy.backoff_limit_count
        allowed = "" if limit is None else f", and is deactivated if that happens more than {counted(limit, 'time')}"
        details.append(f"Its pods were not ready in time on {counted(requeue.count, 'attempt')}{allowed}.")
    summary = f"It backs off until {when(blocker.until, state.now)}."
    return Cause(blocker.code, summary, details, ["It queues again by itself. Mend what got it evicted meanwhile."])


def _outside_selector(blocker: NamespaceSelector, namespace: str, viewer: Viewer) -> Cause:
    queue = f"ClusterQueue {blocker.cluster_queue}"
    if blocker.selector is None:
        summary = f"{queue} has no namespaceSelector, and so serves no namespace."
        return Cause(blocker.code, summary, remedies=["Set its spec.namespaceSelector to {} to serve all."])
    selector = namespace_selector_text(blocker.selector, viewer)
    selects = f"selects namespaces by {selector}" if selector else "has a namespaceSelector"
    return Cause(
        blocker.code,
        f"{queue} {selects}, which {namespace} fails.",
        [] if blocker.labels is None else [f"Its labels are {labels_text(blocker.labels) or 'none'}."],
        ["Label the namespace, or widen the ClusterQueue's namespaceSelector."],
    )


def local_queue_facts(local_queue: LocalQueue) -> list[str]:
    """From its status, which a user can read who may read nothing outside the namespace."""
    status = local_queue.status
    held = [
        f"{usage.total} {usage.name} of flavor {flavor.name}"
        for flavor in status.flavors_reservation
        for usage in flavor.resources
        if usage.total not in (None, 0, "0")
    ]
    counts = f"{counted(status.pending_workloads, 'job')} waiting and {status.reserving_workloads:,} with quota"
    facts = [f"LocalQueue {local_queue.metadata.name} has {counts}" + (f": {', '.join(held)}." if held else ".")]
    active = find_condition(status.conditions, "Active")
    return [sentence(active.message), *facts] if active and not active.holds else facts
