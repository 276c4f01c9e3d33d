"""Jobs, read once, and the set-ups to play them in."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from kwota.api.annotations import ready_after
from kwota.api.cluster import Node
from kwota.api.config import Configuration
from kwota.api.queues import ClusterQueue, LocalQueue, WorkloadPriorityClass
from kwota.api.unstructured import annotations_of
from kwota.errors import KwotaError
from kwota.jobs.catalogue import with_every_kind
from kwota.manifests import Manifest, load_configuration
from kwota.offline.memory.predecessors import awaited_by
from kwota.offline.results import Simulation
from kwota.offline.setup import Setup, build_setup, is_job, is_other_job, read_files
from kwota.offline.simulate.arrivals import arrivals
from kwota.offline.simulate.autoscaler import provisioning_notes
from kwota.offline.simulate.calendar import as_of, missed_windows, start_of
from kwota.offline.simulate.other_kinds import add_other_kinds, is_for_other_kinds
from kwota.offline.simulate.playback import Playback, Spectator
from kwota.offline.simulate.row_links import RowLinks
from kwota.offline.simulate.scenario import Length, Moment, Scenario
from kwota.offline.traces.read import read_traces
from kwota.offline.traces.request import TraceRequest
from kwota.offline.traces.rows import Trace, Vocabulary
from kwota.offline.wording import counted

File = str | Path

_TRACE_ENDINGS = (".csv", ".swf", ".csv.gz", ".swf.gz")
_MAKE_A_WHOLE_SETUP = {"ResourceFlavor", "ClusterQueue", "LocalQueue"}


class Study:
    """One set of jobs, to be played in one set-up or several."""

    def __init__(
        self, files: Sequence[File], traces: TraceRequest, config: File | None = None, scenario: Scenario | None = None
    ) -> None:
        if stray := next((file for file in files if str(file).lower().endswith(_TRACE_ENDINGS)), None):
            raise KwotaError(f"{stray}: a trace goes after --trace")
        self._defaults = load_configuration(None)
        self._manifests, self._config = read_files(files, config, self._defaults)
        self.setup = self._simulated(self._manifests, self._config)
        if traces.queue and not traces.sources:
            raise KwotaError("--queue says where the jobs of an SWF trace go, so it needs --trace")
        if not traces.sources and not self.setup.jobs:
            problem = "nothing to play: the manifests have no job that can be played, and there is no --trace"
            raise KwotaError("\n".join([problem, *self.setup.notes]))
        self._trace = read_traces(traces, _vocabulary(self.setup))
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
        own = [manifest.body for manifest in self._manifests if _is_any_job(manifest)]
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
        notes = [*setup.notes, *trace.notes, *result.notes, *missed_windows(setup, start, result.end)]
        return replace(result, notes=notes, date=trace.start)

    def _simulated(self, manifests: Sequence[Manifest], config: Configuration) -> Setup:
        setup = build_setup([each for each in manifests if not is_for_other_kinds(each)], config, plays_autoscaler=True)
        add_other_kinds(setup, manifests, with_every_kind(config) if config is self._defaults else config)
        setup.notes += provisioning_notes(setup)
        return setup


def simulate(
    *files: File,
    trace: File | None = None,
    config: File | None = None,
    queue: str | None = None,
    demand: float = 1,
    seed: int = 0,
    from_: Moment | None = None,
    to: Moment | None = None,
    checkpoint: Length | None = None,
) -> Simulation:
    """Play jobs in virtual time, as `kwota simulate` does. Raises `KwotaError` for bad input.

    `files` are manifests or folders of them; of two objects with one name, the later counts. `trace` is a CSV or SWF
    file, `config` a Configuration file, and `queue` the LocalQueue for an SWF trace.
    """
    study = Study(
        files, TraceRequest((trace,) if trace else (), queue), config, Scenario(demand, from_, to, checkpoint, seed)
    )
    return study.play(study.setup)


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
    )


def _priorities(setup: Setup) -> dict[str, int]:
    return {each.key: each.value for each in setup.of_type(WorkloadPriorityClass)}
