"""Two tenants and an administrator ask the chart's server, which runs as a pod, through a real API server."""

import asyncio
import json
import re
import subprocess
import time
from pathlib import Path

import aiohttp
import pytest
import yaml

from kwota.api.users import USER
from kwota.kube.client import Client
from kwota.kube.errors import ApiError
from kwota.server.routes import MOST_BODY_BYTES, routes
from kwota.server.sources import Sources
from kwota.switch.helm import releases_of_kwota
from tests.cli.running import kwota
from tests.controller.objects import template
from tests.support.control_plane import client_certificate, helm_folder
from tests.support.controller import Controller, eventually
from tests.support.history import ANSWERS, Server, shown_by
from tests.support.pods.plane import PodPlane
from tests.support.tenants import HOSTILE, UNREACHED_QUEUE, Tenants, apply, job
from tests.web.test_dashboard import dashboard

CHART = Path(__file__).parents[2] / "chart"
HOME = "kueue-system"
PRICES = "{currency: EUR, prices: [{resource: cpu, perHour: 3600}]}"


@pytest.fixture(scope="module")
def tenants(tmp_path_factory, image):
    plane = PodPlane(tmp_path_factory.mktemp("tenants"), {"kwota:here": image})
    tenants = Tenants(plane)
    with plane, Controller(plane, {"featureGates": {"VisibilityOnDemand": False}}):
        # Its ConfigMap is absent, as after a take-over and the uninstall of Kueue.
        values = "--set=serverOnly=true,image=kwota:here,serverConfigMap=kueue-manager-config"
        helm = [helm_folder() / "helm", f"--kubeconfig={plane.kubeconfig}", "-n", HOME]
        subprocess.run([*helm, "install", "kwota-server", CHART, values], check=True, capture_output=True)
        tenants.create()
        plane.rolled_out("kwota-server")
        plane.kubectl("wait", "--for=condition=Available", "apiservice/v1.server.kwota", "--timeout=60s")
        tenants.play()
        deadline = time.monotonic() + 60
        while kwota("history", "--kubeconfig", plane.kubeconfig)[1].count("-lab ") < 5:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        yield tenants


@pytest.fixture(scope="module")
def control_plane(tenants):
    return tenants.plane


@pytest.fixture(scope="module")
def direct(control_plane):
    """A second server, which can be reached without the API server."""
    account = control_plane.write_kubeconfig("server", user={"token": control_plane.token_of(HOME, "kwota-server")})
    with Server(control_plane, control_plane.folder / "direct.db", kubeconfig=account, answers=True) as server:
        yield server.ready()


def run(who, *args, stdin=None):
    status, output = kwota(*args, "--kubeconfig", who.kubeconfig, stdin=stdin)
    assert status == 0, output
    return output


def data(who, *args, stdin=None):
    return json.JSONDecoder().raw_decode(run(who, *args, "-o", "json", stdin=stdin))[0]  # notes follow it


async def ask(who, name, question=None, method="POST"):
    """The status and the text."""
    async with Client.connect(who.kubeconfig) as client:
        body, query = (question or {}, None) if method == "POST" else (None, question)
        try:
            return 200, (await client.request(method, f"{ANSWERS}/{name}", body, query=query)).decode()
        except ApiError as error:
            return error.status, str(error)


@pytest.fixture
async def answer_routes(client):
    """Every route but discovery, as its method and its name."""
    found = [
        (each.method, each.resource.canonical) for each in routes(Sources(client, None, None, None)).router.routes()
    ]
    assert {path for _, path in found if "/answers/" not in path} == {
        "/apis/server.kwota",
        "/apis/server.kwota/{version}",
    }
    return [(method, path.rpartition("/")[2]) for method, path in found if "/answers/" in path]


def questions(tenant):
    """For each route, some that name the tenant's own."""
    draft = {"source": "-", "object": job(tenant, "draft", 4)}
    namespace = {"namespace": tenant.namespace}
    return {
        "explain": [namespace | {"drafts": [draft]}, namespace | {"unqueued": [draft["object"]]}],
        "top": [{}],
        "history": [{}, namespace, {"user": tenant.user}, {"clusterQueue": "left"}, {"name": f"{tenant.word}-later"}],
        "usage": [namespace, *({"by": by} for by in ("user", "namespace", "queue", "cohort", "flavor"))],
        "records": [{}],
        "series": [{"by": by} for by in ("user", "namespace")],
    }


async def test_no_route_names_what_is_another_s(tenants, answer_routes):
    for method, name in answer_routes:
        for tenant in tenants:
            other = tenants.other_than(tenant)
            own = [await ask(tenant, name, each, method) for each in questions(tenant)[name]]
            prying = [await ask(tenant, name, each, method) for each in questions(other)[name]]
            assert {status for status, _ in own} == {200}, own
            assert any(tenant.word in text for _, text in own), own
            assert [text for _, text in own + prying if other.word in text or UNREACHED_QUEUE in text] == []
        whole = "".join([(await ask(tenants.plane, name, each, method))[1] for each in questions(tenants.okapi)[name]])
        assert ("zebra" in whole, "okapi" in whole) == (True, True), whole


async def test_a_tenant_s_own_dashboard_gets_the_history_from_the_server(tenants):
    zebra = tenants.zebra
    async with dashboard(zebra.kubeconfig, zebra.namespace) as url, aiohttp.ClientSession() as http:
        job_page = await (await http.get(f"{url}job.json?namespace={zebra.namespace}&name=zebra-big")).json()
        charts = await (await http.get(f"{url}usage.json?by=user&period=1h")).json()
    assert (job_page["isRecorded"], charts["noHistory"]) == (True, "")
    assert zebra.user in [group["name"] for group in charts["series"]["groups"]]


async def test_a_namespace_that_is_hidden_cannot_be_told_from_one_that_is_absent(tenants):
    zebra, stored = tenants.zebra, {"workloads": [{"name": "job"}]}
    for name, question in (("history", {}), ("usage", {}), ("explain", stored)):
        hidden, absent = [await ask(zebra, name, question | {"namespace": each}) for each in ("okapi-lab", "none")]
        assert hidden == absent == (403, "you may not list Workloads in that namespace")
    elsewhere = {"source": "-", "object": job(tenants.okapi, "draft", 1)}
    assert (await ask(zebra, "explain", {"namespace": zebra.namespace, "drafts": [elsewhere]}))[0] == 403


def test_no_command_names_what_is_another_s_or_steers_the_terminal(tenants, tmp_path):
    queues = tenants.plane.kubectl("get", "resourceflavors,clusterqueues,localqueues", "-n", "zebra-lab", "-o", "yaml")
    (tmp_path / "prices.yaml").write_text(PRICES)
    (tmp_path / "queues.yaml").write_text(queues.stdout)
    for tenant, jobs in ((tenants.zebra, ["small", "big", "hostile"]), (tenants.okapi, ["urgent", "later"])):
        (draft := tmp_path / "draft.yaml").write_text(yaml.safe_dump(job(tenant, "draft", 4)))
        plain = [["top"], ["explain", "-f", draft], *(["explain", f"{tenant.word}-{name}"] for name in jobs)]
        groupings = ("user", "namespace", "queue", "cohort", "flavor")
        sums = [["history"], *(["usage", "--by", by, "--prices", tmp_path / "prices.yaml"] for by in groupings)]
        commands = [[*each, *form] for each in plain for form in ([], ["-o", "json"], ["-o", "yaml"])]
        commands += [[*each, *form] for each in sums for form in ([], ["-o", "json"], ["-o", "csv"])]
        for command in commands:
            output = run(tenant, *command)
            assert tenant.word in output or "csv" in command, (command, output)
            assert not re.search(f"{tenants.other_than(tenant).word}|may not list|no answer", output), (command, output)
            assert output.replace("\n", "").isprintable(), (command, output)
            assert not ("csv" in command and re.search(r'(^|,)"?=', output)), output
    played = run(tenants.zebra, "simulate", tmp_path / "queues.yaml", "--history")
    assert ("played 2 unfinished jobs" in played, "okapi" in played) == (True, False), played
    assert HOSTILE in data(tenants.zebra, "explain", "zebra-hostile")["job"]


def figures(answer):
    shortfalls = [{name: each[name] for name in each if name != "holders"} for each in answer["cause"]["shortfalls"]]
    return answer["state"], answer["cause"]["code"], shortfalls, answer["position"], answer["estimate"]["start"]


def test_a_tenant_gets_the_administrator_s_cause_amounts_place_and_estimate(tenants):
    places = []
    for tenant, name in ((tenants.zebra, "zebra-big"), (tenants.okapi, "okapi-later")):
        own, whole = data(tenant, "explain", name), data(tenants.plane, "explain", name, "-n", tenant.namespace)
        assert figures(own) == figures(whole)
        assert (bool(own["cause"]["shortfalls"]), bool(own["estimate"]["start"]), own["notes"]) == (True, True, [])
        places.append(own["position"])
    assert sorted(places) == [1, 2]
    (own,), (whole, _) = data(tenants.zebra, "top"), data(tenants.plane, "top")
    accounts = [{each["account"] for each in tree["children"][0].pop("standings")} for tree in (own, whole)]
    whole["children"][1].pop("standings")
    assert (own, accounts[0]) == (whole, {tenants.zebra.user, "zebra-lab/zebra-main"})


def test_the_history_says_what_it_covers_and_hides_the_preemptor(tenants):
    own, whole = (data(who, "history", "zebra-big") for who in (tenants.zebra, tenants.plane))
    evictions = [answer["jobs"][0]["runs"][0]["eviction"] for answer in (own, whole)]
    assert [each["preemptor"] for each in evictions] == [None, {"namespace": "okapi-lab", "name": "okapi-urgent"}]
    assert (own["namespaces"], "namespaces" in whole) == (["zebra-lab"], False)
    assert "covers only the namespaces that you may read: zebra-lab" in run(tenants.zebra, "usage")
    (group,) = data(tenants.zebra, "usage", "--by=queue", "--prices=-", stdin=PRICES)["groups"]
    (use,) = group["resources"]
    assert (use["cost"] > 0, use["cost"], use["quotaHours"]) == (True, pytest.approx(use["usedHours"] * 3600), None)


def test_a_draft_is_the_caller_s_and_may_name_what_they_cannot_list(tenants):
    draft = job(tenants.zebra, "draft", 6, labels={"kueue.x-k8s.io/priority-class": "high"})
    draft["metadata"]["annotations"] = {USER: "somebody"}
    answer = data(tenants.zebra, "explain", "-f", "-", stdin=json.dumps(draft))
    assert (answer["state"], answer["priority"], answer["position"]) == ("unsubmitted", 100, 1)
    assert ["for your own" in note for note in answer["notes"]] == [True]


async def test_a_job_without_a_workload_and_one_whose_pods_do_not_start(tenants):
    zebra = tenants.zebra
    stuck = job(zebra, "stuck", 1)
    stuck["spec"]["template"] = template(1, {"test/stuck": ""})
    apply(tenants.plane, job(zebra, "classless", 1, labels={"kueue.x-k8s.io/priority-class": "absent"}), stuck)
    await eventually(lambda: "not yet placed by" in data(zebra, "explain", "zebra-stuck")["cause"]["summary"])
    assert data(zebra, "explain", "zebra-stuck")["notes"] == []
    assert data(zebra, "explain", "zebra-classless")["cause"]["code"] == "NoWorkload"
    tenants.plane.kubectl("-n", zebra.namespace, "delete", "job", "zebra-stuck", "zebra-classless")


async def test_bad_questions_are_refused_in_words(tenants):
    zebra = tenants.zebra

    def about(*objects, kind="drafts"):
        items = [{"source": "-", "object": each} for each in objects] if kind == "drafts" else list(objects)
        return {"namespace": zebra.namespace, kind: items}

    sound = job(zebra, "draft", 1)
    for name, question, status, words in [
        ("history", {"limit": 10_001}, 400, "at most 10,000"),
        ("usage", {"by": "day"}, 400, "$.by"),
        ("top", {"user": "okapi-user"}, 400, "unknown field `user`"),
        ("explain", {"namespace": zebra.namespace}, 400, "give one of"),
        ("explain", about({"name": "absent"}, kind="workloads"), 404, "no such Workload"),
        ("explain", about(*[{"name": "a"}] * 1001, kind="workloads"), 400, "length <= 1000"),
        ("explain", about({"kind": "Job"}), 400, "apiVersion: is required"),
        ("explain", about(sound | {"spec": {"replicas": 10**9}}), 400, "at most 1,000"),
        ("explain", about(sound | {"spec": {"parallelism": "many"}}), 422, "Job zebra-lab/zebra-draft"),
        ("explain", about(sound | {"spec": "x" * MOST_BODY_BYTES}), 413, "at most 3 MiB"),
    ]:
        found = await ask(zebra, name, question)
        assert (found[0], words in found[1]) == (status, True), found


async def test_expired_forged_and_missing_credentials_are_refused(tenants, direct, answer_routes):
    plane, zebra = tenants.plane, tenants.zebra
    head, claims, signature = zebra.token.split(".")
    forged = ".".join([head, plane.token_of(HOME, "kwota-server").split(".")[1], signature])
    assert json.loads(direct.get("/history", token=plane.signed_anew(zebra.token, expires_in=600)))["jobs"]
    tokens = forged, f"{head}.{claims}.", plane.signed_anew(zebra.token, expires_in=-600)
    claimed = {"X-Remote-User": "tester", "X-Remote-Group": "system:masters"}
    async with aiohttp.ClientSession() as http:

        async def status(url, method, headers, certificate=None):
            async with http.request(method, url, headers=headers, json={}, ssl=shown_by(certificate)) as answer:
                return answer.status

        for method, name in answer_routes:
            url = f"{direct.url}/{name}"
            for headers in ({}, claimed, *({"Authorization": f"Bearer {token}"} | claimed for token in tokens)):
                assert await status(url, method, headers) == 401
                assert await status(f"{plane.url}{ANSWERS}/{name}", method, headers) in (401, 403)
        assert await status(f"{direct.url}/history", "GET", claimed, plane.proxy) == 200
        for certificate in (plane.holder, client_certificate("front-proxy")):
            with pytest.raises(aiohttp.ClientError):
                await status(f"{direct.url}/history", "GET", claimed, certificate)
        as_zebra = claimed | {"Authorization": f"Bearer {zebra.token}"}
        for url in (direct.url, plane.url + ANSWERS):
            async with http.get(f"{url}/history", headers=as_zebra, ssl=False) as answer:
                assert (await answer.json())["namespaces"] == [zebra.namespace]


async def test_kubectl_and_the_namespace_controller_are_content(control_plane, client, namespace):
    listed = control_plane.kubectl("api-resources", "--api-group=server.kwota", "-o", "name")
    listable = control_plane.kubectl("api-resources", "--api-group=server.kwota", "--verbs=list", "-o", "name")
    assert (listed.stdout, listed.stderr, listable.stdout) == ("answers.server.kwota\n", "", "")
    assert json.loads(control_plane.kubectl("get", "--raw", f"{ANSWERS}/usage?by=queue").stdout)["groups"]
    await asyncio.to_thread(control_plane.kubectl, "delete", "namespace", namespace, "--timeout=60s")
    assert await releases_of_kwota(client, HOME) == []  # which would stop a take-over


async def test_the_pod_has_had_all_that_it_needs(control_plane):
    (pod,) = control_plane.pods("kwota-server")
    assert (pod.exits, control_plane.complaints("kwota-server")) == ([], [])
