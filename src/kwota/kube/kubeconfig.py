"""The cluster, user and namespace that kubeconfig files, or a pod's service account, name."""

import codecs
import os
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import yaml

from kwota.api.meta import without_nulls
from kwota.api.names import suggestion

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
FILE_FIELDS = {"certificate-authority", "client-certificate", "client-key", "tokenFile"}
UNSUPPORTED_FIELDS = {"auth-provider", "as", "as-uid", "as-groups"}


class _Extension(msgspec.Struct):
    name: str
    extension: Any = None


class KubeCluster(msgspec.Struct, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None
    extensions: list[_Extension] = []


class _Variable(msgspec.Struct):
    name: str
    value: str


class ExecPlugin(msgspec.Struct, rename="camel"):
    api_version: str
    command: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class KubeUser(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: ExecPlugin | None = None


class KubeContext(NamedTuple):
    cluster: KubeCluster
    user: KubeUser
    namespace: str


class _ContextEntry(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


def read_kubeconfig(files: list[Path], context: str | None) -> KubeContext:
    """The first file to define something wins, as with kubectl. Raises ValueError for a name that none defines."""
    named: dict[str, dict[str, Any]] = {"cluster": {}, "context": {}, "user": {}}
    for file in files:
        document = msgspec.convert(without_nulls(parsed(file.read_bytes()) or {}), dict[str, Any])
        context = context or document.get("current-context")
        for section, entries in named.items():
            for index, entry in enumerate(document.get(f"{section}s", ())):
                if "name" not in entry:
                    raise ValueError(f"{section}s[{index}].name: is required")
                entries.setdefault(entry["name"], _anchored(dict(entry).get(section, {}), file.absolute().parent))
    if not context:
        raise ValueError("No current context is set; give --context")

    def find(section: str, name: str) -> Any:
        if name not in named[section]:
            raise ValueError(f"{section.title()} {name!r} not found{suggestion(str(name), map(str, named[section]))}")
        return named[section][name]

    chosen = msgspec.convert(find("context", context), _ContextEntry)
    cluster, user = find("cluster", chosen.cluster), find("user", chosen.user) if chosen.user else {}
    if unsupported := sorted(user.keys() & UNSUPPORTED_FIELDS):
        raise ValueError(f"user {chosen.user}: {unsupported[0]} is not supported")
    return KubeContext(msgspec.convert(cluster, KubeCluster), msgspec.convert(user, KubeUser), chosen.namespace)


def service_account(folder: Path = _SERVICE_ACCOUNT) -> KubeContext:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = KubeCluster(server, certificate_authority=str(folder / "ca.crt"))
    return KubeContext(cluster, KubeUser(token_file=str(folder / "token")), (folder / "namespace").read_text().strip())


def parsed(data: bytes) -> Any:
    """The first document, as kubectl takes it. JSON is YAML too, unless it is indented with tabs."""
    is_json = data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return next(yaml.safe_load_all(data.expandtabs() if is_json else data), None)


def _anchored(entry: object, folder: Path) -> dict[str, Any]:
    """A relative path starts at the file that names it."""
    body = msgspec.convert(entry, dict[str, Any])
    body |= {name: str(folder / body[name]) for name in body.keys() & FILE_FIELDS if body[name]}
    if isinstance(plugin := body.get("exec"), dict) and os.sep in plugin.get("command", ""):
        body["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return body
