"""Short ways to make and read objects on the control plane."""

from kwota.kube.errors import Invalid
from kwota.kube.objects import CONFIG_MAPS
from kwota.kube.resources import CLUSTER_QUEUES, EVENTS, JOBS, LOCAL_QUEUES, RESOURCE_FLAVORS, WORKLOADS, Resource
from tests.support.controller import eventually

POLICIES = Resource("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
BINDINGS = Resource(POLICIES.api_version, f"{POLICIES.kind}Binding", "validatingadmissionpolicybindings")


def template(cpu, annotations=None):
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": str(cpu)}}}
    return {
        "metadata": {"annotations": annotations or {}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }


def conditions(obj):
    return {condition["type"]: condition for condition in obj.get("status", {}).get("conditions", [])}


def holds(obj, kind):
    return conditions(obj).get(kind, {}).get("status") == "True"


class Team:
    """A namespace. Its flavor and, by default, its queues bear the namespace's name."""

    def __init__(self, client, name):
        self.client, self.name = client, name

    async def create(self, resource, name, namespace="", labels=None, **fields):
        metadata = {"name": name, "labels": labels or {}}
        body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, **fields}
        await self.client.create(resource.path(namespace), body)

    async def flavor(self):
        await self.create(RESOURCE_FLAVORS, self.name)

    async def queue(self, cpu, name=None, borrowing_limit=None, **spec):
        name = name or self.name
        quota = {"name": "cpu", "nominalQuota": cpu} | ({"borrowingLimit": borrowing_limit} if borrowing_limit else {})
        group = {"coveredResources": ["cpu"], "flavors": [{"name": self.name, "resources": [quota]}]}
        await self.create(CLUSTER_QUEUES, name, spec={"namespaceSelector": {}, "resourceGroups": [group], **spec})
        await self.create(LOCAL_QUEUES, name, self.name, spec={"clusterQueue": name})

    async def workload(self, name, cpu, priority=0):
        spec = {"queueName": self.name, "priority": priority, "podSets": [{"name": "main", "template": template(cpu)}]}
        await self.create(WORKLOADS, name, self.name, spec=spec)

    async def job(self, name, cpu, queue=None, priority_class=None, annotations=None):
        labels = {"kueue.x-k8s.io/queue-name": queue or self.name}
        labels |= {"kueue.x-k8s.io/priority-class": priority_class} if priority_class else {}
        await self.create(JOBS, name, self.name, labels, spec={"template": template(cpu, annotations)})

    async def get(self, name, resource=WORKLOADS):
        return await self.client.get(resource.path(self.name, name), dict)

    async def wait(self, name, kind, status="True", *, saying=""):
        """The condition, once the Workload has it.

        Wait for words, since a first message may be of a queue or a flavor that the controller has yet to see.
        """

        async def probe():
            condition = conditions(await self.get(name))[kind]
            assert condition["status"] == status, condition
            assert saying in condition["message"], condition
            return condition

        return await eventually(probe)

    async def wait_for_queue(self):
        """Until the controller has seen both queues as they are now, and found them active."""

        async def probe():
            for path in CLUSTER_QUEUES.at(self.name), LOCAL_QUEUES.path(self.name, self.name):
                queue = await self.client.get(path, dict)
                active = conditions(queue)["Active"]
                assert (active["status"], active["observedGeneration"]) == ("True", queue["metadata"]["generation"])
            return True

        await eventually(probe)

    async def wait_for_event(self, name, reason, saying):
        async def probe():
            events = await self.client.list(EVENTS.path(self.name), dict)
            notes = [each["note"] for each in events if (each["regarding"]["name"], each["reason"]) == (name, reason)]
            assert any(saying in note for note in notes), notes
            return True

        await eventually(probe)

    async def add_condition(self, name, kind):
        condition = {"type": kind, "status": "True", "reason": "Test", "message": ""}
        value = condition | {"lastTransitionTime": "2025-01-01T00:00:00Z"}
        patch = [{"op": "add", "path": "/status/conditions/-", "value": value}]
        path = WORKLOADS.path(self.name, name, "status")
        await self.client.request("PATCH", path, patch, content_type="application/json-patch+json")


async def forbid(team, plural, name, expression):
    """Refuse the status writes to one object after which the expression holds."""
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [f"{plural}/status"]}
    rules = [rule, rule | {"operations": ["CREATE"], "resources": [CONFIG_MAPS.plural]}]  # the second is for a probe
    ours = f"object.metadata.namespace == '{team.name}' && object.metadata.name == '{name}'"
    check = {"expression": f"!({ours} && (oldObject == null || {expression}))", "message": "not on my watch"}
    await team.create(POLICIES, team.name, spec={"matchConstraints": {"resourceRules": rules}, "validations": [check]})
    await team.create(BINDINGS, team.name, spec={"policyName": team.name, "validationActions": ["Deny"]})

    async def is_in_force():
        probe = {"metadata": {"name": name}}
        try:
            await team.client.request("POST", CONFIG_MAPS.path(team.name), probe, query={"dryRun": "All"})
        except Invalid as refusal:
            return check["message"] in str(refusal)
        return False

    await eventually(is_in_force)
