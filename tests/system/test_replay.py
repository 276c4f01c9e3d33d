"""A snapshot of a busy `kwota up --demo`, replayed unchanged, against what really happened.

KWOTA_REPLAY_JOBS=30 with `pytest -s` is the long form, which prints the errors.
"""

import json
import os
import random
import statistics
from datetime import datetime

from kwota.api.unstructured import true_condition
from kwota.jobs.submission import Submission
from tests.support.local_queue import LocalQueueHome, until

JOBS = int(os.environ.get("KWOTA_REPLAY_JOBS", "8"))
FEW_SECONDS = 5


def short_job(number, chance):
    """Speech takes back what the demo's long jobs have borrowed, and its own jobs then wait for each other."""
    script = f"sleep {chance.uniform(1, 3):.1f}; exit {int(number % 5 == 4)}"
    seconds, resources = 60, {"nvidia.com/gpu": str(chance.choice((1, 1, 2)))}
    if number == 2:
        script, seconds = "exec sleep 600", 3
    [job] = Submission(
        name=f"short-{number}", queue="speech", command=["sh", "-c", script], resources=resources, seconds=seconds
    ).jobs()
    return job


def seconds_at(text):
    return datetime.fromisoformat(text).timestamp()


def test_finished_jobs_start_and_end_as_they_really_did(tmp_path):
    chance = random.Random(JOBS)
    with LocalQueueHome(tmp_path) as here:
        here.run("up", "--demo")
        for number in range(JOBS):
            here.kubectl("create", "-f", "-", stdin=json.dumps(short_job(number, chance)))

        def ended():
            workloads = here.get("workloads")["items"]
            is_over = [each for each in workloads if true_condition(each, "Finished") or not each["spec"]["active"]]
            return len(is_over) >= JOBS and workloads

        workloads = until(ended, 60 + 4 * JOBS)
        here.run("snapshot", "today")
        replay = json.loads(here.run("simulate", "today", "--output", "json").stdout)
        (tmp_path / "dump.yaml").write_text(here.kubectl("get", "jobs,workloads", "-o", "yaml"))
        traced = json.loads(here.run("simulate", "today/queues.yaml", "--trace", "dump.yaml", "-o", "json").stdout)
        given = json.loads(here.run("simulate", "today/queues.yaml", "dump.yaml", "-o", "json").stdout)

    first = min(seconds_at(each["metadata"]["creationTimestamp"]) for each in workloads)
    played, errors = {job["name"]: job for job in replay["jobs"]}, []
    for workload in workloads:
        job = played[workload["metadata"]["name"]]
        if finished := true_condition(workload, "Finished"):
            admitted = true_condition(workload, "Admitted")
            errors.append(job["runs"][-1]["start"] - (seconds_at(admitted["lastTransitionTime"]) - first))
            assert job["state"] == {"Succeeded": "finished", "Failed": "failed"}[finished["reason"]]
        else:
            assert job["state"] == ("finished" if workload["spec"]["active"] else "deactivated")
    sizes = [abs(error) for error in errors]
    print(f"{len(sizes)} starts, off by {max(sizes):g} s at most and {statistics.median(sizes):g} s in the median")
    assert len(sizes) == JOBS - 1
    # The first short job waits only for its victim to stop, which takes long on a busy machine.
    assert max(sizes) <= FEW_SECONDS + 2 * sizes[0], errors
    assert sorted(job["state"] for job in given["jobs"]) == sorted(job["state"] for job in replay["jobs"])
    assert sum(job["state"] == "failed" for job in traced["jobs"]) == JOBS // 5 + 1
