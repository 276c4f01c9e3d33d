"""Where the API server finds our webhooks."""

import base64
from dataclasses import dataclass
from typing import Self

from yarl import URL

from kwota.api.config import Configuration
from kwota.api.unstructured import Doc
from kwota.errors import KwotaError
from kwota.kube.listening import EVERY_INTERFACE

VISIBILITY_SERVICE = "kueue-visibility-server"
METRICS_SERVICE = "kueue-controller-manager-metrics-service"
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def service_names(namespace: str) -> list[str]:
    """The other servers that present the webhooks' certificate."""
    return [f"{name}.{namespace}.svc" for name in (METRICS_SERVICE, VISIBILITY_SERVICE)]


@dataclass(frozen=True)
class Endpoint:
    """A Service or, without one, a host. `trusted` holds the certificates that may be presented there."""

    host: str = ""
    port: int = 443
    service: str = ""
    namespace: str = ""
    trusted: bytes = b""

    @classmethod
    def in_cluster(cls, config: Configuration) -> Self:
        return cls(service=config.internal_cert_management.webhook_service_name, namespace=config.namespace)

    @classmethod
    def outside(cls, config: Configuration, api_server: str) -> Self:
        return cls.reached_at(config.webhook.host, config.webhook.port, api_server, "webhook.host")

    @classmethod
    def reached_at(cls, host: str, port: int, api_server: str, setting: str) -> Self:
        """For a process that listens there. `setting` names where the host came from."""
        if host in EVERY_INTERFACE:
            if URL(api_server).host not in LOOPBACK:
                raise KwotaError(f"{setting}: set it to the address at which {api_server} can reach this machine")
            host = "127.0.0.1"
        return cls(host=host, port=port)

    @classmethod
    def parse(cls, client_config: Doc) -> Self:
        trusted = base64.b64decode(client_config.get("caBundle", ""))
        if found := client_config.get("service"):
            return cls(service=found["name"], namespace=found["namespace"], port=found["port"], trusted=trusted)
        url = URL(client_config["url"])
        return cls(host=url.host or "", port=url.port or 443, trusted=trusted)

    @property
    def server_name(self) -> str:
        return f"{self.service}.{self.namespace}.svc" if self.service else self.host

    def client_config(self, path: str) -> Doc:
        place: Doc
        if self.service:
            place = {"service": {"name": self.service, "namespace": self.namespace, "port": self.port, "path": path}}
        else:
            place = {"url": str(URL.build(scheme="https", host=self.host, port=self.port, path=path))}
        return place | ({"caBundle": base64.b64encode(self.trusted).decode()} if self.trusted else {})
