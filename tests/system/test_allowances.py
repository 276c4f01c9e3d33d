"""What tenants and administrators see of limits and budgets, on a control plane that serves the visibility API."""

import asyncio
import json
import random
import ssl
import urllib.request
from datetime import UTC, datetime

import aiohttp
import pytest
from yarl import URL

from kwota.api.spending import SpendingRow, pack, unpack
from kwota.install.roles import people_roles
from tests.cli.running import kwota
from tests.support.clock import month_of, stay_within
from tests.support.controller import Controller, eventually
from tests.support.installed import AggregatingPlane
from tests.support.objects import resource_groups
from tests.support.queueing import job
from tests.web.test_dashboard import dashboard

pytestmark = pytest.mark.slow

ANN, BOB = (f"system:serviceaccount:default:{name}" for name in ("ann", "bob"))
LIMIT = {"per": "User", "resources": {"cpu": 4}}
BUDGET = {"per": "User", "resource": "cpu", "period": "Month", "hours": 1000}
HOUR = 3600 * 1000  # of one cpu, in a record


class Lab(AggregatingPlane):
    """Ann and Bob have the batch-user role in the namespace default."""

    def apply(self, *docs, user=None):
        self.kubectl("create", *self._flags(user), "-f", "-", stdin="\n".join(map(json.dumps, docs)))

    def add(self, kind, name, **spec):
        version = "policy.kwota/v1" if kind.startswith("Queue") else "kueue.x-k8s.io/v1beta2"
        self.apply({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})

    def add_tenant(self, name):
        self.kubectl("create", "serviceaccount", name)
        role = "--clusterrole=kueue-batch-user-role"
        self.kubectl("create", "rolebinding", name, role, f"--serviceaccount=default:{name}")
        return self.write_kubeconfig(name, user={"token": self.token_of("default", name)})

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json").stdout)

    def kwota(self, *args, user=None, stdin=None, status=0):
        result, output = kwota(*args, "--kubeconfig", self.tenants.get(user, self.kubeconfig), stdin=stdin)
        assert result == status, output
        return output

    def _flags(self, user):
        return [f"--as={user}"] if user else []


def others():
    """With Ann, 10,000 users. They have long names, and have spent two resources."""
    pick = random.Random(1)
    for _ in range(9_999):
        name = f"https://login.example.com/tenants/research#{pick.getrandbits(140):035x}"
        for resource, most in (("cpu", 800 * HOUR), ("memory", 10**15)):
            yield SpendingRow("User", name, resource, *sorted(pick.randrange(1, most) for _ in range(3)))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Ann has spent 950 hours and is at her limit. A controller starts on the record, and has to write it anew."""
    stay_within(month_of, 300)
    with Lab(tmp_path_factory.mktemp("allowances")) as lab, Controller(lab) as lab.controller:
        lab.apply(*people_roles())
        lab.tenants = {ANN: lab.add_tenant("ann"), BOB: lab.add_tenant("bob")}
        lab.add("ResourceFlavor", "default")
        groups = resource_groups({"default": {"cpu": 16, "memory": "1Ti"}})
        lab.add("ClusterQueue", "lab", namespaceSelector={}, resourceGroups=groups)
        lab.add("LocalQueue", "main", clusterQueue="lab")
        accounts = pack([SpendingRow("User", ANN, "cpu", 0, 0, 950 * HOUR), *others()])
        lab.add("QueueSpending", "lab", until=f"{datetime.now(UTC):%FT%TZ}", resources=["cpu"], accounts=accounts)
        lab.controller.stop()
        lab.controller.start()
        lab.controller.ready()
        lab.add("QueuePolicy", "lab", limits=[LIMIT], budgets=[BUDGET], runTime={"default": "1h"})
        lab.controller.wait_for(lambda: "budgets" in lab.get("queuepolicy/lab").get("status", {}))
        lab.apply(job("first", 4), user=ANN)
        lab.apply(job("small", 1), user=BOB)
        lab.controller.wait_for(lambda: lab.get("clusterqueue/lab")["status"]["admittedWorkloads"] == 2)
        lab.apply(job("second", 2), user=ANN)
        lab.controller.wait_for(lambda: "may hold at most 4 cpu" in json.dumps(lab.get("workloads")))
        # The API server may have looked while the controller was down.
        lab.kubectl(
            "wait", "--for=condition=Available", "apiservice/v1beta2.visibility.kueue.x-k8s.io", "--timeout=60s"
        )
        yield lab
        assert "Traceback" not in lab.controller.output()


def standings(output):
    return {(each["rule"], each["account"]): round(float(each["used"])) for each in json.loads(output)}


def test_tenants_see_their_own_allowance_and_nobody_elses(lab):
    assert standings(lab.kwota("allowance", "-o", "json", user=ANN)) == {("Limit", ANN): 4, ("Budget", ANN): 950}
    assert standings(lab.kwota("allowance", "-o", "json", user=BOB)) == {("Limit", BOB): 1, ("Budget", BOB): 0}
    assert "--user: is for those who may read" in lab.kwota("allowance", "--user", ANN, user=BOB, status=1)
    assert "4 of 4 cpu at once" in lab.kwota("allowance", "--user", ANN)


def test_explain_gives_a_tenant_the_numbers_of_their_own_jobs_only(lab):
    figures = f"Limit of user {ANN}: 4 of 4 cpu at once."
    assert figures in json.loads(lab.kwota("explain", "second", "-o", "json", user=ANN))["cause"]["details"]
    assert "of 4 cpu at once" not in lab.kwota("explain", "second", user=BOB)
    answer = json.loads(lab.kwota("explain", "second", "-o", "json"))
    assert answer["cause"]["code"] == "AtLimit"
    assert answer["estimate"]["start"]


def test_a_file_is_explained_for_the_user_whose_job_it_would_be(lab):
    def cause(annotations, user=None):
        file = json.dumps(job("draft", 1, annotations=annotations))
        return json.loads(lab.kwota("explain", "-f", "-", "-o", "json", user=user, stdin=file))["cause"]

    assert cause({})["code"] == "Fits"
    assert cause({"kwota/user": ANN})["code"] == "AtLimit"
    assert f"Limit of user {BOB}: 1 of 4 cpu at once." in cause({"kwota/user": ANN}, user=BOB)["details"]


def test_top_shows_those_who_have_used_the_most(lab):
    rows = [" ".join(line.split()) for line in lab.kwota("top").splitlines()]
    assert f"lab Limit user {ANN} 100% 4 of 4 cpu at once" in rows
    assert any(row.startswith(f"lab Budget user {ANN} 95% 950") for row in rows)
    assert rows[-1].startswith("lab Budget and 9,996 more")


async def test_the_dashboard_shows_everybody_to_an_administrator_and_only_themselves_to_tenants(lab):
    async def accounts(kubeconfig):
        async with dashboard(kubeconfig, "default") as url, aiohttp.request("GET", URL(url) / "overview") as answer:
            return {each["account"] for each in (await answer.json())["standings"]}

    assert await accounts(lab.tenants[BOB]) == {f"user {BOB}"}
    assert await accounts(lab.kubeconfig) >= {f"user {ANN}", f"user {BOB}", "and 9,991 more"}


async def test_the_policy_and_the_job_are_warned(lab):
    def warned():
        events = lab.get("events", "--all-namespaces", "--field-selector=reason=BudgetNearlySpent")["items"]
        return {each["involvedObject"]["kind"] for each in events if ANN in each["message"]} >= {"QueuePolicy", "Job"}

    await eventually(warned)


def test_the_metrics_name_no_user(lab):
    address = f"https://127.0.0.1:{lab.controller.metrics_port}/metrics"
    request = urllib.request.Request(address, headers={"Authorization": f"Bearer {lab.token}"})
    secure = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
    text = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure).open(request).read().decode()
    assert 'kwota_limit_full_accounts{cluster_queue="lab",per="User",resource="cpu"} 1.0' in text
    assert 'kwota_budget_hours{cluster_queue="lab",per="User",period="Month",resource="cpu"} 1000.0' in text
    assert ANN not in text


async def test_the_record_of_ten_thousand_users_is_written_and_nothing_in_it_is_lost(lab):
    def rows():
        found = unpack(lab.get("queuespending/lab")["spec"]["accounts"])
        return any(row.name == BOB for row in found) and found

    await asyncio.to_thread(lab.kwota, "grant", "lab", "--user", "nobody", "--reset")  # which is stored at once
    months = {(row.name, row.resource): row.month for row in await eventually(rows, 90)}
    assert {(row.name, row.resource): row.month for row in others()}.items() <= months.items()
