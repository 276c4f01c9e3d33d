"""Words for what windows do to a job: one holds it back, changes the quota that it lacks, or may evict it."""

from collections.abc import Iterator

from kwota.api import keys
from kwota.api.cluster_state import ClusterState
from kwota.api.quantity import amount_of, format_amount
from kwota.api.queue_policy import QueuePolicy, Window
from kwota.api.queues import ClusterQueue
from kwota.api.run_time import has_default_limit
from kwota.api.status import END_OF_TIME, run_deadline, time_left
from kwota.api.windows import changes_of, is_open, windows_of
from kwota.api.workload import Workload
from kwota.engine.blockers import ReachesIntoWindow
from kwota.engine.views import ClusterQueueView, Stage, Threat, WorkloadView
from kwota.explain.answers import Cause, Shortfall
from kwota.explain.nameless import ViewersInspector
from kwota.explain.phrases import sentence, when
from kwota.offline.wording import span


class WindowWords:
    """Good only until the engine's next step."""

    def __init__(self, inspector: ViewersInspector, state: ClusterState) -> None:
        self._inspector, self._now = inspector, inspector.now
        policies = {each.key: each for each in state.of_type(QueuePolicy)}
        queues = [each for each in state.of_type(ClusterQueue) if each.key in policies]
        self._windows = {queue.key: (queue, windows_of(queue, policies[queue.key])) for queue in queues}

    def held(self, workload: Workload, blocker: ReachesIntoWindow, lack: Cause | None) -> Cause:
        """`lack` is what it lacks at present, if anything."""
        left = time_left(workload) or 0
        whose = "its queue's default" if has_default_limit(workload) else "its own"
        details = [f"Its time limit is {whose}, and lets it run for {span(left)}."]
        details.append(f"The quota falls at {when(blocker.begins, self._now)}.")
        cause = Cause(blocker.code, sentence(blocker.figures), details)
        seconds = int((blocker.begins - self._now).total_seconds())
        limit = seconds + (workload.status.accumulated_past_execution_time_seconds or 0)  # earlier runs count too
        shorter = f"a time limit under {span(limit)} (the label {keys.MAX_EXEC_TIME} under {limit})"
        if seconds > 0 and self._would_start(workload.key, limit):
            cause.remedies.append(f"With {shorter} it could start now.")
        elif seconds > 0:
            cause.details.append(f"With {shorter} it would end before that, but could still not start now.")
        if lack:
            cause.details.append(lack.summary)
        cause.remedies.append("Wait until the window has closed. It keeps its place in line.")
        return cause

    def behind(self, shortfall: Shortfall, queue: ClusterQueueView) -> Iterator[str]:
        """The open windows that change what a queue can get of what a job lacks."""
        key = (shortfall.flavor, shortfall.resource)
        for name in (name for name in queue.tree if name in self._windows):
            owner, windows = self._windows[name]
            for window in (each for each in windows if is_open(each, self._now)):
                if change := changes_of(window, owner.spec.resource_groups).get(key):
                    amount = amount_of(shortfall.resource, window.nominal_quota[shortfall.resource])
                    usual, present = (format_amount(shortfall.resource, n) for n in (amount - change, amount))
                    yield (
                        f"Window {window.name} {'raises' if change > 0 else 'lowers'} the quota of ClusterQueue {name}"
                        f" from {usual} to {present} until {when(min(window.until, END_OF_TIME), self._now)}."
                    )

    def threat(self, view: WorkloadView) -> str | None:
        """The next time that quota falls under a job that would not fit then, or has not been found to."""
        if view.stage is not Stage.RESERVED:
            return None
        end = run_deadline(view.workload) or END_OF_TIME
        threats = filter(None, (self._inspector.threat_to(view.workload.key), *self._untested_falls(view)))
        first = min((each for each in threats if self._now < each.time < end), default=None)
        return f"It may be evicted at {when(first.time, self._now)}, when {first.event}." if first else None

    def _untested_falls(self, view: WorkloadView) -> Iterator[Threat]:
        """Those of its own queue's quota for which no room is kept for it."""
        if view.cluster_queue not in self._windows:
            return
        queue, windows = self._windows[view.cluster_queue]
        for window in windows:
            changes = _changes_to_what_it_holds(view.workload, window, queue)
            if any(change < 0 for change in changes) and time_left(view.workload) is None:
                yield Threat(window.from_, f"window {window.name} lowers its queue's quota")
            if any(change > 0 for change in changes) and window.from_ <= self._now:
                yield Threat(window.until, f"window {window.name} ceases to raise its queue's quota")

    def _would_start(self, key: str, limit: int) -> bool:
        head = self._inspector.strict_head_before(key)
        return not head and self._inspector.attempt(key, time_limit=limit).possible


def _changes_to_what_it_holds(workload: Workload, window: Window, queue: ClusterQueue) -> list[int]:
    given = workload.status.admission.pod_set_assignments if workload.status.admission else ()
    held = {(flavor, resource) for each in given for resource, flavor in each.flavors.items()}
    return [change for key, change in changes_of(window, queue.spec.resource_groups).items() if key in held]
