"""The flags that host the dashboard, and whose word a proxy's headers are. tests/system signs in with a browser."""

import base64

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from kwota.errors import KwotaError
from kwota.server.sign_in import ProxyHeaders, TrustedProxy
from tests.cli.running import kwota

SECRET = "known:to-the-proxy-alone"
PROXY = "--dashboard 127.0.0.1:8484 --sign-in proxy"


@pytest.fixture
def secret_file(tmp_path):
    (file := tmp_path / "secret").write_text(f"\ufeff{SECRET}\r\n")
    return file


def basic(password, user="ann"):
    return "Authorization", f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def user_of(proxy, *headers):
    return proxy.user(make_mocked_request("GET", "/", headers=list(headers)))


def test_the_proxy_names_a_user_and_groups(secret_file):
    proxy = TrustedProxy(ProxyHeaders(secret_file, "Who", "Teams", "sso:", "team:"))
    user = user_of(proxy, basic(SECRET, "a:b"), ("who", "ann"), ("Teams", "a, b,"), ("Teams", "system:masters"))
    assert user.username == "sso:ann"
    assert user.groups == ("team:a", "team:b", "team:system:masters", "system:authenticated")


@pytest.mark.parametrize(
    "headers",
    [
        [("Who", "ann")],
        *([basic(wrong), ("Who", "ann")] for wrong in ("", SECRET[1:], SECRET[:-1], f"x{SECRET}", f"{SECRET}x")),
        *([("Authorization", wrong), ("Who", "ann")] for wrong in (f"Bearer {SECRET}", "Basic é", "Basic ===", "")),
        [basic(SECRET)],
        [basic(SECRET), ("Who", " ")],
        [basic(SECRET), ("Who", "root"), ("Who", "ann")],
    ],
)
def test_headers_count_only_with_the_secret_and_one_name(secret_file, headers):
    with pytest.raises(web.HTTPUnauthorized):
        user_of(TrustedProxy(ProxyHeaders(secret_file, "Who", "Teams")), *headers)


@pytest.mark.parametrize(
    ("prefix", "name", "groups"),
    [("", " system:admin", ""), ("", "ann", "a, system:masters"), ("sys", "ann", "tem:masters"), ("", "a\tb", "")],
)
def test_no_header_claims_a_name_of_kubernetes(secret_file, prefix, name, groups):
    proxy = TrustedProxy(ProxyHeaders(secret_file, "Who", "Teams", prefix, prefix))
    with pytest.raises(web.HTTPForbidden):
        user_of(proxy, basic(SECRET), ("Who", name), ("Teams", groups))


def test_a_new_secret_replaces_the_old_but_an_empty_file_does_not(secret_file):
    proxy = TrustedProxy(ProxyHeaders(secret_file, "Who", "Teams"))
    secret_file.write_text("")
    with pytest.raises(KwotaError, match="16 or more characters"):
        proxy.read_secret()
    assert user_of(proxy, basic(SECRET), ("Who", "ann")).username == "ann"
    secret_file.write_text(SECRET[::-1])
    proxy.read_secret()
    with pytest.raises(web.HTTPUnauthorized):
        user_of(proxy, basic(SECRET), ("Who", "ann"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--dashboard :8484", "beyond loopback, so it needs --sign-in"),
        ("--dashboard 0.0.0.0:8484 --dashboard-plain-http", "beyond loopback, so it needs --sign-in"),
        ("--dashboard :8484 --sign-in oidc", "in the clear"),
        ("--dashboard :8484 --sign-in oidc --dashboard-cert a", "give both"),
        ("--dashboard 8484", "is not an address"),
        ("--sign-in oidc", "need --dashboard HOST:PORT"),
        ("--dashboard 127.0.0.1:8484 --proxy-user-prefix x", "need --sign-in proxy"),
        ("--dashboard 127.0.0.1:8484 --sign-in oidc --sign-in-url javascript:x", "neither a path"),
        (PROXY, "needs --proxy-secret-file"),
        (f"{PROXY} --proxy-secret-file a --proxy-group-prefix system:", "must not begin with system:"),
        (f"{PROXY} --proxy-secret-file a --proxy-user-header a:b", "is not a header"),
    ],
)
def test_flags_that_would_open_it_or_do_nothing_are_refused(tmp_path, flags, words):
    status, output = kwota("server", "--database", tmp_path / "db", "--kubeconfig", tmp_path / "none", *flags.split())
    assert (status, words in output, output.count("\n")) == (1, True, 1), output
