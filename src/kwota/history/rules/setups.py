"""The administrator's objects over time, and the quota that follows from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import msgspec

from kwota.api.meta import ObjectMeta
from kwota.api.quantity import amount_of
from kwota.api.queue_policy import QueuePolicy, QueuePolicySpec
from kwota.api.queues import (
    ClusterQueue,
    ClusterQueueSpec,
    Cohort,
    CohortSpec,
    LocalQueue,
    LocalQueueSpec,
    ResourceGroup,
)
from kwota.api.windows import groups_at, windows_of
from kwota.history.rules.lives import as_name

SetupObject = ClusterQueue | Cohort | LocalQueue | QueuePolicy
SETUP_KINDS: tuple[type[SetupObject], ...] = (ClusterQueue, Cohort, LocalQueue, QueuePolicy)


class Version(NamedTuple):
    """What one object said for a time. `spec` is JSON."""

    kind: str
    key: str
    start: int
    end: int
    spec: str


class Quota(NamedTuple):
    """The nominal quota of a ClusterQueue for a time, by flavor and resource. A cohort's own has no queue."""

    cluster_queue: str
    cohort: str
    start: int
    end: int
    nominal: dict[tuple[str, str], int]

    def group(self, by: str, flavor: str) -> str | None:
        """Whose it is in a sum by queue, cohort or flavor. Users and namespaces own none."""
        return {"queue": self.cluster_queue or None, "cohort": self.cohort, "flavor": flavor}.get(by)


def kept_spec(obj: SetupObject) -> str:
    """Only what bears on totals, so that other edits make no version. Raises ValueError for a bad quantity."""
    spec: object
    if isinstance(obj, LocalQueue):
        spec = LocalQueueSpec(cluster_queue=obj.spec.cluster_queue)
    elif isinstance(obj, QueuePolicy):
        spec = QueuePolicySpec(windows=obj.spec.windows)
    else:
        _nominal(obj.spec.resource_groups)
        cohort = obj.spec.cohort_name if isinstance(obj, ClusterQueue) else ""
        spec = ClusterQueueSpec(resource_groups=obj.spec.resource_groups, cohort_name=cohort)
    return msgspec.json.encode(spec).decode()


class Setups:
    """Answers for the time that `versions` cover."""

    def __init__(self, versions: Iterable[Version]) -> None:
        self._versions: dict[str, dict[str, list[Version]]] = defaultdict(dict)
        self._targets: dict[str, list[tuple[int, str]]] = {}
        for version in sorted(versions, key=lambda version: (version.start, version.end)):
            self._versions[version.kind].setdefault(version.key, []).append(version)
        for key, of_one in self._versions[LocalQueue.kind].items():
            specs = ((each.start, msgspec.json.decode(each.spec, type=LocalQueueSpec)) for each in of_one)
            self._targets[key] = [(start, spec.cluster_queue) for start, spec in specs]

    def cluster_queue_of(self, namespace: str, local_queue: str, moment: int) -> str:
        """The one that the LocalQueue last led to. Empty if there had been no such LocalQueue."""
        targets = self._targets.get(f"{namespace}/{local_queue}", ())
        return next((name for start, name in reversed(targets) if start <= moment), "")

    def cluster_queues_of(
        self, namespace: str, local_queue: str, start: int, end: int
    ) -> Iterator[tuple[str, int, int]]:
        """The interval, split where the LocalQueue was created or came to lead elsewhere."""
        queue = ""
        for since, target in self._targets.get(f"{namespace}/{local_queue}", ()):
            if since >= end:
                break
            if since > start:
                yield queue, start, since
            queue, start = target, max(start, since)
        yield queue, start, end

    def local_queues_of(self, cluster_queue: str) -> list[tuple[str, str]]:
        """Namespaces and names, as they last were."""
        keys = (key.partition("/") for key, targets in self._targets.items() if targets[-1][1] == cluster_queue)
        return [(namespace, name) for namespace, _, name in keys]

    def quotas(self, since: int, until: int) -> Iterator[Quota]:
        """Those of one ClusterQueue come in the order of time."""
        for version in self._within(Cohort.kind, since, until):
            groups = msgspec.json.decode(version.spec, type=CohortSpec).resource_groups
            yield Quota("", version.key, version.start, version.end, _nominal(groups))
        for version in self._within(ClusterQueue.kind, since, until):
            yield from self._with_windows(version)

    def _within(self, kind: str, since: int, until: int, key: str = "") -> Iterator[Version]:
        by_key = self._versions[kind]
        for versions in [by_key.get(key, [])] if key else by_key.values():
            for each in versions:
                if max(since, each.start) < min(until, each.end):
                    yield each._replace(start=max(since, each.start), end=min(until, each.end))

    def _with_windows(self, version: Version) -> Iterator[Quota]:
        meta = ObjectMeta(name=version.key)
        queue = ClusterQueue(metadata=meta, spec=msgspec.json.decode(version.spec, type=ClusterQueueSpec))
        open_times = []
        for each in self._within(QueuePolicy.kind, version.start, version.end, version.key):
            policy = QueuePolicy(metadata=meta, spec=msgspec.json.decode(each.spec, type=QueuePolicySpec))
            for window in windows_of(queue, policy):
                start, end = max(each.start, ceil(window.from_.timestamp())), ceil(window.until.timestamp())
                if start < min(end, each.end):
                    open_times.append((start, min(end, each.end), window))
        edges = {version.start, version.end, *(edge for start, end, _ in open_times for edge in (start, end))}
        for start, end in pairwise(sorted(edges)):
            windows = [window for opens, closes, window in open_times if opens <= start < closes]
            groups = groups_at(queue.spec.resource_groups, windows, datetime.fromtimestamp(start, UTC))
            yield Quota(version.key, queue.spec.cohort_name, start, end, _nominal(groups))


def _nominal(groups: Iterable[ResourceGroup]) -> dict[tuple[str, str], int]:
    return {
        (flavor.name, as_name(quota.name)): amount_of(quota.name, quota.nominal_quota)
        for group in groups
        for flavor in group.flavors
        for quota in flavor.resources
    }
