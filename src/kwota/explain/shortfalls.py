"""Which quota a Workload lacks, by how much, who holds it and which limit keeps the rest from it."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import asdict, replace

from kwota.api.quantity import format_amount
from kwota.engine.accounts import PLANNED, Account, Node
from kwota.engine.core import Engine
from kwota.engine.flavors import Chooser, Shortage
from kwota.engine.lanes import Lane, Need
from kwota.engine.queues import Queue
from kwota.engine.records import Booking, Record
from kwota.explain.answers import Cause, Holder, Shortfall
from kwota.explain.forecast import deadline
from kwota.explain.phrases import labels_text, peer, requirement_text, sentence
from kwota.offline.wording import counted, some_of, span

NEVER_FITS = ("ResourceNotCovered", "NoFlavor", "ExceedsQuota", "ExceedsTopology")

_HOLDERS_LISTED = 20
_HOLDERS_NAMED = 4
_OTHERS_NAMED = 5


class Obstacle(NamedTuple):
    need: Need
    by_flavor: list[list[Shortage]]  # the nearest miss first, and in each the worst lack first

    @property
    def for_good(self) -> bool:
        return not self.by_flavor or _too_large(self.by_flavor[0][0])


def _too_large(shortage: Shortage) -> bool:
    return shortage.amount > shortage.account.most


def _missing(shortage: Shortage) -> int:
    return shortage.amount - shortage.account.free(PLANNED)


def _severity(shortage: Shortage) -> tuple[bool, float]:
    return _too_large(shortage), _missing(shortage) / shortage.amount


def _text(account: Account, amount: int) -> str:
    return format_amount(account.key[1], amount)


def _title(node: Node) -> str:
    return f"{'ClusterQueue' if node.leaf else 'cohort'} {node.name}"


class Shortfalls:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._holders: dict[Account, list[tuple[int, Booking]]] = {}

    def cause(self, record: Record, lane: Lane) -> Cause | None:
        """None if no amount is short."""
        obstacles = sorted(self._obstacles(record, lane), key=lambda each: not each.for_good)
        if not obstacles:
            return None
        need, by_flavor = obstacles[0]
        if not by_flavor:
            return self._no_flavor(record, lane.queue, need)
        pairs = [(each.need, shortage) for each in obstacles for flavor in each.by_flavor for shortage in flavor]
        shortfalls = [self._shortfall(record, *pair) for pair in pairs]
        cause = self._lack(by_flavor[0][0], shortfalls[0], _asker(record, need))
        cause.shortfalls = shortfalls
        cause.details += [
            f"Also short: {each.missing} {each.resource} of flavor {each.flavor}"
            f" ({each.requested} needed, {each.available} available, {each.maximum} at most)."
            for each in shortfalls[1 : 1 + _OTHERS_NAMED]
        ]
        cause.details += self._bars(record, lane.queue, need)
        raises = [f"{each.resource} by {each.missing}" for each in shortfalls[: len(by_flavor[0])]]
        flavor = shortfalls[0].flavor
        cause.remedies.append(f"Raise the ClusterQueue's nominalQuota in flavor {flavor}: {', '.join(raises)}.")
        return cause

    def _obstacles(self, record: Record, lane: Lane) -> Iterator[Obstacle]:
        """With the fewest pods that it would start with."""
        chooser = Chooser(record, lane, self._engine.config)
        chooser.demand = tuple(replace(pod_set, count=pod_set.min_count) for pod_set in record.demand)
        for need, shortages in chooser.choose().obstacles:
            by_flavor = [
                sorted((each for each in shortages if each.account in option.accounts), key=_severity, reverse=True)
                for option in need.options
            ]
            if all(by_flavor):
                yield Obstacle(need, sorted(by_flavor, key=lambda flavor: _severity(flavor[0])))

    def _shortfall(self, record: Record, need: Need, shortage: Shortage) -> Shortfall:
        account, holders = shortage.account, self._holders_of(shortage.account)
        return Shortfall(
            pod_set=record.demand[need.pod_sets[0]].name,
            flavor=account.key[0],
            resource=account.key[1],
            requested=_text(account, shortage.amount),
            available=_text(account, max(0, account.free(PLANNED))),
            missing=_text(account, _missing(shortage)),
            maximum=_text(account, account.most),
            holder_count=len(holders),
            holders=[
                Holder(
                    **asdict(peer(booking.record.workload, booking.queue.name)),
                    amount=_text(account, amount),
                    ends_by=deadline(booking.record.workload),
                )
                for amount, booking in holders[:_HOLDERS_LISTED]
            ],
        )

    def _holders_of(self, account: Account) -> list[tuple[int, Booking]]:
        """Those whose leaving would give the account more room, largest first."""
        if account not in self._holders:
            capped = _capped(account)
            found = [
                (booking.usage[theirs], booking)
                for queue in (capped.node if capped else account.node.root).subtree()
                if isinstance(queue, Queue) and (theirs := queue.accounts.get(account.key))
                if theirs is account or theirs.used[PLANNED] > theirs.kept
                for booking in queue.running
                if theirs in booking.usage
            ]
            self._holders[account] = sorted(found, key=lambda pair: (-pair[0], pair[1].record.arrival))
        return self._holders[account]

    def _lack(self, shortage: Shortage, facts: Shortfall, asker: str) -> Cause:
        account, queue = shortage.account, _title(shortage.account.node)
        asked = f"{asker} {facts.requested} {facts.resource} of flavor {facts.flavor}"
        if _too_large(shortage):
            cause = Cause("ExceedsQuota", f"{asked}, but {queue} can never get more than {facts.maximum}.")
            cause.remedies.append(f"Ask for at most {facts.maximum} {facts.resource}.")
        else:
            left = facts.available if account.free(PLANNED) > 0 else "none"
            cause = Cause("InsufficientQuota", f"{asked}, but {queue} can get {left} now: {facts.missing} short.")
            cause.remedies.append(f"Wait until running jobs have freed {facts.missing} {facts.resource}.")
            if account.free(PLANNED) > 0:
                cause.remedies.append(f"Ask for at most {facts.available} {facts.resource}.")
        used, quota = _text(account, account.used[PLANNED]), _text(account, account.quota)
        cause.details.append(sentence(f"{queue} has a quota of {quota} and uses {used}"))
        if facts.holders and cause.code != "ExceedsQuota":
            cause.details.append(_held_by(facts, account.node.name, self._engine.clock.now))
        _add_limits(cause, shortage)
        return cause

    def _no_flavor(self, record: Record, queue: Queue, need: Need) -> Cause:
        covered = [resource for group in queue.groups for resource in group.covered_resources]
        asker = _asker(record, need)
        if not need.resources:
            return Cause("ExceedsTopology", sentence(need.barred[0]), remedies=["Change its topology annotations."])
        if need.resources[0] not in covered:
            return Cause(
                "ResourceNotCovered",
                f"{asker} {need.resources[0]}, for which ClusterQueue {queue.name} has no quota.",
                [f"The ClusterQueue covers {some_of(covered, 8) or 'no resource'}."],
                ["Drop the request, add the resource to the ClusterQueue, or use another queue."],
            )
        first, *others = self._bars(record, queue, need)
        summary = f"No flavor of {some_of(need.resources)} in ClusterQueue {queue.name} suits its pods. {first}"
        return Cause(
            "NoFlavor", summary, others, ["Change the pods' selector, tolerations or topology, or use another queue."]
        )

    def _bars(self, record: Record, queue: Queue, need: Need) -> list[str]:
        group = next(group for group in queue.groups if need.resources[0] in group.covered_resources)
        allowed = {option.flavor for option in need.options}
        names = [flavor.name for flavor in group.flavors if flavor.name not in allowed]
        return [
            f"Flavor {name} has nodes with {labels_text(self._engine.setup.flavors[name].spec.node_labels)},"
            f" and the pods select {_selection(record, need)}."
            if "node affinity" in bar
            else sentence(bar)
            for name, bar in zip(names, need.barred, strict=True)
        ]


def _asker(record: Record, need: Need) -> str:
    pod_sets = [record.demand[i] for i in need.pod_sets]
    who = "It" if len(record.demand) == 1 else f"Up to its pod set {some_of([each.name for each in pod_sets])}, it"
    if any(each.min_count < each.count for each in pod_sets):
        return f"{who} needs, even with only {counted(sum(each.min_count for each in pod_sets), 'pod')},"
    return f"{who} needs"


def _selection(record: Record, need: Need) -> str:
    parts = []
    for constraints in (record.demand[i].constraints for i in need.pod_sets):
        terms = constraints.affinity.node_selector_terms if constraints.affinity else ()
        parts.append(labels_text(dict(constraints.node_selector)))
        parts.append(" or ".join(", ".join(map(requirement_text, term.match_expressions)) for term in terms))
    return "; ".join(dict.fromkeys(filter(None, parts)))


def _held_by(facts: Shortfall, queue: str, now: datetime) -> str:
    def named(holder: Holder) -> str:
        place = f" in {holder.cluster_queue}" if holder.workload and holder.cluster_queue != queue else ""
        end = f", for at most {span((holder.ends_by - now).total_seconds())} more" if holder.ends_by else ""
        return f"{holder.job} ({holder.amount}{place}{end})"

    more = facts.holder_count - _HOLDERS_NAMED
    rest = f" and {more:,} more" if more > 0 else ""
    return f"Held by {', '.join(map(named, facts.holders[:_HOLDERS_NAMED]))}{rest}."


def _lineage(account: Account) -> Iterator[Account]:
    above: Account | None = account
    while above is not None:
        yield above
        above = above.parent


def _gain_without_cap(account: Account, limited: Account) -> int:
    before, cap = account.free(PLANNED), limited.cap
    limited.cap = None
    gain, limited.cap = account.free(PLANNED) - before, cap
    return gain


def _capped(account: Account) -> Account | None:
    """The account, this or one above, whose borrowing limit is what bounds it now."""
    return next((each for each in _lineage(account) if _gain_without_cap(account, each)), None)


def _add_limits(cause: Cause, shortage: Shortage) -> None:
    """What keeps it from borrowing. A limit that alone stands in the way gives the cause its name."""
    account, missing, curable = shortage.account, _missing(shortage), cause.code == "InsufficientQuota"
    if account.node.parent is None:
        cause.details.append("It is in no cohort, so it cannot borrow.")
    elif (limited := _capped(account)) and limited.cap is not None:
        gain, limit = _gain_without_cap(account, limited), limited.cap - limited.quota
        setting = f"borrowingLimit of {_title(limited.node)}"
        unused = _text(account, gain)
        cause.details.append(f"The {setting} is {_text(account, limit)}, which keeps it from {unused} that is unused.")
        if gain >= missing:
            cause.code = "BorrowingLimit" if curable else cause.code
            cause.remedies.append(f"Raise the {setting} to {_text(account, limit + missing)}.")
    elif kept := _kept_from(account):
        lenders = some_of([f"{_text(account, unused)} in {_title(each.node)}" for each, unused in kept.items()])
        cause.details.append(f"A lendingLimit keeps it from what is unused: {lenders}.")
        if sum(kept.values()) >= missing:
            cause.code = "LendingLimit" if curable else cause.code
            cause.remedies.append(f"Raise the lendingLimit there by {_text(account, missing)}.")
    else:
        root = list(_lineage(account))[-1]
        used, quota = _text(account, root.used[PLANNED]), _text(account, root.quota)
        cause.details.append(f"Its cohort {root.node.name} has {quota} to share, of which {used} is in use.")


def _kept_from(account: Account) -> dict[Account, int]:
    """Unused quota that other branches of the tree do not lend."""
    ours = set(_lineage(account))
    theirs = (node.accounts.get(account.key) for node in account.node.root.subtree())
    return {a: a.kept - a.used[PLANNED] for a in theirs if a and a not in ours and a.kept > a.used[PLANNED]}
