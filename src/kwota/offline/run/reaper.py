"""Kills what pods leave behind. Run as a program, it outlives a killed `kwota run` to do so.

A container is a process group. Launchers such as torchrun move their workers out of it, so every process also
inherits a mark in its environment, by which it is found.
"""

import os
import signal
import sys
from contextlib import suppress

import psutil

MARK = "KWOTA_CONTAINER"


def signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def kill_marked(prefix: str) -> None:
    """Kill every process whose mark starts with `prefix`, and whatever they fork meanwhile."""
    killed: set[psutil.Process] = set()
    while found := {process for process in psutil.process_iter() if _is_marked(process, prefix)} - killed:
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        killed |= found


def _is_marked(process: psutil.Process, prefix: str) -> bool:
    try:
        return process.environ().get(MARK, "").startswith(prefix)
    except (psutil.Error, OSError):
        return False


def _stand_by(prefix: str) -> None:
    """Follow the groups that start (`123`) and end (`-123`) until the pipe closes, however its writer died."""
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            groups.add(number)
        else:
            groups.discard(-number)
    for group in groups:
        signal_group(group, signal.SIGKILL)
    kill_marked(prefix)


if __name__ == "__main__":
    _stand_by(sys.argv[1])
