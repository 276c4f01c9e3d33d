"""`submit`, `wait`, `logs` and `cancel`, on one queue that `kwota up` has made."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from kwota.offline.run.gpus import Gpus
from tests.support.local_queue import LocalQueueHome, until
from tests.support.offline import UNTIL_TWO_HAVE_BEGUN, job, ours, queue, save

FOREVER = "sleep 600"


@pytest.fixture(scope="module")
def here():
    """Its folder is open to all, so that only Kwota keeps other accounts out."""
    with tempfile.TemporaryDirectory() as folder, LocalQueueHome(Path(folder)) as home:
        os.chmod(folder, 0o755)
        home.run("up", env={"ONLY_FOR_UP": "1"})
        yield home


def test_a_command_runs_as_typed_in_the_submitters_folder_and_environment(here):
    words = ["$(HOME)", "*", "$$", "$$(A)", "a b", "", "--name", "é", "'\"\\"]
    script = "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]))"
    flags = ["--name", "echo", "--gpus", 2, "-e", "GIVEN=$(MINE) x=y"]
    submitted = here.run("submit", *flags, sys.executable, "-c", script, *words, env={"MINE": "$(HOME)$$\nmore"})
    assert (submitted.stdout, submitted.stderr) == ("echo\n", "echo has started.\n")
    arguments, folder, env = json.loads(here.run("logs", "-f", "echo").stdout)
    assert (arguments, folder) == (words, str(here.folder))
    assert (env["MINE"], env["GIVEN"], env.get("ONLY_FOR_UP")) == ("$(HOME)$$\nmore", "$(MINE) x=y", None)
    assert env["CUDA_VISIBLE_DEVICES"].split(",") == here.gpus
    assert here.run("wait", "echo").stderr == "echo succeeded.\n"
    assert "echo exists already" in here.submit("echo", "true", status=1).stderr


@pytest.mark.parametrize(("flags", "tries"), [((), 1), (("--retries", 1), 2)])
def test_a_failed_job_is_tried_again_only_if_asked(here, flags, tries):
    here.submit(name := f"fails{tries}", f"echo try >> {name}; exit 3", *flags)
    assert "exited with code 3" in here.run("wait", name, status=1).stderr
    assert len(here.lines(name)) == tries


def test_a_job_waits_with_its_cause_until_cancel_frees_the_quota(here):
    here.submit("holder", f"echo $$ > holder; echo holding; {FOREVER}", "--gpus", 2)
    assert here.submit("next", "echo its turn", "--gpus", 1).stderr.startswith("next waits. It needs 1 nvidia.com/gpu")
    assert here.run("logs", "next").stderr.startswith("next waits;")
    here.run("wait", "--timeout", "1s", "next", status=124)
    pid = int(until(lambda: here.lines("holder"))[0])
    with here.popen("logs", "-f", "next") as following:
        assert here.run("cancel", "holder").stdout == "holder is cancelled.\n"
        assert following.communicate(timeout=90)[0] == "its turn\n"
    assert not psutil.pid_exists(pid)
    assert here.run("logs", "holder").stdout == "holding\n"
    assert "no Job or array holder" in here.run("wait", "holder", status=1).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--gpus", 3), "this machine has 2"),
        (("--cpus", 9999), "can never get more than"),
        (("--cpus", 9999, "--array", "0-5"), "never-0 could never start"),
        (("--queue", "defualt"), "--queue: there is no LocalQueue defualt (did you mean default?)"),
        (("--priority", "hihg"), "did you mean high?"),
        (("--image", "busybox"), "--image is for a cluster"),
        (("--after", "nothing"), "--after: there is no job or array nothing"),
        (("--after-any", "jbo/a"), "--after-any: Kwota queues no kind 'jbo'"),
    ],
)
def test_a_job_that_can_never_start_is_refused_and_leaves_nothing(here, flags, cause):
    refused = here.submit("never", "true", *flags, status=1)
    assert (refused.stdout, cause in refused.stderr) == ("", True), refused.stderr
    assert "never" not in here.kubectl("get", "jobs", "-o", "name")


def test_a_job_follows_every_task_of_an_array_and_learns_of_a_failure(here):
    task = "until test -e go; do sleep 0.1; done; echo part >> order; test $JOB_COMPLETION_INDEX = 0"
    here.submit("parts", task, "--cpus", "10m", "--array", "0-1")
    waiting = here.submit("merge", "echo merge >> order", "--after", "parts").stderr
    assert waiting.startswith("merge waits. It waits for parts-0, parts-1 to succeed.")
    here.submit("sweep-up", "echo sweep-up >> order", "--after-any", "parts,merge")
    (here.folder / "go").touch()
    assert "its dependency parts-1, which failed" in here.run("wait", "merge", status=1).stderr
    here.run("wait", "sweep-up")
    assert here.lines("order") == ["part", "part", "sweep-up"]
    late = here.submit("too-late", "true", "--after", "parts-1").stderr
    assert (late.startswith("too-late will not start."), "parts-1, which failed" in late) == (True, True), late


def test_an_array_keeps_to_its_limit_and_outlives_a_failed_task(here):
    script = f"""echo + >> tally; echo $JOB_COMPLETION_INDEX; {UNTIL_TWO_HAVE_BEGUN}
        sleep 0.5; echo - >> tally; test $JOB_COMPLETION_INDEX != 1"""
    here.submit("sweep", script, "--cpus", "10m", "--array", "0-3,10%2")
    report = here.run("wait", "sweep", status=1).stderr.splitlines()
    assert (report[0].split(":")[0], report[1:]) == ("sweep-1 failed", ["4 of 5 jobs succeeded."])
    assert here.run("logs", "sweep").stdout.split() == ["0", "1", "2", "3", "10"]
    marks = here.lines("tally")
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks))) == 2
    explained = here.run("explain", "sweep").stdout
    assert ("/sweep-1 has finished" in explained, "4 succeeded, 1 failed" in explained) == (True, True), explained
    assert [
        row.split()[2]
        for row in here.run("list", "workload").stdout.splitlines()
        if "-sweep-" in row and "Failed" in row
    ] == ["sweep-1"]
    assert "`kwota cancel sweep-1`" in here.submit("sweep", "true", "--array", "1", status=1).stderr
    here.run("cancel", "sweep-1")
    assert "sweep lacks 1 task" in here.run("wait", "sweep", status=1).stderr
    here.submit("sweep", "true", "--array", "1")
    assert here.run("wait", "sweep").stderr == "5 of 5 jobs succeeded.\n"
    assert len(here.run("cancel", "sweep").stdout.splitlines()) == 5


@pytest.mark.parametrize(
    ("program", "advice"),
    [("./nope.sh", "not an existing file"), ("plain.py", "its interpreter"), ("ls | wc", "sh -c"), ("pyton", "PATH")],
)
def test_a_program_that_cannot_run_is_refused_with_advice(here, program, advice):
    (here.folder / "plain.py").touch()
    assert advice in here.run("submit", "--", program, status=1).stderr


def test_an_array_is_refused_whole_if_a_tasks_name_is_taken(here):
    here.submit("clash-2", "true")
    assert "clash-2 exists already" in here.submit("clash", "true", "--array", "0-4", status=1).stderr
    assert "clash-0" not in here.kubectl("get", "jobs", "-o", "name")


def test_submit_waits_out_a_restart_of_the_controller(here):
    here.kill("--install")
    here.submit("patient", "true")
    here.run("wait", "patient")


def test_processes_that_outlive_their_keeper_are_killed_before_the_job_runs_again(here):
    here.submit("orphan", f"echo $$ >> orphans; exec {FOREVER}", "--gpus", 1)
    first = psutil.Process(int(until(lambda: here.lines("orphans"))[0]))
    keeper = first.parent()
    for process in (*(child for child in keeper.children() if child != first), keeper):
        process.kill()
    until(lambda: len(here.lines("orphans")) == 2)
    assert not first.is_running() or first.status() == psutil.STATUS_ZOMBIE
    here.run("cancel", "orphan")


def test_a_job_whose_end_cannot_be_recorded_for_a_while_does_not_run_again(here):
    here.submit("stuck", "echo $PPID >> keepers; until test -e stuck-may-end; do sleep 0.1; done; touch stuck-ended")
    folder = Path(psutil.Process(int(until(lambda: here.lines("keepers"))[0])).cmdline()[-1])
    until(lambda: here.get("job", "stuck")["status"].get("ready"))
    (in_the_way := folder / ".progress.json.new").mkdir()
    (here.folder / "stuck-may-end").touch()
    until((here.folder / "stuck-ended").exists)
    here.run("wait", "--timeout", "2s", "stuck", status=124)
    in_the_way.rmdir()
    here.run("wait", "stuck")
    assert len(here.lines("keepers")) == 1


def test_a_job_waits_for_gpus_that_another_program_holds_and_explain_says_so(here):
    other = Gpus(here.gpus)
    held = until(lambda: other.take(2))
    here.submit("shut-out", "echo in", "--gpus", 1)
    until(lambda: "`kwota run` holds its GPUs" in here.run("explain", "shut-out").stdout)
    assert here.run("logs", "shut-out").stdout == ""
    other.give_back(held)
    here.run("wait", "shut-out")


def test_a_job_is_stopped_at_its_time(here):
    here.submit("slow", FOREVER, "--time", "1s")
    assert "slow was stopped" in here.run("wait", "slow", status=1).stderr


def test_the_log_of_a_preempted_run_stays(here):
    preempting = queue("strict", {"default": {"cpu": 1}}, preemption={"withinClusterQueue": "LowerPriority"})
    here.run("up", save(here.folder / "strict.yaml", *preempting))
    script = "test -e once && { echo again; exit; }; trap 'echo saved; exit 1' TERM; touch once; sleep 600 & wait"
    here.submit("victim", script, "--queue", "strict")
    until((here.folder / "once").exists)
    here.submit("urgent", "true", "--queue", "strict", "--priority", "high")
    here.run("wait", "urgent", "victim")
    assert here.run("logs", "victim").stdout == "saved\nagain\n"


def test_manifests_can_be_given_twice_and_one_failed_index_stops_no_other(here):
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 3, "backoffLimitPerIndex": 0}
    indexed = job("indexed", "echo ran >> indexes; test $JOB_COMPLETION_INDEX != 0", "big", spec=spec)
    indexed["spec"]["template"]["spec"]["containers"][0]["workingDir"] = str(here.folder)
    flavor = ours("ResourceFlavor", "labelled", spec={"nodeLabels": {"pool": "a"}})
    file = save(here.folder / "big.yaml", *queue("big", {"labelled": {"cpu": 999}})[1:], flavor, indexed)
    here.run("up", file)
    assert "exist already" in here.run("up", file).stderr
    here.run("wait", "indexed", status=1)
    assert (here.get("job", "indexed")["status"]["failedIndexes"], len(here.lines("indexes"))) == ("0", 3)


def test_on_a_cluster_an_image_is_needed_and_logs_come_from_the_pods(here):
    there = ("--kubeconfig", here.as_a_cluster())
    assert "--image is needed" in here.submit("remote", "true", *there, status=1).stderr
    here.submit("remote", 'echo one; sleep 1; echo "two $MINE"', "--image", "busybox", *there, env={"MINE": "secret"})
    assert here.run("logs", "-f", "remote", *there).stdout == "one\ntwo \n"
    assert here.run("logs", "remote", *there).stdout == "one\ntwo \n"
    assert here.kubectl("logs", "job/remote", "--tail", "1") == "two \n"


def test_a_users_own_kubeconfig_comes_first_with_a_note_and_is_not_edited(here):
    (own := here.folder / "home/.kube/config").parent.mkdir(exist_ok=True)
    shutil.copy(here.as_a_cluster(), own)
    before = own.read_bytes()
    try:
        assert "--context kwota-local" in here.run("up").stdout
        refused = here.submit("astray", "true", status=1)
        assert "For the queue on this machine, add --context kwota-local" in refused.stderr
        assert here.submit("aimed", "true", "--context", "kwota-local").stdout == "aimed\n"
        assert own.read_bytes() == before
    finally:
        own.unlink()


def test_the_other_commands_find_it(here):
    assert "default" in here.run("top").stdout
    assert "default" in here.run("list", "localqueue").stdout
    here.run("check")
    assert "no cluster to talk to" in here.run("controller", status=1).stderr  # a second one would over-admit


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another account")
def test_another_account_gets_into_nothing(here):
    def as_another(*argv):
        return subprocess.run(argv, user=65534, group=65534, extra_groups=[], capture_output=True, text=True, cwd="/")

    assert as_another("ls", here.state.parent).stdout == "kwota\n"
    for path in ("kubeconfig", "secrets/tokens.csv", "settings.json"):
        assert "Permission denied" in as_another("cat", here.state / path).stderr
    listening = [each for process in here.processes() for each in process.net_connections("all")]
    sockets = {each.laddr for each in listening if isinstance(each.laddr, str) and "etcd" in each.laddr}
    assert sockets == {"etcd.socket:0", "etcd-peer.socket:0"}
    for name in sockets:
        curl = ["curl", "-s", "--max-time", "5", "--unix-socket", here.state / name, "http://etcd/version"]
        assert (subprocess.run(curl, capture_output=True).returncode, as_another(*curl).returncode) == (0, 7)
    ports = {each.laddr for each in listening if each.status == psutil.CONN_LISTEN}
    assert ({address.ip for address in ports}, len(ports)) == ({"127.0.0.1"}, 3)
    curl = ["curl", "-sk", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}"]
    for path in ("api/v1/pods", "version", "readyz", "metrics", "containerLogs/default/echo/main"):
        answers = [as_another(*curl, f"https://127.0.0.1:{port}/{path}").stdout for _, port in ports]
        assert sorted(answers) == ["000", "401", "404"]  # the agent, the API server and the webhooks
