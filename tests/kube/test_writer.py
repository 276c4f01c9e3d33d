import asyncio
import time

import pytest

from kwota.kube.errors import Unavailable
from kwota.kube.events import Recorder
from kwota.kube.resources import EVENTS, JOBS
from kwota.kube.throttle import TokenBucket
from kwota.kube.writer import Priority, Writer
from tests.support.controller import eventually


class Desk:
    def __init__(self, bucket=None):
        self.bucket = bucket or TokenBucket()
        self.writer = Writer(self.bucket)
        self.done = []

    def submit(self, key, priority, label=None):
        async def action():
            await self.bucket.take()
            self.done.append(label or key)

        self.writer.submit(key, priority, action)

    async def run_until(self, probe):
        task = asyncio.create_task(self.writer.run())
        await eventually(probe)
        task.cancel()


async def test_the_last_action_of_a_key_runs_at_the_highest_priority_asked():
    desk = Desk()
    desk.submit("other", Priority.NORMAL)
    desk.submit("key", Priority.REASON, "first")
    desk.submit("key", Priority.URGENT, "second")
    desk.submit("key", Priority.REASON, "third")
    desk.submit("cancelled", Priority.URGENT)
    desk.writer.cancel("cancelled")
    await desk.run_until(lambda: desk.writer.idle)
    assert desk.done == ["third", "other"]


async def test_a_failed_action_is_retried_and_never_overlaps_its_successor():
    desk, steps = Desk(), []

    async def flaky():
        steps.append("begin")
        if len(steps) == 3:
            desk.writer.submit("key", Priority.URGENT, flaky)
        await asyncio.sleep(0.01)
        steps.append("end")
        if len(steps) == 2:
            raise Unavailable("not now")

    desk.writer.submit("key", Priority.URGENT, flaky)
    await desk.run_until(lambda: len(steps) == 6)
    assert steps == ["begin", "end"] * 3


async def test_under_a_rate_limit_admissions_go_first_and_nothing_starves():
    desk = Desk(TokenBucket(qps=200, burst=10))
    for n in range(200):
        for priority in reversed(Priority):
            desk.submit((priority, n), priority)
    began = time.monotonic()
    await desk.run_until(lambda: {priority for priority, _ in desk.done} == set(Priority) and len(desk.done) > 100)
    assert len(desk.done) <= 10 + 200 * (time.monotonic() - began) + 1
    assert sum(priority == Priority.URGENT for priority, _ in desk.done) > 0.7 * len(desk.done)


@pytest.mark.parametrize("name", ["job", "j" * 235 + ".x"])
async def test_events_coalesce_and_their_backlog_is_bounded(client, namespace, name):
    desk = Desk()
    recorder = Recorder(client, desk.writer, backlog=2)
    for reason, note in [("Dropped", "oldest"), ("Started", "replaced"), ("Started", "é" * 600), ("Stopped", "last")]:
        recorder.record(JOBS, f"{namespace}/{name}", "uid", reason, note)
    await desk.run_until(lambda: desk.writer.idle)
    events = await client.list(EVENTS.path(namespace), dict)
    assert {event["reason"]: event["note"] for event in events} == {"Started": "é" * 512, "Stopped": "last"}
