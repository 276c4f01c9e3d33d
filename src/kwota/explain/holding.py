"""Words for a Workload that holds quota or has ended, and for the pods of one that is admitted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.meta import Condition
from kwota.api.queues import AdmissionCheck
from kwota.api.status import Phase, admitted_pods, awaits_placement, phase_of, readiness_deadline, run_deadline
from kwota.api.unstructured import Doc, dig, true_condition
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, AdmissionCheckState, Workload
from kwota.checks.provisioning.names import request_name
from kwota.explain.answers import Cause, State
from kwota.explain.nameless import ViewersInspector
from kwota.explain.phrases import job_name, sentence, when
from kwota.explain.workers import awaiting_worker, worker_notes
from kwota.offline.wording import counted, some_of

_MOST_TROUBLES = 5
_USUAL_STOP = timedelta(minutes=2)


class PodNews(NamedTuple):
    """What the cluster shows of an admitted job's pods."""

    pods: Sequence[Doc]
    warnings: Sequence[str]  # Events of the job, newest last


class HoldingCauses:
    """Goes by the stored status, whatever the engine would do next."""

    def __init__(self, inspector: ViewersInspector, state: ClusterState) -> None:
        self._inspector, self._config = inspector, state.config
        self._sees_the_nodes = state.hidden.isdisjoint(("ResourceFlavor", "Topology", "Node", "Pod", "Workload"))
        self._controllers = {check.key: check.spec.controller_name for check in state.of_type(AdmissionCheck)}

    def cause(self, workload: Workload, news: PodNews | None) -> tuple[State, Cause] | None:
        """None if it is pending."""
        match phase_of(workload):
            case Phase.PENDING:
                return None
            case Phase.FINISHED:
                ended = _condition(workload, FINISHED)
                summary = f"It ended at {self._when(ended.last_transition_time)}: {ended.reason}."
                return "finished", Cause("Finished", summary, [sentence(ended.message)] if ended.message else [])
            case Phase.STOPPING:
                return "stopping", self._stopping(workload)
            case Phase.QUOTA_RESERVED:
                return "reserved", self._checks(workload)
            case Phase.ADMITTED:
                trouble = self._pod_trouble(workload, news)
                return ("starting", trouble) if trouble else ("running", self._running(workload))

    def _when(self, moment: datetime) -> str:
        return when(moment, self._inspector.now)

    def _running(self, workload: Workload) -> Cause:
        end, since = run_deadline(workload), _condition(workload, ADMITTED).last_transition_time
        limit = f"Its run-time limit ends it at {self._when(end)}." if end else "It has no run-time limit."
        summary = f"Nothing holds it back: it was admitted at {self._when(since)}."
        return Cause("Running", summary, [_holdings(workload), limit])

    def _stopping(self, workload: Workload) -> Cause:
        evicted, preemptor = _condition(workload, EVICTED), self._inspector.stored_preemptor(workload.key)
        summary = f"It was evicted at {self._when(evicted.last_transition_time)}, and its pods have yet to stop."
        why = f"It makes room for {job_name(preemptor)}." if preemptor else sentence(evicted.message)
        remedies = ["Its quota is released once its pods are gone."]
        if self._inspector.now - evicted.last_transition_time > _USUAL_STOP:
            recovers = self._config.enabled("FailureRecoveryPolicy")
            how = f'annotate it with {keys.SAFE_TO_FORCE}="true"' if recovers else "delete it by force"
            remedies.append(f"A pod on a dead node never goes by itself. If you are sure that it has stopped, {how}.")
        return Cause("Stopping", summary, [why], remedies)

    def _checks(self, workload: Workload) -> Cause:
        open_checks = [check for check in workload.status.admission_checks if check.state != "Ready"]
        if not open_checks and awaits_placement(workload):
            return self._unplaced(workload)
        if not open_checks:
            return not_acted_on("It has quota and has passed its checks, but the controller has not admitted it yet.")
        if len(open_checks) == 1 and self._awaits_a_worker(workload, open_checks[0]):
            cause = awaiting_worker(workload, self._inspector.now)
            cause.details.append(_holdings(workload))
            return cause
        details = []
        for check in open_checks:
            since = self._when(check.last_transition_time)
            details.append(sentence(f"Check {check.name} is {check.state} since {since}: {check.message}".rstrip(": ")))
        if all(map(self._awaits_nodes, open_checks)):
            return _provisioning(workload, open_checks, details)
        answerers = {self._controllers.get(check.name) or "its controller" for check in open_checks}
        summary = f"It has quota, and waits for AdmissionCheck {some_of([check.name for check in open_checks])}."
        remedy = f"It starts once each check is set to Ready by {', '.join(sorted(answerers))}."
        return Cause("AdmissionChecks", summary, [*details, _holdings(workload)], [remedy])

    def _awaits_a_worker(self, workload: Workload, check: AdmissionCheckState) -> bool:
        """A tenant may not be able to read whose check it is."""
        is_dispatched = self._controllers.get(check.name) == keys.MULTIKUEUE_CONTROLLER or bool(worker_notes(workload))
        return check.state == "Pending" and is_dispatched and not workload.status.cluster_name

    def _awaits_nodes(self, check: AdmissionCheckState) -> bool:
        return check.state == "Pending" and self._controllers.get(check.name) == keys.PROVISIONING_CONTROLLER

    def _unplaced(self, workload: Workload) -> Cause:
        details = [_holdings(workload)]
        if self._sees_the_nodes:
            if not (why := self._inspector.why_unplaced(workload.key)):
                return not_acted_on("It has quota and its nodes are there, but the controller has not admitted it yet.")
            details.insert(0, sentence(why))
        summary = "It has quota and has passed its checks, and waits for nodes with room for its pods."
        return Cause(
            "AwaitingNodes", summary, details, ["It starts once enough nodes of its flavor are ready and free."]
        )

    def _pod_trouble(self, workload: Workload, news: PodNews | None) -> Cause | None:
        readiness = workload.condition(PODS_READY)
        if readiness and readiness.holds:
            return None
        if news and not workload.status.cluster_name:  # a manager has none of the pods that run
            cause = _unready_pods(news, admitted_pods(workload))
        elif readiness:
            remedy = f"Look at its pods{' on its worker' if workload.status.cluster_name else ''}."
            cause = Cause("PodsNotReady", "It is admitted, but not all of its pods are ready.", [], [remedy])
        else:
            cause = None
        if cause:
            cause.details += [*self._timeout(workload), _holdings(workload)]
        return cause

    def _timeout(self, workload: Workload) -> Iterator[str]:
        rules = self._config.wait_for_pods_ready
        if rules and (deadline := readiness_deadline(workload, rules)):
            yield f"It is evicted unless all are ready by {self._when(deadline.due)}."


def _provisioning(workload: Workload, checks: Sequence[AdmissionCheckState], details: list[str]) -> Cause:
    names = " ".join(request_name(workload, check) for check in checks)
    retries = [f"Check {each.name} is on try {each.retry_count + 1}." for each in checks if each.retry_count]
    remedy = (
        f"See what the autoscaler says: kubectl describe provisioningrequest {names} -n {workload.metadata.namespace}"
    )
    summary = "It has quota, and waits for the cluster autoscaler to provision its nodes."
    return Cause("Provisioning", summary, [*details, *retries, _holdings(workload)], [remedy])


def not_acted_on(summary: str) -> Cause:
    remedy = "If this lasts more than a few seconds, see whether the controller runs, and read its log."
    return Cause("ControllerBehind", summary, remedies=[remedy])


def _condition(workload: Workload, kind: str) -> Condition:
    condition = workload.condition(kind)
    assert condition
    return condition


def _holdings(workload: Workload) -> str:
    admission = workload.status.admission
    assert admission
    parts = [
        f"{given.resource_usage.get(resource, 0)} {resource} of flavor {flavor}"
        for given in admission.pod_set_assignments
        for resource, flavor in given.flavors.items()
    ]
    return f"It holds {', '.join(parts) or 'no quota'} in ClusterQueue {admission.cluster_queue}."


def _unready_pods(news: PodNews, wanted: int) -> Cause | None:
    live = [pod for pod in news.pods if dig(pod, "status", "phase") != "Failed"]
    troubles = Counter(trouble for pod in live if (trouble := _trouble_of(pod)))
    ready = len(live) - troubles.total()
    if len(live) < wanted:
        refusal = f": {news.warnings[-1]}" if news.warnings else ""
        remedy = "See whether the job's own controller runs and may create pods."
        troubles[f"not created{refusal}", remedy] = wanted - len(live)
    if not troubles:
        return None
    worst = troubles.most_common(_MOST_TROUBLES)
    lines = [sentence(f"{counted(n, 'pod')} {'is' if n == 1 else 'are'} {what}") for (what, _), n in worst]
    summary = f"It is admitted, with {ready:,} of {counted(wanted, 'pod')} ready. {lines[0]}"
    return Cause("PodsNotReady", summary, lines[1:], list(dict.fromkeys(remedy for (_, remedy), _ in worst)))


def _trouble_of(pod: Doc) -> tuple[str, str] | None:
    """What the pod is, and what would help."""
    if dig(pod, "status", "phase") == "Succeeded" or true_condition(pod, "Ready"):
        return None
    if gates := dig(pod, "spec", "schedulingGates"):
        if gates[0]["name"] == keys.ELASTIC_GATE:
            return "waiting for quota to grow", "They start once a slice that pays for them is admitted."
        return f"held by scheduling gate {gates[0]['name']}", "Whoever set the gate must remove it."
    for condition in dig(pod, "status", "conditions", default=()):
        is_stale = condition.get("reason") == "SchedulingGated"  # it stays until a scheduler has looked at the pod
        if (condition["type"], condition["status"]) == ("PodScheduled", "False") and not is_stale:
            why = condition.get("message") or condition.get("reason")
            return f"unschedulable: {why}", "Add or free nodes that fit. The quota promises more than the nodes have."
    for field in ("initContainerStatuses", "containerStatuses"):
        for container in dig(pod, "status", field, default=()):
            if waiting := dig(container, "state", "waiting"):
                why = ": ".join(filter(None, (waiting.get("reason"), waiting.get("message"))))
                return f"waiting for container {container['name']}: {why}", "kubectl describe pod tells more."
    if dig(pod, "status", "phase") == "Running":
        return "running, but not ready", "Look at the pods' readiness probes and logs."
    if not dig(pod, "spec", "nodeName"):
        scheduler = dig(pod, "spec", "schedulerName", default="default-scheduler")
        return f"not yet placed by {scheduler}", f"See whether scheduler {scheduler} runs."
    return "placed, but not started", "Look at the pods' Events, and at their nodes."
