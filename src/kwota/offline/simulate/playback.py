"""Runs a `Player` on the virtual clock, which jumps to the next instant at which anything happens."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

from kwota.api import keys
from kwota.api.cluster import Node
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.queues import AdmissionCheck, LocalQueue
from kwota.api.status import Phase, phase_of
from kwota.api.unstructured import labels_of
from kwota.api.workload import Admission, Workload
from kwota.checks.provisioning.activity import provisions
from kwota.errors import KwotaError
from kwota.offline.memory.player import PlayedJob, Player
from kwota.offline.memory.predecessors import Awaited
from kwota.offline.results import JobResult, Simulation, State
from kwota.offline.simulate.alarms import Alarms
from kwota.offline.simulate.autoscaler import simulated_provisioner
from kwota.offline.simulate.figures import slowdown_of
from kwota.offline.simulate.meters import Meters
from kwota.offline.simulate.nodes import SimulatedNodes
from kwota.offline.simulate.pods import Arrival, TimedPods
from kwota.offline.simulate.summary import summarize

_FRUITLESS_TRIES = 10
_MOST_RETRIES_PLAYED = 1000
_MOST_YEARS = 1000


class Spectator:
    """Follows a playback, and may end it by raising an exception."""

    def admitted(self, job: JobResult, admission: Admission) -> None:
        pass

    def left(self, job: JobResult) -> None:
        """Its result is final."""

    def asks_after(self, position: int) -> float | None:
        """How long after the arrival of the job at this position it wants to be `told` why that does not run."""
        return None

    def told(self, job: JobResult, reason: str) -> None:
        pass


class Playback:
    """`Playback(config, objects, start).play(arrivals)`. Results count their seconds from `start`."""

    def __init__(
        self,
        config: Configuration,
        objects: Iterable[Object],
        start: datetime,
        spectator: Spectator | None = None,
        awaited: Iterable[Awaited] = (),
        checkpoint: timedelta | None = None,
    ) -> None:
        objects = list(objects)
        self._alarms = Alarms(start)
        is_provisioned = any(isinstance(obj, AdmissionCheck) and provisions(obj) for obj in objects)
        provisioner = partial(simulated_provisioner, self._alarms) if is_provisioned else None
        self.player: Player = Player(
            config, objects, start, self._changed, self._left, terse=True, provisioner=provisioner, awaited=awaited
        )
        has_nodes = any(isinstance(obj, Node) for obj in objects)
        self._nodes = SimulatedNodes(objects, lambda: self._alarms.now) if has_nodes else None
        self._meters = Meters(objects, start)
        self._routes = {obj.key: obj.spec.cluster_queue for obj in objects if isinstance(obj, LocalQueue)}
        self._spectator, self._checkpoint = spectator or Spectator(), checkpoint
        self._asked_about: list[TimedPods] = []
        self._results: list[JobResult] = []
        self._pods: dict[PlayedJob, TimedPods] = {}
        self._last_change = 0.0
        self._fruitless: Counter[PlayedJob] = Counter()  # evictions since any job last came or went
        self._out_of_patience = False
        retries = config.wait_for_pods_ready and config.wait_for_pods_ready.requeuing_strategy.backoff_limit_count
        self._patience = _FRUITLESS_TRIES + min(retries or 0, _MOST_RETRIES_PLAYED)

    def play(self, arrivals: Iterable[Arrival]) -> Simulation:
        """`arrivals` are in order of time."""
        coming = iter(arrivals)
        arrival = next(coming, None)
        notes = []
        while now := self._next_instant(arrival):
            if arrival is None and self._going_in_circles():
                notes.append(f"Stopped when the only jobs to start had been evicted {self._patience} times in a row")
                break
            self._alarms.advance(now)
            arrived = []
            while arrival and arrival.at <= now:
                arrived.append(self._receive(arrival))
                arrival = next(coming, None)
            self.player.settle(now, arrived)
            if self._nodes:
                self._nodes.step()
                self.player.settle(now)
            if self._asked_about:
                self._answer()
        end = self._last_change
        self.player.refresh_reasons()
        for played in self.player.jobs:
            self._conclude(self._pods[played])
        return summarize(self._results, self._meters, end, notes)

    def _answer(self) -> None:
        self.player.refresh_reasons()
        while self._asked_about:
            pods = self._asked_about.pop()
            self._spectator.told(pods.result, _reason(pods, _state(pods), self.player.why_not_running(pods.played)))

    def _next_instant(self, arrival: Arrival | None) -> datetime | None:
        soonest, engine = _earlier(arrival.at if arrival else None, self._alarms.next_at), self.player.engine
        if self._nodes:
            soonest = _earlier(soonest, self._nodes.wake_at)
        if soonest or engine.has_deadline:  # sampling usage goes on for ever, but alone it ends no job
            soonest = _earlier(soonest, engine.wake_at)
        if soonest and soonest.year - self._alarms.start.year > _MOST_YEARS:
            raise KwotaError(f"these jobs take over {_MOST_YEARS:,} years; are their times in seconds?")
        return soonest and max(soonest, self._alarms.now)

    def _going_in_circles(self) -> bool:
        """Jobs whose pods are never ready may be requeued for ever. Play on while any other is still under way."""
        if not self._out_of_patience:
            return False
        self._out_of_patience = False
        return all(self._fruitless[played] >= self._patience for played, pods in self._pods.items() if pods.under_way)

    def _receive(self, arrival: Arrival) -> PlayedJob:
        job = arrival.job
        if isinstance(job, Workload):
            namespace, queue = job.metadata.namespace, job.spec.queue_name
        else:
            namespace, queue = job["metadata"]["namespace"], labels_of(job).get(keys.QUEUE, "")
        self._last_change = self._alarms.seconds
        result = JobResult(arrival.name, namespace, queue, self._routes.get(f"{namespace}/{queue}"), self._last_change)
        self._results.append(result)
        pods = TimedPods(arrival, result, self._alarms, self._nodes, self.player.touch, self._checkpoint)
        if (seconds := self._spectator.asks_after(len(self._results) - 1)) is not None:
            self._alarms.set(timedelta(seconds=seconds), partial(self._asked_about.append, pods))
        self._pods[pods.played] = pods
        self._fruitless.clear()
        return pods.played

    def _changed(self, played: PlayedJob, before: Workload | None) -> None:
        old = before.status.admission if before else None
        new = played.workload.status.admission if played.workload else None
        if old is new:
            return
        self._last_change = now = self._alarms.seconds
        if new:
            self._meters.hold(now, new, 1)
            self._spectator.admitted(self._pods[played].result, new)
        if old:
            self._meters.hold(now, old, -1)
        if old and not new and played.workload and (runs := self._pods[played].result.runs) and runs[-1].evicted:
            self._meters.lose(old, now - runs[-1].start - runs[-1].saved)
            self._fruitless[played] += 1
            self._out_of_patience |= self._fruitless[played] >= self._patience

    def _left(self, played: PlayedJob) -> None:
        pods = self._pods.pop(played)
        self._conclude(pods)
        pods.result.ended = self._last_change = self._alarms.seconds
        self._fruitless.clear()
        self._out_of_patience = False
        self._spectator.left(pods.result)

    def _conclude(self, pods: TimedPods) -> None:
        result = pods.result
        result.state = _state(pods)
        result.evictions = sum(run.evicted is not None for run in result.runs)
        result.started = result.runs[0].start if result.runs else None
        if result.state in ("finished", "failed"):
            result.finished = self._alarms.seconds
        result.delay = pods.delay(result.state == "deactivated")
        result.slowdown = slowdown_of(result.delay, self._alarms.seconds - result.submitted - result.delay)
        if result.state != "finished":
            result.reason = _reason(pods, result.state, self.player.why_not_running(pods.played))


def _state(pods: TimedPods) -> State:
    workload = pods.played.workload
    if pods.outcome:
        return "finished" if pods.outcome.succeeded else "failed"
    if pods.played.started:
        return "running"
    if workload is None:
        return "pending"
    phase = phase_of(workload)
    if phase is Phase.FINISHED:
        return "failed"
    if not workload.spec.active:
        return "deactivated"
    return "pending" if phase is Phase.PENDING else "reserved"


def _reason(pods: TimedPods, state: State, hindrance: str) -> str:
    if pods.outcome:
        return pods.outcome.message
    if state == "running":
        return pods.hindrance or "It is evicted again and again"
    return ". ".join(filter(None, (pods.hindrance.rstrip("."), hindrance)))


def _earlier(first: datetime | None, second: datetime | None) -> datetime | None:
    return second if first is None or (second is not None and second < first) else first
