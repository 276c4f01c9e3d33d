"""A pod's volumes as folders, laid out and updated as the kubelet does it."""

import base64
import json
import tempfile
from pathlib import Path

from kwota.api.quantity import parse_quantity
from kwota.kube.errors import NotFound
from kwota.kube.objects import CONFIG_MAPS, SECRETS, SERVICE_ACCOUNTS

_WRITABLE = "emptyDir", "persistentVolumeClaim"  # a claim's folder, too, lasts only as long as its pod


def field_of(pod, reference):
    section, name = reference["fieldRef"]["fieldPath"].split(".")
    return pod[section][name]


class Volumes:
    def __init__(self, client, pod, folder):
        self._client, self._pod, self._folder = client, pod, folder
        self._namespace = pod["metadata"]["namespace"]
        self._volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
        self._written, self._token = {}, None

    async def refresh(self):
        """False while something that a volume needs is missing. Its files then stay as they are."""
        complete = True
        for name, volume in self._volumes.items():
            (self._folder / name).mkdir(parents=True, exist_ok=True)
            if volume.keys().isdisjoint(_WRITABLE):
                try:
                    self._write(name, await self._files(volume))
                except (NotFound, KeyError):
                    complete &= volume.get("configMap", {}).get("optional", False)
        return complete

    def mounts(self, container):
        """As options of bubblewrap, the outer folders first."""
        for mount in sorted(container.get("volumeMounts", ()), key=lambda mount: mount["mountPath"]):
            empty, target = self._volumes[mount["name"]].get("emptyDir"), mount["mountPath"]
            source = self._folder / mount["name"] / mount.get("subPath", "")
            if empty and empty.get("medium") == "Memory":
                size = ("--size", int(parse_quantity(empty["sizeLimit"]))) if "sizeLimit" in empty else ()
                yield *size, "--tmpfs", target
            else:
                is_fixed = mount.get("readOnly") or self._volumes[mount["name"]].keys().isdisjoint(_WRITABLE)
                yield "--ro-bind" if is_fixed else "--bind", source.resolve(), target

    async def _files(self, source):
        match source:
            case {"projected": {"sources": sources}}:
                return {path: data for each in sources for path, data in (await self._files(each)).items()}
            case {"configMap": wanted}:
                return await self._stored(CONFIG_MAPS, wanted["name"], wanted, str.encode)
            case {"secret": wanted}:
                return await self._stored(SECRETS, wanted.get("secretName") or wanted["name"], wanted, base64.b64decode)
            case {"downwardAPI": {"items": items}}:
                return {item["path"]: field_of(self._pod, item).encode() for item in items}
            case {"serviceAccountToken": wanted}:
                self._token = self._token or await self._new_token(wanted)
                return {wanted["path"]: self._token.encode()}
        raise NotImplementedError(f"the stand-in kubelet has no volume such as {source}")

    async def _stored(self, resource, name, wanted, decode):
        data = (await self._client.get(resource.path(self._namespace, name), dict)).get("data", {})
        paths = {item["path"]: item["key"] for item in wanted.get("items", ())} or {key: key for key in data}
        return {path: decode(data[key]) for path, key in paths.items()}

    async def _new_token(self, wanted):
        """It is bound to the pod, and so is worthless once that has gone."""
        meta = self._pod["metadata"]
        holder = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]}
        spec = {"expirationSeconds": wanted["expirationSeconds"], "boundObjectRef": holder}
        path = SERVICE_ACCOUNTS.path(self._namespace, self._pod["spec"]["serviceAccountName"], "token")
        return json.loads(await self._client.create(path, {"spec": spec}))["status"]["token"]

    def _write(self, name, files):
        """Each file is a link into `..data`, itself a link, so that all of them change at once."""
        if files == self._written.get(name):
            return
        folder = self._folder / name
        version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
        for path, data in files.items():
            (version / path).write_bytes(data)
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")
        before = self._written.get(name, {})
        for path in files.keys() - before.keys():
            (folder / path).symlink_to(f"..data/{path}")
        for path in before.keys() - files.keys():
            (folder / path).unlink()
        self._written[name] = files
