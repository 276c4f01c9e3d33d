"""`kwota plan` as a process: its page in the manual, and its end."""

import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import kwota
from tests.support.offline import KWOTA, queue, save
from tests.support.transcripts import ROOT, follow


@pytest.mark.slow
def test_from_an_export_to_a_purchase_figure(tmp_path):
    trace = shutil.copy(ROOT / "examples/planning/sacct.txt", tmp_path)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    follow("docs/planning.md", SimpleNamespace(folder=tmp_path, env=env))
    queues = kwota.simulate(tmp_path / "planned.yaml", trace=trace, demand=1.5, checkpoint="1h").queues.values()
    assert sum(each.resources["nvidia.com/gpu"].quota for each in queues) == 88
    assert max(each.delay.p95 for each in queues) <= 3600


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_terminal_gets_a_bar_and_no_trial_outlives_the_command(tmp_path, number):
    ours_end, its_end = pty.openpty()
    trace = tmp_path / "trace.csv"
    trace.write_text("\n".join(["name,queue,submit,duration,cpu", *(f"j{n},main,{n},60,1" for n in range(5000))]))
    args = [*KWOTA, "plan", save(tmp_path / "in.yaml", *queue()), "--trace", trace, "--target", "max<=0"]
    options = {"stdout": subprocess.PIPE, "stderr": its_end, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(args, start_new_session=True, **options) as process:
        os.close(its_end)
        shown = b""
        while b"Trials" not in shown or not (trials := psutil.Process(process.pid).children()):
            shown += os.read(ours_end, 4096)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert process.wait() in (130, -number)
        assert number == signal.SIGKILL or not any(each.is_running() for each in trials)
        assert process.communicate(timeout=30)[0] == b""  # it ends when the last process that shares it does
    os.close(ours_end)
