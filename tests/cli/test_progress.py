"""How `kwota wait` and `kwota logs` tell a job's state from its Job and Workload."""

from msgspec.structs import replace

from kwota.api.workload import DEACTIVATION_TARGET
from kwota.cli.everyday.progress import JobState, progress_of
from kwota.engine.workload.draft import Draft
from tests.support.sim import Sim

SUSPENDED = {"metadata": {"name": "merge"}, "spec": {"suspend": True}}


def test_a_deactivated_job_has_stopped_only_once_its_cause_is_stored():
    sim = Sim()
    draft = Draft(sim.make("merge", "q", cpu=1), sim.now)
    draft.set(DEACTIVATION_TARGET, True, "DependencyFailed", "its dependency train, which failed")
    halfway = replace(draft.result(), spec=replace(draft.workload.spec, active=False))
    assert progress_of(SUSPENDED, halfway).state is JobState.WAITING
    sim.apply(halfway)
    assert progress_of(SUSPENDED, sim["merge"]) == (
        JobState.STOPPED,
        "The workload is deactivated due to its dependency train, which failed",
    )
