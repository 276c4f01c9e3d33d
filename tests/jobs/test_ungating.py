"""Which domain each gated pod is sent to."""

from datetime import UTC, datetime

from msgspec.structs import replace

from kwota.api import keys
from kwota.api.pods import Pod
from kwota.api.topology import HOSTNAME, assignment_of
from kwota.api.workload import Admission, PodSetAssignment, UnhealthyNode
from kwota.engine.workload.draft import Draft
from kwota.jobs.pods.ungating import Ungate, topology_pod_of, ungating_steps
from tests.support import objects

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def admitted(hosts, others=(), **request):
    count = sum(hosts.values())
    main = objects.pod_set({}, count, topologyRequest={"podIndexLabel": "index", **request})
    places = assignment_of((HOSTNAME,), {(host,): n for host, n in hosts.items()})
    given = PodSetAssignment(name="main", count=count, topology_assignment=places)
    draft = Draft(objects.workload("w", "q", NOW, [*others, main]), NOW)
    draft.reserve(Admission(cluster_queue="q", pod_set_assignments=(given,)))
    draft.set("Admitted", True, "Admitted", "")
    return draft.result()


def pod(name, on=None, bound=False, metadata=None, **labels):
    spec = {"nodeSelector": {HOSTNAME: on}} if on else {"schedulingGates": [{"name": keys.TOPOLOGY_GATE}]}
    labels = {keys.POD_SET: "main"} | {label: str(value) for label, value in labels.items()}
    spec["nodeName"] = on if bound else ""
    return topology_pod_of(objects.build(Pod, name, metadata={"labels": labels, **(metadata or {})}, spec=spec))


def sent(workload, *pods):
    return {
        a.pod.key: a.labels[HOSTNAME] if isinstance(a, Ungate) else "failed" for a in ungating_steps(workload, pods)
    }


def test_ranks_follow_the_order_of_the_domains_whichever_pods_exist_yet():
    assert sent(admitted({"a": 2, "b": 1}), pod("x", index=2), pod("y", index=1)) == {"x": "b", "y": "a"}


def test_sub_groups_and_offsets_shift_the_rank():
    jobs = admitted({"a": 2, "b": 2}, subGroupIndexLabel="job", subGroupCount=2)
    assert sent(jobs, pod("x", index=0, job=1), pod("y", index=1, job=0)) == {"x": "b", "y": "a"}
    offset = {"annotations": {"kueue.x-k8s.io/pod-index-offset": "1"}}
    assert sent(admitted({"a": 2, "b": 1}), pod("x", index=2, metadata=offset)) == {"x": "a"}
    leader = objects.pod_set({}, name="leader", topologyRequest={"podSetGroupName": "g"})
    assert sent(admitted({"a": 2, "b": 1}, [leader], podSetGroupName="g"), pod("x", index=2)) == {"x": "a"}


def test_pods_without_a_usable_rank_take_the_places_left_and_the_excess_stays_gated():
    pods = pod("running", "a", index=0), pod("v", index=7), pod("w", index="first"), pod("x"), pod("y", index=1)
    assert sent(admitted({"a": 1, "b": 1, "c": 2}), *pods) == {"y": "b", "v": "c", "w": "c"}


def test_a_successor_waits_for_the_place_of_a_pod_that_is_terminating():
    old = pod("old", "a", bound=True, index=0, metadata={"deletionTimestamp": NOW})
    assert sent(admitted({"a": 1, "b": 1}), old, pod("new", index=0)) == {}


def test_after_a_replacement_pods_pinned_to_the_old_host_fail_and_new_ones_take_the_new():
    pods = pod("stuck", "a", index=0), pod("bound", "a", bound=True), pod("stays", "b", index=1), pod("new", index=0)
    assert sent(admitted({"b": 1, "spare": 1}), *pods) == {"stuck": "failed", "new": "spare"}


def test_a_pod_that_waits_for_a_host_marked_unhealthy_fails():
    workload = admitted({"a": 1})
    marked = replace(workload, status=replace(workload.status, unhealthy_nodes=(UnhealthyNode(name="a"),)))
    assert (sent(workload, pod("x", "a")), sent(marked, pod("x", "a"))) == ({}, {"x": "failed"})


def test_the_pods_of_an_evicted_workload_stay_gated():
    draft = Draft(admitted({"a": 1}), NOW)
    draft.evict("Preempted", "")
    assert sent(draft.result(), pod("x")) == {}


def test_a_pod_stays_gated_while_its_place_is_on_a_failed_node():
    workload = admitted({"a": 1, "b": 1})
    workload = replace(workload, status=replace(workload.status, unhealthy_nodes=(UnhealthyNode(name="a"),)))
    assert sent(workload, pod("first", index=0), pod("second", index=1), pod("unranked")) == {"second": "b"}


def test_a_pod_that_waits_for_quota_to_grow_takes_no_place():
    waiting = replace(pod("a"), gates=(keys.ELASTIC_GATE, keys.TOPOLOGY_GATE))
    assert sent(admitted({"one": 1}), waiting, pod("b")) == {"b": "one"}


def test_a_pod_that_names_no_pod_set_fails_only_on_a_host_that_none_may_use():
    workload, bare = admitted({"a": 1}), {"labels": {}}
    pods = [pod("late", "gone", metadata=bare), pod("good", "a", metadata=bare), pod("runs", "gone", True, bare)]
    assert sent(workload, *pods) == {"late": "failed"}
    admission = workload.status.admission
    admission = replace(admission, pod_set_assignments=(*admission.pod_set_assignments, PodSetAssignment(name="free")))
    assert sent(replace(workload, status=replace(workload.status, admission=admission)), *pods) == {}
