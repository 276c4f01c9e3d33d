"""What our TLS clients and servers have in common."""

import ssl
import tempfile


def load_certificate(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Raises ssl.SSLError if the two do not form a pair."""
    with tempfile.NamedTemporaryFile() as pem:  # the ssl module reads them only from a file
        pem.write(certificate + b"\n" + key)
        pem.flush()
        context.load_cert_chain(pem.name)


def verify_as_go_does(context: ssl.SSLContext) -> None:
    """A cluster's authority may be an intermediate one, and an old one may lack key identifiers."""
    context.verify_flags = (context.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
