"""`limits` of a QueuePolicy."""

import random
from collections import Counter

import pytest

from kwota.api.reports import PodsLarger
from kwota.engine.messages import RefreshReasons
from kwota.engine.policies.limit_sieves import Sieve
from tests.support import objects
from tests.support.sim import Sim

STRICT = {"queueingStrategy": "StrictFIFO"}
BACKFILL = {"annotations": {"kwota/backfill": "true"}}


def limited(limit, cpu=10, **queue):
    sim = Sim()
    sim.queue("q", cpu=cpu, **queue)
    sim.policy("q", limits=[{"per": "User"} | limit])
    return sim


def for_seconds(seconds):
    return {"maximumExecutionTimeSeconds": seconds}


@pytest.mark.parametrize("spec", [{}, STRICT])
def test_a_job_at_its_limit_keeps_its_place_and_blocks_nobody(spec):
    sim = limited({"resources": {"cpu": 5}}, spec=spec)
    sim.submit("first", "q", user="ann", cpu=4)
    assert sim.submit("second", "q", user="ann", cpu=5) == []
    assert sim.reason("second") == "user ann may hold at most 5 cpu at once, which leaves no room for it"
    assert sim.engine.pending_by_blocker("q") == {"AtLimit": 1}
    assert sim.submit("other", "q", user="bob", cpu=5) == ["admit other"]
    assert sim.submit("later", "q", user="cy", cpu=5) == []
    assert sim.finish("first") == ["admit second"]


def test_a_limit_counts_over_all_flavors_and_what_is_borrowed():
    sim = Sim()
    sim.apply(objects.flavor("spot"), objects.cohort("all", {"spot": {"cpu": 20}}))
    sim.queue("q", {"default": {"cpu": 2}, "spot": {"cpu": 0}}, "all")
    sim.policy("q", limits=[{"per": "ClusterQueue", "resources": {"cpu": 5}}])
    for name in "abc":
        sim.submit(name, "q", cpu=2)
    assert sim.running() == {"a", "b"}
    assert sim.flavors("b") == {"cpu": "spot"}


def test_jobs_with_no_known_user_share_one_account():
    sim = limited({"jobs": 1})
    sim.submit("a", "q", cpu=1)
    assert sim.submit("b", "q", cpu=1) == []
    assert sim.reason("b").startswith("the unknown user may run at most 1 job at once")


def test_a_job_at_its_limit_preempts_nobody_not_even_its_own():
    sim = limited({"jobs": 1}, cpu=4, within="LowerPriority")
    sim.submit("own", "q", user="ann", cpu=2)
    sim.submit("other", "q", user="bob", cpu=2)
    assert sim.submit("urgent", "q", priority=9, user="ann", cpu=4) == []
    assert sim.finish("own") == ["evict other: InClusterQueue"]


def test_what_a_preemptor_is_promised_counts_before_it_starts():
    sim = limited({"jobs": 1}, cpu=5, within="LowerPriority")
    sim.submit("low", "q", user="bob", cpu=4)
    assert sim.submit("urgent", "q", priority=9, user="ann", cpu=4) == ["evict low: InClusterQueue"]
    assert sim.submit("small", "q", user="ann", cpu=1) == []
    assert sim.restart() == []
    assert sim.stopped("low") == ["release low", "admit urgent"]


def test_an_evicted_job_counts_until_its_pods_are_gone_and_is_given_back_once():
    sim = Sim()
    sim.queue("owner", cohort="all", reclaim="Any", cpu=4)
    sim.queue("q", cohort="all", cpu=1)
    sim.policy("q", limits=[{"per": "User", "jobs": 1}])
    sim.submit("borrower", "q", user="ann", cpu=4)
    for name in ("next", "last"):
        sim.submit(name, "q", user="ann", cpu=1)
    assert sim.submit("back", "owner", cpu=4) == ["evict borrower: InCohortReclamation"]
    assert sorted(sim.stopped("borrower")) == ["admit back", "admit next", "release borrower"]
    assert sim.finish("borrower") == []


def test_a_job_starts_with_as_many_pods_as_its_limit_has_room_for():
    sim = limited({"resources": {"cpu": 5}})
    sim.submit("first", "q", user="ann", cpu=2)
    assert sim.submit("wide", "q", user="ann", pods=8, min_pods=2, cpu=1) == ["admit wide"]
    assert sim["wide"].status.admission.pod_set_assignments[0].count == 3


def test_a_job_that_its_limit_can_never_allow_says_so():
    sim = limited({"resources": {"cpu": 5}}, spec=STRICT)
    assert sim.submit("huge", "q", user="ann", pods=3, cpu=2) == []
    assert sim.reason("huge") == "it needs 6 cpu, and a user may hold at most 5 cpu at once"
    assert sim.submit("next", "q", user="ann", cpu=1) == ["admit next"]
    assert sim.policy("q", limits=[{"per": "User", "resources": {"cpu": 7}}]) == ["admit huge"]


def test_a_lowered_limit_evicts_nothing_and_a_restart_counts_all_that_runs():
    sim = limited({"resources": {"cpu": 9}})
    for name in "abc":
        sim.submit(name, "q", user="ann", cpu=2)
    assert sim.policy("q", limits=[{"per": "User", "resources": {"cpu": 3}}]) == []
    assert sim.submit("d", "q", user="ann", cpu=1) == []
    assert sim.submit("free", "q", user="ann") == ["admit free"]
    assert sim.restart() + sim.finish("a") == []
    assert sim.finish("b") == ["admit d"]


def test_the_sound_part_of_a_faulty_policy_stays_in_force():
    sim = limited({"resources": {"cpu": 2, "gpu": 1}})
    sim.submit("a", "q", cpu=2)
    assert sim.submit("b", "q", cpu=2) == []
    assert sim.delete("QueuePolicy", "q") == ["admit b"]


@pytest.mark.parametrize(("cpu", "told"), [(3, []), (4, ["evict a: Outgrown"])])
def test_pods_that_turn_out_larger_do_not_pass_the_limit(cpu, told):
    sim = limited({"resources": {"cpu": 5}})
    for name in "ab":
        sim.submit(name, "q", user="ann", cpu=2)
    assert (
        sim.edit(
            "a", "metadata", annotations={"kwota/user": "ann", "kwota/pod-requests": f'{{"main": {{"cpu": {cpu}}}}}'}
        )
        == []
    )
    assert sim.settle(PodsLarger(sim["a"].key, running=False)) == told


def test_a_short_job_backfills_from_behind_a_longer_one_of_its_user():
    sim = Sim()
    sim.apply(objects.cluster_queue("q", {"default": {"cpu": 4}}, metadata=BACKFILL), objects.local_queue("q"))
    sim.policy("q", limits=[{"per": "User", "jobs": 1}])
    sim.submit("running", "q", user="bob", cpu=3, spec=for_seconds(100))
    sim.submit("held", "q", user="bob", cpu=4, spec=for_seconds(100))
    sim.submit("head", "q", user="cy", cpu=4)
    assert sim.submit("long", "q", user="ann", cpu=1, spec=for_seconds(500)) == []
    assert "would delay" in sim.reason("long")
    assert sim.submit("short", "q", user="ann", cpu=1, spec=for_seconds(50)) == ["admit short"]


def test_the_reason_of_a_job_that_is_kept_back_is_refreshed():
    sim = limited({"jobs": 1}, cpu=1)
    for name, user in ("a1", "ann"), ("b1", "bob"), ("a2", "ann"), ("a3", "ann"):
        sim.submit(name, "q", user=user, cpu=1)
    sim.finish("a1")
    sim.settle(RefreshReasons(10))
    assert "insufficient unused quota" in sim.reason("a3")


@pytest.mark.parametrize("per", ["User", "LocalQueue", "ClusterQueue"])
def test_the_end_of_a_job_moves_few_of_those_that_are_held(per, monkeypatch):
    sim = Sim()
    sim.queue("q", cpu=1000)
    sim.policy("q", limits=[{"per": per, "jobs": 1}])
    sim.apply(*(sim.make(f"j{n}", "q", user="ann", cpu=1, spec=for_seconds(9000 - n)) for n in range(200)))
    moved, move = [], Sieve._pass
    monkeypatch.setattr(Sieve, "_pass", lambda sieve, info: (moved.append(info), move(sieve, info)))
    assert sim.finish("j0") == ["admit j1"]
    assert len(moved) <= 2


class Textbook:
    """Walks the whole line after every change."""

    def __init__(self, is_strict):
        self.is_strict, self.limits, self.waiting, self.running = is_strict, [], [], {}

    def allows(self, job):
        for limit in self.limits:
            same = [job, *(each for each in self.running.values() if each[limit["per"]] == job[limit["per"]])]
            if len(same) > limit.get("jobs", 99):
                return False
            if any(job[name] and sum(each[name] for each in same) > most for name, most in limit["resources"].items()):
                return False
        return True

    def start_what_can(self):
        for job in sorted(self.waiting, key=lambda job: -job["priority"]):
            if not self.allows(job):
                continue
            if all(job[name] + sum(each[name] for each in self.running.values()) <= 12 for name in ("cpu", "gpu")):
                self.running[job["name"]] = job
                self.waiting.remove(job)
            elif self.is_strict:
                return


def random_limits(pick):
    return [
        {
            "per": per,
            "resources": {name: pick.randint(2, 9) for name in pick.sample(["cpu", "gpu"], pick.randint(1, 2))},
        }
        | pick.choice([{}, {"jobs": pick.randint(1, 4)}])
        for per in pick.choices(["User", "User", "LocalQueue", "ClusterQueue"], k=pick.randint(0, 3))
    ]


@pytest.mark.parametrize("seed", range(20))
def test_what_runs_is_what_a_walk_down_the_line_would_start(seed):
    pick, sim, starts = random.Random(seed), Sim(), Counter()
    model = Textbook(is_strict=seed % 2 == 1)
    sim.queue("q", cpu=12, gpu=12, spec=STRICT if model.is_strict else {})
    sim.apply(objects.local_queue("other", "q"))
    for number in range(70):
        act = "edit" if number == 0 else pick.choices(["submit", "end", "edit", "restart"], [12, 6, 1, 1])[0]
        if act == "edit":
            model.limits = random_limits(pick)
            sim.policy("q", limits=model.limits)
        elif act == "restart":
            sim.restart()
        elif act == "end" and model.running:
            name = pick.choice([*model.running, *model.running, *(job["name"] for job in model.waiting[:2])])
            model.running.pop(name, None)
            model.waiting = [job for job in model.waiting if job["name"] != name]
            sim.finish(name)
        else:
            job = {"name": f"j{number}", "priority": pick.choice([0, 0, 1]), "cpu": pick.randint(1, 5)}
            job |= {"gpu": pick.choice([0, 1, 3]), "User": pick.choice("abc"), "ClusterQueue": "q"}
            job["LocalQueue"] = pick.choice(["q", "other"])
            model.waiting.append(job)
            sim.submit(
                job["name"], job["LocalQueue"], job["priority"], user=job["User"], cpu=job["cpu"], gpu=job["gpu"]
            )
        model.start_what_can()
        assert sim.running() == set(model.running), (number, act)
        starts.update(model.running.keys())
    assert len(starts) > 3
