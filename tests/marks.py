import pytest


def cases(names, *slow):
    """Parameters for a test, of which these are left to ``make test-all``."""
    assert set(slow) <= set(names)
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]
