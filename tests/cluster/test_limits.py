"""A quick share of the seeds of `python -m tests.cluster --limits`."""

import pytest

from tests.cluster.limits import LimitSimulation


@pytest.mark.parametrize("seed", range(12))
def test_the_promises_hold_under_limits(seed):
    LimitSimulation(seed).run()
