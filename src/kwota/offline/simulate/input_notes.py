"""Notes on jobs that would otherwise give a wrong answer without a word."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kwota.api.annotations import Ends
from kwota.api.names import suggestion
from kwota.api.quantity import parse_quantity
from kwota.api.queues import ClusterQueue, LocalQueue
from kwota.api.unstructured import Doc, dig
from kwota.jobs.kind import MALFORMED
from kwota.manifests import Manifest
from kwota.offline.results import JobResult
from kwota.offline.setup import Setup
from kwota.offline.simulate.arrivals import ends_of
from kwota.offline.traces.shapes import is_device
from kwota.offline.wording import counted, some_of

_MOST_QUEUES_NAMED = 5


def guessed_jobs(jobs: Sequence[Manifest]) -> Iterator[str]:
    """Of the manifests. A trace has notes of its own."""
    if keys := [job.key for job in jobs if ends_of(job) is Ends.AT_LIMIT]:
        yield (
            f"Played {counted(len(keys), 'job')} until the time limit is used up, as nothing else says how long "
            f"they run: {some_of(keys)}. That is the most that they can need"
        )
    if keys := [job.key for job in jobs if _has_fraction(job.body)]:
        yield (
            f"Rounded up a fraction of a device for {counted(len(keys), 'job')}, which a cluster would refuse: "
            f"{some_of(keys)}. To share devices, count smaller units in both quota and requests"
        )


def _has_fraction(doc: Doc) -> bool:
    templates = [each["template"] for each in doc["spec"].get("podSets", [doc["spec"]])]
    containers = (each for template in templates for each in dig(template, "spec", "containers", default=()))
    lists = (dig(each, "resources", side, default={}) for each in containers for side in ("requests", "limits"))
    try:
        return any(is_device(name) and parse_quantity(size) % 1 for amounts in lists for name, size in amounts.items())
    except MALFORMED:  # a Workload's template is not checked until it is played
        return False


def unrouted_jobs(setup: Setup, results: Sequence[JobResult]) -> Iterator[str]:
    """They never start, and no ClusterQueue's figures show it."""
    cluster_queues = {each.key for each in setup.of_type(ClusterQueue)}
    lost = Counter(
        (job.namespace, job.queue, job.cluster_queue)
        for job in results
        if job.queue and job.cluster_queue not in cluster_queues
    )
    known = [each.metadata for each in setup.of_type(LocalQueue)]
    for (namespace, queue, cluster_queue), count in lost.most_common(_MOST_QUEUES_NAMED):
        if cluster_queue:
            cause = f"there is no ClusterQueue {cluster_queue}{suggestion(cluster_queue, cluster_queues)}"
        elif homes := [each.namespace for each in known if each.name == queue]:
            cause = f"LocalQueue {queue:.100} is in namespace {some_of(homes)}, and not in {namespace:.100}"
        else:
            cause = f"there is no LocalQueue {queue:.100}{suggestion(queue, (each.name for each in known))}"
        yield f"{counted(count, 'job')} cannot start, and will be in no queue's figures: {cause}"
    if len(lost) > _MOST_QUEUES_NAMED:
        yield f"In all, {counted(lost.total(), 'job')} name {len(lost):,} queues that are missing"
    if lost:
        yield "Add what is missing, or for a trace send all jobs to one --queue, or write queues with `kwota draft`"
