"""What can be wrong with a QueuePolicy, and what is in force of one that was stored all the same."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from kwota.api.annotations import parse_duration
from kwota.api.meta import Object
from kwota.api.names import label_key_problem, suggestion
from kwota.api.quantity import ResourceList, parse_quantity
from kwota.api.queue_policy import Budget, Grant, Limit, QueuePolicy, QueuePolicySpec, RunTime, Window
from kwota.api.queues import ClusterQueue, ClusterQueueSpec

_LONGEST_RUN = timedelta(seconds=2**31 - 1)  # what a Workload's field holds


class Vetted(NamedTuple):
    """A policy without its faulty parts, so that one slip does not lift every other rule."""

    in_force: QueuePolicySpec
    problems: list[str]  # as "field: what is wrong"


def vet(spec: QueuePolicySpec, queue: ClusterQueueSpec | None = None) -> Vetted:
    """With no `queue`, only what is wrong whatever the ClusterQueue is like."""
    vetter = _Vetter(queue)
    in_force = QueuePolicySpec(
        run_time=vetter.run_time(spec.run_time),
        limits=tuple(vetter.limits(spec.limits)),
        budgets=tuple(vetter.budgets(spec.budgets)),
        grants=tuple(vetter.grants(spec.grants, spec.budgets)),
        windows=tuple(vetter.windows(spec.windows)),
    )
    return Vetted(in_force, vetter.problems)


def misfits(objects: Collection[Object]) -> Iterator[tuple[QueuePolicy, str]]:
    """What is wrong with each policy among these, given the ClusterQueues among them."""
    queues = {obj.key: obj.spec for obj in objects if isinstance(obj, ClusterQueue)}
    for policy in (obj for obj in objects if isinstance(obj, QueuePolicy)):
        if policy.key in queues:
            yield from ((policy, problem) for problem in vet(policy.spec, queues[policy.key]).problems)
        else:
            yield policy, f"metadata.name: there is no ClusterQueue of that name{suggestion(policy.key, queues)}"


class _Vetter:
    """Each method returns the sound part of its section, and notes the problems of the rest."""

    def __init__(self, queue: ClusterQueueSpec | None) -> None:
        self.problems: list[str] = []
        self._knows_queue = queue is not None
        groups = queue.resource_groups if queue else ()
        self._covered = [resource for group in groups for resource in group.covered_resources]
        self._flavors = {flavor.name: group.covered_resources for group in groups for flavor in group.flavors}

    def run_time(self, given: RunTime) -> RunTime:
        default = given.default if self._passes("spec.runTime.default", _duration_problem(given.default)) else ""
        most = given.max if self._passes("spec.runTime.max", _duration_problem(given.max)) else ""
        if default and most and parse_duration(default) > parse_duration(most):
            self.problems.append(f"spec.runTime.default: {default} is more than the max, {most}")
            default = ""
        return RunTime(default=default, max=most)

    def limits(self, limits: Sequence[Limit]) -> Iterator[Limit]:
        for index, limit in enumerate(limits):
            path = f"spec.limits[{index}]"
            if not limit.resources and limit.jobs is None:
                self.problems.append(f"{path}: needs resources or jobs")
            resources = self._amounts(f"{path}.resources", limit.resources)
            if resources or limit.jobs is not None:
                yield replace(limit, resources=resources)

    def budgets(self, budgets: Sequence[Budget]) -> Iterator[Budget]:
        seen: dict[tuple[str, str, str], int] = {}
        for index, budget in enumerate(budgets):
            path = f"spec.budgets[{index}]"
            first = seen.setdefault((budget.per, budget.resource, budget.period), index)
            if first != index:
                self.problems.append(f"{path}: has the same per, resource and period as budgets[{first}]")
            elif self._passes(f"{path}.resource", self._resource_problem(budget.resource)):
                yield budget

    def grants(self, grants: Sequence[Grant], budgets: Sequence[Budget]) -> Iterator[Grant]:
        for index, grant in enumerate(grants):
            if self._passes(f"spec.grants[{index}]", _grant_problem(grant, budgets)):
                yield grant

    def windows(self, windows: Sequence[Window]) -> Iterator[Window]:
        sound: list[Window] = []
        for index, window in enumerate(windows):
            path = f"spec.windows[{index}]"
            if not self._passes(path, _time_problem(window) or _overlap_problem(window, sound)):
                continue
            if self._knows_queue and window.flavor not in self._flavors:
                hint = suggestion(window.flavor, self._flavors)
                self.problems.append(f"{path}.flavor: {window.flavor!r} is no flavor of the ClusterQueue{hint}")
            elif quota := self._amounts(f"{path}.nominalQuota", window.nominal_quota, window.flavor):
                sound.append(replace(window, nominal_quota=quota))
        return iter(sound)

    def _amounts(self, path: str, amounts: ResourceList, flavor: str = "") -> ResourceList:
        return {
            resource: amount
            for resource, amount in amounts.items()
            if self._passes(f"{path}[{resource}]", self._resource_problem(resource, flavor) or _amount_problem(amount))
        }

    def _resource_problem(self, resource: str, flavor: str = "") -> str | None:
        if not self._knows_queue:
            return label_key_problem(resource)
        covered = self._flavors[flavor] if flavor else self._covered
        if resource in covered:
            return None
        where = f" in flavor {flavor}" if flavor else ""
        return f"the ClusterQueue does not cover {resource!r}{where}{suggestion(resource, covered)}"

    def _passes(self, path: str, problem: str | None) -> bool:
        if problem:
            self.problems.append(f"{path}: {problem}")
        return not problem


def _duration_problem(text: str) -> str | None:
    if not text:
        return None
    try:
        length = parse_duration(text)
    except ValueError as error:
        return str(error)
    return None if timedelta(seconds=1) <= length <= _LONGEST_RUN else f"{text!r} must be between 1s and 68 years"


def _amount_problem(amount: str | float) -> str | None:
    try:
        return f"{amount} is negative" if parse_quantity(amount) < 0 else None
    except ValueError as error:
        return str(error)


def _grant_problem(grant: Grant, budgets: Sequence[Budget]) -> str | None:
    if not any((budget.per, budget.resource) == (grant.per, grant.resource) for budget in budgets):
        return f"there is no budget of {grant.resource} per {grant.per}"
    if grant.per == "LocalQueue" and grant.account.count("/") != 1:
        return "account must be a LocalQueue, as NAMESPACE/NAME"
    if grant.per == "ClusterQueue" and grant.account:
        return "a budget per ClusterQueue has only one account, so name none"
    if grant.at.tzinfo is None:
        return "at needs a time zone, as in 2027-03-06T08:00:00Z"
    return None if grant.hours or grant.reset else "needs hours or reset"


def _time_problem(window: Window) -> str | None:
    if window.from_.tzinfo is None or window.until.tzinfo is None:
        return "from and until need a time zone, as in 2027-03-06T08:00:00Z"
    return "until must be later than from" if window.until <= window.from_ else None


def _overlap_problem(window: Window, earlier: Sequence[Window]) -> str | None:
    for other in earlier:
        is_concurrent = other.flavor == window.flavor and other.from_ < window.until and window.from_ < other.until
        if is_concurrent and (shared := sorted(other.nominal_quota.keys() & window.nominal_quota.keys())):
            return f"overlaps the window {other.name}, which also sets {shared[0]} in flavor {window.flavor}"
    return None
