from dataclasses import replace
from pathlib import Path

from playwright.async_api import expect

import kwota
from kwota.offline.results import JobResult, Levels, Run
from kwota.offline.simulate.study import Study
from kwota.offline.traces.request import TraceRequest
from kwota.web.report import render_report

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKUP = "</script><img src=x><b>a&amp;b</b>"


async def show(page, tmp_path, *results):
    (tmp_path / "report.html").write_text(render_report(*results), encoding="utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await page.goto((tmp_path / "report.html").as_uri())
    await expect(page.locator("#timeline .ytick").first).to_be_visible(timeout=30_000)
    assert requests == [page.url]


async def test_a_comparison_shows_use_waits_and_preemptions(page, tmp_path):
    folder = EXAMPLES / "what-if"
    study = Study([folder / "queues.yaml"], TraceRequest((folder / "jobs.csv",)))
    before, after = study.play(study.setup), study.play(study.changed([folder / "shared.yaml"]))
    await show(page, tmp_path, before, after)
    assert await page.locator("#use h3").all_text_contents() == ["speech", "vision"]
    assert sum(map(int, filter(None, await page.locator("#waits .bartext").all_text_contents()))) == 2 * len(
        before.jobs
    )
    await page.select_option("#show", "preempted or evicted")
    await expect(page.locator("#timeline .scatterlayer .point")).to_have_count(sum(job.evictions for job in after.jobs))
    await page.select_option("#setup", "Before")
    await expect(page.get_by_role("status")).to_have_text("No job matches")


async def test_twenty_thousand_jobs_stay_readable_and_names_stay_text(page, tmp_path):
    jobs = [
        JobResult(f"job-{n}", "default", "vision", "vision", n, "finished", n + 1, n + 9, runs=(Run(n + 1, n + 9),))
        for n in range(20_000)
    ]
    jobs[0] = JobResult(MARKUP, "default", "vision", "vision", 0, reason=MARKUP)
    demo = kwota.simulate(EXAMPLES / "demo.yaml")
    zigzag = Levels(range(20_001), [8 * (n % 2) for n in range(20_001)])
    usage = demo.usage | {"vision": {"nvidia.com/gpu": zigzag}}
    await show(page, tmp_path, replace(demo, jobs=jobs, end=20_008, usage=usage))
    status, labels = page.get_by_role("status"), page.locator("#timeline .ytick")
    await expect(status).to_have_text("1 to 30 of 20,000 jobs")
    assert (await labels.all_text_contents())[:2] == [MARKUP, "job-1"]
    assert await page.get_by_role("cell", name=MARKUP, exact=True).count() == 2
    assert await page.locator("img, b").count() == 0
    means = await page.evaluate("pageData().setups[0].queues[1].use[0].y")
    assert len(means) < 1000
    assert 3.8 < min(means) <= max(means) < 4.2

    await page.get_by_role("button", name="Next").click()
    await expect(labels.first).to_have_text("job-30")

    chart = page.locator("#use .nsewdrag, #use .ewdrag").first
    await chart.scroll_into_view_if_needed()
    box = await chart.bounding_box()
    await page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 20)
    await page.mouse.down()
    await page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 20, steps=3)
    await page.mouse.up()
    await expect(status).not_to_contain_text("20,000")
    assert 9_800 < int((await labels.all_text_contents())[1].removeprefix("job-")) < 10_200

    await page.fill("#search", "job-12345")
    await expect(labels).to_have_text(["job-12345"])
