"""Runs the `console` blocks of a page as a reader would, and holds each command to the output that the page shows."""

import contextlib
import re
import shutil
import subprocess
import time
from pathlib import Path

from tests.support.control_plane import programs
from tests.support.local_queue import LocalQueueHome

ROOT = Path(__file__).parents[2]
# These only look, so a reader who is too early runs them again.
LOOKS = ("kwota logs ", "kwota top", "kwota explain ")
CLOCK_OR_DURATION = re.compile(r"\b(?:\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d\b|\b(?:\d+[hms])+\b")


def transcript(page):
    """Pairs of a command and its output. A command goes on after a backslash, and to the end of a here-document."""
    blocks = re.findall(r"^```console\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return re.findall(
        r"^\$ ((?:.*\\\n)*(?:.*<<EOF\n(?:.*\n)*?EOF$|.*))\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.MULTILINE
    )


def matches(shown, printed):
    """A line of `...` stands for any lines, and a time for any other."""
    shown, printed = (CLOCK_OR_DURATION.sub("TIME", text) for text in (shown, printed))
    lines = (r"(?:.*\n)*" if line == "...\n" else re.escape(line) for line in shown.splitlines(keepends=True))
    return bool(re.fullmatch("".join(lines), printed))


@contextlib.contextmanager
def reader(folder, kwota):
    """An empty home, the examples, and the program `kwota` and kubectl on the PATH."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    with LocalQueueHome(folder, kwota=[kwota]) as home:
        home.env["PATH"] = f"{Path(kwota).parent}:{programs()}:{home.env['PATH']}"
        yield home


def follow(page, home):
    steps = transcript(page)
    assert steps, f"{page} shows no commands"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    for command, shown in steps:
        print("$", command, flush=True)
        if command.startswith("export "):
            exported = subprocess.check_output(["sh", "-c", f"{command}; env -0"], cwd=home.folder, env=home.env)
            home.env.update(entry.split("=", 1) for entry in exported.decode().split("\0") if entry)
            continue
        deadline = time.monotonic() + (60 if command.startswith(LOOKS) else 0)
        while True:
            done = subprocess.run(["sh", "-c", command], cwd=home.folder, env=home.env, timeout=300, **pipes)
            if not done.returncode and matches(shown, done.stdout):
                break
            assert time.monotonic() < deadline, f"status {done.returncode}:\n{done.stdout}\nbut {page} has:\n{shown}"
