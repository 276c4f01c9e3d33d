"""Kubernetes' rules for names, labels and annotations. Each check says what is wrong, or nothing."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping

from kwota.api import keys

DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
SUBDOMAIN = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
LABEL_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"
LABEL_KEY = f"({SUBDOMAIN}/)?{LABEL_NAME}"

_LABEL_TEXT = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
_MAX_ANNOTATION_BYTES = 256 * 1024


def _fits(text: str, pattern: str, limit: int) -> bool:
    return len(text) <= limit and re.fullmatch(pattern, text) is not None


def dns_label_problem(text: str) -> str | None:
    if _fits(text, DNS_LABEL, 63):
        return None
    return f"{text!r} must be at most 63 lower-case letters, digits or '-', with a letter or digit at each end"


def subdomain_problem(text: str) -> str | None:
    if _fits(text, SUBDOMAIN, 253):
        return None
    return f"{text!r} must be at most 253 lower-case letters, digits, '-' or '.', with a letter or digit at each end"


def label_key_problem(text: str) -> str | None:
    prefix, slash, name = text.rpartition("/")
    if _fits(name, LABEL_NAME, 63) and (not slash or _fits(prefix, SUBDOMAIN, 253)):
        return None
    return f"{text!r} must be {_LABEL_TEXT}, after an optional prefix such as example.com/"


def label_value_problem(text: str) -> str | None:
    return None if not text or _fits(text, LABEL_NAME, 63) else f"{text!r} must be {_LABEL_TEXT}"


def condition_reason_problem(text: str) -> str | None:
    if re.fullmatch("[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?", text):
        return None
    return f"{text!r} must be one word in CamelCase, which may also have digits, '_', ',' or ':'"


def at(path: str, *problems: str | None) -> list[str]:
    """The problems that there are, each with its field's path in front."""
    return [f"{path}: {problem}" for problem in problems if problem]


def label_problems(labels: Mapping[str, str], path: str) -> Iterator[str]:
    for key, value in labels.items():
        yield from at(path, label_key_problem(key), label_value_problem(value))


def annotation_key_problems(annotations: Mapping[str, str], path: str) -> Iterator[str]:
    for key in annotations:
        yield from at(path, label_key_problem(key.lower()))
    if sum(len((key + value).encode(errors="replace")) for key, value in annotations.items()) > _MAX_ANNOTATION_BYTES:
        yield f"{path}: must be at most 256 KiB in all"


def gated_by_problems(annotations: Mapping[str, str], old: Mapping[str, str] | None) -> Iterator[str]:
    """Check the admission gates of a job or Workload. `old` is None when the object is being created."""
    path = f"metadata.annotations[{keys.ADMISSION_GATED_BY}]"
    gates = _gates(annotations)
    for gate in gates:
        domain, _, name = gate.partition("/")
        if subdomain_problem(domain) or len(gate) > 63 or not re.fullmatch(r"[-\w/.~%!$&'()*+;=:]+", name, re.ASCII):
            yield f"{path}: {gate!r} must have the form example.com/name, in at most 63 characters"
    if len(set(gates)) < len(gates):
        yield f"{path}: names a gate twice"
    if old is not None and not set(gates) <= set(_gates(old)):
        yield f"{path}: gates can be removed after creation, but not added"


def _gates(annotations: Mapping[str, str]) -> list[str]:
    text = annotations.get(keys.ADMISSION_GATED_BY)
    return [gate.strip() for gate in text.split(",")] if text else []


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the likeliest meant, if there is one."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1)
    return f" (did you mean {by_lower_case[close[0]]}?)" if close else ""


def decoding_problem(error: Exception, path: str = "") -> str:
    """msgspec's "what - at `$.field`" as "field: what"."""
    what, _, where = str(error).partition(" - at `$")
    return f"{(path + where.rstrip('`')).lstrip('.') or 'object'}: {what}"


def plain(text: object) -> str:
    """One line that cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))
