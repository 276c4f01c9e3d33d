"""Runs one pod, as a process of its own that outlives the agent and `kwota down`, and records how the pod ends."""

import os
import signal
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from kwota.local.log_files import MOST_BYTES_OF_A_LOG
from kwota.local.pod_folder import GpusTaken, Order, PodFolder, PodProgress, StopOrder
from kwota.offline.run.gpus import ORDER_VARIABLE, Gpus
from kwota.offline.run.pod import LocalPod
from kwota.offline.run.processes import Supervisor

_SHORTEST_POLL, _LONGEST_POLL = 0.01, 0.2
# All that a pod inherits from whoever ran `kwota up`.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", ORDER_VARIABLE)


class Keeper:
    def __init__(self, folder: PodFolder, order: Order) -> None:
        self._folder, self._order = folder, order
        self._is_signalled = False
        self._began, self._origin = datetime.now(UTC), time.monotonic()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):  # as when the machine shuts down
            signal.signal(number, self._signalled)
        gpus = Gpus(self._order.gpus)
        while not self._stop():
            if (devices := gpus.take(self._order.gpu_count)) is None:
                if not self._folder.read(GpusTaken):
                    self._record(GpusTaken())
            elif self._record(progress := PodProgress(started=datetime.now(UTC))):
                with Supervisor(self._order.meta.uid, MOST_BYTES_OF_A_LOG) as supervisor:
                    ending = self._run_pod(supervisor, devices, progress)
                gpus.give_back(devices)
                while not self._record(ending) and not self._stop():  # with no record, it would be run again
                    time.sleep(_LONGEST_POLL)
                return
            else:
                gpus.give_back(devices)
            time.sleep(_LONGEST_POLL)

    def _record(self, news: PodProgress | GpusTaken) -> bool:
        """False on a full disk, say, which must cost no job."""
        try:
            self._folder.write(news)
        except OSError:
            return False
        return True

    def _run_pod(self, supervisor: Supervisor, devices: list[str], progress: PodProgress) -> PodProgress:
        order = self._order
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        pod = LocalPod(supervisor, order.commands, order.meta, {}, devices, Path(order.logs), inherited)
        pause, stopped_at, was_running = _SHORTEST_POLL, None, False
        while not pod.poll(now := self._now()):
            if pod.ready and not progress.is_ready and self._record(ready := replace(progress, is_ready=True)):
                progress = ready
            if stop := self._stop():
                if stopped_at is None:
                    stopped_at, was_running, pause = now, not pod.is_ending, _SHORTEST_POLL
                overdue = stop.grace_seconds is not None and now >= stopped_at + timedelta(seconds=stop.grace_seconds)
                pod.terminate(now, grace=not overdue)
            time.sleep(pause := min(pause * 1.1, _LONGEST_POLL))
        # At a shutdown its processes get the signal when we do, and may be gone before we have passed it on.
        stop = self._stop()
        disrupted = bool(stop and stop.is_disruption and (was_running or pod.failure))
        ended = datetime.now(UTC)
        return replace(progress, ended=ended, failure=pod.failure, is_disrupted=disrupted, exit_codes=pod.exit_codes)

    def _now(self) -> datetime:
        """On the monotonic clock, so that setting the date ends no pod."""
        return self._began + timedelta(seconds=time.monotonic() - self._origin)

    def _stop(self) -> StopOrder | None:
        return self._folder.read(StopOrder) or (StopOrder(is_disruption=True) if self._is_signalled else None)

    def _signalled(self, *_: object) -> None:
        self._is_signalled = True


def main(folder: PodFolder) -> None:
    """It inherits the lock on the folder."""
    if order := folder.read(Order):
        Keeper(folder, order).run()


if __name__ == "__main__":
    main(PodFolder(Path(sys.argv[1])))
