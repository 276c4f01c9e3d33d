"""A kubeconfig that somebody else wrote. It may run no program and name no file, and no error quotes any of it."""

import base64
from typing import Any

import msgspec
import yaml
from yarl import URL

from kwota.errors import KwotaError
from kwota.kube.credentials import Credentials
from kwota.kube.kubeconfig import FILE_FIELDS, UNSUPPORTED_FIELDS, KubeCluster, KubeContext, KubeUser, parsed

_REFUSED = {*FILE_FIELDS, *UNSUPPORTED_FIELDS, "exec", "username", "password", "insecure-skip-tls-verify"}
_REMEDIES = {
    **dict.fromkeys(
        FILE_FIELDS - {"tokenFile"}, "`kubectl config view --minify --flatten` puts the file's contents in"
    ),
    "insecure-skip-tls-verify": "give certificate-authority-data",
}
_HIDDEN = ("REDACTED", "DATA+OMITTED")  # what `kubectl config view` prints for a secret
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError, msgspec.MsgspecError, yaml.YAMLError)


class BadKubeconfig(KwotaError):
    """It cannot be used."""


class InsecureKubeconfig(BadKubeconfig):
    """It asks for something that only a trusted one may."""


def untrusted_credentials(text: bytes) -> Credentials:
    try:
        document = parsed(text)
        _refuse_insecure_entries(document)
        target = _current_context(document)
        _check(target)
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadKubeconfig(f"it is not well-formed YAML{where}") from None
    except _UNREADABLE:
        raise BadKubeconfig("it is not a well-formed kubeconfig") from None
    try:
        return Credentials(target)
    except (OSError, ValueError):
        raise BadKubeconfig("its certificates or its key are not valid PEM in base64") from None


def _refuse_insecure_entries(document: Any) -> None:
    for section in ("cluster", "user"):
        for index, entry in enumerate(document.get(f"{section}s") or ()):
            fields = entry.get(section) or {}
            if refused := sorted(name for name in _REFUSED if fields.get(name)):
                remedy = _REMEDIES.get(refused[0], "give only a token, or a client certificate's data")
                raise InsecureKubeconfig(f"{section}s[{index}].{section}.{refused[0]}: is not allowed; {remedy}")


def _current_context(document: Any) -> KubeContext:
    def find(section: str, name: object) -> dict[str, Any]:
        for entry in document.get(f"{section}s") or () if isinstance(name, str) else ():
            if entry.get("name") == name:
                return {field: value for field, value in (entry.get(section) or {}).items() if value}
        raise BadKubeconfig(f"its current-context leads to no {section}")

    if not document.get("current-context"):
        raise BadKubeconfig("current-context: must be set, as by `kubectl config use-context`")
    context = find("context", document.get("current-context"))
    cluster, user = find("cluster", context.get("cluster")), find("user", context.get("user"))
    if any(value in _HIDDEN for value in (*cluster.values(), *user.values())):
        raise BadKubeconfig("`kubectl config view` has left its secrets out: add --minify --flatten")
    return KubeContext(msgspec.convert(cluster, KubeCluster), msgspec.convert(user, KubeUser), "")


def _check(target: KubeContext) -> None:
    """Addresses appear in errors, so they must hold no secret."""
    server, proxy = URL(target.cluster.server), target.cluster.proxy_url or ""
    if server.scheme != "https" or not server.host or "@" in target.cluster.server or server.query_string:
        raise InsecureKubeconfig("cluster.server: must be an https address with no user, password or query")
    if proxy and ("@" in proxy or URL(proxy).scheme not in ("http", "https")):
        raise InsecureKubeconfig("cluster.proxy-url: must be an http or https address with no user or password")
    if not (token := target.user.token.strip()).isascii() or not token.isprintable():
        raise BadKubeconfig("user.token: must be printable ASCII, on one line")
    if b"ENCRYPTED" in base64.b64decode(target.user.client_key_data):  # OpenSSL would wait for a passphrase
        raise BadKubeconfig("user.client-key-data: must not need a passphrase")
