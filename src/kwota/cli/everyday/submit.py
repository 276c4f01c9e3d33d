"""Creates the Jobs, and says whether they have started or why they wait."""

import asyncio
import contextlib
import os
import shutil
import sys
import time
from dataclasses import replace

from kwota.api.names import plain, suggestion
from kwota.api.unstructured import Doc
from kwota.api.workload import QUOTA_RESERVED, Workload
from kwota.cli.everyday.progress import JobState, JobWatch, jobs_called, name_of, uid_of
from kwota.cli.kueuectl.printing import print_change, print_objects
from kwota.cli.kueuectl.session import Place, Session
from kwota.cli.options import DryRunMode, Format
from kwota.errors import KwotaError
from kwota.jobs.submission import DEFAULT_QUEUE, Submission
from kwota.kube.errors import ApiError, Conflict, Forbidden, Unavailable, UnknownFate
from kwota.kube.resources import JOBS, LOCAL_QUEUES, WORKLOAD_PRIORITY_CLASSES
from kwota.offline.run import gpus
from kwota.offline.wording import counted, some_of

_VERDICT_SECONDS = 5
_NAMES_LISTED = 10
_RESTART_SECONDS = 30


def submit_jobs(place: Place, submission: Submission, form: Format | None, *, dry_run: bool) -> None:
    """Standard output gets only the name, or the objects, for scripts."""
    if dry_run:
        if not submission.queue:
            submission = replace(submission, queue=place.run(_usual_queue))
        _print(submission, [_in_namespace(job, place.namespace) for job in submission.jobs()], form)
    else:
        place.run(lambda session: _submit(session, submission, form))


async def _submit(session: Session, submission: Submission, form: Format | None) -> None:
    _check_where(session, submission)
    await _check_references(session, submission)
    if submission.dependencies:
        from kwota.cli.everyday.predecessors import with_arrays_spelt_out

        submission = replace(submission, dependencies=await with_arrays_spelt_out(session, submission.dependencies))
    submission = replace(submission, earlier_tasks=len(await _check_name(session, submission)))
    submission = replace(submission, queue=submission.queue or await _usual_queue(session))
    jobs = submission.jobs()
    created = [await create(session, next(jobs))]
    news = await _news_of(session, created[0])
    try:
        for job in jobs:
            created.append(await create(session, job))
    except (ApiError, asyncio.CancelledError):  # the latter is Ctrl-C
        so_far = counted(len(created), "task")
        print(f"Only {so_far} went in; `kwota cancel {submission.name}` takes the array back.", file=sys.stderr)
        raise
    _print(submission, created, form)
    if submission.array:
        at_once = f", at most {submission.array.at_once} at once" if submission.array.at_once else ""
        print(f"{counted(len(created), 'task')} in queue {submission.queue}{at_once}.", file=sys.stderr)
    print(*map(plain, news), sep="\n", file=sys.stderr)


async def create(session: Session, job: Doc) -> Doc:
    """It waits out a restart of the controller or the API server."""
    deadline, may_have_landed = time.monotonic() + _RESTART_SECONDS, False
    while True:
        try:
            return await session.write("POST", JOBS.path(session.namespace), job, DryRunMode.NONE)
        except Conflict:
            if not may_have_landed:
                raise
            return await session.get(JOBS, name_of(job))
        except (Unavailable, UnknownFate) as error:
            may_have_landed |= isinstance(error, UnknownFate)
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.2)


def _check_where(session: Session, submission: Submission) -> None:
    if not session.local and not submission.image:
        raise KwotaError(f"--image is needed, since {session.client.credentials.server} is a cluster")
    if session.local and submission.image:
        raise KwotaError("--image is for a cluster; the queue on this machine runs the command as it is")
    wanted = int(submission.resources.get(gpus.RESOURCE, 0))
    if session.local and wanted > (present := len(session.local.settings().gpus)):
        raise KwotaError(f"--gpus: {wanted} could never start, since the queue on this machine has {present}")
    if session.local and not shutil.which(program := submission.command[0], path=submission.env.get("PATH")):
        raise KwotaError(f"{program!r:.200} {_why_not_runnable(program)}")


def _why_not_runnable(program: str) -> str:
    if os.path.isfile(program):
        if os.access(program, os.X_OK):
            return "is not on your PATH; put ./ before it"
        return "is not executable; put its interpreter before it, such as python or sh"
    if len(program.split()) > 1:
        return "is not a program; for a shell's syntax, use sh -c '...'"
    return "is not an existing file" if os.sep in program else "is not on your PATH"


async def _check_references(session: Session, submission: Submission) -> None:
    for flag, resource, wanted in (
        ("--queue", LOCAL_QUEUES, submission.queue),
        ("--priority", WORKLOAD_PRIORITY_CLASSES, submission.priority),
    ):
        with contextlib.suppress(Forbidden):
            if wanted and wanted not in (known := list(map(name_of, await session.list(resource)))):
                hint = suggestion(wanted, known) or f"; there are: {some_of(known, _NAMES_LISTED) or 'none'}"
                raise KwotaError(f"{flag}: there is no {resource.kind} {wanted}{hint}")


async def _check_name(session: Session, submission: Submission) -> list[Doc]:
    """Returns the tasks of the array that these join, as when one that has failed is run again."""
    name = submission.name
    earlier = await jobs_called(session, name)
    if earlier and (submission.array is None or name_of(earlier[0]) == name):
        raise _name_taken(name)
    if submission.array:
        taken = set(map(name_of, await session.list(JOBS)))
        if clashes := [task for task in map(name_of, submission.jobs()) if task in taken]:
            raise _name_taken(name if len(clashes) == len(earlier) > 1 else clashes[0])
    return earlier


def _name_taken(name: str) -> KwotaError:
    return KwotaError(f"{name} exists already; choose another --name, or remove it with `kwota cancel {name}`")


async def _usual_queue(session: Session) -> str:
    names = list(map(name_of, await session.list(LOCAL_QUEUES)))
    if DEFAULT_QUEUE in names:
        return DEFAULT_QUEUE
    if not names:
        raise KwotaError(f"namespace {session.namespace} has no LocalQueue to submit to")
    if len(names) > 1:
        raise KwotaError(f"--queue is needed: one of {some_of(names, _NAMES_LISTED)}")
    return names[0]


async def verdict(session: Session, job: Doc) -> tuple[bool, Workload | None]:
    """Whether it is past waiting, once the controller has looked at it or has had time to."""
    watch, uid = JobWatch(session, [job]), uid_of(job)
    with contextlib.suppress(TimeoutError):
        async with watch.following(), asyncio.timeout(_VERDICT_SECONDS):
            while watch.progress[uid].state is JobState.WAITING and not _must_wait(watch.workloads.get(uid)):
                await watch.news()
    return watch.progress[uid].state is not JobState.WAITING, watch.workloads.get(uid)


def _must_wait(workload: Workload | None) -> bool:
    if workload is None or (reserved := workload.condition(QUOTA_RESERVED)) is None:
        return False
    return not reserved.holds or bool(workload.status.admission_checks)


async def _news_of(session: Session, job: Doc) -> list[str]:
    """It is explained only once it exists and waits: that reads the whole cluster, and would delay every start."""
    name = name_of(job)
    try:
        has_started, workload = await verdict(session, job)
        if has_started and (workload is None or workload.spec.active):
            return [f"{name} has started."]
        from kwota.cli.everyday.waiting import why_it_waits

        return await why_it_waits(session, job, workload)
    except ApiError as error:
        return [f"{name} is submitted, but its state is unknown: {error}"]


def _in_namespace(job: Doc, namespace: str) -> Doc:
    return job | {"metadata": job["metadata"] | {"namespace": namespace}} if namespace else job


def _print(submission: Submission, jobs: list[Doc], form: Format | None) -> None:
    if form is None:
        print(submission.name, flush=True)
    elif submission.array:
        print_objects(jobs, form)
    else:
        print_change(jobs[0], "created", form, DryRunMode.NONE)
