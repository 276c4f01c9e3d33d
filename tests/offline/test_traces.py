import gzip

import pytest

from kwota.errors import KwotaError
from kwota.offline.traces import cells
from kwota.offline.traces.read import read_traces
from kwota.offline.traces.request import TraceRequest
from kwota.offline.traces.rows import MAX_BYTES, MAX_JOBS, JobShape, Row, Vocabulary

VOCABULARY = Vocabulary(frozenset({("lab", "main")}), frozenset({"cpu", "nvidia.com/gpu"}), frozenset({"high"}))
HEADER = "name,queue,submit,duration"
CLEAN = f"{HEADER},pods,cpu\nfirst,main,0,90,2,1.5\nzwölf,main,30,3600,1,\n"
ROWS = [
    Row("first", 0, 90, None, JobShape("lab", "main", 0, 2, (("cpu", "1.5"),))),
    Row("zwölf", 30, 3600, None, JobShape("lab", "main", 0, 1, ())),
]
SWF = "; Version: 2.2\n" + "".join(
    f"{fields} -1 1 1 1 -1 -1 -1 -1 -1\n"
    for fields in ("1 0 -1 50 4 -1 -1 -1 60", "2 5 -1 -1 4 -1 -1 -1 60", "3 9 -1 70 -1 -1 -1 2 60")
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="trace.csv", vocabulary=VOCABULARY, queue=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_traces(TraceRequest((tmp_path / name,), queue), vocabulary)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1.5", "1,5"),
        "Jobs of March,,,\n,,,\n" + CLEAN.replace("\n", ",,\n") + ",,,,,\n\n",
        ',Name,QUEUE,Submit,Duration,Pods,CPU\n0,"first",main,0.0,1m30s,2.0,1.5\n1,zwölf,main,30s,01:00:00\n',
        f"{HEADER},pods,cpu\nzwölf,main,2025-03-01T13:00:30+01:00,PT1H,1,0\nfirst,main,2025/03/01 12:00Z,90,2,1.5\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert read(content).rows == ROWS


def test_what_is_left_out_or_may_be_misread_is_noted(read):
    trace = read(f"{HEADER},User_ID,Remarks\na,main,45730.375,5,ann,fine\n")
    assert trace.rows == [Row("a", 45730.375, 5, None, JobShape("lab", "main", 0, 1, ()))]
    assert "left out column User_ID, Remarks" in trace.notes[0]
    assert "if it holds dates" in trace.notes[1]


def test_rows_have_users_and_name_the_rows_that_they_follow(read):
    trace = read(f"{HEADER},User,after\na,main,0,5,ann,b  c b\nb,main,1,5,,\nc,main,2,5,bob,b\n")
    assert [(row.user, row.after) for row in trace.rows] == [("ann", ("b", "c")), ("", ()), ("bob", ("b",))]


def test_a_row_cannot_follow_one_that_is_not_there(read):
    with pytest.raises(KwotaError, match="line 3, column after: no row is named 'a,b'; put spaces"):
        read(f'{HEADER},after\na,main,0,5,\nb,main,1,5,"a,b"\n')


def test_swf_has_user_numbers(read):
    lines = "".join(f"{n} 0 -1 5 1 -1 -1 -1 -1 -1 1 {user} 1 -1 -1 -1 -1 -1\n" for n, user in enumerate((17, -1)))
    assert [row.user for row in read(lines, "log.swf").rows] == ["17", ""]


def test_optional_columns(read):
    content = f"{HEADER},namespace,limit,priority,nvidia.com/gpu\na,q,0,5,ns,1.5,high,8\nb,q,0,5,,,-3,\n"
    assert read(content).rows == [
        Row("a", 0, 5, 2, JobShape("ns", "q", "high", 1, (("nvidia.com/gpu", "8"),))),
        Row("b", 0, 5, None, JobShape("default", "q", -3, 1, ())),
    ]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1,234,567", 1234567),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\u202f234", 1234),
        ("1.234", 1.234),
        ("0,125", 0.125),
        ("1.5E+03", 1500),
        ("1h 30m", 5400),
        ("2d", 172800),
        ("1-02:00:00", 93600),
        ("P1DT2H", 93600),
    ],
)
def test_spellings_of_a_time(text, seconds):
    assert cells.seconds(text) == seconds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{HEADER}\na,main,1 Mar 2025 12:00,5\n", "is not an ISO 8601 timestamp"),
        (f"{HEADER}\na,main,0,5\n\nb,main,0,soon\n", "line 4, column duration: 'soon' is not a time"),
        (f'{HEADER}\n"a\nb",main,0,5\nc,main,-1,5\n', "line 4, column submit: '-1' is not between"),
        (f"{HEADER}\na,main,,5\n", "line 2, column submit: it is empty"),
        (f"{HEADER}\na,main,0,inf\n", "line 2, column duration"),
        (f"{HEADER}\na,main,0,1e99\n", "100 years"),
        (f"{HEADER}\na,main,0,1,5\n", "line 2, column 5: '5' stands under no column title"),
        (f'{HEADER}\na,main,0,"1,234"\n', "could mean 1234 or 1.234"),
        ("name;queue;submit;duration\na;main;0;1.234\n", "could mean 1234 or 1.234"),
        (f"{HEADER}\na,main,01/02/2024 10:00,5\n", "column submit: .* not an ISO 8601 timestamp"),
        (f"{HEADER}\na,main,0,5\nb,main,2024-02-01,5\n", "line 3, column submit: .* each row above"),
        (f"{HEADER}\na,main,2024-02-01T00:00Z,5\nb,main,2024-02-01T00:00,5\n", "no time zone"),
        (f"{HEADER},pods\na,main,0,5,1.5\n", "column pods: '1.5' is not a whole number"),
        (f"{HEADER},cpu\na,main,0,5,many\n", "column cpu: 'many' is not a quantity"),
        (f"{HEADER},cpu\na,main,0,5,-1\n", "column cpu: '-1' is negative"),
        (f"{HEADER},priority\na,main,0,5,hihg\n", "column priority: .* WorkloadPriorityClass"),
        (f"{HEADER},prioirty\na,main,0,5,1\n", "line 1, column 'prioirty': .* did you mean priority"),
        (f"{HEADER},gpu\na,main,0,5,1\n", "did you mean nvidia.com/gpu"),
        (f"{HEADER},Num GPUs\na,main,0,5,1\n", "did you mean nvidia.com/gpu"),
        (f"{HEADER},mem\na,main,0,5,1\n", "did you mean memory"),
        (f"{HEADER},cpu,CPU\n", "column CPU: it is there twice"),
        ("name,queue,submit\na,main,0\n", "no column duration"),
        (HEADER, "no jobs"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_cause(read, content, message):
    with pytest.raises(KwotaError, match=f"trace.csv.*{message}"):
        read(content)


def test_a_queue_name_in_two_namespaces_needs_the_namespace_column(read):
    with pytest.raises(KwotaError, match=r"column namespace: .* in a and in b"):
        read(CLEAN, vocabulary=Vocabulary(frozenset({("a", "main"), ("b", "main")})))


@pytest.mark.parametrize(("name", "pack"), [("log.swf", bytes), ("log.swf.gz", gzip.compress), ("log.txt", bytes)])
def test_swf(read, name, pack):
    trace = read(pack(SWF.encode()), name)
    assert [(row.name, row.submit, row.duration, row.limit, row.shape.pods) for row in trace.rows] == [
        ("job-1", 0, 50, 60, 4),
        ("job-3", 9, 70, 70, 2),
    ]
    assert "left out 1 job " in trace.notes[0]


def test_the_parts_of_an_swf_job_are_no_jobs(read):
    parts = "".join(f"3 9 -1 35 -1 -1 -1 2 60 -1 {status} 1 1 -1 -1 -1 -1 -1\n" for status in (2, 3))
    trace = read(SWF + parts, "log.swf")
    assert [row.duration for row in trace.rows] == [50, 70]
    assert "left out 2 lines whose status" in trace.notes[1]


def test_a_file_name_that_the_locale_cannot_decode_is_escaped_in_notes(read):
    assert read(SWF, "z\udcf6.swf").notes[0].partition(": ")[0].endswith(r"z\udcf6.swf")


def test_swf_needs_one_queue(read):
    two = Vocabulary(frozenset({("a", "x"), ("b", "y")}))
    with pytest.raises(KwotaError, match=r"--queue \(a/x, b/y\)"):
        read(SWF, "log.swf", two)
    assert read(SWF, "log.swf", two, "y").rows[0].shape.namespace == "b"


def test_a_bad_swf_row_is_named(read):
    with pytest.raises(KwotaError, match=r"line 2, column 4 \(run time\): 'x'"):
        read(SWF.replace(" 50 ", " x "), "log.swf")


def test_limits_and_damage(read):
    with pytest.raises(KwotaError, match="2,001,000 lines at most"):
        read(HEADER + "\na,main,0,1" * (MAX_JOBS + 1001))
    with pytest.raises(KwotaError, match="256 MiB at most"):
        read(gzip.compress(bytes(2**20)) * (MAX_BYTES // 2**20 + 1), "trace.csv.gz")
    with pytest.raises(KwotaError, match=r"trace\.csv\.gz: Compressed file ended"):
        read(gzip.compress(CLEAN.encode())[:-20], "trace.csv.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "\n" + "," * (2**16 + 1), "line 2: a line may be 64 KiB at most"),
        (HEADER + "\n" + '"\n",' * 2**15, "line 2: a row may be 64 KiB at most"),
        (HEADER + ("\n" + "," * 50_000) * 1001, "50,000,000 cells at most"),
        (HEADER + "," * 5000 + "\na,main,0,1" * 10_001, "50,000,000 cells at most"),
        (
            HEADER + "".join(f",a.io/r{n}" for n in range(500)) + "\na,main,0,1" * 20_001,
            "10,000,000 cells of resources",
        ),
    ],
    ids=["line", "row", "cells", "header", "resources"],
)
def test_a_small_file_cannot_ask_for_endless_work(read, content, message):
    with pytest.raises(KwotaError, match=message):
        read(content)


@pytest.mark.parametrize("text", ["2025-03-01 9:05", "2025/3/1 9:05:00", "2025-3-1 09:05"])
def test_a_timestamp_may_lack_its_zeros(text):
    assert cells.moment(text).isoformat() == "2025-03-01T09:05:00"


@pytest.mark.parametrize(
    ("content", "doubts"),
    [
        (f"{HEADER}\na,main,0,5\n", ["no job requests anything; add a column for cpu, nvidia.com/gpu"]),
        (
            f"{HEADER},memory\na,main,0,5,16\n",
            ["column memory: 16 is read as bytes; give a unit, as in 16Gi or --unit memory=Gi"],
        ),
        (f"{HEADER},memory\na,main,0,5,16Mi\nb,main,0,5,\n", []),
    ],
)
def test_jobs_that_ask_for_next_to_nothing_are_noted(read, content, doubts):
    covered = Vocabulary(VOCABULARY.local_queues, VOCABULARY.resources, uncharged=("memory",))
    assert [note.partition("trace.csv: ")[2] for note in read(content, vocabulary=covered).notes] == doubts
