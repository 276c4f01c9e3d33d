"""Keeps the long property tests short in `make quick`."""

import pytest


def a_quarter_quick(seeds):
    """Every fourth seed runs with the quick tests, and the others only with all tests."""
    return [pytest.param(seed, marks=[pytest.mark.slow] if index % 4 else []) for index, seed in enumerate(seeds)]
