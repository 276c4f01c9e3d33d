"""The writes that bear on a job's user and reach no other hook, and since when those have been guarded.

An ordinary job matches none of these conditions: the hook that suspends it also records its user.
"""

import json
from collections.abc import Collection
from datetime import datetime, timedelta

from kwota.api import keys
from kwota.api.config import Configuration
from kwota.api.unstructured import Doc, dig
from kwota.api.users import USER
from kwota.kube.objects import STAMP
from kwota.kube.resources import PODS
from kwota.webhooks.kinds import CRON_JOBS, JOB_KINDS, OWNER_KINDS, job_kinds

GUARD = "user.mobjects.kb.io"
USERS_SINCE = "kwota/users-since"  # an annotation of the mutating webhook configuration

# An older replica would refuse a job that has a user. While it runs, it takes our hooks out again sooner than this.
_OLDER_REPLICAS_LEAVE = timedelta(seconds=45)

_USER = f"metadata.?annotations[?'{USER}']"
_USER_EDITED = f"oldObject == null ? object.{_USER}.hasValue() : object.{_USER} != oldObject.{_USER}"
_CONTROLLERS = "metadata.?ownerReferences.orValue([]).filter(o, o.?controller.orValue(false)).map(o, o.uid)"
_POD_MAKERS = list(dict.fromkeys(kind.kind for kind in (JOB_KINDS["batch/job"], *OWNER_KINDS) if kind != CRON_JOBS))

FOR_WORKLOADS = f"oldObject == null || ({_USER_EDITED})"


def guarded(config: Configuration, is_a_part: str) -> str:
    """CEL: does the write touch the user, bring an object to a queue, or give a queued job a controller?"""
    new, old = (_names_a_queue(each, config) for each in ("object", "oldObject"))
    kinds = json.dumps([kind.kind for kind in job_kinds(config)])
    is_queued = f"request.kind.kind in {kinds} && {_labelled('object')}"
    adopted = f"request.kind.kind != 'Pod' && object.{_CONTROLLERS}.exists(uid, !(uid in oldObject.{_CONTROLLERS}))"
    created = f"({new}) && !({is_queued}) && !({is_a_part})"
    updated = f"(({new}) || {is_queued}) && !(({old}) || {_labelled('oldObject')}) || {is_queued} && {adopted}"
    return f"({_USER_EDITED}) || (oldObject == null ? {created} : {updated})"


def claimed_owners(config: Configuration, default_queues: Collection[str]) -> str:
    """CEL: is this an owner whose jobs will be queued though they name no queue? Empty if there is none."""
    kinds = json.dumps([kind.kind for kind in (OWNER_KINDS if PODS in job_kinds(config) else [CRON_JOBS])])
    lacks_user = f"request.kind.kind in {kinds} && !object.{_USER}.hasValue()"
    if config.manage_jobs_without_queue_name:
        return lacks_user
    return f"{lacks_user} && request.namespace in {json.dumps(sorted(default_queues))}" if default_queues else ""


def guarded_since(stored: Doc) -> datetime | None:
    """From the stored configuration. None if it lacks our hooks."""
    try:
        since = datetime.fromisoformat(dig(stored, "metadata", "annotations", USERS_SINCE, default=""))
    except ValueError:
        return None
    return since if since.tzinfo and _has_guard(stored) else None


def users_since(stored: Doc, config: Configuration, now: datetime) -> datetime:
    """After any time without our hooks, it begins anew."""
    if since := guarded_since(stored):
        return since
    is_ours = STAMP in dig(stored, "metadata", "annotations", default={})
    is_an_upgrade = is_ours and not _has_guard(stored) and config.leader_election.leader_elect
    return now.replace(microsecond=0) + (_OLDER_REPLICAS_LEAVE if is_an_upgrade else timedelta())


def _has_guard(stored: Doc) -> bool:
    return any(hook["name"] == GUARD for hook in stored.get("webhooks") or ())


def _labelled(obj: str, *path: str) -> str:
    return f"'{keys.QUEUE}' in {'.?'.join((obj, *path, 'metadata', 'labels'))}.orValue({{}})"


def _names_a_queue(obj: str, config: Configuration) -> str:
    """In the template of the jobs or pods that it makes."""
    for_jobs = _labelled(obj, "spec", "jobTemplate")
    if PODS not in job_kinds(config):
        return f"request.kind.kind == 'CronJob' && {for_jobs}"
    by_cron = f"{for_jobs} || {_labelled(obj, 'spec', 'jobTemplate', 'spec', 'template')}"
    by_others = f"request.kind.kind in {json.dumps(_POD_MAKERS)} && {_labelled(obj, 'spec', 'template')}"
    return f"request.kind.kind == 'CronJob' ? {by_cron} : {by_others}"
