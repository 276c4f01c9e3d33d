"""A quick share of the seeds of `python -m tests.cluster --windows` and `--policies`."""

import pytest

from tests.cluster.policies import PolicySimulation
from tests.cluster.windows import WindowSimulation

ONCE_FAILED = [15, 99, 191, 746, 775, 793]


@pytest.mark.parametrize("seed", [*range(12), 257])
def test_no_job_starts_into_a_window_or_is_evicted_by_one_needlessly(seed):
    WindowSimulation(seed).run()


@pytest.mark.parametrize("seed", [*range(12), *ONCE_FAILED])
def test_all_four_rules_hold_together(seed):
    PolicySimulation(seed).run()
