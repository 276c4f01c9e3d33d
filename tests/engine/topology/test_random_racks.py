"""The engine's random simulation, on nodes that come, go and ail. KWOTA_SEEDS=2000 looks further."""

import os
from collections import Counter
from datetime import timedelta
from itertools import product

import pytest

from kwota.api.topology import HOSTNAME
from kwota.api.workload import ADMITTED, EVICTED, FINISHED
from kwota.engine.core import Engine
from kwota.engine.messages import Save
from kwota.engine.quota.measures import HELD, PLANNED
from kwota.engine.quota.what_if import WhatIf
from kwota.engine.scheduling.admitter import Admitter
from kwota.engine.topology.fit_counts import FitCounts
from kwota.engine.views import Stage
from tests.engine.test_simulation import Chaos
from tests.support.oracle import charges
from tests.support.racks import LEVELS, Racks, node, places, pods, racked_flavor, slices, stranger, topology
from tests.support.recount import has_used_up_preemptions, next_in_line, nodes_of
from tests.support.seeds import a_quarter_quick

SEEDS = range(int(os.environ.get("KWOTA_SEEDS", "12")))
PATHS = {f"n{b}{r}{n}": (f"b{b}", f"r{r}", f"n{b}{r}{n}") for b, r, n in product("12", repeat=3)}
MODES = [{}, {"unconstrained": True}, *({mode: level} for mode in ("required", "preferred") for level in LEVELS)]
SLICES = [slices((HOSTNAME, 2)), slices(("rack", 2)), slices(("rack", 4), (HOSTNAME, 2))]


@pytest.fixture(autouse=True)
def every_victim_is_needed(monkeypatch):
    nominate = Admitter.nominate

    def checked(admitter, info, assignment):
        pods = assignment.placement_request
        with WhatIf() as what_if:
            what_if.remove_all(assignment.victims)
            assert assignment.placement.stands(PLANNED)
            for victim in assignment.victims:
                what_if.put_back(victim)
                # One that may not preempt while borrowing needs a victim whose quota it would otherwise borrow.
                short = any(n > min(a.free(PLANNED), a.quota - a.used[PLANNED]) for a, n in assignment.usage.items())
                assert short or len(pods.groups) > 1 or not pods.place(PLANNED), victim.info.key
                what_if.remove(victim)
        nominate(admitter, info, assignment)

    monkeypatch.setattr(Admitter, "nominate", checked)


def cpus(workload):
    """On each node."""
    taken = Counter()
    for i, pod_set in enumerate(workload.spec.pod_sets if charges(workload) else ()):
        each = pod_set.read_template().spec.containers[0].resources.requests["cpu"]
        taken.update({host: count * each for host, count in places(workload, i).items()})
    return taken


def count_by(level, hosts):
    counts = Counter()
    for host, count in hosts.items():
        counts[PATHS[host][: LEVELS.index(level) + 1]] += count
    return counts


class RackChaos(Chaos):
    arrive, depart, everything, restart, run = Racks.arrive, Racks.depart, Racks.everything, Racks.restart, Racks.run

    def __init__(self, seed):
        self.node_pods = []
        super().__init__(seed)
        flavors = racked_flavor("default"), racked_flavor("spot", labels={"block": "b1"})
        self.apply(topology(), *flavors, *map(self.random_node, PATHS))

    def random_quota(self, most, limited):
        return super().random_quota(most * 3, limited)

    def random_node(self, name):
        ailments = [{"ready": False}, {"unschedulable": True}, {"taints": [{"key": "x", "effect": "NoSchedule"}]}]
        return node("/".join(PATHS[name]), self.random.randint(1, 6), **self.random.choice([{}] * 7 + ailments))

    def submit(self, name, queue, priority, *_, spec, **requests):
        pick, mode = self.random, self.random.choice(MODES)
        kind = pick.choice(["plain", "plain", "shrinking", "sliced", "led", "two"])
        pod_sets = [pods(pick.randint(1, 5), pick.randint(1, 2), min_pods=1 if kind == "shrinking" else None, **mode)]
        if kind == "sliced":
            pod_sets = [pods(pick.choice([4, 8]), **mode, **pick.choice(SLICES))]
        elif kind != "shrinking" and kind != "plain":
            mode = mode | {"podSetGroupName": "g"} if kind == "led" else mode
            pod_sets = [pods(pick.randint(1, 4), **mode), pods(1, pick.randint(1, 3), "other", **mode)]
        self.run(name, *pod_sets, queue=queue, priority=priority, **spec)

    def act(self):
        pick, name = self.random, self.random.choice(list(PATHS))
        match pick.choice(["node", "node", "delete", "arrive", "depart", *[None] * 20]):
            case "node":
                self.apply(self.random_node(name))
            case "delete" if ("Node", name) in self.driver.objects:
                self.delete("Node", name)
            case "arrive":
                self.arrive(stranger(name, 1))
            case "depart" if self.node_pods:
                self.depart(pick.choice(self.node_pods))
            case _:
                super().act()
        self.check_capacities()

    def takes_pods(self, host):
        found = self.driver.objects.get(("Node", host))
        return found and found.status.conditions[0].status == "True" and not found.spec.taints

    def check_admission(self, workload):
        super().check_admission(workload)
        key = workload.key
        others = [w for w in self.workloads() if w.key != key]
        taken = sum((cpus(w) | cpus(self.outbox.get(w.key, w)) for w in others), cpus(workload))
        taken.update(pod.node for pod in self.node_pods)
        added = cpus(workload) - cpus(self.outbox.get(key, self[key]))
        for host in added:
            assert self.takes_pods(host)
            assert not self.driver.objects["Node", host].spec.unschedulable
            assert taken[host] <= self.driver.objects["Node", host].status.allocatable["cpu"], f"{key} overbooks {host}"
        if added:
            self.check_constraints(workload)

    def check_constraints(self, workload):
        spread = {}
        for i, pod_set in enumerate(workload.spec.pod_sets):
            hosts, request = places(workload, i), pod_set.topology_request
            given = workload.status.admission.pod_set_assignments[i]
            assert given.flavors["cpu"] == "default" or all(PATHS[host][0] == "b1" for host in hosts)
            if not workload.status.reclaimable_pods:
                assert sum(hosts.values()) == given.count
                for layer in request.podset_slice_required_topology_constraints if request else ():
                    assert all(count % layer.size == 0 for count in count_by(layer.topology, hosts).values())
            if request and request.required:
                spread.setdefault(request.pod_set_group_name or i, set()).update(count_by(request.required, hosts))
        assert all(len(domains) <= 1 for domains in spread.values())

    def check_capacities(self):
        nodes = nodes_of(self.engine)
        for (_, host), capacity in nodes.capacities.items():
            usable = 0
            if capacity.leaves:
                allocatable = self.driver.objects["Node", host].status.allocatable["cpu"]
                usable = allocatable - sum(pod.node == host for pod in self.node_pods)
            for measure, absent in ((PLANNED, Stage.RELEASING), (HELD, Stage.NOMINATED)):
                users = [user for user in nodes.users.get(capacity, ()) if user.stage is not absent]
                taken, free = sum(user.node_usage[capacity]["cpu"] for user in users), capacity.free[measure]
                assert free["cpu"] == usable * 1000 - taken if "cpu" in free else not taken
        for tree in nodes.flavor_trees.values():
            for key in list(tree.fit_counts)[-4:]:
                kept, columns, tree.columns = FitCounts.of(tree, *key), tree.columns, {}
                fresh, tree.columns = FitCounts(tree, *key), columns
                assert (kept.room, kept.beside_leader, kept.remainders) == (
                    fresh.room,
                    fresh.beside_leader,
                    fresh.remainders,
                )

    def finish_what_is_under_way(self):
        """A Workload whose failed node has no replacement runs on for two seconds."""
        super().finish_what_is_under_way()
        self.now += timedelta(seconds=2)
        super().finish_what_is_under_way()

    def check_nothing_is_left_waiting(self):
        for workload in self.workloads():
            if workload.holds(ADMITTED) and not workload.holds(EVICTED) and not workload.holds(FINISHED):
                live = [
                    s.count - len(workload.status.reclaimable_pods) * (s.name == "main") for s in workload.spec.pod_sets
                ]
                assert all(self.takes_pods(host) for i, n in enumerate(live) if n for host in places(workload, i))
        for info, assignment in next_in_line(self.engine):
            # Pod sets are placed in turn, so less room can by chance suit several of them better.
            assert not assignment.possible or len(assignment.placement_request.groups) > 1, f"{info.key} could start"

    def check_a_rebuilt_engine_agrees(self):
        if has_used_up_preemptions(self.engine):
            return
        rebuilt = Engine(self.config)
        assert [
            d.workload.key for d in rebuilt.step(self.now, self.everything()) if isinstance(d, Save) and d.urgent
        ] == []
        ours, theirs = (
            {key: [+Counter(free) for free in each.free] for key, each in nodes_of(engine).capacities.items()}
            for engine in (self.engine, rebuilt)
        )
        assert ours == theirs


@pytest.mark.parametrize("seed", a_quarter_quick(SEEDS))
def test_no_node_is_overbooked_and_every_constraint_holds(seed):
    chaos = RackChaos(seed)
    for _ in range(120):
        chaos.act()
    chaos.come_to_rest()
