"""What a reader has guessed or left out, counted for its notes."""

from collections import Counter

from kwota.offline.wording import counted


class Remarks:
    """Each remark is a text with a place for the count: "left out {} that never ran"."""

    def __init__(self, source: str, noun: str) -> None:
        self._source, self._noun = source, noun
        self._counts: Counter[str] = Counter()
        self._first: dict[str, object] = {}

    def add(self, remark: str, place: object) -> None:
        self._counts[remark] += 1
        self._first.setdefault(remark, place)

    def notes(self, where: str = "{}") -> list[str]:
        """`where` words the place of the first case."""
        return [
            f"{self._source}: {remark.format(counted(count, self._noun))} "
            f"({'first: ' * (count > 1)}{where.format(self._first[remark])})"
            for remark, count in self._counts.items()
        ]


NEVER_RAN = "left out {} that never ran"
STILL_RUNNING = "played {} that had not ended for as long as the export shows"
ONE_POD = "played {} whose pods cannot have been alike as one pod each"
