"""Whom an answer is for, where it is worked out from more than they may read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Viewer:
    user: str = ""
    namespaces: frozenset[str] | None = None  # those whose jobs they may read. None is all.
    reads_all_queues: bool = True  # or else only the cohort trees that the LocalQueues of those namespaces lead to

    def reads(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces


READS_ALL = Viewer()
