"""A busy queue on the control plane, and a user who sees only part of it."""

import json

from kwota.kube.resources import CLUSTER_QUEUES, JOBS, LOCAL_QUEUES, NAMESPACES, RESOURCE_FLAVORS, WORKLOADS
from tests.support.controller import eventually
from tests.support.objects import resource_groups

QUEUE = "kueue.x-k8s.io/queue-name"


def manifest(resource, name, metadata=None, **fields):
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    return head | {"metadata": {"name": name, **(metadata or {})}, **fields}


def job(name, cpu, *, seconds=None, priority_class=None, queue="main", annotations=None, pod=None):
    labels = {QUEUE: queue, "kueue.x-k8s.io/max-exec-time-seconds": seconds and str(seconds)}
    labels["kueue.x-k8s.io/priority-class"] = priority_class
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu}}}
    template = {"metadata": pod or {}, "spec": {"restartPolicy": "Never", "containers": [container]}}
    metadata = {"labels": {key: value for key, value in labels.items() if value}, "annotations": annotations or {}}
    return manifest(JOBS, name, metadata, spec={"template": template})


class Office:
    """Two namespaces, `ours` and `theirs`, share a ClusterQueue of 8 cpu in a cohort. All are named after `ours`."""

    def __init__(self, client, control_plane, namespace):
        self.client, self.plane = client, control_plane
        self.ours, self.theirs = namespace, f"{namespace}-theirs"

    async def open(self):
        name, create = self.ours, self.client.create
        await create(NAMESPACES.path(), {"metadata": {"name": self.theirs}})
        await create(RESOURCE_FLAVORS.path(), manifest(RESOURCE_FLAVORS, name))
        spec = {
            "namespaceSelector": {},
            "cohortName": f"{name}-lab",
            "resourceGroups": resource_groups({name: {"cpu": 8}}),
        }
        spec["preemption"] = {"withinClusterQueue": "LowerPriority"}
        await create(CLUSTER_QUEUES.path(), manifest(CLUSTER_QUEUES, name, spec=spec))
        urgent = {"apiVersion": WORKLOADS.api_version, "kind": "WorkloadPriorityClass", "metadata": {"name": name}}
        await create(f"/apis/{WORKLOADS.api_version}/workloadpriorityclasses", urgent | {"value": 100})
        for namespace in (self.ours, self.theirs):
            await create(LOCAL_QUEUES.path(namespace), manifest(LOCAL_QUEUES, "main", spec={"clusterQueue": name}))
        return self

    async def submit(self, doc, namespace=None, until="Admitted"):
        """Returns its Workload once that has the condition `until`, true or false."""
        namespace = namespace or self.ours
        uid = json.loads(await self.client.create(JOBS.path(namespace), doc))["metadata"]["uid"]

        async def decided():
            query = {"labelSelector": f"kueue.x-k8s.io/job-uid={uid}"}
            workload = (await self.client.list(WORKLOADS.path(namespace), dict, query))[0]
            return any(each["type"] == until for each in workload["status"]["conditions"]) and workload

        return await eventually(decided)

    async def statuses_show(self, waiting, admitted):
        async def shown(path):
            return (await self.client.get(path, dict))["status"]

        async def current():
            queue, ours = await shown(CLUSTER_QUEUES.at(self.ours)), await shown(LOCAL_QUEUES.path(self.ours, "main"))
            return (queue["pendingWorkloads"], ours["pendingWorkloads"], queue["admittedWorkloads"]) == (
                waiting,
                waiting,
                admitted,
            )

        await eventually(current)

    def user(self):
        """The kubeconfig of somebody who may read the jobs and LocalQueues of `ours`, and nothing else."""
        kubectl, here = self.plane.kubectl, f"--namespace={self.ours}"
        kubectl("create", "serviceaccount", "user", here)
        kubectl("create", "role", "user", "--verb=get,list,watch", "--resource=workloads,localqueues,jobs", here)
        kubectl("create", "rolebinding", "user", "--role=user", f"--serviceaccount={self.ours}:user", here)
        return self.plane.write_kubeconfig(self.ours, user={"token": kubectl("create", "token", "user", here).stdout})

    def let_user_read_quotas(self):
        kubectl, name = self.plane.kubectl, self.ours
        kubectl("create", "clusterrole", name, "--verb=get,list", "--resource=clusterqueues,cohorts,resourceflavors")
        kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount={name}:user")
