"""From the flags of `kwota create` to the parts of a spec."""

from collections.abc import Iterable

from kwota.api.quantity import parse_quantity
from kwota.api.unstructured import Doc
from kwota.errors import KwotaError


def _items(values: Iterable[str]) -> list[str]:
    """A flag may be repeated, and may hold several items with commas between."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def labels(flag: str, values: Iterable[str]) -> dict[str, str]:
    found = {}
    for item in _items(values):
        key, equals, value = item.partition("=")
        if not equals:
            raise KwotaError(f"{flag}: {item!r} must have the form KEY=VALUE")
        found[key.strip()] = value.strip()
    return found


def taints(values: Iterable[str]) -> list[Doc]:
    return [_key_value_effect(item) for item in _items(values)]


def tolerations(values: Iterable[str]) -> list[Doc]:
    return [parts | {"operator": "Equal" if "value" in parts else "Exists"} for parts in taints(values)]


def _key_value_effect(item: str) -> Doc:
    pair, _, effect = item.partition(":")
    key, _, value = pair.partition("=")
    return {name: part for name, part in {"key": key, "value": value, "effect": effect}.items() if part}


def resource_groups(nominal: Iterable[str], borrowing: Iterable[str], lending: Iterable[str]) -> list[Doc]:
    """Flavors that have the same resources form a group, in the order given."""
    flavors: dict[str, dict[str, Doc]] = {}
    for flag, field, values in (
        ("--nominal-quota", "nominalQuota", nominal),
        ("--borrowing-limit", "borrowingLimit", borrowing),
        ("--lending-limit", "lendingLimit", lending),
    ):
        for flavor, resource, quantity in _quotas(flag, values):
            quota = flavors.setdefault(flavor, {}).setdefault(resource, {"name": resource})
            if field in quota:
                raise KwotaError(f"{flag}: {resource} of {flavor} is given twice")
            quota[field] = quantity
    groups: dict[frozenset[str], Doc] = {}
    for flavor, quotas in flavors.items():
        group = groups.setdefault(frozenset(quotas), {"coveredResources": list(quotas), "flavors": []})
        resources = [{"nominalQuota": "0"} | quotas[name] for name in group["coveredResources"]]
        group["flavors"].append({"name": flavor, "resources": resources})
    return list(groups.values())


def _quotas(flag: str, values: Iterable[str]) -> Iterable[tuple[str, str, str]]:
    for item in _items(values):
        flavor, _, amounts = item.partition(":")
        for amount in amounts.strip().removesuffix(";").split(";"):
            resource, equals, quantity = (part.strip() for part in amount.partition("="))
            if not (flavor and resource and equals):
                raise KwotaError(f"{flag}: {item!r} must have the form FLAVOR:cpu=9;memory=36Gi")
            try:
                parse_quantity(quantity)
            except ValueError as error:
                raise KwotaError(f"{flag}: {error}") from None
            yield flavor.strip(), resource, quantity
