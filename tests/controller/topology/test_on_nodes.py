"""Topology from end to end: nodes and pods reach the engine, and pods reach their nodes."""

import pytest

from kwota.api.topology import HOSTNAME
from kwota.kube.resources import CLUSTER_QUEUES, JOBS, NODES, PODS, RESOURCE_FLAVORS, TOPOLOGIES, WORKLOADS
from tests.controller.objects import Team, template
from tests.support.controller import eventually
from tests.support.kubelet import STUCK

INDEX = "batch.kubernetes.io/job-completion-index"


class Site(Team):
    async def node(self, name, rack, cpu):
        host = f"{self.name}-{name}"
        status = {"allocatable": {"cpu": cpu, "pods": 9}, "conditions": [{"type": "Ready", "status": "True"}]}
        await self.create(NODES, host, labels={"site": self.name, "rack": rack, HOSTNAME: host}, status=status)

    async def ranked_job(self, name, pods):
        """Its pods stay pending, as they would without a scheduler."""
        notes = {"kueue.x-k8s.io/podset-required-topology": "rack", STUCK: ""}
        spec = {"parallelism": pods, "completions": pods, "completionMode": "Indexed", "template": template(1, notes)}
        await self.create(JOBS, name, self.name, {"kueue.x-k8s.io/queue-name": self.name}, spec=spec)

    async def status(self, field):
        """Of the only Workload."""
        return (await self.client.get(WORKLOADS.path(self.name), dict))["items"][0]["status"][field]

    async def pods(self, phase):
        pods = (await self.client.get(PODS.path(self.name), dict))["items"]
        return [pod for pod in pods if INDEX in pod["metadata"].get("labels", {}) and pod["status"]["phase"] == phase]

    async def pinned(self, hosts, phase="Pending"):
        async def probe():
            pods = [pod for pod in await self.pods(phase) if not pod["spec"].get("schedulingGates")]
            found = sorted((pod["metadata"]["labels"][INDEX], pod["spec"]["nodeSelector"][HOSTNAME]) for pod in pods)
            assert [host.removeprefix(f"{self.name}-") for _, host in found] == hosts
            return pods

        return await eventually(probe)


@pytest.fixture
async def site(controller, client, namespace):
    site = Site(client, namespace)
    yield site
    for resource in (CLUSTER_QUEUES, RESOURCE_FLAVORS, TOPOLOGIES):
        await client.delete(resource.at(namespace))
    await client.request("DELETE", NODES.path(), query={"labelSelector": f"site={namespace}"})


async def test_pods_go_to_free_nodes_by_rank_and_leave_one_that_fails(site, client, run_controller):
    for name, rack, cpu in (("a", "r1", 1), ("b", "r1", 2), ("taken", "r2", 3), ("roomy", "r3", 2)):
        await site.node(name, rack, cpu)
    await site.create(PODS, "stranger", site.name, spec=template(2)["spec"] | {"nodeName": f"{site.name}-taken"})
    await site.create(TOPOLOGIES, site.name, spec={"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOSTNAME}]})
    await site.create(RESOURCE_FLAVORS, site.name, spec={"nodeLabels": {"site": site.name}, "topologyName": site.name})
    await site.queue(cpu=99)
    await site.ranked_job("train", pods=3)
    await site.pinned(["a", "b", "b"])

    await site.node("spare", "r1", 1)
    await client.delete(NODES.at(f"{site.name}-a"))
    (stranded,) = await site.pinned(["a"], "Failed")
    assert "TerminatedByKueue" in {condition["type"] for condition in stranded["status"]["conditions"]}

    async def replaced():
        admission = await site.status("admission")
        (piece,) = admission["podSetAssignments"][0]["topologyAssignment"]["slices"]
        return piece["valuesPerLevel"][0]["individual"]["roots"] == ["b", "spare"]

    await eventually(replaced)

    run_controller(None)
    await client.delete(NODES.at(f"{site.name}-b"))
    run_controller({})
    evictions = await eventually(lambda: site.status("schedulingStats"))
    assert [each["reason"] for each in evictions["evictions"]] == ["NodeFailures"]
