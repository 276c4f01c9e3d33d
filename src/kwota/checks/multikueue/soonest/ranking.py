"""Which of several workers to ask, given what each is expected to do with a job."""

from collections.abc import Mapping
from datetime import datetime
from enum import IntEnum, auto
from typing import NamedTuple

from kwota.api.status import END_OF_TIME


class Prospect(IntEnum):
    """The best comes first."""

    STARTS = auto()
    UNKNOWN = auto()  # the worker could not be read or played, so it may well have room
    WAITS = auto()  # and no time limit says for how long
    SHUT_OUT = auto()  # it is too large, or its queue is missing or stopped


class StartEstimate(NamedTuple):
    """What one worker would do with one job."""

    prospect: Prospect
    start: datetime = END_OF_TIME
    victims: int = 0
    waiting: int = 0  # there, in the cohort trees that were played


def ranked(estimates: Mapping[str, StartEstimate], sent: Mapping[str, int]) -> list[str]:
    """`sent` counts the manager's Workloads on each worker, so that equals take turns. Other ties keep their order."""
    return sorted(estimates, key=lambda worker: (estimates[worker], sent.get(worker, 0)))
