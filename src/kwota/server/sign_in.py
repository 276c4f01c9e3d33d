"""Who is at the dashboard. A proxy signs people in, and passes on either their ID token or their name."""

import base64
import hmac
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from kwota.errors import KwotaError
from kwota.kube.access import User

RESERVED = "system:"  # Kubernetes' own users and groups, of which some have every right
_EVERYBODY = "system:authenticated"
_SHORTEST_SECRET = 16


@dataclass(frozen=True)
class ProxyHeaders:
    """How an authenticating proxy names its users."""

    secret_file: Path
    user_header: str
    groups_header: str
    user_prefix: str = ""
    group_prefix: str = ""


class TrustedProxy:
    """It proves itself by a secret, since everybody on a node or on loopback has the same address."""

    def __init__(self, headers: ProxyHeaders) -> None:
        self._headers = headers
        self.read_secret()

    def read_secret(self) -> None:
        """After an error, the secret that was read last still counts."""
        file = self._headers.secret_file
        try:
            secret = file.read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            raise KwotaError(f"--proxy-secret-file: {file}: {getattr(error, 'strerror', 'is not UTF-8')}") from None
        if len(secret) < _SHORTEST_SECRET or not secret.isprintable():
            raise KwotaError(f"--proxy-secret-file: {file}: must be one line of {_SHORTEST_SECRET} or more characters")
        self._ending = f":{secret}".encode()

    def user(self, request: web.Request) -> User:
        """Raises the HTTP error unless the proxy has sent the request, for a user that it may name."""
        given = self._headers
        names = request.headers.getall(given.user_header, [])
        if not self._has_secret(request) or len(names) != 1 or not names[0].strip():
            raise web.HTTPUnauthorized
        listed = (each.strip() for line in request.headers.getall(given.groups_header, []) for each in line.split(","))
        name, groups = given.user_prefix + names[0].strip(), [given.group_prefix + each for each in listed if each]
        for each in (name, *groups):
            if not each.isprintable():
                raise web.HTTPForbidden(text="The proxy has sent a user or a group whose name is not printable UTF-8.")
            if each.startswith(RESERVED):
                raise web.HTTPForbidden(text=f"The proxy names {each}, but none of its names may begin with {RESERVED}")
        return User(name, groups=(*groups, _EVERYBODY))  # as the API server has it of everybody who signs in

    def _has_secret(self, request: web.Request) -> bool:
        """As the password of basic authentication. The name before it may have colons too."""
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        try:
            pair = base64.b64decode(encoded.strip(), validate=True)
        except ValueError:
            return False
        return scheme.lower() == "basic" and hmac.compare_digest(pair[-len(self._ending) :], self._ending)
