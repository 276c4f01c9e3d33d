"""Work that can be paused, so that a long step need not hold up its driver."""

from collections.abc import Iterator

# It yields between small units of work. Nothing but a query happens in a pause.
Work = Iterator[None]
