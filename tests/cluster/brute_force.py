"""Whom a Workload may and must preempt, found by trying every order. For one flavor of each resource, and few jobs."""

from itertools import permutations

from tests.cluster.reading import charge, need, placed, require, total
from tests.cluster.setups import FINAL

MOST_CANDIDATES = 6


class Claim:
    """A Workload's claim to quota, among the `holders` that would keep theirs if it did not preempt."""

    def __init__(self, workload, queue, holders, quota, config):
        self._workload, self._queue, self._holders, self._quota, self._config = workload, queue, holders, quota, config
        self._rules = quota.queues[queue].spec.preemption
        self._strategies = config.fair_sharing.preemption_strategies if config.fair_sharing else ()
        self._charges = {holder.key: charge(holder) for holder in holders}
        self._need = placed(need(workload), queue, "green")
        self._short = quota.short(self._usage(()), self._need)

    def check(self, victims):
        told = f"{self._workload.key} evicts {[victim.key for victim in victims]}"
        require(self._short, "a victim is not needed", f"{told}, although it fits")
        require(self._fits(victims), "a preemption makes no room", told)
        for victim in victims:
            require(self._is_needed(victim, victims), "a victim is not needed", f"{told}, even {victim.key}")
            require(self._is_candidate(victim), "a victim is not allowed", told)
        own = [victim for victim in victims if _queue_of(victim) == self._queue]
        others = [victim for victim in victims if _queue_of(victim) != self._queue]
        is_allowed = any(
            all(self._may_take(victim, [*own, *order[:n]], self._strategies) for n, victim in enumerate(order))
            for order in permutations(others)
        )
        require(is_allowed, "a preemption is unfair" if self._strategies else "a victim is not allowed", told)

    def is_due(self, is_protected):
        """Whether it gets its room in whatever order the victims are picked."""
        candidates = [each for each in self._holders if self._is_sure_candidate(each) and not is_protected(each)]
        own = [each for each in candidates if _queue_of(each) == self._queue]
        if not self._may_preempt() or len(candidates) > MOST_CANDIDATES:
            return False
        if self._fits(own):
            return True
        # Under fair sharing, a victim of its own changes the share that the others are measured against.
        has_own = any(self._is_candidate(each) for each in self._holders if _queue_of(each) == self._queue)
        others = [each for each in candidates if _queue_of(each) != self._queue]
        return not (has_own and self._strategies) and self._always_finds_room([], others)

    def _always_finds_room(self, gone, candidates):
        if self._fits(gone):
            return not self._may_be_preempted_back(gone)
        if moves := [each for each in candidates if self._may_take(each, gone, self._strategies[:1])]:
            return all(self._always_finds_room([*gone, m], [c for c in candidates if c is not m]) for m in moves)
        last_moves = [each for each in candidates if self._may_take(each, gone, self._strategies)]
        return bool(last_moves) and all(self._always_finds_room([*gone, move], []) for move in last_moves)

    def _may_be_preempted_back(self, victims):
        """A victim that can preempt anybody on its return may set off a chain that ends at this Workload."""
        if not self._borrows(victims, self._need):
            return False
        if len(victims) > 1:
            return any(
                self._quota.queues[_queue_of(v)].spec.preemption.reclaim_within_cohort != "Never" for v in victims
            )
        [victim] = victims
        stayers = [holder for holder in self._holders if holder is not victim]
        back = Claim(victim, _queue_of(victim), stayers, self._quota, self._config)
        back._charges[self._workload.key] = self._need
        back._short = self._quota.short(back._usage(()), back._need)
        if back._rules.reclaim_within_cohort == "Never":
            return False
        return back._may_take(self._workload, [], back._strategies, self._queue) or any(
            back._is_candidate(each) and (_queue_of(each) == back._queue or back._may_take(each, [], back._strategies))
            for each in stayers
        )

    def _usage(self, gone):
        keys = {each.key for each in gone}
        return total(usage for key, usage in self._charges.items() if key not in keys)

    def _fits(self, gone):
        return self._quota.fits(self._usage(gone), self._need)

    def _borrows(self, gone, accounts):
        return self._quota.borrows(self._usage(gone) + self._need, self._queue, accounts)

    def _may_preempt(self):
        by_share = self._strategies and self._rules.reclaim_within_cohort != "Never"
        is_its_own = all(self._need[account] <= self._quota.nominal[account] for account in self._short)
        return is_its_own or by_share or self._rules.borrow_within_cohort.policy != "Never"

    def _setting_for(self, holder):
        is_own = _queue_of(holder) == self._queue
        return self._rules.within_cluster_queue if is_own else self._rules.reclaim_within_cohort

    def _is_candidate(self, holder):
        is_equal = holder.spec.priority == self._workload.spec.priority
        return self._is_sure_candidate(holder) or (
            is_equal and self._setting_for(holder) == "LowerOrNewerEqualPriority"
        )

    def _is_sure_candidate(self, holder):
        setting = self._setting_for(holder)
        is_outranked = setting == "Any" or (setting != "Never" and holder.spec.priority < self._workload.spec.priority)
        lacking = {account[1:] for account in self._short}
        return is_outranked and any(account[1:] in lacking for account in self._charges[holder.key])

    def _is_needed(self, victim, victims):
        rest = [each for each in victims if each is not victim]
        spares_a_loan = self._borrows(rest, self._need) and not self._borrows(victims, self._need)
        return not self._fits(rest) or (spares_a_loan and not self._strategies)

    def _may_take(self, victim, gone, strategies, queue=None):
        """Whether a Workload of another queue may go, after those that are gone already."""
        queue, usage = queue or _queue_of(victim), self._usage(gone) + self._need
        if not self._quota.borrows(usage, queue, self._short):
            return False
        if not strategies:
            is_outranked = victim.spec.priority < self._workload.spec.priority
            return not self._borrows(gone, self._need) or (
                is_outranked and self._rules.borrow_within_cohort.policy != "Never"
            )
        ours, initial = self._quota.share(usage, self._queue), self._quota.share(usage, queue)
        final = self._quota.share(usage - self._charges[victim.key], queue)
        is_fair = any(ours <= final if strategy == FINAL else ours < initial for strategy in strategies)
        return is_fair or not self._borrows(gone, self._short)


def _queue_of(holder):
    return holder.status.admission.cluster_queue
