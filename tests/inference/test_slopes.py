"""Long runs of tiny models with covariates, against answers that share no code with the kernels."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers

import ibpzoo as ibp
from tests import enumeration as exact
from tests.densities import assert_density
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:The fit did not")

COMMON = {"alpha": 1.3, "max_features": 2}
COVARIATES = pd.DataFrame({"age": [31.0, 45, 52, 38], "sex": list("fmmf")})
DESIGN = np.array([[31.0, 0], [45, 1], [52, 1], [38, 0]])
REAL = np.array([[1.9, -0.8], [0.4, np.nan], [-0.6, 1.3], [1.6, 0.5]])


def long_run(model, X, covariates, draws=1600):
    fit = ibp.fit(model, X, covariates=covariates, warmup=0, draws=draws, chains=64, seed=0)
    assert_density(fit, X, covariates=covariates)
    return fit, {name: a.values[:, 100:] for name, a in fit.posterior.items()}


@pytest.mark.parametrize("case", cases(["offset, gap", "no offset"], "no offset"))
def test_a_gaussian_model_matches_enumeration(case, tile_rows):
    tile_rows(3)
    has_offset = case != "no offset"
    X = REAL if has_offset else np.nan_to_num(REAL)
    offset = dist.Normal(0.0, 0.8) if has_offset else False
    model = ibp.IBP(ibp.LinearGaussian(0.6, 1.2, offset, heavy_tails=False), **COMMON)
    fit, draws = long_run(model, X, COVARIATES, 1600 if has_offset else 9000)

    design = DESIGN - has_offset * DESIGN.mean(0)
    scales = 2.5 * fit.model.parts[0].column_spreads / [[DESIGN[:, 0].std()], [1]]
    regression = np.kron(design, np.eye(2)) * scales.ravel()
    of_covariates = regression @ regression.T
    of_offset = has_offset * 0.8**2 * np.tile(np.eye(2), (4, 4))

    def evidence(X, features):
        """Each Z's log evidence, and the mean of what the covariates add to each cell."""
        seen = ~np.isnan(X.ravel())
        x = X.ravel()[seen]
        covariance = 1.2**2 * features @ features.swapaxes(1, 2) + of_covariates + of_offset
        covariance = covariance[:, seen][:, :, seen] + 0.6**2 * np.eye(len(x))
        solved = np.linalg.solve(covariance, x[None, :, None])[..., 0]
        return -(solved @ x + np.linalg.slogdet(covariance)[1]) / 2, solved @ of_covariates[seen]

    truth = exact.posterior(X, 2, np.eye(2)[None], 1.3, evidence)
    exact.assert_mean(draws["Z"], np.tensordot(truth.z, exact.every_z(4, 2), 1))
    exact.assert_mean(design @ draws["slopes"] / 2, truth.activation / 2)
    assert np.nanmean(fit._run.draws.acceptance["slopes"]) > 0.99


WEIGHTED = {
    "poisson": (
        ibp.IBP(ibp.Poisson(0.7, dist.Gamma(3.0, 1.5)), **COMMON),
        np.array([[5.0, 0], [1, np.nan], [0, 2], [3, 0]]),
    ),
    "mixed": (
        ibp.IBP(ibp.Mixed({"mark": "ordinal"}, heavy_tails=False), **COMMON),
        pd.DataFrame({"tick": [1, 0, 1, 1], "mark": [1, 3, 2, None]}),
    ),
    "signed amplitudes": (
        ibp.IBP(
            ibp.LinearGaussian(0.9, 1.0, dist.Normal(0.0, 0.8), heavy_tails=False),
            amplitudes="signed",
            **COMMON,
        ),
        REAL,
    ),
    "heavy tails": (
        ibp.IBP(ibp.LinearGaussian(0.8, 1.0, dist.Normal(0.0, 0.8), heavy_tails=True), **COMMON),
        REAL,
    ),
}


@pytest.mark.parametrize("name", cases(WEIGHTED, "signed amplitudes", "heavy tails"))
def test_a_long_run_matches_importance_sampling_of_the_numpyro_model(name):
    model, X = WEIGHTED[name]
    covariates = COVARIATES[["sex"]]
    fit, draws = long_run(model, X, covariates)

    def from_prior(key):
        trace = handlers.trace(handlers.seed(fit.model, key)).get_trace(X, covariates=covariates)
        log_weight = trace["X"]["fn"].log_prob(trace["X"]["value"]).sum()
        return log_weight, trace["slopes"]["value"], trace["Z"]["value"]

    keys = jax.random.split(jax.random.key(0), 600_000)
    log_weights, slopes, Z = jax.device_get(jax.jit(jax.vmap(from_prior))(keys))
    weights = np.exp(np.nan_to_num(log_weights.astype(float), nan=-np.inf) - np.nanmax(log_weights))
    weights /= weights.sum()
    assert 1 / (weights**2).sum() > 2000

    pairs = (slopes, draws["slopes"]), (slopes**2, draws["slopes"] ** 2), (Z, draws["Z"])
    for prior, sampled in pairs:
        expected = np.tensordot(weights, prior, 1)
        means = sampled.mean(1, dtype=float)
        variance = np.tensordot(weights**2, (prior - expected) ** 2, 1) + means.var(0) / len(means)
        np.testing.assert_array_less(np.abs(means.mean(0) - expected), 4.2 * np.sqrt(variance))
