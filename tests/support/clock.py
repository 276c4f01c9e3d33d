"""For tests that go by the real clock, and must begin and end in one period."""

import time


def month_of(moment):
    return time.gmtime(moment).tm_mon


def stay_within(period_of, seconds):
    """Waits for the next period if this one has fewer seconds left."""
    while period_of(time.time()) != period_of(time.time() + seconds):
        time.sleep(0.5)
