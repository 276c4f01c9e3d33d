"""`kwota/after` and `kwota/after-any`: the jobs that a job names as its predecessors."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from kwota.api.names import subdomain_problem

AFTER = "kwota/after"
AFTER_ANY = "kwota/after-any"

# These leave room for the record of all their outcomes among a Workload's 256 KiB of annotations.
_MOST_NAMES = 1000
_MOST_CHARACTERS = 24_000


class JobName(NamedTuple):
    """`kind` is in lower case, and empty if any kind will do."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}" if self.kind else self.name


def is_dependent(annotations: Mapping[str, str]) -> bool:
    return AFTER in annotations or AFTER_ANY in annotations


def dependency_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    return {key: annotations[key] for key in (AFTER, AFTER_ANY) if key in annotations}


def spellings(kind: str) -> tuple[str, str]:
    """The ways in which a `JobName` may give the kind."""
    return kind.lower(), f"{kind.lower()}s"


def predecessors(annotations: Mapping[str, str]) -> dict[JobName, bool]:
    """Each with whether it must succeed. A name that has passed no webhook is awaited like any other."""
    if not is_dependent(annotations):
        return {}
    may_fail, must_succeed = (names_in(annotations.get(key, "")) for key in (AFTER_ANY, AFTER))
    return dict.fromkeys(may_fail, False) | dict.fromkeys(must_succeed, True)


@lru_cache(maxsize=256)
def names_in(text: str) -> tuple[JobName, ...]:
    """A kind may have its group, as kubectl prints it: job.batch/train."""
    parts = (each.strip().rpartition("/") for each in text.split(",") if each.strip())
    return tuple(dict.fromkeys(JobName(kind.lower().partition(".")[0], name) for kind, _, name in parts))


def check_names(annotations: Mapping[str, str], key: str) -> None:
    """Raises ValueError."""
    length = sum(map(len, dependency_annotations(annotations).values()))
    if length > _MOST_CHARACTERS or len(predecessors(annotations)) > _MOST_NAMES:
        raise ValueError(
            f"a job may depend on at most {_MOST_NAMES:,} others, named in {_MOST_CHARACTERS:,} characters"
        )
    for each in names_in(annotations[key]):
        if subdomain_problem(each.name) or not re.fullmatch("[a-z0-9]*", each.kind):
            raise ValueError(f"{str(each)!r:.100} must be NAME or KIND/NAME, with commas between, as in prep,job/train")
