"""Recounts everything that the engine keeps incrementally."""

from collections import Counter

from kwota.engine.accounts import HELD, PLANNED
from kwota.engine.records import Stage


def check_books(engine):
    planned, held = Counter(), Counter()
    bookings = [record.booking for record in engine.workloads.records.values() if record.booking]
    for booking in bookings:
        assert booking.record.lane is None, f"{booking.record.key} waits, yet holds quota"
        assert booking.stage is Stage.CLAIMED or booking.held == booking.usage
        held.update(booking.held)
        planned.update({} if booking.stage is Stage.LEAVING else booking.usage)
    for queue in engine.setup.queues.values():
        own = [booking for booking in bookings if booking.queue is queue]
        assert queue.running == sorted((b for b in own if b.stage is not Stage.LEAVING), key=lambda b: b.rank)
        assert queue.reserved.count == sum(booking.stage is not Stage.CLAIMED for booking in own)
        for account in queue.accounts.values():
            assert account.used == [planned[account], held[account]], (queue.name, account.key)
            assert sum(account.by_priority.values()) == planned[account]
    for cohort in engine.setup.cohorts.values():
        assert set(cohort.borrowers()) == {child for child in cohort.children if child.borrows}
        for key, account in cohort.accounts.items():
            below = [child.accounts[key] for child in cohort.children if key in child.accounts]
            for ledger in (PLANNED, HELD):
                assert account.used[ledger] == sum(max(0, a.used[ledger] - a.kept) for a in below), (cohort.name, key)
    for local in engine.setup.locals.values():
        assert local.pending == sum(record.counted for record in local.members.values())
