"""The fields of Kubernetes' own types, by which to refuse in a file what an API server would."""

import importlib
from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import inspect as info

from kwota.api.names import suggestion

_FORMS: dict[type, tuple[type, str]] = {
    info.StrType: (str, "text (put it in quotes)"),
    info.IntType: (int, "a whole number"),
    info.BoolType: (bool, "true or false"),
    info.ListType: (list, "a list"),
    info.DictType: (dict, "a mapping"),
    info.StructType: (dict, "a mapping"),
}


def shape_problems(value: Any, model: str, path: str) -> list[str]:
    """Unknown, missing and mistyped fields. `model` is a name such as `batch_v1.JobSpec`. The value has no nulls."""
    return list(_shape_problems(value, _shape(model), path))


@cache
def _shape(model: str) -> info.Type:
    module, _, name = model.partition(".")  # slow to import, and many inputs have no use for it
    return info.type_info(getattr(importlib.import_module(f"lightkube.models.{module}"), name))


def _shape_problems(value: Any, shape: info.Type, path: str) -> Iterator[str]:
    choices = shape.types if isinstance(shape, info.UnionType) else (shape,)
    choices = tuple(choice for choice in choices if type(choice) in _FORMS)
    fitting = next((choice for choice in choices if type(value) is _FORMS[type(choice)][0]), None)
    if choices and fitting is None:
        yield f"{path}: must be {' or '.join(_FORMS[type(choice)][1] for choice in choices)}"
    elif isinstance(fitting, info.ListType):
        for position, item in enumerate(value):
            yield from _shape_problems(item, fitting.item_type, f"{path}[{position}]")
    elif isinstance(fitting, info.StructType):
        fields = {field.encode_name: field for field in fitting.fields}
        for name, item in value.items():
            if name in fields:
                yield from _shape_problems(item, fields[name].type, f"{path}.{name}")
            else:
                yield f"{path}.{name}: unknown field{suggestion(name, fields)}"
        yield from (f"{path}.{name}: is required" for name in fields if fields[name].required and name not in value)
