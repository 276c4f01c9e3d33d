"""Carries the job life cycle out on a cluster."""

from kwota.controller.jobs.runner import JobRunner
from kwota.controller.runtime import Runtime


def attach(runtime: Runtime) -> None:
    runtime.on_lead.append(JobRunner(runtime).lead)
