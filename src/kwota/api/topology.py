"""Topology assignments as lists of domains."""

import msgspec

from kwota.api.domains import pack_domains, unpack_domains
from kwota.api.workload import TopologyAssignment, TopologySlice

HOSTNAME = "kubernetes.io/hostname"

Shares = dict[tuple[str, ...], int]
"""For each domain, by its label values, the number of pods there. They come in order of rank."""


def shares_of(assignment: TopologyAssignment) -> Shares:
    """One that validation would have refused has none."""
    shares: Shares = {}
    try:
        for values, count in unpack_domains(msgspec.to_builtins(assignment.slices)):
            shares[tuple(values)] = shares.get(tuple(values), 0) + count
    except (KeyError, ValueError):
        return {}
    return shares if all(len(values) == len(assignment.levels) for values in shares) else {}


def assignment_of(levels: tuple[str, ...], shares: Shares) -> TopologyAssignment:
    """A host's name says where it is, so the levels above hosts are left out."""
    first = -1 if levels[-1] == HOSTNAME else 0
    slices = pack_domains([(values[first:], count) for values, count in shares.items()])
    return TopologyAssignment(levels=levels[first:], slices=msgspec.convert(slices, tuple[TopologySlice, ...]))
