"""`kwota server --register` on a cluster that has only Kueue's kinds, and the commands while it comes and goes."""

import asyncio
import json
import signal

import pytest

from kwota.api.crds import crds
from kwota.install.roles import people_roles, server_roles
from kwota.kube.objects import API_SERVICES, read
from tests.cli.running import kwota
from tests.controller.objects import Team, holds
from tests.support.controller import eventually
from tests.support.history import Server
from tests.support.installed import AggregatingPlane
from tests.support.tenants import apply

CONFIGURATION = "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration}"
API_SERVICE = "v1.server.kwota"


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with AggregatingPlane(tmp_path_factory.mktemp("outside")) as plane:
        kueues = [crd for crd in crds({}) if "kueue" in crd["spec"]["group"]]
        for crd in kueues:
            crd["spec"].pop("conversion", None)
        apply(plane, *kueues, *people_roles())
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield plane


@pytest.fixture
async def team(control_plane, client, namespace):
    """Its one Workload can never fit. `ask` runs a command as one of its members."""
    team = Team(client, namespace)
    await team.flavor()
    await team.queue(4)
    await team.workload("large", 5)
    control_plane.kubectl("-n", namespace, "create", "serviceaccount", "ann")
    role = "--clusterrole=kwota-view-queues", f"--serviceaccount={namespace}:ann"
    control_plane.kubectl("-n", namespace, "create", "rolebinding", "ann", *role)
    team.token = control_plane.token_of(namespace, "ann")
    kubeconfig = control_plane.write_kubeconfig(namespace, user={"token": team.token}, namespace=namespace)
    team.ask = lambda *args, **options: kwota(*args, "--kubeconfig", kubeconfig, **options)
    return team


async def test_the_commands_before_while_and_after_it_runs(control_plane, client, team, tmp_path, monkeypatch):
    def explained():
        answer = json.loads(team.ask("explain", "large", "-o", "json")[1])
        return answer["cause"]["code"], answer["notes"]

    async def is_available():
        return holds(await read(client, API_SERVICES, API_SERVICE) or {}, "Available")

    (code, notes), top = alone = explained(), team.ask("top")
    assert (code, top[0], "kwota server" in str(alone)) == ("Hidden", 1, False)
    assert "has no kwota server" in team.ask("history")[1]
    with Server(control_plane, tmp_path / "kwota/history.db", "--register", answers=True) as server:
        await eventually(is_available)
        (told, (note,)) = await eventually(lambda: explained()[0] != code and explained())
        assert (told, "has not been given the controller's Configuration" in note) == ("ExceedsQuota", True)
        assert team.ask("top")[1].splitlines()[1].startswith(team.name)
        await eventually(lambda: "large" in team.ask("history")[1])

        monkeypatch.setattr("kwota.cli.server_client._PATIENCE_SECONDS", 0.5)
        for trouble in (signal.SIGSTOP, signal.SIGKILL):
            server.process.send_signal(trouble)
            fallen_back, (*usual, added) = explained()
            assert (fallen_back, usual, added.startswith("kwota server gave no answer")) == (code, notes, True)
            status, output = team.ask("top")
            assert (status, output.partition("\n")[2]) == top
        assert "kwota server gave no answer" in team.ask("usage", env={"XDG_DATA_HOME": str(tmp_path)})[1]
        monkeypatch.undo()

        (config := tmp_path / "config.yaml").write_text(CONFIGURATION)
        server.argv.append(f"--config={config}")
        server.start()
        await eventually(lambda: explained() == ("ExceedsQuota", []), 60)
        assert server.stop(signal.SIGTERM) == 0
    left = control_plane.kubectl("get", "apiservices,services,clusterroles,clusterrolebindings", "-A", "-o", "name")
    assert ("kwota-server" in left.stdout, API_SERVICE in left.stdout) == (False, False)
    assert await eventually(lambda: (explained(), team.ask("top")) == alone)

    # Now the file in the home folder counts, for whoever can tell that it is this cluster's.
    home = {"XDG_DATA_HOME": str(tmp_path)}
    assert "large" in kwota("history", "--kubeconfig", control_plane.kubeconfig, env=home)[1]
    assert "may be another cluster's" in team.ask("history", env=home)[1]


async def test_a_missing_right_stops_answers_and_not_recording(control_plane, client, team, tmp_path):
    role, binding = server_roles(team.name)
    nodes = next(rule for rule in role["rules"] if "nodes" in rule["resources"])
    nodes["resources"].remove("limitranges")
    apply(control_plane, role, binding)
    control_plane.kubectl("-n", team.name, "create", "serviceaccount", "kwota-server")
    account = control_plane.write_kubeconfig(
        "server", user={"token": control_plane.token_of(team.name, "kwota-server")}
    )
    with Server(control_plane, tmp_path / "history.db", kubeconfig=account, answers=True) as server:
        await asyncio.to_thread(server.ready)
        with pytest.raises(OSError, match="503"):
            server.get("/top", token=team.token)
        await team.workload("later", 1)
        await eventually(lambda: b"later" in server.get("/history", token=team.token))
        assert 'cannot list resource \\"limitranges' in server.output()
        nodes["resources"].append("limitranges")
        control_plane.kubectl("replace", "-f", "-", stdin=json.dumps(role))
        await asyncio.to_thread(server.wait_for, lambda: server.get("/top", token=team.token), 30)
        assert team.name in server.get("/top", token=team.token).decode()
    assert await read(client, API_SERVICES, API_SERVICE) is None
