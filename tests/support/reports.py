"""Reads the reports of `simulate` and `plan` in a browser."""

from pathlib import Path

from playwright.async_api import expect

from tests.cli.running import kwota as command

EXAMPLES = Path(__file__).parents[2] / "examples"
WHAT_IF = EXAMPLES / "what-if"
README_JOBS = (WHAT_IF / "queues.yaml", "--trace", WHAT_IF / "jobs.csv")


async def visit(page, file):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await page.goto(file.as_uri())
    await expect(page.locator(".ytick").last).to_be_visible(timeout=30_000)
    assert requests == [page.url]


async def show(page, tmp_path, *args):
    status, output = command(*args, "--report", tmp_path / "report.html")
    assert status == 0, output
    await visit(page, tmp_path / "report.html")


async def point_at(page, chart, share):
    area = chart.locator(".nsewdrag, .ewdrag").first
    await area.scroll_into_view_if_needed()
    box = await area.bounding_box()
    await page.mouse.move(box["x"] + box["width"] * share, box["y"] + 20, steps=3)


async def drag(page, chart, first, last):
    await point_at(page, chart, first)
    await page.mouse.down()
    await point_at(page, chart, last)
    await page.mouse.up()


async def rows_of(page, title):
    rows = page.locator("section", has=page.get_by_role("heading", name=title)).locator("tbody tr")
    return [" ".join(text.split()) for text in await rows.all_inner_texts()]
