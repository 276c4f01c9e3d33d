"""Words for the quota that a Workload lacks: how much, who holds it and which limit keeps the rest from it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, partial

from msgspec import UNSET

from kwota.api.quantity import format_amount
from kwota.api.queues import ResourceFlavor
from kwota.api.workload import Workload
from kwota.engine.blockers import (
    BUDGET_NEEDS_TIME_LIMIT,
    EXCEEDS_BUDGET,
    EXCEEDS_LIMIT,
    EXCEEDS_RUN_TIME,
    ExclusionKind,
    Shortage,
)
from kwota.engine.views import (
    BorrowingLimit,
    ClusterQueueView,
    CohortQuota,
    LendingLimits,
    QuotaGap,
    QuotaNodeName,
    QuotaView,
)
from kwota.explain.answers import Cause, Holder, Shortfall
from kwota.explain.nameless import ViewersInspector
from kwota.explain.peers import holders
from kwota.explain.phrases import is_stand_in, labels_text, requirement_text, sentence
from kwota.offline.wording import counted, some_of, span

NEVER_FITS = (
    *("ResourceNotCovered", "NoFlavor", "ExceedsQuota", "ExceedsTopology"),
    *(EXCEEDS_LIMIT, EXCEEDS_RUN_TIME, EXCEEDS_BUDGET, BUDGET_NEEDS_TIME_LIMIT),
)

_HOLDERS_NAMED = 4
_OTHERS_NAMED = 5


class Shortfalls:
    """It remembers each queue's quota, so it is good only until the engine's next step."""

    def __init__(self, inspector: ViewersInspector, flavors: Mapping[str, ResourceFlavor]) -> None:
        self._inspector, self._flavors = inspector, flavors
        self._quota = cache(inspector.quota)
        self._holders = cache(self._listed_holders)

    def cause(self, workload: Workload, queue: ClusterQueueView) -> Cause | None:
        """None if no amount is short."""
        gaps = sorted(self._inspector.quota_gaps(workload.key), key=lambda gap: not gap.is_permanent)
        if not gaps:
            return None
        worst = _fullest(gaps)
        asker, gaps = _asker(workload, worst), [worst, *(gap for gap in gaps if gap is not worst)]
        if not worst.by_flavor:
            return self._no_flavor(worst, queue, asker)
        shortfalls = [self._shortfall(queue, gap, each) for gap in gaps for flavor in gap.by_flavor for each in flavor]
        cause = self._lack(queue, worst.by_flavor[0][0], shortfalls[0], asker)
        cause.shortfalls = shortfalls
        in_full = {(each.flavor, each.resource) for flavor in worst.by_flavor for each in flavor}
        own = sum(map(len, worst.by_flavor))
        others = shortfalls[1:own] + [each for each in shortfalls[own:] if (each.flavor, each.resource) not in in_full]
        cause.details += [
            f"Also short: {each.missing} {each.resource} of flavor {each.flavor}"
            f" ({each.requested} needed, {each.available} available, {each.maximum} at most)."
            for each in others[:_OTHERS_NAMED]
        ]
        cause.details += self._exclusions(worst)
        cause.remedies += self._raises(queue, [each for gap in gaps for each in gap.by_flavor[0]])
        return cause

    def holder_keys(self, queue: str, shortfalls: Sequence[Shortfall]) -> set[str]:
        """Of the Workloads behind their `holders`."""
        held = (pair for each in shortfalls for pair in self._quota(queue, each.flavor, each.resource).holders)
        return {view.workload.key for view, _ in held if not is_stand_in(view.workload)}

    def _raises(self, queue: ClusterQueueView, shortages: Sequence[Shortage]) -> list[str]:
        """A job beyond its queue's capacity needs one raise to run at all, and a larger one while others run."""
        free = {each: self._quota(queue.name, each.flavor, each.resource).free for each in shortages}
        now = _quota_raise({each: each.requested - free[each] for each in shortages})
        beyond = {each: each.requested - each.max_capacity for each in shortages if each.exceeds_capacity}
        return _at_all_and_now(_quota_raise(beyond) if beyond else now, now)

    def _shortfall(self, queue: ClusterQueueView, gap: QuotaGap, shortage: Shortage) -> Shortfall:
        quota = self._quota(queue.name, shortage.flavor, shortage.resource)
        text = partial(format_amount, shortage.resource)
        return Shortfall(
            pod_set=gap.pod_sets[0].name,
            flavor=shortage.flavor,
            resource=shortage.resource,
            requested=text(shortage.requested),
            available=text(max(0, quota.free)),
            missing=text(shortage.requested - quota.free),
            maximum=text(shortage.max_capacity),
            holder_count=quota.holder_count,
            holders=self._holders(queue.name, shortage.flavor, shortage.resource),
        )

    def _listed_holders(self, queue: str, flavor: str, resource: str) -> list[Holder]:
        return holders(self._quota(queue, flavor, resource).holders, resource)

    def _lack(self, queue: ClusterQueueView, shortage: Shortage, facts: Shortfall, asker: str) -> Cause:
        quota, title = self._quota(queue.name, shortage.flavor, shortage.resource), f"ClusterQueue {queue.name}"
        asked = f"{asker} {facts.requested} {facts.resource} of flavor {facts.flavor}"
        if shortage.exceeds_capacity:
            cause = Cause("ExceedsQuota", f"{asked}, but {title} can never get more than {facts.maximum}.")
            at_all, now = (f"ask for at most {most} {facts.resource}" for most in (facts.maximum, facts.available))
            cause.remedies += _at_all_and_now(at_all, now if quota.free > 0 else at_all)
        else:
            left = facts.available if quota.free > 0 else "none"
            cause = Cause("InsufficientQuota", f"{asked}, but {title} can get {left} now: {facts.missing} short.")
            cause.remedies.append(f"Wait until running jobs have freed {facts.missing} {facts.resource}.")
            if quota.free > 0:
                cause.remedies.append(f"Ask for at most {facts.available} {facts.resource}.")
        text = partial(format_amount, shortage.resource)
        cause.details.append(f"{title} has a quota of {text(quota.quota)} and uses {text(quota.used)}.")
        if facts.holders and not shortage.exceeds_capacity:
            cause.details.append(_held_by(facts, queue.name, self._inspector.now))
        _add_bound(cause, shortage, quota)
        return cause

    def _no_flavor(self, gap: QuotaGap, queue: ClusterQueueView, asker: str) -> Cause:
        kind = gap.exclusions[0].kind
        if kind is ExclusionKind.UNPLACEABLE:
            summary = sentence(gap.exclusions[0].text)
            return Cause("ExceedsTopology", summary, remedies=["Change its topology annotations."])
        if kind is ExclusionKind.NOT_COVERED:
            return Cause(
                "ResourceNotCovered",
                f"{asker} {gap.resources[0]}, for which ClusterQueue {queue.name} has no quota.",
                [f"The ClusterQueue covers {some_of(queue.covered_resources, 8) or 'no resource'}."],
                ["Drop the request, add the resource to the ClusterQueue, or use another queue."],
            )
        first, *others = self._exclusions(gap)
        summary = f"No flavor of {some_of(gap.resources)} in ClusterQueue {queue.name} suits its pods. {first}"
        remedy = "Change the pods' selector, tolerations or topology, or use another queue."
        return Cause("NoFlavor", summary, others, [remedy])

    def _exclusions(self, gap: QuotaGap) -> list[str]:
        return [
            f"Flavor {each.flavor} has nodes with {labels_text(self._flavors[each.flavor].spec.node_labels)},"
            f" and the pods select {_selection(gap)}."
            if each.kind is ExclusionKind.NODE_AFFINITY
            else sentence(each.text)
            for each in gap.exclusions
        ]


def _fullest(gaps: Sequence[QuotaGap]) -> QuotaGap:
    """The first, or the last that is like it: a pod set's amounts include those of the pod sets before it."""

    def likeness(gap: QuotaGap) -> tuple[bool, list[str]]:
        return gap.is_permanent, [shortages[0].flavor for shortages in gap.by_flavor]

    return [gap for gap in gaps if likeness(gap) == likeness(gaps[0])][-1] if gaps[0].by_flavor else gaps[0]


def _title(node: QuotaNodeName) -> str:
    return f"{'cohort' if node.is_cohort else 'ClusterQueue'} {node.name}"


def _quota_raise(amounts: Mapping[Shortage, int]) -> str:
    by_flavor: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for shortage, amount in amounts.items():
        by_flavor[shortage.flavor] |= Counter({shortage.resource: amount})  # a later pod set's includes the earlier
    parts = (
        f"in flavor {flavor}: " + ", ".join(f"{name} by {format_amount(name, n)}" for name, n in raises.items())
        for flavor, raises in by_flavor.items()
    )
    return f"raise the ClusterQueue's nominalQuota {'; '.join(parts)}"


def _at_all_and_now(at_all: str, now: str) -> list[str]:
    if at_all == now:
        return [sentence(now)]
    return [f"To let it run at all, {at_all}.", f"For it to fit now, {now}."]


def _asker(workload: Workload, gap: QuotaGap) -> str:
    names = some_of([each.name for each in gap.pod_sets])
    who = "It" if len(workload.spec.pod_sets) == 1 else f"Up to its pod set {names}, it"
    if any(each.min_pods < each.pods for each in gap.pod_sets):
        return f"{who} needs, even with only {counted(sum(each.min_pods for each in gap.pod_sets), 'pod')},"
    return f"{who} needs"


def _selection(gap: QuotaGap) -> str:
    parts = []
    for pod_set in gap.pod_sets:
        terms = pod_set.affinity.node_selector_terms if pod_set.affinity else ()
        parts.append(labels_text(pod_set.node_selector))
        parts.append(" or ".join(", ".join(map(requirement_text, term.match_expressions)) for term in terms))
    return "; ".join(dict.fromkeys(filter(None, parts)))


def _held_by(facts: Shortfall, queue: str, now: datetime) -> str:
    def named(holder: Holder) -> str:
        names_its_queue = holder.workload is None and holder.count is UNSET  # as a stand-in does
        place = "" if names_its_queue or holder.cluster_queue == queue else f" in {holder.cluster_queue}"
        end = f", for at most {span((holder.ends_by - now).total_seconds())} more" if holder.ends_by else ""
        return f"{holder.job} ({holder.amount}{place}{end})"

    first = facts.holders[:_HOLDERS_NAMED]
    more = facts.holder_count - sum(each.job_count for each in first)
    rest = f" and {more:,} more" if more > 0 else ""
    return f"Held by {', '.join(map(named, first))}{rest}."


def _add_bound(cause: Cause, shortage: Shortage, quota: QuotaView) -> None:
    """What keeps it from borrowing. A limit that alone stands in the way gives the cause its name."""
    missing, text = shortage.requested - quota.free, partial(format_amount, shortage.resource)
    least = shortage.requested - shortage.max_capacity if shortage.exceeds_capacity else missing
    match quota.bound:
        case None:
            cause.details.append("It is in no cohort, so it cannot borrow.")
        case BorrowingLimit(node, limit, unused):
            setting = f"borrowingLimit of {_title(node)}"
            cause.details.append(f"The {setting} is {text(limit)}, which keeps it from {text(unused)} that is unused.")
            if unused >= missing:
                cause.code = cause.code if shortage.exceeds_capacity else "BorrowingLimit"
                at_all, now = (f"raise the {setting} to {text(limit + n)}" for n in (least, missing))
                cause.remedies += _at_all_and_now(at_all, now)
        case LendingLimits(not_lent):
            lenders = some_of([f"{text(unused)} in {_title(node)}" for node, unused in not_lent.items()])
            cause.details.append(f"A lendingLimit keeps it from what is unused: {lenders}.")
            if sum(not_lent.values()) >= missing:
                cause.code = cause.code if shortage.exceeds_capacity else "LendingLimit"
                at_all, now = (f"raise the lendingLimit there by {text(n)}" for n in (least, missing))
                cause.remedies += _at_all_and_now(at_all, now)
        case CohortQuota(name, shared, used):
            cause.details.append(f"Its cohort {name} has {text(shared)} to share, of which {text(used)} is in use.")
