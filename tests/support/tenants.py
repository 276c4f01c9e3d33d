"""Two tenants and an administrator on one cluster, after a preemption from one tenant's namespace to the other's.

    plane = AggregatingPlane(folder)
    tenants = Tenants(plane)        # before the plane starts
    with plane, kubelet_thread(plane.kubeconfig), Controller(plane):
        tenants.create()
        ...                         # start a server, so that it records the rest
        tenants.play()

Every name that belongs to a tenant (namespace, job, LocalQueue and user) has the tenant's word in it, and no other has.
"""

import base64
import json
import time
from dataclasses import dataclass
from pathlib import Path

from kwota.api import keys
from kwota.install.roles import people_roles
from kwota.kube.objects import manifest
from kwota.kube.resources import (
    CLUSTER_QUEUES,
    JOBS,
    LOCAL_QUEUES,
    NAMESPACES,
    QUEUE_POLICIES,
    RESOURCE_FLAVORS,
    WORKLOAD_PRIORITY_CLASSES,
    WORKLOADS,
)
from tests.controller.objects import holds, template
from tests.support.control_plane import client_certificate

HOSTILE = "=zebra\x1b[2J\x1b]0;<img src=x onerror=alert(1)>\x07"
"""The name of a job that waits. An owner reference may hold any text."""
UNREACHED_QUEUE = "unreached"
"""No LocalQueue leads to it."""


@dataclass
class Tenant:
    word: str
    user: str
    kubeconfig: Path | None = None
    token: str = ""

    @property
    def namespace(self):
        return f"{self.word}-lab"


def job(tenant, name, cpu, queue="main", labels=None):
    labels = {keys.QUEUE: f"{tenant.word}-{queue}", f"{keys.GROUP}/max-exec-time-seconds": "3600"} | (labels or {})
    found = manifest(JOBS, f"{tenant.namespace}/{tenant.word}-{name}", spec={"template": template(cpu)})
    found["metadata"]["labels"] = labels
    return found


def apply(plane, *objects, kubeconfig=None):
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    plane.kubectl(f"--kubeconfig={kubeconfig or plane.kubeconfig}", "create", "-f", "-", stdin=items)


class Tenants:
    """`zebra` signs in with a token, and `okapi` with a client certificate."""

    def __init__(self, plane):
        self.plane = plane
        self.zebra = Tenant("zebra", "system:serviceaccount:zebra-lab:zebra-user")
        self.okapi = Tenant("okapi", "okapi-user")
        plane.holder = client_certificate(self.okapi.user)

    def __iter__(self):
        return iter((self.zebra, self.okapi))

    def other_than(self, tenant):
        return self.okapi if tenant is self.zebra else self.zebra

    def create(self):
        """ClusterQueues `left` and `right` own 4 CPUs each. `left` is zebra's, and okapi's second choice."""
        plane, zebra, okapi = self.plane, self.zebra, self.okapi
        limits = [{"per": "User", "jobs": 5}, {"per": "LocalQueue", "jobs": 6}]
        apply(
            plane,
            *people_roles(),
            *(manifest(NAMESPACES, tenant.namespace) for tenant in self),
            manifest(RESOURCE_FLAVORS, "plain"),
            manifest(WORKLOAD_PRIORITY_CLASSES, "high", value=100),
            *(_cluster_queue(name, cohortName="both") for name in ("left", "right")),
            _cluster_queue(UNREACHED_QUEUE),
            *(manifest(QUEUE_POLICIES, name, spec={"limits": limits}) for name in ("left", "right")),
            *(
                manifest(LOCAL_QUEUES, f"{tenant.namespace}/{tenant.word}-{name}", spec={"clusterQueue": queue})
                for tenant, name, queue in ((zebra, "main", "left"), (okapi, "main", "right"), (okapi, "more", "left"))
            ),
        )
        plane.kubectl("-n", zebra.namespace, "create", "serviceaccount", "zebra-user")
        zebra.token = plane.token_of(zebra.namespace, "zebra-user")
        pair = {"client-certificate-data": plane.holder.certificate, "client-key-data": plane.holder.key}
        certificate = {field: base64.b64encode(pem).decode() for field, pem in pair.items()}
        for tenant, user in ((zebra, {"token": zebra.token}), (okapi, certificate)):
            tenant.kubeconfig = plane.write_kubeconfig(tenant.word, user=user, namespace=tenant.namespace)
            for role in ("kwota-view-queues", "kwota-submit-jobs", "view"):
                self.grant(tenant.user, tenant.namespace, role)

    def grant(self, user, namespace, role="kwota-view-queues"):
        """Returns the name of the RoleBinding."""
        name = f"{user.rpartition(':')[2]}-{role}"
        self.plane.kubectl("-n", namespace, "create", "rolebinding", name, f"--clusterrole={role}", f"--user={user}")
        return name

    def play(self):
        """`zebra-small` and `okapi-urgent` then run. In `left` wait `zebra-big`, `okapi-later` and HOSTILE."""
        zebra, okapi = self.zebra, self.okapi
        self._submit(zebra, "small", 1, until="Admitted")
        self._submit(zebra, "big", 6, until="Admitted")
        time.sleep(1)  # so that its run has a length
        self._submit(okapi, "urgent", 4, until="Admitted")
        self._submit(okapi, "later", 5, queue="more")
        time.sleep(1)  # and the next is plainly the last in line
        spec = {"queueName": "zebra-main", "podSets": [{"name": "main", "template": template(7)}]}
        hostile = manifest(WORKLOADS, f"{zebra.namespace}/zebra-hostile", spec=spec)
        owner = {"apiVersion": "example.com/v1", "kind": "Thing", "name": HOSTILE, "uid": "1", "controller": True}
        hostile["metadata"]["ownerReferences"] = [owner]
        apply(self.plane, hostile)

    def _submit(self, tenant, name, cpu, queue="main", until=None):
        apply(self.plane, job(tenant, name, cpu, queue), kubeconfig=tenant.kubeconfig)
        deadline, prefix = time.monotonic() + 60, f"job-{tenant.word}-{name}-"
        while True:
            listed = json.loads(self.plane.kubectl("-n", tenant.namespace, "get", "workloads", "-o", "json").stdout)
            found = [each for each in listed["items"] if each["metadata"]["name"].startswith(prefix)]
            if found and (until is None or holds(found[0], until)):
                return
            assert time.monotonic() < deadline, found


def _cluster_queue(name, **spec):
    flavor = {"name": "plain", "resources": [{"name": "cpu", "nominalQuota": 4}]}
    spec |= {"namespaceSelector": {}, "preemption": {"reclaimWithinCohort": "Any"}}
    spec["resourceGroups"] = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    return manifest(CLUSTER_QUEUES, name, spec=spec)
