"""Random clusters, edits, late watches, failed bindings and restarts, with the sweep off.

Every binding must be right by what the scheduler has been told, and at rest no pod or gang that fits may be waiting.
"""

import itertools
import random
from collections import defaultdict, deque
from datetime import timedelta

import pytest

from kwota.api import keys
from kwota.api.events import Deleted, Observed
from kwota.placement.messages import Bind, BindFailed, Bound, Deallocate
from kwota.placement.scheduler import Scheduler
from tests.support import placement as make
from tests.support.placement import START, with_fields
from tests.support.placement_oracle import Oracle, on
from tests.support.seeds import a_quarter_quick

FEATURES = "taints", "ports", "affinity", "volumes", "devices", "gangs", "gates"
NODES, ZONES, APPS, NAMES = ("n0", "n1", "n2"), ("a", "b"), ("x", "y"), ("c0", "c1", "c2")


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.features = set(self.random.sample(FEATURES, self.random.choice((1, 1, 2, 3))))
        self.store, self.numbers, self.now = defaultdict(dict), itertools.count(), START
        self.templates = {}
        self.restart()

    def restart(self):
        self.scheduler, self.watches, self.writes = Scheduler(sweep=False), defaultdict(deque), []
        self.seen, self.assumed = defaultdict(dict), {}
        self.step([Observed(obj) for objects in self.store.values() for obj in objects.values()])

    def save(self, obj):
        self.store[obj.kind][obj.metadata.name] = obj
        self.watches[obj.kind].append(Observed(obj))

    def remove(self, kind):
        if self.store[kind]:
            gone = self.store[kind].pop(self.random.choice(list(self.store[kind])))
            self.watches[kind].append(Deleted(gone))

    def put(self, document):
        self.save(make.typed(document, uid=f"u{next(self.numbers)}", creationTimestamp=self.now))

    def has(self, feature, chance):
        return feature in self.features and self.random.random() < chance

    def pod_fields(self):
        pick = self.random.choice
        ports = [{"hostPort": 80}] if self.has("ports", 0.5) else []
        fields = {"containers": [make.container(pick((1, 1, 2)), ports=ports)], "labels": {"app": pick(APPS)}}
        fields["priority"] = pick((0, 0, 1))
        if self.random.random() < 0.2:
            fields["nodeSelector"] = {"zone": pick(ZONES)}
        if self.has("taints", 0.3):
            fields["tolerations"] = [{"key": "k", "operator": "Exists"}]
        if self.has("affinity", 0.6):
            reach = pick(({}, {}, {"namespaceSelector": {"matchLabels": {"open": "yes"}}}))
            term = make.term({"app": pick(APPS)}, pick(("zone", make.HOST)), **reach)
            fields["affinity"] = pick((make.near, make.apart))(term)
        if self.has("volumes", 0.6):
            fields["volumes"] = make.mounting(pick(NAMES))
        if self.has("devices", 0.6):
            fields["resourceClaims"] = make.using(pick(NAMES))
        return fields

    def add_pod(self):
        name, pick = f"p{next(self.numbers)}", self.random.choice
        gates = {"schedulingGates": [{"name": "hold"}]} if self.has("gates", 0.4) else {}
        if self.has("gangs", 0.7):
            role = pick(("g", "h")), pick(("main", "main", "other"))
            self.put(make.member(name, *role, **self.templates.setdefault(role, self.pod_fields()), **gates))
        elif self.random.random() < 0.2:
            self.put(make.pod(name, **self.pod_fields(), schedulerName="other", nodeName=pick(NODES)))
        else:
            self.put(make.pod(name, **self.pod_fields(), **gates))

    def edit_pod(self):
        if self.store["Pod"]:
            pod = self.random.choice(list(self.store["Pod"].values()))
            if pod.spec.scheduling_gates:
                self.save(with_fields(pod, "spec", scheduling_gates=()))
            elif pod.spec.node_name and self.random.random() < 0.5:
                self.save(with_fields(pod, "status", phase="Failed"))
            elif keys.WORKLOAD not in pod.metadata.annotations:
                self.save(with_fields(pod, "metadata", labels={"app": self.random.choice(APPS)}))

    def others(self):
        """One random version of each kind of object that this world's pods depend on."""
        pick = self.random.choice
        taints = [{"key": "k", "effect": "NoSchedule"}] if self.has("taints", 0.5) else []
        labels, room = pick(({"zone": "a"}, {"zone": "b"}, {"zone": "a"}, {})), {"pods": pick("2999")}
        yield make.node(
            pick(NODES), pick((1, 2, 4)), labels, room, taints=taints, unschedulable=self.has("taints", 0.2)
        )
        if "affinity" in self.features:
            yield make.manifest("Namespace", "ns", {"labels": {"open": pick(("yes", "no"))}})
        if "volumes" in self.features:
            reach = {"required": make.nodes_where("zone", *pick((ZONES, ZONES[:1])))}
            yield make.volume(pick(NAMES), nodeAffinity=reach, csi={"driver": "d"})
            yield make.volume_claim(
                pick(NAMES), self.random.random() < 0.8, accessModes=pick(([], ["ReadWriteOncePod"]))
            )
            limit = {"name": "d", "allocatable": {"count": pick((1, 1, 2))}}
            yield make.manifest("CSINode", pick(NODES), spec={"drivers": [limit]})
        if "devices" in self.features:
            yield make.device_class()
            yield make.devices(pick(NODES), *(make.device(f"d{n}", model=pick(APPS)) for n in range(pick((1, 2)))))
            if (name := pick(NAMES)) not in self.store["ResourceClaim"]:
                yield make.claim(name, make.request(model=pick((None, *APPS)), count=pick((1, 1, 2))))
        if "gangs" in self.features:
            counts, theirs = {"main": pick((1, 2)), "other": 1}, make.pod("t", schedulerName="")
            yield make.workload(pick("gh"), counts, template=theirs, conditions=pick([["Admitted"]] * 4 + [[]]))

    def edit(self):
        draw, document = self.random.random(), self.random.choice(list(self.others()))
        if draw < 0.3:
            self.add_pod() if len(self.store["Pod"]) < 9 else self.remove("Pod")
        elif draw < 0.4:
            self.edit_pod()
        elif draw < 0.5:
            self.remove("Pod")
        elif draw < 0.55:
            self.remove(document["kind"])
        else:
            self.put(document)

    def deliver(self):
        """Each kind has a watch of its own, so only events of one kind keep their order."""
        batch = []
        for _ in range(self.random.randint(1, 3)):
            if behind := [watch for watch in self.watches.values() if watch]:
                batch.append(self.random.choice(behind).popleft())
        self.step(batch, self.random.choice((None, None, 0, 1)))

    def drain(self, kind):
        return [self.watches[kind].popleft() for _ in range(len(self.watches[kind]))]

    def write(self, faults):
        decision = self.writes.pop(self.random.randrange(len(self.writes)))
        if isinstance(decision, Deallocate):
            if self.store["ResourceClaim"].get(decision.claim.metadata.name) is decision.claim:
                self.save(with_fields(decision.claim, "status", allocation=None, reserved_for=()))
            return
        unsent = faults and len(decision.placements) > 1 and self.random.random() < 0.4
        in_doubt, errors, conflict = faults and self.random.random() < (0.7 if unsent else 0.1), {}, False
        for placement in decision.placements:
            pod = self.store["Pod"].get(placement.pod.metadata.name)
            conflict |= bool(pod and pod.spec.node_name)
            lands = pod and not pod.spec.node_name and self.reserve(placement)
            if lands := lands and not unsent and not (faults and self.random.random() < 0.15):
                self.save(on(pod, placement.node))
            if in_doubt or not lands:
                errors[placement.pod.key] = "failed"
                self.assumed.pop(placement.pod.metadata.name, None)
        answer = BindFailed(decision, errors, in_doubt, unsent) if errors else Bound(decision)
        self.step([*self.drain("ResourceClaim"), *(self.drain("Pod") if conflict else ()), answer])

    def reserve(self, placement):
        for reservation in placement.reservations:
            stored = self.store["ResourceClaim"].get(reservation.claim.metadata.name)
            if not stored or stored.metadata.uid != reservation.claim.metadata.uid:
                return False
            if stored.status.allocation not in (reservation.claim.status.allocation, reservation.allocation):
                return False
            self.save(make.reserved(stored, reservation, placement))
        return True

    def step(self, events, limit=None):
        for event in events:
            if isinstance(event, Observed):
                self.seen[event.obj.kind][event.obj.metadata.name] = event.obj
            elif isinstance(event, Deleted):
                del self.seen[event.obj.kind][event.obj.metadata.name]
        for decision in self.scheduler.step(self.now, events, limit):
            if isinstance(decision, Bind):
                self.check_binding(decision)
            if isinstance(decision, Bind | Deallocate):
                self.writes.append(decision)

    def check_binding(self, bind):
        pods, oracle = self.seen["Pod"], Oracle(self.seen)
        on_their_way = [(pods[name], node) for name, node in self.assumed.items() if name in pods]
        bound = oracle.bound + [on(pod, node) for pod, node in on_their_way if not pod.spec.node_name]
        assert any(
            all(
                oracle.accepts(
                    each.node, each.pod, bound + [on(before.pod, before.node) for before in order[:position]]
                )
                for position, each in enumerate(order)
            )
            for order in itertools.permutations(bind.placements)
        ), bind
        self.assumed |= {each.pod.metadata.name: each.node for each in bind.placements}

    def come_to_rest(self):
        for _ in range(1000):
            if any(self.watches.values()):
                self.deliver()
            elif self.writes:
                self.write(faults=False)
            elif self.scheduler.wake_at:
                self.now = max(self.now, self.scheduler.wake_at)
                self.step([])
            else:
                return
        pytest.fail("the scheduler does not come to rest")

    def waiting_units(self):
        gangs = defaultdict(lambda: defaultdict(list))
        pods = [pod for pod in self.store["Pod"].values() if not pod.status.finished]
        started = {pod.metadata.annotations.get(keys.WORKLOAD) for pod in pods if pod.spec.node_name} | {None}
        for pod in (pod for pod in pods if not pod.spec.node_name):
            if (gang := pod.metadata.annotations.get(keys.WORKLOAD)) in started:
                yield [pod]
            else:
                gangs[gang][pod.metadata.labels[keys.POD_SET]].append(pod)
        for name, by_set in gangs.items():
            workload = self.store["Workload"].get(name)
            if workload and workload.holds("Admitted"):
                sizes = {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}
                free = {label: [p for p in listed if not p.spec.scheduling_gates] for label, listed in by_set.items()}
                if all(len(listed) >= sizes[label] for label, listed in free.items()):
                    yield [pod for label, listed in free.items() for pod in listed[: sizes[label]]]

    def check_rest(self):
        oracle = Oracle(self.store)
        for unit in self.waiting_units():
            assert not oracle.fit_together(unit), f"{[pod.key for pod in unit]} would fit"
        held = [device for devices in oracle.held.values() for device in devices]
        assert len(held) == len(set(held))
        assert {key: node for key, (_, node) in self.scheduler.cluster.booked.items()} == {
            pod.key: pod.spec.node_name for pod in oracle.bound
        }
        waiting = [pod for pod in self.store["Pod"].values() if not pod.spec.node_name]
        assert sum(self.scheduler.queue.pending.values()) == len(waiting)
        assert set(self.scheduler.cluster.ledger.taken) == {(make.DRIVER, *device) for device in held}

    def play(self):
        for _ in range(4):
            for document in self.others():
                self.put(document)
        for _ in range(80):
            self.edit()
            self.now += timedelta(milliseconds=self.random.choice((0, 0, 300, 2000)))
            while self.random.random() < 0.5:
                self.write(faults=True) if self.writes and self.random.random() < 0.5 else self.deliver()
            if self.random.random() < 0.01:
                self.restart()
            if self.random.random() < 0.4:
                self.come_to_rest()
                self.check_rest()


@pytest.mark.parametrize("first_seed", a_quarter_quick(range(0, 300, 50)))
def test_no_pod_that_fits_is_left_waiting(first_seed):
    for seed in range(first_seed, first_seed + 50):
        print("seed", seed)
        World(seed).play()
