"""Answers provisioning checks on a cluster: keeps them active, and makes and deletes their requests."""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
import structlog

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.provisioning import PodTemplateObject, ProvisioningRequest, ProvisioningRequestConfig
from kwota.api.queues import AdmissionCheck, ResourceFlavor
from kwota.api.reports import CheckAnswered, Report
from kwota.api.workload import Workload
from kwota.checks.provisioning.activity import provisions, with_activity
from kwota.checks.provisioning.facts import ProvisioningFacts, owning_workload
from kwota.checks.provisioning.requests import is_leftover, reference_to
from kwota.checks.provisioning.steps import Create, Delete, HandOver, NextSteps, Write, refusal_message
from kwota.kube.errors import ApiError, Conflict, NotFound, is_refusal
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.patches import difference, if_unchanged
from kwota.kube.reconciler import Plan, Reconciler
from kwota.kube.resources import ADMISSION_CHECKS, RESOURCE_FLAVORS, WORKLOADS, Resource
from kwota.kube.writer import Priority

T = TypeVar("T", bound=Object)

log = structlog.get_logger()


class ProvisioningRunner:
    """It watches nothing of its own until the cluster has a provisioning check."""

    def __init__(
        self, config: Configuration, manager: Manager, workloads: Informer[Workload], report: Callable[[Report], None]
    ) -> None:
        self._manager, self._workloads, self._report = manager, workloads, report
        self._checks = manager.informers.of(ADMISSION_CHECKS, AdmissionCheck)
        self._flavors = manager.informers.of(RESOURCE_FLAVORS, ResourceFlavor)
        self._configs = self._informer(ProvisioningRequestConfig)
        self._requests = self._informer(ProvisioningRequest, optional=True)
        self._templates = self._informer(PodTemplateObject, labels=f"{keys.MANAGED}=true")
        self._facts = ProvisioningFacts(
            config.enabled("CleanupProvisioningRequestsOnEviction"),
            self._checks.objects,
            self._configs.objects,
            self._flavors.objects,
            self._requests.objects,
            self._templates.objects,
        )
        self._checked: set[str] = set()  # the Workloads that hold quota and have any check
        self._refusals: dict[str, dict[str, str]] = {}  # by Workload, then by check
        self._unstored: dict[str, list[CheckAnswered]] = {}  # the answers that have had their Events
        self._by_workload = Reconciler("provisioning", manager.writer, self._write, self._plan)
        self._by_check = Reconciler("provisioning checks", manager.writer, self._write_activity)

    def _informer(self, kind: type[T], **options: Any) -> Informer[T]:
        return Informer(self._manager.client, Resource.of(kind), kind, **options)

    async def lead(self) -> None:
        await self._until_needed()
        informers: list[Informer[Any]] = [self._configs, self._requests, self._templates]
        for informer in informers:
            self._manager.tasks.create_task(informer.run())
        for informer in informers:
            await informer.synced.wait()
        # Nothing is planned before the facts know of every request, or one that exists would seem to be missing.
        await self._requests.replay_and_subscribe(self._facts.note_change)
        await self._templates.replay_and_subscribe(self._facts.note_change)
        self._requests.subscribe_to_served(self._settings_changed)
        settings: list[Informer[Any]] = [self._checks, self._configs, self._flavors]
        for informer in settings:
            informer.subscribe(self._settings_changed)
        self._settings_changed()
        self._requests.subscribe(self._owned_changed)
        self._templates.subscribe(self._owned_changed)
        await self._workloads.replay_and_subscribe(self._workload_changed)

    async def _until_needed(self) -> None:
        needed = asyncio.Event()

        def note(before: AdmissionCheck | None, after: AdmissionCheck | None) -> None:
            if after and provisions(after):
                needed.set()

        await self._checks.replay_and_subscribe(note)
        await needed.wait()

    def _owned_changed(self, before: Object | None, after: Object | None) -> None:
        for obj in filter(None, (before, after)):
            if key := owning_workload(obj):
                self._by_workload.mark(key)

    def _settings_changed(self, *_: object) -> None:
        self._facts.has_crd = self._requests.is_served
        for name in filter(self._facts.is_ours, self._checks.objects):
            self._by_check.mark(name)
        for key in self._checked:
            self._by_workload.mark(key)

    def _workload_changed(self, before: Workload | None, after: Workload | None) -> None:
        workload = after or before
        assert workload
        key, was_checked = workload.key, workload.key in self._checked
        if after and after.status.admission and after.status.admission_checks:
            self._checked.add(key)
        else:
            self._checked.discard(key)
        if was_checked or self._facts.concerns(workload):  # a last look forgets its refusals
            self._by_workload.mark(key)

    async def _write_activity(self, name: str) -> None:
        if not self._facts.is_ours(name):
            return
        stored, now = self._checks.objects[name], datetime.now(UTC).replace(microsecond=0)
        check = with_activity(stored, self._configs.objects, self._facts.has_crd, now)
        if check is not stored:
            patch = if_unchanged(stored, status=difference(stored.status, check.status))
            self._checks.offer(await self._manager.client.merge(ADMISSION_CHECKS.at(name, "status"), patch))

    def _plan(self, key: str) -> Plan | None:
        return Plan(Priority.NORMAL) if self._answer(key) else None

    def _answer(self, key: str) -> list[Write]:
        """Returns what is left to write. The garbage collector sees to what a deleted Workload owned."""
        workload, told = self._workloads.objects.get(key), self._unstored.pop(key, [])
        steps = NextSteps(workload, self._facts, self._refusals.get(key, {})) if workload else None
        if not (steps and steps.writes):
            self._refusals.pop(key, None)
        if not (workload and steps):
            return []
        for report in steps.answers:
            self._report(report)
            if report.answer.state != report.seen_state and report not in told:
                self._tell(workload, "AdmissionCheckUpdated", _update_note(report), related=report.check)
        if steps.answers:
            self._unstored[key] = steps.answers
        return steps.writes

    async def _write(self, key: str) -> None:
        workload, client = self._workloads.objects.get(key), self._manager.client
        for write in self._answer(key):
            assert workload
            match write:
                case Create():
                    await self._create(workload, write)
                case HandOver(template, request):
                    patch = if_unchanged(template, metadata={"ownerReferences": [reference_to(request)]})
                    self._templates.offer(await client.merge(self._templates.resource.at(template.key), patch))
                case Delete(obj):
                    informer = self._informer_of(type(obj))
                    with contextlib.suppress(NotFound, Conflict):  # gone, or another object has its name
                        await client.delete(informer.resource.at(obj.key), uid=obj.metadata.uid)
                    await informer.refresh(obj.key)

    async def _create(self, workload: Workload, write: Create) -> None:
        informer, client = self._informer_of(write.kind), self._manager.client
        namespace, name = workload.metadata.namespace, write.manifest["metadata"]["name"]
        try:
            informer.offer(await client.create(informer.resource.path(namespace), write.manifest))
        except Conflict as error:
            found = await client.request("GET", informer.resource.path(namespace, name))
            if is_leftover(msgspec.json.decode(found, type=Object).metadata, workload, write.request):
                informer.offer(found)  # only our cache was behind
            else:
                self._note_refusal(workload, write, error)
            raise
        except ApiError as error:
            if is_refusal(error):
                self._note_refusal(workload, write, error)
            raise
        if write.kind is ProvisioningRequest:
            self._refusals.get(workload.key, {}).pop(write.check, None)
            log.info("provisioning request created", workload=workload.key, request=name)
            self._tell(workload, "ProvisioningRequestCreated", f'Created ProvisioningRequest: "{name}"', related=name)

    def _note_refusal(self, workload: Workload, write: Create, error: ApiError) -> None:
        refusals = self._refusals.setdefault(workload.key, {})
        message = refusal_message(write.kind, write.manifest["metadata"]["name"], error)
        if refusals.get(write.check) != message:
            refusals[write.check] = message
            self._tell(workload, "FailedCreate", message, warning=True)
            self._answer(workload.key)

    def _informer_of(self, kind: type[Object]) -> Informer[Any]:
        return self._requests if kind is ProvisioningRequest else self._templates

    def _tell(self, workload: Workload, reason: str, note: str, *, warning: bool = False, related: str = "") -> None:
        uid = workload.metadata.uid
        self._manager.recorder.record(WORKLOADS, workload.key, uid, reason, note, warning=warning, related=related)


def _update_note(report: CheckAnswered) -> str:
    answer = report.answer
    note = f"Admission check {report.check} updated state from {report.seen_state} to {answer.state}"
    return f"{note} with message: {answer.message}" if answer.message else note
