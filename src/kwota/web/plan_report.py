"""A plan's report: the answer, and the curves of delay and use against capacity."""

from html import escape

from kwota.offline.plan.planner import CapacityPlan
from kwota.offline.plan.tables import conclusion, plan_tables
from kwota.offline.plan.targets import PlanTarget
from kwota.offline.plan.trials import Bench
from kwota.offline.simulate.provenance import provenance
from kwota.offline.wording import counted, unit_of
from kwota.web.page import render_notes
from kwota.web.report import render_tables, report_page

_CURVES = """<section><h2>Delay and use against capacity</h2>
<p class="hint">Each point is a trial, and a red one misses. A triangle is off the scale, or endless.</p>
<div class="grid" id="curves"></div></section>"""


def render_plan(plan: CapacityPlan, bench: Bench) -> str:
    played = [(trial, trial.figures) for trial in plan.trials if trial.figures]
    curves = [_curve(target, [figures[target.text] for _, figures in played]) for target in bench.targets]
    data = {
        "label": unit_of(plan.resource).label,
        "answer": plan.total,
        "current": plan.current.total,
        "totals": [trial.total for trial, _ in played],
        "use": [trial.use for trial, _ in played],
        "curves": curves,
    }
    answer = "".join(f"<p>{escape(line)}</p>" for line in conclusion(plan, bench.targets))
    body = f'<section class="answer">{answer}</section>{render_notes(plan.notes)}{_CURVES if played else ""}'
    body += render_tables(plan_tables(plan, bench.targets, all_trials=True))
    body += render_tables(provenance(bench.study), "about")
    return report_page("Kwota plan", counted(bench.study.job_count, "job"), body, ["plan"] if played else [], data)


def _curve(target: PlanTarget, values: list[float]) -> dict[str, object]:
    return {
        "target": target.text,
        "figure": str(target.figure),
        "isTime": target.figure.measure == "delay",
        "most": target.most,
        "values": values,
        "texts": [f"{target.figure} {target.figure.spell(value)}" for value in values],
        "meets": list(map(target.allows, values)),
    }
