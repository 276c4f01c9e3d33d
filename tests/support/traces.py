"""Traces, read from text."""

from kwota.offline.traces.read import read_traces
from kwota.offline.traces.request import TraceRequest
from kwota.offline.traces.rows import Vocabulary

GPU = "nvidia.com/gpu"
TEAMS = Vocabulary(frozenset({("default", "vision"), ("default", "speech")}), frozenset({GPU}), frozenset({"high"}))


def read_texts(folder, *texts, vocabulary=TEAMS, **flags):
    files = [folder / f"trace-{number}" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_traces(TraceRequest(tuple(files), **flags), vocabulary)


def outline(trace):
    """For each job: its queue, arrival, duration, limit, pods, and the GPUs of each."""
    return [
        (row.shape.queue, row.submit, row.duration, row.limit, row.shape.pods, dict(row.shape.requests).get(GPU))
        for row in trace.rows
    ]


def noted(result, *phrases):
    """Whether one note has them all."""
    return any(all(phrase in note for phrase in phrases) for note in result.notes)
