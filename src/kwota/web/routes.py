"""The dashboard's routes. A page is the same for everybody and holds no figures: its script asks for those."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from kwota.api.viewer import Viewer
from kwota.errors import KwotaError
from kwota.kube.turns import TooManyRequests
from kwota.web.feed import ChartChoice, Feed
from kwota.web.one_job import JobAddress
from kwota.web.page import asset, render_page
from kwota.web.waiting import Choice

ViewerOf = Callable[[web.Request], Awaitable[Viewer]]

_SHARED_SCRIPTS = ("patch", "tables", "address", "freshness", "frame")
# By address: the name of its HTML, and its own scripts.
_PAGES = {
    "": ("overview", ("queues", "jobs", "overview")),
    "job": ("job", ("jobs", "job")),
    "mine": ("mine", ("queues", "jobs", "mine")),
    "usage": ("usage", ("plot", "usage")),
}


def dashboard_routes(
    feed: Feed, root: str, viewer_of: ViewerOf, sign_in_url: str | None = None
) -> Iterator[web.RouteDef]:
    """`root` ends with a slash. `sign_in_url` is None where nobody signs in."""

    def page(name: str, scripts: tuple[str, ...]) -> Handler:
        body = f"<style>{asset('dashboard/page.css')}</style>{asset('dashboard/frame.html')}"
        script = "\n".join(asset(f"dashboard/{each}.js") for each in (*_SHARED_SCRIPTS, *scripts))
        body += _html(name)
        html = render_page("Kwota dashboard", "Connecting", body, script, {"signInUrl": sign_in_url}, plots=False)

        async def answer(_: web.Request) -> web.Response:
            return web.Response(text=html, content_type="text/html")

        return answer

    def figures(ask: Callable[[Viewer, Mapping[str, str]], Awaitable[object]]) -> Handler:
        async def answer(request: web.Request) -> web.Response:
            try:
                found = await ask(await viewer_of(request), request.query)
            except TooManyRequests:
                return web.Response(status=429, text="You have too many pages open.")
            except KwotaError as error:
                return web.Response(status=502, text=feed.describe(error))
            return web.Response(body=msgspec.json.encode(found), content_type="application/json")

        return answer

    yield from (web.get(f"{root}{address}", page(*parts)) for address, parts in _PAGES.items())
    yield web.get(f"{root}overview", figures(lambda viewer, query: feed.overview(viewer, _choice(query))))
    yield web.get(f"{root}job.json", figures(lambda viewer, query: feed.job(viewer, _address(query))))
    yield web.get(f"{root}mine.json", figures(lambda viewer, _: feed.mine(viewer)))
    yield web.get(f"{root}usage.json", figures(lambda viewer, query: feed.charts(viewer, _chart(query))))


def _html(name: str) -> str:
    return re.sub(r"<!-- include (\w+) -->", lambda found: _html(found[1]), asset(f"dashboard/{name}.html"))


def _choice(query: Mapping[str, str]) -> Choice:
    return Choice(query.get("queue", ""), query.get("search", "").strip().lower(), bool(query.get("stuck")))


def _address(query: Mapping[str, str]) -> JobAddress:
    return JobAddress(*(query.get(field, "") for field in JobAddress._fields))


def _chart(query: Mapping[str, str]) -> ChartChoice:
    try:
        return msgspec.convert(dict(query), ChartChoice)
    except msgspec.ValidationError as error:
        raise web.HTTPBadRequest(text=f"The address is wrong: {error}.") from None
