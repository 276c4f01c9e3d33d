"""What an API server does with a schema, for objects that never meet one: fill in defaults, and find what is wrong."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from kwota.api.annotations import parse_go_duration
from kwota.api.names import DNS_LABEL, LABEL_KEY, SUBDOMAIN, dns_label_problem, label_key_problem, subdomain_problem
from kwota.api.names import suggestion as suggest
from kwota.api.quantity import parse_quantity
from kwota.api.schema import OPAQUE, QUANTITY, Schema

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "object": ((dict,), "a mapping"),
    "array": ((list, tuple), "a list"),
    "string": ((str,), "text (put it in quotes)"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
}
_NAME_CHECKS = {
    f"^{SUBDOMAIN}$": subdomain_problem,
    f"^{DNS_LABEL}$": dns_label_problem,
    f"^{LABEL_KEY}$": label_key_problem,
}
_SIZES = {"Length": "characters", "Items": "items", "Properties": "entries"}
MOST_PROBLEMS = 100  # of one value; finding each takes far longer than reading it


def conform(value: Any, schema: Schema, path: str = "") -> tuple[Any, list[str]]:
    """A copy with defaults and without nulls, and its problems as "field: what is wrong".

    Fractional quantities become text, and durations become seconds.
    """
    problems: list[str] = []
    return _walk(value, schema, path, problems), problems


def _walk(value: Any, schema: Schema, path: str, problems: list[str]) -> Any:
    if (known := len(problems)) >= MOST_PROBLEMS:
        return value
    try:
        value = _read(value, schema)
    except (msgspec.ValidationError, ValueError) as error:
        problems.append(f"{path}: {error}")
        return value
    if schema.get(OPAQUE):
        return value
    if isinstance(value, dict):
        value = _walk_mapping(value, schema, path, problems)
    elif isinstance(value, list | tuple):
        value = [_walk(item, schema["items"], f"{path}[{index}]", problems) for index, item in enumerate(value)]
    problems.extend(f"{path}: {problem}" for problem in _limit_problems(value, schema))
    if len(problems) == known:
        problems.extend(f"{path}: {problem}" for problem in (*_repeats(value, schema), *_broken_rules(value, schema)))
    return value


def _walk_mapping(value: dict[str, Any], schema: Schema, path: str, problems: list[str]) -> dict[str, Any]:
    given = {name: item for name, item in value.items() if item is not None}
    if each := schema.get("additionalProperties"):
        return {name: _walk(item, each, f"{path}[{name}]", problems) for name, item in given.items()}
    fields, prefix = schema["properties"], f"{path}." if path else ""
    unknown = islice((name for name in value if name not in fields), MOST_PROBLEMS)
    problems.extend(f"{prefix}{name}: unknown field{suggest(name, fields)}" for name in unknown)
    problems.extend(f"{prefix}{name}: is required" for name in schema.get("required", ()) if name not in given)
    filled = given | {name: field["default"] for name, field in fields.items() if "default" in field} | given
    return {name: _walk(item, fields[name], prefix + name, problems) for name, item in filled.items() if name in fields}


def _read(value: Any, schema: Schema) -> Any:
    """Raises ValueError unless the value has the schema's type and format."""
    if "type" not in schema and schema.get(OPAQUE):
        return value
    if schema.get(QUANTITY):
        parse_quantity(str(value))
        return f"{Decimal(str(value)):f}" if isinstance(value, float) else value
    kind, form = schema["type"], schema.get("format")
    if form == "duration":
        return parse_go_duration(str(value)).total_seconds()
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        value = int(value)
    types, wanted = _TYPES[kind]
    if type(value) not in types:
        raise ValueError(f"must be {wanted}, not {value!r:.60}")
    if form == "date-time":
        try:
            msgspec.convert(value, datetime)
        except msgspec.ValidationError:
            raise ValueError(f"must be a date and time such as 2027-03-06T08:00:00Z, not {value!r:.60}") from None
    elif kind == "integer" and not -(limit := 2 ** (63 if form == "int64" else 31)) <= value < limit:
        raise ValueError(f"must be between {-limit} and {limit - 1}")
    return value


def _limit_problems(value: Any, schema: Schema) -> Iterator[str]:
    if "enum" in schema and value not in schema["enum"]:
        yield f"{value!r} must be one of {', '.join(filter(None, schema['enum']))}"
    if "minimum" in schema and value < schema["minimum"]:
        yield f"must be at least {schema['minimum']}"
    if "maximum" in schema and value > schema["maximum"]:
        yield f"must be at most {schema['maximum']}"
    for measure, unit in _SIZES.items():
        if (most := schema.get(f"max{measure}")) and len(value) > most:
            yield f"has {len(value)} {unit}, and the most allowed is {most}"
            return
        if (least := schema.get(f"min{measure}")) and len(value) < least:
            yield "must not be empty"
            return
    if (pattern := schema.get("pattern")) and isinstance(value, str) and not re.fullmatch(pattern, value):
        explain = _NAME_CHECKS.get(pattern)
        yield (explain and explain(value)) or f"{value!r} must match {pattern}"


def _repeats(value: Any, schema: Schema) -> list[str]:
    if keys := schema.get("x-kubernetes-list-map-keys"):
        value = ["/".join(item[key] for key in keys) for item in value]
    elif schema.get("x-kubernetes-list-type") != "set":
        return []
    return [f"lists {name!r} more than once" for name, times in Counter(value).items() if times > 1]


def _broken_rules(value: Any, schema: Schema) -> Iterator[str]:
    for rule in schema.get("x-kubernetes-validations", ()):
        if "oldSelf" not in rule["rule"] and not _holds(rule["rule"], value):
            yield rule["message"]


def _holds(rule: str, value: Any) -> bool:
    from cel_expr_python import cel  # large, and few kinds have a rule

    program = cel.NewEnv(variables={"self": cel.Type.DYN}).compile(rule)
    return program.eval(data={"self": value}).value() is True
