"""`kwota up` in a state folder of its own, used through the command line alone."""

import contextlib
import json
import os
import subprocess
import time

import psutil
import yaml

from tests.support.control_plane import programs
from tests.support.offline import KWOTA


def until(probe, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.1)
    return result


class LocalQueueHome:
    """Its GPUs are stand-ins that no other test has. Leaving its `with` block deletes it."""

    def __init__(self, folder, gpus=2, kwota=KWOTA):
        self.folder, self._kwota = folder, kwota
        self.state = folder / "home/.local/state/kwota"
        self.gpus = [f"{folder.name}-{os.getpid()}-{number}" for number in range(gpus)]
        (folder / "home").mkdir()
        elsewhere = ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "XDG_STATE_HOME", "XDG_DATA_HOME")
        self.env = {name: value for name, value in os.environ.items() if name not in elsewhere} | {
            "HOME": str(folder / "home"),
            "KUBEBUILDER_ASSETS": str(programs()),
            "CUDA_VISIBLE_DEVICES": ",".join(self.gpus),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run("down", "--delete")

    def popen(self, *args, env=None):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*self._kwota, *map(str, args)], env=self.env | (env or {}), cwd=self.folder, **pipes)

    def run(self, *args, status=0, env=None):
        with self.popen(*args, env=env) as process:
            out, err = process.communicate(timeout=600)
        assert (process.returncode, "Traceback" in err) == (status, False), out + err
        return subprocess.CompletedProcess(args, status, out, err)

    def submit(self, name, script, *flags, **options):
        return self.run("submit", "--name", name, *flags, "--", "sh", "-c", script, **options)

    def as_a_cluster(self):
        """A kubeconfig for the same API server, by which commands do not know it for this machine's."""
        config = yaml.safe_load((self.state / "kubeconfig").read_text())
        del config["clusters"][0]["cluster"]["tls-server-name"]
        (file := self.folder / "cluster.kubeconfig").write_text(yaml.safe_dump(config))
        return file

    def kubectl(self, *args, stdin=None):
        argv = [programs() / "kubectl", "--kubeconfig", self.state / "kubeconfig", *args]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, env=self.env, timeout=120)
        assert not done.returncode, done.stderr
        return done.stdout

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "-o", "json"))

    def lines(self, name):
        file = self.folder / name
        return file.read_text().splitlines() if file.exists() else []

    def processes(self, *words):
        """Those of this queue that have one of the words in an argument. With none, all."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                argv = process.cmdline()
                if process.cwd() == str(self.state) and (not words or any(w in arg for w in words for arg in argv)):
                    found.append(process)
        return found

    def kill(self, *words):
        for process in self.processes(*words):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
