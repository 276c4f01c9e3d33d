"""The simulator against the real thing, and a snapshot of it."""

import asyncio
import json

import yaml

import kwota
from kwota.api.workload import ADMITTED, FINISHED, Workload
from kwota.kube.resources import PODS, WORKLOADS
from tests.support import offline
from tests.support.controller import eventually
from tests.support.kubelet import set_phase
from tests.support.offline import job, ours, queue, save

# Name, queue, CPUs, submit, duration. Each outranks those above it, so that no choice hangs on a timestamp's second.
JOBS = [
    ("loan", "a", 3, 0, 100),
    ("own", "a", 3, 1, 50),
    ("lender", "b", 4, 2, 10),
    ("huge", "b", 9, 3, 10),
    ("urgent", "a", 4, 20, 10),
]


def manifests(name):
    policy = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
    setup = [
        doc for q in "ab" for doc in queue(f"{name}-{q}", {name: {"cpu": 4}}, name, cohortName=name, preemption=policy)
    ]
    jobs = {}
    for rank, (title, q, cpu, submit, duration) in enumerate(JOBS):
        setup.append(ours("WorkloadPriorityClass", f"{name}-{rank}", value=rank))
        jobs[title] = job(
            title,
            "echo private",
            f"{name}-{q}",
            {"cpu": cpu},
            {"priority-class": f"{name}-{rank}"},
            container={"env": [{"name": "TOKEN", "value": "private"}]},
            submit_at=f"{submit}s",
            duration=f"{duration}s",
        )
        jobs[title]["metadata"]["namespace"] = name
    return setup, jobs


def simulated_at(result, now):
    def state(each):
        if each.finished is not None and each.finished <= now:
            return "finished"
        return "running" if any(run.start <= now < run.end for run in each.runs) else "pending"

    return {
        each.name: (state(each), sum(run.end <= now for run in each.runs if run.evicted))
        for each in result.jobs
        if each.submitted <= now
    }


async def observed(client, namespace):
    found = {}
    for workload in await client.list(WORKLOADS.path(namespace), Workload):
        state = "finished" if workload.holds(FINISHED) else "running" if workload.holds(ADMITTED) else "pending"
        stats = workload.status.scheduling_stats
        found[workload.metadata.controller.name] = (state, sum(each.count for each in stats.evictions) if stats else 0)
    return found


async def finish(client, namespace, name):
    pods = await client.list(PODS.path(namespace), dict, {"labelSelector": f"job-name={name}"})
    running = [
        pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
    ]
    await set_phase(client, running[0], "Succeeded")
    return True


async def test_a_cluster_decides_as_simulated_and_its_snapshot_plays(
    control_plane, controller, client, namespace, tmp_path
):
    setup, jobs = manifests(namespace)
    result = kwota.simulate(save(tmp_path / "in.yaml", *setup, *jobs.values()))
    assert sum(each.evictions for each in result.jobs) >= 2
    control_plane.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(setup))

    async def agrees(now):
        assert await observed(client, namespace) == simulated_at(result, now)
        return True

    instants = sorted({time for each in result.jobs for time in (each.submitted, each.finished) if time is not None})
    for now in instants[:-1]:
        for each in result.jobs:
            if each.finished == now:
                await eventually(lambda name=each.name: finish(client, namespace, name))
            if each.submitted == now:
                control_plane.kubectl("create", "-f", "-", stdin=json.dumps(jobs[each.name]))
        await eventually(lambda now=now: agrees(now))
    assert {state for state, _ in simulated_at(result, now).values()} == {"finished", "running", "pending"}

    folder = tmp_path / "snapshot"
    taken = await asyncio.to_thread(offline.kwota, "snapshot", folder, "--kubeconfig", control_plane.kubeconfig)
    assert taken.returncode == 0, taken.stderr
    docs = [
        doc
        for file in folder.iterdir()
        for top in yaml.safe_load_all(file.read_text())
        for doc in top.get("items", [top])
    ]
    own = [doc for doc in docs if namespace in json.dumps(doc)]  # the control plane is shared
    assert "private" not in json.dumps(own)
    replayed = kwota.simulate(save(tmp_path / "own.yaml", *own))
    states = {each.name.split("-")[1]: each.state for each in replayed.jobs}
    assert states == {name: "pending" if name == "huge" else "finished" for name in jobs}
    assert "is not empty" in offline.kwota("snapshot", folder, "--kubeconfig", control_plane.kubeconfig).stderr
