"""Starting and stopping the daemon, and the jobs that it leaves running."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from kwota.errors import KwotaError
from kwota.local.components import free_port, python_module
from kwota.local.files import lock
from kwota.local.home import Home, LocalSettings
from kwota.local.pod_folder import Order, PodFolder, StopOrder, pod_folders
from kwota.local.probes import PROBE_NAMESPACE
from kwota.local.secrets import Secrets

_POLL_SECONDS = 0.05
_STOPPING_SECONDS = 60


def start(home: Home, settings: LocalSettings, programs: Path) -> subprocess.Popen[bytes]:
    """The caller holds the command lock, and has found the queue down."""
    settings.port = free_port(preferred=settings.port)
    home.remember(settings)
    Secrets(home).prepare(settings)
    home.ready_mark.unlink(missing_ok=True)
    with lock(home.daemon_lock) as held, home.log_of("daemon").open("ab") as output:
        held.truncate(0)
        return subprocess.Popen(
            python_module("kwota.local.daemon", home.folder, programs, held.fileno()),
            cwd=home.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[held.fileno()],
            start_new_session=True,
        )


def wait_until_ready(home: Home) -> None:
    """The daemon gives up by itself, and its last words say why."""
    while not home.ready_mark.exists():
        if not home.is_up:
            last_words = home.log_of("daemon").read_text(errors="replace").strip().rpartition("\n")[2]
            raise KwotaError(f"the queue did not start: {last_words}")
        time.sleep(_POLL_SECONDS)


def stop(home: Home) -> None:
    deadline, has_asked = time.monotonic() + _STOPPING_SECONDS, False
    while home.is_up:
        is_overdue = time.monotonic() > deadline
        daemon, _, host = home.daemon_lock.read_text().partition(" ")
        if host and host != socket.gethostname():  # the home folder may be shared
            raise KwotaError(f"the queue runs on {host}, so stop it there; its process is {daemon}")
        if host and (is_overdue or not has_asked):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(daemon), signal.SIGKILL if is_overdue else signal.SIGTERM)
            has_asked = True
        time.sleep(_POLL_SECONDS)


def running_jobs(home: Home) -> list[str]:
    orders = (folder.read(Order) for folder in _kept(home))
    pods = (order.meta for order in orders if order and order.meta.namespace != PROBE_NAMESPACE)
    return sorted({(pod.controller or pod).name for pod in pods})


def stop_jobs(home: Home) -> None:
    """With the daemon down. Each pod gets its grace period."""
    for folder in (folders := _kept(home)):
        if folder.read(StopOrder) is None:
            folder.write(StopOrder(is_disruption=True))
    while any(folder.has_keeper for folder in folders):
        time.sleep(_POLL_SECONDS)
    for folder in pod_folders(home.pods):
        folder.kill_orphans()


def _kept(home: Home) -> list[PodFolder]:
    return [folder for folder in pod_folders(home.pods) if folder.has_keeper]
