"""Tells the engine of nodes and pods, for as long as some flavor has a topology."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from kwota.api.cluster import Node
from kwota.api.config import Configuration
from kwota.api.queues import ResourceFlavor
from kwota.api.workload import Workload
from kwota.controller.metrics.transitions import Transitions
from kwota.controller.topology.slimming import Selector, SlimPod, slim_node, slim_pod
from kwota.controller.topology.ungater import Ungater
from kwota.engine.messages import Deleted, Event, Observed, PodChanged
from kwota.kube.informer import Informer
from kwota.kube.manager import Manager
from kwota.kube.resources import NODES, PODS, RESOURCE_FLAVORS

_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


class NodeFeed:
    """The engine hears of a flavor with a topology only together with its nodes and their pods, or after them.

    Otherwise it would take a node that it has yet to hear of for one that has failed.
    """

    def __init__(
        self,
        config: Configuration,
        manager: Manager,
        workloads: Informer[Workload],
        send: Callable[[Event], None],
        transitions: Transitions,
    ) -> None:
        self._manager, self._workloads, self._send = manager, workloads, send
        self._started = False
        self._flavors = manager.informers.of(RESOURCE_FLAVORS, ResourceFlavor)
        self._enabled = config.enabled("TopologyAwareScheduling")
        self._ungater = Ungater(manager, workloads, self._pod_written, transitions)
        self._nodes: Informer[Node] | None = None
        self._pods: Informer[SlimPod] | None = None
        self._watches: dict[object, asyncio.Task[None]] = {}
        self._selectors: set[Selector] = set()  # for which `_nodes` holds whole nodes
        self._delayed: dict[str, None] = {}
        self._news = asyncio.Event()

    async def list_all(self) -> None:
        """Lists what the flavors call for. The engine hears nothing before `start`."""
        while (wanted := self._wanted()) != self._selectors:
            if wanted:
                await self._watch(wanted)
            else:
                self._stop()

    def start(self) -> None:
        """Call it before the engine's first step."""
        self._started = True
        self._introduce(self._nodes, self._pods)
        self._flavors.subscribe(lambda before, after: self._news.set(), replay=False)
        self._workloads.subscribe(self._ungater.workload_changed, replay=False)
        self._manager.tasks.create_task(self._follow())

    def delays(self, flavor: ResourceFlavor) -> bool:
        """If so, the engine will hear of the flavor from here."""
        early = self._enabled and bool(flavor.spec.topology_name) and _selector(flavor) not in self._selectors
        if early or flavor.key in self._delayed:
            self._delayed[flavor.key] = None
            self._news.set()
        return flavor.key in self._delayed

    async def _follow(self) -> None:
        while True:
            await self._news.wait()
            await self.list_all()
            self._news.clear()
            delayed, self._delayed = self._delayed, {}
            for flavor in filter(None, map(self._flavors.objects.get, delayed)):
                self._send(Observed(flavor))

    def _wanted(self) -> set[Selector]:
        flavors = self._flavors.objects.values() if self._enabled else ()
        return {_selector(flavor) for flavor in flavors if flavor.spec.topology_name}

    async def _watch(self, selectors: set[Selector]) -> None:
        client = self._manager.client
        nodes = Informer(client, NODES, Node, decode=functools.partial(slim_node, selectors))
        pods = None if self._pods else Informer(client, PODS, SlimPod, fields=_NOT_ENDED, decode=slim_pod)
        fresh: list[Informer[Any]] = [nodes, pods] if pods else [nodes]
        for informer in fresh:
            self._watches[informer] = self._manager.tasks.create_task(informer.run())
        for informer in fresh:
            await informer.synced.wait()
        self._retire_nodes(nodes.objects)
        self._nodes, self._pods, self._selectors = nodes, pods or self._pods, selectors
        if self._started:
            self._introduce(nodes, pods)

    def _stop(self) -> None:
        self._retire_nodes({})
        if self._pods:
            self._watches.pop(self._pods).cancel()
            if self._started:
                for pod in self._pods.objects.values():
                    self._pod_changed(pod, None)
        self._nodes, self._pods, self._selectors = None, None, set()

    def _retire_nodes(self, successors: dict[str, Node]) -> None:
        if self._nodes:
            self._watches.pop(self._nodes).cancel()
            for name, node in self._nodes.objects.items():
                if self._started and name not in successors:
                    self._send(Deleted(node))

    def _introduce(self, nodes: Informer[Node] | None, pods: Informer[SlimPod] | None) -> None:
        if pods:
            pods.subscribe(self._pod_changed)
        if nodes:
            nodes.subscribe(self._node_changed)

    def _node_changed(self, before: Node | None, after: Node | None) -> None:
        if after and after != before:
            self._send(Observed(after))
        elif before and not after:
            self._send(Deleted(before))

    def _pod_written(self, answer: bytes) -> None:
        if self._pods:
            self._pods.offer(answer)

    def _pod_changed(self, before: SlimPod | None, after: SlimPod | None) -> None:
        was, now = before.node_pod if before else None, after.node_pod if after else None
        if was != now:
            self._send(PodChanged(was, now))
        self._ungater.pod_changed(before, after)


def _selector(flavor: ResourceFlavor) -> Selector:
    return frozenset(flavor.spec.node_labels.items())
