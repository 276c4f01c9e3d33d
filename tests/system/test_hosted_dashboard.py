"""The hosted dashboard in a browser, signed in through the real oauth2-proxy."""

import base64
import contextlib
import json
import re
import ssl

import aiohttp
import pytest
import pytest_asyncio
from playwright.async_api import expect
from yarl import URL

from kwota.kube.tls import verify_as_go_does
from kwota.web.routes import dashboard_routes
from tests.support.browser import chromium, strict_page
from tests.support.control_plane import free_port
from tests.support.controller import eventually
from tests.support.history import Server
from tests.support.sign_in import CLIENT_ID, PREFIX
from tests.system.hosted import ADMIN, HOSTILE, PROXY_SECRET, TENANTS, email, hosted_site
from tests.web.test_dashboard import dashboard_process

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]
shared_fixture = pytest_asyncio.fixture(scope="module", loop_scope="module")

ROUTES = [route.path.removeprefix("/") for route in dashboard_routes(None, "/", None)]
AMBER, BRIEF = email("amber"), "brief@example.com"
PHONE = {"width": 390, "height": 800}
PREEMPTED = "job?namespace=amber&name=amber-middle"


@shared_fixture
async def browser():
    async with chromium() as browser:
        yield browser


@shared_fixture
async def site(tmp_path_factory):
    async with hosted_site(tmp_path_factory.mktemp("site")) as site:
        yield site


@shared_fixture
async def http(site):
    verify_as_go_does(tls := ssl.create_default_context(cafile=site.provider.authority))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:
        yield session


async def sign_in(page, user):
    await page.get_by_placeholder("sub").fill(user)
    await page.get_by_role("button", name="Authorize").click()
    await expect(page.locator("#who")).to_have_text(f"Signed in as {PREFIX}{user}")


@contextlib.asynccontextmanager
async def visit(browser, url, user):
    async with strict_page(browser, ignore_https_errors=True, locale="en-GB") as page:
        page.on("dialog", lambda _: pytest.fail("a name has run as a script"))
        await page.goto(url)
        await sign_in(page, user)
        yield page


@shared_fixture
async def expiring(site, browser):
    """A page whose token expires while the other tests run. The API server and ours remember it for 40 s in all."""
    page = await browser.new_page(ignore_https_errors=True)
    await page.goto(f"{site.doors['oidc'].url}mine")
    site.provider.add_user(BRIEF, seconds=20)
    await sign_in(page, BRIEF)
    yield page
    await page.close()


async def test_somebody_with_no_rights_is_told_so_and_sees_nothing(expiring):
    await expect(expiring.locator("#notes")).to_contain_text("You may not list Workloads in any namespace")
    await expect(expiring.locator("main")).not_to_contain_text(re.compile("|".join(TENANTS)))


async def walk(page, url):
    """Every route, asked in every way that it can be. The queries name both tenants' jobs."""
    jobs = [
        {"namespace": tenant, "name": f"{tenant}-{name}"}
        for tenant in TENANTS
        for name in ("low", "middle", "top", "gone", "done", "classless")
    ]
    charts = [{"period": "1h", "by": by} for by in ("user", "namespace", "queue", "cohort", "flavor")]
    lists = [{"queue": "shared"}, {"search": "-"}, {"stuck": "1"}, *({"queue": f"{each}-alone"} for each in TENANTS)]
    queries = {"job.json": jobs, "usage.json": charts, "overview": lists}
    answers = {}
    for route in ROUTES:
        for query in [{}, *queries.get(route, [])]:
            answer = await page.request.get(url + route, params=query)
            assert (answer.status, answer.headers["cache-control"]) == (200, "no-store"), await answer.text()
            answers[" ".join([route, *query.values()])] = await answer.text()
    return answers


@pytest.mark.parametrize("door", ["oidc", "proxy"])
async def test_no_route_names_another_tenant(site, browser, door):
    url, seen = site.doors[door].url, {}
    for user in (ADMIN, *map(email, TENANTS)):
        async with visit(browser, url, user) as page:
            await page.goto("about:blank")
            seen[user] = await walk(page, url)
    for own, other in (TENANTS, TENANTS[::-1]):
        answers = seen[email(own)]
        assert {asked: text for asked, text in answers.items() if other in text} == {}
        for asked in ("overview", "usage.json 1h user", "usage.json 1h queue", f"job.json {own} {own}-gone"):
            assert own in answers[asked].replace(f'"namespaces":["{own}"]', "").replace(email(own), "", 1)
            assert own in seen[ADMIN][asked]
        foreign, absent = (json.loads(answers[each]) for each in (f"job.json {other} {other}-done", "job.json"))
        assert foreign | {"now": None} == absent | {"now": None}
    assert "Preempted for cobalt/cobalt-top" in seen[ADMIN]["job.json amber amber-middle"]


async def id_token(http, provider, user):
    query = {"client_id": CLIENT_ID, "response_type": "code", "scope": "openid email", "redirect_uri": provider.url}
    asking = http.post(f"{provider.url}/oauth2/authorize", params=query, data={"sub": user}, allow_redirects=False)
    code = URL((await asking).headers["Location"]).query["code"]
    grant = {"grant_type": "authorization_code", "code": code, "redirect_uri": provider.url}
    grant |= {"client_id": CLIENT_ID, "client_secret": "any"}
    return (await (await http.post(f"{provider.url}/oauth2/token", data=grant)).json())["id_token"]


async def test_expired_forged_and_missing_credentials_are_refused_on_every_route(site, http):
    def bearer(token):
        return {"Authorization": f"Bearer {token}"}

    def by_proxy(password):
        basic = base64.b64encode(f"root:{password}".encode()).decode()
        return {"Authorization": f"Basic {basic}"} | names

    site.provider.add_user("late@example.com", ["admins"], seconds=-60)
    good, admins, expired = [await id_token(http, site.provider, each) for each in (AMBER, ADMIN, "late@example.com")]
    forged = ".".join([*admins.split(".")[:2], good.split(".")[2]])
    names = {"X-Forwarded-User": ADMIN, "X-Forwarded-Email": ADMIN, "X-Forwarded-Groups": "admins"}
    cases = {
        "oidc": [bearer(good), {}, names, bearer(expired), bearer(forged), bearer(""), by_proxy(PROXY_SECRET)],
        "proxy": [by_proxy(PROXY_SECRET), {}, names, by_proxy(PROXY_SECRET[:-1]), bearer(admins) | names],
    }
    for door, (accepted, *refused) in cases.items():
        for route in ROUTES:
            answers = [await http.get(site.doors[door].server + route, headers=each) for each in (accepted, *refused)]
            assert [each.status for each in answers] == [200] + [401] * len(refused), (door, route)
            assert {each.headers["X-Frame-Options"] for each in answers} == {"DENY"}
            for each in answers:
                await each.read()


@pytest.mark.parametrize("door", ["oidc", "proxy"])
async def test_a_browser_cannot_add_to_what_the_proxy_says(site, browser, door):
    async with visit(browser, site.doors[door].url, AMBER) as page:
        claims = {"X-Forwarded-Email": ADMIN, "X-Forwarded-User": ADMIN, "X-Forwarded-Groups": "admins"}
        answer = await (await page.request.get(f"{site.doors[door].url}mine.json", headers=claims)).json()
    assert (answer["user"], answer["namespaces"]) == (PREFIX + AMBER, ["amber"])


async def tab_to(page, target):
    await expect(target).to_be_visible()
    for _ in range(30):
        await page.keyboard.press("Tab")
        if await target.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"the keyboard does not reach {target}")


async def fits_a_phone(page):
    overflowing = "[...document.querySelectorAll('html, .scroll, section')].filter(e => e.scrollWidth > e.clientWidth)"
    return await page.evaluate(f"!{overflowing}.length")


async def test_my_jobs_lead_to_each_job_by_keyboard_on_a_phone(site, browser):
    async with visit(browser, site.doors["oidc"].url, AMBER) as page:
        await page.set_viewport_size(PHONE)
        await tab_to(page, page.get_by_role("link", name="My jobs"))
        await page.keyboard.press("Enter")
        await expect(page.locator("#waiting a")).to_have_text(["amber/amber-classless", "amber/amber-middle"])
        await expect(page.locator("#running td").nth(2)).to_have_text("3 cpu on plain")
        await expect(page.locator("#ended td:nth-child(3)")).to_have_text(["Deleted", "Succeeded"])
        await expect(page.locator("#standings tr", has_text="900 CPU-hours")).to_contain_text(AMBER)
        assert await fits_a_phone(page)
        link = page.get_by_role("link", name="amber/amber-middle")
        await tab_to(page, link)
        await expect(page.locator("header p")).not_to_have_text(await page.locator("header p").text_content())
        await expect(link).to_be_focused()
        await page.keyboard.press("Enter")

        await expect(page.locator(".summary")).to_contain_text("can get 2 now: 4 short")
        await expect(page.locator("#answers h3")).to_have_text(["Remedy", "Start"])
        await expect(page.locator("#answers")).to_contain_text(re.compile(r"\(in 5\dm|\(in 1h"))
        steps = ["Running in ClusterQueue shared", "Preempted for a job that is gone or hidden", "Waiting for quota"]
        await expect(page.locator("#timeline strong")).to_contain_text(steps)
        await expect(page.locator("#timeline .wait").last).to_contain_text("insufficient")
        assert await fits_a_phone(page)
        await page.locator("#timeline .eviction strong").evaluate("node => getSelection().selectAllChildren(node)")
        await expect(page.locator("#timeline")).not_to_have_text(await page.locator("#timeline").text_content())
        assert await page.evaluate("String(getSelection())") == steps[1]


async def test_a_shared_address_leads_through_sign_in_to_a_job_in_any_state(site, browser):
    url = site.doors["proxy"].url
    async with visit(browser, url + PREEMPTED, AMBER) as page:
        await expect(page.locator("#name")).to_have_text("amber/amber-middle Waiting")
        states = {"runs": "Running", "done": "Succeeded", "gone": "Deleted", "classless": "Stuck"}
        for name, state in states.items():
            await page.goto(f"{url}job?namespace=amber&name=amber-{name}")
            await expect(page.locator("#name .state")).to_have_text(state)
        await expect(page.locator(".summary")).to_contain_text("amber-absent")
        await page.goto(f"{url}job?namespace=cobalt&name=cobalt-top")
        await expect(page.get_by_role("heading", name="No such job")).to_be_visible()


async def test_the_charts_follow_the_keyboard_and_the_address_on_a_phone(site, browser):
    async with visit(browser, f"{site.doors['oidc'].url}usage", ADMIN) as page:
        await page.set_viewport_size(PHONE)
        await expect(page.locator("#legend li")).to_have_count(3)
        for control, typed in {"#period": "Last hour", "#by": "Namespace"}.items():
            await tab_to(page, page.locator(control))
            await page.keyboard.type(typed)
        await expect(page.locator("#legend li")).to_have_count(2)
        await expect(page.locator("#by")).to_be_focused()
        await tab_to(page, page.get_by_text("Use as a table"))
        await page.keyboard.press("Enter")
        await expect(page).to_have_url(re.compile("open=use"))
        await page.reload()
        await expect(page.locator("#use-rows tr", has_text="amber").last).to_contain_text("has a gap")
        await expect(page.locator("#use-rows tr").first.locator("td").nth(3)).to_have_text(re.compile(r"^[\d.]+$"))
        await expect(page.locator("#use-unit")).to_contain_text("in cpu. The dashed line is the nominal quota.")
        await expect(page.locator("#gaps")).to_contain_text("recording had not begun")
        for part in ("#use-plot .gap", "#use-plot rect.mark", "#line-plot rect.mark", "#wait-plot circle"):
            await expect(page.locator(part).first).to_be_visible()
        assert await fits_a_phone(page)


async def test_hostile_jobs_users_and_messages_show_as_text(site, browser):
    url, name = site.doors["proxy"].url, f"amber{HOSTILE}"
    async with visit(browser, f"{url}mine", name) as page:
        await page.set_viewport_size(PHONE)
        await page.get_by_role("link", name=f"amber/{name}").click()
        for part in ("#name", "#facts div:nth-child(1)", "#facts div:nth-child(2)", "#answers"):
            await expect(page.locator(part)).to_contain_text(HOSTILE)
        assert (await page.locator("img").count(), await fits_a_phone(page)) == (0, True)
        await page.goto(str(URL(f"{url}usage").with_query(by="user", only=PREFIX + name, open="waits")))
        await expect(page.locator("#legend")).to_have_text(PREFIX + name)
        assert (await page.locator("img").count(), await fits_a_phone(page)) == (0, True)


async def test_without_sign_in_only_a_secret_address_answers(site, http):
    address = f"127.0.0.1:{free_port()}"
    with Server(site.plane, site.database, f"--dashboard={address}") as server:
        secret = await eventually(lambda: re.search(rf"http://{address}/[\w-]+/", server.output()))
        assert (await (await http.get(f"{secret[0]}overview")).json())["waitingCount"] == 4
        assert {(await http.get(f"http://{address}/{route}")).status for route in ROUTES} == {404}


async def test_the_local_dashboard_has_the_same_pages_and_marks_them_as_stale(site, browser):
    page = await browser.new_page()  # its failed requests are logged
    async with dashboard_process(site.plane.kubeconfig, "", "--database", site.database) as (url, _):
        await page.goto(url + PREEMPTED)
        await expect(page.locator("#timeline")).to_contain_text("Running in ClusterQueue shared")
    await expect(page.get_by_role("alert")).to_contain_text("has stopped.These figures are from")
    async with dashboard_process(site.plane.kubeconfig, "") as (url, _):
        await page.goto(url + PREEMPTED)
        await expect(page.locator("#source")).to_contain_text("has no kwota server")
        await expect(page.locator("#timeline")).to_contain_text("Preempted for cobalt/cobalt-top")
        await page.get_by_role("link", name="Usage").click()
        await expect(page.locator("#lack")).to_contain_text("has no kwota server")
    await page.close()


async def test_a_session_that_the_proxy_has_ended_is_shown_as_expired(site, browser):
    page = await browser.new_page(ignore_https_errors=True)
    await page.goto(site.doors["proxy"].url + PREEMPTED)
    await sign_in(page, AMBER)
    await page.context.clear_cookies()
    await expect(page.get_by_role("alert")).to_have_text("Your sign-in has expired. Sign in again")
    await expect(page.locator("main")).not_to_contain_text("amber")
    await page.get_by_role("link", name="Sign in again").click()
    await sign_in(page, AMBER)
    await expect(page.locator("#name")).to_contain_text("amber-middle")
    await page.close()


async def test_an_expired_token_ends_the_asking_and_offers_a_new_sign_in(site, expiring):
    await expect(expiring.get_by_role("alert")).to_have_text("Your sign-in has expired. Sign in again", timeout=60_000)
    requests = []
    expiring.on("request", requests.append)
    await expiring.wait_for_timeout(2500)
    assert requests == []
    await expiring.reload()  # the proxy still knows them, and passes on the same token
    await expect(expiring.get_by_role("alert")).to_contain_text("has expired")
    site.provider.add_user(BRIEF)
    await expiring.get_by_role("link", name="Sign in again").click()
    await sign_in(expiring, BRIEF)
    assert expiring.url.endswith("/mine")
