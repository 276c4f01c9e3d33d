"""The server's API. The API server lets everybody who has signed in through to it, and it decides what each may see."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from kwota.errors import KwotaError
from kwota.history.questions import JobsQuestion, Period, PricedQuestion
from kwota.history.series import SeriesQuestion
from kwota.history.store.database import DatabaseError
from kwota.install.aggregation import ANSWERS, SERVER_API
from kwota.kube.access import User, failure
from kwota.kube.errors import ApiError
from kwota.kube.listening import respond_in_chunks
from kwota.kube.nesting import shallow
from kwota.kube.turns import TooManyRequests, Turns
from kwota.server.past import PastAnswers
from kwota.server.present import PresentAnswers
from kwota.server.questions import ANSWERS_OF_SERVER, ExplainQuestion, TopQuestion
from kwota.server.refusals import JobRefused, NotAllowed, NotStored
from kwota.server.sources import Sources

log = structlog.get_logger()

MOST_BODY_BYTES = 3 << 20  # as for the API server
_ADDED_BY_CLIENTS = ("timeout", "fieldManager")
_REFUSALS: dict[type[Exception], Callable[..., web.HTTPException]] = {
    NotAllowed: web.HTTPForbidden,
    NotStored: web.HTTPNotFound,
    JobRefused: web.HTTPUnprocessableEntity,
    TooManyRequests: web.HTTPTooManyRequests,
}
# Nothing can be listed, watched or deleted, so the garbage collector and the namespace controller pass it by.
_RESOURCE = {"name": ANSWERS, "singularName": "", "namespaced": False, "kind": ANSWERS_OF_SERVER.kind}


def routes(sources: Sources) -> web.Application:
    turns, past, present = Turns(), PastAnswers(sources), PresentAnswers(sources)

    def answering(kind: type[Any], ask: Callable[[User, Any], Awaitable[object]]) -> Handler:
        async def answer(request: web.Request) -> web.StreamResponse:
            try:
                user = await sources.access.user(request)
                async with turns.of(user.username):
                    if request.transport is None:  # they have given up meanwhile
                        raise failure(web.HTTPRequestTimeout, "the connection is closed")
                    found = await ask(user, await _question(request, kind))
                    # Within the turn, or answers that nobody reads would pile up.
                    return await respond_in_chunks(request, [msgspec.json.encode(found)], "application/json")
            except KwotaError as error:
                raise _refusal(error) from error

        return answer

    app = web.Application(client_max_size=MOST_BODY_BYTES)
    root = SERVER_API.add_discovery(app, [_RESOURCE | {"verbs": ["create", "get"]}])
    handlers = {
        "explain": answering(ExplainQuestion, present.explain),
        "top": answering(TopQuestion, present.top),
        "history": answering(JobsQuestion, past.history),
        "usage": answering(PricedQuestion, past.usage),
        "series": answering(SeriesQuestion, past.series),
        "records": answering(Period, past.records),
    }
    for name, handler in handlers.items():
        app.router.add_post(f"{root}/{ANSWERS}/{name}", handler)
        if name != "explain":  # whose question no query can hold
            app.router.add_get(f"{root}/{ANSWERS}/{name}", handler, allow_head=False)
    return app


async def _question(request: web.Request, kind: type[Any]) -> Any:
    """From the body of a POST, or the query of a GET."""
    try:
        if request.method == "POST":
            return msgspec.json.decode(shallow(await request.read()), type=kind)
        given: dict[str, object] = {name: text for name, text in request.query.items() if name not in _ADDED_BY_CLIENTS}
        if "states" in given:
            given["states"] = request.query.getall("states")
        return msgspec.convert(given, kind, strict=False)
    except web.HTTPRequestEntityTooLarge:
        too_large = partial(web.HTTPRequestEntityTooLarge, MOST_BODY_BYTES, 0)
        raise failure(too_large, f"a question may have at most {MOST_BODY_BYTES >> 20} MiB") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise KwotaError(str(error)) from None


def _refusal(error: KwotaError) -> web.HTTPException:
    if isinstance(error, ApiError | DatabaseError):  # its text is about the server's own rights and addresses
        what = "the cluster" if isinstance(error, ApiError) else "its database"
        log.warning(f"cannot read {what} for an answer", error=str(error))
        return failure(web.HTTPServiceUnavailable, f"it cannot read {what}; its log says why")
    return failure(_REFUSALS.get(type(error), web.HTTPBadRequest), str(error))
