"""The units in which hours are counted, and what an hour costs."""

from typing import Annotated

import msgspec

from kwota.api.quantity import from_amount, is_in_bytes


def unit_of(resource: str) -> str:
    """Empty for what is counted in cores or pieces."""
    return "GiB" if is_in_bytes(resource) else ""


def hours_of(resource: str, amount_seconds: float) -> float:
    return amount_seconds * float(from_amount(resource, 1)) / (2**30 if unit_of(resource) else 1) / 3600


class Price(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    resource: str
    per_hour: Annotated[float, msgspec.Meta(ge=0, le=1e12)]
    flavor: str = ""  # empty for the flavors that have no price of their own


class PriceList(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    prices: Annotated[tuple[Price, ...], msgspec.Meta(min_length=1, max_length=1000)]
    currency: str = ""

    def __post_init__(self) -> None:
        priced = [(each.resource, each.flavor) for each in self.prices]
        for at, (resource, flavor) in enumerate(priced):
            if (resource, flavor) in priced[:at]:
                raise ValueError(f"prices[{at}]: {resource}{flavor and f' of {flavor}'} has a price already")

    def per_hour(self, flavor: str, resource: str) -> float | None:
        by_flavor = {each.flavor: each.per_hour for each in self.prices if each.resource == resource}
        return by_flavor.get(flavor, by_flavor.get(""))
