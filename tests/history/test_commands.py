"""`kwota history` and `kwota usage`, and what `kwota server` refuses before it reads a cluster."""

import csv
import io
import json
import re
import sys

import msgspec
import pytest

from kwota.cli.accounting.replay import recorded_trace
from kwota.cli.accounting.source import HistorySource
from kwota.offline.simulate.study import Study
from kwota.offline.traces.request import TraceRequest
from tests.cli.running import kwota
from tests.history.test_store import finish_now, lab, submit_now  # noqa: F401
from tests.support.transcripts import ROOT

PERIOD = ("--since", "2026-01-01", "--until", "2026-01-01T05:00+01:00")
PAGE = (ROOT / "docs/history.md").read_text()


@pytest.fixture
def ask(lab, place):  # noqa: F811
    return lambda *args: kwota(*args, env={"KWOTA_DATABASE": place})


def test_the_manual_shows_what_the_commands_print(ask, tmp_path, monkeypatch):
    (tmp_path / "prices.yaml").write_text(re.search(r"```yaml\n(currency.*?)```", PAGE, re.S)[1])
    monkeypatch.chdir(tmp_path)
    shown = re.findall(r"```console\n\$ kwota (.*?)\n(.*?)```", PAGE, re.S)
    assert len(shown) == 3
    for command, output in shown:
        assert ask(*command.split()) == (0, output)


def test_a_cluster_s_history_is_read_before_that_of_the_local_queue(lab, place, tmp_path):  # noqa: F811
    homes = {"XDG_STATE_HOME": str(tmp_path / "state"), "XDG_DATA_HOME": str(tmp_path / "data")}
    for folder, has_note in (("state", False), ("data", True)):
        (tmp_path / folder / "kwota").mkdir(parents=True)
        (tmp_path / folder / "kwota/history.db").symlink_to(place)
        output = kwota("history", env=homes)[1]
        assert ("urgent" in output, "Note: reading" in output) == (True, has_note)


def test_a_replay_in_the_same_set_up_does_what_happened(ask, lab, place, tmp_path):  # noqa: F811
    sim = lab.sim
    sim.delete("Workload", "default/big")
    for name, pods in (("first", 4), ("second", 3), ("huge", 9)):
        submit_now(sim, name, "a", pods=pods, cpu=2)
        sim.advance(60)
    for name in ("first", "second"):
        sim.advance(600)
        finish_now(sim, name)
    lab.follow()
    manifests = [
        {"apiVersion": obj.api_version, "kind": obj.kind, **msgspec.to_builtins(obj)}
        for obj in sim.driver.objects.values()
    ]
    (file := tmp_path / "queues.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))
    since = "2026-01-01T04:00:30"
    assert "left out 1 job that never had quota" in ask("simulate", file, "--history", "--since", since)[1]
    study = Study([file], TraceRequest((recorded_trace(HistorySource("simulate", place, None, None), since, ""),)))
    played = [(job.name, job.submitted, job.started, job.finished) for job in study.play(study.setup).jobs]
    assert played == [("first", 0, 0, 750), ("second", 30, 750, 1350)]


def test_json_and_csv_have_the_same_figures(ask):
    answer = json.loads(ask("usage", "--by", "queue", *PERIOD, "-o", "json")[1])
    assert (answer["complete"], answer["groups"][0]["resources"][0]["usedHours"]) == (True, 18)
    rows = list(csv.DictReader(io.StringIO(ask("usage", "--by", "queue", *PERIOD, "-o", "csv")[1])))
    figures = [(row["queue"], row["usedHours"], row["starts"], row["complete"]) for row in rows[:2]]
    assert figures == [("a", "18.000000", "", "true"), ("a", "", "2", "true")]


def test_a_month_stands_for_its_start_and_csv_says_which_period_it_is_of(ask):
    output = ask("usage", "--since", "2025-11", "--until", "2025-12", "-o", "csv")[1]
    assert "This is from 2025-11-01 00:00:00 to 2025-12-01 00:00:00 UTC." in output


@pytest.mark.parametrize("form", [[], ["-o", "csv"]])
def test_a_resource_that_nobody_used_is_not_passed_over(ask, form):
    outputs = [ask("usage", *PERIOD, "--resource", name, *form)[1] for name in ("cpu", "gpu")]
    assert ["No use of a resource called gpu is recorded" in each for each in outputs] == [False, True]
    assert "No use" not in outputs[0]


def test_a_total_over_a_gap_says_so_in_every_form(ask):
    period = ("--since", "2025-12-31", "--until", "2026-01-01T01:00")
    assert "may be incomplete: before 2026-01-01 00:00:00 UTC" in ask("usage", *period)[1]
    assert '"complete": false' in ask("usage", *period, "-o", "json")[1]
    assert ",false\n" in ask("usage", *period, "-o", "csv")[1]


@pytest.mark.parametrize("name", ["=1+1;+a;-b;@c", " @a;\t=b", "-a\n=b\x1b[0m"])
def test_no_name_is_a_formula_or_steers_the_terminal(ask, lab, name):  # noqa: F811
    owner = {"apiVersion": "v1", "kind": "Odd", "name": name, "uid": "odd", "controller": True}
    submit_now(
        lab.sim, "odd", "b", cpu=1, spec={"metadata": {"ownerReferences": [owner], "annotations": {"kwota/user": name}}}
    )
    lab.sim.advance(60)
    lab.follow()
    for command in ("history", "usage"):
        period = ("--since", "2026-01-01", "--until", "2026-01-01T04:01")
        text = ask(command, *period, "-o", "csv")[1]
        cells = [cell for mark in ",;" for row in csv.reader(io.StringIO(text), delimiter=mark) for cell in row]
        assert (name.strip()[:1] in text, [cell for cell in cells if re.match(r"\s*[-=+@]", cell)]) == (True, [])
        assert ask(command, *period)[1].replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ("usage --since yesterday", "--since: 'yesterday' is not a time"),
        ("usage --since 2026-13", "--since: '2026-13' is not a time"),
        ("usage --since 2026-02-01 --until 2026-01-01", "since must be before until"),
        ("usage --since 9000-01-01 --database absent.db", "since: must not lie in the future"),
        ("history --until 0001-01-01", "between the years"),
        ("history --state done", "--state: 'Done' is not one of Waiting, "),
        ("history --database absent.db", "absent.db: holds no history"),
        ("history --database notes.txt", "notes.txt: file is not a database"),
        ("history --database mysql://u:hush@db/x", "or a URL that begins with postgresql://"),
        ("history --database postgresql://u:hush@db:port/x", "is not a URL such as"),
        ("server --address 8084", "--address: '8084' is not an address"),
        ("server --register", "--register needs --address"),
        ("usage --database absent.db --context lab", "give either --database"),
        ("simulate queues.yaml --context lab", "so they need it"),
        ("simulate queues.yaml --since 7d", "so they need it"),
        ("simulate queues.yaml --history --trace jobs.csv", "leave out --trace"),
        ("server --retention 12m", "--retention: '12m' is less than a day"),
        ("server --user-label a=b", "--user-label: "),
    ],
)
def test_bad_input_is_one_line(args, error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("some notes\n" * 100)
    status, output = kwota(*args.split(), env={"KUBECONFIG": str(tmp_path / "none")})
    assert (status, error in output, output.count("\n"), "hush" in output) == (1, True, 1, False), output
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("prices", "error"),
    [
        ("", "must hold one price list"),
        ("prices: [{resource: cpu, perHour: -1}]", "$.prices[0].perHour"),
        ("prices: [{resource: cpu, perHour: 1, flavour: a}]", "unknown field `flavour`"),
        ("prices: [{resource: cpu, perHour: 1}, {resource: cpu, perHour: 2}]", "prices[1]: cpu has a price already"),
    ],
)
def test_a_bad_price_list_is_named_with_its_field(prices, error):
    status, output = kwota("usage", "--prices", "-", stdin=prices)
    assert (status, output.startswith("kwota: standard input: "), error in output) == (1, True, True), output


@pytest.mark.parametrize("command", ["server", "history", "usage"])
def test_the_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    needs = f"kwota: kwota {command} needs sqlalchemy: install Kwota with the extra [history], or with [all]\n"
    assert kwota(command, "--database=history.db") == (1, needs)
