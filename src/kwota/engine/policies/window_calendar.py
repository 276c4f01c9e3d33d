"""The windows of one ClusterQueue, and how far each has come."""

from collections.abc import Iterator
from datetime import datetime

from kwota.api.queue_policy import QueuePolicy, WindowState, WindowStatus
from kwota.engine.model.clock import Timer
from kwota.engine.model.infos import ClusterQueueInfo
from kwota.engine.policies.window_outlook import QuotaChange
from kwota.engine.policies.window_victims import is_overdrawn
from kwota.engine.quota.measures import HELD
from kwota.engine.quota.tree import Account


class Calendar:
    """It is made anew whenever the queue or its policy changes, and whenever a window opens or closes.

    A raise is Closing until what it had let in has stopped. The status keeps that over a restart, which could not
    otherwise tell a raise that has just closed from quota that was lowered by an edit, for which nobody is evicted.
    """

    def __init__(self, queue: ClusterQueueInfo, policy: QueuePolicy, before: "Calendar | None", now: datetime) -> None:
        assert queue.policy
        self.queue, self._uid = queue, policy.metadata.uid
        self.changes = [QuotaChange.of(queue, window) for window in queue.policy.windows]
        known = before.statuses if before and before._uid == self._uid else policy.status.windows
        over, created = {each.name for each in known if each.state == "Over"}, policy.metadata.creation_timestamp
        self._states: dict[QuotaChange, WindowState] = {}
        for change in self.changes:
            window = change.window
            if now < window.until:
                self._states[change] = "Upcoming" if now < window.from_ else "Open"
            else:
                has_let_in = change.raised and (created is None or created < window.until)
                self._states[change] = "Closing" if has_let_in and window.name not in over else "Over"
        edges = (moment for each in self.changes for moment in (each.window.from_, each.window.until))
        self.next_turn = min((moment for moment in edges if moment > now), default=None)
        self.timer: Timer | None = None
        self.closing = [each for each in self.changes if self._states[each] == "Closing"]
        self._lowering = [each for each in self.changes if self._states[each] == "Open" and each.lowered]

    @property
    def statuses(self) -> tuple[WindowStatus, ...]:
        return tuple(WindowStatus(name=change.window.name, state=state) for change, state in self._states.items())

    @property
    def is_enforcing(self) -> bool:
        return bool(self._lowering or self.closing)

    def enforced(self) -> Iterator[tuple[Account, QuotaChange]]:
        """The accounts that must not be overdrawn, each with the window that demands it."""
        for change in (*self._lowering, *self.closing):
            for account in self._accounts(change):
                yield account, change

    def conclude(self) -> bool:
        """Whether a raise has come to be Over."""
        over = [each for each in self.closing if not any(is_overdrawn(a, HELD) for a in self._accounts(each))]
        for change in over:
            self._states[change] = "Over"
            self.closing.remove(change)
        return bool(over)

    def _accounts(self, change: QuotaChange) -> Iterator[Account]:
        for key in sorted(change.lowered if self._states[change] == "Open" else change.raised):
            yield from self.queue.account(key).lineage()
