"""Two tenants who have preempted each other, and two servers that host the dashboard behind oauth2-proxy.

Every name that belongs to a tenant has the tenant's own in it.
"""

import asyncio
import contextlib
import functools
import json
import re
import secrets
from typing import NamedTuple

from kwota.history.series import step_for
from kwota.kube.client import Client
from kwota.kube.resources import CLUSTER_QUEUES, JOBS, LOCAL_QUEUES, QUEUE_POLICIES, RESOURCE_FLAVORS, WORKLOADS
from tests.install.test_chart import comparable, helm
from tests.support.clock import stay_within
from tests.support.control_plane import ControlPlane, free_port
from tests.support.controller import Controller, eventually
from tests.support.history import Server
from tests.support.kubelet import SECONDS, kubelet_thread
from tests.support.objects import resource_groups
from tests.support.queueing import job, manifest
from tests.support.sign_in import CLIENT_ID, PREFIX, Oauth2Proxy, Provider

TENANTS = ("amber", "cobalt")
ADMIN = "root@example.com"
HOSTILE = "<img src=x onerror=alert(1)>"
PROXY_SECRET = secrets.token_urlsafe()


class Door(NamedTuple):
    """One way to sign in: the proxy's address, and that of the server behind it."""

    url: str
    server: str


class Site(NamedTuple):
    plane: ControlPlane
    provider: Provider
    database: object
    doors: dict[str, Door]


def email(tenant):
    return f"{tenant}@example.com"


@contextlib.asynccontextmanager
async def hosted_site(folder):
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(Provider(folder))
        provider.add_user(ADMIN, ["admins"])
        plane = stack.enter_context(ControlPlane(folder, provider.api_server_flags))
        stack.enter_context(Controller(plane))
        stack.enter_context(kubelet_thread(plane.kubeconfig))
        site = Site(plane, provider, folder / "history.db", {})
        stay_within(lambda moment: moment // step_for(3600), 45)  # the first use shares a chart's slot with the gap
        servers = [_by_token(site, stack), _by_headers(site, stack)]
        async with Client.connect(plane.kubeconfig) as client:
            _set_up(plane)
            for server in servers:
                server.ready()
            await _play(plane, client)
        yield site


def _by_token(site, stack):
    """With the arguments that the chart renders. Only addresses and paths are those of this machine."""
    port, behind, provider = free_port(), f"127.0.0.1:{free_port()}", site.provider
    url = f"https://127.0.0.1:{port}/"
    given = {"url": url, "issuerUrl": provider.url, "clientId": CLIENT_ID, "secret": "s", "proxyImage": "p"}
    values = ",".join(f"dashboard.{name}={value}" for name, value in (given | {"tlsSecret": "t"}).items())
    rendered = helm("--set", f"serverOnly=true,{values}").stdout
    site.plane.kubectl("create", "--dry-run=server", "-f", "-", stdin=rendered)
    pod = comparable(rendered)["Deployment", "default", "kwota-server"]["spec"]["template"]["spec"]
    here = {"127.0.0.1:8484": behind, ":4180": f"127.0.0.1:{port}"}
    here |= {"/tls/tls.crt": str(provider.certificate), "/tls/tls.key": str(provider.key)}
    flags, args = (
        [re.sub("|".join(f"{key}(?!\\d)" for key in here), lambda found: here[found[0]], arg) for arg in each["args"]]
        for each in pod["containers"]
    )
    server = stack.enter_context(Server(site.plane, site.database, *flags[-2:]))
    environment = {each["name"]: secrets.token_hex(16) for each in pod["containers"][1]["env"]}
    stack.enter_context(Oauth2Proxy(provider, port, args, environment))
    site.doors["oidc"] = Door(url, f"http://{behind}/")
    return server


def _by_headers(site, stack):
    port, behind, provider = free_port(), f"127.0.0.1:{free_port()}", site.provider
    (secret := site.plane.folder / "proxy-secret").write_text(f"{PROXY_SECRET}\n")
    flags = [f"--dashboard={behind}", f"--dashboard-cert={provider.certificate}", f"--dashboard-key={provider.key}"]
    flags += ["--sign-in=proxy", f"--proxy-secret-file={secret}", "--proxy-user-header=X-Forwarded-Email"]
    flags += [f"--proxy-user-prefix={PREFIX}", f"--proxy-group-prefix={PREFIX}"]
    server = stack.enter_context(Server(site.plane, site.database, *flags))
    url = f"http://127.0.0.1:{port}/"
    settings = {
        "PROVIDER": "oidc",
        "OIDC_ISSUER_URL": provider.url,
        "CLIENT_ID": CLIENT_ID,
        "CLIENT_SECRET": "any",
        "REDIRECT_URL": f"{url}oauth2/callback",
        "COOKIE_SECRET": secrets.token_hex(16),
        "BASIC_AUTH_PASSWORD": PROXY_SECRET,
    }
    args = [f"--http-address=127.0.0.1:{port}", f"--upstream=https://{behind}/", "--email-domain=*"]
    args += ["--skip-provider-button", "--cookie-secure=false"]
    environment = {f"OAUTH2_PROXY_{name}": value for name, value in settings.items()}
    stack.enter_context(Oauth2Proxy(provider, port, args, environment))
    site.doors["proxy"] = Door(url, f"https://{behind}/")
    return server


def _set_up(plane):
    def queue(name, **spec):
        spec |= {"namespaceSelector": {}, "resourceGroups": resource_groups({"plain": {"cpu": 8}})}
        return manifest(CLUSTER_QUEUES, name, spec=spec)

    def rbac(kind, name, namespace=None, **fields):
        metadata = {"name": name, "namespace": namespace}
        return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata, **fields}

    def binding(kind, namespace, role, subjects):
        return rbac(kind, f"{role}s", namespace, roleRef={"kind": "ClusterRole", "name": role}, subjects=subjects)

    limits = [{"per": "User", "resources": {"cpu": 8}}, {"per": "LocalQueue", "jobs": 5}]
    budgets = [{"per": "User", "resource": "cpu", "hours": 900, "period": "Week"}]
    rule = {"apiGroups": ["batch", "kueue.x-k8s.io"], "resources": ["jobs", "workloads"], "verbs": ["list", "create"]}
    docs = [
        manifest(RESOURCE_FLAVORS, "plain"),
        queue("shared", preemption={"withinClusterQueue": "LowerPriority"}),
        manifest(QUEUE_POLICIES, "shared", spec={"limits": limits, "budgets": budgets}),
        rbac("ClusterRole", "tenant", rules=[rule]),
        binding("ClusterRoleBinding", None, "cluster-admin", [{"kind": "Group", "name": f"{PREFIX}admins"}]),
    ]
    for name, value in {"middle": 50, "top": 100}.items():
        docs.append(manifest(WORKLOADS, name, value=value) | {"kind": "WorkloadPriorityClass"})
    for tenant in TENANTS:
        users = [{"kind": "User", "name": PREFIX + name} for name in (email(tenant), f"{tenant}{HOSTILE}")]
        docs += [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant}},
            binding("RoleBinding", tenant, "tenant", users),
            queue(f"{tenant}-alone"),
            manifest(LOCAL_QUEUES, f"{tenant}-main", {"namespace": tenant}, spec={"clusterQueue": "shared"}),
            manifest(LOCAL_QUEUES, f"{tenant}-own", {"namespace": tenant}, spec={"clusterQueue": f"{tenant}-alone"}),
        ]
    _create(plane, docs)


def _create(plane, docs, *flags):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": docs})
    plane.kubectl("create", "-f", "-", "--validate=false", *flags, stdin=listed)


async def _play(plane, client):
    def create(tenant, *docs, user=None):
        _create(plane, docs, "-n", tenant, f"--as={PREFIX}{user or email(tenant)}")

    def job_of(tenant, name, cpu, queue="main", **fields):
        return job(f"{tenant}-{name}", cpu, queue=f"{tenant}-{queue}", **fields)

    async def holds(tenant, name, condition):
        async def probe():
            workloads = await client.list(WORKLOADS.path(tenant), dict)
            own = (each for each in workloads if f"-{tenant}-{name}-" in each["metadata"]["name"])
            conditions = (c for each in own for c in each["status"]["conditions"])
            return any((c["type"], c["status"]) == (condition, "True") for c in conditions)

        await eventually(probe)

    async def once_admitted(path):
        status = (await client.get(path, dict))["status"]
        return "admission" in status and status

    for tenant in TENANTS:
        done = job_of(tenant, "done", 1, "own", pod={"annotations": {SECONDS: "1"}})
        classless = job_of(tenant, "classless", 1, priority_class=f"{tenant}-absent")
        create(tenant, done, job_of(tenant, "gone", 2, "own"), job_of(tenant, "runs", 3, "own"), classless)
    for tenant, name, priority in [("cobalt", "low", None), ("amber", "middle", "middle"), ("cobalt", "top", "top")]:
        create(tenant, job_of(tenant, name, 6, priority_class=priority, seconds=3600))
        await holds(tenant, name, "Admitted")
    for tenant in TENANTS:
        owner = {"apiVersion": "example.com/v1", "kind": HOSTILE, "name": tenant + HOSTILE, "uid": tenant}
        pod_set = {"name": "main", "count": 1, "template": job("", 1)["spec"]["template"]}
        metadata = {"ownerReferences": [owner | {"controller": True}]}
        hostile = manifest(WORKLOADS, "odd", metadata, spec={"queueName": f"{tenant}-own", "podSets": [pod_set]})
        create(tenant, hostile, user=tenant + HOSTILE)
        await holds(tenant, "done", "Finished")
        await asyncio.sleep(1)  # so that the next job plainly ends later
        await client.delete(JOBS.path(tenant, f"{tenant}-gone"), propagationPolicy="Background")
        ended = {"type": "Finished", "status": "True", "reason": "Failed", "message": HOSTILE}
        status = await eventually(functools.partial(once_admitted, WORKLOADS.path(tenant, "odd")))
        conditions = [*status["conditions"], ended | {"lastTransitionTime": "2099-01-01T00:00:00Z"}]
        await client.merge(WORKLOADS.path(tenant, "odd", "status"), {"status": {"conditions": conditions}})
