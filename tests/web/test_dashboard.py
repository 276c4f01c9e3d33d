import asyncio
import contextlib
import signal
import socket
import sys

import aiohttp
import pytest
from playwright.async_api import expect
from yarl import URL

from kwota.kube.resources import JOBS, QUEUE_POLICIES, WORKLOADS
from tests.cli.running import kwota
from tests.support.kubelet import STUCK
from tests.support.queueing import Office, job, manifest

MARKUP = '<img src=x onerror="document.title=1"></script>'
expect.set_options(timeout=30_000)


@contextlib.asynccontextmanager
async def dashboard(kubeconfig, namespace):
    async with dashboard_process(kubeconfig, namespace) as (url, _):
        yield url


@contextlib.asynccontextmanager
async def dashboard_process(kubeconfig, namespace, *more):
    flags = ["--port", "0", "--kubeconfig", kubeconfig, "-n", namespace, *more]
    extra = "" if "--database" in more else "sys.modules['sqlalchemy'] = None"  # only a database needs it
    program = [
        sys.executable,
        "-c",
        f"import sys\n{extra}\nfrom kwota.cli.main import main; main()",
        "dashboard",
        *flags,
    ]
    process = await asyncio.create_subprocess_exec(
        *program, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE
    )
    try:
        yield (await process.stdout.readline()).decode().removeprefix("Open ").strip(), process
    finally:
        process.send_signal(signal.SIGINT)
        _, errors = await process.communicate()
    assert (process.returncode, errors) == (0, b"")


@pytest.fixture
async def office(client, control_plane, namespace, controller):
    return await Office(client, control_plane, namespace).open()


async def test_the_page_follows_the_cluster(office, client, page):
    await office.submit(job("holder", 6, seconds=7200))
    await office.submit(job("mine", 4), until="QuotaReserved")
    off = await office.submit(job("off", 9), until="QuotaReserved")
    told = {"type": "Evicted", "status": "True", "reason": "Deactivated", "message": MARKUP}
    path = WORKLOADS.path(office.ours, off["metadata"]["name"])
    await client.merge(path, {"spec": {"active": False}})
    await office.statuses_show(waiting=1, admitted=1)
    await client.merge(
        f"{path}/status", {"status": {"conditions": [told | {"lastTransitionTime": "2020-01-01T00:00:00Z"}]}}
    )
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    async with dashboard(office.plane.kubeconfig, office.ours) as url:
        await page.goto(url)
        queue = page.locator("#tree tr", has=page.get_by_role("button", name=office.ours, exact=True))
        await expect(queue.locator("td")).to_have_text([office.ours, "2", "1", office.ours, "cpu", "", "6", "8", ""])
        mine = page.locator("#waiting tr", has_text=f"{office.ours}/mine").first
        await expect(mine).to_contain_text("can get 2 now: 2 short.")
        await expect(mine.locator("td").last).to_contain_text("in 1h5")
        await expect(page.locator("#waiting")).to_contain_text(MARKUP)
        assert await page.locator("img").count() == 0

        await page.fill("#search", "MINE")
        await expect(page.locator("#waiting tr")).to_have_count(1)
        await mine.locator("summary").click()
        await office.submit(job("urgent", 7, priority_class=office.ours, pod={"annotations": {STUCK: "true"}}))
        await expect(page.locator("#preemptions td").nth(1)).to_have_text(f"{office.ours}/urgent")
        await expect(mine.get_by_text(f"Held by {office.ours}/urgent (7).")).to_be_visible()
        await expect(mine.locator("td").last).to_have_text("unknown")

        await client.delete(JOBS.path(office.ours, "mine"))
        await expect(page.locator("#waiting")).to_have_text("No waiting job matches.")
        await page.goto("about:blank")
    assert all(each.startswith(url) for each in requests)


async def test_limits_and_budgets_follow_the_policy_and_fit_a_phone(office, client, page):
    await office.submit(job("holder", 6))
    limits = [{"per": "User", "resources": {"cpu": 6}}, {"per": "LocalQueue", "jobs": 4}]
    budgets = [{"per": "ClusterQueue", "resource": "cpu", "hours": 9000, "period": "Week"}]
    policy = manifest(QUEUE_POLICIES, office.ours, spec={"limits": limits, "budgets": budgets})
    await client.create(QUEUE_POLICIES.path(), policy)
    async with dashboard(office.plane.kubeconfig, office.ours) as url:
        await page.goto(url)
        rows = page.locator("#standings tr", has_text=office.ours)
        full, roomy = rows.filter(has_text="6 of 6 cpu at once"), rows.filter(has_text="1 of 4 jobs at once")
        await expect(rows).to_have_count(3)
        await expect(rows.last).to_contain_text("of 9,000 CPU-hours spent")
        await expect(roomy.locator("td").nth(2)).to_have_text(f"LocalQueue {office.ours}/main")
        await expect(full.locator(".over")).to_be_visible()
        await expect(roomy.locator(".over")).to_be_hidden()

        await page.set_viewport_size({"width": 360, "height": 700})
        assert await page.locator("#allowances .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")

        await client.delete(QUEUE_POLICIES.at(office.ours))
        await expect(rows).to_have_count(0)
        await page.goto("about:blank")


async def test_it_shows_a_user_their_own_part_and_nobody_else_anything(office):
    await office.submit(job("secret", 6), office.theirs)
    await office.submit(job("mine", 4), until="QuotaReserved")
    await office.statuses_show(waiting=1, admitted=1)
    async with dashboard(office.user(), office.ours) as url, aiohttp.ClientSession() as http:
        overview = await (await http.get(f"{url}overview")).json()
        assert [(row["kind"], row["waiting"]) for row in overview["tree"]] == [("LocalQueue", 1)]
        assert [each["cause"]["code"] for each in overview["waiting"]] == ["Reported"]
        assert (overview["stuckCount"], overview["unjudgedCount"]) == (0, 1)
        assert "clusterqueues" in overview["notes"][1]
        assert URL(url).host == "127.0.0.1"
        assert (await http.get(url, headers={"Host": "localhost:9000"})).status == 200
        assert (await http.get(url, headers={"Host": "localhost.example"})).status == 403
        assert (await http.get(URL(url).with_path("/overview"))).status == 404
        assert (await http.post(f"{url}overview")).status == 405


def test_a_port_in_use_is_one_line(control_plane):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, output = kwota("dashboard", "--port", port, "--kubeconfig", control_plane.kubeconfig)
    assert status == 1
    assert output.startswith(f"kwota: --port: cannot listen on 127.0.0.1:{port}: Address already in use")
