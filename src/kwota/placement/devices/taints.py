"""The taints that keep a device from a request: its driver's own, and those of DeviceTaintRules."""

from collections.abc import Iterable, Mapping

from kwota.api.devices import DeviceClass, DeviceTaintRule, DeviceTaintSelector
from kwota.api.selectors import Taint, Toleration
from kwota.placement.devices.inventory import Offer


class DeviceTaints:
    """As one request sees them."""

    def __init__(
        self, tolerations: tuple[Toleration, ...], rules: Iterable[DeviceTaintRule], classes: Mapping[str, DeviceClass]
    ) -> None:
        self._tolerations, self._classes = tolerations, classes
        self._rules = sorted((rule for rule in rules if self._repels(rule.spec.taint)), key=lambda rule: rule.key)

    def obstacle(self, offer: Offer) -> str | None:
        for taint in offer.device.taints:
            if self._repels(taint):
                return f"node(s) had matching devices with the untolerated taint {taint}"
        for rule in self._rules:
            if self._selects(rule.spec.device_selector, offer):
                source = f'DeviceTaintRule "{rule.key}"'
                return f"node(s) had matching devices with the untolerated taint {rule.spec.taint} of {source}"
        return None

    def _repels(self, taint: Taint) -> bool:
        """Kubernetes has an effect that it does not know count as `None`."""
        matters = taint.effect in ("NoSchedule", "NoExecute")
        return matters and not any(toleration.tolerates(taint) for toleration in self._tolerations)

    def _selects(self, selector: DeviceTaintSelector, offer: Offer) -> bool:
        named = selector.driver, selector.pool, selector.device
        if any(wanted not in (None, actual) for wanted, actual in zip(named, offer.id, strict=True)):
            return False
        expressions = selector.selectors
        if selector.device_class_name is not None:
            if selector.device_class_name not in self._classes:
                return False
            expressions += self._classes[selector.device_class_name].spec.selectors
        try:
            return offer.passes(expressions)
        except ValueError:  # such as an attribute that another driver's devices lack
            return False
