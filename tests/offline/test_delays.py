"""The whole delay, comparisons that starving cannot flatter, and what may be assumed of the jobs."""

import json
import math
import random
import re
from collections import Counter
from datetime import datetime, timedelta

import pytest

import kwota
from kwota.offline.results import QueueSummary, Simulation
from tests.cli.running import kwota as command
from tests.support.offline import job, node, queue, save

HOUR = 3600
HEADER = "name,queue,submit,duration,cpu,priority,limit,after"
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}
OVERTAKEN = ["low,main,0,3h,4,0", "high,main,150m,10h,4,9"]
# With 2 CPUs the wide job never starts, and so is out of the way of the others.
BLOCKED = ["wide,main,0,20h,4", *(f"small{n},main,{n + 1}m,1m,1" for n in range(30))]


@pytest.fixture
def files(tmp_path):
    def files(docs, rows):
        (tmp_path / "trace.csv").write_text("\n".join([HEADER, *rows]))
        return save(tmp_path / "in.yaml", *docs), tmp_path / "trace.csv"

    return files


@pytest.fixture
def simulate(files):
    def simulate(docs, rows, **options):
        setup, trace = files(docs, rows)
        return kwota.simulate(setup, trace=trace, **options)

    return simulate


@pytest.fixture
def compare(files, tmp_path):
    def compare(before, after, rows, *flags):
        setup, trace = files(before, rows)
        return command("simulate", setup, "--trace", trace, "--compare", save(tmp_path / "after.yaml", *after), *flags)

    return compare


def cpus(count, **spec):
    return queue(quota={"default": {"cpu": count}}, **spec)


def words(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_the_delay_counts_later_waits_and_lost_work(simulate):
    result = simulate(queue(**PREEMPTS), OVERTAKEN)
    low, main = result.jobs[0], result.queues["main"]
    assert (low.wait, low.delay, low.slowdown) == (0, 12.5 * HOUR, 1 + 12.5 / 3)
    assert (main.wait.longest, main.delay.longest, main.starved) == (0, 12.5 * HOUR, 0)


def test_a_checkpoint_keeps_whole_intervals_of_work(simulate):
    result = simulate(queue(**PREEMPTS), OVERTAKEN, checkpoint="1h")
    low = result.jobs[0]
    assert (low.runs[0].saved, low.finished, low.delay) == (2 * HOUR, 13.5 * HOUR, 10.5 * HOUR)
    assert result.queues["main"].resources["cpu"].lost_hours == 2


@pytest.mark.parametrize("seed", range(6))
def test_a_job_ends_after_its_duration_and_its_delay(simulate, seed):
    pick = random.Random(seed).randint
    jobs = {f"j{n}": (pick(0, 200), pick(1, 30), pick(1, 4), pick(0, 3)) for n in range(40)}
    rows = [",".join(map(str, (name, "main", *rest))) for name, rest in jobs.items()]
    result = simulate(queue(**PREEMPTS), rows, checkpoint=[None, 1, timedelta(seconds=7)][seed % 3])
    assert all(each.finished == each.submitted + jobs[each.name][1] + each.delay for each in result.jobs)
    main, work = result.queues["main"], sum(length * cpu for _, length, cpu, _ in jobs.values())
    assert main.preemptions
    assert main.resources["cpu"].used_hours - main.resources["cpu"].lost_hours == pytest.approx(work / HOUR)


def test_waiting_for_nodes_is_delay(simulate):
    second = simulate([*cpus(8), node("a", cpu=4)], ["a,main,0,60,4", "b,main,0,60,4"]).jobs[1]
    assert (second.wait, second.delay) == (0, 60)


def test_a_job_that_preemption_pushes_over_its_limit_starves_and_one_that_overruns_anyway_does_not(simulate):
    rows = ["low,main,0,3h,4,0,4h", "high,main,2h,1h,4,9", "overruns,main,1d,2h,4,0,1h"]
    low, _, overruns = simulate(queue(**PREEMPTS), rows).jobs
    assert (low.state, low.delay) == ("deactivated", math.inf)
    assert (overruns.state, overruns.delay, overruns.ended) == ("deactivated", 0, 25 * HOUR)


def test_a_job_that_never_starts_is_an_endless_wait_but_released_fields_leave_it_out(files):
    setup, trace = files(cpus(2), BLOCKED)
    main = json.loads(command("simulate", setup, "--trace", trace, "-o", "json")[1])["queues"]["main"]
    assert main["wait"] == {"mean": 0, "median": 0, "p95": 0, "longest": 0}
    assert main["delay"] == main["wait_of_all"] == {"mean": None, "median": 0, "p95": 0, "longest": None}
    assert "main 31 1 endless 0s 0s endless 0" in words(command("simulate", setup, "--trace", trace)[1])


def test_starving_is_no_gain_in_a_comparison(compare):
    status, output = compare(cpus(4), cpus(2), BLOCKED, "--threshold", "p95=1d")
    assert "main loses 0 starved 1 starved +1" in words(output)
    assert "Mean wait 19h9m endless worse" in words(output)
    assert re.search(r"95th pct wait +19h58m +0s +more starve", output)
    assert (status, words(output)[-1]) == (3, "Worse: main: 1 job would starve, up from 0.")


def test_an_end_to_starving_is_no_loss_in_a_comparison(compare):
    status, output = compare(cpus(2), cpus(4), BLOCKED, "--threshold", "mean=1m")
    assert (status, "main gains 1 starved 0 starved -1" in words(output)) == (0, True)
    assert re.search(r"95th pct wait +0s +19h58m +fewer starve", output)
    assert "though fewer jobs starve" in compare(cpus(2), cpus(4), BLOCKED, "--threshold", "p95=1m")[1]


def test_jobs_are_followed_when_their_queue_goes(compare):
    status, output = compare(queue(), queue("other"), OVERTAKEN, "--threshold", "max=1d")
    assert (status, "main loses 0 starved 2 starved +2" in words(output)) == (3, True)


@pytest.mark.parametrize(
    ("threshold", "status"),
    [
        *(("max=12h", 0), ("max=11h59m", 3), ("main:P95 <= +1h", 3), ("max=2400%", 0), ("max=2399%", 3)),
        *(("mean slowdown=1", 3), ("mean-slowdown=3", 0), ("p95", 1), ("p0=1h", 1), ("mian:max=1h", 1), ("max=x", 1)),
    ],
)
def test_thresholds_are_on_the_whole_delay(compare, threshold, status):
    assert compare(queue(), queue(**PREEMPTS), OVERTAKEN, "--threshold", threshold)[0] == status


@pytest.mark.parametrize("threshold", ["mean=5%", "max=1h", "p95=1h", "mean slowdown=1"])
def test_a_job_that_always_starves_does_not_switch_a_threshold_off(compare, threshold):
    rows = [*OVERTAKEN, "huge,main,0,1h,99,0"]
    status, output = compare(queue(), queue(**PREEMPTS), rows, "--threshold", threshold)
    assert (status, "of the jobs that do not starve rises" in output) == (3, True)
    assert compare(queue(**PREEMPTS), queue(), rows, "--threshold", threshold)[0] == 0


def test_a_frame_keeps_a_job_that_never_starts_among_the_waits(simulate):
    assert simulate(cpus(2), BLOCKED).to_polars()["wait"].max() == math.inf


def test_a_result_can_be_built_with_the_released_fields_alone():
    summary = QueueSummary(1, 1, 0, None, 0, 0, {})
    assert Simulation(0, 1, [], {"main": summary}, [], {}).queues["main"].delay is None


@pytest.mark.parametrize("demand", [0.5, 1.25, 3])
def test_demand_scales_the_work_of_each_queue_and_is_repeatable(simulate, demand):
    pick = random.Random(1).randint
    setup = [*queue("a"), *queue("b")]
    rows = [f"j{n},{'ab'[n % 2]},{n}m,{pick(1, 60)},{pick(1, 4)}" for n in range(120)]
    plain, scaled = simulate(setup, rows), simulate(setup, rows, demand=demand)
    assert Counter(each.queue for each in scaled.jobs) == {"a": 60 * demand, "b": 60 * demand}
    for name in "ab":
        hours = [each.queues[name].resources["cpu"].used_hours for each in (plain, scaled)]
        assert hours[1] == pytest.approx(demand * hours[0], rel=0.05)
    if demand < 1:
        assert simulate(setup, rows, demand=demand).jobs == scaled.jobs
        assert simulate(setup, rows, demand=demand, seed=1).jobs != scaled.jobs


def test_a_stretch_is_by_date_or_from_the_start_and_awaits_nothing_outside_it(simulate):
    rows = [f"day{n},main,2025-03-0{n}T12:00:00Z,1h,1,,,{f'day{n - 1}' if n > 1 else ''}" for n in range(1, 6)]
    for stretch in ({"from_": "2025-03-02", "to": datetime(2025, 3, 4)}, {"from_": "1d", "to": 3 * 86400}):
        jobs = simulate(queue(), rows, **stretch).jobs
        assert [(each.name, each.finished) for each in jobs] == [("day2", 25 * HOUR), ("day3", 49 * HOUR)]
    with pytest.raises(kwota.KwotaError, match="before --to: they arrive from 2025-03-01 12:00 to 2025-03-05 12:00"):
        simulate(queue(), rows, from_="2025-03-02", to="2025-03-02")


def test_jobs_in_manifests_are_repeated_and_cut_too(tmp_path):
    jobs = [job(name, duration="1h", submit_at=at, requests={"cpu": 4}) for name, at in (("a", "0s"), ("b", "1d"))]
    result = kwota.simulate(save(tmp_path / "in.yaml", *queue(), *jobs), demand=2, to="2h")
    assert [(each.name, each.finished) for each in result.jobs] == [("a", HOUR), ("a-copy1", 2 * HOUR)]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"demand": 0}, "above 0"),
        ({"demand": math.nan}, "above 0"),
        ({"demand": 1e-9}, "leaves none"),
        ({"demand": 1.5e6}, "more than 2,000,000"),
        ({"checkpoint": "0s"}, "longer than 0s"),
        ({"checkpoint": "often"}, "--checkpoint: 'often'"),
        ({"from_": "2025-01-01"}, "have no dates"),
        ({"from_": "1d"}, "from 0s to 2h30m"),
    ],
)
def test_bad_assumptions_are_named(simulate, option, message):
    with pytest.raises(kwota.KwotaError, match=message):
        simulate(queue(), OVERTAKEN, **option)
