"""The rules on top of quota. Each is one module, and one line in this list."""

from pkgutil import resolve_name

from kwota.engine.policy import Policy

_NAMES = [
    "dependencies.Dependencies",
    "admission_fair_sharing.AdmissionFairSharing",
    "array_limit.ArrayLimits",
    "run_time.RunTimes",
    "limits.Limits",
    "budgets.Budgets",
    "min_runtime.MinRuntime",
    "windows.Windows",
    "backfill.Backfill",
]
POLICIES: list[type[Policy]] = [resolve_name(f"{__name__}.{name}") for name in _NAMES]
