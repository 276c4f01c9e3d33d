from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from kwota.engine.model.index import Index


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.randoms(use_true_random=True), st.integers(1, 3000), st.integers(1, 50))
def test_the_index_agrees_with_a_plain_list(pick, size, spread):
    def vector():
        return pick.randrange(spread), pick.randrange(spread)

    index, entries = Index(), [SimpleNamespace(order=(n,), min_size=vector()) for n in pick.sample(range(size), size)]
    for entry in entries:
        index.add(entry)
    while entries:
        room, since = vector(), (pick.randrange(size),)

        def fits(min_size, room=room):
            return min_size[0] <= room[0] and min_size[1] <= room[1]

        expected = min(
            (e for e in entries if e.order >= since and fits(e.min_size)), key=lambda e: e.order, default=None
        )
        assert index.first(since, fits) is expected
        assert index.head() is index.first()
        assert [entry.order for entry in index] == sorted(entry.order for entry in entries)
        for _ in range(1 + len(entries) // 8):
            index.remove(entries.pop())
    assert index.first() is None
