"""What a job is charged."""

import pytest

from kwota.api.cluster import LimitRange, RuntimeClass
from kwota.api.config import ResourcesConfig, Transformation
from tests.support import objects
from tests.support.sim import Sim


def asking(kind="requests", **resources):
    return {"name": "c", "resources": {kind: resources}}


def charged(sim, pod):
    sim.queue("q", cpu=99, memory="9Gi", credits=99)
    sim.apply(objects.workload("job", "q", sim.now, [{"count": 2, "template": {"spec": pod}}]))
    admission = sim["job"].status.admission
    return admission.pod_set_assignments[0].resource_usage if admission else sim.reason("job")


SIDECAR = {**asking(cpu=1), "restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("pod", "cpu"),
    [
        ({"containers": [asking(cpu="250m"), asking(cpu=1)]}, "2500m"),
        ({"containers": [asking("limits", cpu=3)]}, "6"),
        ({"containers": [asking(cpu=2)], "initContainers": [SIDECAR, asking(cpu=5)]}, "12"),
        ({"containers": [asking(cpu=2)], "initContainers": [asking(cpu=5), SIDECAR]}, "10"),
        ({"containers": [asking(cpu=1)], "resources": {"requests": {"cpu": 4}}}, "8"),
        ({"containers": [{"name": "c"}], "resources": {"limits": {"cpu": 3}}}, "6"),
        ({"containers": [asking(cpu=1)], "runtimeClassName": "sandbox"}, "3"),
        ({"containers": [asking(cpu=1)], "runtimeClassName": "unknown"}, "2"),
    ],
)
def test_a_job_is_charged_what_its_pods_will_request(sim, pod, cpu):
    sim.apply(objects.build(RuntimeClass, "sandbox", overhead={"podFixed": {"cpu": "500m"}}))
    assert charged(sim, pod) == {"cpu": cpu}


@pytest.mark.parametrize(
    ("container", "result"),
    [
        ({"name": "c"}, {"cpu": "400m"}),
        (asking("limits", cpu=3), {"cpu": "6"}),
        (
            asking(cpu=5),
            "resources didn't satisfy LimitRange constraints: "
            "pod set main: container c is above the LimitRange's maximum of 4 cpu",
        ),
    ],
)
def test_limit_ranges(sim, container, result):
    item = {"type": "Container", "defaultRequest": {"cpu": "200m"}, "max": {"cpu": 4}}
    sim.apply(objects.build(LimitRange, "rules", "default", spec={"limits": [item]}))
    assert charged(sim, {"containers": [container]}) == result


def test_a_request_above_the_default_limit_waits_unless_the_container_has_its_own(sim):
    item = {"type": "Container", "default": {"cpu": 1}}
    sim.apply(objects.build(LimitRange, "rules", "default", spec={"limits": [item]}))
    assert "more cpu than the LimitRange's default limit" in charged(sim, {"containers": [asking(cpu=2)]})
    roomy = {"name": "c", "resources": {"requests": {"cpu": 2}, "limits": {"cpu": 3}}}
    assert sim.submit("roomy", "q", pod={"containers": [roomy]}) == ["admit roomy"]
    assert sim.delete("LimitRange", "default/rules") == ["admit job"]


def test_exclusions_and_transformations():
    rule = Transformation(input="slice", strategy="Replace", multiply_by="cpu", outputs={"credits": "1.5"})
    sim = Sim(resources=ResourcesConfig(exclude_resource_prefixes=("net/",), transformations=(rule,)))
    assert charged(sim, {"containers": [asking(cpu=2, slice=3, **{"net/port": 1})]}) == {"cpu": "4", "credits": "18"}


@pytest.mark.parametrize(("strategy", "admitted"), [("BlockUndeclared", False), ("IgnoreUndeclared", True)])
def test_a_resource_that_the_queue_does_not_cover(strategy, admitted):
    result = charged(
        Sim(resources=ResourcesConfig(quota_check_strategy=strategy)), {"containers": [asking(cpu=1, fpga=1)]}
    )
    assert result == {"cpu": "2"} if admitted else "resource fpga unavailable in ClusterQueue" in result


@pytest.mark.parametrize(
    ("pod", "words"),
    [
        ({"containers": "none"}, "spec.containers"),
        ({"containers": [asking(cpu="lots")]}, "'lots' is not a quantity"),
        ({"containers": [asking(cpu=-1)]}, "negative"),
        ({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}, "a pod requests more cpu than its limit"),
    ],
)
def test_a_bad_template_gets_a_reason_and_stops_nothing_else(sim, pod, words):
    assert words in charged(sim, pod)
    assert sim.submit("good", "q", cpu=1) == ["admit good"]
