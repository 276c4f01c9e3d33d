"""What a seed picks for a fleet before anything runs."""

from datetime import timedelta

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.config import (
    Configuration,
    IncrementalDispatcherConfig,
    Integrations,
    MultiKueueSettings,
    RetentionPolicies,
    WaitForPodsReady,
    WorkloadRetention,
)
from kwota.api.queues import WorkloadPriorityClass
from kwota.checks.multikueue.dispatchers import DISPATCHERS
from tests.cluster.fleet.jobs import KINDS
from tests.cluster.setups import PRIORITIES
from tests.support import objects

WORKERS = ("east", "west", "north")
LOST_AFTER = timedelta(seconds=200)
EXTERNAL = "example.com/dispatcher"
_FRAMEWORKS = (
    *("batch/job", "pod", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset"),
    *("jobset.x-k8s.io/jobset", "kubeflow.org/pytorchjob", "ray.io/raycluster"),
)

# The chance that a run has each. A fault shows best in a run that has few others.
FEATURES = {
    "slow pods": 0.6,
    "slow operators": 0.3,
    "slow controllers": 0.3,
    "late writes": 0.3,
    "slow watches": 0.5,
    "slow links": 0.4,
    "lost answers": 0.4,
    "outages": 0.55,
    "restarts": 0.35,
    "workers' own jobs": 0.35,
    "meddling": 0.25,
    "namesakes": 0.25,
    "failures": 0.3,
    "deletions": 0.3,
    "deactivation": 0.3,
    "edits": 0.3,
    "retired workers": 0.15,
    "pods ready": 0.3,
    "time limits": 0.15,
    "no retention": 0.2,
    "no reclaimable pods": 0.1,
    "limits": 0.2,
    "budgets": 0.15,
}


class FleetSetup:
    def __init__(self, pick):
        self.features = [name for name, chance in FEATURES.items() if pick.random() < chance]
        self.kinds = pick.sample(KINDS, pick.choice([1, 1, 2, 3]))
        self.most_jobs = pick.choice([1, 2, 3, 4])
        self.acts = 14 + 2 * self.most_jobs
        self.manager_cpu, self.worker_cpus = pick.choice([4, 6, 12]), [pick.choice([4, 4, 6]) for _ in WORKERS]
        self.dispatcher = pick.choice([keys.ALL_AT_ONCE, *DISPATCHERS, EXTERNAL])
        self.most_cpu, self.most_at_once = (pick.randint(4, 6), pick.randint(1, 2)) if self.has("limits") else (99, 99)
        self.cpu_seconds = pick.choice([90, 360]) if self.has("budgets") else None
        self._when_spent = pick.choice(["Hold", "Evict"])
        settings = MultiKueueSettings(
            worker_lost_timeout=LOST_AFTER,
            dispatcher_name=self.dispatcher,
            incremental_dispatcher_config=IncrementalDispatcherConfig(step_size=pick.choice([1, 2])),
        )
        patience = LOST_AFTER / 2
        self.config = Configuration(
            integrations=Integrations(frameworks=_FRAMEWORKS),
            multi_kueue=settings,
            wait_for_pods_ready=WaitForPodsReady(timeout=patience) if self.has("pods ready") else None,
            feature_gates={"ReclaimablePods": not self.has("no reclaimable pods")},
        )
        retention = WorkloadRetention(after_finished=timedelta(0) if self.has("no retention") else None)
        self.worker_config = replace(self.config, object_retention_policies=RetentionPolicies(workloads=retention))

    def has(self, feature):
        return feature in self.features

    def objects(self, cpu, **spec):
        preemption = {"withinClusterQueue": "LowerPriority"}
        return [
            objects.flavor("green", nodeLabels={"pool": "green"}),
            objects.cluster_queue("q", {"green": {"cpu": cpu}}, preemption=preemption, **spec),
            objects.local_queue("q"),
            *(objects.build(WorkloadPriorityClass, f"p{value}", value=value) for value in PRIORITIES),
        ]

    def policy(self):
        whole = {"per": "ClusterQueue"}
        limit = whole | {"resources": {"cpu": self.most_cpu}, "jobs": self.most_at_once}
        hours = {"resource": "cpu", "hours": (self.cpu_seconds or 0) / 3600, "period": "Month"}
        budget = whole | hours | {"whenSpent": self._when_spent}
        return objects.queue_policy("q", limits=[limit] * self.has("limits"), budgets=[budget] * self.has("budgets"))
