"""Runs each pod that is bound to this machine exactly once, and keeps its status true."""

import asyncio
import contextlib
import os
import shutil
import subprocess
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kwota.api.meta import ObjectMeta, OwnerReference
from kwota.api.names import subdomain_problem
from kwota.api.unstructured import Doc, dig, metadata_of
from kwota.kube.errors import NotFound
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.reconciler import Reconciler
from kwota.kube.resources import PODS
from kwota.local.components import python_module
from kwota.local.files import lock
from kwota.local.home import NODE, Home
from kwota.local.log_files import empty_if_large, new_run, prune
from kwota.local.pod_folder import GpusTaken, Order, PodFolder, PodProgress, StopOrder, pod_folders
from kwota.local.pod_status import status_of
from kwota.offline.run import reaper
from kwota.offline.run.batch import gpus_of
from kwota.offline.run.containers import Commands, obstacles, unused_fields

_POLL_SECONDS = 0.05
_PRUNING_SECONDS = 60
_MOST_LAUNCHES = 3
_ENDED = ("Succeeded", "Failed")
_GRACE_OF_A_REMOVED_POD = 2  # as a kubelet gives one that is deleted by force
_STRATEGIC = "application/strategic-merge-patch+json"


class PodRunner:
    """It remembers nothing that matters: the pods' folders say what has run, and their locks what still does."""

    def __init__(self, home: Home, gpus: list[str], manager: Manager) -> None:
        self._home, self._gpus, self._manager = home, gpus, manager
        self.informer = Informer(manager.client, PODS, Doc, fields=f"spec.nodeName={NODE}")
        self._pods: dict[str, Doc] = {}  # all by UID, which is also the name of a pod's folder
        self._reported: dict[str, PodProgress | GpusTaken | None] = {}  # of each that has a keeper
        self._launches: Counter[str] = Counter()
        self._children: list[subprocess.Popen[bytes]] = []
        self._reconciler = Reconciler("pods", manager.writer, self._reconcile)

    async def run(self) -> None:
        self._manager.tasks.create_task(self.informer.run())
        await self.informer.synced.wait()
        await self.informer.replay_and_subscribe(self._changed)
        for folder in pod_folders(self._home.pods):
            self._reconciler.mark(folder.path.name)
        self._manager.tasks.create_task(self._prune_logs())
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._children = [child for child in self._children if child.poll() is None]
            for uid, reported in self._reported.items():
                if not (folder := self.folder_of(uid)).has_keeper or folder.news != reported:
                    self._reconciler.mark(uid)

    def folder_of(self, uid: str) -> PodFolder:
        return PodFolder(self._home.pods / uid)

    def _changed(self, before: Doc | None, after: Doc | None) -> None:
        uid = dig(after or before, "metadata", "uid")
        if after:
            self._pods[uid] = after
        else:
            del self._pods[uid]
        self._reconciler.mark(uid)

    async def _reconcile(self, uid: str) -> None:
        pod, folder = self._pods.get(uid), self.folder_of(uid)
        if folder.has_keeper:
            await self._follow(uid, pod, folder)
            return
        progress = folder.read(PodProgress)  # which is final now
        self._reported.pop(uid, None)
        if pod is None or dig(pod, "status", "phase") not in _ENDED:
            folder.kill_orphans()
        if pod is None:
            self._launches.pop(uid, None)
            shutil.rmtree(folder.path, ignore_errors=True)
            return
        meta, phase = metadata_of(pod), dig(pod, "status", "phase")
        if phase not in _ENDED:
            if progress is None and phase == "Pending" and not meta.deletion_timestamp:
                if (refusal := self._launch(pod, meta, folder)) is None:
                    return
                progress = PodProgress(started=datetime.now(UTC), ended=datetime.now(UTC), failure=refusal)
            await self._report(pod, progress if progress and progress.ended else _cut_short(progress))
        if meta.deletion_timestamp:
            with contextlib.suppress(NotFound):
                await self._manager.client.delete(PODS.at(_key(meta)), uid=uid, gracePeriodSeconds=0)

    async def _follow(self, uid: str, pod: Doc | None, folder: PodFolder) -> None:
        reported, progress = self._reported.get(uid), folder.news
        self._reported[uid] = progress
        grace = dig(pod, "metadata", "deletionGracePeriodSeconds") if pod else _GRACE_OF_A_REMOVED_POD
        if grace is not None and folder.read(StopOrder) != StopOrder(grace_seconds=grace):
            folder.write(StopOrder(grace_seconds=grace))
        # Its end is told only once the keeper has gone, and with it all that the pod held.
        if pod and progress and progress != reported and not (isinstance(progress, PodProgress) and progress.ended):
            try:
                await self._report(pod, progress)
            except BaseException:
                self._reported[uid] = reported
                raise

    def _launch(self, pod: Doc, meta: ObjectMeta, folder: PodFolder) -> str | None:
        """Returns why it cannot run, if so."""
        commands = msgspec.convert(pod["spec"], Commands)
        if problem := next(obstacles(commands), None):
            return f"spec.{problem}"
        if self._launches[meta.uid] >= _MOST_LAUNCHES:
            return f"its keeper does not start; see {self._home.log_of('keepers')}"
        if unused := unused_fields(pod["spec"]):
            note = f"Of no effect on one machine: {', '.join(unused)}"
            self._manager.recorder.record(PODS, _key(meta), meta.uid, "NoEffect", note, warning=True)
        job = _job_of(meta)
        logs = new_run(self._home.job_logs, meta.namespace, job.name, job.uid)
        folder.path.mkdir(exist_ok=True)
        empty_if_large(errors := self._home.log_of("keepers"))
        with lock(folder.lock) as held, errors.open("ab") as output:
            folder.clear_last_attempt()
            folder.write(Order(meta=meta, commands=commands, gpu_count=gpus_of(pod), gpus=self._gpus, logs=str(logs)))
            # Without our mark and outside our session, it does not end with the agent.
            env = {name: value for name, value in os.environ.items() if name != reaper.MARK}
            argv = python_module("kwota.local.keeper", folder.path)
            keeper = subprocess.Popen(
                argv, env=env, stdout=output, stderr=output, pass_fds=[held.fileno()], start_new_session=True
            )
        self._children.append(keeper)
        self._launches[meta.uid] += 1
        self._reported[meta.uid] = None
        return None

    async def _report(self, pod: Doc, progress: PodProgress | GpusTaken) -> None:
        meta = metadata_of(pod)
        patch = {"metadata": {"uid": meta.uid}, "status": status_of(pod, progress)}
        path = PODS.at(_key(meta), "status")
        self.informer.offer(await self._manager.client.request("PATCH", path, patch, content_type=_STRATEGIC))

    async def _prune_logs(self) -> None:
        while True:
            await asyncio.sleep(_PRUNING_SECONDS)
            orders = (self.folder_of(uid).read(Order) for uid in self._reported)
            in_use = {Path(order.logs) for order in orders if order}
            with contextlib.suppress(FileNotFoundError):
                await asyncio.to_thread(prune, self._home.job_logs, in_use)


def _cut_short(progress: PodProgress | None) -> PodProgress:
    """A pod that has lost its keeper, as in a reboot, or that was deleted before it had one."""
    now = datetime.now(UTC)
    failure = "it was cut short by a reboot or a kill" if progress else "it was stopped before it had started"
    return replace(progress or PodProgress(started=now), ended=now, failure=failure, is_disrupted=True)


def _job_of(pod: ObjectMeta) -> ObjectMeta | OwnerReference:
    """Its name and UID become folders, and nobody has checked those of an owner."""
    owner = pod.controller
    return owner if owner and not (subdomain_problem(owner.name) or subdomain_problem(owner.uid)) else pod


def _key(meta: ObjectMeta) -> str:
    return f"{meta.namespace}/{meta.name}"
