"""Explanations on a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from kwota.api.names import plain
from kwota.cli.kueuectl.printing import print_data
from kwota.cli.options import Format
from kwota.explain.answers import Explanation, Peer
from kwota.explain.phrases import when
from kwota.offline.wording import span

_MARGIN = 10
_WIDEST = 120
_NAMED = 5
_STATES = {"unsubmitted": "is not submitted", "unqueued": "is in no queue", "finished": "has finished"}


def print_explanations(answers: Sequence[Explanation], form: Format | None) -> None:
    if form:
        print_data(msgspec.to_builtins(answers[0] if len(answers) == 1 else {"items": answers}), form)
        return
    now = datetime.now(UTC).replace(microsecond=0)
    blocks = ["\n".join([plain(_headline(each, now)), *_lines(_sections(each, now))]) for each in answers]
    notes = list(dict.fromkeys(note for each in answers for note in each.notes))
    print("\n\n".join(filter(None, [*blocks, "\n".join(_lines([("Note", notes)]))])))


def _headline(answer: Explanation, now: datetime) -> str:
    facts = []
    if answer.local_queue:
        facts.append(f"LocalQueue {answer.local_queue}")
    if answer.cluster_queue:
        facts.append(f"ClusterQueue {answer.cluster_queue}")
    if answer.worker:
        facts.append(f"worker {answer.worker}")
    if answer.priority is not None:
        facts.append(f"priority {answer.priority}")
    if answer.created:
        facts.append(f"created {span(max(0, (now - answer.created).total_seconds()))} ago")
    state = _STATES.get(answer.state, f"is {answer.state}")
    return f"{answer.job} {state}" + (f" ({', '.join(facts)})" if facts else "")


def _sections(answer: Explanation, now: datetime) -> list[tuple[str, Sequence[str]]]:
    cause, estimate = answer.cause, answer.estimate
    sections: list[tuple[str, Sequence[str]]] = [("Why", [cause.summary, *cause.details])]
    if answer.position and answer.position > 1:
        named = [each.job + _priority(each) for each in answer.ahead[:_NAMED]]
        more = answer.position - 1 - sum(each.job_count for each in answer.ahead[:_NAMED])
        sections.append(("Ahead", [", ".join(named) + (f" and {more:,} more" if more else "")]))
    sections.append(("Remedy", cause.remedies))
    if estimate:
        victims = [f"{each.job} in {each.cluster_queue}{_priority(each)}" for each in estimate.preempts]
        sections.append(("Preempts", victims))
        start = "Unknown" if estimate.start is None else when(estimate.start, now) if estimate.start > now else "Now"
        sections.append(("Start", [f"{start}. {estimate.reason}"]))
    return sections


def _priority(peer: Peer) -> str:
    return "" if peer.priority is None else f" (priority {peer.priority})"


def _lines(sections: Sequence[tuple[str, Sequence[str]]]) -> Iterator[str]:
    """Only a terminal gets them wrapped, so that grep finds whole sentences."""
    width = min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else sys.maxsize
    for title, texts in sections:
        for position, text in enumerate(texts):
            lead = ("" if position else f"{title}:").ljust(_MARGIN)
            indent = " " * (_MARGIN + 2)
            yield from textwrap.wrap(
                plain(text),
                width,
                initial_indent=lead,
                subsequent_indent=indent,
                break_on_hyphens=False,
                break_long_words=False,
            )
