"""Asking `kwota server`. The API server passes the question on, so the credentials go to no other address."""

import asyncio
from typing import TypeVar

import msgspec

from kwota.api.names import plain
from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.discovery import is_served
from kwota.kube.errors import ApiError, Forbidden, Invalid, NotFound, Unavailable
from kwota.server.questions import ANSWERS_OF_SERVER

T = TypeVar("T")

_PATIENCE_SECONDS = 10  # where there is another answer to fall back on
_JOB_REFUSED = 422


class NoServer(KwotaError):
    """None is registered with the API server."""


async def ask_server(client: Client, name: str, question: object, into: type[T]) -> T:
    """Raises NoServer, or an ApiError if there is one that does not give the answer."""
    try:
        return msgspec.json.decode(await client.create(ANSWERS_OF_SERVER.path(name=name), question), type=into)
    except (Forbidden, NotFound) as error:  # without a server, nobody has been given the right to ask one
        if error.status != 401 and not await is_served(client, ANSWERS_OF_SERVER):
            raise NoServer(f"{client.credentials.server} has no kwota server") from None
        raise
    except msgspec.DecodeError as error:
        raise Unavailable(f"this Kwota cannot read its answer: {error}") from None


async def try_server(client: Client, name: str, question: object, into: type[T]) -> tuple[T | None, list[str]]:
    """Its answer; or else a note, if there is a server. It raises only for a job that the webhooks would refuse."""
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await ask_server(client, name, question, into), []
    except NoServer:
        return None, []
    except (ApiError, TimeoutError) as error:
        if isinstance(error, Invalid) and error.status == _JOB_REFUSED:
            raise KwotaError("\n".join(map(plain, str(error).split("\n")))) from None
        why = plain(error).removesuffix(".") or f"it took over {_PATIENCE_SECONDS} s"
        return None, [f"kwota server gave no answer ({why}), so this is only what you may read yourself."]
