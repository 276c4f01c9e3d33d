"""How fast `kwota usage` and `kwota history` answer from a large history.

    python -m benchmarks.history                       # a million jobs over a year, in SQLite
    python -m benchmarks.history --database URL        # in a PostgreSQL database or a file, which is kept

200 users in 20 queues ask for CPU, memory and GPUs in two flavors. The queues borrow, and a tenth of the jobs are
preempted once. The times are those of the whole command. It fails if the median of three is over 2 s.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import timedelta
from itertools import islice

from sqlalchemy import func, insert, select

from kwota.history.questions import as_time
from kwota.history.rules.records import (
    DAY,
    Eviction,
    HeldSize,
    JobRecord,
    JobWait,
    RecordedState,
    RecordedUser,
    Reservation,
    Track,
    WaitCause,
)
from kwota.history.store import schema
from kwota.history.store.database import Database
from kwota.history.store.days import sum_a_day
from kwota.history.store.recording import Batch, HistoryRecorder, ObjectChange, job_row
from tests.support import objects
from tests.support.history import KINDS

QUEUES, USERS, GPU, MOST_SECONDS = 20, 200, "nvidia.com/gpu", 2
CAUSE = WaitCause(
    "Pending", f"couldn't assign flavors to pod set main: insufficient unused quota for {GPU} in flavor a100"
)


def made_up_job(number: int, submitted: int, now: int, chance: random.Random) -> JobRecord:
    user, gpus = chance.randrange(USERS), chance.choice((1, 1, 2, 4, 8))
    queue, at = f"team-{user % QUEUES}", submitted
    holdings = {chance.choice(("a100", "h100")): {"cpu": 4000 * gpus, "memory": gpus << 35, GPU: gpus}}
    track = Track(f"job-{number}", f"job-{number}", at, at)
    for is_last in (False, True) if chance.random() < 0.1 else (True,):
        start = min(now, at + int(chance.expovariate(1 / 600)))
        end = min(now, start + int(chance.expovariate(1 / 3600)))
        eviction = None if is_last else Eviction(end, "Preempted", f"uid-{chance.randrange(number + 1)}")
        track.waits.append(JobWait(at, "main", start, causes=[CAUSE]))
        track.reservations.append(Reservation(start, queue, [HeldSize(start, holdings)], end, start, eviction))
        at = end
    track.end, track.outcome = at, RecordedState.FAILED if chance.random() < 0.05 else RecordedState.SUCCEEDED
    return JobRecord(queue, f"job-{number}", "Job", RecordedUser(f"user-{user}"), "main", 0, {f"uid-{number}": track})


def set_up(database: Database, count: int, days: int, first: int) -> None:
    gpus = max(1, round(count / days / 24 / QUEUES * 3.2 / 2))  # about the mean use, so that there is much borrowing
    quota = {flavor: {"cpu": 4 * gpus, "memory": f"{32 * gpus}Gi", GPU: gpus} for flavor in ("a100", "h100")}
    teams = [f"team-{number}" for number in range(QUEUES)]
    setup = [objects.cluster_queue(team, quota, "lab") for team in teams]
    setup += [objects.local_queue("main", team, team) for team in teams]
    for kind in KINDS:
        changes = [ObjectChange(obj, first) for obj in setup if obj.kind == kind]
        HistoryRecorder(database).record(Batch(kind, 0, 1, first, changes, listing=True))


def fill(database: Database, count: int, days: int) -> int:
    """Goes on where an earlier run has stopped. Returns the time at which the history ends."""
    if not HistoryRecorder(database).position("Workload"):
        set_up(database, count, days, int(time.time()) - days * DAY)
    with database.reading() as connection:
        first = connection.scalar(select(schema.gaps.c.until))
        stored = connection.scalar(select(func.count()).select_from(schema.jobs))
    now, chance = first + days * DAY, random.Random(stored)
    jobs = (made_up_job(number, first + number * days * DAY // count, now, chance) for number in range(stored, count))
    while part := {uuid.UUID(int=chance.getrandbits(128)).hex: job for job in islice(jobs, 20_000)}:
        with database.writing() as connection:
            connection.execute(insert(schema.jobs), [job_row(*each) for each in part.items()])
            owned = [{"uid": uid, "job": key, "live": False} for key, job in part.items() for uid in job.tracks]
            connection.execute(insert(schema.workloads), owned)
    with database.writing() as connection:
        connection.execute(schema.cursors.update().values(seen=now))
    while sum_a_day(database):
        pass
    return now


def timed(place: str, command: str) -> tuple[float, float]:
    """The medians of the elapsed time and of the command's CPU time."""
    samples = []
    for _ in range(3):
        began, used = time.monotonic(), os.times()
        argv = [sys.executable, "-m", "kwota", *command.split(), "--database", place]
        assert GPU in subprocess.run(argv, check=True, capture_output=True, text=True).stdout
        samples.append((time.monotonic() - began, sum(os.times()[2:4]) - sum(used[2:4])))
    elapsed, cpu = zip(*samples, strict=True)
    return statistics.median(elapsed), statistics.median(cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--database", help="an empty one, or one that this has filled; by default, a temporary file")
    parser.add_argument("--fill-only", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Database(place := given.database or f"{folder}/db") as database:
        database.migrate()
        now = fill(database, given.jobs, given.days)
        if given.fill_only:
            return
        old = as_time(now - given.days * DAY * 3 // 4).date()
        commands = [
            "usage --by user --since 30d",
            "usage --by queue --since 30d",
            f"usage --by namespace --since {old} --until {old + timedelta(days=30)}",
            "history --user user-7",
            "history --state failed -n team-3",
            f"history -c team-3 --since {old} --until {old + timedelta(days=1)}",
            f"history job-{given.jobs // 2}",
        ]
        times = [timed(place, command) for command in commands]
        for command, (elapsed, cpu) in zip(commands, times, strict=True):
            print(f"{elapsed:5.2f} s, {cpu:5.2f} s of CPU: kwota {command}")
        print(f"Load: {os.getloadavg()[0]:.1f}")
    if max(times)[0] > MOST_SECONDS:
        sys.exit(f"over {MOST_SECONDS} s")


if __name__ == "__main__":
    main()
