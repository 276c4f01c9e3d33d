import asyncio
import json
import sys
import time
from base64 import b64encode

import pytest
import yaml
from yarl import URL

from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.credentials import Credentials, load_credentials
from kwota.kube.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable, UnknownFate
from kwota.kube.kubeconfig import service_account
from kwota.kube.resources import NAMESPACES, Resource
from tests.support.control_plane import free_port
from tests.support.proxy import delay, drop_answer, refuse

MAPS = Resource("v1", "ConfigMap", "configmaps")
A = {"metadata": {"name": "a"}}
DEFAULT = NAMESPACES.at("default")


@pytest.fixture
async def proxied(proxy):
    async with Client.connect(proxy.kubeconfig) as client:
        yield client


async def test_refusals_have_types_and_the_servers_message(client, namespace):
    await client.create(MAPS.path(namespace), A)
    with pytest.raises(Conflict, match="already exists"):
        await client.create(MAPS.path(namespace), A)
    with pytest.raises(Conflict, match="modified"):
        await client.merge(MAPS.path(namespace, "a"), {"metadata": {"resourceVersion": "1"}, "data": {"a": "b"}})
    with pytest.raises(NotFound):
        await client.get(MAPS.path(namespace, "a?x"), dict)
    with pytest.raises(Invalid, match=r"metadata\.name"):
        await client.create(MAPS.path(namespace), {"metadata": {"name": "A!"}})


async def test_lists_are_paged(client, namespace):
    for name in "abcde":
        await client.create(MAPS.path(namespace), {"metadata": {"name": name}})
    assert [len(page.items) async for page in client.pages(MAPS.path(namespace), limit=2)] == [2, 2, 1]


async def test_429_is_asked_again_after_its_retry_after(proxy, proxied, namespace):
    proxy.once(lambda seen: True, refuse(429, Retry_After="1"))
    began = time.monotonic()
    await proxied.create(MAPS.path(namespace), A)
    assert time.monotonic() - began >= 0.99
    assert len(proxy.seen) == 2


@pytest.mark.parametrize("fault", [drop_answer, refuse(500), refuse(504), delay(asyncio.Event().wait)])
async def test_a_write_without_a_clear_answer_has_an_unknown_fate(proxy, namespace, fault):
    proxy.once(lambda seen: True, fault)
    async with Client(load_credentials(proxy.kubeconfig), timeout=2) as impatient:
        with pytest.raises(UnknownFate):
            await impatient.create(MAPS.path(namespace), A)
    assert len(proxy.seen) == 1


async def test_a_write_that_never_left_is_known_to_have_failed(control_plane):
    nobody = control_plane.write_kubeconfig("nobody", cluster={"server": f"https://127.0.0.1:{free_port()}"})
    async with Client.connect(nobody) as client:
        with pytest.raises(Unavailable, match="no answer from"):
            await client.create(MAPS.path("default"), A)


async def test_past_its_lease_a_client_reads_and_does_not_write(proxy, proxied, namespace):
    fenced = proxied.fenced(lambda: 0)
    with pytest.raises(Unavailable, match="does not lead"):
        await fenced.create(MAPS.path(namespace), A)
    assert await fenced.list(MAPS.path(namespace), dict) == []
    assert [seen.method for seen in proxy.seen] == ["GET"]


async def test_a_lease_that_ends_while_connecting_stops_the_write(proxy, proxied, namespace):
    left = iter([5])
    with pytest.raises((Unavailable, UnknownFate)):
        await proxied.fenced(lambda: next(left, 0)).create(MAPS.path(namespace), A)
    assert await proxied.list(MAPS.path(namespace), dict) == []


async def test_a_rotated_token_is_read_again(control_plane, tmp_path):
    (token := tmp_path / "token").write_text("expired\n")
    async with Client.connect(control_plane.write_kubeconfig("rotating", user={"tokenFile": str(token)})) as client:
        with pytest.raises(Forbidden):
            await client.get(DEFAULT, dict)
        token.write_text(control_plane.token + "\n")
        assert (await client.get(DEFAULT, dict))["kind"] == "Namespace"


@pytest.mark.parametrize(("expiry", "runs"), [("2000-01-01T00:00:00Z", 2), ("2999-01-01T00:00:00Z", 1)])
async def test_an_exec_plugin_runs_again_when_its_token_expires(control_plane, tmp_path, expiry, runs):
    answer = json.dumps({"status": {"token": control_plane.token, "expirationTimestamp": expiry}})
    script = (
        "import os, sys; open(sys.argv[1], 'a').write(os.getenv('KUBERNETES_EXEC_INFO') + '\\n'); print(os.getenv('A'))"
    )
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", script, str(tmp_path / "calls")],
        "env": [{"name": "A", "value": answer}],
    }
    async with Client.connect(control_plane.write_kubeconfig("plugin", user={"exec": plugin})) as client:
        await client.get(DEFAULT, dict)
        await client.get(DEFAULT, dict)
    calls = [json.loads(line)["kind"] for line in (tmp_path / "calls").read_text().splitlines()]
    assert calls == ["ExecCredential"] * runs


async def test_kubeconfigs_merge_and_paths_start_at_their_own_file(control_plane, tmp_path, monkeypatch):
    (tmp_path / "users").mkdir()
    (tmp_path / "users/token").write_text(control_plane.token)
    mine = {
        "contexts": [{"name": "mine", "context": {"cluster": "local", "user": "me", "namespace": "team"}}],
        "users": [{"name": "me", "user": {"tokenFile": "token"}}],
    }
    (tmp_path / "users/config").write_text(yaml.safe_dump(mine))
    monkeypatch.setenv("KUBECONFIG", f"{control_plane.kubeconfig}:{tmp_path}/absent:{tmp_path}/users/config")
    async with Client.connect(context="mine") as client:
        assert (await client.get(DEFAULT, dict))["kind"] == "Namespace"
        assert client.credentials.namespace == "team"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "No current context"),
        ("current-context: gone", "'gone' not found"),
        ("users:\n- user: {token: hush: x}", "line 2 is not valid YAML"),
        ("- a list", "Expected `object`"),
        ("current-context: c\ncontexts: [{name: c, context: {cluster: far}}]", "Cluster 'far' not found"),
        ("current-context: lba\ncontexts: [{name: lab}]", "did you mean lab"),
        ("users: [{user: {token: hush}}]", "name: is required"),
        ('{\n\t"current-context": "tabbed"\n}', "Context 'tabbed' not found"),
    ],
)
def test_a_bad_kubeconfig_is_named_with_its_fault(tmp_path, text, cause):
    (file := tmp_path / "config").write_text(text)
    with pytest.raises(KwotaError, match=cause) as raised:
        load_credentials(file)
    assert str(file) in str(raised.value)
    assert "hush" not in str(raised.value)


async def test_certificates_may_stand_in_the_kubeconfig_itself(control_plane):
    inline = {
        "certificate-authority": None,
        "certificate-authority-data": b64encode(control_plane.ca.read_bytes()).decode(),
    }
    async with Client.connect(control_plane.write_kubeconfig("inline", cluster=inline)) as client:
        assert (await client.get(DEFAULT, dict))["kind"] == "Namespace"


async def test_an_unknown_server_is_trusted_only_on_request(control_plane):
    unknown = {"certificate-authority": None}
    async with Client.connect(control_plane.write_kubeconfig("unknown", cluster=unknown)) as client:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            await client.get(DEFAULT, dict)
    trusting = control_plane.write_kubeconfig("trusting", cluster=unknown | {"insecure-skip-tls-verify": True})
    async with Client.connect(trusting) as client:
        assert (await client.get(DEFAULT, dict))["kind"] == "Namespace"


async def test_a_pod_finds_the_cluster_by_its_service_account(control_plane, tmp_path, monkeypatch):
    for name, text in {
        "token": control_plane.token,
        "namespace": "team",
        "ca.crt": control_plane.ca.read_text(),
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", URL(control_plane.url).host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(control_plane.url).port))
    async with Client(Credentials(service_account(tmp_path))) as client:
        assert (await client.get(DEFAULT, dict))["kind"] == "Namespace"
        assert client.credentials.namespace == "team"


@pytest.mark.parametrize("inline", [False, True])
async def test_a_client_certificate_names_the_user(control_plane, inline):
    user = {}
    for field, pem in {
        "client-certificate": control_plane.holder.certificate,
        "client-key": control_plane.holder.key,
    }.items():
        (control_plane.folder / field).write_bytes(pem)
        user |= {f"{field}-data": b64encode(pem).decode()} if inline else {field: field}
    async with Client.connect(control_plane.write_kubeconfig("holder", user=user)) as client:
        with pytest.raises(Forbidden, match='User "holder"'):
            await client.get(DEFAULT, dict)
