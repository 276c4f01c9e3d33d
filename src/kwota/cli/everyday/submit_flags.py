"""Checks the flags of `kwota submit`, and fills in what they leave out."""

import math
import os
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from kwota.api.annotations import parse_duration
from kwota.api.job_names import AFTER, AFTER_ANY, check_names, names_in
from kwota.api.names import dns_label_problem, label_value_problem
from kwota.api.quantity import parse_quantity
from kwota.errors import KwotaError
from kwota.jobs.submission import Array, Submission, parse_array
from kwota.offline.run import gpus, reaper

T = TypeVar("T")

_VARIABLE_NAME = re.compile(r"[ -<>-~]+")  # what Kubernetes takes
_SET_FOR_EACH_POD = (gpus.VARIABLE, gpus.ORDER_VARIABLE, reaper.MARK)
_LEAST_MEMORY = 1 << 20
_KEPT_SECONDS = 30 * 86400  # nobody else tidies up on one machine
_INTERPRETERS = re.compile(r"(python|bash|sh|node|Rscript|julia)[\d.]*")


@dataclass(frozen=True)
class SubmitFlags:
    command: list[str]
    name: str
    queue: str
    gpus: int
    cpus: str
    memory: str
    time: str
    priority: str
    array: str
    retries: int
    env: list[str]
    image: str
    after: Sequence[str] = ()
    after_any: Sequence[str] = ()

    def submission(self) -> Submission:
        """With no image it is for this machine, and so takes the present folder and environment along."""
        array = read_flag("--array", parse_array, self.array) if self.array else None
        for flag, value in (("--queue", self.queue), ("--priority", self.priority)):
            if value and (problem := label_value_problem(value)):
                raise KwotaError(f"{flag}: {problem}")
        env = ({} if self.image else _own_environment()) | dict(map(self._variable, self.env))
        folder = "" if self.image else _present_folder()
        if unfit := next((text for text in (*self.command, *env.values(), folder) if not _is_text(text)), None):
            raise KwotaError(f"{unfit!a:.100} is not UTF-8, which is all that a Job can hold")
        return Submission(
            name=self._name(array),
            command=self.command,
            queue=self.queue,
            resources=self._resources(),
            priority=self.priority,
            seconds=read_flag("--time", seconds_in, self.time) if self.time else None,
            retries=self.retries,
            image=self.image,
            folder=folder,
            kept_seconds=None if self.image else _KEPT_SECONDS,
            env=env,
            array=array,
            dependencies=self._dependencies(),
        )

    def _dependencies(self) -> dict[str, str]:
        annotations: dict[str, str] = {}
        for flag, key, typed in (("--after", AFTER, self.after), ("--after-any", AFTER_ANY, self.after_any)):
            if not all(map(names_in, typed)):  # as when the submission that was to print the name has failed
                raise KwotaError(f"{flag}: the name is empty")
            if typed:
                annotations[key] = ",".join(typed)
                read_flag(flag, partial(check_names, annotations), key)
        return annotations

    def _name(self, array: Array | None) -> str:
        name = self.name or f"{_name_after(self.command)}-{secrets.token_hex(3)}"
        if problem := dns_label_problem(name) or (array and dns_label_problem(f"{name}-{array.indexes[-1]}")):
            raise KwotaError(f"--name: {problem}")
        return name

    def _resources(self) -> dict[str, str]:
        given = {gpus.RESOURCE: str(self.gpus)} if self.gpus else {}
        if self.cpus and read_flag("--cpus", _amount, self.cpus):
            given["cpu"] = self.cpus
        if self.memory:
            if read_flag("--memory", _amount, self.memory) < _LEAST_MEMORY:
                raise KwotaError(f"--memory: {self.memory} is under 1Mi; give a unit, as in 512Mi or 16Gi")
            given["memory"] = self.memory
        return given if given or self.cpus else {"cpu": "1"}

    def _variable(self, typed: str) -> tuple[str, str]:
        name, has_value, value = typed.partition("=")
        if not _VARIABLE_NAME.fullmatch(name):
            raise KwotaError(f"--env: {name!r} is not the name of a variable")
        if name in _SET_FOR_EACH_POD and not self.image:
            raise KwotaError(f"--env: the queue sets {name}; ask for GPUs with --gpus")
        if not has_value and name not in os.environ:
            raise KwotaError(f"--env: {name} is not set here; write {name}=VALUE")
        return name, value if has_value else os.environ[name]


def read_flag(flag: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise KwotaError(f"{flag}: {error}") from None


def seconds_in(text: str) -> int:
    if not (seconds := math.ceil(parse_duration(text).total_seconds())):
        raise ValueError("must be above 0s")
    return seconds


def _amount(text: str) -> float:
    if (amount := parse_quantity(text)) < 0:
        raise ValueError("must not be negative")
    return float(amount)


def _own_environment() -> dict[str, str]:
    usable = (name for name in os.environ if _VARIABLE_NAME.fullmatch(name) and name not in _SET_FOR_EACH_POD)
    return {name: os.environ[name] for name in usable}


def _present_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise KwotaError("the job would run in the present folder, which has been deleted") from None


def _is_text(text: str) -> bool:
    """Python carries other bytes as lone surrogates."""
    return not re.search("[\ud800-\udfff]", text)


def _name_after(command: list[str]) -> str:
    """`python train.py` is called train."""
    program, *arguments = (os.path.basename(word) for word in command)
    if _INTERPRETERS.fullmatch(program) and arguments and not arguments[0].startswith("-"):
        program = arguments[0]
    return re.sub("[^a-z0-9]+", "-", os.path.splitext(program)[0].lower())[:40].strip("-") or "job"
