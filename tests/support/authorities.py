"""Certificate authorities as clusters have them."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kwota.kube.tls import load_certificate

PEM = serialization.Encoding.PEM


class Certificate:
    """For 127.0.0.1, and without key identifiers, like those of older EKS clusters. With no `issuer` it is a root."""

    def __init__(self, name, issuer=None, *, signs=False):
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self.private = ec.generate_private_key(ec.SECP256R1())
        issuer, now = issuer or self, datetime.now(UTC)
        validity = now - timedelta(1), now + timedelta(1)
        loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        self.pem = (
            x509.CertificateBuilder(issuer.subject, self.subject, self.private.public_key(), 1, *validity)
            .add_extension(x509.BasicConstraints(ca=signs, path_length=None), critical=True)
            .add_extension(loopback, critical=False)
            .sign(issuer.private, hashes.SHA256())
            .public_bytes(PEM)
        )
        self.key = self.private.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())

    def shown_by_a_client(self):
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        load_certificate(context, self.pem, self.key)
        return context


def intermediate_authority():
    return Certificate("intermediate", Certificate("root", signs=True), signs=True)
