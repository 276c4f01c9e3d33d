"""Who a client is to the API server."""

import msgspec

from kwota.errors import KwotaError
from kwota.kube.client import Client
from kwota.kube.errors import NotFound


async def who_am_i(client: Client) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        answer = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    except NotFound as error:
        raise KwotaError("this cluster is too old: Kwota needs Kubernetes 1.30 or later") from error
    return str(msgspec.json.decode(answer)["status"]["userInfo"]["username"])
