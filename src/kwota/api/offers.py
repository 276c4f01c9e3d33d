"""What a worker leaves on an offer whose job has ended, so that its manager can tell how even without the copy."""

from typing import NamedTuple

import msgspec

from kwota.api.annotations import ENDED_COPIES
from kwota.api.workload import FINISHED, Workload


class EndedCopy(NamedTuple):
    """`uid` is the copy's own."""

    uid: str
    succeeded: bool


EndedCopies = dict[str, EndedCopy]  # by the UID of the original


def is_done(offer: Workload) -> bool:
    """Its job has come to an end by itself."""
    finished = offer.condition(FINISHED)
    return finished is not None and finished.holds and finished.reason in ("Succeeded", "Failed")


def ended_copies(offer: Workload) -> EndedCopies:
    """Empty until it is done, and on a Kueue worker."""
    try:
        return msgspec.json.decode(offer.metadata.annotations.get(ENDED_COPIES, "{}"), type=EndedCopies)
    except msgspec.DecodeError:
        return {}
