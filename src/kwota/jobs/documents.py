"""Where adapters of other kinds of job import these from."""

from kwota.api.unstructured import Doc, dig

__all__ = ["Doc", "dig"]
