"""What a switch reports before it goes on."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from kwota.api.annotations import BACKFILL, MIN_RUNTIME
from kwota.api.config import Configuration
from kwota.api.queue_policy import QueuePolicy
from kwota.api.selectors import LabelSelector
from kwota.api.unstructured import Doc, annotations_of, dig, labels_of
from kwota.offline.wording import some_of
from kwota.switch.first_step import FirstStep
from kwota.switch.helm import HelmRelease, release_name
from kwota.switch.kueue import SERVED_RELEASE, Kueue
from kwota.switch.objects import key_of, title_of
from kwota.switch.survey import Surroundings

_SYNCED_BY = {
    "argocd.argoproj.io/": "Argo CD",
    "kustomize.toolkit.fluxcd.io/": "Flux",
    "helm.toolkit.fluxcd.io/": "Flux",
}


@dataclass
class Findings:
    """Lines for people. Problems stop a switch unless it is forced."""

    found: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    first_step: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def note_version(self, kueue: Kueue) -> None:
        self.found.append(f"Kueue: Deployment {kueue.key}, image {kueue.image}")
        served = "v{}.{}".format(*SERVED_RELEASE)
        if kueue.release is None:
            self.warnings.append(f"Kueue's image names no version, so {served} is assumed")
        elif kueue.release > SERVED_RELEASE:
            self.problems.append(f"Kueue is newer than {served}: Kwota's CRDs would drop the fields added since")

    def note_installer(self, deployment: Doc, release: HelmRelease | None) -> None:
        """Of the side that is to stop."""
        title = f"Deployment {key_of(deployment)}"
        if release:
            chart = dig(release.record, "chart", "metadata", default={})
            self.found.append(f"Helm release: {release.name}, of chart {chart.get('name')} {chart.get('version')}")
            self.found.append(f"Helm values given: {', '.join(_names_in(release.values)) or 'none'}")
        elif name := release_name(deployment):
            self.warnings.append(
                f"no Secret beside {title} holds its Helm release {name}, so an uninstall is not guarded against"
            )
        marks = [*labels_of(deployment), *annotations_of(deployment)]
        for syncer in {name for prefix, name in _SYNCED_BY.items() if any(key.startswith(prefix) for key in marks)}:
            self.warnings.append(f"{syncer} syncs {title}: pause it first, or it undoes the switch")
        for owner in dig(deployment, "metadata", "ownerReferences", default=[]):
            self.problems.append(f"{title} belongs to {owner['kind']} {owner['name']}: stop its operator first")

    def note_scope(self, kueues: Configuration, kwotas: Configuration) -> None:
        """The first step is made of Workloads, so it cannot show what another Configuration does to jobs."""
        theirs, ours = set(kueues.integrations.frameworks), set(kwotas.integrations.frameworks)
        stop, escape = "those that run without a Workload would be stopped", "they would start without quota, or never"
        if added := sorted(ours - theirs):
            self.problems.append(f"integrations.frameworks: jobs of {', '.join(added)} become queued, so {stop}")
        if dropped := sorted(theirs - ours):
            self.problems.append(
                f"integrations.frameworks: jobs of {', '.join(dropped)} cease to be queued, so {escape}"
            )
        for name, differs in (
            (
                "manageJobsWithoutQueueName",
                kueues.manage_jobs_without_queue_name != kwotas.manage_jobs_without_queue_name,
            ),
            (
                "managedJobsNamespaceSelector",
                kueues.managed_jobs_namespace_selector != kwotas.managed_jobs_namespace_selector,
            ),
        ):
            if differs:
                self.problems.append(f"{name}: differs from Kueue's. Of jobs that become queued, {stop}")

    def note_stored_versions(self, surroundings: Surroundings) -> None:
        old = [kind for kind, versions in surroundings.stored_versions.items() if "v1beta1" in versions]
        self.found.append(f"Kinds that may have objects stored as v1beta1: {', '.join(old) or 'none'}")

    def note_first_step(self, step: FirstStep) -> None:
        self.first_step += [
            f"Of {step.holding:,} with quota, it evicts {some_of([job for job, _ in step.evicted], 10) or 'none'}",
            f"Of {step.waiting:,} waiting, it admits {some_of(step.admitted, 10) or 'none'}",
        ]
        self.problems += [f"Kwota would evict {job}: {why}" for job, why in step.evicted]

    def note_annotations(self, queues: list[Doc]) -> None:
        for queue in queues:
            ours = [name for name in (BACKFILL, MIN_RUNTIME) if name in annotations_of(queue)]
            self.warnings += [f"{title_of(queue)}: Kueue will ignore {name}" for name in ours]
            if queue["kind"] == QueuePolicy.kind:
                self.warnings.append(f"{title_of(queue)}: Kueue will ignore it, and jobs lose its default time limit")

    def note_monitors(self, monitors: list[Doc], kueues_services: list[Doc], kwotas_services: list[Doc]) -> None:
        kueues = [monitor for monitor in monitors if _finds(monitor, kueues_services)]
        self.found.append(f"ServiceMonitors: {', '.join(map(key_of, kueues)) or 'none'}")
        for monitor in kueues:
            title, endpoints = f"ServiceMonitor {key_of(monitor)}", dig(monitor, "spec", "endpoints", default=[])
            if not _finds(monitor, kwotas_services):
                self.warnings.append(f"{title} selects none of Kwota's Services, so it will scrape nothing")
            elif not all(dig(endpoint, "tlsConfig", "insecureSkipVerify") for endpoint in endpoints):
                self.warnings.append(f"{title} verifies Kueue's metrics certificate: Kwota presents the webhooks' one")
        taken = set(map(key_of, kwotas_services))
        self.warnings += [
            f"Service {key} will lead to no pod" for key in map(key_of, kueues_services) if key not in taken
        ]


def listed(objects: list[Doc]) -> Iterator[str]:
    """A line for each kind."""
    for kind in dict.fromkeys(obj["kind"] for obj in objects):
        alike = [obj for obj in objects if obj["kind"] == kind]
        if kind == "CustomResourceDefinition" and len(alike) > 1:
            yield f"{len(alike)} {kind}s"
        else:
            yield ", ".join([title_of(alike[0]), *map(key_of, alike[1:])])


def _finds(monitor: Doc, services: list[Doc]) -> bool:
    selector = msgspec.convert(dig(monitor, "spec", "selector", default={}), LabelSelector)
    where = dig(monitor, "spec", "namespaceSelector", default={})
    namespaces = where.get("matchNames") or [monitor["metadata"]["namespace"]]
    return any(
        selector.matches(labels_of(service)) and (where.get("any") or service["metadata"]["namespace"] in namespaces)
        for service in services
    )


def _names_in(values: Doc, prefix: str = "", depth: int = 3) -> Iterator[str]:
    """Only the names: a value may be a whole file, or a secret."""
    for name, value in values.items():
        if isinstance(value, dict) and value and depth > 1:
            yield from _names_in(value, f"{prefix}{name}.", depth - 1)
        else:
            yield f"{prefix}{name}"
