"""Which rows of a trace the names in its column `after` stand for."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from kwota.offline.memory.predecessors import Awaited
from kwota.offline.traces.rows import Row

_NOT_IN_A_NAME = str.maketrans(",/", "__")


def workload_name(row: Row, position: int) -> str:
    """It is its UID too. The names of rows may repeat."""
    return f"{row.name.translate(_NOT_IN_A_NAME)}#{position + 1}"


class RowLinks:
    """A name means the latest row to have arrived with it, or else the next. Rows of one's own namespace go first."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        named = {name for row in rows for name in row.after}
        self._positions: dict[tuple[str | None, str], list[int]] = {}  # by namespace, or None for all, and name
        for position, row in enumerate(rows if named else ()):
            if row.name in named:
                for namespace in (row.shape.namespace, None):
                    self._positions.setdefault((namespace, row.name), []).append(position)

    def awaited(self) -> Iterator[Awaited]:
        for position, row in enumerate(self._rows if self._positions else ()):
            for other in self.predecessors(position):
                name = workload_name(self._rows[other], other)
                yield Awaited(name, self._rows[other].shape.namespace, row.shape.namespace, uid=name)

    def annotation(self, position: int) -> str:
        return ",".join(workload_name(self._rows[other], other) for other in self.predecessors(position))

    def predecessors(self, position: int) -> Iterator[int]:
        row = self._rows[position]
        for name in row.after:
            near = self._positions.get((row.shape.namespace, name), [position])
            positions = self._positions[None, name] if near == [position] else near
            earlier = bisect_left(positions, position)
            yield (
                positions[earlier - 1] if earlier else next((each for each in positions if each != position), position)
            )
