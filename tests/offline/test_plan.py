import itertools
import json
import math
import random
from collections import Counter

import pytest
import yaml

import kwota
from kwota.offline.plan.scaling import Scaler, apportion
from kwota.offline.plan.search import CapacitySearch
from kwota.offline.plan.targets import EarlyVerdict, PlanTarget
from kwota.offline.plan.trials import Bench, Trial
from kwota.offline.results import JobResult
from kwota.offline.simulate.study import Study
from kwota.offline.traces.request import TraceRequest
from tests.cli.running import kwota as command
from tests.support.objects import resource_groups
from tests.support.offline import configuration, job, node, ours, queue, save

HEADER = "name,queue,submit,duration,cpu,priority"


def cpus(count, name="main", **spec):
    return queue(name, {"default": {"cpu": count}}, **spec)


def random_rows(count, queues=("main",), seed=0):
    chance = random.Random(seed)
    pick = chance.randint
    return [f"j{n},{chance.choice(queues)},{pick(0, 5 * count)},{pick(1, 60)},{pick(1, 4)}" for n in range(count)]


@pytest.fixture
def inputs(tmp_path):
    def inputs(docs, rows, header=HEADER):
        (tmp_path / "trace.csv").write_text("\n".join([header, *rows]))
        return [save(tmp_path / "in.yaml", *docs), "--trace", tmp_path / "trace.csv"]

    return inputs


@pytest.fixture
def plan(inputs):
    def plan(docs, rows, target, *flags, header=HEADER):
        args = *inputs(docs, rows, header), "--target", target, "--resource", "cpu", "--around", 2, *flags
        status, output = command("plan", *args, "-o", "json")
        assert status in (0, 3), output
        (found,) = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
        assert status == (3 if found["total"] is None else 0)
        return found

    return plan


@pytest.mark.parametrize("seed", range(20))
def test_shares_add_up_follow_the_weights_and_never_shrink(seed):
    chance = random.Random(seed)
    weights = [chance.choice([0, 1, 2, 3, 16, 100]) for _ in range(chance.randint(0, 5))] + [7]
    splits = [apportion(total, weights) for total in range(150)]
    assert list(map(sum, splits)) == list(range(150))
    assert all(a <= b for old, new in itertools.pairwise(splits) for a, b in zip(old, new, strict=True))
    assert all(share == 0 for share, weight in zip(splits[-1], weights, strict=True) if not weight)
    assert apportion(3 * sum(weights), weights) == [3 * weight for weight in weights]


@pytest.mark.parametrize("seed", range(30))
def test_the_search_finds_the_least_from_any_guess_across_short_gaps(seed):
    chance = random.Random(seed)
    least = chance.choice([0, 1, chance.randint(2, 60)])
    gaps = {least + 3 * n + offset for n in range(5) for offset in (1, 2) if chance.random() < 0.5}
    for guess in range(0, 120, 7):
        search, asked = CapacitySearch(guess, 100, around=3), {100: True}

        def meets(steps, search=search, asked=asked):
            assert steps in asked or steps == next(search.upcoming(asked))
            return asked.setdefault(steps, steps >= least and steps not in gaps)

        assert search.run(meets) == least
        assert {*range(max(least - 3, 0), least + 4)} <= asked.keys()
        assert (list(search.upcoming(asked)), search.trials_left(asked)) == ([], 0)


@pytest.mark.parametrize("text", ["mean<=5", "p50<=4", "each:p90<=8", "a:max<=9", "p99.9 slowdown<=1.8"])
def test_a_trial_is_given_up_only_if_it_misses(text):
    target, outcomes = PlanTarget.parse(text, ["a", "b"]), set()
    for seed in range(150):
        chance = random.Random(seed)
        delays = [chance.randint(0, 10) for _ in range(chance.randint(1, 12))]
        jobs = [JobResult("j", "n", "q", chance.choice("ab"), 0, delay=each, slowdown=1 + each / 10) for each in delays]
        verdict = EarlyVerdict(target, Counter(each.cluster_queue for each in jobs))
        for each in jobs:
            verdict.count(each)
        outcomes.add((verdict.is_lost, target.allows(target.value(jobs))))
    assert {(True, False), (False, True)} <= outcomes
    assert (True, True) not in outcomes


def test_the_answer_is_that_of_simulate_whatever_the_quota_and_cores(plan, tmp_path):
    rows = random_rows(60)
    first, *others = (plan(cpus(n), rows, "p90<=20s", "--step", 2, "--cores", c) for n, c in ((0, 1), (3, 2), (999, 5)))
    assert all(each["trials"] == first["trials"] and each["queues"] == {"main": first["total"]} for each in others)

    def p90(total):
        jobs = kwota.simulate(save(tmp_path / "one.yaml", *cpus(total)), trace=tmp_path / "trace.csv").jobs
        return sorted(math.inf if each.wait is None else each.wait for each in jobs)[53]

    assert first["total"] == next(total for total in itertools.count(0, 2) if p90(total) <= 20)


def test_it_says_where_more_is_not_enough(plan):
    """With 4 or 5 CPUs the wide job starts, and holds up the rest."""
    rows = ["wide,main,0,10h,4", *(f"s{n},main,{n + 1}h,1h,2" for n in range(8))]
    found = plan(cpus(8), rows, "p80<=0", "--around", 4)
    assert (found["total"], found["fewer_that_miss"], found["more_that_miss"]) == (2, [0, 1], [4, 5])
    assert any("1 job would starve" in note for note in found["notes"])
    assert plan(cpus(8), rows, "p80<=0", "--target", "max<=1d")["total"] == 6


def test_jobs_that_need_none_of_the_resource_do_not_ease_a_target_unnoticed(plan, inputs):
    idle, busy = [f"idle{n},main,0,1h,0" for n in range(8)], ["a,main,0,1h,2", "b,main,0,1h,2"]
    found = plan(cpus(4), idle + busy, "p90<=0")
    assert found["total"] == 2
    assert any("also count 8 jobs with no cpu, so the 2 with some" in note for note in found["notes"])
    assert plan(cpus(4), idle + busy, "p90<=0", "--where", "cpu>0")["total"] == 4
    status, output = command("plan", *inputs(cpus(4), idle), "--target", "p90<=0")
    assert (status, "no job that starts requests cpu" in output) == (1, True)


def test_todays_total_is_tried_before_none_is_said_to_suffice(plan):
    """Given the CPUs, the wide job takes all the memory."""
    rows = ["wide,main,0,10h,4,9", *(f"s{n},main,{n + 1}h,1h,1,1" for n in range(8))]
    setup = queue(quota={"f": {"cpu": 2, "memory": 9}})
    assert plan(setup, rows, "p80<=0", header=HEADER.replace("priority", "memory"))["total"] == 1


def test_a_long_trial_stops_as_soon_as_it_is_lost(inputs):
    setup, _, trace = inputs(cpus(4), random_rows(600))
    study = Study([setup], TraceRequest((trace,)))
    bench = Bench(study, Scaler(study.objects, None, None), [PlanTarget.parse("p95<=1s", [])])
    pulses = []
    assert (bench.trial({"main": 600}, 4000, pulses.append), pulses) == (Trial(4, meets=False), [])


def test_preempting_does_not_meet_a_target(plan):
    setup = cpus(4, preemption={"withinClusterQueue": "LowerPriority"})
    rows = ["low,main,0,3h,4,0", "high,main,2h,30m,4,9"]
    assert plan(setup, rows, "max<=1h")["total"] == 8
    assert plan(setup, rows, "max<=1h", "--checkpoint", "1h")["total"] == 4
    assert plan(setup, rows, "max<=0", "--demand", 2, "--to", "1h")["total"] == 8


def test_a_target_is_for_all_jobs_for_each_queue_or_for_one(plan):
    setup = [*cpus(1, "a"), *cpus(1, "b")]
    rows = [*(f"a{n},a,{n}h,1h,1" for n in range(20)), "b1,b,0,1h,3"]
    found = [plan(setup, rows, target, "--step", 2)["total"] for target in ("p95<=0", "each:p95<=0", "a:max<=0")]
    assert found == [2, 6, 2]


def test_the_written_set_up_is_scaled_throughout_and_gives_the_same_result(plan, tmp_path):
    def quotas(**flavors):
        return resource_groups({name: {"cpu": quota} for name, quota in flavors.items()})

    limited = {"nominal": 2, "borrow": 1, "lend": 1}
    window = {"name": "w", "from": "2001-01-01T00:01:00Z", "until": "2001-01-01T00:02:00Z", "flavor": "x"}
    policy = ours("QueuePolicy", "a", spec={"windows": [window | {"nominalQuota": {"cpu": 1}}]})
    setup = [
        configuration(fairSharing={"preemptionStrategies": ["LessThanInitialShare"]}),
        *queue("a", {"x": {"cpu": limited}, "z": {"cpu": 1}}, cohortName="lab"),
        *queue("b", {"x": {"cpu": 0}}, cohortName="lab"),
        *queue("c", {"x": {"memory": "1Gi"}}),
        ours("Cohort", "lab", spec={"resourceGroups": quotas(x=1)}),
        policy | {"apiVersion": "policy.kwota/v1"},
    ]
    written = tmp_path / "planned.yaml"
    found = plan(setup, random_rows(40, "ab"), "each:mean<=5s", "--step", 4, "--write", written)
    factor = found["total"] // 4
    assert factor > 1
    assert (found["queues"], found["cohorts"]) == ({"a": 3 * factor, "b": 0, "c": 0}, {"lab": factor})
    docs = {(doc["kind"], doc.get("metadata", {}).get("name")): doc for doc in yaml.safe_load_all(written.read_text())}
    scaled = quotas(x={name: amount * factor for name, amount in limited.items()}, z=factor)
    assert docs["ClusterQueue", "a"]["spec"]["resourceGroups"][0]["flavors"] == scaled[0]["flavors"]
    assert docs["QueuePolicy", "a"]["spec"]["windows"][0]["nominalQuota"] == {"cpu": factor}
    assert docs["Configuration", None]["fairSharing"]["preemptionStrategies"] == ["LessThanInitialShare"]
    assert command("check", written)[0] == 0
    queues = kwota.simulate(written, trace=tmp_path / "trace.csv").queues
    (answer,) = (trial for trial in found["trials"] if trial["total"] == found["total"])
    assert answer["figures"] == {"each:mean<=5s": max(queues[name].delay.mean for name in "ab")}


def test_jobs_in_manifests_and_amounts_in_bytes(tmp_path):
    jobs = [job(name, duration="1h", requests={"memory": "3Gi"}) for name in "ab"]
    file = save(tmp_path / "in.yaml", *queue(quota={"default": {"memory": "1Gi"}}), *jobs)
    status, output = command("plan", file, "--target", "max<=0", "--step", "4Gi", "--around", 1)
    assert (status, output.splitlines()[0]) == (0, "8 memory (GiB) meet max<=0: 7 more than the set-up has.")
    assert "as in 4Gi" in command("plan", file, "--target", "max<=0", "--step", 4)[1]


@pytest.mark.parametrize(
    ("setup", "rows", "cause"),
    [
        (queue(quota={"f": {"cpu": 1, "memory": 4}}), ["a,main,0,1h,1,3", "b,main,0,1h,1,3"], "quota for memory"),
        (queue(quota={"f": {"cpu": 1, "memory": 4}}), ["b,main,0,1h,1,5"], "Starved: b. "),
        ([*cpus(1), *cpus(0, "none")], ["b,none,0,1h,1"], "maximum capacity (0)"),
        ([*cpus(1), node("one", cpu=2)], ["a,main,0,1m,2", "b,main,0,1m,2"], "the nodes do not"),
    ],
)
def test_it_says_why_no_capacity_suffices(plan, tmp_path, setup, rows, cause):
    header = HEADER.replace("priority", "memory") if "memory" in str(setup) else HEADER
    found = plan(setup, rows, "max<=1s", "--write", tmp_path / "planned.yaml", header=header)
    assert (found["total"], (tmp_path / "planned.yaml").exists()) == (None, False)
    assert cause in found["causes"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "p95"], "write it as 'p95<=1h'"),
        (["--target", "p101<=1h"], "is not mean, median"),
        (["--target", "p95<=soon"], "'soon' is not a time"),
        (["--target", "mian:p95<=1h"], "did you mean main?"),
        (["--target", "idle:p95<=1h"], "no job goes to ClusterQueue idle"),
        (["--resource", "CPU"], "did you mean cpu?"),
        (["--step", "0"], "above 0"),
        (["--write", "nowhere/x.yaml"], "its folder does not exist"),
        (["--write", "in.yaml"], "is one of the inputs"),
    ],
)
def test_bad_flags_are_named(inputs, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    status, output = command("plan", *inputs([*cpus(1), *cpus(1, "idle")], ["a,main,0,1,1"]), "--target=max<=0", *flags)
    assert (status, message in output) == (1, True), output
