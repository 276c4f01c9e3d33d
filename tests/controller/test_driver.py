import json
import signal

from kwota.kube.errors import NotFound
from kwota.kube.resources import (
    ADMISSION_CHECKS,
    CLUSTER_QUEUES,
    EVENTS,
    JOBS,
    LOCAL_QUEUES,
    RESOURCE_FLAVORS,
    WORKLOADS,
)
from tests.controller.objects import conditions, holds
from tests.support.controller import eventually


async def exists(client, path):
    try:
        return bool(await client.get(path, dict))
    except NotFound:
        return False


async def test_waiting_work_is_explained_counted_and_then_admitted(controller, control_plane, team):
    await team.flavor()
    await team.queue(cpu=2)
    await team.workload("first", cpu=2)
    await team.wait("first", "Admitted")
    await team.workload("second", cpu=1)
    await team.wait("second", "QuotaReserved", "False", saying="insufficient unused quota for cpu")

    async def counts_are(pending, admitted):
        for path in CLUSTER_QUEUES.at(team.name), LOCAL_QUEUES.path(team.name, team.name):
            status = (await team.client.get(path, dict))["status"]
            assert (status["pendingWorkloads"], status["admittedWorkloads"]) == (pending, admitted)
        return True

    await eventually(lambda: counts_are(1, 1))
    await team.add_condition("second", "example.com/Foreign")
    await team.add_condition("first", "Finished")
    await team.wait("second", "Admitted")
    assert holds(await team.get("second"), "example.com/Foreign")
    await eventually(lambda: counts_are(0, 1))
    table = control_plane.kubectl("get", "localqueue", "-n", team.name, "--no-headers").stdout
    assert table.split() == [team.name, team.name, "0", "1"]


async def test_a_preemption_is_told_in_events_and_the_log(controller, team):
    await team.flavor()
    await team.queue(cpu=1, preemption={"withinClusterQueue": "LowerPriority"})
    await team.job("low", cpu=1)

    async def running():
        return not (await team.get("low", JOBS))["spec"]["suspend"]

    await eventually(running)
    await team.workload("high", cpu=1, priority=10)
    await team.wait("high", "Admitted")
    assert not await running()
    (victim,) = [each for each in await team.client.list(WORKLOADS.path(team.name), dict) if holds(each, "Preempted")]
    stored = conditions(victim)["Preempted"]["message"]
    assert stored.endswith(f"; preemptee path: /{team.name}")

    async def told():
        events = await team.client.list(EVENTS.path(team.name), dict)
        seen = {(e["regarding"]["name"][:4], e["reason"]) for e in events if e["regarding"]["kind"] == "Workload"}
        assert seen >= {
            ("job-", reason) for reason in ("QuotaReserved", "Admitted", "Preempted", "EvictedDueToPreempted")
        }
        assert seen >= {("high", "PreemptedWorkload"), ("high", "Admitted")}
        assert ("Job", "Preempted") in {(e["regarding"]["kind"], e["reason"]) for e in events}
        return {event["reason"]: event["note"] for event in events}

    notes = await eventually(told)
    assert notes["Preempted"] == f"{stored}; preemptor job: {team.name}/high"
    assert notes["EvictedDueToPreempted"] == notes["Preempted"]
    assert notes["PreemptedWorkload"].endswith(f" in ClusterQueue {team.name}; preemptee job: {team.name}/low")
    lines = [json.loads(line) for line in controller.output().splitlines() if f'"{team.name}/job-low' in line]
    told_of = [(line["reason"], line["job"], line["preemptor"]) for line in lines if line["event"] == "Evicted=True"]
    assert told_of == [("Preempted", f"{team.name}/low", f"{team.name}/high")]


async def test_a_queue_and_its_flavor_stay_until_their_work_ends(controller, team):
    await team.flavor()
    await team.queue(cpu=1)
    await team.workload("work", cpu=1)
    await team.wait("work", "Admitted")
    paths = RESOURCE_FLAVORS.at(team.name), CLUSTER_QUEUES.at(team.name)
    for path in paths:
        await team.client.delete(path)

    async def terminating():
        return conditions(await team.client.get(paths[1], dict))["Active"]["reason"] == "Terminating"

    async def gone():
        return not any([await exists(team.client, path) for path in paths])

    await eventually(terminating)
    assert await exists(team.client, paths[0])
    await team.client.delete(WORKLOADS.path(team.name, "work"))
    await eventually(gone)


async def test_a_used_flavor_can_be_deleted_once_its_finalizer_is_taken_off(controller, team):
    await team.flavor()
    path = RESOURCE_FLAVORS.at(team.name)

    async def has_finalizer():
        return "finalizers" in (await team.client.get(path, dict))["metadata"]

    async def is_active():
        return holds(await team.client.get(CLUSTER_QUEUES.at(team.name), dict), "Active")

    await eventually(has_finalizer)
    await team.client.merge(path, {"metadata": {"finalizers": None}})
    await team.queue(cpu=1)
    await eventually(is_active)  # by now the controller has seen the edit
    await team.client.delete(path)
    assert not await exists(team.client, path)


async def test_a_multikueue_check_without_a_config_closes_its_queue(controller, team):
    await team.flavor()
    await team.create(ADMISSION_CHECKS, team.name, spec={"controllerName": "kueue.x-k8s.io/multikueue"})
    await team.queue(cpu=1, admissionChecksStrategy={"admissionChecks": [{"name": team.name}]})

    async def reasons_are(*expected):
        objects = [await team.client.get(kind.at(team.name), dict) for kind in (ADMISSION_CHECKS, CLUSTER_QUEUES)]
        return tuple(conditions(obj)["Active"]["reason"] for obj in objects) == expected

    await eventually(lambda: reasons_are("BadConfig", "AdmissionCheckInactive"))


async def test_a_restart_keeps_the_books(controller, team):
    await team.flavor()
    await team.queue(cpu=2)
    for name in "abc":
        await team.workload(name, cpu=1)
        await team.wait(name, "QuotaReserved", str(name != "c"))
    versions = [(await team.get(name))["metadata"]["resourceVersion"] for name in "ac"]
    controller.stop()
    controller.start()
    controller.ready()
    await team.workload("d", cpu=1)
    await team.wait("d", "QuotaReserved", "False")
    assert [(await team.get(name))["metadata"]["resourceVersion"] for name in "ac"] == versions


async def test_an_unreadable_workload_says_why_and_stops_nothing_else(controller, team):
    await team.flavor()
    await team.queue(cpu=1, stopPolicy="Hold")
    await team.workload("odd", cpu=1)
    await team.wait("odd", "QuotaReserved", "False")
    beyond_python = {"status": {"requeueState": {"requeueAt": "0000-01-01T00:00:00Z"}}}
    await team.client.merge(WORKLOADS.path(team.name, "odd", "status"), beyond_python)
    await team.workload("plain", cpu=1)
    await team.client.merge(CLUSTER_QUEUES.at(team.name), {"spec": {"stopPolicy": "None"}})
    await team.wait("plain", "Admitted")

    async def explained():
        return "requeueAt" in conditions(await team.get("odd"))["QuotaReserved"]["message"]

    await eventually(explained)
    await team.client.merge(WORKLOADS.path(team.name, "odd", "status"), {"status": {"requeueState": None}})
    await team.add_condition("plain", "Finished")
    await team.wait("odd", "Admitted")


async def test_a_clean_stop_writes_the_events_that_wait(run_controller, team):
    controller = run_controller({"clientConnection": {"qps": 30, "burst": 1}})
    await team.flavor()
    await team.queue(cpu=10, stopPolicy="Hold")
    for index in range(10):
        await team.workload(f"w{index}", cpu=1)
    await team.wait_for_event("w9", "Pending", "")  # so that no earlier Event takes up the few seconds of a stop
    await team.client.merge(CLUSTER_QUEUES.at(team.name), {"spec": {"stopPolicy": "None"}})
    await team.wait("w9", "Admitted")
    assert controller.stop(signal.SIGTERM) == 0
    events = await team.client.list(EVENTS.path(team.name), dict)
    admitted = [each for each in await team.client.list(WORKLOADS.path(team.name), dict) if holds(each, "Admitted")]
    assert sum(event["reason"] == "QuotaReserved" for event in events) == len(admitted)


async def test_a_rejection_is_told_in_kueues_words(controller, team):
    await team.flavor()
    await team.create(ADMISSION_CHECKS, team.name, spec={"controllerName": "example.com/gate"})
    stamp = {"message": "", "lastTransitionTime": "2025-01-01T00:00:00Z"}
    active = {"conditions": [{"type": "Active", "status": "True", "reason": "Up", **stamp}]}
    await team.client.merge(ADMISSION_CHECKS.at(team.name, "status"), {"status": active})
    await team.queue(cpu=1, admissionChecksStrategy={"admissionChecks": [{"name": team.name}]})
    await team.workload("work", cpu=1)
    await team.wait("work", "QuotaReserved")
    answer = {"admissionChecks": [{"name": team.name, "state": "Rejected", **stamp}]}
    await team.client.merge(WORKLOADS.path(team.name, "work", "status"), {"status": answer})

    async def notes():
        events = await team.client.list(EVENTS.path(team.name), dict)
        return [event["note"] for event in events if event["reason"] == "AdmissionCheckRejected"]

    assert await eventually(notes) == [f'Deactivated due to AdmissionCheck in Rejected state: "{team.name}"']
