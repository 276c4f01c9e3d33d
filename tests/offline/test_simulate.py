import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import kwota
from kwota.api.config import Configuration
from kwota.offline.results import Run, Waits
from kwota.offline.simulate.playback import Playback
from kwota.offline.simulate.pods import Arrival
from kwota.offline.simulate.study import Study
from kwota.offline.traces.request import TraceRequest
from tests.support import objects, offline
from tests.support.offline import configuration, job, node, ours, queue, save

EXAMPLES = Path(__file__).parents[2] / "examples"
LAB = {"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}}
HEADER = "name,queue,submit,duration,cpu"


@pytest.fixture
def simulate(tmp_path):
    def simulate(*docs, trace=None):
        if trace:
            (tmp_path / "trace.csv").write_text("\n".join(trace))
        return kwota.simulate(save(tmp_path / "in.yaml", *docs), trace=trace and tmp_path / "trace.csv")

    return simulate


def story(result):
    return {each.name: (each.state, each.started, each.finished, each.evictions) for each in result.jobs}


def test_the_demo_borrows_and_is_preempted():
    result = kwota.simulate(EXAMPLES / "demo.yaml")
    assert story(result) == {
        "vision-train": ("finished", 0, 13, 0),
        "vision-sweep": ("finished", 2, 14, 1),
        "speech-train": ("finished", 5, 9, 0),
    }
    assert result.jobs[1].runs == (Run(2, 5, "Preempted"), Run(9, 14))


def test_the_summary_adds_up(simulate):
    trace = [HEADER, "own,a,0,3h,4", "loan,a,0,2h,3", "back,b,1h,1h,4", "next,b,1h,1h,1"]
    result = simulate(*queue("a", **LAB), *queue("b", **LAB), trace=trace)
    borrower, lender = result.queues["a"], result.queues["b"]
    cpu = borrower.resources["cpu"]
    assert (result.end, borrower.preemptions, lender.preemptions) == (4 * 3600, 1, 0)
    assert (cpu.quota, cpu.used_hours, cpu.use, cpu.borrowed_hours, cpu.lost_hours) == (4, 21, 21 / 16, 6, 3)
    assert lender.wait == Waits(mean=1800, median=1800, p95=3600, longest=3600)


def textbook_starts(jobs, size, in_order):
    coming, waiting, running, starts = list(jobs), [], [], {}
    while coming or waiting:
        now = min([end for end, _ in running] + [each[1] for each in coming[:1]])
        running = [(end, cpu) for end, cpu in running if end > now]
        while coming and coming[0][1] == now:
            waiting.append(coming.pop(0))
        for each in sorted(waiting, key=lambda each: -each[4]):
            name, _, duration, cpu, _ = each
            if cpu + sum(held for _, held in running) <= size:
                waiting.remove(each)
                running.append((now + duration, cpu))
                starts[name] = now
            elif in_order:
                break
    return starts


@pytest.mark.parametrize("strategy", ["StrictFIFO", "BestEffortFIFO"])
@pytest.mark.parametrize("seed", range(8))
def test_one_queue_agrees_with_a_textbook_simulation(simulate, strategy, seed):
    pick = random.Random(seed).randint
    jobs = [(f"j{n}", pick(0, 80), pick(1, 6), pick(1, 4), pick(0, seed % 3)) for n in range(60)]
    rows = [f"{name},main,{submit},{length},{cpu},{priority},{length}" for name, submit, length, cpu, priority in jobs]
    result = simulate(*queue(queueingStrategy=strategy), trace=[f"{HEADER},priority,limit", *rows])
    expected = textbook_starts(sorted(jobs, key=lambda each: each[1]), 4, strategy == "StrictFIFO")
    assert {each.name: each.started for each in result.jobs} == expected
    assert {each.state for each in result.jobs} == {"finished"}


@pytest.mark.parametrize("seed", range(4))
def test_jobs_and_trace_rows_fare_alike(simulate, seed):
    pick = random.Random(seed).randint
    jobs = [(f"j{n}", "ab"[pick(0, 1)], pick(0, 30), pick(1, 9), pick(1, 6)) for n in range(25)]
    setup = [*queue("a", **LAB), *queue("b", **LAB)]
    manifests = [job(n, queue=q, submit_at=f"{at}s", duration=f"{d}s", requests={"cpu": c}) for n, q, at, d, c in jobs]
    assert (
        simulate(*setup, *manifests).jobs
        == simulate(*setup, trace=[HEADER, *(",".join(map(str, j)) for j in jobs)]).jobs
    )


def test_zero_lengths_repeated_names_and_overrun_limits(simulate):
    result = simulate(*queue(), trace=[f"{HEADER},limit", "x,main,0,0,4", "x,main,0,100,4,30", "x,main,0,0.5,4"])
    assert [(each.state, each.started, each.finished) for each in result.jobs] == [
        ("finished", 0, 0),
        ("deactivated", 0, None),
        ("finished", 30, 30.5),
    ]
    assert "maximum execution time" in result.jobs[1].reason


def test_jobs_that_never_start_carry_the_engines_reason(simulate):
    checked = queue("checked", admissionChecksStrategy={"admissionChecks": [{"name": "budget"}]})
    picky = queue("picky", namespaceSelector={"matchLabels": {"team": "x"}})
    trace = [HEADER, "huge,main,0,1,5", "behind,main,0,1,1", "lost,nowhere,0,1,1", "c,checked,0,1,1", "p,picky,0,1,1"]
    check = ours("AdmissionCheck", "budget", spec={"controllerName": "example.com/budget"})
    result = simulate(*queue(queueingStrategy="StrictFIFO"), *checked, *picky, check, trace=trace)
    expected = ["maximum capacity (4)", "behind an earlier workload", "nowhere doesn't exist", "inactive", "selector"]
    for each, words in zip(result.jobs, expected, strict=True):
        assert (each.state, each.started) == ("pending", None)
        assert words in each.reason
    assert result.queues["main"].never_started == 2
    assert "AdmissionCheck budget" in result.notes[0]


def test_pods_that_are_never_ready_time_out_back_off_and_are_deactivated(simulate):
    config = configuration(waitForPodsReady={"timeout": "100s", "requeuingStrategy": {"backoffLimitCount": 2}})
    stuck = job("stuck", requests={"cpu": 4}, ready_after="never")
    result = simulate(config, *queue(), stuck, job("slow", ready_after="20s", duration="10s"))
    assert story(result) == {"stuck": ("deactivated", 0, None, 3), "slow": ("finished", 100, 130, 0)}
    assert [round(run.start) for run in result.jobs[0].runs] == [0, 160, 380]
    assert "never become ready" in result.jobs[0].reason


@pytest.mark.parametrize("ready_after", ["never", "2h"])
def test_endless_requeueing_ends_the_simulation_only_after_the_other_jobs(simulate, ready_after):
    result = simulate(*queue(), job("stuck", ready_after=ready_after, duration="1s"), job("long", duration="100h"))
    assert [each.state for each in result.jobs] == ["pending", "finished"]
    assert "evicted 10 times in a row" in result.notes[0]


def test_sampling_of_usage_does_not_keep_it_running(simulate):
    config = configuration(
        featureGates={"DisableWaitForPodsReady": True}, admissionFairSharing={"usageHalfLifeTime": "1h"}
    )
    assert story(simulate(config, *queue(), job("a", ready_after="never"))) == {"a": ("running", 0, None, 0)}


def test_the_quota_fits_but_the_nodes_do_not(simulate):
    trace = [f"{HEADER},pods", "wide,main,0,10,3,1", "pair,main,0,10,2,2", "third,main,1,10,1,1"]
    result = simulate(*queue(quota={"default": {"cpu": 8}}), node("a", cpu=2), node("b", cpu=2), trace=trace)
    assert [(each.state, each.finished) for each in result.jobs] == [
        ("pending", None),
        ("finished", 10),
        ("finished", 20),
    ]
    assert "the nodes do not: 0/2 nodes are available: 2 Insufficient cpu" in result.jobs[0].reason


def test_pods_go_only_to_their_flavors_nodes(simulate):
    spot = ours("ResourceFlavor", "default", spec={"nodeLabels": {"tier": "spot"}})
    nodes = node("a", {"tier": "spot"}, cpu=1), node("b", cpu=8)
    result = simulate(*queue(), spot, *nodes, job("x", duration="5s"), trace=[HEADER, "y,main,0,5,1"])
    assert sorted(each.finished for each in result.jobs) == [5, 10]


def test_nodes_written_by_hand_serve_a_topology(simulate):
    def bare(name, rack, cpu=2):
        status = {"capacity": {"cpu": cpu}}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"rack": rack, "in": "use"}},
            "status": status,
        }

    racks = [
        *queue(quota={"default": {"cpu": 99}}),
        ours("Topology", "racks", spec={"levels": [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]}),
        ours("ResourceFlavor", "default", spec={"topologyName": "racks", "nodeLabels": {"in": "use"}}),
    ]
    jobs = [job(name, duration="10s", spec={"parallelism": 3}) for name in "ab"]
    for each in jobs:
        each["spec"]["template"]["metadata"] = {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
    result = simulate(*racks, bare("n1", "r1"), bare("n2", "r1"), bare("n3", "r2"), *jobs)
    assert story(result) == {"a": ("finished", 0, 10, 0), "b": ("finished", 10, 20, 0)}
    with pytest.raises(kwota.KwotaError, match=r"Node n1: .*'many' is not a quantity"):
        simulate(*racks, bare("n1", "r1", "many"), *jobs)


def test_without_a_timeout_a_job_that_no_node_fits_keeps_its_quota(simulate):
    config = configuration(featureGates={"DisableWaitForPodsReady": True})
    result = simulate(
        config, *queue(), node("a", cpu=3), trace=[f"{HEADER},pods", "wide,main,0,5,2,2", "next,main,0,5,1"]
    )
    assert [each.state for each in result.jobs] == ["running", "pending"]


def test_a_workload_takes_its_priority_from_the_setup(simulate):
    def workload(name, **spec):
        spec |= {"queueName": "main", "podSets": [objects.pod_set({"cpu": 4})], "priority": 0}
        return ours("Workload", name, {"annotations": {"kwota/duration": "5s"}}, spec=spec)

    high = {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "high"}
    docs = ours("WorkloadPriorityClass", "high", value=9), workload("a"), workload("b", priorityClassRef=high)
    assert [each.started for each in simulate(*queue(), *docs).jobs] == [5, 0]


def test_a_job_needs_a_duration_or_a_limit(simulate):
    assert simulate(*queue(), job("a", labels={"max-exec-time-seconds": "60"})).jobs[0].finished == 60
    with pytest.raises(kwota.KwotaError, match=r"in.yaml: Job default/a: metadata.annotations\[kwota/duration\]"):
        simulate(*queue(), job("a"))


def test_a_playback_goes_on_from_live_workloads():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    setup = [objects.flavor("f"), objects.cluster_queue("q", {"f": {"cpu": 4}}), objects.local_queue("q")]
    old, new = (objects.workload(name, "q", now, [objects.pod_set({"cpu": 4})]) for name in ("old", "new"))
    earlier = Playback(Configuration(), setup, now)
    earlier.play([Arrival("old", now, old, timedelta.max)])
    (running,) = earlier.player.jobs
    arrivals = [
        Arrival("new", now, new, timedelta(seconds=5)),
        Arrival("old", now, running.workload, timedelta(seconds=7)),
    ]
    assert [each.started for each in Playback(Configuration(), setup, now).play(arrivals).jobs] == [7, 0]


def test_a_second_setup_is_a_change_or_a_whole(tmp_path):
    jobs = [job(name, queue="a", requests={"cpu": 4}, duration="10s") for name in "uvw"]
    study = Study([save(tmp_path / "in.yaml", *queue("a", **LAB), *queue("b", **LAB), *jobs)], TraceRequest())

    def starts(*docs):
        return [each.started for each in study.play(study.changed([save(tmp_path / "other.yaml", *docs)])).jobs]

    assert starts(queue("b", {"default": {"cpu": 8}}, **LAB)[1]) == [0, 0, 0]
    assert starts(*queue("a", **LAB), *jobs) == [0, 10, 20]
    assert starts(configuration(resources={"excludeResourcePrefixes": ["cpu"]})) == [0, 0, 0]
    assert [each.started for each in study.play(study.setup).jobs] == [0, 0, 10]
    with pytest.raises(kwota.KwotaError, match="change nothing"):
        starts(*jobs)


def test_the_command_gives_the_same_json_every_time():
    folder = EXAMPLES / "what-if"
    args = ["simulate", folder / "queues.yaml", "--trace", folder / "jobs.csv", "--output", "json"]
    args += ["--compare", folder / "shared.yaml", folder / "shared.yaml"]
    first, second = (offline.kwota(*args, env={"PYTHONHASHSEED": seed}).stdout for seed in "12")
    assert first == second
    before = json.loads(first)
    assert {"name", "state", "submitted", "started", "finished", "evictions"} <= before["jobs"][0].keys()
    assert before["queues"]["vision"]["preemptions"] == 0 < before["compare"]["queues"]["vision"]["preemptions"]
    assert before["queues"]["vision"]["wait"]["median"] > before["compare"]["queues"]["vision"]["wait"]["median"]


def test_the_command_prints_changes_and_keeps_names_as_text(tmp_path):
    (tmp_path / "t.csv").write_text(f"{HEADER}\na,main,0,60,4\nb,main,0,60,4\n[bold]\x1b[2J,main,0,1,9\n")
    save(tmp_path / "a.yaml", *queue())
    save(tmp_path / "b.yaml", *queue(quota={"default": {"cpu": 8}}))
    shown = offline.kwota("simulate", "a.yaml", "--compare", "b.yaml", "--trace", "t.csv", cwd=tmp_path).stdout
    assert ["Median", "delay", "1m", "0s", "-1m"] in [line.split() for line in shown.splitlines()]
    assert r"[bold]\x1b[2J" in shown


def test_a_job_in_a_stopped_queue_is_told_so(simulate):
    result = simulate(*queue(stopPolicy="Hold"), job("a", duration="1s"))
    assert result.jobs[0].reason == "ClusterQueue main is inactive. Can't admit new workloads: is stopped."


def test_a_trace_among_the_manifests_is_pointed_out():
    with pytest.raises(kwota.KwotaError, match="a trace goes after --trace"):
        kwota.simulate(EXAMPLES / "what-if/queues.yaml", EXAMPLES / "what-if/jobs.csv")


def test_a_job_that_was_being_deleted_is_played_as_a_new_one(simulate):
    deleted = job("a", duration="1m")
    deleted["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    assert story(simulate(*queue(), deleted)) == {"a": ("finished", 0, 60, 0)}


def test_a_job_of_a_framework_that_is_off_says_so(simulate):
    suspended = job("a", duration="1m")
    suspended["spec"]["suspend"] = True
    [result] = simulate(configuration(integrations={"frameworks": ["pod"]}), *queue(), suspended).jobs
    assert result.reason == "It is suspended, and integrations.frameworks does not list batch/job"


def test_a_job_moves_to_a_preferred_flavor_and_starts_over(simulate):
    policy = {"concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}}
    docs = (
        configuration(featureGates={"ConcurrentAdmission": True}),
        *queue(quota={"a": {"cpu": 1}, "b": {"cpu": 1}}, **policy),
    )
    result = simulate(*docs, job("short", duration="10s"), job("long", duration="60s", submit_at="1s"))
    assert result.jobs[1].runs == (Run(1, 10, "FlavorMigration"), Run(10, 70))


def test_a_job_that_names_no_class_outranks_one_below_the_default(simulate):
    classes = ours("WorkloadPriorityClass", "default", value=100), ours("WorkloadPriorityClass", "low", value=50)
    docs = configuration(featureGates={"WorkloadPriorityClassDefaulting": True}), *classes, *queue()
    size = {"requests": {"cpu": 4}, "duration": "10s"}
    result = simulate(*docs, job("low", labels={"priority-class": "low"}, **size), job("plain", **size))
    assert story(result) == {"plain": ("finished", 0, 10, 0), "low": ("finished", 10, 20, 0)}
