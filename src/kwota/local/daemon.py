"""Starts the queue's programs in order, and starts again whichever ends. They end with it, but jobs do not."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import structlog

from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.errors import ApiError
from kwota.kube.logs import configure_logging
from kwota.kube.process import Stopped, run_until_signalled
from kwota.kube.throttle import backoff
from kwota.local import probes
from kwota.local.components import Component, Components
from kwota.local.home import Home
from kwota.local.log_files import MOST_BYTES_OF_A_PROGRAMS_LOG, empty_if_large
from kwota.local.secrets import Secrets
from kwota.local.time_limits import restart_time_limits
from kwota.offline.run.processes import Process, Supervisor

_POLL_SECONDS = 0.1
_STARTING_SECONDS = 180
_STOPPING_SECONDS = 10
_STEADY_SECONDS = 30  # a program that has run for this long is started again at once
_FAILED_STARTS = 3
# Each would change a program's flags, or send its requests on loopback elsewhere.
_HARMFUL_VARIABLES = ("ETCD_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")

log = structlog.get_logger()


class Daemon:
    def __init__(self, home: Home, programs: Path, supervisor: Supervisor) -> None:
        self._home, self._supervisor = home, supervisor
        self._components = Components(home, home.settings(), programs)
        self._running: dict[str, tuple[Component, Process]] = {}
        self._is_ready = False

    async def run(self, stop: asyncio.Event) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._start(tasks))
                await stop.wait()
                raise Stopped
        except* Stopped:
            log.info("stopping")
        finally:
            self._home.ready_mark.unlink(missing_ok=True)
            for component, process in reversed(self._running.values()):
                await _stop(component, process)

    async def _start(self, tasks: asyncio.TaskGroup) -> None:
        each = self._components

        async def start(probe: Callable[[Client], Awaitable[str | None]], *components: Callable[[], Component]) -> None:
            for component in components:
                tasks.create_task(self._keep_running(component))
            await self._until(partial(probe, client))

        async with Client.connect(Secrets(self._home).programs_kubeconfig) as client:
            await start(probes.api_server_answers, each.etcd, each.api_server)
            if self._home.installed_mark.exists():
                # What became of running jobs must be known before the controller judges their time limits.
                await start(probes.a_pod_runs, each.scheduler, each.agent, each.controller_manager)
                await restart_time_limits(client)
                await start(probes.jobs_are_queued, each.controller)
            else:
                # The garbage collector must find Kwota's kinds as it starts, or it misses them for half a minute.
                await start(probes.jobs_are_queued, each.controller, each.scheduler, each.agent)
                await start(probes.a_pod_runs, each.controller_manager)
        if all(map(find_spec, ("alembic", "sqlalchemy"))):  # jobs run without it, so nothing waits for it
            tasks.create_task(self._keep_running(each.server))
        self._home.installed_mark.touch()
        self._is_ready = True
        self._home.ready_mark.touch()
        log.info("ready")

    async def _until(self, probe: Callable[[], Awaitable[str | None]]) -> None:
        deadline = time.monotonic() + _STARTING_SECONDS
        while True:
            try:
                problem = await probe()
            except ApiError as error:
                problem = str(error)
            if problem is None:
                return
            if time.monotonic() > deadline:
                raise KwotaError(f"not ready after {_STARTING_SECONDS} s: {problem}")
            await asyncio.sleep(_POLL_SECONDS)

    async def _keep_running(self, make: Callable[[], Component]) -> None:
        failures = 0
        while True:
            component, began = make(), time.monotonic()
            output = self._home.log_of(component.name)
            process = self._supervisor.start(component.argv, os.environ, str(self._home.folder), output)
            self._running[component.name] = component, process
            while (code := process.poll()) is None:
                await asyncio.sleep(_POLL_SECONDS)
            failures = 1 if time.monotonic() - began > _STEADY_SECONDS else failures + 1
            if failures >= _FAILED_STARTS and not self._is_ready:
                raise KwotaError(f"{component.name} keeps exiting with code {code}; see {output}")
            log.warning("starting it again", program=component.name, exit_code=code)
            empty_if_large(self._home.log_of("daemon"))
            await asyncio.sleep(backoff(failures, longest=5))


async def _stop(component: Component, process: Process) -> None:
    process.send(component.stop_signal)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_STOPPING_SECONDS):
            while process.poll() is None:
                await asyncio.sleep(_POLL_SECONDS / 5)
    process.send(signal.SIGKILL)


def main(home: Home, programs: Path, lock: int) -> None:
    """`lock` is the inherited descriptor of `home.daemon_lock`."""
    os.write(lock, f"{os.getpid()} {socket.gethostname()}".encode())
    configure_logging()
    for name in [name for name in os.environ if name.upper().startswith(_HARMFUL_VARIABLES)]:
        del os.environ[name]
    try:
        with Supervisor(most_log_bytes=MOST_BYTES_OF_A_PROGRAMS_LOG) as supervisor:
            run_until_signalled(Daemon(home, programs, supervisor).run)
    except (KwotaError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
