"""A `Sim` whose every stored version is kept for the recorder, a real PostgreSQL, and `kwota server` as a process."""

import contextlib
import os
import secrets
import shutil
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import psycopg
from msgspec.structs import replace

from kwota.api.workload import Workload
from kwota.history.questions import EVERY_NAMESPACE, JobsQuestion, UsageQuestion, as_time
from kwota.history.rules.lives import UserRule
from kwota.history.rules.setups import SETUP_KINDS
from kwota.history.store.listing import list_jobs
from kwota.history.store.recording import Batch, HistoryRecorder, ObjectChange
from kwota.history.store.schema import cursors
from kwota.history.store.usage import usage_of
from kwota.kube.tls import load_certificate
from kwota.local.programs import install_packages
from tests.support.control_plane import Daemon, conda_programs, free_port
from tests.support.sim import START, Sim

T0 = int(START.timestamp())
HOUR = 3600
ANSWERS = "/apis/server.kwota/v1/answers"
KINDS = [kind.kind for kind in (*SETUP_KINDS, Workload)]


class LoggedSim(Sim):
    """`log` is what a watch of everything would have brought. A change's resource version is its place in it."""

    def __init__(self, **config):
        self.log = []
        super().__init__(**config)
        self.driver.watch(lambda before, after, _: self._note(after or before, deleted=after is None))

    @property
    def second(self):
        return int(self.now.timestamp())

    def apply(self, *objs):
        for obj in objs:
            if isinstance(obj, SETUP_KINDS):
                self._note(obj)
        return super().apply(*objs)

    def delete(self, kind, key):
        if kind != Workload.kind:
            self._note(self.store[kind, key], deleted=True)
        return super().delete(kind, key)

    def _note(self, obj, deleted=False):
        meta = replace(obj.metadata, resource_version=str(len(self.log) + 2))
        self.log.append(ObjectChange(replace(obj, metadata=meta), self.second, deleted))


class Replica:
    """Does for a LoggedSim what a server does for a cluster."""

    def __init__(self, sim, database, users=None):
        self.sim, self.database, self.recorder = sim, database, HistoryRecorder(database)
        self.users = users or UserRule(guarded_since=START)

    def begin(self):
        for kind in KINDS:
            assert self.recorder.record(Batch(kind, 0, 1, T0, listing=True))
        return self

    def follow(self, *, after=None, replayed=False):
        """As if it had been watching all along, unless what it brings is `replayed`."""
        for kind in KINDS:
            position = self.recorder.position(kind) if after is None else after
            changes = [each for each in self.sim.log[position - 1 :] if each.obj.kind == kind]
            if replayed:
                changes = [each._replace(seen=self.sim.second, replayed=True) for each in changes]
            else:
                self._confirm(kind)
            batch = Batch(kind, position, len(self.sim.log) + 1, self.sim.second, changes, users=self.users)
            assert self.recorder.record(batch)
        return self

    def relist(self):
        for kind in KINDS:
            last = {each.obj.key: each for each in self.sim.log if each.obj.kind == kind}
            changes = [each._replace(seen=self.sim.second) for each in last.values() if not each.deleted]
            after, position = self.recorder.position(kind), len(self.sim.log) + 1
            assert self.recorder.record(Batch(kind, after, position, self.sim.second, changes, True, self.users))
        return self

    def _confirm(self, kind):
        """In place of the confirmations of every few seconds."""
        with self.database.writing() as connection:
            connection.execute(cursors.update().where(cursors.c.kind == kind).values(seen=self.sim.second))

    def jobs(self, readable=EVERY_NAMESPACE, **question):
        answer = list_jobs(self.database, readable, JobsQuestion(**question), self.sim.second)
        return {job.name: job for job in answer.jobs}

    def usage(self, by="queue", since=T0, until=None, readable=EVERY_NAMESPACE, prices=None, **more):
        question = UsageQuestion(by=by, since=as_time(since), until=until and as_time(until), **more)
        return usage_of(self.database, readable, question, self.sim.second, prices)

    def hours(self, field="used_hours", *args, **question):
        """Of CPU, by group."""
        groups = self.usage(*args, **question).groups
        return {g.name: getattr(use, field) for g in groups for use in g.resources if use.resource == "cpu"}


@contextlib.contextmanager
def postgresql():
    """A server on loopback. It yields a function that gives the URL of a new, empty database."""
    spec, port, account = "postgresql 17.*", free_port(), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if os.getuid() == 0:  # it must run under an ordinary account, which cannot read root's cache
            account, programs = {"user": "nobody", "extra_groups": []}, folder / "programs/bin"
            install_packages([spec], programs.parent)
            shutil.chown(folder, "nobody")
        else:
            programs = conda_programs("postgresql-17", spec)
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, **account}
        init = ["-D", "data", "-U", "kwota", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"]
        subprocess.run([programs / "initdb", *init], check=True, **options)
        flags = f"-p {port} -h 127.0.0.1 -k '' -c fsync=off"
        subprocess.run([programs / "pg_ctl", "start", "-D", "data", "-l", "log", "-o", flags], check=True, **options)
        address = f"postgresql://kwota@127.0.0.1:{port}"

        def new_database():
            with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {(database := f'test_{secrets.token_hex(4)}')}")
            return f"{address}/{database}"

        try:
            yield new_database
        finally:
            subprocess.run([programs / "pg_ctl", "stop", "-D", "data", "-m", "immediate"], check=True, **options)


def shown_by(pair=None):
    """TLS settings for a client of the server, whose certificate nobody has signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if pair:
        load_certificate(context, pair.certificate, pair.key)
    return context


class Server(Daemon):
    """With `answers`, it also serves its API, at `url`."""

    def __init__(self, plane, place, *flags, kubeconfig=None, answers=False):
        self.port, api_port, self._token = free_port(), free_port(), plane.token
        self.url = f"https://127.0.0.1:{api_port}{ANSWERS}"
        where = ["--kubeconfig", kubeconfig or plane.kubeconfig, "--database", place]
        addresses = [f"--health-address=127.0.0.1:{self.port}", *[f"--address=127.0.0.1:{api_port}"] * answers]
        argv = [sys.executable, "-m", "kwota", "server", *where, *addresses, *flags]
        super().__init__(argv, plane.folder / f"server-{self.port}.log")

    def get(self, path, token=None):
        """A probe, or else an answer, by default for the administrator."""
        url = f"http://127.0.0.1:{self.port}" if path in ("/healthz", "/readyz") else self.url
        request = urllib.request.Request(url + path, headers={"Authorization": f"Bearer {token or self._token}"})
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=shown_by())
        with urllib.request.build_opener(*handlers).open(request, timeout=30) as answer:
            return answer.read()

    def ready(self):
        self.wait_for(lambda: self.get("/readyz"))
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
