"""Who is asking, and may they? The API server answers both."""

import hashlib
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Self
from urllib.parse import unquote

import msgspec
from aiohttp import web

from kwota.api.unstructured import Doc
from kwota.kube.client import Client
from kwota.kube.errors import ApiError

_REMEMBER_SECONDS = 30
_REMEMBER_AT_MOST = 1024


class User(msgspec.Struct, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, list[str]] = {}


class FrontProxy(msgspec.Struct, frozen=True):
    """How the API server, with a client certificate, vouches for the users whose requests it passes on."""

    authority: str
    names: list[str]
    user_headers: list[str]
    group_headers: list[str]
    extra_prefixes: list[str]

    @classmethod
    def parse(cls, data: Mapping[str, str]) -> Self | None:
        """From the ConfigMap extension-apiserver-authentication. None if the API server has no such certificate."""
        if not (authority := data.get("requestheader-client-ca-file")):
            return None
        lists = "allowed-names", "username-headers", "group-headers", "extra-headers-prefix"
        return cls(authority, *(msgspec.json.decode(data.get(f"requestheader-{name}", "[]")) or [] for name in lists))

    def user(self, request: web.Request) -> User | None:
        # The TLS layer gives only a certificate that `authority` has signed.
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        common_names = {value for part in subject for field, value in part if field == "commonName"}
        if not common_names or (self.names and common_names.isdisjoint(self.names)):
            return None
        headers = request.headers
        extra: dict[str, list[str]] = {}
        for prefix in self.extra_prefixes:
            for header, value in headers.items():
                if header.lower().startswith(prefix.lower()):
                    extra.setdefault(unquote(header[len(prefix) :].lower()), []).append(value)
        groups = tuple(group for header in self.group_headers for group in headers.getall(header, []))
        name = next((headers[header] for header in self.user_headers if headers.get(header)), "")
        return User(name, groups=groups, extra=extra) if name else None


def failure(kind: Callable[..., web.HTTPException], message: str) -> web.HTTPException:
    """An error as Kubernetes clients expect it."""
    code = kind().status
    reason = HTTPStatus(code).phrase.replace(" ", "")
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason}
    return kind(text=msgspec.json.encode(status | {"message": message}).decode(), content_type="application/json")


class Access:
    """Checks a caller's token and rights."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.proxy: FrontProxy | None = None  # whose word is taken instead of a token
        self._answers: dict[bytes, tuple[float, Doc]] = {}

    async def require(self, request: web.Request, resource: Doc | None = None) -> User:
        """Raises the HTTP error unless the sender may get `resource` or, without one, the request's path."""
        try:
            user = await self.user(request)
            is_allowed = await self.allows(user, {"verb": "get", **(resource or {"path": request.path})})
        except ApiError as error:
            raise failure(web.HTTPServiceUnavailable, f"cannot check access: {error}") from error
        if not is_allowed:
            raise failure(web.HTTPForbidden, f"{user.username} may not get {request.path}")
        return user

    async def allows(self, user: User, attributes: Doc, *, remember: bool = True) -> bool:
        """Those of a resource or, with a `path`, of a URL. A caller with a cache need not `remember`."""
        who = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
        field = "nonResourceAttributes" if "path" in attributes else "resourceAttributes"
        review = self._remembered if remember else self._review
        return bool((await review("authorization", "SubjectAccessReview", who | {field: attributes})).get("allowed"))

    async def user(self, request: web.Request) -> User:
        """Raises the HTTP error if the request shows no valid credentials, and ApiError if that cannot be told."""
        if self.proxy and (user := self.proxy.user(request)):
            return user
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token.strip() and token.isascii():
            verdict = await self._remembered("authentication", "TokenReview", {"token": token.strip()})
            if verdict.get("authenticated"):
                return msgspec.convert(verdict["user"], User)
        raise failure(web.HTTPUnauthorized, "a valid bearer token is needed")

    async def _remembered(self, group: str, kind: str, spec: Doc) -> Doc:
        key, now = hashlib.sha256(msgspec.json.encode(spec)).digest(), time.monotonic()
        expires, status = self._answers.get(key, (0, {}))
        if now >= expires:
            status = await self._review(group, kind, spec)
            if status.get("allowed") or status.get("authenticated"):  # a new grant then works at once
                if len(self._answers) >= _REMEMBER_AT_MOST:
                    self._answers.clear()
                self._answers[key] = now + _REMEMBER_SECONDS, status
        return status

    async def _review(self, group: str, kind: str, spec: Doc) -> Doc:
        body = {"apiVersion": f"{group}.k8s.io/v1", "kind": kind, "spec": spec}
        answer = await self._client.create(f"/apis/{group}.k8s.io/v1/{kind.lower()}s", body)
        status: Doc = msgspec.json.decode(answer)["status"]
        return status
