"""`kwota controller` as a process, and waiting for what it does."""

import asyncio
import inspect
import shlex
import sys
import time
import urllib.request

import yaml

from kwota.kube.errors import ApiError
from tests.support.control_plane import Daemon, free_port


class Controller(Daemon):
    """`config` holds top-level fields of the Configuration. Stop it, or use it as a context manager.

    `command`, with {kubeconfig} and {config}, runs another controller in its place.
    """

    def __init__(self, plane, config=None, *, kubeconfig=None, args=("--install",), command=None):
        self._plane, self.health_port, self.metrics_port = plane, free_port(), free_port()
        self.config = {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": f"127.0.0.1:{self.health_port}"},
            "webhook": {"host": "127.0.0.1", "port": free_port()},
            "visibilityServer": {"bindAddress": "127.0.0.1", "bindPort": free_port()},
            "leaderElection": {"leaderElect": False},
        } | (config or {})
        self.config["metrics"] = {"bindAddress": f"127.0.0.1:{self.metrics_port}"} | self.config.get("metrics", {})
        file = plane.folder / f"controller-{self.health_port}.yaml"
        file.write_text(yaml.safe_dump(self.config))
        kubeconfig = kubeconfig or plane.kubeconfig
        argv = [sys.executable, "-c", "from kwota.cli.main import main; main()", "controller", *args]
        argv += ["--kubeconfig", kubeconfig, "--config", file]
        other = command and shlex.split(command.format(kubeconfig=kubeconfig, config=file))
        super().__init__(other or argv, file.with_suffix(".log"))

    def ready(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.wait_for(lambda: opener.open(f"http://127.0.0.1:{self.health_port}/readyz", timeout=5).read() is not None)
        self.wait_for(self._plane.calls_webhooks)
        return self

    def __enter__(self):
        try:
            return self.ready()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()


async def eventually(probe, seconds=30):
    """The first true result of `probe`, sync or async. Until then it may also fail an assertion or a lookup."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = probe()
            result = await result if inspect.isawaitable(result) else result
            assert result, f"still {result!r} after {seconds} s"
            return result
        except (AssertionError, LookupError, ApiError):
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)
