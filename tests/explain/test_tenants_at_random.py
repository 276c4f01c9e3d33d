"""On random clusters, a tenant gets an administrator's facts and no foreign name. KWOTA_SEEDS=500 looks further."""

import itertools
import os
import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import msgspec
import pytest

from kwota.api import keys
from kwota.api.annotations import AFTER
from kwota.api.cluster import Namespace
from kwota.api.config import AdmissionFairSharingConfig, FairSharingConfig, WaitForPodsReady
from kwota.api.dependencies import Link, Record, with_record
from kwota.api.quantity import parse_quantity
from kwota.api.status import Phase, phase_of
from kwota.api.users import USER
from kwota.api.viewer import Viewer
from kwota.explain.inquiry import Inquiry
from kwota.explain.visible import own_standings, visible_notes, visible_roots, visible_standings
from tests.engine.test_slices import successor
from tests.explain.test_causes import state_of
from tests.explain.test_estimates import COHORTS, QUEUES, random_queue
from tests.support import objects, racks
from tests.support.sim import Sim
from tests.support.windows import window

SEEDS = range(int(os.environ.get("KWOTA_SEEDS", "8")))
CANARY = "canary"  # it is in every name and text of the other namespaces
OURS, NAMESPACES = "ours", ("ours", f"{CANARY}-a", f"{CANARY}-b")
TENANT = Viewer("ours-ann", frozenset([OURS]), reads_all_queues=False)
ACTS, ACTS_BETWEEN_LOOKS = 36, 12
MOST_INSTANTS = 40


class Tenants:
    """Everything that a namespace's owners name or write begins with the namespace's name."""

    def __init__(self, seed):
        self._pick = pick = random.Random(seed)
        fair = FairSharingConfig(preemption_strategies=("LessThanOrEqualToFinalShare", "LessThanInitialShare"))
        readiness = WaitForPodsReady(timeout=timedelta(seconds=40), block_admission=pick.random() < 0.5)
        self._by_usage = pick.choice([None, None, AdmissionFairSharingConfig(usage_half_life_time=timedelta(hours=1))])
        self.sim = sim = Sim(
            fair_sharing=pick.choice([None, fair]),
            wait_for_pods_ready=pick.choice([None, None, None, readiness]),
            admission_fair_sharing=self._by_usage,
        )
        sim.apply(*(objects.build(Namespace, each) for each in NAMESPACES))
        self._has_racks, self._made = pick.random() < 0.25, 0
        if self._has_racks:
            nodes = (racks.node(f"b/r{n}/n{n}", 3, allocatable={"gpu": 4}) for n in range(2))
            sim.apply(racks.topology(), racks.racked_flavor("default"), *nodes)
        check = objects.admission_check("gate")
        answerer = pick.choice([check.spec.controller_name, keys.PROVISIONING_CONTROLLER])
        sim.apply(msgspec.structs.replace(check, spec=msgspec.structs.replace(check.spec, controller_name=answerer)))
        sim.apply(*(objects.cohort(name, parent=up) for name, up in COHORTS.items()))
        for name in QUEUES:
            sim.apply(*(objects.local_queue(f"{each}-{name}", name, each) for each in NAMESPACES), self._queue(name))
            sim.policy(name, **{section: rule for section, rule in self._rules().items() if pick.random() < 0.2})

    def _queue(self, name):
        queue = random_queue(self._pick, name, ["default"])
        theirs = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": NAMESPACES[1:]}
        other = objects.cluster_queue(
            name,
            {},
            admissionChecksStrategy={"admissionChecks": [{"name": "gate"}]},
            namespaceSelector={"matchExpressions": [theirs]},
            admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"},
        )
        odds = {"admission_checks_strategy": 0.15, "namespace_selector": 0.1, "admission_scope": bool(self._by_usage)}
        taken = {field: getattr(other.spec, field) for field, chance in odds.items() if self._pick.random() < chance}
        return msgspec.structs.replace(queue, spec=msgspec.structs.replace(queue.spec, **taken))

    def _rules(self):
        pick, pers = self._pick, ["User", "LocalQueue", "ClusterQueue"]
        budget = {"per": pick.choice(pers), "resource": "cpu", "period": "Day", "hours": pick.choice([0.01, 0.1])}
        budget |= pick.choice([{}, {"strict": True}, {"whenSpent": "Evict"}])
        return {
            "limits": [{"per": pick.choice(pers), "jobs": pick.randint(1, 2)}],
            "budgets": [budget],
            "windows": [window(opens := pick.randint(10, 90), opens + 40, cpu=pick.choice([0, 1, 8]))],
        }

    def job(self, namespace):
        pick, sim = self._pick, self.sim
        sim.now += timedelta(seconds=1)
        self._made += 1
        name, count = f"{namespace}-job-{self._made}", pick.choice([1, 1, 2, 3])
        requests = {"cpu": pick.randint(1, 4 // count), "gpu": pick.randint(0, 1)}
        requests |= {f"example.com/{namespace}": 1} if pick.random() < 0.04 else {}
        level = pick.choice(["rack"] * 9 + [f"{namespace}-level"])
        placement = {"required": level} if self._has_racks else None
        pod_sets = [
            objects.pod_set(requests, count, {"nodeSelector": selector}, name=part, topologyRequest=placement)
            for part in [f"{namespace}-workers", f"{namespace}-leader"][: pick.choice([1, 1, 1, 2])]
            for selector in [{"pool": namespace} if pick.random() < 0.04 else {}]
        ]
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": f"{name}-uid", "controller": True}
        metadata = {"labels": {keys.JOB_UID: owner["uid"]}, "ownerReferences": [owner]}
        metadata["annotations"] = {USER: f"{namespace}-{pick.choice(['ann', 'bob'])}"}
        earlier = self._any(lambda each: each.metadata.namespace == namespace) if pick.random() < 0.1 else None
        metadata["annotations"] |= {AFTER: earlier.job_owner.name} if earlier else {}
        queue, seconds = f"{namespace}-{pick.choice(QUEUES)}", pick.choice([None, 30, 60, 90, 200])
        made = objects.workload(
            name, queue, sim.now, pod_sets, pick.randint(0, 3), namespace, metadata, maximumExecutionTimeSeconds=seconds
        )
        links = earlier and {earlier.job_owner.name: Link("Job", earlier.job_owner.uid)}
        return with_record(made, Record(owner["uid"], links)) if links else made

    def _any(self, suits):
        return self._pick.choice([each for each in self.sim.workloads() if suits(each)] or [None])

    def _in_phase(self, phase):
        return self._any(lambda each: phase_of(each) is phase)

    def act(self):
        sim, roll = self.sim, self._pick.random()
        running, reserved = self._in_phase(Phase.ADMITTED), self._in_phase(Phase.QUOTA_RESERVED)
        if roll < 0.1 and (stopping := self._in_phase(Phase.STOPPING)):
            sim.stopped(stopping.key)
        elif 0.1 <= roll < 0.15 and running:
            sim.finish(running.key)
        elif 0.15 <= roll < 0.25 and running:
            sim.ready(running.key)
        elif 0.25 <= roll < 0.3 and running and len(running.spec.pod_sets) == 1:
            self._made += 1
            name = f"{running.metadata.namespace}-slice-{self._made}"
            sim.apply(successor(sim, running.key, name, running.spec.pod_sets[0].count + 1))
        elif 0.3 <= roll < 0.35 and reserved:
            sim.answer(reserved.key, gate=self._pick.choice(["Ready", "Retry"]))
        elif 0.35 <= roll < 0.4:
            sim.advance(self._pick.randint(1, 30))
        else:
            sim.apply(self.job(self._pick.choice(NAMESPACES)))


def moments(seed):
    """States, each with the drafts to ask about and the keys of our Workloads."""
    tenants = Tenants(seed)
    for look in range(ACTS // ACTS_BETWEEN_LOOKS):
        for _ in range(ACTS_BETWEEN_LOOKS):
            tenants.act()
        drafts = [tenants.job(OURS)] if look % 2 else []
        tenants.sim.advance(0)
        state = replace(state_of(tenants.sim), notes=[f"Left out Workload {CANARY}-a/odd, which Kwota cannot read."])
        yield (
            state,
            drafts,
            [each.key for each in (*tenants.sim.workloads(), *drafts) if each.metadata.namespace == OURS],
        )


@pytest.fixture(autouse=True)
def forecasts_are_bounded_by_instants(monkeypatch):
    """Budgets renew for ever, and by the real clock two forecasts would not get equally far."""
    monkeypatch.setattr("kwota.explain.forecast.time", SimpleNamespace(monotonic=itertools.count().__next__))


def told(state, drafts, ours):
    inquiry = Inquiry(state, drafts)
    return inquiry.briefs(ours), inquiry.explain(ours, seconds=MOST_INSTANTS)


def summed(peers, amount_of):
    """Our own jobs one by one, and the others by ClusterQueue."""
    totals = Counter()
    for each in peers:
        totals[each.cluster_queue, each.job if each.job.startswith(f"{OURS}/") else None] += amount_of(each)
    return totals


def facts(answer):
    def jobs(peers):
        return summed(peers, lambda each: each.job_count)

    shortfalls = [
        (msgspec.structs.replace(each, holders=[]), summed(each.holders, lambda held: parse_quantity(held.amount)))
        for each in answer.cause.shortfalls
    ]
    start = answer.estimate and (answer.estimate.start, jobs(answer.estimate.preempts))
    return (
        answer.state,
        answer.cause.code,
        len(answer.cause.remedies),
        answer.position,
        jobs(answer.ahead),
        shortfalls,
        start,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tenant_gets_the_same_facts_and_no_foreign_name(seed):
    names_hidden = 0
    for state, drafts, ours in moments(seed):
        tenants_state = replace(state, viewer=TENANT)
        (true_briefs, true_answers), (briefs, answers) = told(state, drafts, ours), told(tenants_state, drafts, ours)
        shown = [show(tenants_state) for show in (visible_roots, visible_standings, own_standings, visible_notes)]
        for each in (*answers, *briefs.values(), *shown):
            assert CANARY not in repr(each).lower()
        assert list(map(facts, answers)) == list(map(facts, true_answers))
        assert {key: (each.code, each.is_stuck) for key, each in briefs.items()} == {
            key: (each.code, each.is_stuck) for key, each in true_briefs.items()
        }
        names_hidden += repr(true_answers).count(CANARY)
    assert names_hidden
