"""Deployment and StatefulSet. They cannot be suspended, so their templates ask for their pods to be gated."""

from collections.abc import Iterator
from typing import ClassVar

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, Path, annotations_of, dig, labels_of, path_text, put
from kwota.jobs.framework.topology import request_problems
from kwota.jobs.kind import Kind
from kwota.jobs.kinds.pod import POD, shape


class Serving(Kind):
    """A kind that keeps a number of pods running, for as long as it exists."""

    template_path: ClassVar[Path] = ("spec", "template")
    api_version = "apps/v1"
    mutates_updates = True
    needs = (POD.framework,)

    def held(self, doc: Doc, config: Configuration) -> Doc:
        return put(doc, (*self.template_path, "metadata", "annotations", keys.SUSPENDING_PARENT), self.framework)

    def _pod_annotations(self, doc: Doc) -> dict[str, str]:
        return annotations_of(dig(doc, *self.template_path, default={}))

    def gates_pods(self, doc: Doc) -> bool:
        return self._pod_annotations(doc).get(keys.SUSPENDING_PARENT) == self.framework

    def suspended(self, doc: Doc) -> bool:
        return not dig(doc, "status", "readyReplicas")

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        if old is not None and keys.QUEUE in labels_of(old) and keys.QUEUE not in labels_of(doc):
            yield f"metadata.labels[{keys.QUEUE}]: cannot be removed"
        yield from self.template_problems(doc, old, config)

    def template_problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        path = f"{path_text(self.template_path)}.metadata.annotations"
        return request_problems(self._pod_annotations(doc), path, config)


class DeploymentKind(Serving):
    """Each pod is queued by itself, so it needs the labels."""

    framework = "deployment"
    kind = "Deployment"
    plural = "deployments"
    owns_pods_through = ("apps/v1", "ReplicaSet")
    watched = False

    def held(self, doc: Doc, config: Configuration) -> Doc:
        path = ("spec", "template", "metadata", "labels")
        labels = dig(doc, *path, default={}) | passed_on(doc) | {keys.MANAGED: "true"}
        return put(super().held(doc, config), path, labels)


class StatefulSetKind(Serving):
    """All its pods share one Workload, whose size and shape are fixed while it has any."""

    framework = "statefulset"
    kind = "StatefulSet"
    plural = "statefulsets"

    def exempt(self, doc: Doc) -> bool:
        """It is a part of something else that gates its pods."""
        return keys.SUSPENDING_PARENT in self._pod_annotations(doc) and not self.gates_pods(doc)

    def problems(self, doc: Doc, old: Doc | None, config: Configuration) -> Iterator[str]:
        yield from super().problems(doc, old, config)
        if old is None or not self.gates_pods(doc):
            return
        yield from shape_problems(self, doc, old, self.template_path)
        replicas, old_replicas = replicas_of(doc), replicas_of(old)
        if replicas and old_replicas and replicas != old_replicas:
            yield "spec.replicas: a queued StatefulSet can only be scaled to 0 and from 0"
        if replicas and not old_replicas and dig(doc, "status", "replicas"):
            yield "spec.replicas: cannot be raised until the pods from before the scale-down are gone"


def passed_on(doc: Doc) -> dict[str, str]:
    """The labels that its pods need too."""
    return {key: value for key, value in labels_of(doc).items() if key in (keys.QUEUE, keys.PRIORITY_CLASS)}


def shape_problems(kind: Kind, doc: Doc, old: Doc, template: Path) -> Iterator[str]:
    now, before = (shape(dig(each, *template, "spec", default={})) for each in (doc, old))
    for field in sorted(now.keys() | before.keys()):
        if now.get(field) != before.get(field):
            part = "their number, requests and ports " if field.lower().endswith("containers") else ""
            yield f"{path_text(template)}.spec.{field}: {part}cannot change in a queued {kind.kind}"


def replicas_of(doc: Doc) -> int:
    replicas: int = dig(doc, "spec", "replicas", default=1)
    return replicas


DEPLOYMENT = DeploymentKind()
STATEFUL_SET = StatefulSetKind()
