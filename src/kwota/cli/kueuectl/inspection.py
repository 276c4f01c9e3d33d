"""`kwota check`: what in some files, or in a cluster, Kwota would refuse or does not support, or is amiss."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kwota.api import keys
from kwota.api.admission import accept
from kwota.api.annotations import annotation_problems
from kwota.api.cluster import PriorityClass
from kwota.api.config import Configuration
from kwota.api.devices import ResourceClaimTemplate
from kwota.api.gates import HONOURED, gate_problems, parse_gates
from kwota.api.kinds import GROUP
from kwota.api.provisioning import ProvisioningRequest
from kwota.api.queue_policy import POLICY_GROUP
from kwota.api.unstructured import Doc, annotations_of, dig, true_condition
from kwota.builtin_fields import shape_problems
from kwota.checks.provisioning.activity import NO_CRD
from kwota.cli.kueuectl.cross_check import THE_CLUSTER, CrossCheck
from kwota.cli.kueuectl.session import Session
from kwota.config_file import CONFIG_GROUP, resolve
from kwota.documents import parse_documents
from kwota.errors import KwotaError
from kwota.install.deployments import CONFIG_FILE
from kwota.install.roles import CONTROLLER
from kwota.jobs import catalogue, webhooks
from kwota.jobs.catalogue import FRAMEWORKS
from kwota.jobs.kinds.trainjob import TRAIN_JOB
from kwota.jobs.support import configuration_warnings, unsupported, without_effect
from kwota.kube.discovery import is_served, served_kinds
from kwota.kube.errors import Forbidden, NotFound, Unavailable
from kwota.kube.resources import DEPLOYMENTS, NAMESPACES, Resource
from kwota.manifests import Manifest, read_manifests, sort_out
from kwota.offline.job_rules import job_problems

_CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
_KUEUES_CONFIG_FILE = "controller_manager_config.yaml"
_GATES_FLAG = "--feature-gates"
_EVERY_FRAMEWORK = catalogue.with_every_kind(Configuration())


@dataclass
class Inspection:
    """The findings of one call of `kwota check`."""

    config: Configuration = field(default_factory=Configuration)
    configured: bool = False
    objects: int = 0
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def files(self, paths: Sequence[str | Path], feature_gates: str) -> None:
        unreadable: list[str] = []
        written = read_manifests(paths, unreadable)
        self.problems += unreadable
        self._read_settings(written, feature_gates)
        manifests = sort_out(written, self.config, self.problems)
        self.objects += len(manifests)
        whole = CrossCheck("these files", [each for each in manifests if not _is_configuration(each.body)])
        # Runtimes come with Kubeflow Trainer, so files that hold none are not expected to.
        whole.unread_kinds |= {kind.kind for kind in TRAIN_JOB.runtime_kinds} - {each.kind for each in manifests}
        for manifest in whole.sound:
            self._judge(manifest, self._job_problems(manifest.body))
        accepted = {(each.kind, _key(each.body)) for each in whole.sound}
        for _, obj in written:
            if (obj["kind"], _key(obj)) not in accepted:
                whole.refuse(obj)
        self.problems += whole.problems(self.config, are_submitted=False)
        if not unreadable:  # any name may be in there
            self.warnings += whole.warnings(self.config, self.configured)

    async def cluster(self, session: Session, feature_gates: str) -> None:
        """The session's namespace is the controller's."""
        if not self.configured:
            found = await self._list(session, _CONFIG_MAPS) + await self._list(session, DEPLOYMENTS)
            if kwotas := [obj for obj in found if obj["metadata"]["name"] == CONTROLLER]:
                found = kwotas  # Kueue's stay after a take-over, for the way back
            self._read_settings([("cluster", obj) for obj in found], feature_gates)
        if not self.configured:
            self.warnings.append(f"cluster: no Configuration in {session.namespace}; use -n or --config to check yours")
        everywhere, whole = replace(session, namespace=""), CrossCheck(THE_CLUSTER)
        ours = await served_kinds(session.client, GROUP) | await served_kinds(session.client, POLICY_GROUP)
        for resource in ours.values():
            for obj in await self._list(everywhere, resource, whole=whole):
                self._judge_stored(*accept(obj, self.config), whole)
        for resource, labels in await self._job_collections(session):
            for job in await self._list(everywhere, resource, labels):
                self._judge_stored(job, annotation_problems(job["kind"], annotations_of(job)), whole)
        templates = [Resource.of(ResourceClaimTemplate)] if self.config.counts_devices else []
        has_train_jobs = any(each.kind == TRAIN_JOB.kind for each in whole.sound)
        runtimes = map(Resource.of, TRAIN_JOB.runtime_kinds if has_train_jobs else ())
        for resource in (NAMESPACES, Resource.of(PriorityClass), *templates, *runtimes):
            with suppress(NotFound):  # claim templates, before Kubernetes 1.34
                whole.sound += map(_stored, await self._list(everywhere, resource, whole=whole, needed=False))
        self.problems += whole.problems(self.config, are_submitted=True)
        self.warnings += whole.warnings(self.config, self.configured)
        self.warnings += await _unanswerable_checks(session, whole.sound)

    async def _job_collections(self, session: Session) -> list[tuple[Resource, str]]:
        names = {framework.group for framework in FRAMEWORKS.values()}
        groups = {name: await served_kinds(session.client, name) for name in names}
        unlabelled = self.config.integrations.frameworks if self.config.manage_jobs_without_queue_name else ()
        return [
            (resource, "" if name in unlabelled else keys.QUEUE)
            for name, framework in FRAMEWORKS.items()
            if (resource := groups[framework.group].get(framework.kind))
        ]

    async def _list(
        self,
        session: Session,
        resource: Resource,
        labels: str = "",
        whole: CrossCheck | None = None,
        needed: bool = True,
    ) -> list[Doc]:
        try:
            return await session.list(resource, labels)
        except (Forbidden, Unavailable) as error:
            if error.status in (0, 401):
                raise
            (self.problems if needed else self.warnings).append(f"cluster: {resource.plural} were not checked: {error}")
            if whole:
                whole.unread_kinds.add(resource.kind)
            return []

    def _judge_stored(self, obj: Doc, problems: list[str], whole: CrossCheck) -> None:
        self.objects += 1
        finished = true_condition(obj, "Finished", "Complete", "Failed")
        if not finished:
            self._judge(_stored(obj), problems)
        if problems:
            whole.refuse(obj)
        elif finished or dig(obj, "status", "phase") in ("Succeeded", "Failed"):
            whole.others.append(obj)
        else:
            whole.sound.append(_stored(obj))

    def _judge(self, manifest: Manifest, problems: Iterable[str]) -> None:
        lacking = unsupported(manifest.body, self.config)
        fields = {line.partition(": ")[0] for line in lacking}
        others = [line for line in problems if line.partition(": ")[0] not in fields]
        self.problems += [f"{manifest}: {line}" for line in (*others, *lacking)]
        self.warnings += [f"{manifest}: {line}" for line in without_effect(manifest.body, self.config)]

    def _job_problems(self, obj: Doc) -> list[str]:
        if problems := _own_problems(obj):
            return problems
        config = self.config if self.configured else _EVERY_FRAMEWORK
        return webhooks.validate(webhooks.mutate(obj, None, config, False), None, config, False)

    def _read_settings(self, objects: list[tuple[str, Doc]], feature_gates: str) -> None:
        """Find Configurations, bare or in a ConfigMap, and the gates on the controller's command line."""
        gates = self._gates(feature_gates, _GATES_FLAG)
        for source, obj in objects:
            if obj["kind"] == "Deployment" and (text := _gates_argument(obj)):
                gates |= self._gates(text, f"{source}: Deployment {obj['metadata'].get('name')}: {_GATES_FLAG}")
        usable = {name: value for name, value in gates.items() if name in HONOURED}
        if not self.configured:
            self.config = Configuration(feature_gates=usable)
        for source, obj in objects:
            if _is_configuration(obj):
                self._configure(source, {name: part for name, part in obj.items() if name != "metadata"}, usable)
            elif obj["kind"] == "ConfigMap" and (text := _configuration_text(obj)):
                self._configure_from_text(f"{source}: ConfigMap {obj['metadata'].get('name')}", text, usable)

    def _gates(self, text: str, source: str) -> dict[str, bool]:
        try:
            gates = parse_gates(text)
        except ValueError as error:
            self.problems.append(f"{source}: {error}")
            return {}
        self.problems += [f"{source}: {problem}" for problem in gate_problems(gates)]
        return gates

    def _configure_from_text(self, source: str, text: str, gates: dict[str, bool]) -> None:
        try:
            for document in parse_documents(text, source):
                self._configure(source, document if isinstance(document, dict) else {}, gates)
        except KwotaError as error:
            self.problems.append(str(error))

    def _configure(self, source: str, document: Doc, gates: dict[str, bool]) -> None:
        self.config, problems = resolve(document, gates, None)
        self.configured = True
        self.problems += [f"{source}: {problem}" for problem in problems]
        self.warnings += [f"{source}: {warning}" for warning in configuration_warnings(self.config)]


async def _unanswerable_checks(session: Session, stored: Sequence[Manifest]) -> list[str]:
    checks = [each for each in stored if dig(each.body, "spec", "controllerName") == keys.PROVISIONING_CONTROLLER]
    if not checks or await is_served(session.client, Resource.of(ProvisioningRequest)):
        return []
    return [f"{check}: {NO_CRD}, so jobs that need this check wait" for check in checks]


def _key(obj: Doc) -> str:
    return f"{obj['metadata'].get('namespace', '')}/{obj['metadata'].get('name', '')}".lstrip("/")


def _stored(obj: Doc) -> Manifest:
    return Manifest("cluster", obj["kind"], _key(obj), obj)


def _is_configuration(obj: Doc) -> bool:
    return str(obj["apiVersion"]).startswith(f"{CONFIG_GROUP}/")


def _own_problems(obj: Doc) -> list[str]:
    """What an API server would refuse before any webhook is asked."""
    match obj["apiVersion"], obj["kind"]:
        case "batch/v1", "Job":
            return job_problems(obj)
        case "v1", "Job":
            return ["apiVersion: must be batch/v1"]
        case "v1", "Pod":
            return shape_problems(obj.get("spec", {}), "PodSpec", "spec")
    return []


def _configuration_text(config_map: Doc) -> str:
    data = config_map.get("data")
    key = CONFIG_FILE if config_map["metadata"].get("name") == CONTROLLER else _KUEUES_CONFIG_FILE
    text = str(data.get(key)) if isinstance(data, dict) else ""
    return text if CONFIG_GROUP in text else ""


def _gates_argument(deployment: Doc) -> str:
    if dig(deployment, "metadata", "labels", "app.kubernetes.io/name") not in ("kueue", "kwota"):
        return ""
    match deployment:
        case {"spec": {"template": {"spec": {"containers": [{"args": list(args)}, *_]}}}}:
            words = [part for word in args for part in _split_flag(str(word))]
            return ",".join(value for flag, value in itertools.pairwise(words) if flag == _GATES_FLAG)
    return ""


def _split_flag(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]
