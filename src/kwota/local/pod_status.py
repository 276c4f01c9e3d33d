"""A pod's status, as a kubelet would word what its keeper has recorded."""

from kwota.api.meta import timestamp
from kwota.api.unstructured import Doc
from kwota.local.home import LOOPBACK
from kwota.local.pod_folder import GpusTaken, PodProgress

_NEVER_RAN = 128  # what container runtimes report for a command that could not start


def status_of(pod: Doc, progress: PodProgress | GpusTaken) -> Doc:
    """For a strategic merge patch."""
    if isinstance(progress, GpusTaken):
        state = {"waiting": {"reason": "GpusTaken", "message": "another queue or a `kwota run` holds its GPUs"}}
        return {"containerStatuses": [_in_state(each, state, ready=False) for each in pod["spec"]["containers"]]}
    ready = progress.is_ready and not progress.ended
    conditions = [_condition(kind, ready) for kind in ("Ready", "ContainersReady")]
    conditions.append(_condition("Initialized", progress.is_ready))
    if progress.is_disrupted:  # a Job's podFailurePolicy can tell this from the pod's own failure
        conditions.append(_condition("DisruptionTarget", True) | {"reason": "TerminationByKubelet"})
    status: Doc = {
        "phase": _phase(progress),
        "conditions": conditions,
        "startTime": timestamp(progress.started),
        "hostIP": LOOPBACK,
        "podIP": LOOPBACK,
        "containerStatuses": [_container(each, progress, ready) for each in pod["spec"]["containers"]],
    }
    if progress.ended and (
        ran := [c for c in pod["spec"].get("initContainers", ()) if c["name"] in progress.exit_codes]
    ):
        status["initContainerStatuses"] = [_container(each, progress, ready) for each in ran]
    return status | ({"message": progress.failure} if progress.failure else {})


def _phase(progress: PodProgress) -> str:
    if progress.ended:
        return "Failed" if progress.failure or progress.is_disrupted else "Succeeded"
    return "Running" if progress.is_ready else "Pending"


def _container(container: Doc, progress: PodProgress, ready: bool) -> Doc:
    state: Doc = {"waiting": {"reason": "PodInitializing"}}
    if progress.ended:
        code = progress.exit_codes.get(container["name"], _NEVER_RAN)
        times = {"startedAt": timestamp(progress.started), "finishedAt": timestamp(progress.ended)}
        state = {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", **times}}
    elif ready:
        state = {"running": {"startedAt": timestamp(progress.started)}}
    return _in_state(container, state, ready)


def _in_state(container: Doc, state: Doc, ready: bool) -> Doc:
    names = {"name": container["name"], "image": container["image"], "imageID": ""}
    return names | {"ready": ready, "started": ready, "restartCount": 0, "state": state}


def _condition(kind: str, holds: bool) -> Doc:
    return {"type": kind, "status": str(holds)}
