"""A control plane for `kwota manifests`."""

import subprocess
import sys

from tests.support.control_plane import ControlPlane, client_certificate

KWOTA = sys.executable, "-c", "from kwota.cli.main import main; main()"


class AggregatingPlane(ControlPlane):
    """Its API server can vouch for users to other servers, and polices owner references, as many do."""

    def _launch(self, program, flags):
        if program == "kube-apiserver":
            certificate, key = self.folder / "proxy.crt", self.folder / "proxy.key"
            pair = client_certificate("front-proxy")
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
