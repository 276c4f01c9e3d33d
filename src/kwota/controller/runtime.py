"""What the controller shares with the parts that plug into it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from kwota.api.config import Configuration
from kwota.api.reports import Report
from kwota.api.workload import Workload
from kwota.engine.core import Engine
from kwota.jobs.framework.actions import Target, Write
from kwota.kube.client import Client
from kwota.kube.events import Recorder
from kwota.kube.informer import Informer, Informers
from kwota.kube.writer import Writer


@dataclass
class Runtime:
    """A part asks for its informers at once, on a standby too, and begins to act in an `on_lead` callback.

    Those are called once, when this replica leads, every cache is fresh and the engine has taken its first step.
    A replica that loses the lead exits.
    """

    config: Configuration
    client: Client
    """Its writes fail unless this replica leads."""
    informers: Informers
    writer: Writer
    recorder: Recorder
    tasks: asyncio.TaskGroup
    workloads: Informer[Workload]
    """Stored Workloads, our own status writes included. If a report is lost, listeners are reminded of its Workload."""
    engine: Engine
    """To read from. It is empty on a standby."""
    report: Callable[[Report], None]
    on_lead: list[Callable[[], None]] = field(default_factory=list)
    on_step: list[Callable[[float, int], None]] = field(default_factory=list)
    """Called after each step of the engine with the seconds it took and how many Workloads it gave quota."""
    on_steered: list[Callable[[Workload], None]] = field(default_factory=list)
    """Called for each pod whose topology gate has been removed."""
    on_job_write: list[Callable[[Write, Target | None], None]] = field(default_factory=list)
    """Called after each write of a job's life cycle. A new Workload comes with its job."""
    leading: bool = False
