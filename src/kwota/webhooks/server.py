"""The wire protocol of admission and conversion reviews."""

import asyncio
import base64
import re
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, TypeVar

import msgspec
import structlog
from aiohttp import web

from kwota.api.fields import SchemaProblem
from kwota.api.unstructured import Doc, dig
from kwota.errors import KwotaError
from kwota.kube.access import User
from kwota.kube.nesting import shallow
from kwota.kube.pacing import paced

# An admission review holds two objects of at most 3 MiB each; a conversion review holds a whole list.
MAX_ADMISSION_BYTES = 7 << 20
MAX_CONVERSION_BYTES = 64 << 20
CONVERSION_PATH = "/convert"
_READ_SECONDS = 10
# The API server reads 10,000, those of the review included. One object past that would fail a whole list.
_MOST_LEVELS_RETURNED = 9_800
# What code that reads JSON raises when the JSON has the wrong shape.
_UNREADABLE = (KwotaError, LookupError, TypeError, ValueError, AttributeError, RecursionError, msgspec.MsgspecError)

log = structlog.get_logger()
T = TypeVar("T")


class Request(msgspec.Struct, rename="camel"):
    uid: str
    operation: Literal["CREATE", "UPDATE"]
    object: Doc
    old_object: Doc | None = None
    namespace: str = ""
    user_info: User = msgspec.field(default_factory=User)


class ReviewResult(msgspec.Struct, frozen=True):
    """Any problem refuses the write. `changed` is the object to store instead of the one sent."""

    problems: Sequence[str] = ()
    warnings: Sequence[str] = ()
    changed: Doc | None = None


Reviewer = Callable[[Request], Awaitable[ReviewResult]]
Converter = Callable[[Doc, str], Doc]


class _AdmissionReview(msgspec.Struct):
    request: Request


class _Conversion(msgspec.Struct):
    uid: str
    objects: list[msgspec.Raw]
    version: str = msgspec.field(name="desiredAPIVersion")


class _ConversionReview(msgspec.Struct):
    request: _Conversion


def webhook_app(reviewers: Mapping[str, Reviewer], convert: Converter) -> web.Application:
    app = web.Application()
    app.router.add_post(CONVERSION_PATH, partial(_convert, convert))
    for path, reviewer in reviewers.items():
        app.router.add_post(path, partial(_admit, reviewer))
    return app


async def _body(http: web.Request, limit: int) -> bytes:
    if http.content.is_eof():  # as for most reviews, where a timer would cost as much as the review
        return http.content.read_nowait()
    async with asyncio.timeout(_READ_SECONDS):
        return await http.clone(client_max_size=limit).read()


async def _read(http: web.Request, shape: type[T], limit: int, cut: Callable[[bytes], bytes]) -> T:
    if (http.content_length or 0) > limit:
        raise web.HTTPRequestEntityTooLarge(limit, http.content_length or 0)
    try:
        return msgspec.json.decode(cut(await _body(http, limit)), type=shape)
    except (TimeoutError, ConnectionError):  # an API server that is killed hangs up in mid-request
        raise web.HTTPRequestTimeout from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"not a review: {error}") from None


def _reply(api_version: str, kind: str, response: Doc, mend: Callable[[bytes], bytes] = bytes) -> web.Response:
    body = msgspec.json.encode({"apiVersion": api_version, "kind": kind, "response": response})
    return web.Response(body=mend(body), content_type="application/json")


async def _admit(reviewer: Reviewer, http: web.Request) -> web.Response:
    request = (await _read(http, _AdmissionReview, MAX_ADMISSION_BYTES, partial(shallow, wrapping=2))).request
    try:
        verdict = await reviewer(request)
    except _UNREADABLE as error:
        verdict = ReviewResult(problems=[f"the object could not be reviewed: {type(error).__name__}: {error}"])
    response: Doc = {"uid": request.uid, "allowed": not verdict.problems, "warnings": verdict.warnings}
    if verdict.problems:
        response["status"] = status = _refusal(request.object, verdict.problems)
        log.info("write refused", webhook=http.path, namespace=request.namespace, reason=status["message"])
    elif verdict.changed is not None and verdict.changed != request.object:
        patch = msgspec.json.encode(list(json_patch(request.object, verdict.changed)))
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
    return _reply("admission.k8s.io/v1", "AdmissionReview", response)


def _refusal(obj: Doc, problems: Sequence[str]) -> Doc:
    """A schema is checked before any webhook, so one of its problems decides the status."""
    message = "; ".join(problems)
    if not any(isinstance(problem, SchemaProblem) for problem in problems):
        return {"code": 403, "reason": "Forbidden", "message": message}
    parts = (problem.partition(": ") for problem in problems)
    details = {
        "group": obj["apiVersion"].rpartition("/")[0],
        "kind": obj["kind"],
        "name": dig(obj, "metadata", "name", default=""),
        "causes": [{"reason": "FieldValueInvalid", "field": field, "message": what} for field, _, what in parts],
    }
    return {"code": 422, "reason": "Invalid", "message": message, "details": details}


def json_patch(old: Doc, new: Doc, path: str = "") -> Iterator[Doc]:
    """Lists are replaced whole. A general differ, which looks for moves, costs more than all the rest of a review."""
    for name in [*new, *(old.keys() - new.keys())]:
        before, after = old.get(name, msgspec.UNSET), new.get(name, msgspec.UNSET)
        if before is after or before == after:
            continue
        pointer = f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
        if isinstance(before, dict) and isinstance(after, dict):
            yield from json_patch(before, after, pointer)
        elif after is msgspec.UNSET:
            yield {"op": "remove", "path": pointer}
        else:
            yield {"op": "add", "path": pointer, "value": after}


class _DeepValues:
    """Carries what is too deep to decode past a conversion."""

    def __init__(self) -> None:
        self._values: list[bytes] = []
        self._mark = b""

    def take_out(self, review: bytes) -> bytes:
        return shallow(review, wrapping=3, stand_in=self._keep)

    def put_back(self, reply: bytes) -> bytes:
        if not self._values:
            return reply
        return re.sub(rb'"%b-(\d+)"' % self._mark, lambda found: self._values[int(found[1])], reply)

    def _keep(self, value: bytes) -> bytes:
        if value.count(b"[") + value.count(b"{") > _MOST_LEVELS_RETURNED:
            return b"null"
        self._mark = self._mark or secrets.token_hex().encode()
        self._values.append(value)
        return b'"%b-%d"' % (self._mark, len(self._values) - 1)


async def _convert(convert: Converter, http: web.Request) -> web.Response:
    deep = _DeepValues()
    request = (await _read(http, _ConversionReview, MAX_CONVERSION_BYTES, deep.take_out)).request
    converted = []
    try:
        async for raw in paced(request.objects):
            converted.append(msgspec.Raw(msgspec.json.encode(convert(msgspec.json.decode(raw), request.version))))
        outcome: Doc = {"result": {"status": "Success"}, "convertedObjects": converted}
    except _UNREADABLE as error:
        outcome = {"result": {"status": "Failure", "message": f"cannot convert to {request.version}: {error}"}}
    return _reply("apiextensions.k8s.io/v1", "ConversionReview", {"uid": request.uid, **outcome}, deep.put_back)
