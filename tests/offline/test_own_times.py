"""Jobs that have run before, from kubectl or a snapshot: no failure is invented, and none is hidden."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

import kwota
from kwota.api.unstructured import patched
from kwota.errors import KwotaError
from kwota.offline.snapshot import copy_workloads
from tests.support.offline import configuration, job, ours, queue, save
from tests.support.traces import GPU, noted, outline, read_texts

START = datetime(2030, 1, 1, tzinfo=UTC)
PREEMPTING = queue(preemption={"withinClusterQueue": "LowerPriority"})


def at(seconds):
    return (START + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def conditions(**since):
    """Each is a time, or a time and a reason."""
    pairs = {kind: each if isinstance(each, tuple) else (each, "Succeeded") for kind, each in since.items()}
    return [
        {"type": kind, "status": "True", "lastTransitionTime": at(time), "reason": reason, "message": ""}
        for kind, (time, reason) in pairs.items()
    ]


def stored_job(name, created, started=None, **ended):
    status = {"conditions": conditions(**ended)} | ({} if started is None else {"startTime": at(started)})
    doc = job(name, requests={"cpu": 4}, labels={"max-exec-time-seconds": "1000"}, spec={"suspend": started is None})
    return patched(doc, {"metadata": {"creationTimestamp": at(created), "uid": name}, "status": status})


def pod_set(name="main", count=1, **requests):
    container = {"name": "main", "resources": {"requests": requests or {"cpu": 4}}}
    return {"name": name, "count": count, "template": {"spec": {"containers": [container]}}}


def workload(name, created=None, spec=None, status=None, timing=None, **since):
    metadata = {"namespace": "default", "annotations": {f"kwota/{key}": text for key, text in (timing or {}).items()}}
    metadata |= {} if created is None else {"creationTimestamp": at(created)}
    spec = {"queueName": "main", "podSets": [pod_set()], **(spec or {})}
    return ours("Workload", name, metadata, spec=spec, status={"conditions": conditions(**since), **(status or {})})


def listed(*docs):
    return {"apiVersion": "v1", "kind": "List", "items": list(docs)}


def snapshot_file(folder, *docs):
    file = folder / "workloads-001.json"
    file.write_text(json.dumps(listed(*docs)))
    return file


def fates(result):
    return [(each.name, each.submitted, each.finished, each.state) for each in result.jobs]


DUMP = listed(
    stored_job("good", 0, 20, Complete=120),
    stored_job("bad", 500, 500, Failed=530),
    stored_job("refused", 600, Failed=601),
    stored_job("running", 700, 700),
    stored_job("waiting", 750),
)
ENDED = [("good", 0, 100, "finished"), ("bad", 500, 530, "failed")]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(DUMP).encode(),
        json.dumps(DUMP, indent=1).encode("utf-16"),
        yaml.safe_dump(DUMP).replace("\n", "\r\n").encode(),
    ],
    ids=["json", "utf-16", "yaml"],
)
def test_a_dump_is_played_by_its_own_times(tmp_path, content):
    queues, dump = save(tmp_path / "queues.yaml", *queue()), tmp_path / "dump"
    dump.write_bytes(content)
    traced, given = kwota.simulate(queues, trace=dump), kwota.simulate(queues, dump)
    assert fates(traced) == [*ENDED, ("running", 700, 750, "finished")]
    assert noted(traced, "1 object that never ran")
    assert noted(traced, "1 object that had yet to run")
    assert noted(traced, "1 object that had not ended")
    assert fates(given) == [*ENDED, ("running", 700, 1700, "finished"), ("waiting", 750, 2700, "finished")]
    assert noted(given, "2 jobs until the time limit")
    assert noted(given, "1 Job that ended without running")


def test_a_job_and_its_workload_count_once(tmp_path):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "good", "uid": "good", "controller": True}
    twin = patched(workload("job-good", 0, Admitted=20, Finished=120), {"metadata": {"ownerReferences": [owner]}})
    queues = save(tmp_path / "queues.yaml", *queue())
    files = [save(tmp_path / "job.yaml", DUMP["items"][0]), save(tmp_path / "workload.yaml", twin)]
    both = save(tmp_path / "both.yaml", DUMP["items"][0], twin)
    for result in (
        kwota.simulate(queues, *files),
        kwota.simulate(queues, trace=files),
        kwota.simulate(queues, trace=both),
    ):
        assert [each.finished for each in result.jobs] == [100]


@pytest.mark.parametrize(("day", "arrivals"), [("2029-12-31", [0, 86400]), ("2030-01-03", [0, 172800])])
def test_manifests_and_traces_share_one_calendar(tmp_path, day, arrivals):
    (tmp_path / "jobs.csv").write_text(f"name,queue,submit,duration\nrow,main,{day},5\n")
    result = kwota.simulate(save(tmp_path / "in.yaml", *queue(), DUMP["items"][0]), trace=tmp_path / "jobs.csv")
    assert [each.submitted for each in result.jobs] == arrivals


def test_unlike_pods_become_one_and_a_label_can_name_the_queue(tmp_path):
    sets = [pod_set("head", cpu=1), pod_set("workers", 3, **{GPU: 2})]
    doc = patched(
        workload("ray", 0, {"podSets": sets}, Admitted=0, Finished=9), {"metadata": {"labels": {"team": "speech"}}}
    )
    trace = read_texts(tmp_path, json.dumps(doc), columns={"queue": "team"})
    assert outline(trace) == [("speech", 0, 9, None, 1, "6")]
    assert noted(trace, "1 object whose pods")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"status": {"startTime": "soon"}}, "Job .*good: status.startTime"),
        ({"status": {"startTime": "2030-01-01T00:00:00"}}, "Job .*good: a time lacks its zone"),
        ({"spec": {"template": None}}, "Job .*good: .*template"),
    ],
)
def test_a_damaged_job_is_named(tmp_path, change, message):
    queues, dump = (
        save(tmp_path / "queues.yaml", *queue()),
        save(tmp_path / "dump.yaml", patched(DUMP["items"][0], change)),
    )
    with pytest.raises(KwotaError, match=message):
        kwota.simulate(queues, trace=dump)
    with pytest.raises(KwotaError, match=message):
        kwota.simulate(queues, dump)


def replayed(tmp_path, workloads, now, *setup):
    docs, notes = copy_workloads(workloads, START + timedelta(seconds=now))
    return kwota.simulate(save(tmp_path / "snapshot.yaml", *(setup or PREEMPTING), *docs)), notes


URGENT = workload("urgent", 10, {"priority": 9}, Admitted=10, Finished=30)
LIMIT = {"maximumExecutionTimeSeconds": 100}


def test_a_preemption_does_not_doom_a_job_whose_duration_is_only_its_limit(tmp_path):
    early = {"submit-at": "0s", "ready-after": "2s", "duration": "98s"}
    for doc in (
        workload("open", 0, LIMIT, Admitted=30),
        workload("open", None, LIMIT, timing=early),
        workload("open", None, LIMIT),
    ):
        urgent = workload("urgent", None, {"priority": 9}, timing={"submit-at": "10s", "duration": "20s"})
        result = kwota.simulate(save(tmp_path / "in.yaml", *PREEMPTING), snapshot_file(tmp_path, doc, urgent))
        assert (*fates(result)[0], result.jobs[0].evictions) == ("open", 0, 120, "finished", 1)
        assert noted(result, "1 job until the time limit")


def test_a_known_duration_that_no_longer_fits_the_limit_is_still_deactivated(tmp_path):
    result, _ = replayed(tmp_path, [workload("tight", 0, LIMIT, Admitted=0, Finished=95), URGENT], 200)
    assert result.jobs[0].state == "deactivated"


def test_a_recovery_is_not_taken_for_start_up(tmp_path):
    setup = [*queue(), configuration(waitForPodsReady={"timeout": "60s"})]
    result, notes = replayed(
        tmp_path, [workload("shaky", 0, Admitted=0, PodsReady=(500, "Recovered"), Finished=600)], 700, *setup
    )
    assert (fates(result), result.jobs[0].evictions) == ([("shaky", 0, 600, "finished")], 0)
    assert "1 workload whose pods have had to recover" in notes[0]
    early = workload("shaky", timing={"submit-at": "0s", "ready-after": "500s", "duration": "100s"})
    result = kwota.simulate(save(tmp_path / "in.yaml", *setup), snapshot_file(tmp_path, early))
    assert fates(result) == [("shaky", 0, 600, "finished")]
    assert noted(result, "1 Workload for part of the run")


def test_a_slow_start_that_a_person_wrote_is_believed(tmp_path):
    slow = workload("slow", timing={"submit-at": "0s", "ready-after": "600s", "duration": "100s"})
    rules = configuration(waitForPodsReady={"timeout": "60s", "requeuingStrategy": {"backoffLimitCount": 1}})
    result = kwota.simulate(save(tmp_path / "in.yaml", *queue(), rules, slow))
    assert (result.jobs[0].state, result.jobs[0].runs[0].evicted) == ("deactivated", "PodsReadyTimeout")
    assert not noted(result, "snapshot")


def test_a_job_with_no_uid_counts_once_in_two_exports(tmp_path):
    docs = [patched(stored_job("nightly", day, day, Complete=day + 9), {"metadata": {"uid": ""}}) for day in (0, 100)]
    first, both = save(tmp_path / "first.yaml", docs[0]), save(tmp_path / "both.yaml", *docs)
    result = kwota.simulate(save(tmp_path / "in.yaml", *queue()), trace=[first, both])
    assert [each.submitted for each in result.jobs] == [0, 100]


def test_jobs_of_one_second_keep_the_order_in_which_they_started(tmp_path):
    workloads = [workload("a", 0, Admitted=10, Finished=30), workload("b", 0, Admitted=0, Finished=10)]
    queues, dump = save(tmp_path / "queues.yaml", *queue()), save(tmp_path / "dump.yaml", *workloads)
    snapshot, _ = replayed(tmp_path, workloads, 50)
    for result in (snapshot, kwota.simulate(queues, dump), kwota.simulate(queues, trace=dump)):
        assert [(each.name, each.started) for each in result.jobs] == [("b", 0), ("a", 10)]


def test_failures_are_replayed(tmp_path):
    spent = {"accumulatedPastExecutionTimeSeconds": 100}
    workloads = [
        workload("crashed", 0, Admitted=0, Finished=(40, "Failed")),
        workload(
            "overran",
            1,
            LIMIT | {"active": False},
            spent,
            Evicted=(140, "DeactivatedDueToMaximumExecutionTimeExceeded"),
        ),
        workload("given-up", 2, {"active": False}, spent, Evicted=(240, "DeactivatedDueToRequeuingLimitExceeded")),
    ]
    result, _ = replayed(tmp_path, workloads, 300)
    assert [(each.state, each.runs[-1].end) for each in result.jobs] == [
        ("failed", 40),
        ("deactivated", 140),
        ("failed", 240),
    ]


def test_a_fraction_of_a_gpu_in_a_manifest_is_noted(tmp_path):
    file = save(tmp_path / "in.yaml", *queue(quota={"f": {GPU: 1}}), job("half", requests={GPU: "0.5"}, duration="1h"))
    assert noted(kwota.simulate(file), "Rounded up a fraction", "default/half")
