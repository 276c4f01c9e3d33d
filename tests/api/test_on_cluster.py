"""Files and the API server must give one verdict."""

import pytest

from kwota.api.admission import accept
from kwota.api.config import Configuration
from kwota.api.conversion import convert
from kwota.api.kinds import KINDS
from kwota.kube.errors import Forbidden, Invalid
from kwota.kube.resources import Resource
from tests.api.samples import ONE_OF_EACH, REFUSED, TOPOLOGY, V1, V2, edited

AS_USER = {"fieldManager": "kubectl", "fieldValidation": "Strict"}
pytestmark = pytest.mark.usefixtures("controller")


def collection(obj, namespace, version=None):
    kind = KINDS[obj["kind"]]
    return Resource(version or obj["apiVersion"], kind.kind, kind.plural).path(namespace if kind.namespaced else "")


async def test_the_cluster_refuses_what_files_refuse(client, namespace):
    async def verdict(obj):
        try:
            await client.request("POST", collection(obj, namespace), obj, query=AS_USER | {"dryRun": "All"})
        except (Invalid, Forbidden) as refusal:
            return str(refusal)
        return "allowed"

    verdicts = [(changes, field, await verdict(edited(valid, changes))) for valid, changes, field in REFUSED]
    assert [(changes, said) for changes, field, said in verdicts if field not in said] == []


@pytest.mark.parametrize("version", [V1, V2])
async def test_the_cluster_stores_what_files_become(client, namespace, version):
    for sample in ONE_OF_EACH:
        obj = edited(convert(sample, version), {"metadata.name": namespace})
        await client.request("POST", collection(obj, namespace), obj, query=AS_USER)
        path = f"{collection(obj, namespace, V2)}/{namespace}"
        stored = await client.get(path, dict)
        await client.delete(path)
        assert stored.get("spec") == accept(obj, Configuration())[0].get("spec")


async def test_topology_levels_are_immutable(client, namespace):
    await client.create(collection(TOPOLOGY, ""), edited(TOPOLOGY, {"metadata.name": namespace}))
    with pytest.raises(Invalid, match="immutable"):
        await client.merge(f"{collection(TOPOLOGY, '')}/{namespace}", {"spec": {"levels": [{"nodeLabel": "zone"}]}})
