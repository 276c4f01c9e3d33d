from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from kwota.install.certificates import LIFETIME, RENEW_BEFORE, KeyPair
from kwota.kube.objects import covers

NOW = datetime(2026, 1, 1, tzinfo=UTC)
HOSTS = {"127.0.0.1", "::1", "hooks.queues.svc"}
ISSUED = KeyPair().renewed(HOSTS, NOW)


def test_a_certificate_serves_its_hosts_until_renewal_is_due():
    due = NOW + LIFETIME - RENEW_BEFORE
    assert ISSUED.serves(HOSTS, due - timedelta(seconds=1))
    assert not ISSUED.serves(HOSTS, due)
    assert not ISSUED.serves({"10.0.0.1"}, NOW)


@pytest.mark.parametrize(
    "broken",
    [
        KeyPair(),
        KeyPair(b"junk", b"junk", b"junk"),
        KeyPair(ISSUED.certificate, KeyPair().renewed(HOSTS, NOW).key, ISSUED.trusted),
        KeyPair(ISSUED.certificate, ISSUED.key, b""),
    ],
)
def test_a_damaged_secret_is_replaced(broken):
    assert not broken.serves(HOSTS, NOW)
    assert broken.renewed(HOSTS, NOW).serves(HOSTS, NOW)


def test_an_earlier_certificate_stays_trusted_until_it_expires():
    second = ISSUED.renewed(HOSTS, NOW + LIFETIME / 2)
    third = second.renewed(HOSTS, NOW + LIFETIME)
    assert second.trusted == second.certificate + ISSUED.certificate
    assert third.trusted == third.certificate + second.certificate
    assert len(x509.load_pem_x509_certificates(third.trusted)) == 2


def test_the_key_is_never_printed():
    assert "PRIVATE" not in f"{ISSUED} {ISSUED!r}"


def test_a_stored_object_may_add_defaults_but_not_list_items():
    assert covers({"a": [{"b": 1, "default": 2}]}, {"a": [{"b": 1}], "empty": []})
    assert not covers({"a": [1, 2]}, {"a": [1]})
    assert not covers({"served": True}, {"served": False})
