"""What a step has decided about Workloads, until the driver is told."""

from collections.abc import Iterator

from kwota.api.config import Configuration
from kwota.api.workload import FINISHED, PODS_READY
from kwota.engine.messages import Deactivate, Decision, Expire, Failed, Save
from kwota.engine.model.infos import WorkloadInfo
from kwota.engine.workload.draft import Draft
from kwota.engine.workload.unadmitted import complete_conditions


class Outbox:
    """However often a Workload changes in a step, it is saved once."""

    def __init__(self, config: Configuration) -> None:
        self._config, self._is_detailed = config, config.enabled("UnadmittedWorkloadsObservability")
        self._changed: dict[WorkloadInfo, None] = {}
        self.failures: list[Failed] = []
        self.endings: dict[WorkloadInfo, Deactivate | Expire] = {}  # as of each one's last update

    def commit(self, info: WorkloadInfo, draft: Draft) -> None:
        if self._is_detailed:
            complete_conditions(draft, info.set_aside_for, self._config.enabled("UnadmittedWorkloadsExplicitStatus"))
        if draft.status is info.workload.status:
            return
        if PODS_READY not in draft.conditions and not draft.status.admission and not draft.holds(FINISHED):
            self.expect_pods(draft)
        info.workload = draft.result()
        info.urgent |= draft.urgent
        self._changed[info] = None

    def save_urgently(self, info: WorkloadInfo) -> None:
        info.urgent, self._changed[info] = True, None

    def expect_pods(self, draft: Draft) -> None:
        if self._config.wait_for_pods_ready and draft.workload.metadata.owner_references:
            draft.set_readiness("WaitForStart")  # its job would say so next, at the cost of another write

    def forget(self, info: WorkloadInfo) -> None:
        self._changed.pop(info, None)
        self.endings.pop(info, None)

    @property
    def has_decisions(self) -> bool:
        return bool(self._changed or self.endings or self.failures)

    def take_decisions(self) -> Iterator[Decision]:
        """Saves come first."""
        for info in self._changed:
            if info.workload is not info.told:
                info.told = info.workload
                yield Save(info.workload, info.urgent)
        self._changed = {}
        if self.endings or self.failures:
            yield from self.endings.values()
            yield from self.failures
            self.endings, self.failures = {}, []
