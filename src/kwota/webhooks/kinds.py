"""The kinds that have webhooks, and the paths, which are Kueue's."""

from typing import Literal

from kwota.api.config import Configuration
from kwota.api.kinds import KINDS, POLICY_KIND
from kwota.jobs import catalogue
from kwota.kube.resources import Resource

Stage = Literal["mutate", "validate"]

QUEUE_KINDS = tuple(Resource(kind.type.api_version, kind.kind, kind.plural) for kind in (*KINDS.values(), POLICY_KIND))
JOB_KINDS = {kind.framework: Resource.of(kind) for kind in catalogue.KINDS}
# These are not queued themselves: their templates are marked, on every update too, and their pods are queued.
POD_PARENTS = frozenset(kind.kind for kind in catalogue.KINDS if kind.mutates_updates)
CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")
# What these make belongs to their user, whether or not they are queued themselves.
OWNER_KINDS = (
    CRON_JOBS,
    Resource("v1", "ReplicationController", "replicationcontrollers"),
    *(
        Resource("apps/v1", kind, f"{kind.lower()}s")
        for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
    ),
)
USER_PATH = "/mutate-user"


def job_kinds(config: Configuration) -> list[Resource]:
    return [JOB_KINDS[kind.framework] for kind in catalogue.enabled_kinds(config)]


def unsupported_kinds(config: Configuration) -> list[Resource]:
    """Kinds that the Configuration wants queued, and Kwota can only warn about."""
    return [JOB_KINDS[kind.framework] for kind in catalogue.gated_off_kinds(config)]


def path_of(stage: Stage, kind: Resource) -> str:
    group, _, version = kind.api_version.rpartition("/")
    return f"/{stage}-{group.replace('.', '-')}-{version}-{kind.kind.lower()}"
