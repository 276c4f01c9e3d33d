"""Windows in `kwota simulate` and `kwota run`, and the numbers of their page in the manual."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml

import kwota
from kwota.offline.snapshot import copy_workloads
from kwota.offline.snapshot_spending import opening_records
from tests.offline.test_snapshot import START, at, workload
from tests.support.offline import KWOTA, job, queue, save
from tests.support.transcripts import ROOT

HOUR = 3600
EXAMPLE = ROOT / "examples/windows.yaml"


def policy(opens, closes, cpu):
    window = {"name": "firmware", "from": opens, "until": closes, "flavor": "default", "nominalQuota": {"cpu": cpu}}
    spec = {"windows": [window]}
    return {"apiVersion": "policy.kwota/v1", "kind": "QueuePolicy", "metadata": {"name": "main"}, "spec": spec}


def test_the_jobs_of_the_manual_fare_as_it_says(tmp_path):
    only_a100s = queue("research", {"a100": {"nvidia.com/gpu": 16}})
    [example] = yaml.safe_load_all(EXAMPLE.read_text())
    del example["spec"]["windows"][1]
    jobs = (("long", 8, "12h", "12h"), ("short", 8, "2h", "2h"), ("small", 4, "12h", "12h"), ("endless", 4, "", "3h"))
    rows = [f"{name},research,2027-03-06T06:00:00Z,{gpus},{limit},{duration}" for name, gpus, limit, duration in jobs]
    (trace := tmp_path / "jobs.csv").write_text("\n".join(["name,queue,submit,nvidia.com/gpu,limit,duration", *rows]))
    result = kwota.simulate(save(tmp_path / "queues.yaml", *only_a100s, example), trace=trace)
    assert {each.name: [(run.start / HOUR, run.evicted) for run in each.runs] for each in result.jobs} == {
        "long": [(8, None)],
        "short": [(0, None)],
        "small": [(0, None)],
        "endless": [(0, "QueuePolicy"), (8, None)],
    }


def test_use_and_borrowing_are_counted_against_the_quota_of_the_moment(tmp_path):
    queues = [*queue(cohortName="lab"), *queue("idle", cohortName="lab")[1:]]
    lowered = policy("2001-01-01T01:00:00Z", "2001-01-01T03:00:00Z", cpu=1)
    file = save(tmp_path / "all.yaml", *queues, lowered, job("steady", requests={"cpu": 4}, duration="4h"))
    cpu = kwota.simulate(file).queues["main"].resources["cpu"]
    assert (cpu.quota, cpu.used_hours, cpu.borrowed_hours, cpu.use) == (4, 16, 6, pytest.approx(16 / 10))


def test_a_window_that_undated_jobs_never_reach_is_noted(tmp_path):
    later = policy("2027-03-06T08:00:00Z", "2027-03-06T14:00:00Z", cpu=0)
    result = kwota.simulate(save(tmp_path / "all.yaml", *queue(), later, job("only", duration="1h")))
    assert result.end == HOUR
    assert result.notes == [
        "The jobs have no dates, so they run from 2001-01-01, and end before the window firmware of main"
    ]


def test_a_snapshot_is_replayed_on_its_dates(tmp_path):
    stored = [workload("first", 0, Admitted=0, Finished=50), workload("second", 120, Admitted=120, Finished=130)]
    now = START + timedelta(seconds=500)
    docs, _ = copy_workloads(stored, now)
    docs += opening_records(["main"], [], stored, docs, now)
    result = kwota.simulate(save(tmp_path / "all.yaml", *queue(), policy(at(100), at(200), cpu=0), *docs))
    assert ([each.started for each in result.jobs], result.notes) == ([0, 200], [])


@pytest.mark.slow
def test_run_waits_for_a_window_to_close(tmp_path):
    closes = (datetime.now(UTC) + timedelta(seconds=3)).replace(microsecond=0)
    down = policy("2001-01-01T00:00:00Z", closes.isoformat(), cpu=0)
    file = save(tmp_path / "all.yaml", *queue(), down, job("clock", f"date +%s > {tmp_path}/started"))
    subprocess.run([*KWOTA, "run", file], cwd=tmp_path, check=True, capture_output=True, timeout=60)
    assert int((tmp_path / "started").read_text()) >= closes.timestamp()
