"""The way from the manager to one worker: a watch for each kind, writes whose answer may be lost, and outages."""

from collections import deque
from contextlib import suppress

from kwota.api import keys
from kwota.api.workload import Workload
from kwota.checks.multikueue.activity import CONNECTED, Activity
from kwota.checks.multikueue.on_worker import CreateOnWorker, DeleteOnWorker
from kwota.jobs.framework.stored import Stored
from tests.cluster.fleet.servers import Conflict, version_of
from tests.cluster.reading import name_of, uid_of

_UNREACHABLE = Activity(False, "ClientConnectionFailed", "no answer")


def is_ours(obj):
    labels = obj.metadata.labels if isinstance(obj, Workload) else obj["metadata"].get("labels", {})
    return labels.get(keys.ORIGIN) == "multikueue"


def key_of(obj):
    return obj.key if isinstance(obj, Workload) else f"default/{name_of(obj)}"


def _uid(obj):
    return obj.metadata.uid if isinstance(obj, Workload) else uid_of(obj)


class Watch:
    """An informer. Its events come in order but late, and the answer to a write may overtake them."""

    def __init__(self, on_change):
        self.objects, self.events, self._on_change = {}, deque(), on_change
        self._position = 0

    def deliver(self):
        self._position, key, obj = self.events.popleft()
        self._put(self._position, key, obj)

    def offer(self, obj):
        if version_of(obj) > self._position:
            self._put(version_of(obj), key_of(obj), obj)

    def relist(self, version, objects):
        self.events.clear()
        self._position, listed = version, {key_of(obj): obj for obj in objects}
        for key in {**self.objects, **listed}:
            self._put(version, key, listed.get(key))

    def _put(self, version, key, after):
        before = self.objects.get(key)
        if before and (version_of(before) >= version or before == after):
            return
        if before and (after is None or _uid(before) != _uid(after)):
            self._on_change(self.objects.pop(key), None)
            before = None
        if after:
            self.objects[key] = after
            self._on_change(before, after)


class Link:
    """It plays the network, and the controller's `WorkerConnection` at its end."""

    def __init__(self, worker, pick):
        self.worker, self.name, self._pick = worker, worker.name, pick
        self.is_cut, self.loses_answers = False, False
        self.late_writes = []  # given up on, and yet to land
        self._runner, self._watches = None, {}
        worker.watchers.append(self._stream)

    def open(self, runner):
        """For a controller that has just started."""
        self._runner, self.due, self._under_way = runner, {}, {}
        kinds = (None, *runner.facts.kinds.values())
        self._watches = {kind and kind.kind: Watch(lambda *change, k=kind: self._note(k, *change)) for kind in kinds}
        self._to_list = list(self._watches)

    @property
    def is_connected(self):
        return not self.is_cut and not self._to_list

    @property
    def is_busy(self):
        is_behind = any(watch.events for watch in self._watches.values())
        return bool(self.due or self._under_way or self.late_writes or (is_behind and not self.is_cut))

    def _stream(self, before, after):
        obj = after or before
        if self._runner and is_ours(obj):
            kind = None if isinstance(obj, Workload) else obj["kind"]
            after = self.worker.with_its_version(after) if after and kind is None else after
            self._watches[kind].events.append((self.worker.version, key_of(obj), after))

    def _note(self, kind, before, after):
        facts = self._runner.facts
        if kind is None:
            self._runner.note_offer(self.name, before, after)
            return
        if after:
            self.worker.judge.manager_sees(after)
        self._runner.mark(facts.note_copy(self.name, kind, before and Stored.of(before), after and Stored.of(after)))

    def watch(self, of_offers, share):
        """Each event that is next in its watch comes with the chance `share`."""
        for kind, watch in self._watches.items():
            if (kind is None) == of_offers and not self.is_cut and kind not in self._to_list:
                while watch.events and self._pick.random() < share:
                    watch.deliver()
                    self._runner.moves += 1

    def connect(self, share):
        if self.is_cut:
            self._to_list = list(self._watches)
            self._runner.note_activity(self.name, _UNREACHABLE)
        while self._to_list and not self.is_cut and self._pick.random() < share**0.25:
            kind, worker = self._to_list.pop(0), self.worker
            offers = map(worker.with_its_version, worker.driver.workloads.values())
            found = (doc for doc in worker.docs.values() if doc["kind"] == kind) if kind else offers
            self._watches[kind].relist(worker.version, filter(is_ours, found))
            if not self._to_list:
                self._runner.note_activity(self.name, CONNECTED)
                for each in (None, *self._runner.facts.kinds.values()):
                    for obj in self._watches[each and each.kind].objects.values():
                        self._note(each, obj, obj)

    def write(self, share):
        """A job's writes are planned together, and others may act before each of them."""
        for job in [job for job in self.due if job not in self._under_way]:
            del self.due[job]
            if writes := self._runner.writes_for(job, self.name):
                self._under_way[job] = writes
        for job, writes in list(self._under_way.items()):
            while writes and self._pick.random() < share:
                self.worker.judge.manager.before_write()
                if not self._send(job, writes.pop(0)):
                    writes.clear()
                    self.due[job] = None
            if not writes:
                del self._under_way[job]

    def _send(self, job, write):
        """False if the rest of the job's writes must be planned afresh."""
        what = f"{type(write).__name__} {write.kind.kind if write.kind else 'Workload'} {write.key}"
        if self.is_cut or (self.loses_answers and self._pick.random() < 0.15):
            fate = self._pick.choice(["is lost", "is late", "is lost" if self.is_cut else "lands"])
            self.worker.story.tell(f"  {what} gets no answer, and {fate}")
            if fate == "is late":
                self.late_writes.append(write)
            elif fate == "lands":
                self._land(write)
            return False
        watch = self._watches[write.kind and write.kind.kind]
        try:
            answer = self.worker.take(write)
        except Conflict:
            self.worker.story.tell(f"  {what} meets a conflict")
            if not isinstance(write, CreateOnWorker):
                return False
            answer = self.worker.find(write.kind and write.kind.kind, write.key.partition("/")[2])
            if not is_ours(answer):
                self._runner.note_refusal(job, self.name)
                return False
        else:
            self.worker.story.tell(f"  {what} {getattr(write, 'patch', '')}")
        if not isinstance(write, DeleteOnWorker):
            watch.offer(answer)
        return True

    def land_a_late_write(self, share):
        while self.late_writes and self._pick.random() < share**3:
            write = self.late_writes.pop(self._pick.randrange(len(self.late_writes)))
            self.worker.story.tell(f"  {type(write).__name__} {write.key} comes late")
            self._land(write)

    def _land(self, write):
        with suppress(Conflict):
            self.worker.take(write)
