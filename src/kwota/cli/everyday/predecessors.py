"""Checks the names of `kwota submit --after` and `--after-any`, so that a slip does not cost an hour of waiting."""

from collections.abc import Mapping
from contextlib import suppress

from kwota.api import keys
from kwota.api.job_names import JobName, check_names, names_in, spellings
from kwota.api.names import suggestion
from kwota.api.unstructured import Doc, dig, labels_of
from kwota.cli.everyday.progress import jobs_called, name_of
from kwota.cli.kueuectl.session import Session
from kwota.errors import KwotaError
from kwota.jobs.dependencies.rules import KNOWN_KINDS, kind_problem
from kwota.jobs.kinds.batch import JOB
from kwota.kube.errors import Forbidden, NotFound
from kwota.kube.resources import JOBS, PODS, WORKLOADS, Resource

_OTHER_KINDS = [
    *dict.fromkeys(Resource.of(each) for each in KNOWN_KINDS.values() if each is not JOB),
    WORKLOADS,
]


async def with_arrays_spelt_out(session: Session, annotations: Mapping[str, str]) -> dict[str, str]:
    """An array stands for all of its tasks. Raises KwotaError for a name that no job has."""
    spelt: dict[str, str] = {}
    for key, text in annotations.items():
        flag = f"--{key.removeprefix('kwota/')}"
        spelt[key] = ",".join([each for name in names_in(text) for each in await _jobs_meant(session, name, flag)])
        try:
            check_names(spelt, key)
        except ValueError as error:
            raise KwotaError(f"{flag}: {error}, and each task of an array counts") from None
    return spelt


async def _jobs_meant(session: Session, name: JobName, flag: str) -> list[str]:
    if problem := kind_problem(name.kind):
        raise KwotaError(f"{flag}: {problem}")
    if name.kind in ("", *spellings(JOB.kind)) and (
        jobs := list(filter(_stays, await jobs_called(session, name.name)))
    ):
        return [str(JobName(name.kind, name_of(job))) for job in jobs]
    for resource in _OTHER_KINDS:
        with suppress(NotFound, Forbidden):
            if name.kind in ("", *spellings(resource.kind)) and _can_be_awaited(await session.get(resource, name.name)):
                return [str(name)]
    hint = suggestion(name.name, map(name_of, filter(_stays, await session.list(JOBS))))
    raise KwotaError(f"{flag}: there is no job or array {name} in namespace {session.namespace}{hint}")


def _can_be_awaited(job: Doc) -> bool:
    """The controller sees no pod that is not queued."""
    return _stays(job) and (job["kind"] != PODS.kind or keys.MANAGED in labels_of(job))


def _stays(job: Doc) -> bool:
    return not dig(job, "metadata", "deletionTimestamp")
