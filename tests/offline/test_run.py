import os
import pty
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from kwota.errors import KwotaError
from kwota.offline.run.checks import check
from kwota.offline.run.gpus import Gpus
from kwota.offline.run.runner import Runner
from kwota.offline.setup import build_setup, read_files
from tests.support.offline import KWOTA, UNTIL_TWO_HAVE_BEGUN, configuration, job, kwota, ours, queue, save

pytestmark = pytest.mark.slow

GPU = "nvidia.com/gpu"
PREEMPTING = [
    *queue(preemption={"withinClusterQueue": "LowerPriority"}),
    ours("WorkloadPriorityClass", "high", value=9),
]


def urgent(script, *, once, **fields):
    """The job `high`, which preempts all others once a shell command succeeds, and the job that waits for that."""
    high = job("high", script, requests={"cpu": 4}, labels={"priority-class": "high"}, after="cue", **fields)
    return job("cue", f"until {once}; do sleep 0.02; done 2> /dev/null"), high


class Played:
    def __init__(self, folder, docs, visible=None, on_event=lambda event: None):
        setup, gpus = (
            build_setup(*read_files([save(folder / "in.yaml", *docs)], None)),
            Gpus(visible and visible.split(",")),
        )
        self.notes = setup.notes + check(setup, gpus)
        self.events, self._logs = [], folder / "logs"

        def note(job, event, _):
            self.events.append(f"{job.name} {event}")
            on_event(event)

        runner = Runner(setup, gpus, self._logs, note)
        runner.run(lambda: None)
        self.jobs = {each.name: each for each in runner.jobs}
        self.states = {each.name: each.state for each in runner.jobs}
        self.seconds = runner.elapsed.total_seconds()

    @property
    def logs(self):
        return {path.stem: path.read_text().strip() for path in self._logs.glob("*/*.log")}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *docs, **options: Played(tmp_path, docs, **options)


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def until(probe):
    deadline = time.monotonic() + 30
    while not probe():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_indexes_run_once_each_within_parallelism(run, tmp_path):
    script = f"echo + >> tally; echo $JOB_COMPLETION_INDEX; {UNTIL_TWO_HAVE_BEGUN}; sleep 0.1; echo - >> tally"
    played = run(*queue(), job("a", script, spec={"parallelism": 2, "completions": 5, "completionMode": "Indexed"}))
    assert played.logs == {f"a-{index}": str(index) for index in range(5)}
    marks = (tmp_path / "tally").read_text().split()
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks))) == 2


def test_a_work_queue_ends_when_its_pods_do(run):
    played = run(*queue(), job("a", "echo ${JOB_COMPLETION_INDEX-none}", spec={"parallelism": 3}))
    assert list(played.logs.values()) == ["none"] * 3


def test_quota_makes_jobs_take_turns(run):
    played = run(*queue(), *(job(name, requests={"cpu": 3}) for name in "ab"))
    assert played.events[2:] == ["a running", "b waiting", "a finished", "b running", "b finished"]


def test_jobs_follow_the_ends_of_others(run, tmp_path):
    later = job("judge", "exit 7", after="job/train", spec={"backoffLimit": 0})
    rest = job("report", "touch reported", after="judge"), job("tidy", "test -e trained", after_any="report")
    played = run(*queue(), *rest, later, job("train", "sleep 0.1; touch trained"))
    assert played.states == {"train": "finished", "judge": "failed", "report": "failed", "tidy": "finished"}
    assert not (tmp_path / "reported").exists()


def test_partial_admission_runs_fewer_pods_at_once(run):
    wide = job("a", spec={"parallelism": 9})
    wide["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] = "2"
    assert len(run(*queue(), wide).logs) == 4


def test_environment_and_references(run, tmp_path):
    env = [
        {"name": "A", "value": "x y"},
        {"name": "B", "value": "$(A) $(LATER) $$(A)"},
        {"name": "LATER", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['job-name']"}}},
    ]
    (tmp_path / "work").mkdir()
    command = {"command": ["sh", "-c", 'echo "$B|$0|${PWD##*/}"'], "args": ["$(LATER); ls"], "workingDir": "work"}
    assert run(*queue(), job("a", container={"env": env, **command})).logs == {"a-0": "x y $(LATER) $(A)|a; ls|work"}


def test_init_containers_run_in_turn_and_sidecars_end_with_the_pod(run):
    first = {"name": "first", "command": ["sh", "-c", "sleep 0.1; echo prepared > file"]}
    beside = {"name": "beside", "restartPolicy": "Always", "command": ["sleep", "600"]}
    played = run(*queue(), job("a", "cat file", pod={"initContainers": [beside, first]}))
    assert (played.states, played.logs["a-0.main"]) == ({"a": "finished"}, "prepared")


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, ["", "0,1", "2,3"]), ("7,GPU-a,5", ["", "7,GPU-a", "7,GPU-a"])]
)
def test_pods_never_share_a_gpu(run, visible, expected):
    script = 'own=$CUDA_VISIBLE_DEVICES; echo "$own"; mkdir "lock$own" && sleep 0.1 && rmdir "lock$own"'
    pair = job("a", script, requests={GPU: 2}, spec={"parallelism": 2, "completions": 2, "backoffLimit": 0})
    played = run(*queue(quota={"default": {"cpu": 1, GPU: 4}}), pair, job("b", script), visible=visible)
    assert set(played.states.values()) == {"finished"}
    assert sorted(played.logs.values()) == expected


def test_two_programs_never_hand_out_one_gpu():
    first, second = Gpus(list("abc")), Gpus(list("bcd"))
    assert first.take(2) == ["a", "b"]
    assert second.take(3) is None
    assert second.take(2) == ["c", "d"]
    assert first.take(1) is None
    second.give_back(["c", "d"])
    assert first.take(1) == ["c"]
    first.give_back("abc")


@pytest.mark.parametrize(("installed", "expected"), [(4, ["2", "3"]), (3, None), (0, None)])
def test_numbers_that_another_run_holds_are_skipped_only_for_real_devices(tmp_path, monkeypatch, installed, expected):
    (driver := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nseq 0 {installed - 1}\n")
    driver.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    first, second = Gpus(None), Gpus(None)
    assert first.take(2) == ["0", "1"]
    assert second.take(2) == expected
    first.give_back("01")
    second.give_back(expected or ())


def test_a_run_waits_for_the_gpu_of_another_and_says_so(run):
    other = Gpus(["shared"])
    held, docs = other.take(1), (*queue(quota={"default": {GPU: 1}}), job("a", requests={GPU: 1}))
    played = run(*docs, visible="shared", on_event=lambda event: event == "waiting" and other.give_back(held))
    assert played.events[-2:] == ["a waiting", "a finished"]


SWEEP = {"completionMode": "Indexed", "completions": 6, "parallelism": 1}


def test_an_index_that_fails_for_good_stops_no_other(run):
    played = run(*queue(), job("a", "test $JOB_COMPLETION_INDEX != 1", spec=SWEEP | {"backoffLimitPerIndex": 1}))
    assert sorted(played.logs) == ["a-0", "a-1", "a-1.try2", "a-2", "a-3", "a-4", "a-5"]
    assert (played.states, played.jobs["a"].pods.succeeded) == ({"a": "failed"}, 5)
    assert played.jobs["a"].detail.startswith("index 1 failed: container main of pod a-1.try2 exited with code 1")


def test_the_default_backoff_limit_does_not_count_beside_one_for_each_index(run):
    played = run(*queue(), job("a", "false", spec=SWEEP | {"completions": 9, "backoffLimitPerIndex": 0}))
    assert len(played.logs) == 9


def test_too_many_failed_indexes_end_the_job(run):
    played = run(*queue(), job("a", "false", spec=SWEEP | {"backoffLimitPerIndex": 0, "maxFailedIndexes": 1}))
    assert sorted(played.logs) == ["a-0", "a-1"]
    assert played.jobs["a"].detail.startswith("indexes 0, 1 failed, where maxFailedIndexes allows 1")


def test_a_failed_index_gives_its_quota_back(run):
    script = "test $JOB_COMPLETION_INDEX = 0 && until test -e b-ran; do sleep 0.02; done"
    spec = SWEEP | {"completions": 2, "parallelism": 2, "backoffLimitPerIndex": 0}
    played = run(
        *queue(), job("a", script, requests={"cpu": 2}, spec=spec), job("b", "touch b-ran", requests={"cpu": 2})
    )
    assert played.states == {"a": "failed", "b": "finished"}


def test_writing_to_dev_stderr_erases_nothing(run):
    assert run(*queue(), job("a", "echo one; echo two > /dev/stderr; echo three")).logs == {"a-0": "one\ntwo\nthree"}


def test_backoff_limit_bounds_the_tries(run):
    second_time_lucky = job("b", "test -e tried || { touch tried; false; }", spec={"backoffLimit": 1})
    played = run(*queue(), job("a", "exit 3", spec={"backoffLimit": 2}), second_time_lucky)
    assert played.states == {"a": "failed", "b": "finished"}
    assert sorted(played.logs) == ["a-0", "a-0.try2", "a-0.try3", "b-0", "b-0.try2"]
    assert "exited with code 3" in played.jobs["a"].detail


def test_a_preempted_job_hears_sigterm_and_later_runs_its_unfinished_indexes(run):
    script = """[ $JOB_COMPLETION_INDEX = 0 -o -e urgent ] && echo $$$$ > quick && exit
        trap 'echo saving; exit 0' TERM; sleep 600 & : > trapped; wait"""
    low = job("low", script, spec={"parallelism": 2, "completions": 2, "completionMode": "Indexed", "backoffLimit": 0})
    played = run(*PREEMPTING, low, *urgent("touch urgent", once="[ -e trapped -a -s quick ] && ! kill -0 `cat quick`"))
    assert set(played.states.values()) == {"finished"}
    assert played.logs == {"low-0": "", "low-1": "saving", "low-1.try2": "", "cue-0": "", "high-0": ""}


def test_a_program_under_a_shell_gets_its_grace_period(run):
    script = """[ -e saved ] && exit
        (trap 'sleep 0.3; touch saved; exit' TERM; sleep 600 & : > trapped; wait); echo unreached"""
    high = urgent("test -e saved", once="test -e trapped", spec={"backoffLimit": 0})
    assert set(run(*PREEMPTING, job("low", script), *high).states.values()) == {"finished"}


def test_sampling_of_usage_does_not_hold_up_the_verdict(run):
    config = configuration(admissionFairSharing={"usageHalfLifeTime": "1h"})
    played = run(config, *queue(), job("a"), job("huge", requests={"cpu": 5}))
    assert played.states == {"a": "finished", "huge": "never admitted"}


def test_quota_is_kept_until_sigkill_ends_a_deaf_pod(run):
    low = job(
        "low", "[ -e pid ] && exit; trap '' TERM; echo $$$$ > pid; sleep 600", pod={"terminationGracePeriodSeconds": 1}
    )
    played = run(*PREEMPTING, low, *urgent("! kill -0 `cat pid`", once="test -s pid", spec={"backoffLimit": 0}))
    assert set(played.states.values()) == {"finished"}
    assert played.seconds > 1  # its grace period


def test_limits_on_time(run):
    jobs = [
        job("limited", "sleep 600", labels={"max-exec-time-seconds": "1"}),
        job("late", "sleep 600", spec={"activeDeadlineSeconds": 1}),
        job("unready", pod={"initContainers": [{"name": "slow", "command": ["sleep", "600"]}]}),
    ]
    config = configuration(waitForPodsReady={"timeout": "1s", "requeuingStrategy": {"backoffLimitCount": 0}})
    played = run(config, *queue(), *jobs)
    assert set(played.states.values()) == {"failed"}
    assert "maximum execution time" in played.jobs["limited"].detail
    assert "activeDeadlineSeconds" in played.jobs["late"].detail
    assert "re-queuing retries" in played.jobs["unready"].detail


def test_what_has_no_effect_is_named(run):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}}
    played = run(*queue(), secret, job("a", pod={"volumes": [{"name": "data"}]}), job("free", queue=None))
    assert played.states == {"a": "finished", "free": "finished"}
    assert [note.partition(": ")[2] for note in played.notes] == [
        "default/free",
        "Secret default/keys",
        "volumes, in default/a",
    ]


@pytest.mark.parametrize(
    ("doc", "message"),
    [
        (job("a", container={"command": None}), r"containers\[0\].command: required, since images"),
        (
            job("a", container={"env": [{"name": "K", "valueFrom": {"secretKeyRef": {"key": "k"}}}]}),
            "secretKeyRef needs",
        ),
        (job("a", container={"env": [{"name": "K", "value": 5}]}), r"env\[0\].value: must be text"),
        (job("a", container={"comand": ["true"]}), "comand: unknown field.*command"),
        (job("a", requests={"cpu": "lots"}), r"limits\[cpu\]: 'lots' is not a quantity"),
        (job("a", requests={GPU: 2}), "asks for 2 GPUs, but CUDA_VISIBLE_DEVICES lists 1"),
        (job("a", spec={"parallelism": "2"}), "spec.parallelism: must be a whole number"),
        (job("a", spec={"parallelism": 5000}), "1,000 pods"),
        (job("a", spec={"template": {}}), "containers: is required"),
        (job("a", spec={"successPolicy": {"rules": []}}), "successPolicy: `kwota run` does not support"),
        (job("a", spec={"backoffLimitPerIndex": 1}), "backoffLimitPerIndex: needs completionMode Indexed"),
        (job("a", spec={"maxFailedIndexes": 1}), "maxFailedIndexes: needs backoffLimitPerIndex"),
        (job("a", submit_at="soon"), "kwota/submit-at"),
        (job("a", after="suond"), r"suond is not among these Jobs \(did you mean sound"),
        (job("a", after_any="jobset/sound"), "jobset/sound is not among these Jobs"),
        (job("a") | {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}, "needs a cluster"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_starts(run, tmp_path, doc, message):
    with pytest.raises(KwotaError, match=f"in.yaml: .*Job default/a: .*{message}"):
        run(*queue(), job("sound", "touch started"), doc, visible="0")
    assert not (tmp_path / "started").exists()


def test_the_command_names_each_cause_and_fails(tmp_path):
    jobs = [
        job("fine"),
        job("huge", requests={"cpu": 5}),
        job("lost", queue="nowhere"),
        job("classless", labels={"priority-class": "gone"}),
        job("broken", container={"command": ["no-such-program"]}, spec={"backoffLimit": 0}),
    ]
    done = kwota("run", "-", input=save(tmp_path / "in.yaml", *jobs, *queue()).read_text(), cwd=tmp_path)
    assert done.returncode == 1
    assert "Images are not used" in done.stdout
    assert "\x1b" not in done.stdout
    assert len(list(tmp_path.glob("kwota-logs/*/default/fine-0.log"))) == 1
    summary, *causes = done.stderr.splitlines()
    assert summary == "kwota: 4 of 5 jobs did not finish"
    expected = [
        "5 requested > maximum capacity (4)",
        "LocalQueue nowhere doesn't",
        "'gone' does not",
        "no-such-program",
    ]
    for cause, words in zip(causes, expected, strict=True):
        assert words in cause


def test_a_terminal_gets_a_live_table(tmp_path):
    ours_end, its_end = pty.openpty()
    file = save(tmp_path / "in.yaml", *queue(), job("a"))
    env = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    with subprocess.Popen([*KWOTA, "run", file], stdout=its_end, cwd=tmp_path, env=env) as process:
        os.close(its_end)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours_end, 4096):
                shown += chunk
    os.close(ours_end)
    assert process.returncode == 0
    assert b"BORROWED" in shown
    assert b"1/1" in shown


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_process_outlives_the_command(tmp_path, number):
    escape = "import subprocess; print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
    script = f'trap "" TERM; {KWOTA[0]} -c "{escape}" > new; env -i sleep 600 & echo $! $$$$ >> new; mv new pids; wait'
    file = save(tmp_path / "in.yaml", *queue(), job("a", script, pod={"terminationGracePeriodSeconds": 0}))
    hear_hangups = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        [*KWOTA, "run", file], stdout=subprocess.DEVNULL, cwd=tmp_path, preexec_fn=hear_hangups
    ) as run:
        until((tmp_path / "pids").exists)
        pids = [int(word) for word in (tmp_path / "pids").read_text().split()]
        assert [alive(pid) for pid in pids] == [True] * 3
        run.send_signal(number)
    assert run.returncode == (-number if number == signal.SIGKILL else 128 + number)
    until(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize("channel", [os.pipe, pty.openpty])
def test_pods_get_their_grace_period_when_the_reader_has_gone_too(tmp_path, channel):
    script = 'trap "sleep 0.3; touch saved; exit" TERM; touch started; sleep 600 & wait'
    file = save(tmp_path / "in.yaml", *queue(), job("a", script))
    ours_end, its_end = channel()
    with subprocess.Popen(
        [*KWOTA, "run", file], stdout=its_end, cwd=tmp_path, env=os.environ | {"TERM": "xterm"}
    ) as run:
        os.close(its_end)
        until((tmp_path / "started").exists)
        os.close(ours_end)
        run.terminate()
    assert run.returncode == 128 + signal.SIGTERM
    assert (tmp_path / "saved").exists()


def test_an_inactive_queue_gives_its_cause(run):
    _, *without_flavor = queue()
    assert run(*without_flavor, job("a")).jobs["a"].detail.endswith("missing ResourceFlavor(s): default.")


def test_a_queue_with_no_selector_is_noted(run):
    played = run(*queue(namespaceSelector=None), job("a"))
    assert played.states == {"a": "never admitted"}
    assert played.notes == ["ClusterQueue main: no namespaceSelector means no namespace; {} means all"]
