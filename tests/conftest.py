"""Fixtures for tests on a real control plane. Tests share one, so give cluster-wide objects unique names."""

import os
import secrets
import signal

import pytest

from kwota.kube.client import Client
from kwota.kube.resources import NAMESPACES
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller
from tests.support.kubelet import kubelet_thread
from tests.support.proxy import Proxy

collect_ignore = ["system"]  # unless it is named, as `make system` does


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane, kubelet_thread(plane.kubeconfig):
        yield plane


@pytest.fixture
async def client(control_plane):
    async with Client.connect(control_plane.kubeconfig) as client:
        yield client


@pytest.fixture
async def proxy(control_plane):
    async with Proxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
async def namespace(client):
    """A new namespace. Its name also serves as a unique name for cluster-wide objects."""
    name = f"test-{secrets.token_hex(4)}"
    await client.create(NAMESPACES.path(), {"metadata": {"name": name}})
    return name


@pytest.fixture(scope="session")
def run_controller(control_plane):
    """`run_controller(config)` makes the session's one controller run with that Configuration, and returns it.

    It restarts only if the Configuration differs or the process is gone. `run_controller(None)` stops it.
    """
    current, current_config = None, None

    def run(config):
        nonlocal current, current_config
        if current and (config != current_config or current.process.poll() is not None):
            current.stop()
            current = None
        if not current and config is not None:
            current, current_config = Controller(control_plane, config), config
            current.ready()
        return current

    yield run
    run(None)


@pytest.fixture
def controller(run_controller):
    """`kwota controller --install` with the default Configuration."""
    return run_controller({})


def pytest_collection_modifyitems(items):
    for item in items:
        if not {"control_plane", "page"}.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_configure():
    """A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["XDG_STATE_HOME"] = os.devnull  # so that no command finds the developer's own `kwota up`
    os.environ["XDG_DATA_HOME"] = os.devnull  # or history
