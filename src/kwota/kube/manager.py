"""What the parts of one program share to talk to the API server."""

import asyncio

from kwota.kube.client import Client
from kwota.kube.events import Recorder
from kwota.kube.informer import Informers
from kwota.kube.writer import Writer


class Manager:
    """One client, one cache of each collection and one write queue. Nothing is written before `start_writing`."""

    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self.client, self.tasks = client, tasks
        self.informers = Informers(client, tasks)
        self.writer = Writer(client.bucket)
        self.recorder = Recorder(client, self.writer)

    def start_writing(self) -> None:
        self.tasks.create_task(self.writer.run())
