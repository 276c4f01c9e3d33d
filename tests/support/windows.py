"""Windows and time limits, in seconds from the start of a `Sim`."""

from datetime import timedelta

from tests.support.sim import START


def at(seconds):
    return START + timedelta(seconds=seconds)


def window(opens, closes, name="firmware", flavor="default", **quota):
    return {"name": name, "from": at(opens), "until": at(closes), "flavor": flavor, "nominalQuota": quota}


def limit(seconds):
    return {"maximumExecutionTimeSeconds": seconds}


def until(sim, seconds):
    """What is decided up to that time."""
    return sim.advance((at(seconds) - sim.now).total_seconds())
