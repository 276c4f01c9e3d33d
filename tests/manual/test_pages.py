"""The manual's links lead somewhere, and its manifests are those in examples/."""

import re
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.cli.running import kwota
from tests.support.transcripts import ROOT, matches

README, EXAMPLES = ROOT / "README.md", ROOT / "examples"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
BUILDS_ON = {
    "budgets.yaml": ["flavors.yaml"],
    "dead-nodes.yaml": ["flavors.yaml"],
    "dependencies.yaml": ["teams.yaml"],
    "devices.yaml": ["devices-config.yaml"],
    "elastic-job.yaml": ["flavors.yaml"],
    "job.yaml": ["flavors.yaml"],
    "jobset.yaml": ["config.yaml"],
    "limits.yaml": ["flavors.yaml"],
    "preferred-flavors.yaml": ["preferred-flavors-config.yaml"],
    "run-time.yaml": ["flavors.yaml"],
    "shared.yaml": ["queues.yaml"],
    "windows.yaml": ["flavors.yaml"],
}


def each(name, files):
    return pytest.mark.parametrize(name, files, ids=lambda file: file.name)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    """Pairs of a file and an anchor, which may be empty."""
    spans = (span for token in tokens(page) for span in token.children or ())
    urls = [urlsplit(url) for span in spans if (url := span.attrs.get("href") or span.attrs.get("src"))]
    return [((page.parent / url.path).resolve() if url.path else page, url.fragment) for url in urls if not url.scheme]


def anchors(page):
    found = tokens(page)
    headings = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each("page", PAGES)
def test_every_link_leads_somewhere(page):
    assert [(file, at) for file, at in links(page) if not file.exists() or (at and at not in anchors(file))] == []


def test_the_readme_lists_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} == {README}


@each("page", PAGES)
def test_an_object_that_a_page_shows_is_in_an_example_that_it_links_to(page):
    def objects(text):
        return {re.sub(r"\A(#.*\n)*", "", part) for part in text.split("---\n")}

    shown = {obj for token in tokens(page) if token.info == "yaml" for obj in objects(token.content)}
    kept = {obj for file, _ in links(page) if file.suffix == ".yaml" for obj in objects(file.read_text())}
    assert {obj for obj in shown if obj.startswith("apiVersion:")} <= kept


@each("example", sorted(EXAMPLES.rglob("*.yaml")))
def test_every_example_passes_a_strict_check(example):
    status, output = kwota("check", "--strict", *map(example.with_name, BUILDS_ON.get(example.name, ())), example)
    assert (status, output[:11]) == (0, "No problems"), output


def test_only_times_and_elided_lines_may_differ_from_a_page():
    shown = "a waits for 2 GPUs\n...\nStart: 09:10:11 (in 29m56s)\n"
    assert matches(shown, "a waits for 2 GPUs\nmore\nand more\nStart: 23:00:00 (in 1h)\n")
    assert not matches(shown, shown.replace("2 GPUs", "3 GPUs"))
    assert not matches(shown, shown + "more\n")
