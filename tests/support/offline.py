"""Manifests for `kwota run` and `kwota simulate`, from few words."""

import subprocess
import sys

import yaml

from tests.support.objects import resource_groups

KWOTA = [sys.executable, "-c", "from kwota.cli.main import main; main()"]
UNTIL_TWO_HAVE_BEGUN = "until test `grep -c + tally` -ge 2; do sleep 0.02; done"
"""For tasks that each add a + to the file `tally`, so that the first two overlap however slowly they start."""


def ours(kind, name, metadata=None, **fields):
    return {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": kind,
        "metadata": {"name": name, **(metadata or {})},
        **fields,
    }


def configuration(**fields):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **fields}


def queue(name="main", quota=None, namespace="default", **spec):
    """A ClusterQueue with its flavors and a LocalQueue. `quota` is {flavor: {resource: amount}}."""
    quota = quota or {"default": {"cpu": 4}}
    return [
        *(ours("ResourceFlavor", flavor) for flavor in quota),
        ours("ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": resource_groups(quota), **spec}),
        ours("LocalQueue", name, {"namespace": namespace}, spec={"clusterQueue": name}),
    ]


def job(name, script="true", queue="main", requests=None, labels=None, pod=None, container=None, spec=None, **timing):
    """`timing` gives the annotations: submit_at="5s" is kwota/submit-at."""
    main = {"name": "main", "image": "none", "command": ["sh", "-c", script]}
    main |= {"resources": {"limits": requests or {"cpu": 1}}, **(container or {})}
    labels = ({"queue-name": queue} if queue else {}) | (labels or {})
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name,
            "labels": {f"kueue.x-k8s.io/{key}": value for key, value in labels.items()},
            "annotations": {f"kwota/{key.replace('_', '-')}": value for key, value in timing.items()},
        },
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [main], **(pod or {})}}, **(spec or {})},
    }


def node(name, labels=None, **allocatable):
    status = {"allocatable": {"pods": 110, **allocatable}, "conditions": [{"type": "Ready", "status": "True"}]}
    labels = {"kubernetes.io/hostname": name, **(labels or {})}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}


def save(path, *docs):
    path.write_text(yaml.safe_dump_all(docs))
    return path


def kwota(*args, **options):
    return subprocess.run([*KWOTA, *map(str, args)], capture_output=True, text=True, timeout=120, **options)
