"""Reads a cluster, and writes the folder that `kwota snapshot` promises."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import yaml

from kwota.api.devices import DEVICE_KINDS
from kwota.api.names import plain
from kwota.api.unstructured import Doc, dig
from kwota.cli.kueuectl.session import Place, Session, resource_of
from kwota.config_file import CONFIG_GROUP
from kwota.documents import Dumper, parse_documents
from kwota.errors import KwotaError
from kwota.install.published_rules import published_rules
from kwota.kube import resources
from kwota.kube.errors import Forbidden, NotFound
from kwota.kube.objects import CONFIG_MAPS
from kwota.kube.resources import Resource
from kwota.offline.snapshot import claims_devices, copy_devices, copy_rules, copy_setup, copy_workloads
from kwota.offline.snapshot_spending import opening_records
from kwota.offline.wording import counted

_OURS = ("ResourceFlavor", "Topology", "Cohort", "ClusterQueue", "LocalQueue", "WorkloadPriorityClass")
_CHECKS = ("AdmissionCheck", "ProvisioningRequestConfig")
_CONTEXT = (resources.NAMESPACES, resources.LIMIT_RANGES, resources.RUNTIME_CLASSES, resources.PRIORITY_CLASSES)
_WORKLOADS_PER_FILE = 5000  # keeps each file within the limit for a manifest


def take_snapshot(place: Place, folder: Path, with_nodes: bool) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise KwotaError(f"{folder}: is not empty; name a new folder")
        reader = _Reader(with_nodes)
        place.run(reader.read)
        folder.mkdir(parents=True, exist_ok=True)
        for name, docs in reader.files.items():
            if docs:
                (folder / name).write_text(_text(name, docs), encoding="utf-8")
    except OSError as error:
        raise KwotaError(f"{folder}: {error.strerror}") from error
    queues = sum(doc["kind"] == "ClusterQueue" for doc in reader.files["queues.yaml"])
    workloads = sum(len(docs) for name, docs in reader.files.items() if name.startswith("workloads"))
    for note in reader.notes:
        print(f"Note: {plain(note)}.")
    print(f"Wrote {counted(queues, 'ClusterQueue')} and {counted(workloads, 'workload')} to {folder}.")
    print(f"Play them with: kwota simulate {folder}")


def _text(name: str, docs: list[Doc]) -> str:
    if name.endswith(".json"):  # many times quicker to read
        return '{"apiVersion": "v1", "kind": "List", "items": [\n' + ",\n".join(map(json.dumps, docs)) + "\n]}\n"
    return yaml.dump_all(docs, Dumper=Dumper, sort_keys=False)


class _Reader:
    def __init__(self, with_nodes: bool) -> None:
        self.files: dict[str, list[Doc]] = {}
        self.notes: list[str] = []
        self._with_nodes = with_nodes

    async def read(self, session: Session) -> None:
        """The session's namespace is the controller's."""
        everywhere = replace(session, namespace="")
        queues = [obj for kind in _OURS for obj in await everywhere.list(resource_of(kind))]
        queues += [obj for kind in _CHECKS for obj in await self._if_allowed(everywhere, resource_of(kind))]
        with suppress(NotFound):  # on Kueue
            queues += await self._if_allowed(everywhere, resources.QUEUE_POLICIES)
        stored = await everywhere.list(resources.WORKLOADS)
        workloads, notes = copy_workloads(stored, datetime.now(UTC))
        self.notes += notes
        self._add("queues.yaml", queues, stored)
        if policies := [obj["metadata"]["name"] for obj in queues if obj["kind"] == resources.QUEUE_POLICIES.kind]:
            records = await self._if_allowed(everywhere, resources.QUEUE_SPENDINGS)
            self.files["spending.yaml"] = opening_records(policies, records, stored, workloads, datetime.now(UTC))
        self._add("cluster.yaml", [obj for each in _CONTEXT for obj in await self._if_allowed(everywhere, each)])
        if self._with_nodes or any(obj["kind"] == "Topology" for obj in queues):
            self._add("nodes.yaml", await everywhere.list(resources.NODES))
            self.notes.append("Nodes start empty: pods that are in no queue are left out")
        self.files["config.yaml"] = await self._configuration(session)
        is_mapped = any(dig(doc, "resources", "deviceClassMappings") for doc in self.files["config.yaml"])
        if is_mapped or any(map(claims_devices, workloads)):
            await self._add_devices(everywhere, workloads)
        for number, first in enumerate(range(0, len(workloads), _WORKLOADS_PER_FILE), 1):
            self.files[f"workloads-{number:03}.json"] = workloads[first : first + _WORKLOADS_PER_FILE]

    def _add(self, name: str, objects: list[Doc], workloads: Iterable[Doc] = ()) -> None:
        self.files[name], notes = copy_setup(objects, workloads)
        self.notes += notes

    async def _add_devices(self, session: Session, workloads: list[Doc]) -> None:
        objects = []
        for kind in DEVICE_KINDS:
            with suppress(NotFound):  # before Kubernetes 1.34
                objects += await self._if_allowed(session, Resource.of(kind))
        self.files["devices.json"], notes = copy_devices(objects, workloads)
        self.notes += notes

    async def _if_allowed(self, session: Session, resource: Resource) -> list[Doc]:
        try:
            return await session.list(resource)
        except Forbidden:
            self.notes.append(f"Left out {resource.plural}, which you may not list")
            return []

    async def _configuration(self, session: Session) -> list[Doc]:
        """Kwota publishes the rules that it runs with. Kueue's are in its ConfigMap."""
        with suppress(Forbidden):
            if rules := await published_rules(session.client):
                return [copy_rules(rules)]
        for config_map in await self._if_allowed(session, CONFIG_MAPS):
            text = dig(config_map, "data", "controller_manager_config.yaml", default="")
            if CONFIG_GROUP in text:
                return list(parse_documents(text, f"ConfigMap {config_map['metadata']['name']}"))
        self.notes.append(f"No Configuration in namespace {session.namespace}: use -n here, or --config to simulate")
        return []
