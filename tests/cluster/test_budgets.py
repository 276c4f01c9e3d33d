"""A quick share of the seeds of `python -m tests.cluster --budgets`."""

import pytest

from tests.cluster.budgets import BudgetSimulation


@pytest.mark.parametrize("seed", range(12))
def test_spending_is_neither_lost_nor_counted_twice(seed):
    BudgetSimulation(seed).run()
