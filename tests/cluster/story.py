"""What happened in one run, in order, for whoever has to understand a failure."""

import msgspec

from kwota.jobs.framework.actions import DeletePod, Notify, PatchJob
from tests.cluster.reading import charge


class Story:
    def __init__(self, driver, is_told, place="", lines=None):
        """The clusters of a fleet share their `lines`."""
        self.lines, self._driver, self._is_told, self._place = [] if lines is None else lines, driver, is_told, place
        if is_told:
            driver.watch(self._tell_change)

    def tell(self, line):
        if self._is_told:
            self.lines.append(f"{self._driver.now:%H:%M:%S} {self._place}{line}")

    def tell_setup(self, setup):
        if self._is_told:
            self.tell(f"features: {', '.join(setup.features)}")
            self.tell(f"{setup.config.fair_sharing}, {setup.config.wait_for_pods_ready}")
            for obj in (*setup.cohorts, *setup.cluster_queues):
                self.tell(f"{obj.kind} {obj.key}: {msgspec.json.encode(obj.spec).decode()}")

    def tell_action(self, action):
        if not self._is_told:
            return
        match action:
            case Notify():
                self.tell(f"  event on {action.target.metadata.name}: {action.reason}: {action.message}")
            case DeletePod():
                self.tell(f"  Kwota deletes pod {action.target.metadata.name}")
            case PatchJob():
                self.tell(f"  Kwota patches {action.target.metadata.name}: {str(action.patch)[:120]}")

    def _tell_change(self, before, after, urgent):
        if _summary(before) != _summary(after):
            self.tell(f"  Workload {(after or before).metadata.name}: {_summary(after)}")


def _summary(workload):
    if workload is None:
        return "gone"
    words = [f"{each.type}({each.reason})" for each in workload.status.conditions if each.status == "True"]
    words += [f"[{c.message}]" for c in workload.status.conditions if (c.type, c.status) == ("QuotaReserved", "False")]
    words += [f"{check.name}={check.state}" for check in workload.status.admission_checks]
    words += [f"{'/'.join(account)}={amount}" for account, amount in charge(workload).items()]
    words += [f"on {name}" for name in [workload.status.cluster_name] if name]
    words += ["inactive"] * (not workload.spec.active) + ["deleted"] * bool(workload.metadata.deletion_timestamp)
    return " ".join(words) or "pending"
