"""New rows under ``Counts``, against a sum over every Z and a grid of amplitudes."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import ibpzoo as ibp
from ibpzoo.engines import engine_for
from ibpzoo.inference.counts import cells, new_rows
from ibpzoo.inference.counts.variables import FeatureScales
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.state import by_class

FEATURES = np.array([[0.5, 0.3, 0.1, 0.1], [0.4, 0.2, 0.3, 0.1], [0.02, 0.08, 0.1, 0.8]])
STICKS = np.array([0.7, 0.4, 0.2])
LOG_MEDIANS, SPREADS = np.array([3.0, 3.5, 2.0]), np.array([0.6, 0.8, 1.0])
SIZE_SPREAD, DISPERSION = 0.7, 0.05
ROWS = np.array([[20, 11, 8, 5], [0, 0, 0, 0], [150, np.nan, 90, 200], [1, 0, 2, 9]])
COPIES = 4096


def by_quadrature(row):
    """A row's log probability, each feature's probability, and each one's expected count."""
    grid = np.linspace(-3, 8, 90)
    seen = ~np.isnan(row)
    sums = np.zeros(7)
    for z in map(np.array, itertools.product([False, True], repeat=3)):
        logs = np.array([*itertools.product(grid, repeat=z.sum())])
        loads = np.zeros((len(logs), 3))
        loads[:, z] = np.exp(logs)
        chance = 1 / (1 + DISPERSION * (loads @ FEATURES[:, seen] + cells.BACKGROUND))
        weights = np.exp(stats.nbinom.logpmf(row[seen], 1 / DISPERSION, chance).sum(1))
        if z.any():
            prior = stats.multivariate_normal(
                LOG_MEDIANS[z], np.diag(SPREADS[z] ** 2) + SIZE_SPREAD**2
            )
            weights *= prior.pdf(logs) * np.diff(grid)[0] ** z.sum()
        weights *= np.where(z, STICKS, 1 - STICKS).prod()
        sums += np.r_[weights.sum(), z * weights.sum(), weights @ loads]
    return np.log(sums[0]), sums[1:4] / sums[0], sums[4:] / sums[0]


def test_new_rows_have_the_exact_probability_codes_and_exposures():
    X = ROWS.repeat(COPIES, 0)
    model = ibp.IBP(ibp.Counts(), max_features=3).resolved(X, (4,))
    problem = engine_for(model).problem(X[:4], model.units(X))
    problem = problem._replace(data=problem.data.whole(np.nan_to_num(X), ~np.isnan(X)))
    scales = FeatureScales(np.arange(3), np.zeros(3), np.ones(3), LOG_MEDIANS, SPREADS)
    params = {"dispersion": DISPERSION, "size_spread": SIZE_SPREAD}
    shared = FEATURES, np.zeros(4), np.log(STICKS), np.zeros(3, int), params, 3, by_class(scales)
    given = problem, PosteriorDraw(*shared), np.uint32([0, 0]), np.arange(len(X), dtype=np.uint32)

    estimates = np.reshape(new_rows.log_probability(*given), (4, COPIES))
    loads = np.reshape(new_rows.sampled_loads(*given), (-1, 3, 4, COPIES))
    log_probability, codes, exposures = map(np.array, zip(*map(by_quadrature, ROWS), strict=True))
    averaged = special.logsumexp(estimates, 1) - np.log(COPIES)
    np.testing.assert_allclose(averaged, log_probability, atol=0.03)
    np.testing.assert_allclose((loads > 0).mean((0, 3)).T, codes, atol=0.015)
    np.testing.assert_allclose(loads.mean((0, 3)).T, exposures, rtol=0.04, atol=0.05)


@pytest.mark.parametrize("dispersion", [1e-6, 1e-3, 0.05, 4.0])
def test_the_log_density_is_accurate_for_any_count(dispersion):
    counts = np.array([0, 1, 2, 7, 100, 1e4, 1e7])[:, None]
    spread = np.sqrt(counts + dispersion * counts**2)
    means = np.c_[counts + 0.5 + spread, (counts + 1) / (1 + 3 * spread / (counts + 1))]
    means = means.astype(np.float32)

    def density(x, mean):
        return cells.fit(x, mean, dispersion) + cells.saturated(x, dispersion)

    expected = stats.nbinom.logpmf(
        counts, 1 / dispersion, 1 / (1 + dispersion * means.astype(float))
    )
    np.testing.assert_allclose(jax.jit(density)(counts, means), expected, atol=2e-3)
