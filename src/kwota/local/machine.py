"""This machine as Kubernetes objects: its Node, and the queue that it gets if nobody says otherwise."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence

import psutil

from kwota.api.annotations import BACKFILL
from kwota.api.meta import KUEUE_VERSION
from kwota.api.quantity import Amounts, ResourceList, amount_of, format_amounts
from kwota.api.queues import ClusterQueue, Cohort, ResourceFlavor
from kwota.api.topology import HOSTNAME
from kwota.api.unstructured import Doc
from kwota.jobs.submission import DEFAULT_QUEUE
from kwota.local.home import NODE
from kwota.offline.run import gpus

MOST_PODS = 250  # each has a keeper, of some tens of MiB
PRIORITIES = {"low": -100, "high": 100}


def resources(devices: Sequence[str]) -> Amounts:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = psutil.virtual_memory().total >> 28 << 28  # it differs by a few pages from one boot to the next
    return {"cpu": cpus * 1000, "memory": memory, gpus.RESOURCE: len(devices)}


def total_quota(owners: Iterable[ClusterQueue | Cohort]) -> Counter[str]:
    total: Counter[str] = Counter()
    for group in (group for owner in owners for group in owner.spec.resource_groups):
        for quota in (quota for flavor in group.flavors for quota in flavor.resources):
            total[quota.name] += amount_of(quota.name, quota.nominal_quota)
    return total


def allocatable(devices: Sequence[str], owners: Iterable[ClusterQueue | Cohort]) -> ResourceList:
    """No pod is held to its requests here, so quota may promise more than there is, but for GPUs."""
    room = total_quota(owners) | Counter(resources(devices))
    return format_amounts({**room, gpus.RESOURCE: len(devices), "pods": MOST_PODS})


def node_labels(flavors: Iterable[ResourceFlavor]) -> dict[str, str]:
    """It stands in for the nodes of every flavor. Of two values for one label, the first flavor's wins."""
    last_first = sorted(flavors, key=lambda flavor: flavor.key, reverse=True)
    return {HOSTNAME: NODE} | {key: value for each in last_first for key, value in each.spec.node_labels.items()}


def flavors_with_no_node(flavors: Sequence[ResourceFlavor]) -> list[str]:
    """Those that want another value for one of its labels."""
    labels = node_labels(flavors)
    return sorted(each.key for each in flavors if not each.spec.node_labels.items() <= labels.items())


def ours(kind: str, name: str, **parts: object) -> Doc:
    return {"apiVersion": KUEUE_VERSION, "kind": kind, "metadata": {"name": name}, **parts}


def team(name: str, quota: ResourceList, **spec: object) -> list[Doc]:
    """A ClusterQueue of the flavor `default`, and a LocalQueue of the same name."""
    limits = [{"name": resource, "nominalQuota": amount} for resource, amount in quota.items()]
    group = {"coveredResources": list(quota), "flavors": [{"name": "default", "resources": limits}]}
    queue = ours("ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": [group], **spec})
    queue["metadata"]["annotations"] = {BACKFILL: "true"}  # or small jobs could starve a large one
    return [ours("ResourceFlavor", "default"), queue, ours("LocalQueue", name, spec={"clusterQueue": name})]


def default_queue(quota: ResourceList) -> list[Doc]:
    """Priority orders the line, and preempts nobody."""
    priorities = [ours("WorkloadPriorityClass", name, value=value) for name, value in PRIORITIES.items()]
    return [*team(DEFAULT_QUEUE, quota), *priorities]
