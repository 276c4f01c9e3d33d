"""One job across the fleet, as the rules for the manager and those for a worker both see it."""

from datetime import datetime, timedelta
from functools import cached_property

from kwota.api import keys, slices
from kwota.api.annotations import DISPATCH
from kwota.api.offers import ended_copies, is_done
from kwota.api.status import END_OF_TIME, Phase, dispatch_of, holds_quota, phase_of
from kwota.api.unstructured import Doc, annotations_of, dig, true_condition
from kwota.api.workload import ADMITTED, FINISHED, QUOTA_RESERVED, Workload
from kwota.checks.multikueue.activity import workers_of
from kwota.checks.multikueue.copies import has_another_limit
from kwota.checks.multikueue.facts import REFUSAL_LASTS, FleetFacts, WorkerRefusal
from kwota.jobs.framework.actions import TERMINATION_TARGET
from kwota.jobs.framework.stored import LONE_WORKLOAD, POD_GROUP, JobKey
from kwota.jobs.kind import Outcome
from kwota.jobs.kinds.leaderworkerset import LEADER_WORKER_SET, groups_of
from kwota.jobs.kinds.pod import POD
from kwota.jobs.kinds.serving import STATEFUL_SET, replicas_of

_MOST_REFUSALS = 32
_MOST_TIME_LOST = timedelta(seconds=10)  # of a time limit, before its job is chosen


def is_leaving(doc: Doc) -> bool:
    return dig(doc, "metadata", "deletionTimestamp") is not None


def group_number(workload: Workload) -> int:
    """Within a LeaderWorkerSet. Any other Workload is the first of its job."""
    text = workload.metadata.annotations.get(keys.COMPONENT_INDEX, "")
    return int(text) if text.isdecimal() else 0


class FleetJob:
    """A view of the facts, made for one decision."""

    def __init__(self, key: JobKey, facts: FleetFacts, now: datetime) -> None:
        self.key, self.facts, self.now = key, facts, now
        self.kind, self.workloads = facts.kind_of(key), facts.workloads_of(key)

    @cached_property
    def originals(self) -> dict[str, Doc]:
        """By key, without those that are being deleted."""
        docs = {key: stored.read() for key, stored in self.facts.originals[self.key].items()}
        return {key: doc for key, doc in docs.items() if not is_leaving(doc)}

    def copies_on(self, worker: str) -> dict[str, Doc]:
        return {key: stored.read() for key, stored in self.facts.copies[self.key, worker].items()}

    def lacking_on(self, worker: str) -> dict[str, Doc]:
        """The originals that have yet to run, and have no copy there."""
        kind, copies = self.kind, self.facts.copies[self.key, worker]
        return {key: doc for key, doc in self.originals.items() if kind and not (key in copies or kind.has_ended(doc))}

    def has_run_under(self, offer: Workload, worker: str) -> bool:
        """All that has yet to end here has a copy there, which the offer has paid for and which can tell its ending."""
        return not self._without_a_witness(offer, worker)

    def _without_a_witness(self, offer: Workload, worker: str) -> dict[str, Doc]:
        """The originals that have yet to end, and have no such copy."""
        paid = {owner.uid for owner in offer.metadata.owner_references}
        paid.update(copy.uid for copy in ended_copies(offer).values())
        copies = self.copies_on(worker)
        witnesses = {key for key, copy in copies.items() if copy["metadata"]["uid"] in paid and not is_leaving(copy)}
        kind, others = self.kind, (each for each in self.originals.items() if each[0] not in witnesses)
        return {key: doc for key, doc in others if kind and not kind.has_ended(doc)}

    def done_on(self, worker: str) -> list[tuple[Workload, Workload]]:
        """Each Workload that still holds quota for that worker, with its offer there, if that is done."""
        there = (each for each in self.workloads if each.status.cluster_name == worker and holds_quota(each))
        return [(each, offer) for each in there if (offer := self.offer_of(each, worker)) and is_done(offer)]

    def endings_by_offer(self, worker: str) -> dict[str, Outcome]:
        """Of the originals, by key, whose copies have ended and were deleted before the manager saw that."""
        if worker not in self.facts.connected:  # its copies may have yet to be listed
            return {}
        endings, adapter = {}, self.kind.adapter if self.kind else None
        for workload, offer in self.done_on(worker):
            if finished := offer.condition(FINISHED):
                successes = {uid: copy.succeeded for uid, copy in ended_copies(offer).items()}
                # On a Kueue worker only the condition tells. That will not do for pods: a stopped one may exit with 0.
                if adapter and adapter.ends and (owner := workload.metadata.controller):
                    successes[owner.uid] = finished.reason == "Succeeded"
                for key, doc in self._without_a_witness(offer, worker).items():
                    if (succeeded := successes.get(doc["metadata"]["uid"])) is not None:
                        endings[key] = Outcome(succeeded, finished.message)
        return endings

    def original_of(self, key: str, copy: Doc) -> Doc | None:
        """Not a later object of the same name. Kueue notes the original's UID only on the copy of a set."""
        original = self.originals.get(key)
        uid = dig(original, "metadata", "uid")
        return original if annotations_of(copy).get(keys.ORIGIN_UID, uid) == uid else None

    def is_wanted(self, workload: Workload) -> bool:
        """It has quota to run on, and a job that asks to."""
        has_quota = phase_of(workload) in (Phase.QUOTA_RESERVED, Phase.ADMITTED)
        if not has_quota or workload.metadata.deletion_timestamp:
            return False
        if self.kind is None:  # its kind has been turned off, which is no cause to stop it; or it is an orphan
            return self.key.sort != LONE_WORKLOAD or keys.JOB_UID not in workload.metadata.labels
        if (doc := next(iter(self.originals.values()), None)) is None or self.has_ended:
            return False
        owner = workload.metadata.controller
        uid = owner.uid if owner else workload.metadata.labels.get(keys.JOB_UID)
        if uid not in (None, doc["metadata"]["uid"]):
            return False
        if self.kind.built_in is STATEFUL_SET:
            return replicas_of(doc) > 0
        if self.kind.built_in is LEADER_WORKER_SET:
            return group_number(workload) < groups_of(doc)
        return not (self.kind.adapter and self.kind.adapter.on_hold(doc))

    @cached_property
    def running(self) -> list[Workload]:
        """Those that are stored as admitted on a worker, and are to go on there. Only they justify a copy."""
        chosen = (each for each in self.workloads if each.status.cluster_name and phase_of(each) is Phase.ADMITTED)
        return [each for each in chosen if self.is_wanted(each)]

    @cached_property
    def home(self) -> str | None:
        """The one worker on which a copy may run."""
        return self.running[0].status.cluster_name if self.running else None

    @cached_property
    def _first(self) -> Workload | None:
        """Of those that wait for a worker. The manager may have no quota left for a set's first group."""
        waiting = (each for each in self.workloads if phase_of(each) is Phase.QUOTA_RESERVED and self.is_wanted(each))
        return min(waiting, key=group_number, default=None)

    def successors_of(self, workload: Workload) -> list[Workload]:
        if not slices.is_marked_elastic(workload.metadata):
            return []
        return [each for each in self.workloads if holds_quota(each) and slices.replaces(each, workload)]

    def offer_of(self, workload: Workload, worker: str) -> Workload | None:
        """Never one of an earlier dispatch. One that Kueue made counts only where it was chosen."""
        offer = self.facts.offers[workload.key].get(worker)
        if offer is None:
            return None
        made_for = offer.metadata.annotations.get(DISPATCH)
        is_current = made_for == dispatch_of(workload) if made_for else workload.status.cluster_name == worker
        return offer if is_current else None

    def has_the_wrong_deadline(self, workload: Workload, offer: Workload, worker: str) -> bool:
        """From an offer's admission on, its time limit is fixed and runs, though the manager may be cut off.

        It goes by the time of connecting, not by now, or a worker whose clock is behind could never be chosen.
        """
        admitted, connected_at = offer.condition(ADMITTED), self.facts.connected_at.get(worker)
        if self.home or not (admitted and admitted.holds):  # a growth's offer pays for pods that run
            return False
        is_old = connected_at is not None and connected_at - admitted.last_transition_time > _MOST_TIME_LOST
        return has_another_limit(workload, offer) or (is_old and offer.spec.maximum_execution_time_seconds is not None)

    def refusal_by(self, worker: str) -> WorkerRefusal | None:
        refusal = self.facts.refusals[self.key].get(worker)
        if refusal is None:
            return None
        until = max(refusal.until, self._others_go_first_until or refusal.until)
        return refusal._replace(until=until) if until > self.now else None

    @cached_property
    def _others_go_first_until(self) -> datetime | None:
        """A refusal outlasts the back-off, or a worker that admits the job and refuses its copy would always win."""
        if self.home or all(each.holds(FINISHED) for each in self.workloads):
            return None
        first = self._first
        if not (first and (reserved := first.condition(QUOTA_RESERVED)) and (check := self.facts.check_of(first))):
            return END_OF_TIME
        return reserved.last_transition_time + min(2 ** (check.retry_count or 0), _MOST_REFUSALS) * REFUSAL_LASTS

    def speaks_for_its_original(self, worker: str, copy: Doc) -> bool:
        """Whether its status is the job's. How a copy ends once it is told to stop says nothing of the job."""
        if not is_leaving(copy):
            live = [each for each in self.workloads if not each.holds(FINISHED)]
            latest = live or [each for each in self.workloads if not slices.was_replaced(each)]
            return any(each.status.cluster_name == worker for each in latest)
        is_a_pod = self.kind is not None and self.kind.built_in is POD  # somebody may have drained its node
        return is_a_pod and worker == self.home and not true_condition(copy, TERMINATION_TARGET)

    def has_unsaved_ending(self, worker: str) -> bool:
        """Its copy has ended, and the manager has yet to store that. Without the copy the job would run again."""
        if (kind := self.kind) is None:
            return False
        return bool(self.endings_by_offer(worker)) or any(
            kind.has_ended(copy) and self.speaks_for_its_original(worker, copy) and not kind.has_ended(original)
            for key, copy in self.copies_on(worker).items()
            if (original := self.original_of(key, copy))
        )

    @cached_property
    def has_ended(self) -> bool:
        """By the manager's own objects. A pod group may get new pods."""
        kind = None if self.key.sort == POD_GROUP else self.kind
        return kind is not None and bool(self.originals) and all(map(kind.has_ended, self.originals.values()))

    def offers_on(self, worker: str) -> list[Workload]:
        """Of any dispatch."""
        return [offer for each in self.workloads if (offer := self.facts.offers[each.key].get(worker))]

    @property
    def has_stale_copies(self) -> bool:
        """On a worker that can be reached. They go before the job is offered or copied anywhere."""
        return any(worker != self.home and worker in self.facts.connected for worker in self.facts.holders_of(self.key))

    @property
    def why_not_dispatchable(self) -> str:
        """Empty if it can be, or has yet to be seen."""
        if self.key.sort == LONE_WORKLOAD:
            return "No multikueue adapter found, as the Workload has no job"
        if self.kind is None:
            return f'No multikueue adapter found for owner kind "{self.key.sort}"'
        path = self.kind.managed_by_path
        if path and any(dig(doc, *path) != keys.MULTIKUEUE_CONTROLLER for doc in self.originals.values()):
            field = ".".join(map(str, path))
            return f"The owner is not managed by Kueue: its {field} must be {keys.MULTIKUEUE_CONTROLLER}"
        return ""

    def is_ready_to_offer(self, workload: Workload) -> bool:
        """It has passed every other check, and nothing of an earlier dispatch may still run."""
        ours = self.facts.check_of(workload)
        if ours is None or ours.state != "Pending" or phase_of(workload) is not Phase.QUOTA_RESERVED:
            return False
        has_passed = all(check.state == "Ready" for check in workload.status.admission_checks if check is not ours)
        return has_passed and not self.has_stale_copies and not self.why_not_dispatchable

    def workers_allowed(self, workload: Workload) -> tuple[str, ...]:
        """A job is in one place: its first Workload finds a worker, and the others follow."""
        if self.home:
            return (self.home,)
        check = self.facts.check_of(workload)
        is_still_somewhere = any(each.status.cluster_name and holds_quota(each) for each in self.workloads)
        if check is None or is_still_somewhere or workload is not self._first:
            return ()
        return workers_of(self.facts.checks[check.name], self.facts.configs)
