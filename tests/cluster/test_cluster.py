"""A quick share of the seeds. `python -m tests.cluster --seeds 20000` runs them all, and `--tell SEED` explains one."""

import pytest

from tests.cluster.simulation import Simulation

ONCE_FAILED = []


@pytest.mark.parametrize("seed", sorted({*range(100), *ONCE_FAILED}))
def test_the_promises_hold_whatever_happens(seed):
    Simulation(seed).run()
