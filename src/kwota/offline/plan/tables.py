"""A plan's findings as text, for the terminal and the report alike."""

from collections.abc import Sequence

from kwota.offline.plan.planner import CapacityPlan
from kwota.offline.plan.targets import PlanTarget
from kwota.offline.plan.trials import Trial
from kwota.offline.results import Waits
from kwota.offline.simulate.tables import Table, percent
from kwota.offline.wording import amount_text, counted, some_of, span, unit_of

_STEPS_SHOWN = 2


def conclusion(plan: CapacityPlan, targets: Sequence[PlanTarget]) -> list[str]:
    """The answer, then what was seen around it."""
    label, wanted = unit_of(plan.resource).label, " and ".join(plan.targets)
    if plan.total is None:
        figures = plan.unlimited or {}
        missed = [each for each in targets if not each.allows(figures[each.text])]
        best = ", and ".join(f"the {each.figure} is {each.figure.spell(figures[each.text])}" for each in missed)
        return [f"No quota of {plan.resource} meets {wanted}.", f"With no limit on it, {best}."]
    change = plan.total - plan.current.total
    against = f"{amount_text(abs(change))} {'more' if change > 0 else 'fewer'} than" if change else "as many as"
    lines = [f"{amount_text(plan.total)} {label} meet {wanted}: {against} the set-up has."]
    if below := plan.fewer_that_miss:
        lines.append(f"Tried {counted(len(below), 'step')} below, down to {amount_text(below[0])}: none meets it.")
    if plan.more_that_miss:
        lines.append(
            f"More is not always enough: it is missed at {some_of([*map(amount_text, plan.more_that_miss)], 8)}."
        )
    elif above := plan.more_that_meet:
        lines.append(f"Tried {counted(len(above), 'total')} above, up to {amount_text(above[-1])}: all meet it.")
    return lines


def plan_tables(plan: CapacityPlan, targets: Sequence[PlanTarget], all_trials: bool = False) -> list[Table]:
    if plan.total is None:
        return [Table("Why", ("With no limit on it",), [(f"{cause}.",) for cause in plan.causes], 1)]
    near = (_STEPS_SHOWN + 0.5) * plan.step
    trials = [trial for trial in plan.trials if all_trials or abs(trial.total - plan.total) < near]
    headings = ("Total", "Verdict", *plan.targets, "Use", "Starved", "Preemptions")
    title = "Trials, judged by all waiting and lost work"
    return [_quota(plan), Table(title, headings, [_trial_row(trial, targets) for trial in trials], 2)]


def _quota(plan: CapacityPlan) -> Table:
    def row(name: str, now: float, planned: float, delay: Waits | None = None) -> tuple[str, ...]:
        change = ("+" if planned > now else "-") + amount_text(abs(planned - now)) if planned != now else ""
        p95, longest = (span(delay.p95), span(delay.longest)) if delay else ("", "")
        return name, amount_text(now), amount_text(planned), change, p95, longest

    (delays,) = (trial.delays or {} for trial in plan.trials if trial.total == plan.total)
    rows = [row(name, plan.current.queues[name], amount, delays[name]) for name, amount in plan.queues.items()]
    rows += [row(f"Cohort {name}", plan.current.cohorts[name], amount) for name, amount in plan.cohorts.items()]
    return Table("Quota", ("Queue", "Now", "Planned", "Change", "95th pct delay", "Longest delay"), rows, 1)


def _trial_row(trial: Trial, targets: Sequence[PlanTarget]) -> tuple[str, ...]:
    if trial.figures is None:
        return amount_text(trial.total), "misses early", *["-"] * (len(targets) + 3)
    figures = (target.figure.spell(trial.figures[target.text]) for target in targets)
    use = "-" if trial.use is None else percent(trial.use)
    verdict = "meets" if trial.meets else "misses"
    return amount_text(trial.total), verdict, *figures, use, f"{trial.starved:,}", f"{trial.preemptions:,}"
