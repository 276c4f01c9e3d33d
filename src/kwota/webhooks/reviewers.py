"""What answers on each path. The rules themselves are in `api` and `jobs`."""

from functools import partial

from aiohttp import web

from kwota.api import admission, keys
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.unstructured import Doc, annotations_of, labels_of
from kwota.api.users import UserRecords
from kwota.api.workload import Workload
from kwota.jobs import webhooks
from kwota.jobs.run_time import RunTimeCheck
from kwota.jobs.support import unsupported, without_effect
from kwota.kube.access import Access
from kwota.kube.client import Client
from kwota.kube.errors import ApiError, NotFound
from kwota.kube.informer import Informer
from kwota.kube.resources import WORKLOAD_PRIORITY_CLASSES
from kwota.webhooks.dispatching import DispatchingQueues
from kwota.webhooks.kinds import JOB_KINDS, QUEUE_KINDS, USER_PATH, path_of
from kwota.webhooks.misspellings import misspellings
from kwota.webhooks.owners import Owners
from kwota.webhooks.server import Request, Reviewer, ReviewResult
from kwota.webhooks.users import Amended, Users


def reviewers(
    client: Client,
    config: Configuration,
    default_queues: Informer[Object],
    run_times: RunTimeCheck,
    records: UserRecords,
    dispatching: DispatchingQueues | None = None,
) -> dict[str, Reviewer]:
    """Kinds that are turned off have paths too, where everything is allowed."""
    owners = Owners(client, config)
    users = Users(Access(client), owners, records, config)

    async def has_default_queue(request: Request) -> bool:
        await default_queues.synced.wait()
        return f"{request.namespace}/default" in default_queues.objects

    async def has_default_priority() -> bool:
        """Read afresh: a job that is applied just after the class could not get it later."""
        try:
            await client.request("GET", WORKLOAD_PRIORITY_CLASSES.at(webhooks.DEFAULT_PRIORITY_CLASS))
        except NotFound:
            return False
        except ApiError as error:
            raise web.HTTPServiceUnavailable(text=f"cannot read the default WorkloadPriorityClass: {error}") from error
        return True

    async def default_own(request: Request) -> ReviewResult:
        return ReviewResult(changed=admission.defaulted(request.object, config))

    async def check_own(request: Request) -> ReviewResult:
        problems = admission.validate(request.object, request.old_object, config)
        if request.object["kind"] == "Workload":
            problems += misspellings(request.object, request.old_object)
            problems = problems or run_times.problems(request.object, request.old_object)
        return ReviewResult(problems, warnings(request) + without_effect(request.object, config))

    async def hold_job(request: Request) -> ReviewResult:
        default_queue = await has_default_queue(request)
        checked, chain = await check_owner(request, default_queue)
        mutate = partial(webhooks.mutate, checked.object, request.old_object, config, default_queue, chain)
        held = mutate(default_priority=True)  # so that only a job that would get the class costs a request
        if _priority_class(held) != _priority_class(request.object) and not await has_default_priority():
            held = mutate(default_priority=False)
        if dispatching and request.old_object is None and await dispatching.has(request.namespace, labels_of(held)):
            held = webhooks.left_to_multikueue(held, config, chain)
        result = checked._replace(object=held)
        if request.old_object is None and users.needs_user(held):
            result = await users.with_user(request, result)
        return ReviewResult(warnings=result.warnings, changed=result.object)

    async def record_user(request: Request) -> ReviewResult:
        checked = Amended(request.object)
        if request.old_object and request.object["kind"] != Workload.kind:  # `hold_job` sees to a new one's owner
            checked, _ = await check_owner(request, default_queue=False)
        result = await users.with_user(request, checked)
        return ReviewResult(warnings=result.warnings, changed=result.object)

    async def check_owner(request: Request, default_queue: bool) -> tuple[Amended, list[Doc]]:
        """With the chain of its controllers, if it could be queued."""
        obj = request.object
        claimed = default_queue or config.queues_job(labels_of(obj))
        chain = await owners.chain(request.namespace, obj["metadata"]) if claimed else []
        is_ours = claimed or keys.SUSPENDING_PARENT in annotations_of(obj)
        mended = await users.without_forged_owner(request, chain) if is_ours else None
        return (mended, []) if mended else (Amended(obj), chain)

    async def check_job(request: Request) -> ReviewResult:
        problems = webhooks.validate(request.object, request.old_object, config, await has_default_queue(request))
        return ReviewResult(problems or run_times.problems(request.object, request.old_object), warnings(request))

    def warnings(request: Request) -> list[str]:
        known = unsupported(request.old_object, config) if request.old_object else []
        return [lack for lack in unsupported(request.object, config) if lack not in known]

    return {
        **{path_of("mutate", kind): default_own for kind in QUEUE_KINDS},
        **{path_of("validate", kind): check_own for kind in QUEUE_KINDS},
        **{path_of("mutate", kind): _asking_the_api_server(hold_job) for kind in JOB_KINDS.values()},
        **{path_of("validate", kind): check_job for kind in JOB_KINDS.values()},
        USER_PATH: _asking_the_api_server(record_user),
    }


def _asking_the_api_server(reviewer: Reviewer) -> Reviewer:
    async def review(request: Request) -> ReviewResult:
        try:
            return await reviewer(request)
        except ApiError as error:  # no verdict: the hook's failure policy decides
            raise web.HTTPServiceUnavailable(
                text=f"cannot read the object's owner or its user's rights: {error}"
            ) from error

    return review


def _priority_class(job: Doc) -> str | None:
    return labels_of(job).get(keys.PRIORITY_CLASS)
