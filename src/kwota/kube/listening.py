"""Serving HTTP, with a certificate that can be replaced while connections come in."""

import re
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from kwota.api.config import TlsOptions
from kwota.errors import KwotaError
from kwota.kube.pacing import paced
from kwota.kube.tls import load_certificate, verify_as_go_does

EVERY_INTERFACE = ("", "0.0.0.0", "::")  # and both IP families, as in Go

_MOST_HEADERS = 4096  # the API server passes on each of a user's groups as one
_CHUNK_BYTES = 1 << 16
_VERSIONS = {"VersionTLS12": ssl.TLSVersion.TLSv1_2, "VersionTLS13": ssl.TLSVersion.TLSv1_3}


class ServerTls:
    """`context` follows the latest calls of `present` and `trust`."""

    def __init__(self, options: TlsOptions, *, asks_clients: bool = False) -> None:
        """With `asks_clients`, a client may show a certificate, which must then be from a trusted authority."""
        self._options, self._asks_clients = options, asks_clients
        self._pair: tuple[bytes, bytes] | None = None
        self._client_authority = ""
        self.context = self._current = self._new_context()
        self.context.sni_callback = self._choose

    def present(self, certificate: bytes, key: bytes) -> None:
        """Raises ssl.SSLError, and keeps the certificate in use, if the two do not form a pair."""
        self._rebuild((certificate, key), self._client_authority)

    def trust(self, client_authority: str) -> None:
        """Raises ssl.SSLError, and keeps the authority in use, if the text holds no certificate."""
        self._rebuild(self._pair, client_authority)

    def _rebuild(self, pair: tuple[bytes, bytes] | None, client_authority: str) -> None:
        context = self._new_context()
        if pair:
            load_certificate(context, *pair)
        if client_authority:
            context.load_verify_locations(cadata=client_authority)
        self._current, self._pair, self._client_authority = context, pair, client_authority

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = _VERSIONS[self._options.min_version]
        if suites := self._options.cipher_suites:
            names = {_openssl_name(suite): suite for suite in suites}
            with suppress(ssl.SSLError):
                context.set_ciphers(":".join(names))
            if unknown := names.keys() - {cipher["name"] for cipher in context.get_ciphers()}:
                raise KwotaError(f"tls.cipherSuites: {names[min(unknown)]} is not supported")
        if self._asks_clients:
            context.verify_mode = ssl.CERT_OPTIONAL
            verify_as_go_does(context)
        return context

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _first: object) -> None:
        connection.context = self._current


def _openssl_name(suite: str) -> str:
    """OpenSSL's name for what IANA calls, say, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256."""
    if "_WITH_" not in suite:  # TLS 1.3
        return suite
    name = re.sub(r"^TLS_(RSA_)?|WITH_|CBC_|(?<=AES)_|(?<=POLY1305)_SHA256", "", suite)
    return name.replace("_", "-")


def split_address(address: str, setting: str) -> tuple[str, int]:
    """Host and port of ":8081", "127.0.0.1:8081" or "[::1]:8081"."""
    host, colon, port = address.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise KwotaError(f"{setting}: {address!r} is not an address such as :8081 or 127.0.0.1:8081")
    return host.strip("[]"), int(port)


async def respond_in_chunks(
    request: web.Request, parts: Sequence[bytes | bytearray], content_type: str
) -> web.StreamResponse:
    """For an answer so long that encrypting it in one piece would hold the event loop."""
    response = web.StreamResponse(headers={"Content-Type": content_type})
    response.content_length = sum(map(len, parts))
    chunks = (part[at : at + _CHUNK_BYTES] for part in parts for at in range(0, len(part), _CHUNK_BYTES))
    with suppress(ConnectionError):  # the client has given up
        await response.prepare(request)
        async for chunk in paced(chunks):
            await response.write(chunk)
    return response


@asynccontextmanager
async def listening(
    app: web.Application, host: str, port: int, setting: str, tls: ServerTls | None = None
) -> AsyncIterator[None]:
    """Serve `app` for as long as the block runs. `setting` names where the address came from."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, max_headers=_MOST_HEADERS)
    await runner.setup()
    try:
        try:
            interface, context = None if host in EVERY_INTERFACE else host, tls.context if tls else None
            await web.TCPSite(runner, interface, port, ssl_context=context, backlog=1024).start()
        except OSError as error:
            raise KwotaError(f"{setting}: cannot listen on {host}:{port}: {error.strerror}") from error
        yield
    finally:
        await runner.cleanup()
