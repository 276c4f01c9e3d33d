"""Jobs, times and selectors, as explanations name them."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from kwota.api.selectors import LabelSelector, Requirement
from kwota.api.viewer import Viewer
from kwota.api.workload import Workload
from kwota.offline.wording import some_of, span

NAMELESS = "(another namespace)"  # that of a nameless Workload. No real one can be called so.
FOREIGN_JOB = "a job of another namespace"


def is_stand_in(workload: Workload) -> bool:
    return not workload.metadata.namespace


def is_nameless(workload: Workload) -> bool:
    return workload.metadata.namespace == NAMELESS


def job_name(workload: Workload) -> str:
    if is_nameless(workload):
        return FOREIGN_JOB
    return f"hidden jobs of {workload.metadata.name}" if is_stand_in(workload) else workload.job_key


def job_name_again(workload: Workload) -> str:
    """For a job that the answer has brought up already."""
    return "that job" if is_nameless(workload) else job_name(workload)


def job_names(workloads: Iterable[Workload]) -> str:
    """Such as "vision/train, vision/sweep and 3 jobs of other namespaces"."""
    everyone = list(workloads)
    named = [job_name(each) for each in everyone if not is_nameless(each)]
    if not (count := len(everyone) - len(named)):
        return some_of(named)
    others = FOREIGN_JOB if count == 1 else f"{count:,} jobs of other namespaces"
    return f"{some_of(named)} and {others}" if named else others


def when(moment: datetime, now: datetime) -> str:
    """Such as "14:05:00 UTC (in 4m5s)"."""
    moment, seconds = moment.astimezone(UTC), round((moment - now).total_seconds())
    clock = f"{moment:%H:%M:%S}" if moment.date() == now.astimezone(UTC).date() else f"{moment:%Y-%m-%d %H:%M:%S}"
    return f"{clock} UTC ({f'in {span(seconds)}' if seconds > 0 else f'{span(-seconds)} ago' if seconds else 'now'})"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('. ')}."


def labels_text(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())


def requirement_text(rule: Requirement) -> str:
    return f"{rule.key} {rule.operator}" + (f" ({', '.join(rule.values)})" if rule.values else "")


def namespace_selector_text(selector: LabelSelector, viewer: Viewer) -> str:
    """Empty for a viewer of only some namespaces, since a selector often names the others."""
    if viewer.namespaces is not None:
        return ""
    return ", ".join(
        filter(None, [labels_text(selector.match_labels), *map(requirement_text, selector.match_expressions)])
    )
