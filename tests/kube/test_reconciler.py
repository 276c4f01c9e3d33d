import asyncio

import pytest

from kwota.kube.errors import Unavailable
from kwota.kube.reconciler import Plan, Reconciler
from kwota.kube.throttle import TokenBucket
from kwota.kube.writer import Priority, Writer
from tests.support.controller import eventually


class Loop:
    """Keys that begin with "idle" need no write. `during` is called once, in the middle of the next write."""

    def __init__(self, writer, planning):
        self.reconciler = Reconciler("test", writer, self.write, self.plan if planning else None)
        self.done, self.during = [], None

    def plan(self, key):
        assert key != "broken"
        return None if key.startswith("idle") else Plan(Priority.NORMAL, lambda: self.write(f"{key} as planned"))

    async def write(self, key):
        self.done.append(key)
        during, self.during = self.during, None
        if during:
            during()


@pytest.fixture
async def writer():
    writer = Writer(TokenBucket())
    task = asyncio.create_task(writer.run())
    yield writer
    task.cancel()


def fail():
    raise Unavailable("try again")


async def test_many_marks_come_to_one_write(writer):
    loop = Loop(writer, planning=False)
    for key in "aaba":
        loop.reconciler.mark(key)
    await eventually(lambda: writer.idle)
    assert loop.done == ["a", "b"]


async def test_only_keys_with_a_plan_are_written_and_a_broken_one_stops_no_other(writer):
    loop = Loop(writer, planning=True)
    for key in ("broken", *(f"idle-{n}" for n in range(250)), "a"):
        loop.reconciler.mark(key)
    await eventually(lambda: loop.done)
    assert loop.done == ["a as planned"]


async def test_a_plan_is_dropped_if_its_key_is_marked_before_its_turn():
    writer = Writer(TokenBucket())
    loop = Loop(writer, planning=True)
    loop.reconciler.mark("a")
    await eventually(lambda: writer.backlog(Priority.NORMAL))
    loop.reconciler.mark("a")
    task = asyncio.create_task(writer.run())
    await eventually(lambda: writer.idle)
    task.cancel()
    assert loop.done == ["a"]


async def test_a_mark_during_a_write_is_planned_for_afterwards(writer):
    loop = Loop(writer, planning=True)
    loop.during = lambda: loop.reconciler.mark("a")
    loop.reconciler.mark("a")
    await eventually(lambda: loop.done == ["a as planned", "a as planned"])


async def test_a_retry_does_not_follow_the_old_plan(writer):
    loop = Loop(writer, planning=True)
    loop.during = fail
    loop.reconciler.mark("a")
    await eventually(lambda: loop.done == ["a as planned", "a"])


async def test_a_paused_key_is_written_when_the_pause_ends(writer):
    loop = Loop(writer, planning=False)
    loop.reconciler.pause("a", 0.2)
    for key in "aab":
        loop.reconciler.mark(key)
    await eventually(lambda: loop.done == ["b", "a"])
