"""Other programs' tables: the flags that describe them, frames, and the queues that are drafted from them."""

import json
import pickle
import shlex
from datetime import datetime, timedelta

import pytest

import kwota
from kwota.errors import KwotaError
from kwota.offline.traces.request import TraceRequest
from tests.cli.running import kwota as command
from tests.support.offline import queue, save
from tests.support.traces import GPU, noted, outline, read_texts

OWN = f"name,queue,submit,duration,limit,{GPU}\n"
FOREIGN = """\
jobId,team,nodes,num_gpus,mem_gb,created_ms,started_ms,finished_ms
a,Vision,2,16,64,1900000000000,1900000060000,1900003660000
b,speech_lab,1,8,32,1900000030000,1900000030000,1900001830000
c,speech_lab,1,1,32,1900000040000,,
"""


@pytest.fixture
def queues(tmp_path):
    return save(
        tmp_path / "queues.yaml", *(doc for name in ("vision", "speech-lab") for doc in queue(name, {"f": {GPU: 16}}))
    )


def write(path, text):
    path.write_text(text)
    return path


def simulated(*args):
    status, output = command("simulate", *args, "-o", "json")
    assert status == 0, output
    return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


def test_the_flags_that_a_refusal_proposes_read_the_table(tmp_path, queues):
    file = write(tmp_path / "jobs.csv", FOREIGN)
    status, output = command("simulate", queues, "--trace", file)
    assert status == 1
    [flags] = [line for line in output.splitlines() if line.startswith("  --")]
    result = simulated(queues, "--trace", file, *shlex.split(flags))
    assert [(job["name"], job["queue"], job["submitted"]) for job in result["jobs"]] == [
        ("a", "vision", 0),
        ("b", "speech-lab", 30),
    ]
    assert {name: each["resources"][GPU]["used_hours"] for name, each in result["queues"].items()} == {
        "vision": 16,
        "speech-lab": 4,
    }
    assert any("left out 1 row with no known run time" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("title", "first", "second"),
    [("Runtime (min)", "29,5", "90,5"), ("Hours", "0,5", "1,5"), ("Duration [hrs]", "1", "1"), ("Minutes", "60", "60")],
)
def test_a_unit_in_a_title_is_proposed_however_the_numbers_are_spelt(tmp_path, queues, title, first, second):
    file = write(tmp_path / "jobs.csv", f"Team;Submitted;{title};GPUs\nvision;0;{first};1\nvision;0;{second};1\n")
    [flags] = [line for line in command("simulate", queues, "--trace", file)[1].splitlines() if line.startswith("  --")]
    result = simulated(queues, "--trace", file, *shlex.split(flags))
    assert result["queues"]["vision"]["resources"][GPU]["used_hours"] == pytest.approx(2)


def test_an_export_among_the_manifests_is_pointed_to_the_flag(tmp_path, queues):
    with pytest.raises(KwotaError, match=r"If .*sacct.txt is a trace, it goes after --trace"):
        kwota.simulate(queues, write(tmp_path / "sacct.txt", "JobID|Submit|Elapsed\n1|0|1\n"))


def test_a_name_that_looks_like_yaml_does_not_make_a_csv_file_a_dump(tmp_path, queues):
    trace = write(tmp_path / "jobs.csv", OWN + "kind: test,vision,0,1h,,1\n")
    assert [each.name for each in kwota.simulate(queues, trace=trace).jobs] == ["kind: test"]


def test_what_flags_leave_open_is_noted(tmp_path):
    text, columns = "at,took,n,g\n1,2,3,8\n", {"submit": "at", "duration": "took", "pods": "n", GPU: "g"}
    trace = read_texts(tmp_path, text, columns=columns, queue="vision")
    assert outline(trace) == [("vision", 1, 2, None, 3, "8")]
    assert noted(trace, "read as seconds: submit, duration")
    assert noted(trace, "--amounts job")
    trace = read_texts(
        tmp_path, text, columns=columns, queue="vision", units={"time": "m", "duration": "hours"}, amounts="job"
    )
    assert outline(trace) == [("vision", 60, 7200, None, 1, "8")]
    assert [note.partition(": ")[2] for note in trace.notes] == [
        "played 1 row whose pods cannot have been alike as one pod each (line 2)"
    ]


@pytest.mark.parametrize(
    ("where", "names"),
    [
        (("QUEUE=Vision,other",), "ac"),
        (("queue!=vision",), "b"),
        ((f"{GPU}>0", "duration<=1m"), "a"),
        (("submit>=2030-01-02",), "bc"),
        ((f"{GPU}=2",), "b"),
    ],
)
def test_rows_are_chosen(tmp_path, where, names):
    text = OWN + "a,vision,2030-01-01,60,,1\nb,speech,2030-01-02,61,,2.0\nc,vision,2030-01-03,5,,\n"
    trace = read_texts(tmp_path, text, where=where)
    assert "".join(row.name for row in trace.rows) == names
    assert noted(trace, f"--where left out {3 - len(names)} ")
    assert noted(trace, "no row has other") == ("other" in where[0])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--column", "submit"], "write FIELD=TITLE"),
        (["--column", "sumbit=x"], "not a field (did you mean submit?)"),
        (["--column", "submit=sbmit"], "no column 'sbmit' (did you mean submit?)"),
        (["--column", "user=a", "--column", "user=b"], "given twice"),
        (["--unit", "time=parsec"], "not a unit of time"),
        (["--unit", "memory=-1"], "not a unit such as"),
        (["--unit", "memory=Gi"], "no column holds that"),
        (["--where", "queue"], "write a column and a test"),
        (["--where", "duration>long"], "neither a number nor a time"),
        (["--where", "queue=none"], "no row has none"),
        (["--queue", "absent"], "--queue absent is not one LocalQueue"),
    ],
)
def test_a_bad_flag_is_named(tmp_path, queues, flags, message):
    status, output = command(
        "simulate", queues, "--trace", write(tmp_path / "jobs.csv", OWN + "a,vision,0,5,,1\n"), *flags
    )
    assert (status, message in output) == (1, True), output


def test_the_flags_can_be_sent_to_another_process():
    request = TraceRequest(("jobs.csv",), "main", {"submit": "at"}, {"time": "m"}, "job", ("a>1",))
    assert pickle.loads(pickle.dumps(request)) == request


def test_several_traces_keep_their_distance(tmp_path):
    trace = read_texts(
        tmp_path, OWN + "b,vision,2030-01-02,5,,1\n", OWN + "a,vision,2030-01-01,5,,1\n", OWN + "c,vision,7,5,,1\n"
    )
    assert [(row.name, row.submit) for row in trace.rows] == [("a", 0), ("c", 7), ("b", 86400)]
    assert noted(trace, "begins with the others, on 2030-01-01")


def test_an_overrun_is_deactivated_or_given_its_time_and_either_is_noted(tmp_path, queues):
    file = write(tmp_path / "jobs.csv", OWN + "a,vision,0,3600,1800,1\nb,vision,0,5,5,1\n")
    strict, lenient = kwota.simulate(queues, trace=file), kwota.simulate(queues, trace=file, overruns="extend")
    assert [job.state for job in strict.jobs] == ["deactivated", "finished"]
    assert noted(strict, "1 job with a duration above the limit (a)", "--overruns extend")
    assert [job.finished for job in lenient.jobs] == [3600, 5]
    assert noted(lenient, "raised the limit of 1 job")


def test_a_fraction_of_a_gpu_is_noted_with_a_way_out_that_works(tmp_path, queues):
    file = write(tmp_path / "jobs.csv", OWN + "a,vision,0,32h,,0.46\n")
    assert noted(kwota.simulate(queues, trace=file), "1 job", "14.7 hours become 32", f"--unit {GPU}=100")
    hundredths = save(tmp_path / "hundredths.yaml", *queue("vision", {"f": {GPU: 1600}}))
    result = kwota.simulate(hundredths, trace=file, units={GPU: "100"})
    assert (result.queues["vision"].resources[GPU].used_hours, result.notes) == (46 * 32, [])


def test_a_queue_is_found_in_any_letter_case_and_a_missing_one_is_noted(tmp_path, queues):
    file = write(tmp_path / "jobs.csv", OWN + "a,VISION,0,5,,1\nb,vison,0,5,,1\nc,vison,0,5,,1\n")
    result = kwota.simulate(queues, trace=file)
    assert [(job.cluster_queue, job.state) for job in result.jobs[:2]] == [("vision", "finished"), (None, "pending")]
    assert noted(result, "read VISION as vision, for 1 job")
    assert noted(result, "2 jobs cannot start", "no LocalQueue vison (did you mean vision?)")


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_go_in_and_come_out(queues, library):
    start = datetime(2030, 1, 1)
    frame = pytest.importorskip(library).DataFrame(
        {
            "team": ["vision"] * 3,
            "submit": [start, start + timedelta(seconds=1.5), start],
            "duration": [timedelta(hours=1), timedelta(minutes=1), None],
            "limit": [None, 60.0, None],
            GPU: [16, 1, 1],
        }
    )
    result = kwota.simulate(queues, trace=frame, columns={"queue": "team"})
    jobs, summaries = (getattr(result, f"to_{library}")(of) for of in ("jobs", "queues"))
    assert type(jobs) is type(frame)
    assert (list(jobs["wait"]), list(jobs["state"])) == ([0, 3598.5], ["finished"] * 2)
    assert list(summaries["cluster_queue"]) == ["speech-lab", "vision"]
    assert (summaries["wait_longest"][1], "wait" in summaries.columns) == (3598.5, False)


def test_what_is_no_frame_is_refused(queues):
    with pytest.raises(KwotaError, match="neither a file nor a pandas or Polars frame"):
        kwota.simulate(queues, trace={"name": ["a"]})


@pytest.mark.parametrize(
    ("flags", "quotas"),
    [([], {"vision": 16, "speech-lab": 8}), (["--pool"], {"pool": 20}), (["--queue", "all"], {"all": 20})],
)
def test_drafted_queues_pass_the_check_and_start_every_job(tmp_path, flags, quotas):
    fields = {"queue": "team", "submit": "created_ms", "start": "started_ms", "end": "finished_ms", GPU: "num_gpus"}
    reading = ["--trace", write(tmp_path / "jobs.csv", FOREIGN), "--unit", "time=ms"]
    reading += [f"--column={field}={title}" for field, title in fields.items()]
    status, output = command("draft", *reading, *flags)
    assert status == 0
    drafted = write(
        tmp_path / "queues.yaml", "".join(line for line in output.splitlines(True) if not line.startswith("Note:"))
    )
    assert command("check", "--strict", drafted)[0] == 0
    result = simulated(drafted, *reading, *flags[: 2 * ("--queue" in flags)])
    assert {name: each["resources"][GPU]["quota"] for name, each in result["queues"].items()} == quotas
    assert [job["state"] for job in result["jobs"]] == ["finished"] * 2
