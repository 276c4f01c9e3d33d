"""Creating, stopping, resuming and deleting."""

from dataclasses import dataclass, replace

import typer

from kwota.api.admission import accept
from kwota.api.config import Configuration
from kwota.api.kinds import KINDS
from kwota.api.meta import KUEUE_VERSION
from kwota.api.names import at, plain, subdomain_problem
from kwota.api.unstructured import Doc
from kwota.cli.kueuectl.printing import print_change, reference
from kwota.cli.kueuectl.session import Place, Session, resource_of
from kwota.cli.options import DryRunMode, Format, name_in
from kwota.errors import KwotaError
from kwota.kube.discovery import served_kinds
from kwota.kube.errors import Conflict, NotFound
from kwota.kube.resources import CLUSTER_QUEUES, WORKLOADS, Resource


@dataclass(frozen=True)
class Change:
    """One call of a command that writes, which may be a dry run."""

    place: Place
    form: Format | None
    rehearsal: DryRunMode

    def create(self, kind: str, name: str, spec: Doc, needs_cluster_queue: str | None = None) -> None:
        metadata = {"name": name}
        obj: Doc = {"apiVersion": KUEUE_VERSION, "kind": kind, "metadata": metadata, "spec": _given(spec)}
        if problems := at("name", subdomain_problem(name)) + accept(obj, Configuration())[1]:
            raise KwotaError(f"{kind} {name}: {'; '.join(problems)}")

        async def send(session: Session) -> Doc:
            if needs_cluster_queue is not None:
                await _require_cluster_queue(session, needs_cluster_queue)
            if KINDS[kind].namespaced:
                metadata["namespace"] = session.namespace
            if self.rehearsal is DryRunMode.CLIENT:
                return obj
            return await session.write("POST", session.path(resource_of(kind)), obj, self.rehearsal)

        needs_cluster = self.rehearsal is not DryRunMode.CLIENT or KINDS[kind].namespaced
        print_change(self.place.run(send) if needs_cluster else obj, "created", self.form, self.rehearsal)

    def patch(self, kind: str, names: list[str], spec: Doc, done: str) -> None:
        """If one name is wrong, nothing is changed."""
        resource, names = resource_of(kind), _names_in(kind, names)

        async def send(session: Session) -> None:
            for obj in [await session.get(resource, name) for name in names]:
                if self.rehearsal is DryRunMode.CLIENT:
                    changed = obj | {"spec": obj.get("spec", {}) | spec}
                else:
                    path = session.path(resource, obj["metadata"]["name"])
                    changed = await session.write("PATCH", path, {"spec": spec}, self.rehearsal)
                print_change(changed, done, self.form, self.rehearsal)

        self.place.run(send)

    def delete_workloads(self, names: list[str], *, everywhere: bool, confirmed: bool) -> None:
        """With no names, all. A Workload alone would be made again, so its job is what is deleted."""
        names = _names_in(WORKLOADS.kind, names)

        async def find(session: Session) -> list[Doc]:
            named = [await session.get(WORKLOADS, name) for name in names]
            return named or await session.list(WORKLOADS)

        workloads = replace(self.place, everywhere=everywhere).run(find)
        jobs = [f"{reference(job)} in {job['metadata']['namespace']}" for w in workloads for job in _owners(w)]
        if jobs and not confirmed and self.rehearsal is DryRunMode.NONE:
            typer.echo("\n  ".join(["This deletes:", *map(plain, jobs)]), err=True)
            typer.confirm("Go on?", abort=True, err=True)
        self.place.run(lambda session: self._delete_all(session, workloads))

    async def _delete_all(self, session: Session, workloads: list[Doc]) -> None:
        served: dict[str, dict[str, Resource]] = {}
        for workload in workloads:
            deleted = []
            for job in _owners(workload):
                group = job["apiVersion"].rpartition("/")[0]
                if group not in served:
                    served[group] = await served_kinds(session.client, group)
                if resource := served[group].get(job["kind"]):
                    deleted.append(await self._delete(session, resource, job))
            if not any(deleted):
                await self._delete(session, WORKLOADS, workload)

    async def _delete(self, session: Session, resource: Resource, obj: Doc) -> bool:
        """False if it is gone already. A newer object of the same name is left alone."""
        metadata = obj["metadata"]
        path = replace(session, namespace=metadata["namespace"]).path(resource, metadata["name"])
        try:
            if self.rehearsal is not DryRunMode.CLIENT:
                options = {"dryRun": ["All"]} if self.rehearsal is DryRunMode.SERVER else {}
                await session.client.delete(path, uid=metadata["uid"], **options)
        except (NotFound, Conflict):
            return False
        print_change(obj, "deleted", self.form, self.rehearsal)
        return True


def _names_in(kind: str, typed: list[str]) -> list[str]:
    return list(dict.fromkeys(name_in(kind, each) for each in typed))


def _given(spec: Doc) -> Doc:
    return {name: value for name, value in spec.items() if value or name == "namespaceSelector"}


def _owners(workload: Doc) -> list[Doc]:
    namespace = workload["metadata"]["namespace"]
    return [
        {
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            "metadata": {"name": owner["name"], "namespace": namespace, "uid": owner["uid"]},
        }
        for owner in workload["metadata"].get("ownerReferences", ())
    ]


async def _require_cluster_queue(session: Session, name: str) -> None:
    try:
        await session.get(CLUSTER_QUEUES, name)
    except NotFound:
        raise KwotaError(f"there is no ClusterQueue {name}; --ignore-unknown-cq goes on without it") from None
