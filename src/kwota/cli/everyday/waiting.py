"""Why a job that has just been submitted waits. One that would wait for ever is taken back."""

from datetime import UTC, datetime

from kwota.api.unstructured import Doc
from kwota.api.workload import DEACTIVATION_TARGET, Workload
from kwota.cli.everyday.progress import name_of, uid_of
from kwota.cli.explain.asking import explain_job
from kwota.cli.kueuectl.session import Session
from kwota.engine.blockers import STOPS
from kwota.errors import KwotaError
from kwota.explain.briefs import brief_of
from kwota.explain.phrases import when
from kwota.explain.workers import NO_WORKER_CAN
from kwota.kube.resources import JOBS


async def why_it_waits(session: Session, job: Doc, workload: Workload | None) -> list[str]:
    name = name_of(job)
    (answer,) = await explain_job(session, f"job/{name}", None)
    cause = answer.cause
    if answer.state in ("starting", "running", "finished"):
        return [f"{name} has started."]
    # A stopped queue is meant to collect jobs, also on a worker.
    if workload and brief_of(cause, workload).is_stuck and cause.code not in (*STOPS, NO_WORKER_CAN):
        await session.client.delete(JOBS.path(session.namespace, name), uid=uid_of(job))
        raise KwotaError(" ".join([f"{name} could never start, so it is not queued.", cause.summary, *cause.remedies]))
    if workload and (not workload.spec.active or workload.holds(DEACTIVATION_TARGET)):  # others may come to name it
        return [f"{name} will not start. {cause.summary}", f"`kwota explain {name}` tells more."]
    now, start = datetime.now(UTC).replace(microsecond=0), answer.estimate.start if answer.estimate else None
    estimate = [f"Its start is estimated at {when(start, now)}."] if start and start > now else []
    return [f"{name} waits. {cause.summary}", " ".join([*estimate, f"`kwota explain {name}` tells more."])]
