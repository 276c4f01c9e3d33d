"""Budgets in `simulate`, `snapshot` and `run`."""

import subprocess
from datetime import timedelta
from itertools import takewhile

import pytest

import kwota
from kwota.api.spending import SpendingRow, pack
from kwota.api.users import USER
from kwota.errors import KwotaError
from kwota.offline.snapshot import copy_workloads
from kwota.offline.snapshot_spending import opening_records
from tests.offline.test_snapshot import START, at, workload
from tests.support.offline import KWOTA, job, queue, save

HOUR, DAY = 3600, 86400


def ours(kind, **spec):
    return {"apiVersion": "policy.kwota/v1", "kind": kind, "metadata": {"name": "main"}, "spec": spec}


def policy(**fields):
    return ours("QueuePolicy", budgets=[{"per": "User", "resource": "cpu", "period": "Day", "hours": 1} | fields])


def play(folder, rows, *docs):
    (trace := folder / "jobs.csv").write_text("name,queue,user,cpu,submit,duration\n" + "\n".join(rows))
    return kwota.simulate(save(folder / "queues.yaml", *queue(), *docs), trace=trace)


@pytest.mark.parametrize(("period", "days"), [("Day", 1), ("Week", 7), ("Month", 31)])
def test_second_0_begins_every_period(tmp_path, period, days):
    rows = ["a,main,ann,1,0,3600", "b,main,ann,1,3600,1", "c,main,bob,1,3600,1"]
    assert [each.started for each in play(tmp_path, rows, policy(period=period)).jobs] == [0, days * DAY, HOUR]


def test_timestamps_give_the_calendar(tmp_path):
    rows = ["a,main,ann,1,2027-03-06T22:00:00+01:00,3600", "b,main,ann,1,2027-03-06T23:00:00+01:00,1"]
    assert play(tmp_path, rows, policy(period="Week")).jobs[1].started == 27 * HOUR


def test_a_job_that_is_evicted_in_every_period_does_not_play_for_ever(tmp_path):
    result = play(tmp_path, ["a,main,ann,1,0,7200"], policy(whenSpent="Evict"))
    assert [(run.start, run.end) for run in result.jobs[0].runs[:2]] == [(0, HOUR), (DAY, DAY + HOUR)]
    assert "evicted 10 times in a row" in result.notes[-1]


def test_a_snapshot_keeps_its_date_and_the_hours_of_jobs_that_are_gone(tmp_path):
    """Of 3,000 CPU-seconds, 1,200 were spent by a job that is played again."""
    done = workload("done", HOUR, QuotaReserved=HOUR, Admitted=HOUR, Finished=HOUR + 600)
    given = {"name": "main", "count": 1, "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": "2"}}
    done["status"]["admission"] = {"clusterQueue": "main", "podSetAssignments": [given]}
    later = [workload(name, hours * HOUR, {"maximumExecutionTimeSeconds": 301}) for name, hours in (("b", 2), ("c", 3))]
    for each in (done, *later):
        each["metadata"]["annotations"] = {USER: "ann"}
    for condition in done["status"]["conditions"]:
        condition |= {"reason": "Any", "message": ""}
    accounts = pack([SpendingRow("User", "ann", "cpu", *[3_000_000] * 3)])
    record = ours("QueueSpending", until=at(3 * HOUR), resources=["cpu"], accounts=accounts)
    now = START + timedelta(hours=3)
    copies, _ = copy_workloads([done, *later], now)
    opening = opening_records(["main"], [record], [done, *later], copies, now)
    result = kwota.simulate(save(tmp_path / "snapshot.yaml", *queue(), policy(), *opening, *copies))
    assert [each.started for each in result.jobs] == [0, HOUR, 23 * HOUR]


def test_a_record_that_cannot_be_read_is_refused(tmp_path):
    with pytest.raises(KwotaError, match=r"QueueSpending main: spec\.accounts: cannot be read"):
        play(tmp_path, ["a,main,ann,1,0,1"], policy(), ours("QueueSpending", until=at(0), accounts="?!x"))


@pytest.mark.slow
def test_run_warns_evicts_and_waits_for_the_renewal(tmp_path):
    budget = policy(hours=0.0001, whenSpent="Evict", period="Month")
    command = [*KWOTA, "run", save(tmp_path / "all.yaml", *queue(), budget, job("long", "sleep 60"))]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as run:
        before = "".join(takewhile(lambda line: "has spent its budget" not in line, run.stdout))
        run.terminate()
        run.stdout.read()
    assert "This job will be evicted at about" in before
    assert "finished" not in before
