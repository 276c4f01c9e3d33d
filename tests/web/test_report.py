import re
from dataclasses import replace

from playwright.async_api import expect

import kwota
from kwota.offline.results import JobResult, Levels, Run
from kwota.web import report
from tests.support.reports import EXAMPLES, README_JOBS, WHAT_IF, drag, point_at, rows_of, show, visit

MARKUP = "</script><img src=x><b>a&amp;b</b>"


async def test_a_comparison_shows_use_delays_and_preemptions(page, tmp_path):
    await show(page, tmp_path, "simulate", *README_JOBS, "--compare", WHAT_IF / "shared.yaml")
    after = kwota.simulate(WHAT_IF / "queues.yaml", WHAT_IF / "shared.yaml", trace=WHAT_IF / "jobs.csv")
    assert await page.locator("#use h3").all_text_contents() == ["speech", "vision"]
    counts = await page.locator("#delays .bartext").all_text_contents()
    assert sum(map(int, filter(None, counts))) == 2 * len(after.jobs)
    await page.select_option("#show", "preempted or evicted")
    await expect(page.locator("#timeline .scatterlayer .point")).to_have_count(sum(job.evictions for job in after.jobs))
    await page.select_option("#setup", "Before")
    await expect(page.get_by_role("status")).to_have_text("No job matches")

    # Hovering gives what holds then, and not the nearest change.
    vision = page.locator("#use .js-plotly-plot").last
    first, last = await vision.evaluate("chart => chart.layout.xaxis.range")
    await point_at(page, vision, (45 - first) / (last - first))
    label = vision.locator(".hovertext")
    await expect(label).to_contain_text(re.compile(r"^hour (45|44\.[89]|45\.[01])"))
    lines = await label.locator("tspan.line").all_text_contents()
    assert lines[4:] == ["use after: 0 nvidia.com/gpu", "quota after: 16 nvidia.com/gpu", "waiting after: 0 jobs"]

    # On a phone, who gains and who loses is in sight.
    await page.set_viewport_size({"width": 390, "height": 800})
    verdicts = await rows_of(page, "Who gains")
    assert [row.split()[:2] for row in verdicts] == [["speech", "gains"], ["vision", "gains"]]
    cut_off = "cell => cell.getBoundingClientRect().right > 390 || cell.scrollWidth > cell.clientWidth"
    cells = page.locator("td")
    assert await cells.count() > 100
    assert await cells.evaluate_all(f"cells => cells.filter({cut_off}).map(cell => cell.textContent)") == []


async def test_twenty_thousand_jobs_keep_their_peaks_and_names_stay_text(page, tmp_path, monkeypatch):
    def ran(name, submitted, start):
        run, fate = Run(start, start + 8), {"ended": start + 8, "delay": start - submitted}
        return JobResult(name, "default", "vision", "vision", submitted, "finished", start, runs=(run,), **fate)

    jobs = [ran(f"job-{n}", n, 12_001 if 11_050 < n <= 12_000 else n + 0.5) for n in range(20_000)]
    jobs[0] = JobResult(MARKUP, "default", "vision", "vision", 0, reason=MARKUP)
    demo = kwota.simulate(EXAMPLES / "demo.yaml")
    zigzag = Levels(range(20_001), [99 if n == 12_345 else 8 * (n % 2) for n in range(20_001)])
    result = replace(demo, jobs=jobs, end=20_008, usage=demo.usage | {"vision": {"nvidia.com/gpu": zigzag}})
    monkeypatch.setattr(report, "MOST_POINTS", 6000)
    (tmp_path / "report.html").write_text(report.render_report(result), encoding="utf-8")
    await visit(page, tmp_path / "report.html")
    status, labels = page.get_by_role("status"), page.locator("#timeline .ytick")
    await expect(status).to_have_text("1 to 30 of 20,000 jobs")
    assert (await labels.all_text_contents())[:2] == [MARKUP, "job-1"]
    assert await page.get_by_role("cell", name=MARKUP, exact=True).count() == 2
    assert await page.locator("img, b").count() == 0
    assert await page.evaluate("pageData().setups[0].queues[1].waiting.x.length") < 6000
    assert (await page.locator("#delays .xtick").all_text_contents())[-1] == "starved"

    await page.get_by_role("button", name="Next").click()
    await expect(labels.first).to_have_text("job-30")

    vision = page.locator("#use .js-plotly-plot").last
    peaks = "chart => ['use', 'waiting'].map(name => Math.max(...chart.data.find(each => each.name === name).y))"
    assert await vision.evaluate(peaks) == [99, 951]
    await drag(page, vision, 0.5, 0.75)
    await expect(status).not_to_contain_text("20,000")
    assert 9_800 < int((await labels.all_text_contents())[1].removeprefix("job-")) < 10_200
    assert await vision.evaluate(peaks) == [99, 951]
    await expect(page.locator(".peak").last).to_have_text("Most jobs waiting: 951, at hour 3.333")

    # A job of another time is not lost behind a filter that nobody sees.
    await page.fill("#search", "job-19999")
    await expect(status).to_have_text("No job matches in this time, but 1 at another")
    await expect(page.locator("#period")).to_contain_text(re.compile(r"Only hour 2\.\d+ to hour 4\.\d+"))
    await page.get_by_role("button", name="Clear").click()
    await expect(labels).to_have_text(["job-19999"])
    await expect(page.locator("#period")).to_be_hidden()
