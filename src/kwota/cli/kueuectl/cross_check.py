"""The mistakes that no single object shows, worded for `kwota check`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from kwota.api.admission import decode
from kwota.api.config import Configuration
from kwota.api.kinds import is_ours
from kwota.api.meta import Object
from kwota.api.queue_policy_rules import misfits
from kwota.api.queues import AdmissionCheck, ClusterQueue
from kwota.api.unstructured import Doc, dig, labels_of
from kwota.api.unusable_quota import unusable_quota
from kwota.checks.provisioning.activity import reference_problem
from kwota.cli.kueuectl.claim_check import uncountable_claims
from kwota.cli.kueuectl.dependency_check import unmet_dependencies
from kwota.cli.kueuectl.fleet_check import fleet_mistakes, queues_to_workers, why_undispatchable
from kwota.cli.kueuectl.ignored_keys import ignored_keys
from kwota.jobs.references import LEVEL, Names, Referent, references_of
from kwota.jobs.run_time import RunTimeCheck
from kwota.manifests import Manifest
from kwota.offline.wording import counted

THE_CLUSTER = "the cluster"

_QUEUE_KINDS = ("ClusterQueue", "Cohort", "LocalQueue")
_MOST_JOBS_SHOWN = 10  # for each missing object


@dataclass
class CrossCheck:
    """Gathers what was read. A name is not missed, nor quota called unusable, for an object that could not be."""

    where: str
    sound: list[Manifest] = field(default_factory=list)
    others: list[Doc] = field(default_factory=list)  # only their names count
    refused_kinds: set[str] = field(default_factory=set)  # some objects of these are not sound
    unread_kinds: set[str] = field(default_factory=set)

    def refuse(self, doc: Doc) -> None:
        self.others.append(doc)
        self.refused_kinds.add(doc["kind"])

    def problems(self, config: Configuration, *, are_submitted: bool) -> Iterator[str]:
        """Parts of a QueuePolicy that have no effect, and jobs that it would refuse, unless they `are_submitted`."""
        settings, objects = self._settings()
        for policy, problem in misfits(objects):
            if (ClusterQueue.kind, policy.key) in settings:  # else it is a dangling name
                yield f"{settings[policy.kind, policy.key]}: {problem}"
        run_times = RunTimeCheck.among(objects, config)
        for job in _without_parts(self.sound) if run_times.policies and not are_submitted else ():
            yield from (f"{job}: {problem}" for problem in run_times.problems(job.body))

    def _settings(self) -> tuple[dict[tuple[str, str], Manifest], list[Object]]:
        settings = {(each.kind, each.key): each for each in self.sound if _is_setting(each)}
        return settings, [decode(each.body) for each in settings.values()]

    def warnings(self, config: Configuration, configured: bool) -> Iterator[str]:
        """Unless it is `configured`, the Configuration is only the default one."""
        settings, objects = self._settings()
        yield from self._dangling(objects, config)
        yield from unmet_dependencies(self.sound, self.others, are_stored=self.where == THE_CLUSTER)
        yield from (f"{settings[obj.kind, obj.key]}: {text}" for obj, text in fleet_mistakes(objects))
        to_workers = queues_to_workers(objects)
        for job in _without_parts(self.sound):
            if why := why_undispatchable(job.body, to_workers):
                yield f"{job}: {why}"
            yield from (f"{job}: {line}" for line in ignored_keys(job.body, config if configured else None))
        if configured:
            yield from uncountable_claims(list(_without_parts(self.sound)), config)
        for check in (obj for obj in objects if isinstance(obj, AdmissionCheck)):
            if problem := reference_problem(check):
                yield f"{settings[check.kind, check.key]}: {problem}"
        if (self.refused_kinds | self.unread_kinds).isdisjoint(_QUEUE_KINDS):
            labels = {each.key: labels_of(each.body) for each in self.sound if each.kind == "Namespace"}
            yield from (f"{settings[obj.kind, obj.key]}: {text}" for obj, text in unusable_quota(objects, labels))

    def _dangling(self, objects: list[Object], config: Configuration) -> Iterator[str]:
        unknown = self.unread_kinds | ({LEVEL} if "Topology" in self.refused_kinds | self.unread_kinds else set())
        names = Names([*(each.body for each in self.sound), *self.others], objects, unknown)
        from_jobs: Counter[Referent] = Counter()
        for manifest in _without_parts(self.sound):
            for path, referent in references_of(manifest.body, config):
                if names.lack(referent):
                    from_jobs[referent] += not _is_setting(manifest)
                    if _is_setting(manifest) or from_jobs[referent] <= _MOST_JOBS_SHOWN:
                        yield f"{manifest}: {path}: {referent} is not in {self.where}{names.hint(referent)}"
        for referent, count in from_jobs.items():
            if count > _MOST_JOBS_SHOWN:
                yield f"{referent} is named by jobs {counted(count - _MOST_JOBS_SHOWN, 'more time')}"


def _without_parts(manifests: list[Manifest]) -> Iterator[Manifest]:
    """A job's Workload and pods would only repeat its mistakes."""
    jobs = {each.body["metadata"].get("uid") for each in manifests if not _is_setting(each)}
    for manifest in manifests:
        owners = dig(manifest.body, "metadata", "ownerReferences", default=())
        if _is_setting(manifest) or jobs.isdisjoint(owner["uid"] for owner in owners):
            yield manifest


def _is_setting(manifest: Manifest) -> bool:
    """Whether it is one of the administrator's objects."""
    return is_ours(manifest.body["apiVersion"], manifest.kind) and manifest.kind != "Workload"
