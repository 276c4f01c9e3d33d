"""What the queue on this machine survives."""

import json
import signal
import time

import pytest

from tests.support.local_queue import LocalQueueHome, until
from tests.system.crashes import run_amid_kills


@pytest.fixture
def here(tmp_path):
    with LocalQueueHome(tmp_path) as home:
        yield home


def until_told(name):
    return f"echo {name} >> starts; until test -e {name}-may-end; do sleep 0.1; done; echo {name} ends"


def test_nothing_is_lost_to_down_a_kill_or_a_reboot(here):
    here.run("up")
    here.submit("first", until_told("first"), "--gpus", 2)
    here.submit("second", until_told("second"), "--gpus", 2)
    here.submit("third", "echo third", "--gpus", 2)
    until(lambda: here.lines("starts"))

    assert "Still running: 1 job (first)" in here.run("down").stdout
    assert "down already" in here.run("down").stdout
    assert "is down; `kwota up`" in here.run("top", status=1).stderr
    (here.folder / "first-may-end").touch()
    until(lambda: not here.processes())
    del here.env["CUDA_VISIBLE_DEVICES"]
    assert here.run("up").stdout.startswith(f"The queue is up, with GPUs {here.gpus[0]}")
    assert "only after `kwota down`" in here.run("up", env={"CUDA_VISIBLE_DEVICES": "other"}).stderr
    here.run("wait", "first")
    until(lambda: len(here.lines("starts")) == 2)

    here.kill("kwota.local.daemon")
    until(lambda: not here.processes("--kubeconfig", "etcd", "kwota.local.agent"))
    here.run("up")
    assert here.lines("starts") == ["first", "second"]

    here.kill("kwota.local.daemon", "kwota.local.keeper")  # as a reboot does
    until(lambda: not here.processes())
    here.run("up")
    until(lambda: len(here.lines("starts")) == 3)

    assert "Stopping 1 job (second)" in here.run("down", "--stop-jobs").stdout
    until(lambda: not here.processes())
    (here.folder / "second-may-end").touch()
    with here.popen("up", "--foreground") as foreground:
        assert foreground.stdout.readline().startswith("The queue is up")
        here.run("wait", "second", "third")
        assert here.lines("starts") == ["first", "second", "second", "second"]
        assert [here.run("logs", name).stdout for name in ("first", "third")] == ["first ends\n", "third\n"]
        foreground.send_signal(signal.SIGTERM)
        assert foreground.wait(60) == 0
    until(lambda: not here.processes())


def test_the_history_outlives_its_jobs_and_the_queue(here):
    here.run("up")
    here.submit("brief", "sleep 2", "--gpus", 2)
    here.run("wait", "brief")
    until(lambda: "Succeeded" in here.popen("history").communicate()[0])
    here.kubectl("delete", "job", "brief")
    here.run("down")
    (job,) = json.loads(here.run("history", "-o", "json").stdout)["jobs"]
    assert (job["name"], job["state"], bool(job["user"]), job["runSeconds"] >= 2) == ("brief", "Succeeded", True, True)
    assert job["runs"][0]["hours"]["nvidia.com/gpu"] == pytest.approx(2 * job["runSeconds"] / 3600)


def test_time_spent_down_counts_against_no_limit_of_a_job_that_had_ended_or_was_cut_short(here):
    here.run("up")
    here.submit("ended", until_told("ended"), "--gpus", 1, "--time", "20s")
    here.submit("cut", until_told("cut"), "--gpus", 1, "--time", "20s")
    both_due = time.monotonic() + 20
    until(lambda: len(here.lines("starts")) == 2)
    here.run("down")
    (here.folder / "ended-may-end").touch()
    until(lambda: len(here.processes("kwota.local.keeper")) == 1)
    here.run("down", "--stop-jobs")
    (here.folder / "cut-may-end").touch()
    time.sleep(max(0, both_due - time.monotonic()))
    here.run("up")
    here.run("wait", "ended", "cut")
    assert sorted(here.lines("starts")) == ["cut", "cut", "ended"]


def test_each_job_runs_once_while_the_controller_and_the_agent_are_killed(here):
    here.run("up")
    assert all(run_amid_kills(here, jobs=24, seed=1))


def test_the_demo_borrows_preempts_and_waits(here):
    here.run("up", "--demo")

    def running():
        return {job["metadata"]["name"] for job in here.get("jobs")["items"] if job["status"].get("ready")}

    until(lambda: running() == {"vision-train", "vision-tune", "speech-train"})
    assert "speech-train" in here.run("explain", "vision-sweep").stdout
    assert "preempted: saving a checkpoint" in here.run("logs", "vision-sweep").stdout
    here.run("down", "--delete")
    assert not any(here.state.iterdir())
    until(lambda: not here.processes())


def test_a_log_is_followed_through_a_restart_of_the_api_server(here):
    here.run("up")
    here.submit("long", f"echo before; {until_told('long')}")
    with here.popen("logs", "-f", "long", "--kubeconfig", here.as_a_cluster()) as following:
        try:
            assert following.stdout.readline() == "before\n"
            here.run("down")
            here.run("up")
            (here.folder / "long-may-end").touch()
            assert (following.communicate(timeout=90)[0], following.returncode) == ("long ends\n", 0)
        finally:
            following.kill()
