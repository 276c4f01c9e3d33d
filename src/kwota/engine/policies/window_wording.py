"""What a Workload is told of the window that holds or evicts it."""

from datetime import datetime

from kwota.api.quantity import format_amount
from kwota.api.run_time import has_default_limit
from kwota.engine.blockers import PolicyBlocker, ReachesIntoWindow
from kwota.engine.model.infos import ClusterQueueInfo
from kwota.engine.policies.window_outlook import Claim, QuotaChange, WindowConflict
from kwota.engine.policy import Stop


def reaches_into(claim: Claim, conflict: WindowConflict) -> ReachesIntoWindow:
    (flavor, resource), change = conflict.account.key, conflict.change
    is_default = has_default_limit(claim.info.workload)
    limit = "its time limit, which is its queue's default," if is_default else "its time limit"
    reach = f"{limit} reaches into {_title(change)}"
    times = f"from {_time(conflict.start)} until {_time(change.window.until)}"
    needed, left = (format_amount(resource, amount) for amount in (conflict.needed, conflict.left))
    return ReachesIntoWindow(
        "ReachesIntoWindow",
        f"{reach}, which leaves it too little {resource} of flavor {flavor} {times}",
        figures=f"{reach}, {times}: it needs {needed} {resource} of flavor {flavor}, and could get {left} there",
        begins=conflict.start,
    )


def awaits(change: QuotaChange, moment: datetime) -> PolicyBlocker:
    event = f"{_title(change)} {'opens' if moment == change.window.from_ else 'closes'} at {_time(moment)}"
    text = f"it needs more of flavor {change.window.flavor} than its queue can get until {event}"
    return PolicyBlocker("AwaitsWindow", text, "Wait until then, or ask for less.")


def lowers(change: QuotaChange, queue: ClusterQueueInfo) -> str:
    quota = "its queue's quota" if change.queue is queue else f"the quota of ClusterQueue {change.queue.name}"
    return f"window {change.window.name} lowers {quota}"


def evicted_by(change: QuotaChange, now: datetime) -> Stop:
    window = change.window
    if now < window.until:
        what = f"lowers the quota of flavor {window.flavor} until {_time(window.until)}"
    else:
        what = f"raised the quota of flavor {window.flavor} only until {_time(window.until)}"
    return Stop("Window", f"The {_title(change)} {what}")


def _title(change: QuotaChange) -> str:
    return f"window {change.window.name} of ClusterQueue {change.queue.name}"


def _time(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")
