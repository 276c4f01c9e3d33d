"""What the commands ask the server, and what it answers, beyond the history's own. Quick to import."""

from collections import Counter
from typing import Annotated, Self

import msgspec

from kwota.api.cohort_tree import Branch
from kwota.api.standings import Standing
from kwota.api.unstructured import Doc
from kwota.api.worker_loads import WorkerLoad
from kwota.explain.answers import Explanation
from kwota.install.aggregation import ANSWERS, SERVER_API
from kwota.kube.resources import Resource

ANSWERS_OF_SERVER = Resource(f"{SERVER_API.group}/{SERVER_API.versions[0]}", "Answer", ANSWERS)
MOST_JOBS_EXPLAINED = 1000

_Few = msgspec.Meta(max_length=MOST_JOBS_EXPLAINED)


class _Question(msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    pass


class AskedWorkload(_Question, frozen=True, kw_only=True):
    """One that is stored, as the caller has seen it. With `pods` of None, nothing is said of them."""

    name: str
    resource_version: int = 0
    pods: list[Doc] | None = None
    warnings: list[str] = []


class WrittenJob(_Question, frozen=True, kw_only=True):
    source: str  # for errors
    object: Doc


class ExplainQuestion(_Question, frozen=True, kw_only=True):
    """About Workloads of `namespace`, stored jobs there that have none, or else jobs that are not submitted."""

    namespace: str = ""
    workloads: Annotated[list[AskedWorkload], _Few] = []
    unqueued: Annotated[list[Doc], _Few] = []
    drafts: Annotated[list[WrittenJob], _Few] = []

    def __post_init__(self) -> None:
        if sum(map(bool, (self.workloads, self.unqueued, self.drafts))) != 1:
            raise ValueError("give one of workloads, unqueued and drafts")
        if not self.namespace:
            raise ValueError("namespace: is required")


class ExplainAnswer(msgspec.Struct):
    items: list[Explanation]


class TopQuestion(_Question, frozen=True):
    pass


class BranchView(msgspec.Struct, kw_only=True, rename="camel"):
    """A `Branch` in a form that JSON can hold."""

    name: str
    is_cohort: bool
    quota: list[tuple[str, str, int]]  # flavor, resource and amount
    used: list[tuple[str, str, int]]
    waiting: int
    admitted: int
    trouble: str
    children: list["BranchView"]

    @classmethod
    def of(cls, branch: Branch) -> Self:
        return cls(
            name=branch.name,
            is_cohort=branch.is_cohort,
            quota=[(*key, amount) for key, amount in branch.quota.items()],
            used=[(*key, amount) for key, amount in branch.used.items()],
            waiting=branch.waiting,
            admitted=branch.admitted,
            trouble=branch.trouble,
            children=list(map(cls.of, branch.children)),
        )

    def branch(self) -> Branch:
        quota, used = (Counter({(flavor, name): n for flavor, name, n in rows}) for rows in (self.quota, self.used))
        children = [child.branch() for child in self.children]
        return Branch(self.name, self.is_cohort, quota, used, self.waiting, self.admitted, self.trouble, children)


class TopAnswer(msgspec.Struct):
    roots: list[BranchView]
    standings: list[Standing]
    workers: list[WorkerLoad] = []
