"""The benchmarks' rivals sample the right posterior, or beating them would mean nothing.

They have no truncation, so α is small enough for four columns to hold nearly all the mass.
"""

import numpy as np
import pytest

from tests import enumeration as exact


@pytest.mark.slow
@pytest.mark.parametrize("moves", [False, True], ids=["collapsed Gibbs", "row by row"])
def test_a_baseline_matches_enumeration(moves):
    from benchmarks.collapsed_gibbs import CollapsedGibbs
    from benchmarks.row_by_row import RowByRow

    if moves:
        X = np.array([[1.0, 0], [0, 1]])
        sampler = RowByRow(X[:, None], 0.9, 0.1, 0.4, 0.3, seed=0)
        truth = exact.posterior(X, 4, exact.shift_matrices(2), 0.3, exact.noisy_or(0.9, 0.1, 0.4))
    else:
        X = np.array([[1.5, -0.5], [1.1, 0.4]])
        sampler = CollapsedGibbs(X, 0.6, 1.2, 0.3, seed=0)
        truth = exact.posterior(X, 4, np.eye(2)[None], 0.3, exact.gaussian(0.6, 1.2))
    counts = []
    for _ in range(30_000):
        sampler.sweep()
        usage = sampler.look()[1]
        counts.append([(usage == 0.5).sum(), (usage == 1).sum()])
    users = (np.arange(256)[:, None] >> np.arange(8) & 1).reshape(256, 2, 4).sum(1)
    expected = [truth.z @ (users == m).sum(1) for m in (1, 2)]
    np.testing.assert_allclose(np.mean(counts, 0), expected, atol=0.02)
