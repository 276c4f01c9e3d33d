"""The flags of `kwota server` that host the dashboard. Quick to import."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

import typer

from kwota.errors import KwotaError

if TYPE_CHECKING:
    from kwota.server.hosting import Hosting
    from kwota.server.sign_in import ProxyHeaders

SIGN_IN_URL, USER_HEADER, GROUPS_HEADER = "/oauth2/start", "X-Forwarded-User", "X-Forwarded-Groups"  # oauth2-proxy's


def _flag(name: str, words: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=words, metavar=metavar)


DashboardAddress = Annotated[str, _flag("--dashboard", "Host the dashboard there.", "HOST:PORT")]
SignInMethod = Annotated[
    Literal["oidc", "proxy"] | None, _flag("--sign-in", "What a proxy passes on: an ID token, or a user's name.")
]
SignInUrl = Annotated[str, _flag("--sign-in-url", "Where to sign in again. Empty: reload the page.", "URL")]
CertificateFile = Annotated[Path | None, _flag("--dashboard-cert", "Serve TLS, with this certificate.", "FILE")]
KeyFile = Annotated[Path | None, _flag("--dashboard-key", "That certificate's key.", "FILE")]
PlainHttp = Annotated[bool, _flag("--dashboard-plain-http", "No TLS beyond loopback, as the network encrypts.")]
SecretFile = Annotated[Path | None, _flag("--proxy-secret-file", "The proxy's basic-auth password.", "FILE")]
UserHeader = Annotated[str, _flag("--proxy-user-header", "Names the user.", "NAME")]
GroupsHeader = Annotated[str, _flag("--proxy-groups-header", "Names their groups, with commas.", "NAME")]
UserPrefix = Annotated[str, _flag("--proxy-user-prefix", "Goes before the user's name, for RBAC.", "TEXT")]
GroupPrefix = Annotated[str, _flag("--proxy-group-prefix", "Goes before each group's.", "TEXT")]


class ProxyFlags(NamedTuple):
    secret_file: Path | None = None
    user_header: str = USER_HEADER
    groups_header: str = GROUPS_HEADER
    user_prefix: str = ""
    group_prefix: str = ""


class TlsFlags(NamedTuple):
    certificate: Path | None = None
    key: Path | None = None
    plain_http: bool = False


def hosting_of(address: str, method: str | None, url: str, tls: TlsFlags, proxy: ProxyFlags) -> "Hosting | None":
    from kwota.kube.listening import split_address
    from kwota.kube.loopback import LOOPBACK_NAMES
    from kwota.server.hosting import Hosting

    if method != "proxy" and proxy != ProxyFlags():
        raise KwotaError("the flags that begin with --proxy need --sign-in proxy")
    if not method and url != SIGN_IN_URL:
        raise KwotaError("--sign-in-url needs --sign-in")
    if not address:
        if method or tls != TlsFlags():
            raise KwotaError("--sign-in and the flags that begin with --dashboard need --dashboard HOST:PORT")
        return None
    host, port = split_address(address, "--dashboard")
    files = (tls.certificate, tls.key) if tls.certificate and tls.key else None
    if not port:
        raise KwotaError(f"--dashboard: {address!r} needs a port other than 0")
    if (tls.certificate or tls.key) and (not files or tls.plain_http):
        raise KwotaError("give both --dashboard-cert and --dashboard-key, and then no --dashboard-plain-http")
    if host not in LOOPBACK_NAMES and not method:
        raise KwotaError(f"--dashboard: {address!r} is beyond loopback, so it needs --sign-in oidc or --sign-in proxy")
    if host not in LOOPBACK_NAMES and not files and not tls.plain_http:
        raise KwotaError(
            f"--dashboard: credentials would cross the network to {address!r} in the clear: give --dashboard-cert "
            "and --dashboard-key, or --dashboard-plain-http if the network encrypts them"
        )
    _check_url(url)
    return Hosting(host, port, bool(method), _headers(proxy) if method == "proxy" else None, url, files)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_good = not url or url.startswith("/") or (parts.scheme in ("http", "https") and parts.port != 0)
    except ValueError:
        is_good = False
    if not is_good:
        raise KwotaError(f"--sign-in-url: {url!r} is neither a path such as {SIGN_IN_URL} nor an HTTP address")


def _headers(given: ProxyFlags) -> "ProxyHeaders":
    from kwota.server.sign_in import RESERVED, ProxyHeaders

    if given.secret_file is None:
        raise KwotaError("--sign-in proxy needs --proxy-secret-file, since anybody can send a header")
    for flag, name in {"user": given.user_header, "groups": given.groups_header}.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or name.lower() == "authorization":
            raise KwotaError(f"--proxy-{flag}-header: {name!r} is not a header that can name them")
    for flag, prefix in {"user": given.user_prefix, "group": given.group_prefix}.items():
        if prefix.startswith(RESERVED):
            raise KwotaError(f"--proxy-{flag}-prefix: must not begin with {RESERVED}, which is Kubernetes' own")
    return ProxyHeaders(given.secret_file, *given[1:])
