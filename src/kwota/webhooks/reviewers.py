"""What answers on each path. The rules themselves are in `api` and `jobs`."""

from aiohttp import web

from kwota.api import admission
from kwota.api.config import Configuration
from kwota.api.meta import Object
from kwota.api.unstructured import labels_of
from kwota.jobs import webhooks
from kwota.jobs.support import unsupported
from kwota.kube.client import Client
from kwota.kube.errors import ApiError
from kwota.kube.informer import Informer
from kwota.webhooks.kinds import JOB_KINDS, QUEUE_KINDS, path_of, unsupported_kinds
from kwota.webhooks.misspellings import misspellings
from kwota.webhooks.owners import Owners
from kwota.webhooks.server import Request, Reviewer, ReviewResult


def reviewers(client: Client, config: Configuration, default_queues: Informer[Object]) -> dict[str, Reviewer]:
    """Kinds that are turned off have paths too, where everything is allowed."""
    owners = Owners(client, config)

    async def has_default_queue(request: Request) -> bool:
        await default_queues.synced.wait()
        return f"{request.namespace}/default" in default_queues.objects

    async def default_own(request: Request) -> ReviewResult:
        return ReviewResult(changed=admission.defaulted(request.object, config))

    async def check_own(request: Request) -> ReviewResult:
        problems = admission.validate(request.object, request.old_object, config)
        if request.object["kind"] == "Workload":
            problems += misspellings(request.object, request.old_object)
        return ReviewResult(problems, warnings(request))

    async def hold_job(request: Request) -> ReviewResult:
        default_queue, metadata = await has_default_queue(request), request.object["metadata"]
        claimed = default_queue or config.queues_job(labels_of(request.object))
        try:
            chain = await owners.chain(request.namespace, metadata) if claimed else []
        except ApiError as error:  # no verdict: the hook's failure policy decides
            raise web.HTTPServiceUnavailable(text=f"cannot read the object's owner: {error}") from error
        return ReviewResult(changed=webhooks.mutate(request.object, request.old_object, config, default_queue, chain))

    async def check_job(request: Request) -> ReviewResult:
        problems = webhooks.validate(request.object, request.old_object, config, await has_default_queue(request))
        return ReviewResult(problems, warnings(request))

    def warnings(request: Request) -> list[str]:
        known = unsupported(request.old_object, config) if request.old_object else []
        return [lack for lack in unsupported(request.object, config) if lack not in known]

    return {
        **{path_of("mutate", kind): default_own for kind in QUEUE_KINDS},
        **{path_of("validate", kind): check_own for kind in QUEUE_KINDS},
        **{path_of("mutate", kind): hold_job for kind in JOB_KINDS.values()},
        **{path_of("validate", kind): check_job for kind in (*JOB_KINDS.values(), *unsupported_kinds(config))},
    }
