import random

import pytest

from kwota.errors import KwotaError
from kwota.offline.traces.rows import Vocabulary
from tests.support.traces import GPU, TEAMS, noted, outline, read_texts

DAY = "2030-05-06T"
LOG = f"""\
JobID|JobName|User|Account|State|Submit|Start|End|Elapsed|Timelimit|AllocTRES|ReqTRES
11|big|ann|vision|COMPLETED|{DAY}08:00:00|{DAY}08:00:05|2030-05-07T09:00:05|1-01:00:00|2-00:00:00|billing=9,cpu=8,gres/gpu:a100=8,gres/gpu=8,gres/gpumem=9G,mem=64G,node=2|gres/gpu=8
11.batch|batch||vision|COMPLETED|{DAY}08:00:05|{DAY}08:00:05|2030-05-07T09:00:05|1-01:00:00||gres/gpu=4,node=1|
12_3|"odd|bob|speech|TIMEOUT|{DAY}08:01:00|{DAY}08:01:00|{DAY}08:31:07|00:30:07|30:00|gres/gpu:v100=1,gres/gpu:t4=2,node=1|
12_[4-9%2]|sweep|bob|speech|PENDING|{DAY}08:01:00|Unknown|Unknown|00:00:00|Partition_Limit||gres/gpu=1
13|gone|ann|vision|CANCELLED by 7|{DAY}08:02:00|None|{DAY}08:03:00|00:00:00|UNLIMITED||gres/gpu=1
14|gone|ann|vision|CANCELLED by 7|{DAY}08:02:00|{DAY}08:03:00|{DAY}08:03:00|00:00:00|UNLIMITED||gres/gpu=1
15|live|ann|vision|RUNNING|{DAY}09:00:00|2030-05-07T09:00:00|Unknown|00:00:05|UNLIMITED|gres/gpu=1,node=1|
"""
JOBS = [("vision", 0, 90000, 172800, 2, "4"), ("speech", 60, 1807, 1807, 1, "3"), ("vision", 3600, 5, None, 1, "1")]


def columns(choose, text=LOG):
    rows = [line.split("|") for line in text.splitlines()]
    positions = [rows[0].index(title) for title in choose(rows[0])]
    return "".join("|".join(row[position] for position in positions) + "\n" for row in rows)


def without(*titles):
    return columns(lambda known: [title for title in known if title not in titles])


def test_jobs_are_read_and_all_else_is_noted(tmp_path):
    trace = read_texts(tmp_path, LOG)
    assert outline(trace) == JOBS
    assert [(row.name, row.user) for row in trace.rows] == [("big-11", "ann"), ('"odd-12_3', "bob"), ("live-15", "ann")]
    assert trace.start.isoformat() == f"{DAY}08:00:00+00:00"
    assert noted(trace, "left out 3 rows that never ran", "line 5")
    assert noted(trace, "left out cpu (1 job), memory (1 job)")
    assert noted(trace, "1 row that had not ended")
    assert noted(trace, "raised the limit of 1 job")


@pytest.mark.parametrize(
    "text",
    [
        LOG.replace("\n", "|\n"),
        LOG.replace("\n", "\r\n"),
        LOG.lower(),
        LOG.upper(),
        LOG.replace("big", "a|b|c"),
        LOG.replace("big", "a|b").replace("\n", "|\n"),
        LOG.replace('"', "").replace("|", ";"),
        "$ sacct -P\n" + LOG,
        LOG + LOG,
        without("Elapsed"),
        without("Start", "End"),
        without("State"),
        without("JobID"),
        *(columns(lambda titles, seed=seed: random.Random(seed).sample(titles, len(titles))) for seed in range(5)),
    ],
    ids=lambda _: "",
)
def test_it_reads_the_same_however_it_was_exported(tmp_path, text):
    assert outline(read_texts(tmp_path, text)) == JOBS


@pytest.mark.parametrize("end", ["\n", "|\n"])
def test_with_no_header_a_flag_gives_the_format(tmp_path, end):
    header, _, body = LOG.partition("\n")
    with pytest.raises(KwotaError, match=r"no header.*--header JobID,"):
        read_texts(tmp_path, body)
    titles = header.replace("|", ",").replace("JobName", "JobName%30")
    assert outline(read_texts(tmp_path, body.replace("\n", end), header=titles)) == JOBS


def test_raw_columns_and_those_of_older_versions(tmp_path):
    text = "JobIDRaw|Partition|Submit|ElapsedRaw|TimelimitRaw|NNodes|NCPUS|ReqMem|ReqGRES\n"
    text += "1|vision|1900000000|90|2|2|8|4Gn|gpu:a100:2\n2|vision|1900000010|90|UNLIMITED|1|4|500Mc|\n"
    text += "3|vision|1900000020|90|2|1K|2K|1.50T|gpu:1\n"
    trace = read_texts(tmp_path, text, vocabulary=Vocabulary(TEAMS.local_queues, frozenset({GPU, "cpu", "memory"})))
    assert [(row.submit, row.limit, row.shape.pods, dict(row.shape.requests)) for row in trace.rows] == [
        (0, 120, 2, {"cpu": "4", "memory": str(4 << 30), GPU: "2"}),
        (10, None, 1, {"cpu": "4", "memory": str(2000 << 20)}),
        (20, 120, 1024, {"cpu": "2", "memory": str(1536 << 20), GPU: "1"}),
    ]
    assert noted(trace, "named by its Partition")


def test_components_are_one_job_and_each_run_of_a_requeued_job_counts(tmp_path):
    text = "JobID|Account|Submit|Elapsed|AllocTRES\n"
    text += f"1+0|vision|{DAY}08:00:00|10:00|gres/gpu=4,node=1\n1+1|vision|{DAY}08:00:00|11:00|gres/gpu=1,node=2\n"
    text += f"2|vision|{DAY}08:01:00|01:00|gres/gpu=2,node=1\n2|vision|{DAY}08:03:00|02:00|gres/gpu=2,node=1\n"
    trace = read_texts(tmp_path, text)
    assert [job[1:] for job in outline(trace)] == [
        (0, 660, None, 1, "5"),
        (60, 60, None, 1, "2"),
        (180, 120, None, 1, "2"),
    ]
    assert noted(trace, "1 row", "heterogeneous")
    assert noted(trace, "1 row", "requeued")


def test_a_job_in_two_exports_is_played_once_and_for_its_whole_run(tmp_path):
    later = LOG.replace("RUNNING", "COMPLETED").replace("00:00:05|UNL", "00:09:00|UNL")
    trace = read_texts(tmp_path, LOG, later)
    assert [row.duration for row in trace.rows] == [90000, 1807, 540]
    assert noted(trace, "3 jobs that another trace has too")


def test_flags_choose_rows_queues_and_devices(tmp_path):
    amd = Vocabulary(frozenset({("default", "ann")}), frozenset({"amd.com/gpu", "example.com/a100"}))
    mapped = {"queue": "user", "example.com/a100": "gres/gpu:a100"}
    [row] = read_texts(tmp_path, LOG, vocabulary=amd, columns=mapped, where=("state=completed",)).rows
    assert (row.shape.queue, dict(row.shape.requests)) == ("ann", {"amd.com/gpu": "4", "example.com/a100": "4"})


def test_a_table_that_only_resembles_it_keeps_its_gpus(tmp_path):
    with pytest.raises(KwotaError, match=f"(?s)--column duration=elapsed.* {GPU}=gpus"):
        read_texts(tmp_path, "jobid,user,submit,elapsed,gpus\n1,ann,0,60,8\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobID   JobName  State\n------- -------- -----\n1       a        FAIL+\n", "padded.*--parsable2"),
        ('{"meta": {}, "jobs": []}', "--parsable2"),
        (without("Submit", "Start"), "no column Submit; export again with --format="),
        (without("Elapsed", "End"), "no column Elapsed"),
        (LOG.replace(f"{DAY}08:00:00", "6 May 08:00"), "line 2, column Submit: .*SLURM_TIME_FORMAT"),
        (LOG.replace("mem=64G", "mem=lots"), "line 2, column AllocTRES: 'lots'"),
        (LOG.replace("node=2", "node=9999999"), "line 2: nodes or resources"),
        (LOG.replace("big", "a\nb"), "line 2: 2 cells under 12 titles"),
        (f"JobID|JobName|Account|Comment|Submit|Elapsed\n1|a|b|c|d|{DAY}08:00:00|01:00\n", "a value holds a '\\|'"),
    ],
    ids=lambda _: "",
)
def test_what_cannot_be_read_is_refused_with_the_way_out(tmp_path, text, message):
    with pytest.raises(KwotaError, match=message):
        read_texts(tmp_path, text)
