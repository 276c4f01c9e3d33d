"""Explanations from `kwota server`. Each function gives none if that does not, and may then add to `notes` why."""

from collections.abc import Mapping, Sequence

from kwota.api.unstructured import Doc, dig
from kwota.api.workload import Workload
from kwota.cli.kueuectl.session import Session
from kwota.cli.server_client import try_server
from kwota.explain.answers import Explanation
from kwota.explain.holding import PodNews
from kwota.manifests import Manifest
from kwota.server.questions import AskedWorkload, ExplainAnswer, ExplainQuestion, WrittenJob

# What tells why a pod is not ready. The whole pods of a large job would not fit in a question.
_OF_A_POD = {
    "spec": ("nodeName", "schedulerName", "schedulingGates"),
    "status": ("phase", "conditions", "initContainerStatuses", "containerStatuses"),
}


async def about_workloads(
    session: Session, workloads: Sequence[Workload], news: Mapping[str, PodNews], notes: list[str]
) -> list[Explanation]:
    def asked(workload: Workload) -> AskedWorkload:
        meta, seen = workload.metadata, news.get(workload.key)
        pods, warnings = (list(map(_outline, seen.pods)), list(seen.warnings[-1:])) if seen else (None, [])
        return AskedWorkload(name=meta.name, resource_version=int(meta.resource_version), pods=pods, warnings=warnings)

    return await _ask(
        session, ExplainQuestion(namespace=session.namespace, workloads=list(map(asked, workloads))), notes
    )


async def about_unqueued(session: Session, jobs: list[Doc], notes: list[str]) -> list[Explanation]:
    return await _ask(session, ExplainQuestion(namespace=session.namespace, unqueued=jobs), notes)


async def about_drafts(session: Session, jobs: Sequence[Manifest], notes: list[str]) -> list[Explanation]:
    drafts = [WrittenJob(source=job.source, object=job.body) for job in jobs]
    return await _ask(session, ExplainQuestion(namespace=session.namespace, drafts=drafts), notes)


async def _ask(session: Session, question: ExplainQuestion, notes: list[str]) -> list[Explanation]:
    answer, why_not = await try_server(session.client, "explain", question, ExplainAnswer)
    notes += why_not
    for each in answer.items if answer else ():
        each.notes = [*each.notes, *notes]
    return answer.items if answer else []


def _outline(pod: Doc) -> Doc:
    return {
        part: {field: value for field in fields if (value := dig(pod, part, field)) is not None}
        for part, fields in _OF_A_POD.items()
    }
