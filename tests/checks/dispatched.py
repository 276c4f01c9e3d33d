"""A job that a fleet has dispatched, and what tests ask about it."""

from tests.jobs.world import job, metadata
from tests.support.fleet import Fleet

COMPLETE = {"active": None, "succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}
LOST = 15 * 60 + 1


def custom(api_version, kind, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata("train"), "spec": spec}


def worker_of(fleet, name="train"):
    return fleet.manager.workload(name).status.cluster_name


def evictions(fleet, name="train"):
    stats = fleet.manager.workload(name).status.scheduling_stats
    return sum(each.count for each in stats.evictions) if stats else 0


def running(doc=None, **config):
    fleet = Fleet(**config)
    fleet.submit(doc or job("train", cpu=6))
    assert (worker_of(fleet), fleet.holders("train")) == ("west", ["west"])
    return fleet
