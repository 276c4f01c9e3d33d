"""The compact form in which v1beta2 stores a topology assignment, to and from a plain list of domains."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

# One label value for each level, and the number of pods there.
Domain = tuple[Sequence[str], int]

MAX_DOMAINS_IN_SLICE = 100_000


def pack_domains(domains: Sequence[Domain]) -> list[dict[str, Any]]:
    """The JSON of `slices`. The order of the domains is kept, since pods are steered to them by rank."""
    starts = range(0, len(domains), MAX_DOMAINS_IN_SLICE)
    return [_pack_slice(domains[start : start + MAX_DOMAINS_IN_SLICE]) for start in starts]


def unpack_domains(slices: Iterable[dict[str, Any]]) -> Iterator[Domain]:
    for piece in slices:
        size = piece["domainCount"]
        levels = [_unpack_level(level, size) for level in piece["valuesPerLevel"]]
        counts = piece["podCounts"].get("individual") or [piece["podCounts"]["universal"]] * size
        yield from zip(zip(*levels, strict=True), counts, strict=True)


def _pack_slice(domains: Sequence[Domain]) -> dict[str, Any]:
    counts = [count for _, count in domains]
    return {
        "domainCount": len(domains),
        "valuesPerLevel": [_pack_level(level) for level in zip(*(values for values, _ in domains), strict=True)],
        "podCounts": {"universal": counts[0]} if len(set(counts)) == 1 else {"individual": counts},
    }


def _pack_level(values: Sequence[str]) -> dict[str, Any]:
    if len(set(values)) == 1:
        return {"universal": values[0]}
    prefix = _common_start(values)
    rests = [value.removeprefix(prefix) for value in values]
    suffix = _common_start([rest[::-1] for rest in rests])[::-1]
    parts = {"prefix": prefix, "roots": [rest.removesuffix(suffix) for rest in rests], "suffix": suffix}
    return {"individual": {name: part for name, part in parts.items() if part}}


def _common_start(texts: Sequence[str]) -> str:
    first, last = min(texts), max(texts)
    return next((first[:index] for index, letter in enumerate(first) if letter != last[index]), first)


def _unpack_level(level: dict[str, Any], size: int) -> list[str]:
    if "universal" in level:
        return [level["universal"]] * size
    parts = level["individual"]
    return [parts.get("prefix", "") + root + parts.get("suffix", "") for root in parts["roots"]]
