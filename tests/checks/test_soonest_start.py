"""Kwota's own dispatcher: its ranking, its forecasts and its rounds."""

import gc
from collections import Counter
from datetime import timedelta

import pytest

from kwota.api import keys
from kwota.api.config import Configuration, MultiKueueSettings
from kwota.api.queues import WorkloadPriorityClass
from kwota.api.workload import EVICTED
from kwota.checks.multikueue.facts import WorkerAdvice
from kwota.checks.multikueue.job import FleetJob
from kwota.checks.multikueue.on_manager import ManagerSteps
from kwota.checks.multikueue.soonest.contents import MOST_WAITING, SETTINGS, WorkerContents
from kwota.checks.multikueue.soonest.forecast import FleetForecast, SeenWorker, WorkerQuestion, as_offered
from kwota.checks.multikueue.soonest.ranking import Prospect, StartEstimate, ranked
from kwota.engine.model.infos import WorkloadInfo
from kwota.install.roles import worker_roles
from tests.jobs.world import job
from tests.support import objects
from tests.support.fleet import Fleet
from tests.support.sim import Sim

NOW = Sim().now + timedelta(seconds=10)  # each submission moves a clock on
SOONEST = MultiKueueSettings(dispatcher_name=keys.SOONEST_START)


def starts(minutes=0, victims=0):
    return StartEstimate(Prospect.STARTS, NOW + timedelta(minutes=minutes), victims)


def test_the_ranking():
    estimates = {
        "free": starts(),
        "one victim": starts(victims=1),
        "three victims": starts(victims=3),
        "soon": starts(5),
        "late": starts(600),
        "unread": StartEstimate(Prospect.UNKNOWN),
        "short line": StartEstimate(Prospect.WAITS, waiting=2),
        "long line": StartEstimate(Prospect.WAITS, waiting=9),
        "too small": StartEstimate(Prospect.SHUT_OUT),
    }
    assert ranked(dict(reversed(estimates.items())), {"free": 100}) == list(estimates)
    assert ranked(dict.fromkeys("cba", starts()), {"c": 1}) == ["b", "a", "c"]


def worker(cpu, *minutes, size=1, waiting=0):
    """It runs a job for each of these time limits."""
    sim = Sim()
    sim.queue("q", cpu=cpu, within="LowerPriority")
    for number, limit in enumerate([*minutes, *[60] * waiting]):
        sim.submit(f"own-{number}", "q", cpu=size, spec={"maximumExecutionTimeSeconds": limit and limit * 60})
    return sim


def seen(sim, jobs, **fields):
    if sim is None:
        return SeenWorker(None, **fields)
    contents = WorkerContents()
    for workload in sim.driver.workloads.values():
        contents.note(None, workload)
    settings = [obj for obj in sim.driver.objects.values() if isinstance(obj, SETTINGS)]
    return SeenWorker(contents.extract(sim.config, settings, jobs), **fields)


def arrivals(count=1, cpu=1, priority=0, minutes=None, name="new"):
    spec = {"maximumExecutionTimeSeconds": minutes and minutes * 60}
    return [Sim().make(f"{name}-{n}", "q", priority, cpu=cpu, spec=spec) for n in range(count)]


def forecast_of(jobs, has_time=lambda: True, just_sent=None, **workers):
    views = {name: seen(sim, jobs, just_sent=(just_sent or {}).get(name, ())) for name, sim in workers.items()}
    return FleetForecast([WorkerQuestion(each, tuple(workers)) for each in jobs], views, Configuration(), NOW, has_time)


def choose(jobs, **given):
    """Twice, since where it pauses must not matter."""
    results = []
    for has_time in (lambda: True, lambda: False):
        forecast = forecast_of(jobs, has_time, **given)
        list(forecast.run())
        results.append([forecast.choices()[each.key] for each in jobs])
    assert results[0] == results[1]
    return results[0]


def test_room_comes_before_preemption_and_few_victims_before_many():
    urgent = arrivals(cpu=2, priority=9)
    assert choose(urgent, east=worker(2, 5, 5), west=worker(2)) == ["west"]
    assert choose(urgent, east=worker(2, 5, 5), west=worker(2, 5, size=2)) == ["west"]


def test_a_preemption_that_was_only_tried_leaves_no_room_behind():
    jobs = [*arrivals(priority=9, name="urgent"), *arrivals()]
    assert choose(jobs, east=worker(2, 60, size=2), west=worker(2, 5)) == ["west", "west"]


def test_the_line_counts_and_not_only_the_next_end():
    assert choose(arrivals(), east=worker(1, 30), west=worker(1, 10)) == ["west"]
    assert choose(arrivals(), east=worker(1, 30), west=worker(1, 10, waiting=1)) == ["east"]


def test_a_burst_fills_the_room_and_then_spreads_by_when_each_would_start():
    assert Counter(choose(arrivals(8), east=worker(2), west=worker(6))) == {"east": 2, "west": 6}
    assert Counter(choose(arrivals(32, minutes=10), east=worker(2), west=worker(6))) == {"east": 8, "west": 24}
    assert Counter(choose(arrivals(10), east=worker(1, None), west=worker(1, None, waiting=4))) == {
        "east": 7,
        "west": 3,
    }


def test_offers_on_their_way_count():
    coming = [as_offered(each, Configuration(), NOW) for each in arrivals(2, name="earlier")]
    assert choose(arrivals(), east=worker(2), west=worker(2)) == ["east"]
    assert choose(arrivals(), east=worker(2), west=worker(2), just_sent={"east": coming}) == ["west"]


def test_workers_that_cannot_be_read_or_cannot_take_it():
    assert choose(arrivals(), east=None, west=worker(1, 600)) == ["west"]
    assert choose(arrivals(), east=worker(1, None), west=None) == ["west"]
    assert choose(arrivals(4), east=None, west=None) == ["east", "west"] * 2
    assert choose(arrivals(cpu=2), east=worker(1), north=Sim(), west=worker(2, None, waiting=3)) == ["west"]


def test_one_that_is_cut_short_still_spreads_the_jobs():
    forecast = forecast_of(arrivals(4), lambda: False, east=worker(9), west=worker(9))
    next(forecast.run())
    assert Counter(forecast.choices().values()) == {"east": 2, "west": 2}
    list(forecast.clear())


def test_only_the_head_of_a_backlog_and_only_the_jobs_own_tree_are_played():
    crowded = worker(1, 1, waiting=MOST_WAITING + 50)
    crowded.queue("other", cpu=1)
    crowded.submit("elsewhere", "other", cpu=1)
    extract = seen(crowded, arrivals()).extract
    assert (len(extract.workloads), extract.left_out) == (1 + MOST_WAITING, 50)
    assert choose(arrivals(), east=crowded, west=worker(1, 60 * (MOST_WAITING + 20))) == ["west"]


def test_no_workload_is_left_to_the_garbage_collector():
    def infos():
        return sum(isinstance(each, WorkloadInfo) for each in gc.get_objects())

    workers = {"east": worker(9, *[5] * 20), "west": worker(9, *[None] * 20)}
    gc.collect()
    gc.disable()
    try:
        before, forecast = infos(), forecast_of(arrivals(5), **workers)
        list(forecast.run())
        assert infos() > before + 20
        list(forecast.clear())
        assert infos() <= before + 4
    finally:
        gc.enable()


class ForecastingFleet(Fleet):
    def __init__(self, **cpus):
        super().__init__(cpus, manager_cpu=99, multi_kueue=SOONEST)

    def _facts(self):
        facts, keys = super()._facts()
        now = self.manager.sim.now
        for key in keys:
            for question in ManagerSteps(FleetJob(key, facts, now)).questions:
                views = {name: seen(self[name].sim, [question.workload]) for name in question.candidates}
                forecast = FleetForecast([question], views, facts.config, now, lambda: True)
                list(forecast.run())
                [name] = forecast.choices().values()
                facts.advice[question.workload.key] = WorkerAdvice.of(question.workload, name)
        return facts, keys

    def nominated(self, name="train"):
        return self.manager.workload(name).status.nominated_cluster_names

    def fill(self, **meta):
        for world in self.workers.values():
            world.submit(job("own", cpu=4, **meta))


@pytest.mark.parametrize(("make", "preempted"), [(ForecastingFleet, 1), (lambda **cpus: Fleet(cpus), 3)])
def test_one_arrival_preempts_on_one_worker(make, preempted):
    fleet = make(east=4, west=4, north=4)
    for world in fleet.workers.values():
        world.submit(job("own", cpu=4))
        world.patch("own", status={"active": 1})  # so that it is slow to stop
    fleet.manager.apply(objects.build(WorkloadPriorityClass, "high", value=9))
    fleet.submit(job("train", cpu=4, labels={keys.PRIORITY_CLASS: "high"}))
    fleet.advance(299)
    assert sum(world.workload("own").holds(EVICTED) for world in fleet.workers.values()) == preempted
    fleet.advance(1)
    assert len(fleet.manager.workload("train").status.nominated_cluster_names) == max(2, preempted)


def test_one_more_is_asked_each_minute_and_the_first_keeps_its_offer():
    fleet = ForecastingFleet(east=4, west=4, north=4)
    fleet.fill()
    fleet.submit(job("train"))
    fleet.advance(59)
    assert fleet.nominated() == ("east",)
    fleet.advance(1)
    assert fleet.nominated() == ("east", "west")
    fleet["east"].patch("own", status={"conditions": [{"type": "Complete", "status": "True"}]})
    fleet.settle()
    assert fleet.holders("train") == ["east"]


def test_a_worker_that_is_cut_off_gets_no_time():
    fleet = ForecastingFleet(east=4, west=4, north=4)
    fleet.fill()
    fleet.submit(job("train"))
    fleet.cut("east")
    fleet.settle()
    assert fleet.nominated() == ("east", "west")


def test_only_this_dispatcher_needs_to_read_a_workers_queues():
    def readable(config):
        return {name for rule in worker_roles(config, "a", "b")[1]["rules"] for name in rule["resources"]}

    assert "clusterqueues" in readable(Configuration(multi_kueue=SOONEST)) - readable(Configuration())
