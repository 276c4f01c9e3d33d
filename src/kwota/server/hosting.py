"""Hosts the dashboard, on an address of its own."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from kwota.api.config import TlsOptions
from kwota.api.viewer import Viewer
from kwota.errors import KwotaError
from kwota.kube.access import User
from kwota.kube.listening import ServerTls, listening
from kwota.kube.loopback import SECURITY_HEADERS
from kwota.server.sign_in import ProxyHeaders, TrustedProxy
from kwota.server.sources import Sources
from kwota.server.stored_past import StoredPast
from kwota.web.dashboard import at_a_secret_address
from kwota.web.feed import Feed
from kwota.web.page import render_page
from kwota.web.routes import dashboard_routes

log = structlog.get_logger()

_REREAD_SECONDS = 10


@dataclass(frozen=True)
class Hosting:
    """With `signs_in` and no `proxy`, the API server judges a bearer token."""

    host: str
    port: int
    signs_in: bool
    proxy: ProxyHeaders | None = None
    sign_in_url: str = ""
    tls_files: tuple[Path, Path] | None = None  # a certificate and its key


class HostedDashboard:
    """It reads its files at once, so that a wrong one stops the server before anything has begun."""

    def __init__(self, hosting: Hosting) -> None:
        self._hosting = hosting
        self._proxy = TrustedProxy(hosting.proxy) if hosting.proxy else None
        self._tls = ServerTls(TlsOptions()) if hosting.tls_files else None
        self._read_certificate()

    @asynccontextmanager
    async def serving(self, sources: Sources) -> AsyncIterator[None]:
        hosting = self._hosting
        feed = Feed(sources.cluster, StoredPast(sources.database), sources.tasks, _for_the_log_only)
        if hosting.signs_in:
            app, root = self.signed_in_app(feed, sources), "/"
        else:
            app, root = at_a_secret_address(feed, "", "server")
        async with listening(app, hosting.host, hosting.port, "--dashboard", self._tls):
            sources.tasks.create_task(self._follow_files())
            scheme = "https" if self._tls else "http"
            address = URL.build(scheme=scheme, host=hosting.host or "0.0.0.0", port=hosting.port, path=root)
            log.info("serving the dashboard", address=str(address))
            yield

    def signed_in_app(self, feed: Feed, sources: Sources) -> web.Application:
        """No route answers before the caller is known."""

        async def user_of(request: web.Request) -> User:
            return self._proxy.user(request) if self._proxy else await sources.access.user(request)

        async def viewer_of(request: web.Request) -> Viewer:
            return await sources.viewers.of(await user_of(request))

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            try:
                await user_of(request)
            except web.HTTPUnauthorized:
                return self._not_signed_in(request)
            except KwotaError as error:
                return web.Response(status=503, text=_for_the_log_only(error))
            return await handler(request)

        async def secure(_: web.Request, response: web.StreamResponse) -> None:
            response.headers.update(SECURITY_HEADERS)

        app = web.Application(middlewares=[guard])
        app.on_response_prepare.append(secure)
        app.add_routes(dashboard_routes(feed, "/", viewer_of, self._hosting.sign_in_url))
        return app

    def _not_signed_in(self, request: web.Request) -> web.Response:
        """A proxy may still know somebody whose token has expired, so to reload would not help them."""
        why = "Your sign-in has expired, or this cluster does not accept it."
        if "text/html" not in request.headers.get("Accept", ""):
            return web.Response(status=401, text=why)
        start = self._hosting.sign_in_url
        address = str(URL(start).update_query(rd=request.rel_url.raw_path_qs)) if start else ""
        body = f'<section role="alert">{why} <a href="{escape(address)}">Sign in again</a></section>'
        page = render_page("Kwota dashboard", "Not signed in.", body, "", None, plots=False)
        return web.Response(status=401, text=page, content_type="text/html")

    def _read_certificate(self) -> None:
        if self._tls and (files := self._hosting.tls_files):
            try:
                self._tls.present(*(file.read_bytes() for file in files))
            except ssl.SSLError:
                raise KwotaError(f"{files[0]} and {files[1]} are not a certificate and its key, in PEM") from None
            except OSError as error:
                raise KwotaError(f"{error.filename}: {error.strerror}") from None

    async def _follow_files(self) -> None:
        """A mounted Secret is renewed in place."""
        readers = [self._read_certificate, *([self._proxy.read_secret] if self._proxy else [])]
        while True:
            await asyncio.sleep(_REREAD_SECONDS)
            for read in readers:
                try:
                    read()
                except KwotaError as error:
                    log.warning("keeping what the file held before", error=str(error))


def _for_the_log_only(error: KwotaError) -> str:
    """An error may name anybody's objects, or the database's host."""
    log.warning("cannot answer the dashboard", error=str(error))
    return "kwota server has a fault, which its log describes."
