"""Words for a Workload that the engine has not put in line. The engine has decided; these find the fact behind it."""

from kwota.api import keys
from kwota.api.meta import find_condition
from kwota.api.names import suggestion
from kwota.api.workload import DEACTIVATION_TARGET, EVICTED, QUOTA_RESERVED, WAITING_FOR_REPLACEMENT_PODS, Workload
from kwota.engine.core import Engine
from kwota.engine.demand import Unfit
from kwota.engine.queues import Local, Queue
from kwota.engine.records import Record
from kwota.explain.answers import Cause
from kwota.explain.phrases import labels_text, selector_text, sentence, when
from kwota.offline.wording import counted, some_of

_QUEUE_REMEDIES = {
    "Terminating": "Submit the job to another queue.",
    "FlavorNotFound": "Create the ResourceFlavor, or take it out of the ClusterQueue's resourceGroups.",
    "AdmissionCheckNotFound": "Create the AdmissionCheck, or take it out of the ClusterQueue.",
    "AdmissionCheckInactive": "Start the AdmissionCheck's controller, or take the check out of the ClusterQueue.",
    "TopologyNotFound": "Create the Topology that the flavor names.",
    "CohortCycle": "Change spec.parentName of one of these Cohorts.",
}


def verdict(workload: Workload) -> str:
    """What an engine last wrote of why it waits."""
    told = workload.condition(QUOTA_RESERVED)
    return told.message if told else ""


def own_cause(record: Record, engine: Engine) -> Cause | None:
    """What can be told from its own namespace."""
    if record.lane or record.booking or record.local is None:
        return None
    workload = record.workload
    return _withheld(workload) or _local_queue(record.local, engine) or _retrying(workload, engine)


def queue_cause(record: Record, engine: Engine) -> Cause | None:
    local = record.local
    if record.lane or record.booking or local is None or local.queue is None:
        return None
    return _cluster_queue(local, local.queue) or _selector(local, local.queue, engine) or _unfit(record, engine)


def _withheld(workload: Workload) -> Cause | None:
    meta, told = workload.metadata, workload.condition(QUOTA_RESERVED)
    if not workload.spec.active or workload.holds(DEACTIVATION_TARGET):
        evicted = workload.condition(EVICTED)
        resume = f"Reactivate it: kwota resume workload {meta.name} -n {meta.namespace}"
        return Cause("Deactivated", sentence(evicted.message if evicted else "It is deactivated"), remedies=[resume])
    if meta.deletion_timestamp:
        return Cause("Deleting", "Its Workload is being deleted.", remedies=["Submit the job again."])
    if (missing := workload.condition(WAITING_FOR_REPLACEMENT_PODS)) and missing.holds:
        summary = "Its pod group has lost pods, and queues again once they are replaced."
        return Cause("ReplacementPods", summary, [sentence(missing.message)], ["Create the missing pods again."])
    if told and told.reason == "OnHold":
        return Cause("OnHold", "The job wants no pods for now, so it is not queued.", remedies=["Scale it up."])
    if told and told.reason == "AdmissionGated":
        remedy = f"Have them take their names out of the job's annotation {keys.ADMISSION_GATED_BY}."
        return Cause(
            "AdmissionGated", f"It is gated by {meta.annotations[keys.ADMISSION_GATED_BY]}.", remedies=[remedy]
        )
    return None


def _local_queue(local: Local, engine: Engine) -> Cause | None:
    namespace = local.namespace
    if local.obj is None:
        names = [each.name for each in engine.setup.locals.values() if each.obj and each.namespace == namespace]
        summary = f"LocalQueue {local.name} does not exist in namespace {namespace}{suggestion(local.name, names)}."
        return Cause(
            "LocalQueueMissing",
            summary if local.name else "It names no LocalQueue.",
            [f"The namespace has {some_of(sorted(names), 8) or 'no LocalQueue'}."],
            [f"Set the job's label {keys.QUEUE} to a LocalQueue that exists, or create one."],
        )
    if local.obj.metadata.deletion_timestamp:
        remedies = [_QUEUE_REMEDIES["Terminating"]]
        return Cause("LocalQueueMissing", f"LocalQueue {local.name} is being deleted.", remedies=remedies)
    if local.fault:
        summary = sentence(f"LocalQueue {local.name} is inactive: {local.fault}")
        return Cause("LocalQueueInactive", summary, remedies=["Mend the LocalQueue."])
    if local.stop_policy != "None":
        summary = f"LocalQueue {local.name} is stopped (stopPolicy: {local.stop_policy})."
        resume = f"Resume it: kwota resume localqueue {local.name} -n {namespace}"
        return Cause("LocalQueueStopped", summary, remedies=[resume])
    return None


def _retrying(workload: Workload, engine: Engine) -> Cause | None:
    state, evicted = workload.status.requeue_state, workload.condition(EVICTED)
    if state and state.requeue_at:
        details = [f"Its last eviction: {sentence(evicted.message)}"] if evicted else []
        rules = engine.config.wait_for_pods_ready
        if rules and state.count:
            limit = rules.requeuing_strategy.backoff_limit_count
            allowed = (
                "" if limit is None else f", and is deactivated if that happens more than {counted(limit, 'time')}"
            )
            details.append(f"Its pods were not ready in time on {counted(state.count, 'attempt')}{allowed}.")
        summary = f"It backs off until {when(state.requeue_at, engine.clock.now)}."
        return Cause("BackOff", summary, details, ["It queues again by itself. Mend what got it evicted meanwhile."])
    if failed := [check for check in workload.status.admission_checks if check.state in ("Retry", "Rejected")]:
        summary = f"AdmissionCheck {failed[0].name} has answered {failed[0].state}."
        details = [f"{check.name}: {sentence(check.message)}" for check in failed if check.message]
        return Cause("AdmissionCheckFailed", summary, details, ["The check's controller must set it back to Pending."])
    return None


def _cluster_queue(local: Local, queue: Queue) -> Cause | None:
    if queue.obj is None:
        summary = f"ClusterQueue {queue.name}, which LocalQueue {local.name} names, does not exist."
        return Cause("ClusterQueueMissing", summary, remedies=["Create it, or submit the job to another queue."])
    if queue.problem is None:
        return None
    reason, message = queue.problem
    if reason == "Stopped":
        summary = f"ClusterQueue {queue.name} {message} (stopPolicy: {queue.spec.stop_policy})."
        return Cause("ClusterQueueStopped", summary, remedies=[f"Resume it: kwota resume clusterqueue {queue.name}"])
    remedy = _QUEUE_REMEDIES.get(reason, "Mend the ClusterQueue.")
    return Cause("ClusterQueueInactive", f"ClusterQueue {queue.name} {message}.", remedies=[remedy])


def _selector(local: Local, queue: Queue, engine: Engine) -> Cause | None:
    if engine.setup.selects(queue, local.namespace):
        return None
    selector, namespace = queue.spec.namespace_selector, engine.setup.namespaces.get(local.namespace)
    if selector is None:
        summary = f"ClusterQueue {queue.name} has no namespaceSelector, and so serves no namespace."
        return Cause("NamespaceSelector", summary, remedies=["Set its spec.namespaceSelector to {} to serve all."])
    return Cause(
        "NamespaceSelector",
        f"ClusterQueue {queue.name} selects namespaces by {selector_text(selector)}, which {local.namespace} fails.",
        [f"Its labels are {labels_text(namespace.metadata.labels) or 'none'}."] if namespace else [],
        ["Label the namespace, or widen the ClusterQueue's namespaceSelector."],
    )


def _unfit(record: Record, engine: Engine) -> Cause | None:
    try:
        engine.setup.demand_of(record.workload)
    except Unfit as problem:
        summary = f"Its pods could not be created: {problem}."
        return Cause("InvalidPods", summary, remedies=["Mend the job's pod template, or what it runs into."])
    return None


def local_queue_facts(local: Local) -> list[str]:
    """From its status, which a user can read who may read nothing outside the namespace."""
    if local.obj is None:
        return []
    status = local.obj.status
    held = [
        f"{usage.total} {usage.name} of flavor {flavor.name}"
        for flavor in status.flavors_reservation
        for usage in flavor.resources
        if usage.total not in (None, 0, "0")
    ]
    counts = f"{counted(status.pending_workloads, 'job')} waiting and {status.reserving_workloads:,} with quota"
    facts = [f"LocalQueue {local.name} has {counts}" + (f": {', '.join(held)}." if held else ".")]
    active = find_condition(status.conditions, "Active")
    return [sentence(active.message), *facts] if active and not active.holds else facts
