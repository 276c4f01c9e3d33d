"""Makes real control planes into a manager and its workers."""

import yaml

from kwota.api import keys
from tests.cli.running import kwota


def managers_token(worker):
    """With no more rights than the printed RBAC."""
    worker.kubectl("apply", "-f-", stdin=kwota("manifests", "--worker-rbac")[1])
    return worker.kubectl("create", "token", "-n", "kueue-system", "kwota-manager-multikueue").stdout.strip()


def kubeconfig_for(worker, token, server=None):
    cluster = {"server": server or worker.url} | worker.inline_authority
    return worker.write_kubeconfig("manager", user={"token": token}, cluster=cluster).read_text()


def _own(kind, name, spec):
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}


def connect(manager, kubeconfigs):
    """They are by worker. The AdmissionCheck is named `fleet`."""
    objects = []
    for name, text in kubeconfigs.items():
        where = {"name": name, "namespace": "kueue-system"}
        source = {"kubeConfig": {"location": name, "locationType": "Secret"}}
        objects.append({"apiVersion": "v1", "kind": "Secret", "metadata": where, "stringData": {"kubeconfig": text}})
        objects.append(_own("MultiKueueCluster", name, {"clusterSource": source}))
    parameters = {"apiGroup": keys.GROUP, "kind": "MultiKueueConfig", "name": "fleet"}
    objects.append(_own("MultiKueueConfig", "fleet", {"clusters": list(kubeconfigs)}))
    objects.append(
        _own("AdmissionCheck", "fleet", {"controllerName": keys.MULTIKUEUE_CONTROLLER, "parameters": parameters})
    )
    manager.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(objects))
