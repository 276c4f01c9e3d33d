"""The way from the API server to a Service: an HTTP proxy, as on clusters that use Konnectivity."""

import asyncio
import contextlib
import random

from kwota.kube.informer import Informer
from kwota.kube.objects import SERVICES
from kwota.kube.resources import Resource
from tests.support.forwarding import join

_ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")


class Services:
    """A new connection goes to any endpoint that is ready. One that is open stays, as it does with kube-proxy."""

    def __init__(self, client, workers):
        self._services, self._slices = Informer(client, SERVICES, dict), Informer(client, _ENDPOINT_SLICES, dict)
        self._workers = workers

    async def run(self, path):
        with contextlib.closing(await asyncio.start_unix_server(self._tunnel, path)):
            await asyncio.gather(self._services.run(), self._slices.run())

    async def _tunnel(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            _, target, *_ = (await reader.readuntil(b"\r\n\r\n")).decode().split()
            address, _, port = target.rpartition(":")
            if not (endpoints := list(self._ready_endpoints(address, int(port)))):
                writer.write(b"HTTP/1.1 503 No ready endpoint\r\n\r\n")
                return
            worker, target_port = random.choice(endpoints)
            far_end = await worker.sandbox.connect(target_port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await join(reader, writer, *far_end)

    def _ready_endpoints(self, address, port):
        ports = {
            (key, each.get("name", ""))
            for key, service in self._services.objects.items()
            for each in service["spec"].get("ports", ())
            if (service["spec"].get("clusterIP"), each["port"]) == (address, port)
        }
        for part in self._slices.objects.values():
            meta = part["metadata"]
            service = f"{meta['namespace']}/{meta['labels']['kubernetes.io/service-name']}"
            targets = [each["port"] for each in part.get("ports") or () if (service, each["name"]) in ports]
            for endpoint in part.get("endpoints") or ():
                worker = self._workers.get(endpoint["targetRef"]["uid"])
                if targets and endpoint["conditions"]["ready"] and worker.sandbox:  # a Service may not wait for that
                    yield worker, targets[0]
