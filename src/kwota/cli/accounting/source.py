"""Where a question about the history goes. Whichever it is, it is about the cluster that other commands would go to."""

import asyncio
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from kwota.api.names import plain
from kwota.cli.accounting.inputs import default_file, open_database
from kwota.cli.kueuectl.destination import names_local_queue
from kwota.errors import KwotaError
from kwota.kube.credentials import has_own_cluster
from kwota.local.home import Home

if TYPE_CHECKING:
    from kwota.cli.kueuectl.session import Session
    from kwota.history.store.database import Database

T = TypeVar("T")

_REQUEST_SECONDS = 60  # after which the API server gives up too
_OR_DIRECTLY = "--database reads a history directly"


@dataclass(frozen=True)
class HistorySource:
    command: str
    database: str
    kubeconfig: Path | None
    context: str | None

    def ask(self, name: str, question: object, into: type[T], directly: "Callable[[Database, int], T]") -> T:
        """`directly` takes a database and the time, and gives what the server's answer `name` would."""

        if place := self._database_alone():
            return self._read(place, directly)
        from kwota.cli.kueuectl.session import Place

        cluster = Place(self.kubeconfig, self.context)
        return cluster.run(lambda s: self._of_the_cluster(s, name, question, into, directly), _REQUEST_SECONDS)

    async def ask_in(
        self, session: "Session", name: str, question: object, into: type[T], directly: "Callable[[Database, int], T]"
    ) -> T:
        """For a command that talks to the cluster anyway, and so may be given a database as well."""
        if place := self._fixed_place:
            return await asyncio.to_thread(self._read, place, directly)
        return await self._of_the_cluster(session, name, question, into, directly)

    @cached_property
    def _fixed_place(self) -> str | Path:
        return self.database or self._database_alone()

    async def _of_the_cluster(
        self, session: "Session", name: str, question: object, into: type[T], directly: "Callable[[Database, int], T]"
    ) -> T:
        from kwota.cli.server_client import NoServer, ask_server
        from kwota.kube.errors import ApiError, Forbidden, Invalid

        try:
            return await ask_server(session.client, name, question, into)
        except NoServer as error:
            return await asyncio.to_thread(self._read, await self._own_record(session, error), directly)
        except (Forbidden, Invalid) as error:
            raise error if error.status == 401 else KwotaError(plain(error)) from None
        except ApiError as error:
            raise KwotaError(f"kwota server gave no answer: {plain(error)}; {_OR_DIRECTLY}") from None

    def _read(self, place: str | Path, directly: "Callable[[Database, int], T]") -> T:
        with open_database(str(place), self.command) as database:
            return directly(database, int(time.time()))

    def _database_alone(self) -> str | Path:
        """Where no cluster need be asked."""
        is_told = bool(self.kubeconfig or self.context)
        if self.database and is_told:
            raise KwotaError("give either --database (or KWOTA_DATABASE), or --kubeconfig and --context")
        if self.database:
            return self.database
        own, local = default_file(), Home.of_user().history
        if is_told or has_own_cluster():
            return local if names_local_queue(self.kubeconfig, self.context) else ""
        if own.exists() and local.exists():
            print(f"Note: reading {own}. For the queue on this machine, give --database {local}.", file=sys.stderr)
        return local if local.exists() and not own.exists() else own

    async def _own_record(self, session: "Session", no_server: KwotaError) -> Path:
        """The default file, if a server on this machine has recorded that very cluster in it."""
        from kwota.kube.errors import Forbidden
        from kwota.kube.identity import cluster_uid

        file = default_file()
        if not file.exists():
            raise KwotaError(f"{no_server}, and there is no {file}; {_OR_DIRECTLY}")
        with open_database(str(file), self.command) as database:
            from kwota.history.store.recording import HistoryRecorder

            recorded = HistoryRecorder(database).cluster()
        try:
            if recorded == await cluster_uid(session.client):
                return file
            whose = "is another cluster's"
        except Forbidden:
            whose = "may be another cluster's"
        raise KwotaError(f"{no_server}, and the history in {file} {whose}; {_OR_DIRECTLY}")
