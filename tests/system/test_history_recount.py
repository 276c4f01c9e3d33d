"""`kwota server` on a real control plane, judged by a recount of etcd's log.

Two replicas write to SQLite and two to PostgreSQL, while Jobs preempt each other and are deleted, and the servers
suffer faults. KWOTA_HISTORY_JOBS=2000 sets the least number of Jobs. KWOTA_HISTORY_KUEUE is a command, with
{kubeconfig} and {config}, that installs and runs Kueue in the place of Kwota's controller.
"""

import asyncio
import contextlib
import json
import math
import os
import random
import signal
import time
from collections import Counter
from datetime import UTC, datetime
from itertools import cycle, islice

import pytest
from sqlalchemy import text

from kwota.history.store.database import Database
from kwota.kube.client import Client
from kwota.kube.resources import JOBS, NAMESPACES, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from tests.cli.running import kwota
from tests.controller.objects import Team, holds, template
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually
from tests.support.history import Server
from tests.support.kubelet import SECONDS, kubelet_thread
from tests.system.recount import follow_log, seconds, totals
from tests.system.test_history import as_a_reader

JOB_COUNT = int(os.environ.get("KWOTA_HISTORY_JOBS", 80))
KUEUE = os.environ.get("KWOTA_HISTORY_KUEUE")
QUOTA, JOBS_AT_ONCE, JOBS_A_FAULT = 12, 30, 130
MOST_LAG = 10  # seconds, for a deletion, which bears no time
CONFIG = {"integrations": {"frameworks": ["batch/job"], "labelKeysToCopy": ["owner"]}, "clientConnection": {"qps": -1}}


def ask(place, *args):
    status, output = kwota(*args, "--database", place, "-o", "json")
    assert status == 0, output
    return json.JSONDecoder().raw_decode(output)[0]  # notes follow it


def stamp(second):
    return f"{datetime.fromtimestamp(second, UTC):%FT%T}"


class Play:
    """A steady flow of Jobs, and one fault after another."""

    def __init__(self, plane, team, servers, places):
        self.plane, self.team, self.servers, self.places = plane, team, servers, places
        self.chance, self.submitted, self.kills = random.Random(0), 0, 0
        self.doomed = {}  # when to delete each
        self.faults = Counter()
        self.forgotten = []  # when the API server forgot changes that no server had seen
        self.calm = asyncio.Lock()

    async def run(self):
        faults = asyncio.create_task(self._suffer())
        while await self._tend(submits=self.submitted < JOB_COUNT or not faults.done()):
            await asyncio.sleep(0.2)
        await faults

    async def _tend(self, submits):
        async with self.calm:
            jobs = await self.team.client.list(JOBS.path(self.team.name), dict)
            done = {job["metadata"]["name"]: holds(job, "Complete") for job in jobs}
            over = [name for name in done if done[name] or self.doomed.get(name, math.inf) < time.time()]
            await asyncio.gather(
                *(self.team.client.delete(JOBS.path(self.team.name, name)) for name in over),
                *(self._submit() for _ in range(submits * (JOBS_AT_ONCE - len(jobs) + len(over)))),
            )
        return jobs or submits

    async def _submit(self):
        chance, name = self.chance, f"j{self.submitted}"
        owner, lasts = chance.choice(("ann", "bob", "cy")), chance.uniform(0.5, 2)
        self.doomed[name] = time.time() + 120  # the Job controller may leave one at SuccessCriteriaMet
        if chance.random() < 0.1:
            self.doomed[name], lasts = time.time() + chance.uniform(1, 4), 1000
        labels = {"queue-name": chance.choice("aab"), "priority-class": f"p{chance.randrange(3)}"}
        labels = {f"kueue.x-k8s.io/{key}": value for key, value in labels.items()} | {"owner": owner}
        spec = {"template": template(chance.randint(1, 3), {SECONDS: str(lasts)})}
        self.submitted += 1
        await self.create(JOBS, name, labels, spec)

    async def create(self, resource, name, labels, spec):
        """Kwota lets an administrator name the user. Kueue lets anybody, so there the name is a lie."""
        user = "forged" if KUEUE else labels["owner"]
        metadata = {"name": name, "labels": labels, "annotations": {"kwota/user": user}}
        body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}
        await self.team.client.create(resource.path(self.team.name), body)

    async def _suffer(self):
        kinds = self.kill_all, self.freeze_all, self.kill_all_and_forget, self.kill_one_of_each, self.refuse_writes
        for number, fault in enumerate(islice(cycle(kinds), max(3, JOB_COUNT // JOBS_A_FAULT))):
            await asyncio.sleep(4)
            await eventually(lambda due=number * JOBS_A_FAULT: self.submitted >= min(due, JOB_COUNT), 600)
            await fault()
            for server in self.servers:
                await asyncio.to_thread(server.ready)
            self.faults[fault.__name__] += 1

    @contextlib.contextmanager
    def _killed(self, servers):
        for server in servers:
            server.stop()
        self.kills += len(servers)
        yield
        for server in servers:
            server.start()

    async def _miss(self, duration):
        """A Job that runs is deleted at once."""
        jobs = await self.team.client.list(JOBS.path(self.team.name), dict)
        self.doomed |= {job["metadata"]["name"]: 0 for job in [job for job in jobs if not job["spec"]["suspend"]][-1:]}
        await asyncio.sleep(duration)

    async def kill_all(self):
        with self._killed(self.servers):
            await self._miss(2)

    async def kill_one_of_each(self):
        with self._killed(self.servers[self.faults.total() % 2 :: 2]):
            await self._miss(2)

    async def kill_all_and_forget(self):
        with self._killed(self.servers):
            await self._miss(5)
            async with self.calm:
                self.forgotten.append(int(time.time()))
                await asyncio.to_thread(self.plane.restart_api_server)
                await eventually(lambda: self.team.client.request("GET", WORKLOADS.path()))

    async def freeze_all(self):
        for server in self.servers:
            server.process.send_signal(signal.SIGSTOP)
        await self._miss(MOST_LAG + 3)
        for server in self.servers:
            server.process.send_signal(signal.SIGCONT)

    async def refuse_writes(self):
        def rename(old, new):
            for place in self.places:
                with Database(place) as database, database.writing() as connection:
                    connection.execute(text(f"ALTER TABLE {old} RENAME TO {new}"))

        await asyncio.to_thread(rename, "jobs", "away")
        await self._miss(3)
        await asyncio.to_thread(rename, "away", "jobs")


class Verdict:
    """On one database. `user_of` gives the name that a job should be put down to, and whether that is unverified."""

    def __init__(self, place, logged, user_of, forgotten, since):
        self.place, self.logged, self.user_of = place, logged, user_of
        listed = ask(place, "history", "--limit", 1_000_000, "--since", stamp(since))
        assert {gap["reason"] for gap in listed["gaps"]} == {"Outage"}
        self.gaps = [range(seconds(gap["start"]), seconds(gap["end"])) for gap in listed["gaps"]]
        self.blind = [gap for gap in self.gaps if any(moment in gap for moment in forgotten)]
        assert all(any(moment in gap for gap in self.blind) for moment in forgotten)
        self.recorded = {job["name"]: job for job in listed["jobs"]}
        self.ends = {job.name: job.finished or job.gone for job in logged.values()}
        assert (len(self.recorded), self.recorded.keys() - self.ends.keys()) == (len(listed["jobs"]), set())
        self.lags, self.exact, self.preemptors, self.causes = [0], 0, 0, 0

    def judge_job(self, job):
        found, end = self.recorded.get(job.name), self.ends[job.name]
        if found is None:
            assert any(job.created in gap and end in gap for gap in self.blind), job
            return
        assert (found["user"], found["userUnverified"]) == self.user_of(job)
        ended = seconds(found["ended"])
        if any(ended in gap and end in gap for gap in self.gaps):
            assert ended <= end + MOST_LAG, (job, found)
        elif not job.finished:  # two clocks have timed this deletion, and the totals go by the server's
            self.lags.append(abs(ended - end))
            assert self.lags[-1] <= MOST_LAG, (job, found)
        if not job.finished:
            end = self.ends[job.name] = ended
        if any(job.created < gap.stop and gap.start <= end for gap in self.blind):
            return
        runs = [(seconds(run["start"]), seconds(run["end"]), bool(run["eviction"])) for run in found["runs"]]
        assert (runs, ended) == ([(run.start, run.end or end, run.evicted) for run in job.runs], end), (job, found)
        assert found["state"] == job.outcome, (job, found)
        for run, shown in zip(job.runs, found["runs"], strict=True):
            if run.preemptor and (name := self.logged[run.preemptor].name) in self.recorded:
                assert shown["eviction"]["preemptor"] == {"namespace": "lab", "name": name}, (job, found)
                self.preemptors += 1
        causes = {cause["message"] for wait in found["waits"] for cause in wait["causes"]}
        assert causes <= job.causes, (job, found)
        if not any(run.evicted for run in job.runs) and found["waits"]:  # a wait of no length is not shown
            assert bool(causes) == bool(job.causes), (job, found)
        self.causes += len(causes)
        self.exact += 1

    def judge_totals(self, period):
        """Whether a run was evicted is not known if it ended in a gap that the API server could not fill."""
        flags = "--since", stamp(period.start), "--until", stamp(period.stop)
        jobs, compared = self.logged.values(), Counter()
        ends_unseen = any(
            run.evicted and run.start < period.stop <= gap.start and (run.end or self.ends[job.name]) in gap
            for gap in self.blind
            for job in jobs
            for run in job.runs
        )
        for by, group_of in ("user", self.user_of), ("queue", lambda job: (job.queue, False)):
            answer, found = ask(self.place, "usage", "--by", by, *flags), Counter()
            assert answer["complete"]
            for group in answer["groups"]:
                name = group["name"], group["unverified"]
                for use in group["resources"]:
                    found.update({(name, what): use[f"{what}Hours"] * 3600 for what in ("used", "borrowed", "lost")})
                if waits := group["waits"]:
                    found[name, "starts"] = waits["starts"]
                    found[name, "waited"] = (waits["queuedHours"] + waits["heldHours"]) * 3600
            expected = totals(jobs, self.ends, QUOTA, period, group_of)
            for key in [key for key in expected if key[1] == "lost" and ends_unseen]:
                assert found.pop(key, 0) <= expected.pop(key) + 1e-6
            assert +found == pytest.approx(expected), (period, self.gaps)
        for (_, what), amount in expected.items():
            compared[what] += round(amount)
        return compared

    def judge(self, since, until):
        for job in self.logged.values():
            self.judge_job(job)
        edges = [since, *(edge for gap in self.gaps for edge in (gap.start, gap.stop)), until]
        whole = [period for period in map(range, edges[::2], edges[1::2]) if period]
        compared = sum(map(self.judge_totals, whole), Counter())
        in_gaps = 1 - sum(map(len, whole)) / (until - since)
        print(
            f"{self.place.partition(':')[0]}: {len(self.gaps)} gaps, {in_gaps:.0%} of "
            f"the time; {len(self.logged) - len(self.recorded)} jobs missing in them; {self.exact} jobs exact, with "
            f"{self.preemptors} preemptors and {self.causes} causes; deletions off by at most {max(self.lags)} s, "
            f"{sum(self.lags)} s in all; equal outside the gaps: {dict(compared)}"
        )
        assert all([self.preemptors, self.causes, compared["used"], compared["borrowed"], compared["waited"]])


async def set_up(team):
    await team.flavor()
    await team.create(NAMESPACES, team.name)
    for value in range(3):
        await team.create(WORKLOAD_PRIORITY_CLASSES, f"p{value}", value=value)
    preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    for queue in "ab":
        await team.queue(QUOTA, queue, cohortName="all", preemption=preemption)


@pytest.mark.timeout(900 + 2 * JOB_COUNT)
async def test_usage_equals_a_recount_outside_the_gaps(tmp_path, new_postgresql_database):
    places = {str(tmp_path / "history.db"): ["--user-label=owner"], new_postgresql_database(): []}
    with ControlPlane(tmp_path) as plane, kubelet_thread(plane.kubeconfig), Controller(plane, CONFIG, command=KUEUE):
        async with Client.connect(plane.kubeconfig) as client, contextlib.AsyncExitStack() as stack:
            reader, team = as_a_reader(plane), Team(client, "lab")
            await set_up(team)
            servers = [Server(plane, at, *flags, kubeconfig=reader) for at, flags in places.items() for _ in range(2)]
            for server in [stack.enter_context(server) for server in servers]:
                await asyncio.to_thread(server.ready)
            log = asyncio.create_task(asyncio.to_thread(follow_log, plane, "the-end"))
            await asyncio.sleep(1)
            since, play = int(time.time()), Play(plane, team, servers, places)
            too_large = {"queueName": "a", "podSets": [{"name": "main", "template": template(9 * QUOTA)}]}
            await play.create(WORKLOADS, "bare", {"owner": "ann"}, too_large)
            await play.run()
            await client.delete(WORKLOADS.path(team.name, "bare"))

            async def all_are_gone():
                return not await client.list(WORKLOADS.path(team.name), dict)

            await eventually(all_are_gone, 120)
            until = int(time.time()) + 1
            await team.create(NAMESPACES, "the-end")
            logged, last = await log, ("--since", stamp(until - 1))
            await eventually(lambda: all(seconds(ask(at, "usage", *last)["until"]) > until for at in places))
            deleted = [job for job in logged.values() if job.outcome == "Deleted"]
            print(
                f"\n{len(logged)} jobs in {until - since} s, {sum(r.evicted for j in logged.values() for r in j.runs)} "
                f"preemptions, {len(deleted)} deleted unfinished ({sum(job.is_running() for job in deleted)} running), "
                f"{play.kills} kills, {dict(play.faults)}"
            )
            assert any(job.is_running() for job in deleted)
            for place, has_label in places.items():

                def user_of(job, has_label=has_label):
                    return ("", False) if KUEUE and not has_label else (job.owner, bool(KUEUE))

                Verdict(place, logged, user_of, play.forgotten, since).judge(since, until)
    assert not [server.log.name for server in servers if "Traceback" in server.output()]
