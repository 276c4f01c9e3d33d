"""`kwota allowance`, and the part of `kwota top` that shows limits and budgets."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from kwota.api.queues import LocalQueue
from kwota.api.standings import Standing, by_rule, without_repeats
from kwota.cli.kueuectl.printing import print_data, print_table
from kwota.cli.kueuectl.session import Session
from kwota.cli.options import Format
from kwota.errors import KwotaError
from kwota.kube.errors import Forbidden, NotFound, Unavailable
from kwota.kube.identity import who_am_i
from kwota.kube.resources import LOCAL_QUEUES
from kwota.standings_reader import ask_for_own, read_standings

_HEADER = ("CLUSTERQUEUE", "RULE", "ACCOUNT", "USE", "STANDING")
_ACCOUNTS_SHOWN = 5  # under each rule


async def everybodys_standings(session: Session, notes: list[str]) -> list[Standing]:
    try:
        return (await read_standings(session.client)).of_everybody()
    except Forbidden as error:
        if error.status == 401:
            raise
        notes.append("Limits and budgets are hidden from you. `kwota allowance` shows your own.")
        return []


def print_standings(standings: Iterable[Standing]) -> None:
    print_table(_HEADER, [row for alike in by_rule(standings) for row in _rows(alike)])


async def show_allowance(session: Session, queue: str, user: str | None, form: Format | None) -> None:
    if queue:
        local_queues = [await session.client.get(session.path(LOCAL_QUEUES, queue), LocalQueue)]
    else:
        local_queues = await session.client.list(session.path(LOCAL_QUEUES), LocalQueue)
    standings = await _of_one_user(session, local_queues, user)
    if form:
        print_data(msgspec.to_builtins(standings), form)
    elif standings:
        print_standings(standings)
    else:
        where = f"LocalQueue {queue}" if queue else "the LocalQueues"
        print(f"No limit or budget applies to {where} of namespace {session.namespace}.")


async def _of_one_user(session: Session, local_queues: list[LocalQueue], user: str | None) -> list[Standing]:
    """Whoever may read everything needs no controller to answer."""
    try:
        standings = await read_standings(session.client)
    except Forbidden as error:
        if user is not None:
            raise KwotaError(f"--user: is for those who may read everybody's jobs: {error}") from None
        try:
            return await ask_for_own(session.client, local_queues)
        except (NotFound, Unavailable) as cause:
            raise KwotaError(f"only the visibility API can tell you, and it does not answer: {cause}") from None
    name = await who_am_i(session.client) if user is None else user
    return without_repeats(
        each for local in local_queues for each in standings.of_user(name, local.key, local.spec.cluster_queue)
    )


def _rows(alike: list[Standing]) -> Iterator[Sequence[object]]:
    for each in alike[:_ACCOUNTS_SHOWN]:
        yield each.cluster_queue, each.rule, each.holder, f"{each.share:.0%}", each.summary
    if rest := alike[_ACCOUNTS_SHOWN:]:
        yield rest[0].cluster_queue, rest[0].rule, f"and {len(rest):,} more", f"<={rest[0].share:.0%}", ""
