"""A quick share of the seeds of `python -m tests.cluster --dependencies`."""

import pytest

from tests.cluster.dependencies import DependencySimulation


@pytest.mark.parametrize("seed", range(12))
def test_no_job_starts_early_or_waits_for_what_has_ended(seed):
    DependencySimulation(seed).run()
