"""Dependencies without a cluster."""

from pathlib import Path

import msgspec

import kwota
from kwota.offline.snapshot import copy_workloads
from tests.jobs.world import World, job

EXAMPLES = Path(__file__).parents[2] / "examples"
QUEUES = """
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: f}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: pool}
spec:
  namespaceSelector: {}
  resourceGroups: [{coveredResources: [cpu], flavors: [{name: f, resources: [{name: cpu, nominalQuota: 2}]}]}]
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: a, namespace: one}, spec: {clusterQueue: pool}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: b, namespace: two}, spec: {clusterQueue: pool}}
"""


def play(tmp_path, *rows):
    (tmp_path / "queues.yaml").write_text(QUEUES)
    (tmp_path / "jobs.csv").write_text("\n".join(["name,queue,submit,duration,limit,cpu,after", *rows]))
    return kwota.simulate(tmp_path / "queues.yaml", trace=tmp_path / "jobs.csv").jobs


def test_a_row_counts_however_long_ago_it_ended_or_late_it_comes_in_any_namespace(tmp_path):
    jobs = play(tmp_path, "old,a,0,10,,1,", "early,b,5,10,,1,late old", "late,a,9h,10,,1,old", "last,b,99h,1,,1,early")
    assert [each.started for each in jobs] == [0, 9 * 3600 + 10, 9 * 3600, 99 * 3600]


def test_a_dependent_keeps_its_place(tmp_path):
    jobs = play(tmp_path, "first,a,0,10,,2,", "second,a,1,10,,2,first", "third,a,2,10,,2,")
    assert [each.started for each in jobs] == [0, 10, 20]


def test_a_name_that_repeats_means_its_latest_row(tmp_path):
    jobs = play(tmp_path, "step,a,0,10,,1,", "step,a,1,10,,1,step", "step,a,2,10,,1,step", "end,a,3,1,,1,step")
    assert [each.started for each in jobs] == [0, 10, 20, 30]


def test_an_overrun_fails_the_whole_chain_and_a_cycle_is_named(tmp_path):
    jobs = play(
        tmp_path, "slow,a,0,99,10,1,", "next,a,1,1,,1,slow", "far,b,9h,1,,1,next", "x,a,9h,1,,1,y", "y,b,9h,1,,1,x"
    )
    assert [each.state for each in jobs] == ["deactivated"] * 3 + ["pending"] * 2
    assert jobs[2].reason.endswith("its dependency next#2, which was deactivated")
    assert jobs[3].reason == "its dependencies form a cycle of x#4, y#5"


def test_the_example_runs_in_order():
    jobs = kwota.simulate(EXAMPLES / "teams.yaml", EXAMPLES / "dependencies.yaml").jobs
    assert [(each.name, each.started) for each in jobs] == [("train", 0), ("evaluate", 3600), ("tidy", 4200)]


def test_a_snapshot_names_the_workloads_of_the_predecessors():
    world = World()
    world.submit(job("train"), job("fetch", queue=""), job("judge", annotations={"kwota/after": "train,fetch"}))
    stored = [
        {"kind": "Workload"} | msgspec.json.decode(msgspec.json.encode(each)) for each in world.workloads.values()
    ]
    docs, notes = copy_workloads(stored, world.sim.now)
    assert docs[1]["metadata"]["annotations"]["kwota/after"] == world.workload("train").metadata.name
    assert notes[0] == "Left out 1 job that others wait for, and so those dependencies"
