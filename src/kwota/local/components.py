"""The programs that make up the queue, and their command lines. Each runs in the state folder."""

import signal
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from kwota.api.unstructured import Doc, patched
from kwota.local.files import save
from kwota.local.home import CONTEXT, LOOPBACK, Home, LocalSettings
from kwota.local.secrets import Secrets
from kwota.manifests import EMPTY_CONFIGURATION

# etcd takes a socket's name only in the form of a host and a port.
_ETCD, _ETCD_PEER = "unix://etcd.socket:0", "unix://etcd-peer.socket:0"
_CONTROLLERS = "job,cronjob,garbagecollector,namespace,ttl-after-finished"
# One controller, which nobody else can reach. These replace what the user's Configuration says.
FIXED_CONFIGURATION: Doc = {
    "leaderElection": {"leaderElect": False},
    "health": {"healthProbeBindAddress": "0"},
    "metrics": {"bindAddress": "0"},
    "webhook": {"host": LOOPBACK},
    "internalCertManagement": {"enable": True},
    "featureGates": {"VisibilityOnDemand": False},
}


class Component(NamedTuple):
    name: str
    argv: list[str]
    stop_signal: signal.Signals = signal.SIGTERM


def python_module(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", name, *map(str, arguments)]


def free_port(preferred: int = 0) -> int:
    try:
        with socket.create_server((LOOPBACK, preferred)) as listener:
            return int(listener.getsockname()[1])
    except OSError:
        if not preferred:
            raise
        return free_port()


class Components:
    """Each call gives a command line afresh, since a port may have been taken since the last."""

    def __init__(self, home: Home, settings: LocalSettings, programs: Path) -> None:
        self._home, self._settings, self._programs, self._secrets = home, settings, programs, Secrets(home)

    def etcd(self) -> Component:
        for socket_file in self._home.folder.glob("*.socket:0"):  # one that was killed has left them in the way
            socket_file.unlink()
        flags = {
            "data-dir": "etcd",
            "listen-client-urls": _ETCD,
            "advertise-client-urls": _ETCD,
            "listen-peer-urls": _ETCD_PEER,
            "initial-advertise-peer-urls": _ETCD_PEER,
            "initial-cluster": f"default={_ETCD_PEER}",
            "enable-grpc-gateway": "false",
            "quota-backend-bytes": 8 << 30,
            "heartbeat-interval": 20,  # it holds an election even alone, and that is most of its start
            "election-timeout": 200,
        }
        return self._kubernetes("etcd", flags)

    def api_server(self) -> Component:
        secrets = self._secrets
        flags = {
            "etcd-servers": _ETCD,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self._settings.port,
            "tls-cert-file": secrets.certificate,
            "tls-private-key-file": secrets.key,
            "anonymous-auth": "false",
            "token-auth-file": secrets.tokens,
            "authorization-mode": "RBAC",
            "kubelet-certificate-authority": secrets.certificate,
            "kubelet-client-certificate": secrets.certificate,
            "kubelet-client-key": secrets.key,
            "kubelet-preferred-address-types": "InternalIP",
            "service-account-issuer": f"https://{CONTEXT}",
            "service-account-key-file": secrets.certificate,
            "service-account-signing-key-file": secrets.key,
            "service-cluster-ip-range": "127.2.0.0/24",
            "endpoint-reconciler-type": "none",
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
        }
        # It keeps no state, and would wait a minute for watches to end.
        return self._kubernetes("kube-apiserver", flags)._replace(stop_signal=signal.SIGKILL)

    def controller_manager(self) -> Component:
        flags = {
            "kubeconfig": self._secrets.programs_kubeconfig,
            "controllers": _CONTROLLERS,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 500,
            "kube-api-burst": 500,
        }
        return self._kubernetes("kube-controller-manager", flags)

    def controller(self) -> Component:
        given = self._settings.configuration or EMPTY_CONFIGURATION
        document = patched(patched(given, FIXED_CONFIGURATION), {"webhook": {"port": free_port()}})
        save(file := self._home.folder / "controller.yaml", yaml.safe_dump(document).encode())
        return self._kwota("controller", "--install", "--config", file)

    def scheduler(self) -> Component:
        return self._kwota("scheduler", "--all-pods")

    def server(self) -> Component:
        return self._kwota("server", "--database", self._home.history)

    def agent(self) -> Component:
        return Component("agent", python_module("kwota.local.agent", self._home.folder))

    def _kubernetes(self, name: str, flags: Mapping[str, object]) -> Component:
        return Component(name, [str(self._programs / name), *(f"--{flag}={value}" for flag, value in flags.items())])

    def _kwota(self, name: str, *flags: object) -> Component:
        return Component(name, python_module("kwota", name, "--kubeconfig", self._secrets.programs_kubeconfig, *flags))
