"""Where the API server is and how we prove who we are."""

import asyncio
import base64
import math
import os
import ssl
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config.client_adapter import verify_cluster
from lightkube.config.models import User, UserExec

from kwota.errors import KwotaError

_TOKEN_FILE_SECONDS = 60
_PLUGIN_SECONDS = 120


class _Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _Issued


class Credentials:
    def __init__(self, config: SingleConfig, cluster_entry: dict[str, Any]) -> None:
        self._config = config
        self._user = config.user or User()
        self.server = config.cluster.server.rstrip("/")
        self.namespace = config.namespace
        self.in_cluster = config.fname is None
        self.server_name: str | None = cluster_entry.get("tls-server-name")
        self.proxy: str | None = cluster_entry.get("proxy-url")
        self.tls: ssl.SSLContext = verify_cluster(config.cluster, self._user, config.abs_file)
        self._header = ""
        self._good_until = -math.inf
        self._renewing = asyncio.Lock()

    async def authorization(self) -> str:
        """The Authorization header; empty when a client certificate speaks for us."""
        if time.time() >= self._good_until:
            async with self._renewing:
                if time.time() >= self._good_until:
                    self._header, self._good_until = await self._renew()
        return self._header

    def refused(self, header: str) -> None:
        if header == self._header:
            self._good_until = -math.inf

    async def _renew(self) -> tuple[str, float]:
        user = self._user
        if user.token_file:
            try:
                token = Path(self._config.abs_file(user.token_file)).read_text().strip()
            except OSError as error:
                raise KwotaError(f"cannot read the token file: {error}") from error
            return f"Bearer {token}", time.time() + _TOKEN_FILE_SECONDS
        if user.token:
            return f"Bearer {user.token.strip()}", math.inf
        if user.exec:
            return await self._ask_plugin(user.exec)
        if user.username:
            return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode(), math.inf
        return "", math.inf

    async def _ask_plugin(self, plugin: UserExec) -> tuple[str, float]:
        """lightkube's own runner knows neither the v1 protocol nor expiry."""
        question = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": {"interactive": False}}
        env = os.environ | {item.name: item.value for item in plugin.env or ()}
        env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(question).decode()
        command = self._config.abs_file(plugin.command) if os.sep in plugin.command else plugin.command
        try:
            issued = msgspec.json.decode(await _output(command, plugin.args or [], env), type=_ExecCredential).status
        except (OSError, msgspec.DecodeError) as error:
            raise KwotaError(f"credential plugin {plugin.command}: {error} {plugin.installHint or ''}") from error
        if issued.client_certificate_data:
            with tempfile.NamedTemporaryFile("w") as pem:
                print(issued.client_certificate_data, issued.client_key_data, sep="\n", file=pem, flush=True)
                self.tls.load_cert_chain(pem.name)
        expiry = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else math.inf
        return f"Bearer {issued.token}" if issued.token else "", expiry


async def _output(command: str | os.PathLike[str], args: list[str], env: dict[str, str]) -> bytes:
    child = await asyncio.create_subprocess_exec(
        command, *args, env=env, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
    )
    try:
        output, _ = await asyncio.wait_for(child.communicate(), _PLUGIN_SECONDS)
    except TimeoutError:
        raise OSError(f"no answer in {_PLUGIN_SECONDS} s") from None
    finally:
        if child.returncode is None:
            child.kill()
    if child.returncode:
        raise OSError(f"exit status {child.returncode}")
    return output


def load_credentials(kubeconfig: Path | None = None, context: str | None = None) -> Credentials:
    """Look where kubectl does: the given file, $KUBECONFIG, ~/.kube/config, then the pod's service account."""
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    candidates = listed or [Path("~/.kube/config").expanduser()]
    files = [kubeconfig] if kubeconfig else [file for file in candidates if file.exists()]
    source = ", ".join(map(str, files)) or "the pod's service account"
    if not files and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise KwotaError(f"no cluster to talk to: {candidates[0]} does not exist; give --kubeconfig or set KUBECONFIG")
    try:
        if files:
            return _from_files(files, context)
        account = KubeConfig.from_service_account().get()
        assert account
        return Credentials(account, {})
    except KeyError as error:
        raise KwotaError(f"{source}: {error} is missing") from error
    except yaml.MarkedYAMLError as error:  # its full text quotes the file, which holds secrets
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise KwotaError(f"{source}: line {line} is not valid YAML: {error.problem}") from None
    except (OSError, ValueError, TypeError, ConfigError, yaml.YAMLError) as error:
        raise KwotaError(f"{source}: {error}") from error


def _from_files(files: list[Path], context: str | None) -> Credentials:
    named: dict[str, dict[str, Any]] = {"clusters": {}, "contexts": {}, "users": {}}
    for file in files:  # the first to define something wins
        document = msgspec.convert(yaml.safe_load(file.read_bytes()) or {}, dict[str, Any])
        context = context or document.get("current-context")
        for section, entries in named.items():
            for entry in document.get(section) or ():
                entries.setdefault(entry["name"], _anchored(entry, section[:-1], file.absolute().parent))
    merged = {section: list(entries.values()) for section, entries in named.items()}
    config = KubeConfig.from_dict(merged, files[0].absolute()).get(context or None)
    assert config
    user = named["users"][config.context.user]["user"] if config.context.user else {}
    if unsupported := sorted(user.keys() & {"auth-provider", "as", "as-uid", "as-groups"}):
        raise ValueError(f"user {config.context.user}: {unsupported[0]} is not supported")
    return Credentials(config, named["clusters"][config.context.cluster]["cluster"])


def _anchored(entry: dict[str, Any], field: str, folder: Path) -> dict[str, Any]:
    """A relative path starts at the file that names it."""
    body = entry[field] or {}
    paths = body.keys() & {"certificate-authority", "client-certificate", "client-key", "tokenFile"}
    return entry | {field: body | {name: str(folder / body[name]) for name in paths if body[name]}}
