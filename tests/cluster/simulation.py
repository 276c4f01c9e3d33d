"""One seeded run of a whole cluster: faults first, then a demand for progress, then for a clean end."""

import random
import traceback
from collections import Counter
from datetime import timedelta

from tests.cluster.judge import Judge
from tests.cluster.kubernetes import GarbageCollector, Kubelet
from tests.cluster.layered_kinds import take_a_share_of_seeds
from tests.cluster.people import People
from tests.cluster.provisioning import Autoscaler
from tests.cluster.quota import Quota
from tests.cluster.reading import Violation, is_ready, require, uid_of
from tests.cluster.server import LateDriver, Server
from tests.cluster.setups import Setup
from tests.cluster.story import Story
from tests.support.recount import has_used_up_preemptions
from tests.support.sim import START

MOST_ROUNDS = 80
LONGEST_BACK_OFF = timedelta(minutes=61)


class Simulation:
    setup_class, server_class, judge_class, kubelet_class = Setup, Server, Judge, Kubelet
    people_class, driver_class = People, LateDriver

    def __init__(self, seed, *, is_told=False):
        self._pick = pick = random.Random(seed)
        self._setup = setup = self.setup_class(pick, may_provision=seed % 2 == 1)
        take_a_share_of_seeds(setup, seed)
        self._driver = self.driver_class(setup.config, START)
        self.story = Story(self._driver, is_told)
        self._server = server = self.server_class(self._driver, self.story)
        self._jobs = {}  # by name
        self._judge = server.judge = self.judge_class(server, setup, self._jobs)
        self._kubelet, self._collector = self.kubelet_class(server, pick), GarbageCollector(server)
        self._people = self.people_class(server, setup, self._kubelet, self._jobs, pick)
        self._seed, self._autoscaler = seed, None

    def run(self):
        self.story.tell_setup(self._setup)
        for obj in self._setup.objects():
            self._server.apply(obj)
        if self._setup.provisions:
            self._autoscaler = Autoscaler(self._server, self._seed)
        self._driver.is_late = self._setup.has("late writes")
        for _ in range(self._setup.acts):
            self._people.act()
            if self._pick.random() < 0.15:
                self._come_to_rest()
            else:
                self._round(is_prompt=False)
        self._come_to_rest()
        self._driver.is_late = False
        self._demand_progress()
        self._delete_everything()

    def _round(self, is_prompt):
        """Everybody gets a turn. Unless `is_prompt`, those whom the set-up makes slow may miss it."""

        def chance(feature, if_slow):
            return if_slow if self._setup.has(feature) and not is_prompt else 1

        self._driver.now += timedelta(seconds=1)
        if self._pick.random() < chance("slow controller", 0.5):
            self._server.run_controller()
            self._let_deleted_queues_go()
        for key in list(self._driver.outbox):
            if self._pick.random() < chance("late writes", 0.6):
                self._driver.land(key)
            elif self._pick.random() < 0.3:
                self.story.tell(f"a write to {key} fails")
                self._driver.lose(key)
        self._driver.now += timedelta(seconds=1)
        for name in sorted(self._server.changed_jobs):
            if self._pick.random() < chance("slow operators", 0.5):
                self._server.changed_jobs.remove(name)
                self._jobs[name].work()
        if self._pick.random() < chance("slow operators", 0.5):
            self._collector.work()
        self._kubelet.work(chance("slow pods", 0.2))
        if self._autoscaler:
            self._autoscaler.work()

    def _let_deleted_queues_go(self):
        driver = self._driver
        for obj in list(driver.objects.values()):
            if obj.metadata.deletion_timestamp and driver.is_at_rest and not driver.engine.in_use(obj.kind, obj.key):
                driver.delete(obj)

    def _come_to_rest(self):
        for _ in range(MOST_ROUNDS):
            writes = self._server.writes
            self._round(is_prompt=True)
            if self._server.writes == writes and self._driver.is_at_rest:
                self.story.tell("at rest")
                self._judge.check_at_rest(has_used_up_preemptions(self._driver.engine))
                if self._autoscaler:
                    self._autoscaler.check_at_rest()
                return
        raise Violation("no rest", "pods and Workloads go on changing")

    def _demand_progress(self):
        """What runs is brought to its end, until every job that can fit has had its turn."""
        self.story.tell("the faults stop")
        if self._autoscaler:
            self._autoscaler.is_reliable = True
        quota = Quota(self._setup.objects())
        for job in self._jobs.values():
            if job.can_never_start or not self._judge.fits(job.need(), job.queue, Counter(), quota):
                self.story.tell(f"delete {job.name}, which can never start")
                job.delete()
        idle_turns = 0
        while waiting := [job.name for job in self._jobs.values() if not job.is_over]:
            require(idle_turns < 6, "a job is stranded", waiting)
            if idle_turns % 2:
                self._driver.now += LONGEST_BACK_OFF
            self._people.mend()
            self._come_to_rest()
            idle_turns = 0 if self._end_what_runs() else idle_turns + 1

    def _end_what_runs(self):
        writes = self._server.writes
        for job in (job for job in self._jobs.values() if not job.is_over):
            if not job.is_serving:
                for pod in filter(is_ready, job.pods):
                    self._people.succeed(pod)
            elif job.is_serving_in_full:
                self.story.tell(f"delete {job.name}, which has served")
                job.delete()
        return self._server.writes > writes

    def _delete_everything(self):
        self._come_to_rest()
        self.story.tell("delete everything")
        self._people.mend()
        for job in self._jobs.values():
            job.delete()
        for doc in list(self._server.docs.values()):
            self._server.delete(uid_of(doc))
        self._come_to_rest()
        self._judge.check_nothing_is_left()


def mixed(*classes):
    return type(classes[-1].__name__, classes, {})


def verdict(seed, simulation_class=Simulation):
    """The invariant that the seed breaks, or the exception that it raises. None if it passes."""
    try:
        simulation_class(seed).run()
    except Violation as violation:
        return violation.invariant
    except Exception as error:
        return f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}"
    return None
