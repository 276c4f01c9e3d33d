"""The fields of Kubernetes' own types, by which to refuse in a file what an API server would.

`builtin_fields.json` is made by tools/kubernetes_fields.py.
"""

from collections.abc import Iterator
from functools import cache
from importlib import resources
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from kwota.api.conform import MOST_PROBLEMS
from kwota.api.names import suggestion

_FORMS: dict[str, tuple[type, str]] = {
    "text": (str, "text (put it in quotes)"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
    "list": (list, "a list"),
    "mapping": (dict, "a mapping"),
}


class _Form(msgspec.Struct):
    """One of the forms that a field's value may take."""

    form: str
    model: str = ""  # of a mapping whose fields are known
    items: list["_Form"] = []  # of a list


class _Model(msgspec.Struct):
    fields: dict[str, list[_Form]]
    required: list[str]


class UnknownField(NamedTuple):
    """A field that its model lacks."""

    model: str
    name: str
    path: str

    @property
    def problem(self) -> str:
        return f"{self.path}: unknown field{suggestion(self.name, _models()[self.model].fields)}"


def shape_problems(value: Any, model: str, path: str) -> list[str]:
    """Unknown, missing and mistyped fields. `model` is a name such as `JobSpec`. The value has no nulls."""
    found = islice(_shape_problems(value, [_Form("mapping", model)], path), MOST_PROBLEMS)
    return [each.problem if isinstance(each, UnknownField) else each for each in found]


def unknown_fields(value: Any, model: str, path: str) -> list[UnknownField]:
    return [each for each in _shape_problems(value, [_Form("mapping", model)], path) if isinstance(each, UnknownField)]


@cache
def _models() -> dict[str, _Model]:
    table = resources.files("kwota") / "builtin_fields.json"
    return msgspec.json.decode(table.read_bytes(), type=dict[str, _Model])


def _shape_problems(value: Any, choices: list[_Form], path: str) -> Iterator[str | UnknownField]:
    fitting = next((choice for choice in choices if type(value) is _FORMS[choice.form][0]), None)
    if fitting is None:
        if choices:
            yield f"{path}: must be {' or '.join(_FORMS[choice.form][1] for choice in choices)}"
    elif fitting.form == "list":
        for position, item in enumerate(value):
            yield from _shape_problems(item, fitting.items, f"{path}[{position}]")
    elif fitting.model:
        model = _models()[fitting.model]
        for name, item in value.items():
            if name in model.fields:
                yield from _shape_problems(item, model.fields[name], f"{path}.{name}")
            else:
                yield UnknownField(fitting.model, name, f"{path}.{name}")
        yield from (f"{path}.{name}: is required" for name in model.required if name not in value)
