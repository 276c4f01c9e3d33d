"""A manager and two workers on real control planes, whose links are cut and whose controllers are killed.

The seed fixes the Jobs and the faults, not how they interleave.
"""

import asyncio
import contextlib
import math
import random
import time
from collections import defaultdict

from kwota.kube.client import Client
from kwota.kube.errors import NotFound
from kwota.kube.resources import JOBS, NAMESPACES, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from tests.controller.objects import template
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller
from tests.support.fleet import CHECKS
from tests.support.kubelet import SECONDS, SECONDS_TO_STOP, kubelet_thread
from tests.support.link import BLACK_HOLE, RESET, STALL, Link
from tests.system.fleet.connecting import connect, kubeconfig_for, managers_token
from tests.system.fleet.judge import RECOVERY, Judge, Span
from tests.system.fleet.records import ORIGIN, THE_END, Record
from tests.system.test_faults import PatientTeam

MANAGER, WORKERS = "manager", ("east", "west")
QUOTAS = {MANAGER: 72, "east": 40, "west": 40}
LOST_AFTER = 15
JOBS_A_SECOND = 3
SHORT_CUT = 2, LOST_AFTER - RECOVERY - 1
LONG_CUTS = {RESET: (20, 30), STALL: (40, 50), BLACK_HOLE: (40, 50)}  # silence takes a while to be noticed
PATIENCE = 90  # once the faults are over, something has to end or go within so many seconds


class Site:
    """One cluster, with its controller and its record."""

    def __init__(self, name, plane, controller, client):
        self.name, self.plane, self.controller = name, plane, controller
        self.team, self.record = PatientTeam(client, "team"), Record(name)
        self.tidied = 0

    async def set_up(self):
        await asyncio.to_thread(self.controller.ready)
        await self.team.create(NAMESPACES, "team")
        await self.team.flavor()
        for value in range(4):
            await self.team.create(WORKLOAD_PRIORITY_CLASSES, f"p{value}", value=value)
        checks = {"admissionChecksStrategy": CHECKS} if self.name == MANAGER else {}
        await self.team.queue(QUOTAS[self.name], preemption={"withinClusterQueue": "LowerPriority"}, **checks)

    async def submit(self, name, cpu, priority, seconds):
        labels = {"kueue.x-k8s.io/queue-name": "team", "kueue.x-k8s.io/priority-class": f"p{priority}"}
        pod = template(cpu, {SECONDS: str(seconds), SECONDS_TO_STOP: "2"})
        pod["spec"]["nodeName"] = "node"  # or its deletion would have no grace period
        await self.team.create(JOBS, name, "team", labels, spec={"template": pod})

    async def add_inert(self, name, labels):
        """A Job and a Workload of somebody else, which never run."""
        labels = labels | {"inert": "true"}
        await self.team.create(JOBS, name, "team", labels, spec={"suspend": True, "template": template(1)})
        spec = {"active": False, "queueName": "team", "podSets": [{"name": "main", "template": template(1)}]}
        await self.team.create(WORKLOADS, f"other-{name}", "team", labels, spec=spec)

    async def tidy_away(self):
        """An administrator deletes a few copies that have ended, and whose Workloads the worker is done with."""
        for name in self.record.settled_copies()[:3]:
            with contextlib.suppress(NotFound):
                await self.team.client.delete(JOBS.path("team", name))
                self.tidied += 1


class FleetRun:
    def __init__(self, sites, links, jobs, seed, tell):
        self.sites, self.links, self._jobs, self._seed, self._tell = sites, links, jobs, seed, tell
        self.cuts, self.restarts = defaultdict(list), defaultdict(list)
        self._began, self._seconds = time.monotonic(), jobs / JOBS_A_SECOND

    def _dice(self, purpose):
        return random.Random(f"{self._seed}/{purpose}")

    async def _until(self, second):
        await asyncio.sleep(self._began + second - time.monotonic())

    def tell(self, text):
        self._tell(f"{time.monotonic() - self._began:6.1f} s  {text}")

    async def play(self):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._submit())
            for name in WORKERS:
                tasks.create_task(self._submit_on(self.sites[name]))
                tasks.create_task(self._cut(name))
            for site in self.sites.values():
                tasks.create_task(self._kill(site))
        self.tell("the faults are over")
        least, deadline = math.inf, math.inf
        while least and time.monotonic() < deadline:
            await asyncio.sleep(2)
            records = (site.record for site in self.sites.values())
            if (left := sum(len(each.unfinished()) + len(each.left_over()) for each in records)) < least:
                least, deadline = left, time.monotonic() + PATIENCE
        await asyncio.sleep(2)  # for whatever comes late
        self.tell("done")

    async def _submit(self):
        """In bursts, so that some wait and preempt. A few are urgent, and run long enough to outlast an outage."""
        dice = self._dice("jobs")
        for number in range(self._jobs):
            if number % 10 == 0:
                await self._until(number / JOBS_A_SECOND)
            is_long = dice.random() < 0.05 and number < self._jobs * 0.8
            seconds = dice.uniform(30, 45) if is_long else dice.uniform(1, 5)
            if number % 100 == 5:
                await self.sites[WORKERS[0]].add_inert(f"j{number}", dice.choice([{}, {ORIGIN: "another"}]))
            cpu, priority = dice.randint(1, 3), dice.randrange(3)
            await self.sites[MANAGER].submit(f"j{number}", cpu, 2 if is_long else priority, seconds)

    async def _submit_on(self, site):
        """The worker's own jobs preempt the manager's."""
        dice = self._dice(f"jobs on {site.name}")
        await site.add_inert("anothers", {ORIGIN: "another"})
        for second in range(0, int(self._seconds), 20):
            await self._until(second + dice.uniform(0, 15))
            await site.submit(f"own{second}", QUOTAS[site.name] * 2 // 3, 3, dice.uniform(1, 3))

    async def _cut(self, name):
        """Each worker gets every kind of short cut, a long reset and a long silence, as far as there is time."""
        dice, link = self._dice(f"cuts of {name}"), self.links[name]
        silence = (STALL, BLACK_HOLE)[(self._seed + WORKERS.index(name)) % 2]
        kinds = [(how, SHORT_CUT) for how in LONG_CUTS] + [(how, LONG_CUTS[how]) for how in (RESET, silence)]
        second = dice.uniform(3, 10)
        for how, lengths in dice.sample(kinds, len(kinds)) + dice.sample(kinds, len(kinds)):
            if second + (length := dice.uniform(*lengths)) > self._seconds:
                continue
            await self._until(second)
            self.tell(f"{name}: {how} for {length:.0f} s")
            begin = time.monotonic()
            link.cut(how)
            await asyncio.sleep(length - 1)
            await asyncio.gather(asyncio.sleep(1), self.sites[name].tidy_away())
            link.mend()
            self.cuts[name].append(Span(begin, time.monotonic()))
            second += length + dice.uniform(RECOVERY + 4, RECOVERY + 14)

    async def _kill(self, site):
        dice, second = self._dice(f"kills of {site.name}"), 0
        while (second := second + dice.uniform(30, 90)) < self._seconds:
            await self._until(second)
            self.tell(f"{site.name}: its controller is killed")
            begin = time.monotonic()
            site.controller.stop()
            site.controller.start()
            await asyncio.to_thread(site.controller.ready)
            self.restarts[site.name].append(Span(begin, time.monotonic()))


async def run(folder, jobs, seed, tell=print):
    """Returns the faults that were found, and a count of what else was seen."""
    async with contextlib.AsyncExitStack() as stack:
        sites, config = {}, {"multiKueue": {"workerLostTimeout": f"{LOST_AFTER}s"}}
        for name in QUOTAS:
            (folder / name).mkdir()
            plane = stack.enter_context(ControlPlane(folder / name))
            stack.enter_context(kubelet_thread(plane.kubeconfig))
            controller = stack.push(Controller(plane, config))
            sites[name] = Site(
                name, plane, controller, await stack.enter_async_context(Client.connect(plane.kubeconfig))
            )
        await asyncio.gather(*(site.set_up() for site in sites.values()))
        links = {name: await stack.enter_async_context(Link(sites[name].plane)) for name in WORKERS}
        planes = {name: sites[name].plane for name in WORKERS}
        connect(
            sites[MANAGER].plane,
            {name: kubeconfig_for(plane, managers_token(plane), links[name].url) for name, plane in planes.items()},
        )
        following = asyncio.gather(*(asyncio.to_thread(site.record.follow, site.plane) for site in sites.values()))
        played = FleetRun(sites, links, jobs, seed, tell)
        await played.play()
        for site in sites.values():
            await site.team.create(NAMESPACES, THE_END)
        await following
    manager, *workers = (site.record for site in sites.values())
    judge = Judge(manager, workers, QUOTAS, played.cuts, played.restarts[MANAGER], LOST_AFTER)
    faults = list(judge.faults())
    faults += [f"a traceback on {name}" for name, site in sites.items() if "Traceback" in site.controller.output()]
    if len(manager.jobs) != jobs:
        faults.append(f"the manager has had {len(manager.jobs)} Jobs")
    counts = {"Jobs": len(manager.jobs), "cuts": sum(map(len, played.cuts.values()))}
    counts["kills"] = sum(map(len, played.restarts.values()))
    counts["copies deleted unseen"] = sum(site.tidied for site in sites.values())
    return faults, counts | judge.seen
