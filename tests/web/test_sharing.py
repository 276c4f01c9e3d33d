"""Many readers of one process."""

import asyncio
import time
from itertools import pairwise

from kwota.api.viewer import Viewer
from kwota.kube.turns import MOST_OPEN_REQUESTS, TooManyRequests
from kwota.web.sharing import SharedAnswers

ANN, BOB = Viewer("ann", frozenset(["a"])), Viewer("bob", frozenset(["a"]))


def giving(value, done):
    async def work():
        await asyncio.sleep(0)
        done.append(value)
        return value

    return work


async def test_an_answer_is_kept_only_for_the_same_user_with_the_same_rights():
    answers, viewers = (
        SharedAnswers(),
        [ANN, ANN, BOB, Viewer("ann", frozenset()), Viewer("ann", ANN.namespaces, False)],
    )
    asked = (answers.get(viewer, "same", giving(at, [])) for at, viewer in enumerate(viewers))
    assert await asyncio.gather(*asked) == [0, 0, 2, 3, 4]


async def test_one_who_asks_much_holds_nobody_up():
    answers, done = SharedAnswers(), []
    flood = [answers.get(ANN, number, giving("ann", done)) for number in range(MOST_OPEN_REQUESTS + 2)]
    got = await asyncio.gather(*flood, answers.get(BOB, 0, giving("bob", done)), return_exceptions=True)
    assert done.index("bob") == 1
    assert [type(each) for each in got[-4:]] == [str, TooManyRequests, TooManyRequests, str]
    assert await answers.get(ANN, "later", giving("again", done)) == "again"


async def test_it_rests_for_as_long_as_it_has_worked():
    answers, spans = SharedAnswers(), []

    async def work():
        began = time.monotonic()
        await asyncio.sleep(0.02)
        spans.append((began, time.monotonic()))

    await asyncio.gather(*(answers.get(Viewer(str(number)), "", work) for number in range(3)))
    rests = [(later - ended) / (ended - began) for (began, ended), (later, _) in pairwise(spans)]
    assert min(rests) > 0.9
