"""A QueuePolicy in files: what `check` says of bad ones, and that `simulate` goes by good ones."""

import pytest

from kwota import simulate
from kwota.api.queue_policy_rules import vet
from tests.cli.running import kwota
from tests.cli.test_check import check
from tests.support.objects import queue_policy
from tests.support.offline import job, queue, save

TWO_HOURS = {"max-exec-time-seconds": "7200"}


def policy(name="main", **spec):
    return {"apiVersion": "policy.kwota/v1", "kind": "QueuePolicy", "metadata": {"name": name}, "spec": spec}


def window(name, begins, ends, **fields):
    times = {"from": f"2027-03-06T{begins:02}:00:00Z", "until": f"2027-03-06T{ends:02}:00:00Z"}
    return {"name": name, "flavor": "default", "nominalQuota": {"cpu": 0}} | times | fields


def test_a_sound_policy_passes():
    sound = policy(
        runTime={"default": "4h", "max": "3d"}, limits=[{"per": "User", "resources": {"cpu": 0.5}, "jobs": 0}]
    )
    assert check(*queue(), sound, job("a", labels=TWO_HOURS), flags=["--strict"]) == (0, "No problems in 5 objects.\n")


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (policy(runTime={"default": "2h", "max": "1h"}), "spec.runTime.default: 2h is more than the max, 1h"),
        (policy(runTime={"max": "soon"}), "spec.runTime.max: 'soon' is not a duration"),
        (policy(runTime={"max": "0s"}), "spec.runTime.max: '0s' must be between 1s and"),
        (policy(runTime={"max": 3600}), "spec.runTime.max: must be text"),
        (policy(limits=[{"per": "User"}]), "spec.limits[0]: needs resources or jobs"),
        (policy(limits=[{"per": "Team", "jobs": 1}]), "spec.limits[0].per: 'Team' must be one of"),
        (policy(limits=[{"per": "User", "job": 1}]), "spec.limits[0].job: unknown field (did you mean jobs?)"),
        (policy(limits=[{"per": "User", "resources": {"cpu": -1}}]), "spec.limits[0].resources[cpu]: -1 is negative"),
        (policy(limits=[{"per": "User", "resources": {"cpus": 1}}]), "does not cover 'cpus' (did you mean cpu?)"),
        (policy(windows=[window("a", 8, 9, until="2027-03-07")]), "until: must be a date and time such as 2027-"),
        (policy(windows=[window("a", 9, 8)]), "spec.windows[0]: until must be later than from"),
        (policy(windows=[window("a", 8, 10), window("b", 9, 11)]), "spec.windows[1]: overlaps the window a"),
        (policy() | {"apiVersion": "kueue.x-k8s.io/v1beta2"}, "apiVersion: must be policy.kwota/v1"),
        (policy() | {"kind": "QueuePolicies"}, "policy.kwota has no 'QueuePolicies' (did you mean QueuePolicy?)"),
    ],
)
def test_check_names_the_object_and_the_field(bad, words):
    status, printed = check(*queue(), bad)
    assert status == 1
    assert words in printed
    assert f"{bad['kind']} " in printed


def test_check_warns_of_a_policy_for_a_missing_queue():
    status, printed = check(*queue(), policy("mian"), flags=["--strict"])
    assert status == 1
    assert "QueuePolicy mian: metadata.name: ClusterQueue 'mian' is not in these files (did you mean main?)" in printed


def test_only_windows_that_set_the_same_quota_at_the_same_time_overlap():
    others = [window("b", 10, 11), window("c", 8, 9, flavor="spot"), window("d", 8, 9, nominalQuota={"memory": 0})]
    spec = queue_policy("q", windows=[window("a", 8, 10), *others, window("e", 9, 12)]).spec
    in_force = vet(spec).in_force
    assert [each.name for each in in_force.windows] == ["a", "b", "c", "d"]


@pytest.mark.parametrize("command", ["check", "simulate"])
def test_a_job_above_the_max_is_refused(command, tmp_path):
    greedy = job("greedy", labels=TWO_HOURS, duration="1s")
    status, printed = kwota(command, save(tmp_path / "all.yaml", *queue(), policy(runTime={"max": "1h"}), greedy))
    assert status == 1
    assert "Job default/greedy: metadata.labels[kueue.x-k8s.io/max-exec-time-seconds]: 2h is more than" in printed


def test_a_simulation_goes_by_the_policy_and_says_what_has_no_effect(tmp_path):
    rules = policy(runTime={"default": "1m"}, limits=[{"per": "User", "jobs": 1, "resources": {"gpu": 1}}])
    jobs = [job("endless", duration="1h"), job("next", duration="10s")]
    result = simulate(save(tmp_path / "all.yaml", *queue(), rules, *jobs))
    assert "QueuePolicy main: spec.limits[0].resources[gpu]: the ClusterQueue does not cover" in result.notes[0]
    assert [each.runs[0].start for each in result.jobs] == [0, 60]


@pytest.mark.parametrize("command", ["check", "simulate"])
def test_rules_that_are_spread_over_two_policies_of_one_name_are_refused(command, tmp_path):
    limited = save(tmp_path / "limits.yaml", *queue(), policy(limits=[{"per": "User", "jobs": 1}]))
    timed = save(tmp_path / "times.yaml", policy(runTime={"max": "1h"}), job("a", duration="1s"))
    status, printed = kwota(command, limited, timed)
    assert status == 1
    assert f"QueuePolicy main: spec: it would replace the other rules in {limited}" in printed


@pytest.mark.parametrize("later", [{}, {"runTime": {"max": "3h"}}])
def test_a_later_version_of_a_policy_replaces_the_earlier(later):
    earlier = policy(runTime={"max": "1h"}, limits=[{"per": "User", "jobs": 1}])
    assert check(*queue(), earlier, policy(**later), job("a", labels=TWO_HOURS))[0] == 0
