"""A real etcd, kube-apiserver and kube-controller-manager on loopback.

Run as a module, it installs their programs and prints the folder.
"""

import base64
import contextlib
import functools
import json
import secrets
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kwota.install.certificates import KeyPair
from kwota.kube.resources import RESOURCE_FLAVORS
from kwota.local.programs import cached, control_plane_programs, install_packages

CONTROLLERS = (
    "job,garbagecollector,namespace,deployment,replicaset,statefulset,clusterrole-aggregation,persistentvolume-binder"
)


def conda_programs(name, *specs):
    """The folder of programs from these conda-forge packages. Put a pinned version in `name` too, as it is the key."""
    return cached(name, functools.partial(install_packages, specs)) / "bin"


def helm_folder():
    return conda_programs("helm-4.2", "kubernetes-helm 4.2.*")


@functools.cache
def programs():
    return control_plane_programs()


def _own_ports():
    """Below those that the kernel hands out, in blocks. A UDP socket keeps a block from other test processes."""
    with contextlib.ExitStack() as claims:
        for first in range(20_000, 32_000, 100):
            with contextlib.suppress(OSError):
                claims.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", first))
                yield from range(first, first + 100)


_ports, _choosing = _own_ports(), threading.Lock()


def free_port():
    """It stays free until it is bound, however much later, and across a restart of whoever binds it."""
    with _choosing:
        for port in _ports:
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise RuntimeError("no port is left")


def client_certificate(name):
    key = ec.generate_private_key(ec.SECP256R1())
    subject, now = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]), datetime.now(UTC)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return KeyPair(builder.sign(key, hashes.SHA256()).public_bytes(pem), private)


class Daemon:
    """A child process whose output goes to `log`."""

    def __init__(self, argv, log):
        self.argv, self.log = [str(word) for word in argv], log
        self.start()

    def start(self):
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(self.argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(30)

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, ready, seconds=120):
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if ready():
                    return
            time.sleep(0.05)
        raise RuntimeError(f"{self.argv[0]} is not ready; {self.log} ends:\n{self.output()[-3000:]}")


class ControlPlane:
    def __init__(self, folder, api_server_flags=None):
        self.folder, self._api_server_flags = folder, api_server_flags or {}
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        self.token = secrets.token_urlsafe()
        self.ca = folder / "apiserver.crt"
        self.holder = client_certificate("holder")  # a user whom the API server knows by a certificate
        self.kubeconfig = self.write_kubeconfig("admin")
        self._daemons = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self._daemons.close()

    @property
    def inline_authority(self):
        """For the `cluster` of a kubeconfig that may name no file."""
        data = base64.b64encode(self.ca.read_bytes()).decode()
        return {"certificate-authority": None, "certificate-authority-data": data}

    def write_kubeconfig(self, name, *, user=None, cluster=None, namespace=None):
        """A kubeconfig with another `user` entry, or with other fields in its cluster entry."""
        path = self.folder / f"{name}.kubeconfig"
        server = {"server": self.url, "certificate-authority": str(self.ca)} | (cluster or {})
        context = {"cluster": "local", "user": name} | ({"namespace": namespace} if namespace else {})
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": server}],
            "users": [{"name": name, "user": user or {"token": self.token}}],
            "contexts": [{"name": name, "context": context}],
            "current-context": name,
        }
        path.write_text(yaml.safe_dump(document))
        return path

    def kubectl(self, *args, stdin=None, check=True):
        argv = [programs() / "kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", *args]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=120)
        assert not (check and done.returncode), done.stderr
        return done

    def restart_api_server(self):
        """The controller manager goes with it, or it would back off for up to a minute."""
        self.api_server.stop()
        self.controller_manager.stop()
        self.api_server.start()
        self.api_server.wait_for(self._ready)
        self.controller_manager.start()

    def calls_webhooks(self):
        """Whether the API server has caught up with both webhook configurations, which it watches separately."""

        def try_out(**spec):
            flavor = {"apiVersion": RESOURCE_FLAVORS.api_version, "kind": RESOURCE_FLAVORS.kind, "spec": spec}
            body = json.dumps(flavor | {"metadata": {"name": "probe"}}).encode()
            try:
                return self._request(f"{RESOURCE_FLAVORS.path()}?dryRun=All", body)
            except urllib.error.HTTPError as refusal:
                return refusal.read()

        return b'"finalizers"' in try_out() and b"denied the request" in try_out(tolerations=[{"key": "two words"}])

    def _ready(self):
        return self._request("/readyz")

    def _request(self, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, body, headers)
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.ca))
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request, timeout=5) as answer:
            return answer.read()

    def _launch(self, program, flags):
        argv = [programs() / program, *(f"--{flag}={value}" for flag, value in flags.items())]
        daemon = Daemon(argv, self.folder / f"{program}.log")
        self._daemons.callback(daemon.stop)
        return daemon

    def _start(self):
        signing_key, tokens = self.folder / "accounts.key", self.folder / "tokens.csv"
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        signing_key.write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem))
        tokens.write_text(f"{self.token},tester,tester,system:masters\n")
        (client_authority := self.folder / "clients.crt").write_bytes(self.holder.certificate)
        etcd = {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": self.etcd_url,
            "advertise-client-urls": self.etcd_url,
            "listen-peer-urls": f"http://127.0.0.1:{free_port()}",
            "unsafe-no-fsync": "true",
        }
        api_server = {
            "etcd-servers": self.etcd_url,
            # So that a test can read the whole history back from etcd.
            "storage-media-type": "application/json",
            "etcd-compaction-interval": 0,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "cert-dir": self.folder,
            "token-auth-file": tokens,
            "client-ca-file": client_authority,
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kwota.test",
            "service-account-key-file": signing_key,
            "service-account-signing-key-file": signing_key,
            "service-cluster-ip-range": "127.2.0.0/24",
            "endpoint-reconciler-type": "none",
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
        }
        manager = {
            "kubeconfig": self.kubeconfig,
            "controllers": CONTROLLERS,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 500,
            "kube-api-burst": 500,
        }
        self._launch("etcd", etcd)
        self.api_server = self._launch("kube-apiserver", api_server | self._api_server_flags)
        self.api_server.wait_for(self._ready)
        self.controller_manager = self._launch("kube-controller-manager", manager)


if __name__ == "__main__":
    print(programs())
