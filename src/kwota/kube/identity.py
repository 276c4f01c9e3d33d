"""Who a client is to the API server, what it may do, and which cluster that is."""

from collections.abc import Mapping

import msgspec

from kwota.api.meta import Object
from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.errors import NotFound
from kwota.kube.resources import NAMESPACES


async def who_am_i(client: Client) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        answer = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    except NotFound as error:
        raise KwotaError("this cluster is too old: Kwota needs Kubernetes 1.30 or later") from error
    return str(msgspec.json.decode(answer)["status"]["userInfo"]["username"])


async def may_i(client: Client, attributes: Mapping[str, str]) -> bool:
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    answer = await client.create(path, review | {"spec": {"resourceAttributes": attributes}})
    return bool(msgspec.json.decode(answer)["status"]["allowed"])


async def cluster_uid(client: Client) -> str:
    """A cluster has none of its own, and this namespace lives as long as it does."""
    return (await client.get(NAMESPACES.at("kube-system"), Object)).metadata.uid
