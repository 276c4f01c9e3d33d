"""Brings the queue on this machine up, and says what to try next."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kwota.api.names import plain
from kwota.api.quantity import format_amounts
from kwota.api.queues import ClusterQueue, ResourceFlavor
from kwota.cli.everyday import filling
from kwota.cli.extras import require_extra
from kwota.cli.files import print_notes
from kwota.cli.kueuectl.session import Place, Session
from kwota.errors import KwotaError
from kwota.jobs.submission import DEFAULT_QUEUE
from kwota.kube.credentials import has_own_cluster
from kwota.kube.resources import LOCAL_QUEUES, RESOURCE_FLAVORS
from kwota.local import demo as story
from kwota.local import lifetime, machine
from kwota.local.contents import Contents, read_contents
from kwota.local.files import lock
from kwota.local.home import CONTEXT, Home, LocalSettings
from kwota.local.programs import KUBERNETES, control_plane_programs
from kwota.offline.run import gpus
from kwota.offline.setup import policy_notes
from kwota.offline.wording import counted, some_of

_QUEUES_LISTED = 10


def bring_up(files: Sequence[str], config: Path | None, *, demo: bool, foreground: bool) -> None:
    home = Home.of_user()
    with home.naming_errors(), contextlib.ExitStack() as on_leaving:
        daemon = _start_and_fill(home, files, config, demo, on_leaving if foreground else None)
        if foreground and daemon and daemon.wait():
            raise KwotaError(f"the queue has stopped; see {home.log_of('daemon')}")


def _start_and_fill(
    home: Home, files: Sequence[str], config: Path | None, demo: bool, foreground: contextlib.ExitStack | None
) -> subprocess.Popen[bytes] | None:
    """Returns the daemon, unless it was running before. In the `foreground` it ends with that stack."""
    home.create()
    with lock(home.command_lock):
        settings, was_up = home.settings(), home.is_up
        if was_up and foreground:
            raise KwotaError("the queue is up already; run `kwota down` first")
        if demo and settings.port and not settings.is_demo:
            raise KwotaError("the demo needs an empty queue; `kwota down --delete` deletes the one that you have")
        settings.is_demo |= demo
        if not was_up:
            settings.gpus = story.GPUS if settings.is_demo else _gpus_here(settings)
        elif not settings.is_demo and gpus.visible() not in (None, settings.gpus):
            print_notes([f"Other GPUs in {gpus.VARIABLE} count only after `kwota down`, which stops no job"])
        contents = read_contents(files, config, settings.configuration, settings.gpus)
        if was_up and contents.configuration != settings.configuration:
            raise KwotaError("a new Configuration needs a restart; run `kwota down` first, which stops no job")
        settings.configuration = contents.configuration
        print_notes(contents.notes)
        programs = control_plane_programs(_before_installing)
        daemon = None if was_up else lifetime.start(home, settings, programs)
        if daemon and foreground:
            foreground.enter_context(daemon)
            foreground.callback(daemon.terminate)
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, lambda *_: daemon.terminate())
        lifetime.wait_until_ready(home)
        queues, local_queues = Place(home.kubeconfig, None).run(lambda s: _fill(s, home, settings, contents, demo))
    print_notes([*_warnings(settings, queues), *policy_notes([*contents.policies, *queues])])
    print(*map(plain, _summary(settings, queues, was_up)), sep="\n")
    print(*_next_steps(home, settings, programs, local_queues), sep="\n", flush=True)
    return daemon


def _gpus_here(settings: LocalSettings) -> list[str]:
    """Those that were named hold until others are, so that a plain restart neither strands jobs nor takes more."""
    if gpus.VARIABLE not in os.environ:
        os.environ.update(settings.gpu_variables)
    if (named := gpus.visible()) is not None:
        variables = (gpus.VARIABLE, gpus.ORDER_VARIABLE)
        settings.gpu_variables = {name: os.environ[name] for name in variables if name in os.environ}
        return named
    os.environ[gpus.ORDER_VARIABLE] = "PCI_BUS_ID"  # as the driver counts; pods inherit it
    return gpus.installed()


def _before_installing() -> None:
    require_extra("local", "rattler", "`kwota up`")
    print(f"Installing Kubernetes {KUBERNETES} and etcd from conda-forge. This happens once.", file=sys.stderr)


async def _fill(
    session: Session, home: Home, settings: LocalSettings, contents: Contents, demo: bool
) -> tuple[list[ClusterQueue], list[str]]:
    """Returns the ClusterQueues, and the names of the namespace's LocalQueues."""
    brings_queues = settings.is_demo or any(obj["kind"] == ClusterQueue.kind for _, obj in contents.objects)
    names = [queue.key for queue in await filling.cluster_queues(session)]
    quota = format_amounts(machine.resources(settings.gpus))
    follows_the_machine = DEFAULT_QUEUE in names and settings.default_quota not in (None, quota)
    if any(
        obj["metadata"]["name"] == DEFAULT_QUEUE and obj["kind"] == ClusterQueue.kind for _, obj in contents.objects
    ):
        settings.default_quota = None  # it is the user's from now on
    elif follows_the_machine or not (names or brings_queues):
        await filling.add_default_queue(session, quota)
        settings.default_quota = quota
    home.remember(settings)
    if demo:
        await filling.add_demo(session)
    if present := await filling.add_contents(session, contents):
        print_notes([f"Jobs of these names exist already, and are left as they are: {some_of(present)}"])
    flavors = await session.client.list(RESOURCE_FLAVORS.path(), ResourceFlavor)
    print_notes(
        f"Pods of the flavor {name} will never start here, since another flavor gives one of its nodeLabels a different"
        " value. Remove that label to try it out"
        for name in machine.flavors_with_no_node(flavors)
    )
    return await filling.cluster_queues(session), [
        each["metadata"]["name"] for each in await session.list(LOCAL_QUEUES)
    ]


def _warnings(settings: LocalSettings, queues: Sequence[ClusterQueue]) -> Iterator[str]:
    for queue in queues:
        yield from (f"ClusterQueue {queue.key}: {each.message}" for each in queue.status.conditions if not each.holds)
    if settings.default_quota and len(queues) > 1 and any(queue.key == DEFAULT_QUEUE for queue in queues):
        yield f"The queue {DEFAULT_QUEUE} has the whole machine too; `kwota stop cq {DEFAULT_QUEUE}` closes it"
    if (promised := machine.total_quota(queues)[gpus.RESOURCE]) > len(settings.gpus):
        yield (
            f"The queues promise {counted(promised, 'GPU')}, and there are {len(settings.gpus)}, so pods may wait for "
            f"one. To try things out, name stand-ins in {gpus.VARIABLE} before `kwota up`"
        )


def _summary(settings: LocalSettings, queues: Sequence[ClusterQueue], was_up: bool) -> Iterator[str]:
    devices = f"GPUs {some_of(settings.gpus, 8)}" if settings.gpus else "no GPUs"
    yield f"The queue {'was up already' if was_up else 'is up'}, with {devices}."
    for queue in queues[:_QUEUES_LISTED]:
        amounts = format_amounts(+machine.total_quota([queue]))
        quota = ", ".join(f"{amount} {resource}" for resource, amount in amounts.items())
        yield f"  {queue.key}: {quota or 'no quota'}"
    if len(queues) > _QUEUES_LISTED:
        yield f"  and {len(queues) - _QUEUES_LISTED:,} more"


def _next_steps(home: Home, settings: LocalSettings, programs: Path, local_queues: Sequence[str]) -> Iterator[str]:
    if settings.is_demo:
        steps = ["top", "list workload", "explain vision-sweep", "logs vision-sweep", "dashboard", "down --delete"]
    else:
        queue = f" --queue {local_queues[0]}" if len(local_queues) > 1 and DEFAULT_QUEUE not in local_queues else ""
        need = " --gpus 1" if settings.gpus else ""
        steps = [f"submit --name hello{queue}{need} -- echo hello", "wait hello", "logs hello", "top", "down"]
    export = f"export KUBECONFIG={shlex.quote(str(home.kubeconfig))}"
    if has_own_cluster() and os.environ.get("KUBECONFIG") != str(home.kubeconfig):
        yield f"\nYour own kubeconfig is untouched, and still comes first. Give commands --context {CONTEXT}, or run:"
        yield f"  {export}"
    yield "\nTry:"
    yield from (f"  kwota {step}" for step in steps)
    yield f"\nFor kubectl, of which there is one in {programs}:\n  {export}"
