"""`kwota take-over` and `kwota hand-back --restore`: report, and go on if told to."""

import asyncio
import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from kwota.api.config import Configuration
from kwota.api.names import plain
from kwota.api.unstructured import Doc, dig
from kwota.cli.kueuectl.inspection import Inspection
from kwota.cli.kueuectl.session import Session
from kwota.errors import KwotaError
from kwota.kube.errors import ApiError
from kwota.manifests import refuse
from kwota.offline.wording import counted
from kwota.state_reader import StateReader
from kwota.switch import helm
from kwota.switch.deployments import is_ready
from kwota.switch.findings import Findings
from kwota.switch.first_step import first_step
from kwota.switch.fleet import hand_back_warnings, note_fleet, survey_workers
from kwota.switch.installation import manifests
from kwota.switch.objects import copies_of
from kwota.switch.plan import kueue_to_restore, kueue_to_take_over, plan_hand_back, plan_take_over, settings_for
from kwota.switch.steps import Switch
from kwota.switch.survey import find_queue_settings, find_sides, find_surroundings

_MOST_LINES = 40
_WAY_BACK = "`kwota hand-back --restore` is the way back."
_HALF_WAY = (
    "the switch has stopped half-way, so jobs may be refused and none admitted. "
    "Repeat the command with --yes, or run `kwota hand-back --restore --yes`"
)


@dataclass(frozen=True)
class Consent:
    """The flags that say how far to go."""

    go_on: bool
    force: bool
    seconds: float


async def take_over(
    session: Session, consent: Consent, image: str, config: tuple[str, Doc] | None, probe_namespace: str
) -> None:
    client = session.client
    sides = await find_sides(client)
    if (kueue := kueue_to_take_over(sides)) is None:
        running = dig(sides.kwota, "spec", "template", "spec", "containers", 0, "image")
        if consent.go_on and (image != running or config):
            _say("Kwota has taken over already, so --image and --config change nothing. To upgrade: docs/install.md.")
        else:
            _say("Kwota has taken over already." + (f" {_WAY_BACK}" if sides.kueue else ""))
        return
    settings = settings_for(kueue, sides.way_back, image, config)
    if settings.refusals:
        _print("Found", settings.found)
        refuse([*settings.refusals, "Kwota cannot start with this Configuration: give another with --config"])
    surroundings = await find_surroundings(client, kueue, sides.way_back)
    stored = await copies_of(client, manifests(settings.release))
    plan = plan_take_over(sides, kueue, surroundings, settings, stored, probe_namespace, datetime.now(UTC))
    # Half-way, nobody may be there to convert queues and Workloads. They were looked at before it began.
    if not sides.way_back or is_ready(kueue.deployment):
        await _look_at_the_queues(session, settings.release.config, plan.findings)
    if _report(plan.findings, consent):
        switch = Switch(client, consent.seconds, _say)
        await switch.rehearse(plan)
        if not sides.way_back and not consent.force:
            await switch.try_probe(plan.way_back)
        with _until_interrupted():
            await switch.take_over(plan)
        _say(f"Kwota has taken over. {_WAY_BACK}")
    elif sides.way_back:
        raise KwotaError(_HALF_WAY)


async def hand_back(session: Session, consent: Consent) -> None:
    client = session.client
    sides = await find_sides(client)
    if (found := kueue_to_restore(sides)) is None:
        _say("Kueue is in place already.")
        return
    kueue, way_back = found
    release, queues = await helm.release_of(client, sides.kwota), await find_queue_settings(client)
    findings = plan_hand_back(sides, kueue, way_back, release, queues)
    findings.warnings += await hand_back_warnings(client)
    if _report(findings, consent):
        with _until_interrupted():
            await Switch(client, consent.seconds, _say).hand_back(way_back)
        _say("Kueue is back in place.")
    elif not way_back.taken_over:
        raise KwotaError(_HALF_WAY)


@contextlib.contextmanager
def _until_interrupted() -> Iterator[None]:
    _say("If this is interrupted, run it again.")
    try:
        yield
    except asyncio.CancelledError:  # Ctrl-C
        print(f"kwota: {_HALF_WAY}", file=sys.stderr)
        raise


async def _look_at_the_queues(session: Session, config: Configuration, findings: Findings) -> None:
    inspection = Inspection(config, configured=True)
    await inspection.cluster(session, "")
    findings.problems += inspection.problems
    findings.warnings += inspection.warnings
    try:
        state = await StateReader(session.client, (), config).look()
    except ApiError as error:
        findings.problems.append(f"Kwota's first step cannot be worked out: {error}")
    else:
        findings.problems += state.notes
        findings.note_first_step(first_step(state))
        note_fleet(findings, state, await survey_workers(session.client, config.namespace))


def _report(findings: Findings, consent: Consent) -> bool:
    """Whether to go on."""
    _print("Found", findings.found)
    _print("Changes", findings.changes)
    _print("Kwota's first step", findings.first_step)
    _print("Warnings", findings.warnings)
    _print("Problems", findings.problems)
    if findings.problems and not consent.force:
        raise KwotaError(f"nothing was changed. Mend {counted(len(findings.problems), 'problem')}, or add --force")
    if not consent.go_on:
        _say("Nothing was changed. Add --yes to go on.")
    return consent.go_on


def _print(heading: str, lines: list[str]) -> None:
    if lines:
        hidden = len(lines) - _MOST_LINES
        shown = [*lines[:_MOST_LINES], *([f"and {hidden:,} more"] if hidden > 0 else [])]
        print(heading, *(f"  {plain(line)}" for line in shown), "", sep="\n")


def _say(line: str) -> None:
    print(plain(line), flush=True)
