"""`kwota list`: which objects to show, and their rows."""

import contextlib
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from kwota.api import keys
from kwota.api.admission import decode
from kwota.api.kinds import KINDS
from kwota.api.status import Phase, phase_of
from kwota.api.unstructured import Doc, dig, true_condition
from kwota.api.workload import ADMITTED, FINISHED, Workload
from kwota.cli.kueuectl.printing import age, print_objects, print_table, span, type_name
from kwota.cli.kueuectl.session import Place, Session, resource_of
from kwota.cli.options import Format
from kwota.errors import KwotaError
from kwota.jobs.catalogue import FRAMEWORKS, Framework
from kwota.kube.discovery import served_kinds
from kwota.kube.errors import ApiError, Forbidden
from kwota.kube.resources import LOCAL_QUEUES, PODS, WORKLOADS, Resource

# As kueuectl names them. To it, an evicted job is admitted until its pods have gone.
_STATES = {
    Phase.PENDING: "pending",
    Phase.QUOTA_RESERVED: "quotareserved",
    Phase.ADMITTED: "admitted",
    Phase.STOPPING: "admitted",
    Phase.FINISHED: "finished",
}

Row = Sequence[object]

_VISIBILITY = Resource("visibility.kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues")
_MOST_POSITIONS = 100_000
# Group -> the label by which its pods name their job.
_JOB_LABELS = {
    "leaderworkerset.x-k8s.io": "leaderworkerset.sigs.k8s.io/name",
    "sparkoperator.k8s.io": "sparkoperator.k8s.io/app-name",
    "trainer.kubeflow.org": "jobset.sigs.k8s.io/jobset-name",
    "workload.codeflare.dev": "workload.codeflare.dev/appwrapper",
    "batch": "batch.kubernetes.io/job-name",
    "jobset.x-k8s.io": "jobset.sigs.k8s.io/jobset-name",
    "kubeflow.org": "training.kubeflow.org/job-name",
    "ray.io": "ray.io/cluster",
}


@dataclass(frozen=True)
class Listing:
    """One call of `kwota list`, with its selectors and output format."""

    place: Place
    labels: str
    fields: str
    form: Format | None

    async def cluster_queues(self, session: Session, active: str | None) -> None:
        found = await session.list(resource_of("ClusterQueue"), self.labels, self.fields)
        found = [queue for queue in found if active in (None, _active(queue))]
        header = ("COHORT", "PENDING WORKLOADS", "ADMITTED WORKLOADS", "ACTIVE")
        self._show(session, "ClusterQueue", found, header, _cluster_queue_row)

    async def local_queues(self, session: Session, cluster_queue: str) -> None:
        found = await session.list(LOCAL_QUEUES, self.labels, self.fields)
        found = [queue for queue in found if cluster_queue in ("", dig(queue, "spec", "clusterQueue"))]
        header = ("CLUSTERQUEUE", "PENDING WORKLOADS", "ADMITTED WORKLOADS")
        self._show(session, "LocalQueue", found, header, _local_queue_row)

    async def flavors(self, session: Session) -> None:
        found = await session.list(resource_of("ResourceFlavor"), self.labels, self.fields)
        self._show(session, "ResourceFlavor", found, ("NODE LABELS",), _flavor_row)

    async def workloads(
        self, session: Session, cluster_queue: str, local_queue: str, states: Collection[str], job: str, stuck: bool
    ) -> None:
        from kwota.cli.kueuectl.causes import briefs_of, stuck_among  # the other lists need not load the engine

        wanted = _parse_job(job) if job else None
        leads_to = await _cluster_queues_behind(session, needed=bool(cluster_queue))
        found, typed = [], {}
        for obj in await session.list(WORKLOADS, self.labels, self.fields):
            workload = decode(obj)
            assert isinstance(workload, Workload)
            if (
                local_queue in ("", workload.spec.queue_name)
                and cluster_queue in ("", _cluster_queue_of(workload, leads_to))
                and (not states or "all" in states or _state(workload) in states)
                and (wanted is None or _belongs_to(workload, *wanted))
            ):
                found.append(obj)
                typed[id(obj)] = workload
        briefs = await briefs_of(session, typed.values(), at_any_cost=stuck) if stuck or not self.form else {}
        if stuck:
            stuck_keys = stuck_among(briefs)
            found = [obj for obj in found if typed[id(obj)].key in stuck_keys]
        positions = {} if self.form else await _positions(session, [typed[id(obj)] for obj in found])
        header = ("JOB TYPE", "JOB NAME", "LOCALQUEUE", "CLUSTERQUEUE", "STATUS", "POSITION IN QUEUE", "EXEC TIME")

        def row(obj: Doc) -> Row:
            return _workload_row(typed[id(obj)], leads_to, positions)

        def cause(obj: Doc) -> Row:
            workload = typed[id(obj)]
            brief = briefs.get(workload.key)
            return (brief.code, brief.summary) if brief else _failure(workload)

        self._show(session, "Workload", found, header, row, ("CAUSE", "MESSAGE"), cause)

    async def pods(self, session: Session, job: str) -> None:
        framework, name = _parse_job(job)
        labels, fields = await _pod_selectors(session, framework, name)
        found = await session.list(PODS, _both(labels, self.labels), _both(fields, self.fields))
        self._show(session, "Pod", found, ("READY", "STATUS", "RESTARTS"), _pod_row)
        if not found and (worker := await _worker_of(session, framework, name)):
            print(f"{job} is on worker {worker}. Repeat this with the --context of that cluster.", file=sys.stderr)

    def _show(
        self,
        session: Session,
        kind: str,
        found: list[Doc],
        header: Sequence[str],
        row: Callable[[Doc], Row],
        own_header: Sequence[str] = (),
        own_cells: Callable[[Doc], Row] = lambda _: (),
    ) -> None:
        """Kwota's own columns come after all of kueuectl's, which scripts may count."""
        namespaced = kind not in KINDS or KINDS[kind].namespaced
        if self.form:
            print_objects(found, self.form)
        elif found:
            names = ("namespace", "name") if namespaced and not session.namespace else ("name",)
            rows = [(*(obj["metadata"][name] for name in names), *row(obj), age(obj), *own_cells(obj)) for obj in found]
            print_table((*map(str.upper, names), *header, "AGE", *own_header), rows)
        else:
            where = f" in {session.namespace} namespace." if namespaced and session.namespace else ""
            print(f"No resources found{where}", file=sys.stderr)


def _both(*selectors: str) -> str:
    return ",".join(filter(None, selectors))


def _active(queue: Doc) -> str:
    return "true" if true_condition(queue, "Active") else "false"


def _counts(queue: Doc) -> Row:
    return [dig(queue, "status", name, default=0) for name in ("pendingWorkloads", "admittedWorkloads")]


def _cluster_queue_row(queue: Doc) -> Row:
    return dig(queue, "spec", "cohortName", default=""), *_counts(queue), _active(queue)


def _local_queue_row(queue: Doc) -> Row:
    return dig(queue, "spec", "clusterQueue", default=""), *_counts(queue)


def _flavor_row(flavor: Doc) -> Row:
    labels = dig(flavor, "spec", "nodeLabels", default={})
    return (", ".join(f"{key}={value}" for key, value in sorted(labels.items())),)


def _pod_row(pod: Doc) -> Row:
    containers = dig(pod, "status", "containerStatuses", default=[])
    ready = f"{sum(bool(container.get('ready')) for container in containers)}/{len(pod['spec']['containers'])}"
    # A MultiKueue manager's pod keeps its gate, and shows the phase of its copy.
    is_gated = pod["spec"].get("schedulingGates") and dig(pod, "status", "phase", default="Pending") == "Pending"
    causes = (
        "Terminating" if pod["metadata"].get("deletionTimestamp") else "",
        "SchedulingGated" if is_gated else "",
        *(state.get("reason") for container in containers for state in container.get("state", {}).values()),
        dig(pod, "status", "reason"),
        dig(pod, "status", "phase"),
    )
    return ready, next(filter(None, causes), ""), sum(container.get("restartCount", 0) for container in containers)


def _state(workload: Workload) -> str:
    return _STATES[phase_of(workload)]


def _local_queue_key(workload: Workload) -> str:
    return f"{workload.metadata.namespace}/{workload.spec.queue_name}"


def _cluster_queue_of(workload: Workload, leads_to: dict[str, str]) -> str:
    admission = workload.status.admission
    return admission.cluster_queue if admission else leads_to.get(_local_queue_key(workload), "")


def _workload_row(workload: Workload, leads_to: dict[str, str], positions: dict[str, int]) -> Row:
    owners = workload.metadata.owner_references
    admitted, finished = workload.condition(ADMITTED), workload.condition(FINISHED)
    end = finished.last_transition_time if finished and finished.holds else datetime.now(UTC)
    return (
        ", ".join(dict.fromkeys(type_name(owner.api_version, owner.kind) for owner in owners)),
        ", ".join(owner.name for owner in owners),
        workload.spec.queue_name,
        _cluster_queue_of(workload, leads_to),
        _state(workload).upper(),
        positions.get(workload.key, ""),
        span(end - admitted.last_transition_time) if admitted and admitted.holds else "",
    )


async def _cluster_queues_behind(session: Session, *, needed: bool) -> dict[str, str]:
    try:
        queues = await session.list(LOCAL_QUEUES)
    except Forbidden:
        if needed:
            raise
        return {}
    return {"{namespace}/{name}".format(**q["metadata"]): dig(q, "spec", "clusterQueue", default="") for q in queues}


async def _positions(session: Session, workloads: Collection[Workload]) -> dict[str, int]:
    """Places in the LocalQueue, as far as the visibility API is there and open to this user."""
    positions = {}
    for key in {_local_queue_key(w) for w in workloads if w.spec.queue_name and _state(w) == "pending"}:
        with contextlib.suppress(ApiError):
            path = _VISIBILITY.at(key, "pendingworkloads")
            summary = await session.client.get(path, Doc, {"limit": str(_MOST_POSITIONS)})
            for item in summary.get("items") or ():
                positions["{namespace}/{name}".format(**item["metadata"])] = item["positionInLocalQueue"]
    return positions


def _parse_job(text: str) -> tuple[Framework, str]:
    spelling, _, name = text.partition("/")
    kind, _, group = spelling.lower().partition(".")
    if not kind or not name:
        raise KwotaError(f"--for: {text!r} must have the form TYPE[.GROUP]/NAME, such as job/train")
    kind = {"po": "pod", "deploy": "deployment", "sts": "statefulset"}.get(kind, kind)
    for framework in FRAMEWORKS.values():
        if framework.kind.lower() == kind.removesuffix("s") and (not group or group.endswith(framework.group)):
            return framework, name
    if not group:
        raise KwotaError(f"--for: {spelling!r} is not a kind of job that Kwota knows; for another, write TYPE.GROUP")
    return Framework(group, kind), name


def _belongs_to(workload: Workload, framework: Framework, name: str) -> bool:
    wanted = f"{framework.kind.lower()}.{framework.group}".rstrip(".")
    return any((type_name(o.api_version, o.kind), o.name) == (wanted, name) for o in workload.metadata.owner_references)


async def _worker_of(session: Session, framework: Framework, name: str) -> str | None:
    """Where MultiKueue runs a job, if the user may know."""
    with contextlib.suppress(ApiError):
        for workload in await session.client.list(session.path(WORKLOADS), Workload):
            if _belongs_to(workload, framework, name) and phase_of(workload) is Phase.ADMITTED:
                return workload.status.cluster_name
    return None


async def _pod_selectors(session: Session, framework: Framework, name: str) -> tuple[str, str]:
    """The label and field selectors for a job's pods."""
    resource = (await served_kinds(session.client, framework.group)).get(framework.kind)
    if resource is None or framework not in FRAMEWORKS.values():
        raise KwotaError(f"--for: cannot find the pods of a {framework.kind} in this cluster")
    if not session.namespace:
        raise KwotaError("a job's pods are in one namespace: use -n instead of -A")
    job = await session.get(resource, name)
    if framework.kind == "Pod":
        group = dig(job, "metadata", "labels", keys.GROUP_NAME)
        return (f"{keys.GROUP_NAME}={group}", "") if group else ("", f"metadata.name={name}")
    if framework.group == "apps":
        return _selector_text(job["spec"]["selector"]), ""
    if framework.kind == "RayService":
        name = dig(job, "status", "activeServiceStatus", "rayClusterName", default="")
    if framework.kind == "RayJob":
        name = dig(job, "status", "rayClusterName", default="")
    return f"{_JOB_LABELS[framework.group]}={name}", ""


def _selector_text(selector: Doc) -> str:
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    for term in selector.get("matchExpressions", ()):
        terms.append(forms[term["operator"]].format(term["key"], ",".join(term.get("values", ()))))
    return ",".join(terms)


def _failure(workload: Workload) -> Row:
    """kueuectl's STATUS is FINISHED however a job has ended."""
    end = workload.condition(FINISHED)
    return (end.reason, end.message) if end and end.holds and end.reason != "Succeeded" else ("", "")
