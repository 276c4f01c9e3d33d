"""The system's Chromium."""

import contextlib
import shutil

import pytest
from playwright.async_api import async_playwright


@contextlib.asynccontextmanager
async def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("no Chromium on the PATH, so the pages are not tested in a browser")
    async with async_playwright() as playwright, await playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@contextlib.asynccontextmanager
async def strict_page(browser, **options):
    """A script error or a failed request fails the test."""
    errors = []
    async with await browser.new_page(viewport={"width": 1200, "height": 900}, **options) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield page
    assert not errors, errors
