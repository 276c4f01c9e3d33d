"""Jobs that wait for each other."""

from collections.abc import Collection, Container, Iterator, Mapping

Edges = Mapping[str, Collection[str]]


class Cycles:
    """Follows who waits for whom, by UID. A cycle here is a whole group in which each waits for all the others."""

    def __init__(self) -> None:
        self._awaited: dict[str, dict[str, None]] = {}
        self._awaiting: dict[str, dict[str, None]] = {}
        self._cycles: dict[str, list[str]] = {}  # for each of its members

    def of(self, uid: str) -> list[str]:
        return self._cycles.get(uid, [])

    def set_awaited(self, uid: str, awaited: Collection[str]) -> list[str]:
        """Returns those whose cycle may have changed."""
        before = self._awaited.pop(uid, {})
        for other in before:
            del self._awaiting[other][uid]
            if not self._awaiting[other]:
                del self._awaiting[other]
        for other in awaited:
            self._awaited.setdefault(uid, {})[other] = None
            self._awaiting.setdefault(other, {})[uid] = None
        changed = self._split(self.of(uid)) if before.keys() - awaited else []
        return changed + (self._find(uid, self._awaited) if set(awaited) - before.keys() else [])

    def _split(self, members: list[str]) -> list[str]:
        """What is left of a cycle that has lost an edge."""
        left = set(members)
        for uid in members:
            del self._cycles[uid]
        for uid in members:
            if uid in left:
                left.difference_update(self._find(uid, left) or [uid])
        return members

    def _find(self, uid: str, among: Container[str]) -> list[str]:
        """It searches both ways in step and ends with the shorter, so a long chain is not walked again and again."""
        ways = [
            (_reached(uid, self._awaited, among), self._awaiting),
            (_reached(uid, self._awaiting, among), self._awaited),
        ]
        found: tuple[set[str], set[str]] = set(), set()
        while True:
            for (search, way_back), seen in zip(ways, found, strict=True):
                if (other := next(search, None)) is not None:
                    seen.add(other)
                    continue
                members = list(_reached(uid, way_back, seen)) if uid in seen else []
                self._cycles.update(dict.fromkeys(members, members))
                return members


def _reached(start: str, edges: Edges, among: Container[str]) -> Iterator[str]:
    """With `start` itself only if a way leads back to it."""
    seen, stack = set(), [start]
    while stack:
        for uid in edges.get(stack.pop(), ()):
            if uid in among and uid not in seen:
                seen.add(uid)
                stack.append(uid)
                yield uid
