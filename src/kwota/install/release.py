"""Everything that an installation consists of. `kwota manifests` prints it, and the Helm chart is made from it."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version

import yaml

from kwota.api.config import Configuration
from kwota.api.crds import crds
from kwota.api.unstructured import Doc
from kwota.documents import Dumper
from kwota.errors import KwotaError
from kwota.install.aggregation import SERVER_API, VISIBILITY_API
from kwota.install.alerts import rule_groups
from kwota.install.deployments import (
    METRICS_LABELS,
    controller_objects,
    scheduler_objects,
    server_objects,
    server_service,
)
from kwota.install.endpoint import VISIBILITY_SERVICE, Endpoint, service_names
from kwota.install.grafana import dashboard
from kwota.install.hooks import STAGES, Hooks, configuration_name
from kwota.install.published_rules import PUBLISHED
from kwota.install.roles import (
    CONTROLLER,
    SCRAPER,
    SERVER,
    asking_roles,
    controller_roles,
    front_proxy_binding,
    metrics_binding,
    people_roles,
    scheduler_roles,
    server_roles,
)
from kwota.jobs.catalogue import KINDS
from kwota.kube.objects import CONFIG_MAPS, SECRETS, SERVICE_ACCOUNTS, manifest
from kwota.kube.resources import NAMESPACES, SERVICE_MONITORS, Resource
from kwota.webhooks.kinds import job_kinds
from kwota.webhooks.server import CONVERSION_PATH

DEFAULT_IMAGE = f"kwota:{version('kwota')}"
DEFAULT_CONFIGURATION: Doc = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "integrations": {"frameworks": [kind.framework for kind in KINDS if not kind.feature_gate]},
}

_CERTIFICATES = Resource("cert-manager.io/v1", "Certificate", "certificates")
_ISSUERS = Resource("cert-manager.io/v1", "Issuer", "issuers")
_RULES = Resource("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules")
_AUTHORITY = "kwota-authority"
_TEN_YEARS = "87600h"


class _Dumper(Dumper):
    """Repeats what is shared, and keeps a file's lines as lines."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def to_yaml(*documents: object) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=120)


@dataclass(frozen=True)
class Release:
    """`config` is what `config_text` resolves to."""

    config: Configuration
    config_text: str
    image: str = DEFAULT_IMAGE
    replicas: int = 2

    def objects(
        self,
        *,
        scheduler: bool,
        cert_manager: bool,
        service_monitor: bool,
        prometheus_rule: bool = False,
        grafana_dashboard: bool = False,
    ) -> list[Doc]:
        if self.replicas > 1 and not self.config.leader_election.leader_elect:
            raise KwotaError("leaderElection.leaderElect: must be true for more than one replica, or both would admit")
        visibility = [front_proxy_binding(self.config.namespace), *self.visibility()]
        return [
            manifest(NAMESPACES, self.config.namespace),
            *self.definitions(),
            *self.controller(),
            *(self.own_secret() if self.config.internal_cert_management.enable else ()),
            *(visibility if self.config.enabled("VisibilityOnDemand") else ()),
            *(self.scheduler() if scheduler else ()),
            *([*self.authority(), self.certificate()] if cert_manager else ()),
            *(self.service_monitor() if service_monitor else ()),
            *([self.prometheus_rule()] if prometheus_rule else ()),
            *([self.grafana_dashboard()] if grafana_dashboard else ()),
        ]

    @property
    def hooks(self) -> Hooks:
        user = f"system:serviceaccount:{self.config.namespace}:{CONTROLLER}"
        return Hooks(self.config, Endpoint.in_cluster(self.config), user)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.config_text.encode()).hexdigest()

    def definitions(self) -> list[Doc]:
        return crds(Endpoint.in_cluster(self.config).client_config(CONVERSION_PATH))

    def controller(self) -> list[Doc]:
        """The hooks hold labelled jobs from the first moment. The controller adds the rest, and its certificate."""
        config = self.config
        return [
            *people_roles(),
            manifest(CONFIG_MAPS, PUBLISHED),
            *controller_roles(config, job_kinds(config)),
            *controller_objects(config, self.config_text, self.digest, self.image, self.replicas),
            *(
                manifest(kind, configuration_name(config, s), webhooks=self.hooks.fixed(s))
                for s, kind in STAGES.items()
            ),
        ]

    def own_secret(self) -> list[Doc]:
        """Made here, empty, so that the controller needs no right to create Secrets."""
        return [manifest(SECRETS, self._key(self.config.internal_cert_management.webhook_secret_name))]

    def visibility(self) -> list[Doc]:
        return VISIBILITY_API.api_services(VISIBILITY_SERVICE, self.config.namespace)

    def scheduler(self) -> list[Doc]:
        namespace = self.config.namespace
        return [*scheduler_roles(namespace), *scheduler_objects(namespace, self.image, self.replicas)]

    def server(self, config_map: str = "") -> list[Doc]:
        """It needs none of the other objects, and shares no name with them or with Kueue's."""
        return [*server_roles(self.config.namespace), *server_objects(self.config.namespace, self.image, config_map)]

    def server_api(self) -> list[Doc]:
        namespace = self.config.namespace
        rights = [front_proxy_binding(namespace, SERVER), *asking_roles("kwota-ask-server")]
        return [*rights, server_service(namespace), *SERVER_API.api_services(SERVER, namespace)]

    def authority(self) -> list[Doc]:
        """For cert-manager. It is long-lived, so that renewing the serving certificate changes nobody's trust."""
        root = "kwota-self-signed"
        signing = {"isCA": True, "commonName": _AUTHORITY, "duration": _TEN_YEARS, "secretName": _AUTHORITY}
        return [
            manifest(_ISSUERS, self._key(root), spec={"selfSigned": {}}),
            manifest(_CERTIFICATES, self._key(_AUTHORITY), spec=signing | {"issuerRef": {"name": root}}),
            manifest(_ISSUERS, self._key(_AUTHORITY), spec={"ca": {"secretName": _AUTHORITY}}),
        ]

    def certificate(self) -> Doc:
        spec = {
            "dnsNames": [Endpoint.in_cluster(self.config).server_name, *service_names(self.config.namespace)],
            "secretName": self.config.internal_cert_management.webhook_secret_name,
            "issuerRef": {"name": _AUTHORITY},
        }
        return manifest(_CERTIFICATES, self._key(CONTROLLER), spec=spec)

    def service_monitor(self) -> list[Doc]:
        """With a token of its own, since OpenShift lets no ServiceMonitor read Prometheus' token file."""
        token = manifest(SECRETS, self._key(SCRAPER), type="kubernetes.io/service-account-token")
        token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": SCRAPER}
        secret = {"name": self.config.internal_cert_management.webhook_secret_name, "key": "ca.crt"}
        endpoint = {
            "port": "https",
            "scheme": "https",
            "authorization": {"credentials": {"name": SCRAPER, "key": "token"}},
            "tlsConfig": {"ca": {"secret": secret}, "serverName": service_names(self.config.namespace)[0]},
        }
        spec = {"selector": {"matchLabels": METRICS_LABELS}, "endpoints": [endpoint]}
        return [
            manifest(SERVICE_ACCOUNTS, self._key(SCRAPER)),
            metrics_binding(self.config.namespace),
            token,
            manifest(SERVICE_MONITORS, self._key(CONTROLLER), spec=spec),
        ]

    def prometheus_rule(self) -> Doc:
        return manifest(_RULES, self._key(CONTROLLER), spec=rule_groups())

    def grafana_dashboard(self) -> Doc:
        """The sidecar of Grafana's chart loads the ConfigMaps that have this label."""
        found = manifest(CONFIG_MAPS, self._key("kwota-dashboard"), data={"kwota.json": json.dumps(dashboard())})
        found["metadata"]["labels"] = {"grafana_dashboard": "1"}
        return found

    def _key(self, name: str) -> str:
        return f"{self.config.namespace}/{name}"
