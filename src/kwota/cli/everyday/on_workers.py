"""Finds a dispatched Job's copy with the user's own kubeconfig. The manager's credentials are never read."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from kwota.api import keys
from kwota.api.unstructured import Doc, annotations_of, labels_of, metadata_of
from kwota.api.workload import Workload
from kwota.cli.everyday.progress import name_of
from kwota.cli.kueuectl.session import Session
from kwota.errors import KwotaError
from kwota.jobs.framework.job import named_by
from kwota.kube.client import Client
from kwota.kube.credentials import load_credentials
from kwota.kube.errors import ApiError, Forbidden, NotFound
from kwota.kube.resources import JOBS

_REQUEST_SECONDS = 15


class WorkerContexts:
    """It looks in the contexts that the user has `named`, or without any in the one that bears the worker's name."""

    def __init__(
        self, kubeconfig: Path | None, named: Sequence[str], namespace: str, stack: contextlib.AsyncExitStack
    ) -> None:
        self._kubeconfig, self._named, self._namespace, self._stack = kubeconfig, named, namespace, stack
        self._sessions: dict[str, Session] = {}

    async def copy_of(self, job: Doc, workload: Workload, worker: str) -> tuple[Session, Doc] | None:
        """None if no such context shows it. Raises KwotaError, with what to run instead, if one cannot be used."""
        for context in self._named or [worker]:
            try:
                session = await self._session(context)
                if _is_copy(copy := await session.get(JOBS, name_of(job)), job, workload):
                    return session, copy
            except NotFound:
                continue
            except KwotaError as error:
                if isinstance(error, ApiError) and not isinstance(error, Forbidden):  # it may pass
                    raise ApiError(f"{name_of(job)} runs on worker {worker}, but: {error}", error.status) from None
                raise KwotaError(f"{what_to_run(job, worker)}. Context {context} was tried: {error}") from None
        return None

    async def _session(self, context: str) -> Session:
        if context not in self._sessions:
            client = Client(load_credentials(self._kubeconfig, context), timeout=_REQUEST_SECONDS)
            self._sessions[context] = Session(await self._stack.enter_async_context(client), self._namespace)
        return self._sessions[context]


def what_to_run(job: Doc, worker: str) -> str:
    name, namespace = name_of(job), job["metadata"]["namespace"]
    return (
        f"{name} runs on worker {worker}. With your own context for that cluster, run: "
        f"kwota logs {name} -n {namespace} --worker-context CONTEXT, or: "
        f"kubectl --context CONTEXT logs job/{name} -n {namespace} --all-containers"
    )


def _is_copy(found: Doc, job: Doc, workload: Workload) -> bool:
    """Not another Job of its name. Kueue does not note the original's UID, but a Workload's name depends on that."""
    if keys.ORIGIN not in labels_of(found):
        return False
    if uid := annotations_of(found).get(keys.ORIGIN_UID):
        return bool(uid == job["metadata"]["uid"])
    return named_by(metadata_of(found), keys.PREBUILT_WORKLOAD) == workload.metadata.name
