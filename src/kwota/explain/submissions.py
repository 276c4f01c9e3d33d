"""What the job life cycle makes of jobs that have no Workload: ones in a file, and ones that are stuck."""

from collections.abc import Sequence

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.unstructured import Doc, dig, labels_of, metadata_of
from kwota.api.workload import Workload
from kwota.explain.answers import Cause, Explanation
from kwota.explain.holding import not_acted_on
from kwota.explain.nameless import readable_part, require_readable
from kwota.explain.phrases import job_name, namespace_selector_text, sentence
from kwota.jobs.catalogue import kind_of
from kwota.jobs.framework.actions import Notify
from kwota.jobs.kinds.serving import Serving
from kwota.manifests import Manifest
from kwota.offline.previews import Preview, Previewer, Unqueued

Outcome = Workload | Explanation


def is_job(manifest: Manifest) -> bool:
    doc = manifest.body
    return (
        manifest.kind == Workload.kind
        or kind_of(doc["apiVersion"], manifest.kind) is not None
        or keys.QUEUE in labels_of(doc)
    )


def without_workload(outcome: Outcome) -> Explanation:
    """Of a job that is stored, and has none."""
    if isinstance(outcome, Explanation):
        return outcome
    cause = not_acted_on("The controller has not yet given it a Workload.")
    return Explanation(job=job_name(outcome), state="unqueued", cause=cause, local_queue=outcome.spec.queue_name)


class Submissions:
    """Gives each job's Workload, or puts into words why it gets none."""

    def __init__(self, state: ClusterState) -> None:
        self._state = readable_part(state)
        self._previewer = Previewer(self._state)

    def submit(self, manifests: Sequence[Manifest]) -> list[Outcome]:
        """For jobs in files. Refuses what the webhooks would."""
        self._require_readable([each.body for each in manifests])
        return [self._outcome(preview) for preview in self._previewer.submit(manifests)]

    def outcomes(self, docs: Sequence[Doc]) -> list[Outcome]:
        """One for each stored job or pod group, in order."""
        self._require_readable(docs)
        return [self._outcome(preview) for preview in self._previewer.previews(docs)]

    def _require_readable(self, docs: Sequence[Doc]) -> None:
        require_readable(self._state.viewer, (str(dig(doc, "metadata", "namespace", default="")) for doc in docs))

    def _outcome(self, preview: Preview) -> Outcome:
        doc, result = preview
        if isinstance(result, Workload):
            return result
        cause = self._blocked(result) if isinstance(result, Notify) else self._unqueued(doc, result)
        meta = metadata_of(doc)
        job, queue = f"{meta.namespace}/{meta.name}", meta.labels.get(keys.QUEUE)
        return Explanation(job=job, state="unqueued", cause=cause, local_queue=queue, notes=list(self._state.notes))

    def _unqueued(self, doc: Doc, why: Unqueued) -> Cause:
        kind = kind_of(doc["apiVersion"], doc["kind"])
        if kind is None:
            return Cause("NotQueued", f"Kwota does not queue {doc['apiVersion']} {doc['kind']}.")
        match why:
            case Unqueued.UNLISTED_KIND:
                gate = f", and turn {kind.feature_gate} on," if kind.feature_gate else ""
                remedy = f"Add {kind.framework} to integrations.frameworks{gate} in the Configuration."
                return Cause("NotQueued", f"The controller is not set to queue {kind.kind}s.", remedies=[remedy])
            case Unqueued.UNMANAGED_NAMESPACE:
                selector = namespace_selector_text(
                    self._state.config.managed_jobs_namespace_selector, self._state.viewer
                )
                namespace = metadata_of(doc).namespace
                summary = (
                    f"Namespace {namespace} is outside managedJobsNamespaceSelector{selector and f' ({selector})'}."
                )
                return Cause("NotQueued", summary, remedies=["Submit it in a namespace that the selector matches."])
            case Unqueued.NO_QUEUE:
                is_held = kind.suspended(doc) and not isinstance(kind, Serving)
                effect = "nothing will start it" if is_held else "no quota holds it back"
                remedy = f"Name a LocalQueue in its label {keys.QUEUE}."
                return Cause("NotQueued", f"It names no queue, so {effect}.", remedies=[remedy])
            case Unqueued.PASSED_BY:
                return Cause("NotQueued", "It was created without being queued.", remedies=["Submit it again."])
        summary = "It gets no Workload: it has ended, wants no pods, is being stopped or is a part of another job."
        return Cause("NotQueued", summary)

    def _blocked(self, note: Notify) -> Cause:
        if note.missing_kind in self._state.hidden:  # it may well exist
            return Cause("Hidden", f"It names a {note.missing_kind}, and you may not list those.")
        remedy = "Mend the job, or create what it names."
        return Cause("NoWorkload", sentence(f"It cannot be queued: {note.message}"), remedies=[remedy])
