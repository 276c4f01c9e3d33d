"""A control plane for `kwota manifests`."""

import base64
import json
import subprocess
import sys
import time

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.support.control_plane import ControlPlane, client_certificate

KWOTA = sys.executable, "-c", "from kwota.cli.main import main; main()"


class AggregatingPlane(ControlPlane):
    """Its API server can vouch for users to other servers, and polices owner references, as many do."""

    def _launch(self, program, flags):
        if program == "kube-apiserver":
            certificate, key = self.folder / "proxy.crt", self.folder / "proxy.key"
            pair = self.proxy = client_certificate("front-proxy")
            certificate.write_bytes(pair.certificate)
            key.write_bytes(pair.key)
            flags = flags | {
                "proxy-client-cert-file": certificate,
                "proxy-client-key-file": key,
                "requestheader-client-ca-file": certificate,
                "requestheader-allowed-names": "front-proxy",
                "requestheader-username-headers": "X-Remote-User",
                "requestheader-group-headers": "X-Remote-Group",
                "requestheader-extra-headers-prefix": "X-Remote-Extra-",
                "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            }
        return super()._launch(program, flags)

    def token_of(self, namespace, account):
        return self.kubectl("-n", namespace, "create", "token", account).stdout.strip()

    def signed_anew(self, token, expires_in):
        """A ServiceAccount's token with another expiry. The API server issues none for less than ten minutes."""

        def encoded(data):
            return base64.urlsafe_b64encode(data).decode().rstrip("=")

        head, claims, _ = token.split(".")
        end = int(time.time()) + expires_in
        claims = json.loads(base64.urlsafe_b64decode(claims + "==")) | {
            "iat": end - 3600,
            "nbf": end - 3600,
            "exp": end,
        }
        text = f"{head}.{encoded(json.dumps(claims).encode())}"
        key = serialization.load_pem_private_key((self.folder / "accounts.key").read_bytes(), None)
        halves = utils.decode_dss_signature(key.sign(text.encode(), ec.ECDSA(hashes.SHA256())))
        return f"{text}.{encoded(b''.join(half.to_bytes(32) for half in halves))}"

    def account(self, name, role):
        self.kubectl("create", "serviceaccount", name)
        self.kubectl("create", "clusterrolebinding", name, f"--clusterrole={role}", f"--serviceaccount=default:{name}")
        return self.token_of("default", name)


def apply_manifests(plane, port):
    """As printed, but for the port 443, which only root could listen on."""
    command = [*KWOTA, "manifests", "--scheduler"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    plane.kubectl("label", "namespace", "kueue-system", "pod-security.kubernetes.io/warn=restricted", "--overwrite")
    text = printed.replace("port: 443\n", f"port: {port}\n")
    plane.kubectl("apply", "--server-side", "--warnings-as-errors", "-f", "-", stdin=text)
    # With no pod behind them they would stall the garbage collector.
    plane.kubectl("delete", "apiservice", *(f"{v}.visibility.kueue.x-k8s.io" for v in ("v1beta1", "v1beta2")))
