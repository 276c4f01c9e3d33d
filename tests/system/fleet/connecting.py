"""Makes real control planes into a manager and its workers."""

import yaml

from kwota.api import keys
from tests.cli.running import kwota
from tests.support.offline import ours


def managers_token(worker):
    """With no more rights than the printed RBAC."""
    worker.kubectl("apply", "-f-", stdin=kwota("manifests", "--worker-rbac")[1])
    return new_token(worker)


def new_token(worker):
    """With whatever rights its account has been granted there."""
    return worker.kubectl("create", "token", "-n", "kueue-system", "kwota-manager-multikueue").stdout.strip()


def kubeconfig_for(worker, token, server=None):
    cluster = {"server": server or worker.url} | worker.inline_authority
    return worker.write_kubeconfig("manager", user={"token": token}, cluster=cluster).read_text()


def connect(manager, kubeconfigs):
    """They are by worker. The AdmissionCheck is named `fleet`."""
    objects = []
    for name, text in kubeconfigs.items():
        where = {"name": name, "namespace": "kueue-system"}
        source = {"kubeConfig": {"location": name, "locationType": "Secret"}}
        objects.append({"apiVersion": "v1", "kind": "Secret", "metadata": where, "stringData": {"kubeconfig": text}})
        objects.append(ours("MultiKueueCluster", name, spec={"clusterSource": source}))
    parameters = {"apiGroup": keys.GROUP, "kind": "MultiKueueConfig", "name": "fleet"}
    objects.append(ours("MultiKueueConfig", "fleet", spec={"clusters": list(kubeconfigs)}))
    objects.append(
        ours("AdmissionCheck", "fleet", spec={"controllerName": keys.MULTIKUEUE_CONTROLLER, "parameters": parameters})
    )
    manager.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(objects))
