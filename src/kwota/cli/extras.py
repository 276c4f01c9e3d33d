"""Libraries that only some commands need, and that `pip install kwota` therefore leaves out."""

from importlib.util import find_spec

from kwota.errors import KwotaError


def require_extra(extra: str, module: str, needed_by: str) -> None:
    if find_spec(module) is None:
        raise KwotaError(f"{needed_by} needs {module}: install Kwota with the extra [{extra}], or with [all]")
