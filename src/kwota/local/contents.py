"""What `kwota up` is to put into the queue, from the user's files. Nothing starts before all of it is found sound."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kwota.api.annotations import SUBMIT_AT
from kwota.api.cluster import Namespace, Node
from kwota.api.queue_policy import QueuePolicy
from kwota.api.unstructured import Doc, annotations_of, merge_patch, patched
from kwota.kube.resources import Resource
from kwota.local.components import FIXED_CONFIGURATION
from kwota.manifests import (
    EMPTY_CONFIGURATION,
    Manifest,
    configuration_from,
    load_manifests,
    read_configuration,
    refuse,
)
from kwota.offline.run.checks import pod_problems, unused_notes
from kwota.offline.run.gpus import Gpus
from kwota.offline.setup import Setup, build_setup
from kwota.offline.wording import some_of


@dataclass
class Contents:
    objects: list[tuple[Resource, Doc]] = field(default_factory=list)  # in an order in which they can be applied
    jobs: list[Doc] = field(default_factory=list)
    configuration: Doc = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    policies: list[QueuePolicy] = field(default_factory=list)  # whose ClusterQueues may be there already


def read_contents(files: Sequence[str], config_file: Path | None, stored: Doc, devices: list[str]) -> Contents:
    """The Configuration is `config_file`, or else the one among the manifests, or else the `stored` one."""
    source, document = read_configuration(config_file) if config_file else ("the last Configuration", stored)
    config = configuration_from(document or EMPTY_CONFIGURATION, source)
    manifests = load_manifests(files, config)
    if not config_file and (among := [each for each in manifests if each.kind == "Configuration"]):
        document, config = among[-1].body, configuration_from(among[-1].body, among[-1].source)
    manifests = [each for each in manifests if each.kind != "Configuration"]
    setup = build_setup(manifests, config, has_all_queues=False)
    gpus = Gpus(devices)
    refuse([f"{job}: {problem}" for job in setup.jobs for problem in pod_problems(job, gpus)])
    jobs = [each.body for each in manifests if each.kind == "Job"]
    notes = [*setup.notes, *unused_notes(setup), *_more_notes(setup, document)]
    return Contents(list(_objects(setup, manifests)), jobs, document, notes, setup.of_type(QueuePolicy))


def _objects(setup: Setup, manifests: Sequence[Manifest]) -> Iterator[tuple[Resource, Doc]]:
    """Namespaces come first, and need no manifest."""
    written = {(each.kind, each.key): each.body for each in manifests}
    for obj in sorted(setup.objects, key=lambda obj: not isinstance(obj, Namespace)):
        if not isinstance(obj, Node):
            bare = {"apiVersion": obj.api_version, "kind": obj.kind, "metadata": {"name": obj.metadata.name}}
            yield Resource.of(obj), written.get((obj.kind, obj.key), bare)


def _more_notes(setup: Setup, configuration: Doc) -> Iterator[str]:
    if delayed := [job.key for job in setup.jobs if SUBMIT_AT in annotations_of(job.body)]:
        yield f"{SUBMIT_AT} is for `kwota run`; these are submitted at once: {some_of(delayed)}"
    if nodes := [node.key for node in setup.of_type(Node)]:
        yield f"This machine is the only Node, so these are left out: {some_of(nodes)}"
    changes = merge_patch(configuration, patched(configuration, FIXED_CONFIGURATION))
    if replaced := [
        f"{part}.{name}" for part in changes for name in changes[part] if name in configuration.get(part, ())
    ]:
        yield f"`kwota up` sets these fields of the Configuration itself: {', '.join(replaced)}"
