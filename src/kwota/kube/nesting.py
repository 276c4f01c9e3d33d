"""JSON that is nested deeper than Python can recurse. The API server stores up to 10,000 levels."""

import re
from collections.abc import Callable

MAX_LEVELS = 90  # no real object comes near it, and a snapshot of what is left can be read again

_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NO_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[]{}')
_UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+[\[\]{}]')


def shallow(text: bytes, wrapping: int = 0, stand_in: Callable[[bytes], bytes] = lambda _: b"null") -> bytes:
    """The JSON with a stand-in for each value below `MAX_LEVELS`.

    `wrapping` is the number of levels around each object, so that it is cut alike in a list and in a watch.
    """
    levels = MAX_LEVELS + wrapping
    if not _deeper_than(levels, text):
        return text
    parts: list[bytes] = []
    depth = position = copied = 0
    while found := _UP_TO_BRACKET.match(text, position):
        position = found.end()
        if text[position - 1] in b"[{":
            depth += 1
            if depth == levels + 1:
                parts.append(text[copied : position - 1])
                copied = position - 1
        else:
            depth -= 1
            if depth == levels:
                parts.append(stand_in(text[copied:position]))
                copied = position
    return b"".join([*parts, text[copied:]])


def _deeper_than(levels: int, text: bytes) -> bool:
    """Every answer of the API server comes through here, so no loop of Python's goes over its content."""
    marks = text.translate(_AS_SQUARE, _NO_STRUCTURE)
    if marks.count(b"[") - marks.count(b"[]") < levels:
        return False
    if b"\\" in text:
        marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_SQUARE, _NO_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(levels):
        brackets = brackets.replace(b"[]", b"")  # the innermost level
    return bool(brackets)
