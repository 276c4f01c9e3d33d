"""Guards a server on loopback against the other sites that its user's browser has open."""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")

SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def only_as_loopback(what: str) -> Middleware:
    """A site that points its own name at 127.0.0.1 still sends that name. The port may be a tunnel's."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        name = request.host.rpartition(":")[0] if request.host.rpartition(":")[2].isdecimal() else request.host
        if name.strip("[]").lower() not in LOOPBACK_NAMES:
            raise web.HTTPForbidden(text=f"The {what} answers only as 127.0.0.1 or localhost.")
        response = await handler(request)
        response.headers.update(SECURITY_HEADERS)
        return response

    return guard
