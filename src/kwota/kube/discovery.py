"""Which collections a cluster serves."""

import msgspec

from kwota.kube.client import Client
from kwota.kube.errors import NotFound
from kwota.kube.resources import Resource


class _Collection(msgspec.Struct):
    name: str
    kind: str


class _Collections(msgspec.Struct):
    resources: list[_Collection] = []


class _GroupVersion(msgspec.Struct):
    version: str


class _Group(msgspec.Struct):
    versions: list[_GroupVersion]  # the preferred one first


async def served_kinds(client: Client, group: str) -> dict[str, Resource]:
    """The group's kinds, each in the best version that has it. Empty if the cluster lacks the group."""
    if not group:
        return await _kinds_in(client, "/api/v1", "v1")
    try:
        versions = (await client.get(f"/apis/{group}", _Group)).versions
    except NotFound:
        return {}
    kinds: dict[str, Resource] = {}
    for api_version in (f"{group}/{entry.version}" for entry in versions):
        kinds = await _kinds_in(client, f"/apis/{api_version}", api_version) | kinds
    return kinds


async def is_served(client: Client, resource: Resource) -> bool:
    """Anybody who has signed in may ask."""
    try:
        return resource.kind in await _kinds_in(client, f"/apis/{resource.api_version}", resource.api_version)
    except NotFound:
        return False


async def _kinds_in(client: Client, path: str, api_version: str) -> dict[str, Resource]:
    found = (await client.get(path, _Collections)).resources
    return {each.kind: Resource(api_version, each.kind, each.name) for each in found if "/" not in each.name}
