"""Kwota's own serving certificate. It is self-signed, so it is also what clients are told to trust."""

import ipaddress
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kwota.kube.listening import ServerTls

LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=120)
_CLOCK_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True, repr=False)  # no repr, so that the key cannot reach a log
class KeyPair:
    """PEM texts, as in a Secret's tls.crt, tls.key and ca.crt."""

    certificate: bytes = b""
    key: bytes = b""
    trusted: bytes = b""

    def serves(self, hosts: Collection[str], now: datetime) -> bool:
        """Is this a matching pair, trusted, for all of these hosts, and not yet due for renewal?"""
        try:
            certificate = x509.load_pem_x509_certificate(self.certificate)
            key = serialization.load_pem_private_key(self.key, None, unsafe_skip_rsa_key_validation=True)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (ValueError, TypeError, x509.ExtensionNotFound):
            return False
        return (
            key.public_key() == certificate.public_key()
            and all(_name(host) in names for host in hosts)
            and now + RENEW_BEFORE < certificate.not_valid_after_utc
            and certificate in _unexpired(self.trusted, now)
        )

    def renewed(self, hosts: Collection[str], now: datetime, *, also_as_client: bool = False) -> "KeyPair":
        """A new pair. Earlier certificates stay trusted until they expire, as another replica may still serve one."""
        key = ec.generate_private_key(ec.SECP256R1())
        serial = x509.random_serial_number()
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"kwota-{serial:x}")])
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, *([ExtendedKeyUsageOID.CLIENT_AUTH] if also_as_client else [])]
        certificate = (
            x509.CertificateBuilder(subject, subject, key.public_key(), serial, now - _CLOCK_SKEW, now + LIFETIME)
            .add_extension(x509.SubjectAlternativeName([_name(host) for host in sorted(hosts)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .sign(key, hashes.SHA256())
        )
        return KeyPair(
            certificate.public_bytes(_PEM),
            key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
            b"".join(each.public_bytes(_PEM) for each in [certificate, *_unexpired(self.trusted, now)[:3]]),
        )


def self_signed(tls: ServerTls) -> ServerTls:
    """It presents a certificate made for this run, as kube-scheduler does by default."""
    pair = KeyPair().renewed(["localhost"], datetime.now(UTC))
    tls.present(pair.certificate, pair.key)
    return tls


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _unexpired(bundle: bytes, now: datetime) -> list[x509.Certificate]:
    try:
        return [each for each in x509.load_pem_x509_certificates(bundle) if now < each.not_valid_after_utc]
    except ValueError:
        return []
