"""Jobs, read once, and the set-ups to play them in."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from kwota.api.annotations import ready_after
from kwota.api.charges import ignores_undeclared
from kwota.api.cluster import Node
from kwota.api.config import Configuration
from kwota.api.queues import ClusterQueue, LocalQueue, WorkloadPriorityClass
from kwota.api.unstructured import annotations_of
from kwota.errors import KwotaError
from kwota.jobs.catalogue import with_every_kind
from kwota.manifests import Manifest, load_configuration
from kwota.offline.frames import table_of
from kwota.offline.memory.predecessors import awaited_by
from kwota.offline.results import Simulation
from kwota.offline.setup import Setup, build_setup, is_job, is_other_job, read_files
from kwota.offline.simulate.arrivals import arrivals
from kwota.offline.simulate.autoscaler import provisioning_notes
from kwota.offline.simulate.calendar import as_of, missed_windows, start_of
from kwota.offline.simulate.input_notes import guessed_jobs, unrouted_jobs
from kwota.offline.simulate.other_kinds import add_other_kinds, is_for_other_kinds
from kwota.offline.simulate.own_times import with_own_times
from kwota.offline.simulate.playback import Playback, Spectator
from kwota.offline.simulate.row_links import RowLinks
from kwota.offline.simulate.scenario import Length, Moment, Scenario
from kwota.offline.traces.merge import beginning_at
from kwota.offline.traces.read import read_traces
from kwota.offline.traces.request import AmountsPer, Overruns, TraceRequest
from kwota.offline.traces.rows import Trace, Vocabulary
from kwota.offline.wording import counted

File = str | Path

_TRACE_ENDINGS = (".csv", ".swf", ".csv.gz", ".swf.gz")
_TEXT_ENDINGS = (".txt", ".tsv", ".psv", ".out", ".log")  # of a trace more often than of a manifest
_MAKE_A_WHOLE_SETUP = {"ResourceFlavor", "ClusterQueue", "LocalQueue"}


class Study:
    """One set of jobs, to be played in one set-up or several."""

    def __init__(
        self, files: Sequence[File], traces: TraceRequest, config: File | None = None, scenario: Scenario | None = None
    ) -> None:
        self._defaults = load_configuration(None)
        self._written, self._config = _read_manifests(files, config, self._defaults)
        queues = self._simulated([each for each in self._written if not _is_any_job(each)], self._config)
        trace = read_traces(traces, _vocabulary(queues))
        self._manifests, notes, start = with_own_times(self._written, self._config, trace.start)
        self._trace = beginning_at(start, trace, notes)
        self.setup = self._simulated(self._manifests, self._config)
        if not traces.sources and not self.setup.jobs:
            problem = "nothing to play: the manifests have no job that can be played, and there is no --trace"
            raise KwotaError("\n".join([problem, *self.setup.notes, *notes]))
        self._scenario = scenario or Scenario()
        self._played = self._scenario.choose(self.setup.jobs, self._trace)
        self.files = [*files, *([config] if config else [])]
        self.trace_files = [source for source in traces.sources if isinstance(source, str | Path)]
        self.compared_files: list[File] = []
        self.config_among_files = None if config or self._config is self._defaults else self._config

    @property
    def job_count(self) -> int:
        return len(self._played[0]) + len(self.played_trace.rows)

    @property
    def played_trace(self) -> Trace:
        return self._played[1]

    @property
    def objects(self) -> list[Manifest]:
        """All but the jobs."""
        return [manifest for manifest in self._manifests if not _is_any_job(manifest)]

    def with_objects(self, changes: Sequence[Manifest]) -> Setup:
        return self._simulated(_merged(self._manifests, changes), self._config)

    @property
    def cluster_queues(self) -> list[str]:
        return sorted(queue.key for queue in self.setup.of_type(ClusterQueue))

    def changed(self, files: Iterable[File]) -> Setup:
        """The same jobs in another set-up: a whole one, or the first with some objects replaced or added."""
        self.compared_files = list(files)
        others, config = read_files(self.compared_files, None, self._config)
        changes = [manifest for manifest in others if not _is_any_job(manifest)]
        if not changes and config is self._config:
            raise KwotaError("--compare: these files change nothing: they hold no queue, node or Configuration")
        setup = self._simulated(_merged(self._manifests, changes), config)
        own = [manifest.body for manifest in self._written if _is_any_job(manifest)]
        if (jobs := [manifest.body for manifest in others if _is_any_job(manifest)]) and jobs != own:
            setup.notes.append(
                f"Both set-ups play the first one's jobs: left out {counted(len(jobs), 'job')} of the second"
            )
        return setup

    def play(self, setup: Setup, spectator: Spectator | None = None) -> Simulation:
        jobs, trace = self._played if setup.jobs == self.setup.jobs else self._scenario.choose(setup.jobs, self._trace)
        classes = _priorities(self.setup) | _priorities(setup)
        setup.add_namespaces({row.shape.namespace for row in trace.rows})
        start = start_of(setup, trace)
        awaited = [*awaited_by(job.body for job in jobs), *RowLinks(trace.rows).awaited()]
        checkpoint = self._scenario.checkpoint_interval
        playback = Playback(_config_for(setup), as_of(start, setup.objects), start, spectator, awaited, checkpoint)
        result = playback.play(arrivals(jobs, trace.rows, classes, start))
        notes = [*setup.notes, *trace.notes, *result.notes]
        notes += [*unrouted_jobs(setup, result.jobs), *missed_windows(setup, start, result.end)]
        return replace(result, notes=notes, date=trace.start)

    def _simulated(self, manifests: Sequence[Manifest], config: Configuration) -> Setup:
        setup = build_setup([each for each in manifests if not is_for_other_kinds(each)], config, plays_autoscaler=True)
        add_other_kinds(setup, manifests, with_every_kind(config) if config is self._defaults else config)
        setup.notes += [*provisioning_notes(setup), *guessed_jobs(setup.jobs)]
        return setup


def simulate(
    *files: File,
    trace: object = None,
    config: File | None = None,
    queue: str | None = None,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    amounts: AmountsPer | None = None,
    where: str | Sequence[str] = (),
    header: str | None = None,
    overruns: Overruns | None = None,
    demand: float = 1,
    seed: int = 0,
    from_: Moment | None = None,
    to: Moment | None = None,
    checkpoint: Length | None = None,
) -> Simulation:
    """Play jobs in virtual time, as `kwota simulate` does. Raises `KwotaError` for bad input.

    `files` are manifests or folders of them; of two objects with one name, the later counts. `trace` is a file, a
    pandas or Polars frame, or a list of those. `config` is a Configuration file. The rest are the flags of their names.
    """
    given = trace if isinstance(trace, list | tuple) else [] if trace is None else [trace]
    sources = tuple(os.fspath(each) if isinstance(each, str | os.PathLike) else table_of(each) for each in given)
    tests = (where,) if isinstance(where, str) else tuple(where)
    traces = TraceRequest(
        tuple(filter(None, sources)), queue, columns or {}, units or {}, amounts, tests, header, overruns
    )
    study = Study(files, traces, config, Scenario(demand, from_, to, checkpoint, seed))
    return study.play(study.setup)


def _read_manifests(
    files: Sequence[File], config: File | None, defaults: Configuration
) -> tuple[list[Manifest], Configuration]:
    if trace := _first_with_ending(files, _TRACE_ENDINGS):
        raise KwotaError(f"{trace}: a trace goes after --trace")
    try:
        return read_files(files, config, defaults)
    except KwotaError as error:
        if text := _first_with_ending(files, _TEXT_ENDINGS):
            raise KwotaError(f"{error}\nIf {text} is a trace, it goes after --trace") from None
        raise


def _first_with_ending(files: Sequence[File], endings: tuple[str, ...]) -> File | None:
    return next((file for file in files if str(file).lower().endswith(endings)), None)


def _is_any_job(manifest: Manifest) -> bool:
    return is_job(manifest) or is_other_job(manifest)


def _config_for(setup: Setup) -> Configuration:
    """If all pods are ready as they start, no timeout can strike, and tracking readiness would only cost time."""
    rules = setup.config.wait_for_pods_ready
    slow = setup.of_type(Node) or any(ready_after(annotations_of(job.body)) for job in setup.jobs)
    if slow or (rules and rules.block_admission):
        return setup.config
    return msgspec.structs.replace(setup.config, wait_for_pods_ready=None)


def _merged(first: Sequence[Manifest], changes: Sequence[Manifest]) -> list[Manifest]:
    kinds = {manifest.kind for manifest in changes}
    dropped = (kinds | {"Cohort"}) - {"Namespace"} if kinds >= _MAKE_A_WHOLE_SETUP else set()
    kept = [manifest for manifest in first if manifest.kind not in dropped]
    return list({(manifest.kind, manifest.key): manifest for manifest in (*kept, *changes)}.values())


def _vocabulary(setup: Setup) -> Vocabulary:
    groups = [group for queue in setup.of_type(ClusterQueue) for group in queue.spec.resource_groups]
    inputs = {each.input for each in setup.config.resources.transformations}
    return Vocabulary(
        frozenset((queue.metadata.namespace, queue.metadata.name) for queue in setup.of_type(LocalQueue)),
        frozenset(inputs.union(*(group.covered_resources for group in groups))),
        frozenset(_priorities(setup)),
        ("",) if ignores_undeclared(setup.config) else setup.config.resources.exclude_resource_prefixes,
    )


def _priorities(setup: Setup) -> dict[str, int]:
    return {each.key: each.value for each in setup.of_type(WorkloadPriorityClass)}
