"""What `kwota explain -f` makes of each kind of job."""

import pytest

from kwota.api.cluster_state import ClusterState
from kwota.api.config import Configuration, Integrations
from kwota.errors import KwotaError
from kwota.explain.submissions import Submissions
from kwota.manifests import Manifest
from tests.support import objects
from tests.support.queueing import QUEUE, job
from tests.support.sim import START

CONFIG = Configuration(integrations=Integrations(frameworks=("batch/job", "pod", "deployment", "statefulset")))
TEMPLATE = job("any", 1)["spec"]["template"]


def submit(*docs, stored=(), hidden=(), config=CONFIG, namespace="team"):
    for doc in docs:
        doc["metadata"]["namespace"] = namespace
    manifests = [Manifest("jobs.yaml", doc["kind"], f"{namespace}/{doc['metadata']['name']}", doc) for doc in docs]
    return Submissions(ClusterState(config, stored, START, frozenset(hidden))).submit(manifests)


def serving(kind, replicas):
    metadata = {"name": "web", "labels": {QUEUE: "main"}}
    spec = {"replicas": replicas, "template": TEMPLATE}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}


def member(name):
    metadata = {"name": name, "labels": {QUEUE: "main", "kueue.x-k8s.io/pod-group-name": "gang"}}
    metadata["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": "2"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": TEMPLATE["spec"]}


@pytest.mark.parametrize(
    ("docs", "pods"),
    [
        ([job("one", 1)], [1]),
        ([serving("Deployment", 3)], [1, 1, 1]),
        ([serving("StatefulSet", 3)], [3]),
        ([member("a"), member("b")], [2]),
    ],
)
def test_each_kind_gets_the_workloads_that_the_controller_would_make(docs, pods):
    assert [(each.spec.queue_name, each.spec.pod_sets[0].count) for each in submit(*docs)] == [
        ("main", n) for n in pods
    ]


def test_the_default_queue_is_filled_in():
    default = objects.local_queue("default", namespace="team")
    assert submit(job("plain", 1, queue=None), stored=[default])[0].spec.queue_name == "default"


def test_jobs_that_would_get_none():
    def summary(doc, **options):
        return submit(doc, **options)[0].cause.summary

    assert "fewer runnable pods than the 2 expected" in summary(member("a"))
    assert summary(member("a"), config=Configuration()) == "The controller is not set to queue Pods."
    assert "outside managedJobsNamespaceSelector" in summary(job("one", 1), namespace="kube-system")
    assert "you may not list" in summary(job("one", 1, priority_class="high"), hidden=["WorkloadPriorityClass"])
    assert summary(job("one", 1) | {"apiVersion": "a.io/v1", "kind": "Batch"}) == "Kwota does not queue a.io/v1 Batch."


def test_what_the_webhook_would_refuse_is_refused():
    with pytest.raises(KwotaError, match=r"jobs.yaml: Job team/one: metadata.labels\[.*max-exec-time-seconds\]"):
        submit(job("one", 1, seconds=-5))
    with pytest.raises(KwotaError, match="can explain 1 to 1,000"):
        submit(serving("Deployment", 10**9))
    with pytest.raises(KwotaError, match=r"jobs.yaml: StatefulSet team/web: .*count: Expected `int`"):
        submit(serving("StatefulSet", "two"))
