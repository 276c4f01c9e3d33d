"""Our servers take what Go's take."""

import socket

import aiohttp
import pytest
from aiohttp import web

from kwota.api.config import TlsOptions
from kwota.kube.listening import ServerTls, listening
from tests.support.authorities import Certificate, intermediate_authority
from tests.support.control_plane import free_port


def echo():
    async def who(request):
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        groups = request.headers.getall("X-Remote-Group", [])
        return web.json_response({"names": [name for ((_, name),) in subject], "groups": len(groups)})

    app = web.Application()
    app.router.add_get("/", who)
    return app


async def ask(url, **options):
    async with aiohttp.ClientSession(raise_for_status=True) as session, session.get(url, **options) as reply:
        return await reply.json()


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback address")
@pytest.mark.parametrize("host", ["", "0.0.0.0", "::"])
async def test_an_unspecified_address_means_both_ip_families(host):
    port = free_port()
    async with listening(echo(), host, port, "test"):
        for loopback in ("127.0.0.1", "[::1]"):
            assert await ask(f"http://{loopback}:{port}/") == {"names": [], "groups": 0}


async def test_a_user_may_be_in_a_thousand_groups():
    port = free_port()
    async with listening(echo(), "127.0.0.1", port, "test"):
        headers = [("X-Remote-Group", f"group-{number}") for number in range(1000)]
        assert (await ask(f"http://127.0.0.1:{port}/", headers=headers))["groups"] == 1000


async def test_the_clients_authority_can_be_replaced_and_may_be_an_intermediate():
    old, new = Certificate("old", signs=True), intermediate_authority()
    first, second = Certificate("first", old).shown_by_a_client(), Certificate("second", new).shown_by_a_client()
    tls, own, port = ServerTls(TlsOptions(), asks_clients=True), Certificate("server"), free_port()
    url = f"https://127.0.0.1:{port}/"
    tls.trust(old.pem.decode())
    tls.present(own.pem, own.key)
    async with listening(echo(), "127.0.0.1", port, "test", tls):
        assert (await ask(url, ssl=first))["names"] == ["first"]
        tls.trust(new.pem.decode())
        assert (await ask(url, ssl=second))["names"] == ["second"]
        with pytest.raises(aiohttp.ClientError):
            await ask(url, ssl=first)
