"""From a Configuration document of either version to a resolved `Configuration`."""

import ipaddress
from collections.abc import Iterator

import msgspec

from kwota.api import keys
from kwota.api.config import Configuration, LeaderElection, TlsOptions
from kwota.api.conform import conform
from kwota.api.custom_labels import custom_label_problems
from kwota.api.device_mappings import mapping_problems
from kwota.api.gates import gate_problems
from kwota.api.names import at, label_key_problem, label_value_problem, suggestion
from kwota.api.queue_rules import selector_problems
from kwota.api.schema import OPAQUE, Schema, schema_of
from kwota.api.selectors import NAMESPACE_NAME_LABEL
from kwota.api.unstructured import Doc
from kwota.jobs.catalogue import FRAMEWORKS

CONFIG_GROUP = "config.kueue.x-k8s.io"
_V1BETA1, _V1BETA2 = f"{CONFIG_GROUP}/v1beta1", f"{CONFIG_GROUP}/v1beta2"
_BOTH_STRATEGIES = ("LessThanOrEqualToFinalShare", "LessThanInitialShare")
# Kueue reads an empty or zero value of these as "use the default".
_ZERO_IS_DEFAULT = {
    "waitForPodsReady": ("timeout",),
    "admissionFairSharing": ("usageSamplingInterval",),
    "integrations": ("frameworks",),
    "leaderElection": ("leaseDuration", "renewDeadline", "retryPeriod"),
    "clientConnection": ("qps", "burst"),
}


def resolve(document: Doc, gates: dict[str, bool], namespace: str | None) -> tuple[Configuration, list[str]]:
    """The Configuration, which means nothing unless the list of problems is empty.

    `gates` come from the command line. `namespace` is where the controller runs, if that is known.
    """
    version = document.get("apiVersion")
    if document.get("kind") != "Configuration" or version not in (_V1BETA1, _V1BETA2):
        wanted = f"must have kind Configuration, and apiVersion {_V1BETA2} or {_V1BETA1}"
        return Configuration(), [f"{wanted}, not {document.get('kind', '')!r:.100} and {version or ''!r:.100}"]
    fields = _without_blanks({name: value for name, value in document.items() if name not in ("apiVersion", "kind")})
    problems = list(_take_unsupported(fields))
    if gates and fields.get("featureGates"):
        problems.append("featureGates: give them here or with --feature-gates, not in both")
    fields, malformed = conform({"namespace": namespace, "featureGates": gates} | fields, _schema(version))
    if malformed:
        return Configuration(), problems + malformed
    fields["featureGates"] |= gates
    _fill_in(fields, version)
    config = msgspec.convert(fields, Configuration, strict=False)
    return config, [*problems, *gate_problems(config.feature_gates), *_problems(config)]


def _without_blanks(fields: Doc) -> Doc:
    """Go programs and Helm charts write an unset field as an empty string."""
    return {
        name: _without_blanks(value) if isinstance(value, dict) and not name.endswith("Selector") else value
        for name, value in fields.items()
        if value not in ("", None)
    }


def _take_unsupported(fields: Doc) -> Iterator[str]:
    if fields.pop("pprofBindAddress", "0") not in ("0", 0):
        yield "pprofBindAddress: Kwota does not support Go's profiler"
    if isinstance(section := fields.get("multiKueue"), dict) and section.pop("clusterProfile", None):
        yield "multiKueue.clusterProfile: Kwota does not support the alpha feature MultiKueueClusterProfile"


def _schema(version: str) -> Schema:
    schema = schema_of(Configuration)
    if version == _V1BETA1:
        sections = schema["properties"]
        sections["waitForPodsReady"]["properties"]["enable"] = {"type": "boolean"}
        sections["fairSharing"]["properties"]["enable"] = {"type": "boolean"}
        del sections["fairSharing"]["required"]
        retired = {"type": "object", OPAQUE: True}
        sections["queueVisibility"] = sections["integrations"]["properties"]["podOptions"] = retired
        del sections["visibilityServer"], sections["resources"]["properties"]["quotaCheckStrategy"]
        del sections["resources"]["properties"]["deviceClassMappings"]["items"]["properties"]["sources"]
    return schema


def _fill_in(fields: Doc, version: str) -> None:
    """The defaults that depend on the version or on other fields, and what gates switch off."""
    for section, names in _ZERO_IS_DEFAULT.items():
        for name in names:
            if not fields.get(section, {}).get(name, True):
                del fields[section][name]
    if version == _V1BETA1:
        _fill_in_v1beta1(fields)
    if (pods_ready := fields.get("waitForPodsReady")) and "timeout" in pods_ready:
        pods_ready.setdefault("recoveryTimeout", pods_ready["timeout"])
    unmanaged = {"key": NAMESPACE_NAME_LABEL, "operator": "NotIn", "values": ["kube-system", fields["namespace"]]}
    fields.setdefault("managedJobsNamespaceSelector", {"matchExpressions": [unmanaged]})
    gates = fields["featureGates"]
    if gates.get("DisableWaitForPodsReady"):
        fields["waitForPodsReady"] = None
    if gates.get("TLSOptions") is False:
        fields.pop("tls", None)
    if gates.get("LocalQueueMetrics") is False:
        fields.setdefault("metrics", {})["localQueueMetrics"] = {"enable": False}


def _fill_in_v1beta1(fields: Doc) -> None:
    for section in ("waitForPodsReady", "fairSharing"):
        if not fields.get(section, {}).get("enable"):
            fields[section] = None
    if fields["waitForPodsReady"]:
        fields["waitForPodsReady"] = {"timeout": 300, "blockAdmission": True} | fields["waitForPodsReady"]
    if fields["fairSharing"] and not fields["fairSharing"].get("preemptionStrategies"):
        fields["fairSharing"]["preemptionStrategies"] = _BOTH_STRATEGIES


def _problems(config: Configuration) -> Iterator[str]:
    yield from _integration_problems(config)
    yield from _multikueue_problems(config)
    yield from _server_problems(config)
    selector = config.managed_jobs_namespace_selector
    yield from selector_problems(selector, "managedJobsNamespaceSelector")
    for namespace in dict.fromkeys(("kube-system", config.namespace)):
        if selector.matches({NAMESPACE_NAME_LABEL: namespace}):
            yield f"managedJobsNamespaceSelector: must not match the namespace {namespace}"
    allowed = (_BOTH_STRATEGIES, _BOTH_STRATEGIES[:1], _BOTH_STRATEGIES[1:])
    if config.fair_sharing and config.fair_sharing.preemption_strategies not in allowed:
        yield f"fairSharing.preemptionStrategies: must be {', '.join(_BOTH_STRATEGIES)}, or both in that order"
    resources = config.resources
    ignoring = resources.quota_check_strategy == "IgnoreUndeclared" and config.enabled("QuotaCheckStrategy")
    if ignoring and resources.exclude_resource_prefixes:
        yield "resources.quotaCheckStrategy: IgnoreUndeclared cannot be combined with excludeResourcePrefixes"
    yield from mapping_problems(resources.device_class_mappings, config.enabled)
    inputs = [transformation.input for transformation in resources.transformations]
    for index, name in enumerate(inputs):
        if name in inputs[:index]:
            yield f"resources.transformations[{index}].input: {name!r} is transformed twice"


def _integration_problems(config: Configuration) -> Iterator[str]:
    integrations = config.integrations
    for index, name in enumerate(integrations.frameworks):
        if name not in FRAMEWORKS:
            yield f"integrations.frameworks[{index}]: unknown framework {name!r}{suggestion(name, FRAMEWORKS)}"
        elif name in integrations.frameworks[:index]:
            yield f"integrations.frameworks[{index}]: {name!r} is listed twice"
    taken = {(FRAMEWORKS[name].group, FRAMEWORKS[name].kind) for name in integrations.frameworks if name in FRAMEWORKS}
    for index, name in enumerate(integrations.external_frameworks):
        match name.split(".", 2):
            case [kind, _, group] if (group, kind) in taken or name in integrations.external_frameworks[:index]:
                yield f"integrations.externalFrameworks[{index}]: {name!r} is listed twice"
            case [_] | [_, _]:
                yield f"integrations.externalFrameworks[{index}]: {name!r} must have the form Kind.version.group"
    for index, key in enumerate(integrations.label_keys_to_copy):
        yield from at(f"integrations.labelKeysToCopy[{index}]", label_key_problem(key))


def _multikueue_problems(config: Configuration) -> Iterator[str]:
    settings = config.multi_kueue
    yield from at("multiKueue.origin", label_value_problem(settings.origin))
    if settings.dispatcher_name.lower().startswith("kwota/") and settings.dispatcher_name != keys.SOONEST_START:
        yield f"multiKueue.dispatcherName: Kwota's only dispatcher of its own is {keys.SOONEST_START}"
    if settings.incremental_dispatcher_config and settings.dispatcher_name != keys.INCREMENTAL:
        yield f"multiKueue.incrementalDispatcherConfig: needs the dispatcherName {keys.INCREMENTAL}"
    names = [framework.name for framework in settings.external_frameworks]
    built_in = {FRAMEWORKS[name] for name in config.integrations.frameworks if name in FRAMEWORKS}
    for index, name in enumerate(names):
        path, parts = f"multiKueue.externalFrameworks[{index}].name", name.split(".", 2)
        if len(parts) < 3 or not all(parts):
            yield f"{path}: {name!r} must have the form Kind.version.group"
        elif name in names[:index]:
            yield f"{path}: {name!r} is listed twice"
        elif (parts[2], parts[0]) in built_in:
            yield f"{path}: {name!r} is in integrations.frameworks, and so is dispatched already"


def _server_problems(config: Configuration) -> Iterator[str]:
    try:
        ipaddress.ip_address(config.visibility_server.bind_address)
    except ValueError:
        yield f"visibilityServer.bindAddress: {config.visibility_server.bind_address!r} is not an IP address"
    yield from at("metrics.bindAddress", _address_problem(config.metrics.bind_address))
    yield from at("health.healthProbeBindAddress", _address_problem(config.health.health_probe_bind_address))
    yield from at("leaderElection", _timing_problem(config.leader_election))
    yield from _tls_problems(config.tls)
    yield from custom_label_problems(config.metrics.custom_labels, "metrics.customLabels")
    if selector := config.metrics.local_queue_metrics.local_queue_selector:
        yield from selector_problems(selector, "metrics.localQueueMetrics.localQueueSelector")


def _address_problem(address: str) -> str | None:
    _, colon, port = address.rpartition(":")
    if address == "0" or (colon and port.isdecimal() and len(port) < 6 and int(port) < 65536):
        return None
    return f'{address!r} must be HOST:PORT, :PORT, or "0" for none'


def _timing_problem(election: LeaderElection) -> str | None:
    if election.leader_elect and not election.lease_duration > election.renew_deadline > election.retry_period:
        return "leaseDuration must be longer than renewDeadline, and that longer than retryPeriod"
    return None


def _tls_problems(tls: TlsOptions) -> Iterator[str]:
    if tls.cipher_suites and tls.min_version == "VersionTLS13":
        yield "tls.cipherSuites: cannot be chosen with minVersion VersionTLS13"
    if tls.curve_preferences:
        yield "tls.curvePreferences: Kwota does not support choosing curves"
