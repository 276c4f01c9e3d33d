"""The in-memory driver, with builders. Every call settles it, checks its ledger and returns what it decided."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from kwota.api.config import Configuration
from kwota.api.reports import JobFinished, JobStopped, PodsReadiness
from kwota.api.status import Phase, phase_of
from kwota.api.users import USER
from kwota.api.workload import ADMITTED, EVICTED, FINISHED, PREEMPTED, QUOTA_RESERVED
from kwota.engine.messages import Expire, Save
from kwota.offline.memory.driver import InMemoryDriver
from tests.support import objects
from tests.support.recount import check_ledger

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


class StrictDriver(InMemoryDriver):
    """An exception that the engine got over still fails the test."""

    def failed(self, failure):
        raise failure.error


class Sim:
    driver_class = StrictDriver

    def __init__(self, *, prompt=False, **config):
        """With `prompt`, evicted jobs stop at once."""
        self.config = Configuration(**{"wait_for_pods_ready": None, **config})
        self.driver = self.driver_class(self.config, START)
        if prompt:
            self.driver.watch(self.stop_if_evicted)
        self.apply(objects.flavor("default"))

    @property
    def engine(self):
        return self.driver.engine

    @property
    def now(self):
        return self.driver.now

    @now.setter
    def now(self, now):
        self.driver.now = now

    @property
    def store(self):
        """A copy of all that is stored, by kind and key."""
        return self.driver.objects | {("Workload", key): each for key, each in self.driver.workloads.items()}

    def __getitem__(self, name):
        return self.driver.workloads[name if "/" in name else f"default/{name}"]

    def workloads(self):
        return list(self.driver.workloads.values())

    def running(self):
        return {w.metadata.name for w in self.workloads() if w.holds(ADMITTED) and not w.holds(FINISHED)}

    def reason(self, name):
        return self[name].condition(QUOTA_RESERVED).message

    def flavors(self, name):
        return self[name].status.admission.pod_set_assignments[0].flavors

    def apply(self, *objs):
        for obj in objs:
            self.driver.apply(obj)
        return self.settle()

    def delete(self, kind, key):
        self.driver.delete(self.store[kind, key])
        return self.settle()

    def queue(self, name, quota=None, cohort="", *, within="Never", reclaim="Never", spec=None, **resources):
        spec = {"preemption": {"withinClusterQueue": within, "reclaimWithinCohort": reclaim}, **(spec or {})}
        made = objects.cluster_queue(name, quota or {"default": resources}, cohort, **spec)
        return self.apply(made, objects.local_queue(name))

    def policy(self, queue, **spec):
        """The spec is spelt as in a manifest."""
        return self.apply(objects.queue_policy(queue, **spec))

    def make(self, name, queue, priority=0, pods=1, min_pods=None, pod=None, spec=None, user="", **requests):
        self.now += timedelta(seconds=1)
        pod_sets = [objects.pod_set(requests, pods, pod, minCount=min_pods)]
        fields = ({"metadata": {"annotations": {USER: user}}} if user else {}) | (spec or {})
        return objects.workload(name, queue, self.now, pod_sets, priority, **fields)

    def submit(self, *args, **kwargs):
        return self.apply(self.make(*args, **kwargs))

    def edit(self, name, part, **fields):
        return self.apply(replace(self[name], **{part: replace(getattr(self[name], part), **fields)}))

    def answer(self, name, delay=None, **states):
        """As the controllers of its admission checks would."""
        checks = tuple(
            replace(check, state=states[check.name], last_transition_time=self.now, requeue_after_seconds=delay)
            if check.name in states
            else check
            for check in self[name].status.admission_checks
        )
        return self.edit(name, "status", admission_checks=checks)

    def finish(self, *names):
        self.now += timedelta(seconds=1)
        return self.settle(*map(self.ending, names))

    def ending(self, name):
        return JobFinished(self[name].key, "Succeeded", "")

    def store_statuses(self):
        for (kind, key), obj in self.driver.objects.items():
            if status := self.engine.status_of(kind, key):
                self.driver.objects[kind, key] = replace(obj, status=status)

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
        self.driver.restart()
        return self.settle()

    def settle(self, *events):
        told = []
        for event in events:
            self.driver.send(event)
        for _ in range(MOST_STEPS):
            before = dict(self.driver.workloads)
            for decision in self.driver.step():
                if isinstance(decision, Save):
                    told += describe(before[decision.workload.key], decision.workload)
                elif isinstance(decision, Expire):
                    told.append(f"delete {'the job of ' * decision.job}{decision.workload.metadata.name}")
            check_ledger(self.engine)
            if self.driver.is_at_rest:
                return told
        raise AssertionError(f"no rest: {told[-12:]}")

    def stop_if_evicted(self, before, after, urgent):
        if after and phase_of(after) is Phase.STOPPING:
            self.driver.send(JobStopped(after.key))
