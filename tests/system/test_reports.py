"""The slower half of the reports' tests. The rest are in tests/web."""

import re

import pytest
from playwright.async_api import expect

from tests.support.browser import chromium, strict_page
from tests.support.offline import job, queue, save
from tests.support.reports import README_JOBS, drag, rows_of, show

pytestmark = pytest.mark.slow

LAB = {"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}}


@pytest.fixture
async def page():
    async with chromium() as browser, strict_page(browser) as page:
        yield page


async def test_a_comparison_says_what_it_is_of_and_prints_whole(page, tmp_path):
    teams = "abcdef"
    before = save(tmp_path / "today.yaml", *(doc for team in teams for doc in queue(team)))
    after = save(tmp_path / "shared.yaml", *(queue(team, {"default": {"cpu": 5}}, **LAB)[1] for team in teams))
    rows = [f"j{n},{teams[n % 6]},2025-03-{3 + n // 12:02}T0{n % 12 // 6}:00:00+01:00,5h,4" for n in range(60)]
    (tmp_path / "march.csv").write_text("\n".join(["name,queue,submit,duration,cpu", *rows]))
    await show(page, tmp_path, "simulate", before, "--trace", tmp_path / "march.csv", "--compare", after)
    assert await rows_of(page, "What was played") == [
        f"Before {before}",
        f"After {after}",
        f"Jobs {tmp_path / 'march.csv'}",
        "Submitted From 2025-03-02 23:00 to 2025-03-07 00:00 UTC",
    ]
    differences = " | ".join(await rows_of(page, "What differs"))
    assert re.search(r"ClusterQueue a default . cpu . nominalQuota 4 5 \| .*cohortName unset lab", differences)
    assert "Mar 4" in " ".join(await page.locator("#use .xtick").all_text_contents())
    await drag(page, page.locator("#use .js-plotly-plot").first, 0.3, 0.45)
    await expect(page.locator("#period")).to_contain_text(re.compile(r"Only 2025-03-04 .* UTC to 2025-03-04 .* UTC"))

    await page.emulate_media(media="print")
    await page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(await rows_of(page, "What changes")) > 53
    hides = "box => box.scrollHeight > box.clientHeight || box.scrollWidth > box.clientWidth"
    assert await page.locator(".scroll").evaluate_all(f"boxes => boxes.some({hides})") is False
    fit = """charts => charts.map(chart => [
        chart.querySelector('svg').getBoundingClientRect().width <= 700,
        getComputedStyle(chart.closest('.grid > *, .whole')).breakInside])"""
    assert await page.locator(".js-plotly-plot").evaluate_all(fit) == [[True, "avoid"]] * 8


async def test_a_job_past_its_deadline_is_drawn_as_failed(page, tmp_path):
    jobs = job("late", duration="1h", spec={"activeDeadlineSeconds": 600}), job("other", duration="2h")
    await show(page, tmp_path, "simulate", save(tmp_path / "in.yaml", *queue(), *jobs))
    bars = await page.locator("#timeline").evaluate("chart => chart.data.map(({name, y, x}) => [name, y, x])")
    assert bars == [["running", [1], [120]], ["failed", [0], [10]]]
    await expect(page.locator("#timeline .legend")).to_contain_text("failed")


async def test_a_plan_has_a_curve_for_each_target_and_for_use(page, tmp_path):
    targets = "--target", "p95<=1h", "--target", "each:max<=1d"
    await show(page, tmp_path, "plan", *README_JOBS, *targets, "--step", 8, "--around", 1)
    assert await page.locator("#curves h3").all_text_contents() == ["p95<=1h", "each:max<=1d", "Use"]
    total = int((await page.locator(".answer p").first.inner_text()).split()[0])
    charts = page.locator("#curves .js-plotly-plot")
    delay, _, use = await charts.evaluate_all("charts => charts.map(({data: [{x, y}], layout}) => ({x, y, layout}))")
    assert delay["layout"]["yaxis"]["title"]["text"] == "p95 delay, hours"
    hours = dict(zip(delay["x"], delay["y"], strict=True))
    assert hours[total] <= 1 < hours[total - 8] <= 10
    assert len(use["y"]) > 4
    assert use["y"] == sorted(use["y"], reverse=True)
