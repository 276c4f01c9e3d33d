"""Who may do what: the controller, the scheduler, and the people who use them."""

from collections.abc import Iterable, Sequence

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.devices import DEVICE_KINDS
from kwota.api.kinds import ALL_KINDS, KINDS
from kwota.api.meta import KUEUE_GROUP, Object
from kwota.api.unstructured import Doc
from kwota.api.users import GATEWAY_GROUP, GATEWAY_RESOURCE, GATEWAY_VERB
from kwota.checks.multikueue.kinds import dispatched_kinds
from kwota.checks.multikueue.soonest.contents import SETTINGS
from kwota.install import aggregation
from kwota.install.hooks import STAGES, configuration_name
from kwota.install.published_rules import PUBLISHED
from kwota.jobs.catalogue import kind_of
from kwota.kube.objects import API_SERVICES, CRDS, SERVICE_ACCOUNTS, manifest
from kwota.kube.resources import QUEUE_POLICIES, QUEUE_SPENDINGS, WORKLOADS, Resource
from kwota.webhooks.kinds import JOB_KINDS, OWNER_KINDS, POD_PARENTS

CONTROLLER, SCHEDULER, SCRAPER = "kwota-controller", "kwota-scheduler", "kwota-metrics-scraper"
SERVER = "kwota-server"
JOBS_ROLE = "kwota-controller-jobs"

_RBAC = "rbac.authorization.k8s.io"
_METRICS_READER = "kueue-metrics-reader"
_KUEUES_KINDS = " ".join(kind.plural for kind in KINDS.values())
_READ = "get list watch"
_EDIT = f"{_READ} create update patch delete"


def _rule(group: str, resources: str, verbs: str, names: Iterable[str] = ()) -> Doc:
    rule = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return rule | ({"resourceNames": list(names)} if names else {})


def _on(kind: Resource, verbs: str, subresource: str = "", names: Iterable[str] = ()) -> Doc:
    return _rule(kind.api_version.rpartition("/")[0], f"{kind.plural}/{subresource}".rstrip("/"), verbs, names)


def _on_published(verbs: str) -> Doc:
    return _rule("", "configmaps", verbs, [PUBLISHED.partition("/")[2]])


_EVENTS = _rule("events.k8s.io", "events", "create patch")
_LEASES = _rule("coordination.k8s.io", "leases", f"{_READ} create patch")
_REVIEWS = (
    _rule("authentication.k8s.io", "tokenreviews", "create"),
    _rule("authorization.k8s.io", "subjectaccessreviews", "create"),
)


def job_rules(kind: Resource) -> list[Doc]:
    """What the controller needs to queue one kind of job."""
    if kind.kind in POD_PARENTS:
        return [_on(kind, _READ), _on(kind, "update", "finalizers")]
    known = kind_of(kind.api_version, kind.kind)
    runtimes = [_rule(known.group, each.plural, _READ) for each in known.runtime_kinds] if known else []
    own = [_on(kind, f"{_READ} patch delete"), _on(kind, "patch", "status"), _on(kind, "update", "finalizers")]
    return own + runtimes


def controller_roles(config: Configuration, kinds: Iterable[Resource]) -> list[Doc]:
    with_status = "admissionchecks/status clusterqueues/status cohorts/status localqueues/status workloads/status"
    queueing = [
        _rule(KUEUE_GROUP, _KUEUES_KINDS, _READ),
        _on(QUEUE_POLICIES, _READ),
        _on(QUEUE_POLICIES, "patch", "status"),
        _on(QUEUE_SPENDINGS, "get list create update"),
        _rule(KUEUE_GROUP, "workloads", "create patch delete"),
        _rule(KUEUE_GROUP, "admissionchecks clusterqueues resourceflavors topologies", "patch"),  # their finalizers
        _rule(KUEUE_GROUP, with_status, "patch"),
        _rule(KUEUE_GROUP, "multikueueclusters/status", "patch"),
        _rule("", "limitranges namespaces nodes", _READ),
        # Whatever the integrations: pods are placed by topology, and some may be queued from before.
        _rule("", "pods", f"{_READ} patch delete"),
        _rule("", "pods/status", "patch"),
        _rule("", "pods/finalizers", "update"),
        _rule("", "podtemplates", f"{_READ} create patch delete"),
        _rule("autoscaling.x-k8s.io", "provisioningrequests", f"{_READ} create delete"),
        _rule("node.k8s.io", "runtimeclasses", _READ),
        _rule("resource.k8s.io", "deviceclasses resourceclaimtemplates resourceslices", _READ),
        _rule("scheduling.k8s.io", "priorityclasses", _READ),
        *(_on(kind, "get") for kind in OWNER_KINDS if kind not in JOB_KINDS.values()),  # for their users
        *(_on(kind, "get") for kind in JOB_KINDS.values()),  # any of them may stand between a pod and its job
    ]
    installing = [
        _on(CRDS, "get create update patch", names=[kind.crd_name for kind in ALL_KINDS.values()]),
        *(
            _on(kind, f"{_READ} create update patch", names=[configuration_name(config, s)])
            for s, kind in STAGES.items()
        ),
        _on(API_SERVICES, "delete", names=aggregation.VISIBILITY_API.names),
    ]
    home, lease_home = config.namespace, config.leader_election.resource_namespace or config.namespace
    secret = _rule("", "secrets", "get update", [config.internal_cert_management.webhook_secret_name])
    service = _rule("", "services", "get", [config.internal_cert_management.webhook_service_name])
    kubeconfigs = _granted(CONTROLLER, home, f"{home}/{CONTROLLER}-kubeconfigs", [_rule("", "secrets", "list watch")])
    return [
        *(kubeconfigs if config.enabled("MultiKueue") else ()),
        *_granted(CONTROLLER, home, CONTROLLER, [*queueing, *installing, _EVENTS, *_REVIEWS]),
        *_granted(CONTROLLER, home, JOBS_ROLE, [rule for kind in kinds for rule in job_rules(kind)]),
        *_granted(CONTROLLER, home, f"{home}/{CONTROLLER}-certificate", [secret, service]),
        *_granted(CONTROLLER, home, f"{lease_home}/{CONTROLLER}-lease", [_LEASES]),
        *_granted(CONTROLLER, home, f"{PUBLISHED}-writer", [_on_published("get update")]),
    ]


def worker_roles(config: Configuration, account: str, namespace: str) -> list[Doc]:
    """All that a manager with this Configuration needs on a worker."""
    kinds = [WORKLOADS, *(Resource.of(k) for k in dispatched_kinds(config).values())]
    rules = [_on(kind, f"{_READ} create patch delete") for kind in kinds]
    if config.multi_kueue.dispatcher_name == keys.SOONEST_START:
        read: list[type[Object]] = [*SETTINGS, *DEVICE_KINDS]
        rules += [_on(Resource.of(k), "list watch") for k in read]
        rules.append(_on_published("get"))
    return [manifest(SERVICE_ACCOUNTS, f"{namespace}/{account}"), *_granted(account, namespace, account, rules)]


def front_proxy_binding(namespace: str, account: str = CONTROLLER) -> Doc:
    """To a built-in role, since GKE Autopilot allows no new Role in kube-system."""
    key = f"kube-system/{account}-auth-reader"
    return _binding(key, "Role", "extension-apiserver-authentication-reader", account, namespace)


def metrics_binding(namespace: str) -> Doc:
    return _binding(SCRAPER, "ClusterRole", _METRICS_READER, SCRAPER, namespace)


def scheduler_roles(namespace: str) -> list[Doc]:
    rules = [
        _rule("", "namespaces nodes persistentvolumeclaims persistentvolumes pods", _READ),
        _rule("", "pods/binding", "create"),
        _rule("", "pods/status", "patch"),
        _rule("", "persistentvolumeclaims persistentvolumes", "patch"),
        _rule("storage.k8s.io", "csidrivers csinodes csistoragecapacities storageclasses", _READ),
        _rule("resource.k8s.io", "deviceclasses devicetaintrules resourceclaims resourceslices", _READ),
        _rule("resource.k8s.io", "resourceclaims resourceclaims/status", "patch"),
        _rule("resource.k8s.io", "resourceclaims/binding", "patch update"),
        _rule(KUEUE_GROUP, "resourceflavors workloads", _READ),
    ]
    return [
        *_granted(SCHEDULER, namespace, SCHEDULER, [*rules, _EVENTS, *_REVIEWS]),
        *_granted(SCHEDULER, namespace, f"{namespace}/{SCHEDULER}-lease", [_LEASES]),
    ]


def server_roles(namespace: str) -> list[Doc]:
    """It only reads: what the engine decides by, and the jobs, of which some have no Workload."""
    follow = "list watch"
    known = filter(None, (kind_of(kind.api_version, kind.kind) for kind in JOB_KINDS.values()))
    runtimes = dict.fromkeys((kind.group, each.plural) for kind in known for each in kind.runtime_kinds)
    rules = [
        _rule(KUEUE_GROUP, _KUEUES_KINDS, follow),
        *(_on(kind, follow) for kind in (QUEUE_POLICIES, QUEUE_SPENDINGS, *JOB_KINDS.values())),
        *(_rule(group, plural, follow) for group, plural in runtimes),
        _rule("", "limitranges namespaces nodes", follow),
        _rule("node.k8s.io", "runtimeclasses", follow),
        _rule("resource.k8s.io", "deviceclasses resourceclaimtemplates resourceslices", follow),
        _rule("scheduling.k8s.io", "priorityclasses", follow),
        _on(STAGES["mutate"], "list"),  # they say whether a job's user can be believed
        _rule("", "namespaces", "get", ["kube-system"]),
        _on_published("get"),
        *_REVIEWS,
    ]
    return [*_granted(SERVER, namespace, SERVER, rules)]


def asking_roles(name: str) -> list[Doc]:
    """They let everybody who has signed in ask the server, which then goes by their rights to Workloads."""
    everybody = {"apiGroup": _RBAC, "kind": "Group", "name": "system:authenticated"}
    reference = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name}
    return [
        _object("Role", name, rules=[_rule(aggregation.SERVER_API.group, aggregation.ANSWERS, "create get")]),
        _object("RoleBinding", name, roleRef=reference, subjects=[everybody]),
    ]


def people_roles() -> list[Doc]:
    """Those meant to be bound have Kueue's names, and gather other roles by Kueue's labels."""
    admin, user = (f"rbac.{KUEUE_GROUP}/batch-{who}" for who in ("admin", "user"))
    built_in = [f"{_RBAC}/aggregate-to-{name}" for name in ("view", "edit", "admin")]
    viewing = [
        _rule(KUEUE_GROUP, "localqueues localqueues/status workloads workloads/status", _READ),
        _rule(aggregation.GROUP, "localqueues/allowance localqueues/pendingworkloads", "get"),
        _rule("resource.k8s.io", "deviceclasses resourceclaimtemplates resourceslices", _READ),  # for `kwota explain`
        _on_published("get"),  # not for system:authenticated: on GKE that is every Google account
    ]
    submitting = [_on(kind, _EDIT) for kind in JOB_KINDS.values() if kind.api_version not in ("v1", "apps/v1")]
    managing = [
        _rule(KUEUE_GROUP, _KUEUES_KINDS, _EDIT),
        _on(QUEUE_POLICIES, _EDIT),
        _on(QUEUE_SPENDINGS, f"{_READ} delete"),
        _rule(aggregation.GROUP, "clusterqueues/pendingworkloads", "get"),
    ]
    return [
        _gathering("kueue-batch-admin-role", admin),
        _gathering("kueue-batch-user-role", user),
        _part("kwota-view-queues", viewing, [admin, user, *built_in]),
        _part("kwota-submit-jobs", submitting, [admin, user]),
        _part("kwota-manage-queues", managing, [admin]),
        _object("Role", "kwota-submit-for-others", rules=[_rule(GATEWAY_GROUP, GATEWAY_RESOURCE, GATEWAY_VERB)]),
        _object("Role", _METRICS_READER, rules=[{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]),
    ]


def _object(kind: str, key: str, **fields: object) -> Doc:
    """A key without a namespace makes it the cluster-wide kind."""
    return manifest(Resource(f"{_RBAC}/v1", kind if "/" in key else f"Cluster{kind}", ""), key, **fields)


def _granted(account: str, namespace: str, key: str, rules: Sequence[Doc]) -> tuple[Doc, Doc]:
    role = _object("Role", key, rules=rules)
    return role, _binding(key, role["kind"], role["metadata"]["name"], account, namespace)


def _binding(key: str, role_kind: str, role: str, account: str, namespace: str) -> Doc:
    subject = {"kind": "ServiceAccount", "name": account, "namespace": namespace}
    return _object("RoleBinding", key, roleRef={"apiGroup": _RBAC, "kind": role_kind, "name": role}, subjects=[subject])


def _gathering(name: str, label: str) -> Doc:
    return _object("Role", name, aggregationRule={"clusterRoleSelectors": [{"matchLabels": {label: "true"}}]})


def _part(name: str, rules: Sequence[Doc], labels: Iterable[str]) -> Doc:
    role = _object("Role", name, rules=rules)
    role["metadata"]["labels"] = dict.fromkeys(labels, "true")
    return role
