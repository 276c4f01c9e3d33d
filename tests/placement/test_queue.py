from datetime import timedelta

from kwota.api.events import Deleted, Observed
from kwota.placement.messages import BindFailed
from tests.support.placement import (
    START,
    Bench,
    claim,
    device,
    device_class,
    devices,
    near,
    node,
    pod,
    term,
    typed,
    using,
)

GATED = {"schedulingGates": [{"name": "hold"}]}


def fail(bench, in_doubt=False):
    bind = bench.binds[-1]
    return bench.send(BindFailed(bind, {placement.pod.key: "refused" for placement in bind.placements}, in_doubt))


def test_the_highest_priority_goes_first_and_then_the_oldest(bench):
    bench.put(node("n", 1), pod("first"))
    bench.put(pod("old"), pod("young"), pod("urgent", priority=9))
    assert bench.delete("first") == {"urgent": "n"}
    assert bench.delete("urgent") == {"old": "n"}


def test_backoff_does_not_hand_the_room_to_a_lower_priority(bench):
    bench.put(node("n", 1), pod("first"), pod("low", cpu="900m"))
    bench.wait(60)
    bench.put(pod("high", priority=9))
    assert bench.delete("first") == {"high": "n"}


def test_a_woken_pod_backs_off_behind_those_not_yet_tried(bench):
    bench.put(node("n", 1), pod("first"), pod("refused"))
    events = [Deleted(bench.objects["Pod", "first"]), Observed(typed(pod("new", cpu="900m")))]
    assert bench.scheduler.step(START, events, limit=0) == []
    assert bench.pools == {"active": 1, "backoff": 1}
    assert bench.scheduler.wake_at == START
    assert bench.send() == {"new": "n"}


def test_a_gated_pod_is_never_tried_until_its_last_gate_goes(bench):
    bench.put(pod("a", **GATED), node("n"), pod("other"))
    bench.delete("other")
    assert (bench.pools, bench.why, bench.scheduler.wake_at) == ({"gated": 1}, {}, None)
    assert bench.put(pod("a")) == {"a": "n"}
    assert bench.pools == {}


def test_news_that_cannot_help_wakes_nobody(bench):
    bench.put(node("small", 2), pod("other"), pod("wide", cpu=3))
    bench.delete("other")
    bench.put(node("another", 2), pod("wide", cpu=3, status={"conditions": [{"type": "PodScheduled"}]}))
    assert bench.scheduler.pods_refused == 1


def test_of_many_alike_pods_only_as_many_are_tried_as_fit_and_one_more(bench):
    bench.put(*(pod(f"p{number}") for number in range(100)))
    assert bench.put(node("n", 3)) == {"p0": "n", "p1": "n", "p2": "n"}
    assert bench.scheduler.pods_refused == 101
    assert bench.pools == {"unschedulable": 97}


def test_a_woken_pod_that_is_deleted_passes_its_turn_on(bench):
    bench.put(pod("a"), pod("b"))
    bench.scheduler.step(START, [Observed(typed(node("n")))], limit=0)
    assert bench.delete("a") == {"b": "n"}


def test_a_failed_binding_frees_the_room_and_backs_off_up_to_ten_seconds(bench):
    bench.answering = False
    bench.put(node("n", 1), pod("a"))
    waits = []
    for _ in range(6):
        assert fail(bench) == {}
        assert (bench.pools, bench.why) == ({"backoff": 1}, {"a": "refused"})
        waits.append((bench.scheduler.wake_at - bench.now).total_seconds())
        assert bench.wait(waits[-1]) == {"a": "n"}
    assert waits == [1, 2, 4, 8, 10, 10]
    assert bench.put(pod("b")) == {}
    assert fail(bench) == {"b": "n"}


def test_a_binding_that_may_have_landed_keeps_its_room_and_its_node(bench):
    bench.answering = False
    bench.put(node("n", 2), pod("a", cpu=2), pod("b", cpu=2, nodeSelector={"kubernetes.io/hostname": "n"}))
    assert fail(bench, in_doubt=True) == {}
    assert bench.put(node("m", 2)) == {}
    assert bench.wait(1) == {"a": "n"}


def test_news_during_a_binding_is_not_lost(bench):
    bench.answering = False
    bench.put(node("doomed"), pod("a"))
    bench.delete("doomed", kind="Node")
    bench.put(node("new"))
    fail(bench)
    assert bench.wait(1) == {"a": "new"}


def test_a_pod_made_again_under_the_same_name_is_a_new_pod(bench):
    bench.answering = False
    bench.put(node("n", 1), pod("a"))
    first = bench.binds[0]
    assert bench.put(pod("a", meta={"uid": "again"})) == {"a": "n"}
    bench.send(BindFailed(first, {"ns/a": "gone"}))
    assert bench.put(pod("b")) == {}


def test_the_sweep_tries_again_after_five_minutes_and_repeats_no_message():
    bench = Bench(sweep=True)
    bench.put(pod("a"), pod("gated", **GATED), pod("held", resourceClaims=using("missing")))
    assert bench.scheduler.wake_at == START + timedelta(minutes=5)
    bench.why.clear()
    bench.wait(300)
    assert (bench.scheduler.pods_refused, bench.why) == (2, {})
    swept = {pool.value: n for (pool, event), n in bench.scheduler.queue.incoming.items() if "Timeout" in event}
    assert swept == {"active": 1}
    assert bench.pools == {"unschedulable": 1, "gated": 2}
    assert bench.scheduler.wake_at == START + timedelta(minutes=10)


def test_a_pod_whose_binding_is_in_doubt_is_no_company_for_another(bench):
    bench.answering = False
    bench.put(node("n"), pod("db", labels={"app": "db"}))
    fail(bench, in_doubt=True)
    assert bench.put(pod("web", affinity=near(term({"app": "db"})))) == {}
    assert bench.wait(1) == {"db": "n", "web": "n"}


def test_alike_pods_are_woken_by_what_refused_the_last_of_them(bench):
    seeking = {"affinity": near(term({"app": "db"})), "resourceClaims": using("c")}
    bench.put(node("n"), device_class(), claim("c"), pod("a", **seeking), pod("b", **seeking))
    assert bench.put(pod("db", labels={"app": "db"}, nodeName="n")) == {}
    assert bench.put(devices("n", device("d"))) == {"a": "n", "b": "n"}


def test_a_freed_device_costs_two_attempts_however_many_wait_for_it(bench):
    names = [f"p{number}" for number in range(50)]
    bench.put(node("n"), device_class(), *map(claim, names), *(pod(name, resourceClaims=using(name)) for name in names))
    assert bench.put(devices("n", device("d"))) == {"p0": "n"}
    assert bench.scheduler.pods_refused == 51
