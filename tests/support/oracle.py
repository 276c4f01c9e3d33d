"""Quota limits worked out from the objects alone, sharing nothing with the engine's own accounts."""

from collections import Counter

from kwota.api.quantity import amount_of
from kwota.api.queues import ClusterQueue, Cohort
from kwota.api.workload import FINISHED


def charges(workload):
    """What a Workload holds, by (queue, flavor, resource)."""
    admission, held = workload.status.admission, Counter()
    if admission and not workload.holds(FINISHED):
        done = {pods.name: pods.count for pods in workload.status.reclaimable_pods}
        for asked, given in zip(workload.spec.pod_sets, admission.pod_set_assignments, strict=True):
            pods = min(given.count, asked.count - done.get(asked.name, 0))
            for resource, flavor in given.flavors.items():
                total = amount_of(resource, given.resource_usage[resource])
                held[admission.cluster_queue, flavor, resource] += total * pods // max(1, given.count)
    return +held


class Limits:
    def __init__(self, objects):
        self.specs, self.parents = {}, {}
        for obj in objects:
            if isinstance(obj, ClusterQueue | Cohort):
                self.specs[obj.key] = obj.spec
                self.parents[obj.key] = obj.spec.cohort_name if isinstance(obj, ClusterQueue) else obj.spec.parent_name

    def allow(self, held, extra):
        """Whether every queue and cohort that `extra` adds to stays within what it may use."""
        total = held + extra
        for name, flavor, resource in extra:
            while name:
                quota, used, borrow, _ = self._balance(name, flavor, resource, total)
                grows = used > self._balance(name, flavor, resource, held)[1]
                borrow = borrow if self.parents.get(name) else 0
                if grows and borrow is not None and used > quota + borrow:
                    return False
                name = self.parents.get(name)
        return True

    def overdrawn(self, held):
        return not self.allow(Counter(), held)

    def _balance(self, name, flavor, resource, held):
        """Its quota with what its members lend, its usage, its borrowing limit, and what it does not lend."""
        groups = self.specs[name].resource_groups if name in self.specs else ()
        own = [r for g in groups for f in g.flavors for r in f.resources if (f.name, r.name) == (flavor, resource)]
        quota, used = sum(amount_of(resource, r.nominal_quota) for r in own), held[name, flavor, resource]
        for child in (child for child, parent in self.parents.items() if parent == name):
            its_quota, its_use, _, kept = self._balance(child, flavor, resource, held)
            quota, used = quota + its_quota - kept, used + max(0, its_use - kept)
        borrow, lend = (own[0].borrowing_limit, own[0].lending_limit) if own else (None, None)
        kept = 0 if lend is None else max(0, quota - amount_of(resource, lend))
        return quota, used, None if borrow is None else amount_of(resource, borrow), kept
