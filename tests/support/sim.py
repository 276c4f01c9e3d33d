"""A store and a clock around the engine. Every call settles it, checks its books and returns what it decided."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.reports import JobFinished, JobStopped, PodsReadiness
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PREEMPTED, QUOTA_RESERVED, Workload
from kwota.engine.core import Engine
from kwota.engine.messages import Deactivate, Deleted, Expire, Observed, Save, Saved
from tests.support import objects
from tests.support.recount import check_books

START = datetime(2026, 1, 1, tzinfo=UTC)
MOST_STEPS = 500


def minutes(count):
    return timedelta(minutes=count)


def describe(before, after):
    name = after.metadata.name
    if after.holds(FINISHED):
        return
    if after.holds(EVICTED) and not before.holds(EVICTED):
        cause = after.condition(PREEMPTED if after.holds(PREEMPTED) else EVICTED)
        yield f"evict {name}: {cause.reason}"
    if before.status.admission and not after.status.admission:
        yield f"release {name}"
    if after.holds(ADMITTED) and not before.holds(ADMITTED):
        yield f"admit {name}"
    elif after.status.admission and not before.status.admission:
        yield f"reserve {name}"


class Sim:
    def __init__(self, *, prompt=False, **config):
        """With `prompt`, evicted jobs stop at once."""
        self.config = Configuration(**{"wait_for_pods_ready": None, **config})
        self.engine = Engine(self.config)
        self.prompt, self.now, self.store = prompt, START, {}
        self.apply(objects.flavor("default"))

    def __getitem__(self, name):
        return self.store["Workload", name if "/" in name else f"default/{name}"]

    def workloads(self):
        return [obj for obj in self.store.values() if isinstance(obj, Workload)]

    def running(self):
        return {w.metadata.name for w in self.workloads() if w.holds(ADMITTED) and not w.holds(FINISHED)}

    def reason(self, name):
        return self[name].condition(QUOTA_RESERVED).message

    def flavors(self, name):
        return self[name].status.admission.pod_set_assignments[0].flavors

    def apply(self, *objs):
        self.store.update(((obj.kind, obj.key), obj) for obj in objs)
        return self.settle(*map(Observed, objs))

    def delete(self, kind, key):
        return self.settle(Deleted(self.store.pop((kind, key))))

    def queue(self, name, quota=None, cohort="", *, within="Never", reclaim="Never", spec=None, **resources):
        spec = {"preemption": {"withinClusterQueue": within, "reclaimWithinCohort": reclaim}, **(spec or {})}
        made = objects.cluster_queue(name, quota or {"default": resources}, cohort, **spec)
        return self.apply(made, objects.local_queue(name))

    def make(self, name, queue, priority=0, pods=1, min_pods=None, pod=None, spec=None, **requests):
        self.now += timedelta(seconds=1)
        pod_sets = [objects.pod_set(requests, pods, pod, minCount=min_pods)]
        return objects.workload(name, queue, self.now, pod_sets, priority, **(spec or {}))

    def submit(self, *args, **kwargs):
        return self.apply(self.make(*args, **kwargs))

    def edit(self, name, part, **fields):
        return self.apply(replace(self[name], **{part: replace(getattr(self[name], part), **fields)}))

    def finish(self, *names):
        self.now += timedelta(seconds=1)
        return self.settle(*map(self.ending, names))

    def ending(self, name):
        return JobFinished(self[name].key, "Succeeded", "")

    def store_statuses(self):
        for (kind, key), obj in self.store.items():
            if status := self.engine.status_of(kind, key):
                self.store[kind, key] = replace(obj, status=status)

    def stopped(self, *names):
        return self.settle(*(JobStopped(self[name].key) for name in names))

    def ready(self, name, ready=True):
        return self.settle(PodsReadiness(self[name].key, ready))

    def advance(self, seconds):
        end, told = self.now + timedelta(seconds=seconds), []
        while self.engine.wake_at and self.engine.wake_at <= end:
            self.now = max(self.now, self.engine.wake_at)
            told += self.settle()
        self.now = end
        return told + self.settle()

    def restart(self):
        self.engine = Engine(self.config)
        return self.settle(*map(Observed, self.store.values()))

    def settle(self, *events):
        told = []
        for _ in range(MOST_STEPS):
            decisions, events = self.engine.step(self.now, events), []
            check_books(self.engine)
            for decision in decisions:
                events += self.carry_out(decision, told)
            if not events:
                return told
        raise AssertionError(f"no rest: {told[-12:]}")

    def carry_out(self, decision, told):
        if isinstance(decision, Save):
            saved = decision.workload
            told += describe(self[saved.key], saved)
            self.store["Workload", saved.key] = saved
            leaving = saved.holds(EVICTED) and saved.status.admission and not saved.holds(FINISHED)
            return [Saved(saved), JobStopped(saved.key)] if leaving and self.prompt else [Saved(saved)]
        if isinstance(decision, Deactivate):
            stored = self[decision.workload.key]
            self.store["Workload", stored.key] = stored = replace(stored, spec=replace(stored.spec, active=False))
            return [Observed(stored)]
        if isinstance(decision, Expire):
            told.append(f"delete {'the job of ' * decision.job}{decision.workload.metadata.name}")
            return [Deleted(self.store.pop(("Workload", decision.workload.key)))]
        return []
