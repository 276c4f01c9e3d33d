"""Runs each trial in a process of its own, so that one which is no longer wanted can be ended at once."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from ctypes import c_double
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Generic, NamedTuple, TypeVar

from kwota.errors import KwotaError
from kwota.offline.plan.trials import Pulse

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")

# A fork shares the trace with its parent. Elsewhere than on Linux it is not safe.
_CONTEXT = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
_PATIENCE = 0.1  # seconds between two words on the progress


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker(NamedTuple):
    process: BaseProcess
    pipe: Connection
    share_done: c_double


class Workers(Generic[K, R]):
    """Fills `results` with `work(key, pulse)`. No process outlives its `with` block."""

    def __init__(self, work: Callable[[K, Pulse], R], cores: int) -> None:
        self._work, self._cores = work, cores
        self._running: dict[K, _Worker] = {}
        self.results: dict[K, R] = {}

    def __enter__(self) -> "Workers[K, R]":
        return self

    def __exit__(self, *_: object) -> None:
        self.want(())

    @property
    def done(self) -> float:
        """Counting parts of those that run."""
        return len(self.results) + sum(worker.share_done.value for worker in self._running.values())

    def want(self, keys: Iterable[K]) -> None:
        """Work on the first of these that have no result yet, and on nothing else."""
        wanted: dict[K, None] = {}
        for key in keys:
            if key not in self.results:
                wanted[key] = None
            if len(wanted) == self._cores:
                break
        for key in self._running.keys() - wanted:
            self._end(key)
        for key in wanted:
            if key not in self._running:
                self._start(key)

    def collect(self) -> bool:
        """Wait a moment, and say whether a result has come."""
        ready = wait([worker.pipe for worker in self._running.values()], _PATIENCE)
        for key, worker in list(self._running.items()):
            if worker.pipe in ready:
                try:
                    outcome = worker.pipe.recv()
                except EOFError:
                    outcome = KwotaError("a trial's process died. If memory ran out, allow fewer at once with --cores")
                if isinstance(outcome, Exception):
                    raise outcome
                self.results[key] = outcome
                self._end(key)
        return bool(ready)

    def _start(self, key: K) -> None:
        receiver, sender = _CONTEXT.Pipe(duplex=False)
        share_done = _CONTEXT.RawValue(c_double)
        process = _CONTEXT.Process(target=_serve, args=(self._work, key, sender, share_done), daemon=True)
        # Ctrl-C must find the process on our books. It inherits the mask, and so leaves Ctrl-C to us.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            process.start()
            self._running[key] = _Worker(process, receiver, share_done)
        finally:
            sender.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _end(self, key: K) -> None:
        process, pipe, _ = self._running[key]
        process.kill()
        process.join()
        pipe.close()
        del self._running[key]


def _serve(work: Callable[[K, Pulse], R], key: K, pipe: Connection, share_done: c_double) -> None:
    def pulse(share: float) -> None:
        share_done.value = share

    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        pipe.send(work(key, pulse))
    except (KwotaError, MemoryError) as error:
        pipe.send(error)


def _die_with_parent() -> None:
    """Even if that is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
