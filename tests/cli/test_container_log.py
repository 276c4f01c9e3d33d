"""A log whose stream is cut. `tests/system/test_up_and_down.py` restarts a real API server under one."""

import pytest

from kwota.cli.everyday import container_log
from kwota.kube.errors import NotFound, Unavailable

CUT = Unavailable("no answer")


async def follow(*readings):
    """Each is whether the container has ended, and what each request then gets. Returns the output and the notes."""
    output, notes, answers = [], [], []

    async def stream(options):
        for chunk in answers.pop(0):
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    log = container_log.ContainerLog("train", stream, output.append, notes.append)
    for has_ended, *given in readings:
        answers += given
        log.catch_up(has_ended=has_ended)
        await log.finish()
        assert not answers
    return b"".join(output), notes


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(container_log, "_PAUSE_SECONDS", -1)


async def test_a_stream_that_ends_as_if_the_log_had_is_taken_up_again():
    readings = (False, [b"1\n", b"2"]), (False, [b"1", b"\n2\n3\n"]), (True, [b"1\n2\n3\n4\n"]), (True,)
    assert await follow(*readings) == (b"1\n2\n3\n4\n", [])


async def test_an_outage_is_told_once_and_costs_no_line():
    readings = (False, [b"1\n", CUT]), (False, [CUT]), (True, [CUT]), (True, [b"1\n2\n"]), (True,)
    assert await follow(*readings) == (b"1\n2\n", ["The log of train breaks off: no answer"])


async def test_a_log_that_was_rotated_meanwhile_goes_on_from_now():
    output, [_, note] = await follow((False, [b"1\n", CUT]), (False, [b"7\n8\n"], [b"9\n"]))
    assert (output, "a part of it may be missing" in note) == (b"1\n9\n", True)


@pytest.mark.parametrize("last", [b"7\n8\n", NotFound("the pod is gone", 404)])
async def test_a_log_that_was_followed_to_its_end_needs_no_note(last):
    assert await follow((False, [b"1\n"]), (True, [last]), (True,)) == (b"1\n", [])
