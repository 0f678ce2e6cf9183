"""The kernels of events under autoregressive noise, and of a spacing, against enumeration."""

import itertools
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import ibpzoo as ibp
from ibpzoo.inference.occurrences.blocks import Cut
from ibpzoo.models.common.autoregression import Autoregression
from tests import enumeration as exact
from tests.densities import assert_density
from tests.listed import ALPHA, CLIP, clipped
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings(
    "ignore:The truncation binds", "ignore:The model does not fit"
)

NOISE, SCALE, OFFSET, FRAME = 0.6, 0.03, (0.2, 0.5), 2


class Case(NamedTuple):
    """One recording, (samples, channels), and a model of one feature for it."""

    x: np.ndarray
    coefficients: list
    errors: tuple = (1.0,)
    stretch: int = 0
    spacing: int = 0
    amplitudes: str | None = None

    @property
    def X(self):
        return self.x.T if self.x.shape[1] == 1 else self.x[None, None]

    @property
    def model(self):
        likelihood = ibp.LinearGaussian(NOISE, SCALE, dist.Normal(*OFFSET), heavy_tails=False)
        settings = {"spacing": self.spacing, "amplitudes": self.amplitudes, "max_features": 1}
        model = ibp.TransformedIBP(likelihood, CLIP, FRAME, repeats=True, alpha=ALPHA, **settings)
        noise = Autoregression(np.array(self.coefficients), np.array(self.errors), self.stretch)
        return model.replace(autoregression=noise)

    def posterior(self):
        """Each place's chance of an event, the mean of the signal, and that of two hyperparameters.

        Every set of events is listed, and the feature and the offset are integrated out exactly.
        The other variables are summed over Sobol's points of their priors.
        """
        samples, channels = self.x.shape
        stretch = self.stretch or samples
        u = iter(stats.qmc.Sobol(4 + samples + 2 * channels, seed=0).random_base2(13).T)
        odds = -np.log(next(u)) / FRAME * next(u) ** (1 / ALPHA)
        size = 2 - 30 * np.log(next(u))
        spread = 0.05 - 0.1 * np.log(next(u))
        levels = stats.gamma.ppf([[next(u) for _ in range(2)] for _ in range(channels)], 2) / 2
        levels = levels if self.stretch else 1 + 0 * levels
        sizes = stats.truncnorm.ppf([*u], -np.minimum(3, 1 / spread), np.inf, 1, spread)
        sizes = sizes if self.amplitudes else 1 + 0 * sizes
        variances = np.c_[np.tile((SCALE * size[:, None]) ** 2, FRAME), 0 * size + OFFSET[1] ** 2]
        matrices = clipped((samples,), (FRAME,))

        totals = [0, 0, 0, 0, 0]
        for there in map(np.array, itertools.product([0, 1], repeat=samples)):
            if (np.diff(np.flatnonzero(there)) < self.spacing).any():
                continue
            design = np.einsum("t,tn,tsf->nsf", there, sizes, matrices)
            design = np.dstack([design, np.ones(design.shape[:2])])
            log_weights = there.sum() * np.log(odds) - samples * np.log1p(odds)
            made = np.zeros((len(odds), samples, channels))
            for c, coefficients in enumerate(self.coefficients):
                order = len(coefficients)
                whiten = np.eye(samples) - sum(
                    value * np.eye(samples, k=-lag) for lag, value in enumerate(coefficients, 1)
                )
                counted = [
                    t
                    for t in range(order, samples)
                    if np.isfinite(self.x[t - order : t + 1, c]).all()
                ]
                deviation = NOISE * self.errors[c] / stats.gmean(self.errors)
                roots = np.sqrt(levels[c, np.array(counted) // stretch].T) / deviation
                y = roots * (whiten[counted] @ np.nan_to_num(self.x[:, c] - OFFSET[0]))
                A = roots[..., None] * (whiten[counted] @ design)
                precision = A.mT @ A + np.eye(FRAME + 1) / variances[:, None]
                pull = A.mT @ y[..., None]
                mean = np.linalg.solve(precision, pull)
                log_weights += (
                    np.log(roots).sum(1) - (y**2).sum(1) / 2 + (pull * mean).sum((1, 2)) / 2
                )
                log_weights -= (np.linalg.slogdet(precision)[1] + np.log(variances).sum(1)) / 2
                made[..., c] = OFFSET[0] + (design @ mean)[..., 0]
            weights = np.exp(log_weights)
            sums = weights.sum() * there, np.tensordot(weights, made, 1), weights @ np.log(size)
            totals = [
                a + b for a, b in zip(totals, (*sums, weights @ spread, weights.sum()), strict=True)
            ]
        return [total / totals[-1] for total in totals[:-1]]


def column(*values):
    return np.array(values, float)[:, None]


CASES = {
    "overlaps and a gap": Case(
        column(0.2, 0.5, 1.9, 2.9, 1.7, 0.4, np.nan, 0.6, 0.1, 1.7), [[0.9, -0.4]]
    ),
    "a spacing, bursts and two channels": Case(
        0.45
        * np.c_[
            [0.1, 0.4, 1.9, -0.6, 0.3, 2.0, -0.5, 0.0, 0.2, 1.6, 1.8, -1.0, 0.4, 0.1],
            [0.5, 0.2, -0.9, 1.3, 0.2, np.nan, 1.5, 0.9, -0.4, -1.1, 0.7, 1.9, 0.0, 0.6],
        ],
        [[0.7], [-0.3]],
        errors=(1.0, 1.6),
        stretch=7,
        spacing=3,
    ),
    "amplitudes": Case(column(0.1, 0.3, 1.9, -0.4, 1.1, 0.2), [[0.5]], amplitudes="positive"),
}


@pytest.mark.parametrize("name", cases(CASES, "overlaps and a gap", "amplitudes"))
def test_events_under_correlated_noise_match_enumeration(name):
    case = CASES[name]
    count = 20_100 if case.amplitudes else 8100  # it has two modes, a sample apart
    fit = ibp.fit(case.model, case.X, warmup=0, draws=count, chains=32, seed=0)
    problem = fit._run.problem(case.X)
    assert any(Cut.of(problem.placement).split) == bool(case.spacing)
    draws = {name: a.values[:, 100:] for name, a in fit.posterior.items()}
    there = draws["occurs"][:, :, 0, 0]
    loads = there * draws["W"][:, :, 0, 0] if case.amplitudes else there
    features = draws["features"].reshape(*there.shape[:2], FRAME, -1)
    made = np.einsum("cdt,tsf,cdfx->cdsx", loads, clipped((len(case.x),), (FRAME,)), features)

    chances, signal, log_size, spread = case.posterior()
    assert 0.2 < chances.max() < 0.95
    exact.assert_mean(there, chances)
    exact.assert_mean(made + draws["offset"].reshape(*there.shape[:2], 1, -1), signal)
    exact.assert_mean(np.log(draws["feature_size"][..., 0]) / 4, log_size / 4)
    if case.amplitudes:
        exact.assert_mean(draws["amplitude_spread"][..., 0], spread)
    assert_density(fit, case.X)


def test_simulated_noise_has_the_autoregressions_correlation():
    model = CASES["amplitudes"].model.replace(likelihood=ibp.LinearGaussian(1.0, 1e-6, False))
    x = ibp.simulate(model, 2, 4000, seed=0)["X"].values
    assert x.std() == pytest.approx(1 / np.sqrt(1 - 0.5**2), rel=0.04)
    assert np.corrcoef(x[0, 1:], x[0, :-1])[0, 1] == pytest.approx(0.5, abs=0.04)
