"""The worked examples of the pages on limits, time limits and budgets, played from their files."""

import re

from kwota.api.admission import decode
from kwota.manifests import load_manifests
from tests.explain.test_causes import explain, limit
from tests.support.budgets import DAY, HOUR, Budgeted
from tests.support.sim import Sim
from tests.support.transcripts import ROOT

GPU = "nvidia.com/gpu"


def research(policy):
    sim = Sim(prompt=True)
    manifests = load_manifests([ROOT / "examples/flavors.yaml", ROOT / "examples" / policy])
    sim.apply(*(decode(each.body) for each in manifests))
    return sim


def quoted(page):
    return re.findall(r'"([^"]+)"', (ROOT / "docs" / page).read_text())


def test_limits():
    sim = research("limits.yaml")
    for name, user, gpus in (("a", "ann", 8), ("b", "ann", 2), ("c", "bob", 4), ("d", "bob", 9)):
        sim.submit(name, "research", user=user, **{GPU: gpus})
    assert [explain(sim, name).cause.code for name in "abcd"] == ["Running", "AtLimit", "Running", "ExceedsLimit"]
    assert explain(sim, "b").cause.summary.removesuffix(".") in quoted("limits.md")
    assert "admit b" in sim.finish("a")


def test_run_time():
    sim = research("run-time.yaml")
    for name, spec in (("a", None), ("b", limit(48 * HOUR)), ("c", limit(96 * HOUR))):
        sim.submit(name, "research", spec=spec, **{GPU: 1})
    assert [sim[name].spec.maximum_execution_time_seconds for name in "ab"] == [4 * HOUR, 48 * HOUR]
    assert sim.reason("c").removeprefix("its time limit of ") in quoted("run-time.md")


def test_budgets():
    sim = research("budgets.yaml")
    sim.submit("a", "research", user="ann", **{GPU: 7})
    sim.advance(29 * HOUR)
    sim.driver.store_spending()
    sim.submit("b", "research", user="ann", **{GPU: 1})
    assert explain(sim, "b").cause.summary.removesuffix(".") in quoted("budgets.md")


def test_a_strict_budget():
    sim = Budgeted(hours=10, strict=True)
    for name, gpus, hours in (("a", 2, 3), ("b", 1, 5), ("c", 1, None), ("d", 1, 21)):
        sim.run(name, gpu=gpus, hours=hours)
    codes = [explain(sim, name).cause.code for name in "abcd"]
    assert codes == ["Running", "BudgetTooLow", "BudgetNeedsTimeLimit", "ExceedsBudget"]
    assert (explain(sim, "b").estimate.start - sim.now).total_seconds() == DAY - 4 * HOUR
