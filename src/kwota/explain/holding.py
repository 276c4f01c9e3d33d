"""Words for a Workload that holds quota or has ended, and for the pods of one that is admitted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from kwota.api.unstructured import Doc, dig, true_condition
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, Admission, Workload
from kwota.engine.conditions import holds_quota, preemptor_of
from kwota.engine.core import Engine
from kwota.explain.answers import Cause, State
from kwota.explain.forecast import deadline
from kwota.explain.phrases import job_name, sentence, when
from kwota.offline.wording import counted, some_of

_MOST_TROUBLES = 5


class PodNews(NamedTuple):
    pods: Sequence[Doc]
    warnings: Sequence[str]  # Events of the job, newest last


def holding_cause(workload: Workload, engine: Engine, news: PodNews | None) -> tuple[State, Cause] | None:
    now, admission = engine.clock.now, workload.status.admission
    if (ended := workload.condition(FINISHED)) and ended.holds:
        summary = f"It ended at {when(ended.last_transition_time, now)}: {ended.reason}."
        return "finished", Cause("Finished", summary, [sentence(ended.message)] if ended.message else [])
    if admission is None or not holds_quota(workload):
        return None
    if (evicted := workload.condition(EVICTED)) and evicted.holds:
        summary = f"It was evicted at {when(evicted.last_transition_time, now)}, and its pods have yet to stop."
        uid = preemptor_of(workload)
        claim = engine.books.claims.get(uid)
        why = f"It makes room for {job_name(claim.record.workload)}." if claim else sentence(evicted.message)
        return "stopping", Cause("Stopping", summary, [why], ["Its quota is released once its pods are gone."])
    if not workload.holds(ADMITTED):
        return "reserved", _checks(workload, admission, engine)
    if trouble := _pod_trouble(workload, admission, engine, news):
        return "starting", trouble
    end = deadline(workload)
    limit = f"Its run-time limit ends it at {when(end, now)}." if end else "It has no run-time limit."
    summary = f"Nothing holds it back: it was admitted at {when(_since(workload, ADMITTED), now)}."
    return "running", Cause("Running", summary, [_holdings(admission), limit])


def _since(workload: Workload, kind: str) -> datetime:
    condition = workload.condition(kind)
    assert condition
    return condition.last_transition_time


def _holdings(admission: Admission) -> str:
    parts = [
        f"{given.resource_usage.get(resource, 0)} {resource} of flavor {flavor}"
        for given in admission.pod_set_assignments
        for resource, flavor in given.flavors.items()
    ]
    return f"It holds {', '.join(parts) or 'no quota'} in ClusterQueue {admission.cluster_queue}."


def _checks(workload: Workload, admission: Admission, engine: Engine) -> Cause:
    open_checks = [check for check in workload.status.admission_checks if check.state != "Ready"]
    if not open_checks:
        return not_acted_on("It has quota and has passed its checks, but the controller has not admitted it yet.")
    details, answerers = [], set()
    for check in open_checks:
        since = when(check.last_transition_time, engine.clock.now)
        details.append(sentence(f"Check {check.name} is {check.state} since {since}: {check.message}".rstrip(": ")))
        known = engine.setup.checks.get(check.name)
        answerers.add(known.spec.controller_name if known and known.spec.controller_name else "its controller")
    summary = f"It has quota, and waits for AdmissionCheck {some_of([check.name for check in open_checks])}."
    remedy = f"It starts once each check is set to Ready by {', '.join(sorted(answerers))}."
    return Cause("AdmissionChecks", summary, [*details, _holdings(admission)], [remedy])


def not_acted_on(summary: str) -> Cause:
    remedy = "If this lasts more than a few seconds, see whether the controller runs, and read its log."
    return Cause("ControllerBehind", summary, remedies=[remedy])


def _pod_trouble(workload: Workload, admission: Admission, engine: Engine, news: PodNews | None) -> Cause | None:
    readiness = workload.condition(PODS_READY)
    if readiness and readiness.holds:
        return None
    if news is None:
        if readiness is None:
            return None
        summary, details, remedies = "It is admitted, but not all of its pods are ready.", [], ["Look at its pods."]
    else:
        asked = {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}
        wanted = sum(given.count or asked.get(given.name, 0) for given in admission.pod_set_assignments)
        live = [pod for pod in news.pods if dig(pod, "status", "phase") != "Failed"]
        troubles = Counter(trouble for pod in live if (trouble := _trouble_of(pod)))
        if not troubles and len(live) >= wanted:
            return None
        ready = len(live) - troubles.total()
        if len(live) < wanted:
            refusal = f": {news.warnings[-1]}" if news.warnings else ""
            troubles[(f"not created{refusal}", "See whether the job's own controller runs and may create pods.")] = (
                wanted - len(live)
            )
        worst = troubles.most_common(_MOST_TROUBLES)
        lines = [
            sentence(f"{counted(count, 'pod')} {'is' if count == 1 else 'are'} {what}") for (what, _), count in worst
        ]
        summary = f"It is admitted, with {ready:,} of {counted(wanted, 'pod')} ready. {lines[0]}"
        details, remedies = lines[1:], list(dict.fromkeys(remedy for (_, remedy), _ in worst))
    return Cause("PodsNotReady", summary, [*details, *_timeout(workload, engine), _holdings(admission)], remedies)


def _trouble_of(pod: Doc) -> tuple[str, str] | None:
    """What the pod is, and what would help."""
    if dig(pod, "status", "phase") == "Succeeded" or true_condition(pod, "Ready"):
        return None
    if gates := dig(pod, "spec", "schedulingGates"):
        return f"held by scheduling gate {gates[0]['name']}", "Whoever set the gate must remove it."
    for condition in dig(pod, "status", "conditions", default=()):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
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


def _timeout(workload: Workload, engine: Engine) -> Iterator[str]:
    rules, readiness = engine.config.wait_for_pods_ready, workload.condition(PODS_READY)
    if rules is None:
        return
    if readiness is None or readiness.reason != "WaitForRecovery":
        end = _since(workload, ADMITTED) + rules.timeout
    elif rules.recovery_timeout:
        end = readiness.last_transition_time + rules.recovery_timeout
    else:
        return
    yield f"It is evicted unless all are ready by {when(end, engine.clock.now)}."
