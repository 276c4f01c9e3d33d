"""A cause in one line, for a list, and whether the job will ever start by itself."""

from typing import NamedTuple

from kwota.api.status import Phase, phase_of
from kwota.api.stored_messages import is_shut_out, waiting_message
from kwota.api.workload import Workload
from kwota.engine.blockers import MISTAKES, STOPS
from kwota.explain.answers import Cause
from kwota.explain.phrases import sentence
from kwota.explain.shortfalls import NEVER_FITS
from kwota.explain.workers import NO_WORKER_CAN

REPORTED, HIDDEN = "Reported", "Hidden"

_STUCK = frozenset((*MISTAKES, *STOPS, *NEVER_FITS, NO_WORKER_CAN))


class Brief(NamedTuple):
    """A stuck job waits for somebody to change it or its queue. `is_stuck` is None if that is hidden from the user."""

    code: str
    summary: str
    is_stuck: bool | None


def waits(workload: Workload) -> bool:
    """For quota or for admission checks."""
    return phase_of(workload) in (Phase.PENDING, Phase.QUOTA_RESERVED)


def brief_of(cause: Cause, stored: Workload) -> Brief:
    if cause.code not in (REPORTED, HIDDEN):
        return Brief(cause.code, cause.summary, cause.code in _STUCK)
    return Brief(cause.code, cause.summary, True if is_shut_out(stored) else None)


def stored_brief(stored: Workload) -> Brief:
    """From the Workload alone."""
    if not waiting_message(stored):
        return Brief(HIDDEN, "The controller has given no reason.", None)
    return brief_of(Cause(REPORTED, controllers_words(stored)), stored)


def controllers_words(stored: Workload) -> str:
    return sentence(f"The controller says: {waiting_message(stored)}")
