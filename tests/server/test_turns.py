"""One caller with many requests holds up nobody else for longer than one of them takes."""

import asyncio

from kwota.kube.turns import MOST_OPEN_REQUESTS, Threads, TooManyRequests, Turns


async def test_users_take_turns_and_a_flood_is_refused():
    turns, thread, served = Turns(), Threads(1), []

    async def ask(user):
        async with turns.of(user):
            await thread.run(lambda: served.append(user))

    outcomes = await asyncio.gather(*map(ask, ["flood"] * 20 + ["ann", "bob"]), return_exceptions=True)
    assert served == ["flood", "ann", "bob", *["flood"] * (MOST_OPEN_REQUESTS - 1)]
    assert sum(isinstance(each, TooManyRequests) for each in outcomes) == 20 - MOST_OPEN_REQUESTS
    await ask("flood")
    assert len(served) == MOST_OPEN_REQUESTS + 3
