"""Job queueing with quotas for Kubernetes."""

from typing import TYPE_CHECKING

from kwota.errors import KwotaError

if TYPE_CHECKING:
    from kwota.offline.simulate.study import simulate

__all__ = ["KwotaError", "simulate"]


def __getattr__(name: str) -> object:
    """The simulator loads on first use, since every command imports this package."""
    if name != "simulate":
        raise AttributeError(f"module 'kwota' has no attribute {name!r}")
    from kwota.offline.simulate.study import simulate

    return simulate
