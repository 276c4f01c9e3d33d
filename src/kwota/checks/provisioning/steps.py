"""From a Workload and its requests, as they are stored, to what to answer and what to write next."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from kwota.api.meta import LONGEST_MESSAGE, Object
from kwota.api.provisioning import PROVISIONED, PodTemplateObject, ProvisioningRequest, RetryStrategy
from kwota.api.reports import Answer, CheckAnswered
from kwota.api.status import Phase, is_active, phase_of
from kwota.api.unstructured import Doc
from kwota.api.workload import EVICTED, QUOTA_RESERVED, AdmissionCheckState, Workload
from kwota.checks.provisioning.answers import INACTIVE, NOT_NEEDED, WITHDRAWN, has_ended, progress, setback
from kwota.checks.provisioning.facts import ProvisioningFacts
from kwota.checks.provisioning.names import attempt_of, request_name, template_name
from kwota.checks.provisioning.requests import WantedRequest, is_leftover, is_owned_by, predates_eviction
from kwota.jobs.framework.cluster import MissingObject
from kwota.jobs.framework.templates import CannotStart


class Create(NamedTuple):
    """Create a template or a request, on the way to the named request of this check."""

    kind: type[Object]
    manifest: Doc
    check: str
    request: str


class HandOver(NamedTuple):
    """Make the request the template's owner, so that the two go together."""

    template: PodTemplateObject
    request: ProvisioningRequest


class Delete(NamedTuple):
    obj: Object


Write = Create | HandOver | Delete


class NextSteps:
    """The `writes` are made in order, and only up to the first that fails.

    `refusals` says, by check, why the API server would not create its objects at the last try.
    """

    def __init__(self, workload: Workload, facts: ProvisioningFacts, refusals: Mapping[str, str]) -> None:
        self._workload, self._facts, self._refusals = workload, facts, refusals
        self.answers: list[CheckAnswered] = []
        self.writes: list[Write] = []
        self._unused = {(obj.kind, obj.metadata.name): obj for obj in facts.owned_by(workload.key)}
        phase = phase_of(workload)
        self._is_admitted = phase is Phase.ADMITTED
        if self._is_done_with_its_nodes(phase):
            self._delete_unused()
        elif phase in (Phase.QUOTA_RESERVED, Phase.ADMITTED) and is_active(workload):
            for check in workload.status.admission_checks:
                if facts.is_ours(check.name):
                    self._answer(check, self._follow(check))
            self._delete_unused()

    def _is_done_with_its_nodes(self, phase: Phase) -> bool:
        """One that has only lost its reservation keeps its request, and so its place with the autoscaler."""
        workload = self._workload
        if phase is Phase.FINISHED or (workload.metadata.deletion_timestamp and not self._is_admitted):
            return True
        return workload.holds(EVICTED) and self._facts.cleans_up_on_eviction

    def _follow(self, check: AdmissionCheckState) -> Answer | None:
        """None leaves the check as it is."""
        config, name = self._facts.config_of(check.name), request_name(self._workload, check)
        request = self._facts.requests.get(self._key(name))
        if request and not is_owned_by(request, self._workload):
            request = None
        if check.state != "Pending":
            return self._stand_by(check, request, config.retry_strategy if config else RetryStrategy())
        if self._is_admitted:  # the check was added to its queue later
            return replace(NOT_NEEDED, pod_set_updates=check.pod_set_updates)
        if config is None:
            return INACTIVE
        wanted = WantedRequest(self._workload, check, config)
        if not wanted.pod_sets:
            return NOT_NEEDED
        if request is None or not self._is_current(request, wanted):
            return self._ask(check, wanted)
        self._keep(request)
        bad_news = setback(request, attempt_of(check), config.retry_strategy, is_admitted=False)
        return bad_news or progress(request, wanted.pod_sets, config)

    def _stand_by(
        self, check: AdmissionCheckState, request: ProvisioningRequest | None, strategy: RetryStrategy
    ) -> Answer | None:
        """The check has answered, and goes by the request that it answered for, whatever has become of the config."""
        if request:
            self._keep(request)
        if check.state != "Ready":  # the engine has yet to act on it
            return None
        if request and (bad_news := setback(request, attempt_of(check), strategy, self._is_admitted)):
            return bad_news
        if request and request.holds(PROVISIONED):  # any other has replaced one that was deleted as Ready was stored
            return None
        return WITHDRAWN if check.pod_set_updates and not self._is_admitted else None

    def _is_current(self, request: ProvisioningRequest, wanted: WantedRequest) -> bool:
        if request.metadata.deletion_timestamp or not wanted.is_met_by(request):
            return False
        outlives_evictions = not self._facts.cleans_up_on_eviction and not has_ended(request)
        return outlives_evictions or not predates_eviction(request, self._workload)

    def _keep(self, request: ProvisioningRequest) -> None:
        self._unused.pop((request.kind, request.metadata.name), None)
        for pod_set in self._workload.spec.pod_sets:
            template = self._unused.pop(
                (PodTemplateObject.kind, template_name(request.metadata.name, pod_set.name)), None
            )
            if isinstance(template, PodTemplateObject):
                self.writes.append(HandOver(template, request))

    def _ask(self, check: AdmissionCheckState, wanted: WantedRequest) -> Answer | None:
        """Templates come first, since the autoscaler fails a request whose templates it cannot find."""
        if (ProvisioningRequest.kind, wanted.name) in self._unused:  # its predecessor has to go first
            return None
        writes: list[Write] = []
        for pods in wanted.pod_sets:
            name = wanted.template_name(pods)
            self._unused.pop((PodTemplateObject.kind, name), None)
            stored = self._facts.templates.get(self._key(name))
            if stored and wanted.can_use(stored):
                continue
            if stored and is_leftover(stored.metadata, self._workload, wanted.name):
                writes.append(Delete(stored))
            try:
                manifest = wanted.template(pods, self._facts.flavors)
            except (MissingObject, CannotStart) as problem:
                return Answer("Pending", refusal_message(PodTemplateObject, name, problem))
            writes.append(Create(PodTemplateObject, manifest, check.name, wanted.name))
        self.writes += [*writes, Create(ProvisioningRequest, wanted.request(), check.name, wanted.name)]
        return Answer("Pending", self._refusals[check.name]) if check.name in self._refusals else None

    def _answer(self, check: AdmissionCheckState, answer: Answer | None) -> None:
        if answer and (answer.state, answer.message[:LONGEST_MESSAGE]) != (check.state, check.message):
            self.answers.append(CheckAnswered(self._workload.key, check.name, answer, check.state, self._is_admitted))

    def _delete_unused(self) -> None:
        """Before all else, so that nodes which nobody needs do not wait for a write that may keep failing."""
        unused = [obj for obj in self._unused.values() if not obj.metadata.deletion_timestamp]
        self.writes[:0] = [Delete(obj) for obj in unused if not self._may_be_in_use(obj)]

    def _may_be_in_use(self, obj: Object) -> bool:
        """Pods that run keep their request, even if its check has since been taken out of their queue."""
        workload = self._workload
        if not (self._is_admitted and isinstance(obj, ProvisioningRequest) and is_owned_by(obj, workload)):
            return False
        reserved, created = workload.condition(QUOTA_RESERVED), obj.metadata.creation_timestamp
        is_older = reserved and created and created < reserved.last_transition_time
        return not (is_older or predates_eviction(obj, workload))

    def _key(self, name: str) -> str:
        return f"{self._workload.metadata.namespace}/{name}"


def refusal_message(kind: type[Object], name: str, why: object) -> str:
    return f'Error creating {kind.kind} "{name}": {why}'
