import pytest

from tests.support.browser import chromium, strict_page


@pytest.fixture
async def page():
    async with chromium() as browser, strict_page(browser) as page:
        yield page
