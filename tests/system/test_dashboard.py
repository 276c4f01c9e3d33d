"""The dashboard as people use it, in a browser. The tests share one busy queue, and leave it as they found it."""

import asyncio
import json
import re
import signal
from datetime import datetime, timedelta
from typing import NamedTuple

import pytest
import pytest_asyncio
from playwright.async_api import expect
from yarl import URL

from kwota.kube.client import Client
from kwota.kube.resources import JOBS, NAMESPACES, PODS, WORKLOADS
from tests.cli.running import kwota
from tests.support.browser import chromium, strict_page
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, eventually
from tests.support.kubelet import kubelet_thread
from tests.support.queueing import QUEUE, Office, job, manifest
from tests.web.test_dashboard import MARKUP, dashboard, dashboard_process

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

VISION, DEEP = "vision", "vision-theirs"
CROWD = 210
LONG_NAME = "w" * 63
HOSTILE_NAME = "<img src=x onerror=alert(1)>"
CLASS = "kueue.x-k8s.io/priority-class"


class Scene(NamedTuple):
    office: Office
    everybody: str  # the dashboard's address
    vision: str  # and that of one started with -n


def workload(name, **metadata):
    pod_set = {"name": "main", "count": 1, "template": job(name, 4)["spec"]["template"]}
    return manifest(WORKLOADS, name, metadata, spec={"queueName": "main", "podSets": [pod_set], "priority": -1})


def pod(name, labels, annotations=None):
    metadata = {"labels": {QUEUE: "main", CLASS: "absent", **labels}, "annotations": annotations or {}}
    return manifest(PODS, name, metadata, spec=job(name, 1)["spec"]["template"]["spec"])


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    config = {"integrations": {"frameworks": ["batch/job", "pod"]}}
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane, Controller(plane, config) as controller:
        controller.ready()
        with kubelet_thread(plane.kubeconfig):
            yield plane


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    async with strict_page(browser, locale="en-GB", timezone_id="Asia/Kolkata") as page:
        yield page


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def scene(plane):
    """In `vision`, 8 jobs wait behind one that fills the queue, and 5 of them are stuck. A crowd waits next door."""
    async with Client.connect(plane.kubeconfig) as client:
        await client.create(NAMESPACES.path(), {"metadata": {"name": VISION}})
        office = await Office(client, plane, VISION).open()
        holder = await office.submit(job("holder", 8, seconds=3000))
        part = job("part", 1)
        part["metadata"]["ownerReferences"] = holder["metadata"]["ownerReferences"]
        await client.create(JOBS.path(VISION), part | {"spec": part["spec"] | {"suspend": True}})
        for doc in (job("next", 4), job(LONG_NAME, 4), job("huge", 32), job("misspelt", 1, queue="mian")):
            await office.submit(doc, until="QuotaReserved")
        await client.create(JOBS.path(VISION), job("classless", 1, priority_class="absent"))
        await client.create(PODS.path(VISION), pod("lone", {}))
        group = {"kueue.x-k8s.io/pod-group-name": "pair"}, {"kueue.x-k8s.io/pod-group-total-count": "2"}
        for name in ("pair-a", "pair-b"):
            await client.create(PODS.path(VISION), pod(name, *group))
        owner = {"apiVersion": "example.com/v1", "kind": "Odd", "name": HOSTILE_NAME, "uid": "odd", "controller": True}
        await client.create(WORKLOADS.path(VISION), workload("hostile", ownerReferences=[owner]))
        await asyncio.gather(*(client.create(WORKLOADS.path(DEEP), workload(f"crowd-{n}")) for n in range(CROWD)))
        last = workload("needle")
        await client.create(WORKLOADS.path(DEEP), last | {"spec": last["spec"] | {"priority": -2}})

        async def seen():
            return (await client.get(WORKLOADS.path(DEEP, "needle"), dict))["status"]["conditions"]

        await eventually(seen)
        kubeconfig = plane.kubeconfig
        async with dashboard(kubeconfig, "") as everybody, dashboard(kubeconfig, VISION) as vision:
            yield Scene(office, everybody, vision)


def row_of(page, name):
    return page.locator("#waiting tr", has=page.locator("td:first-child", has_text=f"/{name}"))


def explained(scene, name):
    return json.loads(
        kwota("explain", name, "-n", VISION, "-o", "json", "--kubeconfig", scene.office.plane.kubeconfig)[1]
    )


async def test_jobs_that_never_start_stand_out(scene, page):
    await page.goto(scene.vision)
    for name in ("huge", "misspelt"):
        await expect(row_of(page, name).locator("td").last).to_have_text("never")
        await expect(row_of(page, name).locator(".tag.bad")).to_have_text("stuck")
    await expect(row_of(page, LONG_NAME)).not_to_contain_text("stuck")
    colours = [
        await row_of(page, name).evaluate("row => getComputedStyle(row).backgroundColor") for name in ("huge", "next")
    ]
    assert colours[0] != colours[1]
    await page.get_by_label("Only stuck").check()
    await expect(page.locator("#waiting tr")).to_have_count(5)


async def test_jobs_without_a_workload_have_the_cause_that_explain_gives(scene, page):
    await page.goto(scene.vision)
    for name in ("classless", "lone", "pair"):
        cause = explained(scene, name)["cause"]
        assert (cause["code"], "absent" in cause["summary"]) == ("NoWorkload", True)
        await expect(row_of(page, name).locator("summary")).to_have_text(cause["summary"])
        await expect(row_of(page, name).locator("td").last).to_have_text("never")
    await expect(row_of(page, "part")).to_have_count(0)  # its owner stands for it


async def test_a_search_finds_a_job_deep_in_line(scene, page):
    await page.goto(f"{scene.everybody}?queue={VISION}")
    await expect(page.locator("#waiting tr")).to_have_count(200)
    await expect(row_of(page, "needle")).to_have_count(0)
    await page.get_by_label("Name").fill("NEEDLE")
    await expect(row_of(page, "needle").locator("td").nth(2)).to_have_text(str(CROWD + 5))
    await expect(row_of(page, "needle")).to_contain_text("4 short")


async def test_focus_and_selection_outlast_changes_to_their_row_and_its_order(scene, page):
    await page.goto(scene.vision)
    row = row_of(page, LONG_NAME)
    await expect(row).to_be_visible()
    await page.get_by_label("Only stuck").focus()
    for _ in range(20):
        if not await row.locator("summary:focus").count():
            await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    line = row.locator("li", has_text="Held by")
    await line.evaluate("line => getSelection().setBaseAndExtent(line.firstChild, 8, line.firstChild, 21)")
    before = await line.text_content()
    other = explained(scene, "huge")["workload"].partition("/")[2]
    for active, words in ((False, "deactivated"), (True, "can never get")):  # it moves past the row, and back
        change = json.dumps({"spec": {"active": active}})
        scene.office.plane.kubectl("patch", "workload", other, "-n", VISION, "--type=merge", "-p", change)
        await expect(row_of(page, "huge").locator("summary")).to_contain_text(words)
        await expect(row.locator("summary")).to_be_focused()
    await expect(line).not_to_have_text(before)
    assert await page.evaluate("String(getSelection())") == "vision/holder"


@pytest.mark.parametrize("width", [360, 880])
async def test_nothing_is_out_of_sight_on_a_narrow_screen(scene, page, width):
    await page.set_viewport_size({"width": width, "height": 740})
    await page.goto(scene.vision)
    await row_of(page, "huge").locator("summary").click()
    edges = await page.locator("td:not(:empty)").evaluate_all(
        "cells => cells.map(c => c.getBoundingClientRect().right)"
    )
    assert 0 < min(edges) <= max(edges) <= width
    assert await page.evaluate(
        "[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    if width == 360:
        start = row_of(page, "huge").locator("td").last
        assert "Starts" in await start.evaluate("cell => getComputedStyle(cell, '::before').content")


async def test_the_address_keeps_the_view(scene, page):
    await page.goto(scene.everybody)
    await page.get_by_role("button", name=VISION, exact=True).press("Enter")
    await expect(page.locator("#queue")).to_be_focused()
    await page.keyboard.press("Tab")
    await page.keyboard.type("vision/h")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Space")
    await expect(page.locator("#waiting tr")).to_have_count(1)
    await page.locator("summary").press("Enter")
    await expect(page).to_have_url(re.compile("open="))
    address = page.url
    await page.goto("about:blank")
    await page.goto(address)
    await expect(page.locator("#waiting td:first-child")).to_have_text([re.compile("vision/huge")])
    await expect(page.locator("#queue")).to_have_value(VISION)
    await expect(page.locator("#search")).to_have_value("vision/h")
    await expect(page.get_by_label("Only stuck")).to_be_checked()
    await expect(page.get_by_text("Remedy")).to_be_visible()


async def test_one_namespace_is_named_and_its_counts_agree(scene, page):
    await page.goto(scene.vision)
    await expect(page.locator("header")).to_contain_text("Namespace vision.")
    count = "8 waiting in namespace vision, 5 stuck, 4 in none of the queues above."
    await expect(page.locator("#count")).to_have_text(count)
    await expect(page.locator("#waiting tr")).to_have_count(8)
    queue = page.locator("#tree tr", has=page.get_by_role("button", name=VISION, exact=True))
    await expect(queue.locator("td").nth(1)).to_have_text("4")
    await queue.get_by_role("button").click()
    await expect(page.locator("#waiting tr")).to_have_count(4)


async def test_a_server_that_hangs_or_stops_is_announced_in_sight(scene, browser):
    page = await browser.new_page(viewport={"width": 360, "height": 500})  # its failed requests are logged
    banner = page.get_by_role("alert")
    async with dashboard_process(scene.office.plane.kubeconfig, VISION) as (url, process):
        await page.clock.install()
        await page.goto(url)
        await expect(row_of(page, "next")).to_be_visible()
        await page.get_by_text("Recent preemptions").scroll_into_view_if_needed()
        await expect(banner).to_be_hidden()
        process.send_signal(signal.SIGSTOP)
        try:
            await page.clock.run_for(12_000)
            await expect(banner).to_contain_text("has not answered")
            await expect(banner).to_be_in_viewport(ratio=1)
        finally:
            process.send_signal(signal.SIGCONT)
        await expect(banner).to_be_hidden()
    await expect(banner).to_contain_text(re.compile(r"has stopped\.These figures are from \d"))
    await expect(banner).to_be_in_viewport(ratio=1)
    await expect(page.locator("header")).not_to_be_in_viewport()
    await page.close()


async def test_the_details_give_the_start_as_a_local_time(scene, page):
    start = datetime.fromisoformat(explained(scene, "next")["estimate"]["start"])
    await page.goto(scene.vision)
    await row_of(page, "next").locator("summary").click()
    local = start + timedelta(hours=5, minutes=30)
    await expect(row_of(page, "next").get_by_text(f"{local:%H:%M} GMT+5:30 (in ")).to_be_visible()


async def test_the_remedy_tells_running_at_all_from_fitting_now(scene, page):
    await page.goto(scene.vision)
    await row_of(page, "huge").locator("summary").click()
    for words in (r"To let it run at all, raise .* cpu by 24\.", r"For it to fit now, raise .* cpu by 32\."):
        await expect(row_of(page, "huge").get_by_text(re.compile(words))).to_be_visible()


async def test_hostile_names_and_addresses_show_as_text(scene, page):
    await page.goto(scene.vision)
    await page.get_by_label("Name").fill(HOSTILE_NAME)
    await expect(page.locator("#waiting td:first-child")).to_have_text([f"vision/{HOSTILE_NAME}"])
    assert await page.locator("img").count() == 0
    await page.goto(str(URL(scene.vision).with_query(queue=MARKUP, open=MARKUP)))
    await expect(page.locator("#queue option:checked")).to_have_text(MARKUP)
    assert await page.locator("img").count() == 0
