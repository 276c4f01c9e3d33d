"""One seeded run of a manager and three workers: faults first, then a demand that every job ends and leaves nothing."""

import random
from collections import Counter
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

from tests.cluster.fleet import jobs
from tests.cluster.fleet.judge import FleetJudge
from tests.cluster.fleet.links import Link, is_ours
from tests.cluster.fleet.people import FleetPeople
from tests.cluster.fleet.reading import ORIGIN_UID
from tests.cluster.fleet.runner import Runner
from tests.cluster.fleet.servers import MANAGER, ManagerServer, WorkerServer
from tests.cluster.fleet.setups import WORKERS, FleetSetup
from tests.cluster.reading import Violation, is_ready, job_name_in, name_of, require
from tests.cluster.server import Crash
from tests.support.fleet import CHECKS, dispatching_check

MOST_ROUNDS = 120
LONGEST_WAIT = timedelta(minutes=6)  # for a back-off to end, or for the next workers to be asked
_SECOND = timedelta(seconds=1)


class FleetSimulation:
    def __init__(self, seed, *, is_told=False):
        self._pick = pick = random.Random(seed)
        self._setup = setup = FleetSetup(pick)
        self.story = SimpleNamespace(lines=[] if is_told else None)
        self.manager = ManagerServer(MANAGER, setup.config, pick, self.story.lines)
        self.manager.facts.dispatches = True
        self.workers = {name: WorkerServer(name, setup.worker_config, pick, self.story.lines) for name in WORKERS}
        self._servers = [self.manager, *self.workers.values()]
        self.jobs, self.jobs_by_uid, self.is_healed = {}, {}, False  # the latest of each name, and all
        self.judge = FleetJudge(self, setup)
        self.links = {name: Link(worker, pick) for name, worker in self.workers.items()}
        self._check = dispatching_check()
        self.runner = Runner(self.manager, self.links, self._check, pick)
        self._people = FleetPeople(self, setup, pick)
        self._actors, self._stalls = self._cast(), Counter()

    def _cast(self):
        """Everybody who takes turns, each with the feature that makes them slow. They are given their share of luck."""
        runner, actors = self.runner, [("slow operators", self._people.nominate)]
        actors += [("slow controllers", act) for act in (runner.decide, runner.write_statuses, runner.write_conditions)]
        for server in self._servers:
            link = self.links.get(server.name)
            actors += [("slow links", link.connect), ("slow links", link.write)] if link else []
            actors += [
                ("slow controllers", lambda share, server=server: server.run_controller()),
                ("late writes", partial(self._land_saves, server)),
                ("slow operators", lambda share, server=server: server.run_operators()),
                ("slow operators", lambda share, server=server: server.collect_garbage()),
            ]
            if link:
                actors += [("slow pods", server.kubelet.work), (None, link.land_a_late_write)]
                actors += [("slow watches", partial(link.watch, of_offers)) for of_offers in (True, False)]
        return actors

    def run(self):
        setup, manager = self._setup, self.manager
        manager.story.tell(f"features: {', '.join(setup.features)}; {setup.dispatcher}")
        manager.story.tell(f"CPUs: {setup.manager_cpu} here and {setup.worker_cpus} on the workers")
        for obj in (self._check, *setup.objects(setup.manager_cpu, admissionChecksStrategy=CHECKS), setup.policy()):
            manager.apply(obj)
        for worker, cpu in zip(self.workers.values(), setup.worker_cpus, strict=True):
            worker.watchers.append(partial(self._start_an_operator, worker))
            for obj in setup.objects(cpu):
                worker.apply(obj)
        self._come_to_rest()
        self._set_faults(True)
        for _ in range(setup.acts):
            self._people.act()
            if self._pick.random() < 0.25:
                self._come_to_rest()
            for _ in range(self._pick.choice([0, 1, 2, 3, 5])):
                self._round(is_prompt=False)
        self._heal()
        self._demand_progress()
        self.judge.check_nothing_is_left()

    def _set_faults(self, are_on):
        for server in self._servers:
            server.driver.is_late, server.writes_until_crash = are_on and self._setup.has("late writes"), None
        for link in self.links.values():
            link.is_cut, link.loses_answers = False, are_on and self._setup.has("lost answers")

    def _start_an_operator(self, worker, before, after):
        if before is None and isinstance(after, dict) and after["kind"] != "Pod" and is_ours(after):
            job = self.jobs_by_uid[after["metadata"]["annotations"][ORIGIN_UID]]
            jobs.take_up(worker, after, job, self._pick)

    def advance(self, span):
        self.judge.time_passes(span)
        for server in self._servers:
            server.driver.now += span

    def _round(self, is_prompt):
        """Unless `is_prompt`, the turns come in any order, and the slow do a part of their work or stall."""
        self.advance(_SECOND)
        pick, turns = self._pick, list(enumerate(self._actors))
        for server in self._servers:
            server.writes = 0
        if not is_prompt:
            pick.shuffle(turns)
        for number, (feature, act) in turns:
            is_slow = not is_prompt and (feature is None or self._setup.has(feature))
            if is_slow and (self._stalls[number] or pick.random() < 0.08):
                self._stalls[number] = self._stalls[number] - 1 if self._stalls[number] else pick.choice([1, 3, 12])
                continue
            try:
                act(0.6 if is_slow else 1)
            except Crash:
                self.manager.story.tell("the controller crashes")
                self.manager.restart_controller()

    def _land_saves(self, server, share):
        for key in list(server.driver.outbox):
            if self._pick.random() < share:
                server.driver.land(key)
            elif self._pick.random() < 0.3:
                server.story.tell(f"a write to {key} fails")
                server.driver.lose(key)

    def _come_to_rest(self):
        for _ in range(MOST_ROUNDS):
            before = self._activity()
            self._round(is_prompt=True)
            is_due = any(link.is_busy for link in self.links.values()) or self.runner.is_busy
            if before == self._activity() and not is_due and all(each.driver.is_at_rest for each in self._servers):
                self.manager.story.tell("at rest")
                self.judge.check_at_rest()
                return
        raise Violation("no rest", "the fleet goes on changing")

    def _activity(self):
        return self.runner.moves, [server.version for server in self._servers]

    def _heal(self):
        self._come_to_rest()
        self.manager.story.tell("the faults stop")
        self._set_faults(False)
        self.runner.send_jobs_to(WORKERS)
        self.is_healed, self.judge.has_policy = True, False
        self.manager.driver.delete(self._setup.policy())

    def _demand_progress(self):
        idle_turns = 0
        while True:
            self._people.mend()
            self._come_to_rest()
            if self._end_what_runs():
                idle_turns = 0
                continue
            if not (waiting := [job.name for job in self.jobs.values() if not self.judge.is_over(job)]):
                return
            require((idle_turns := idle_turns + 1) < 10, "a job is stranded", waiting)
            self.advance(LONGEST_WAIT)

    def _end_what_runs(self):
        before = self._activity()
        for worker in self.workers.values():
            for pod in filter(is_ready, worker.pods()):
                job = self.jobs.get(job_name_in(name_of(pod)))
                if job and job.is_serving:
                    job.delete()
                else:
                    self._people.succeed(worker, pod)
        return before != self._activity()
