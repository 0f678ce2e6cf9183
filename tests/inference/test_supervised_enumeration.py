"""Long runs of tiny supervised models against enumeration and quadrature."""

import itertools
from types import SimpleNamespace

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats
from scipy.special import ndtr, ndtri_exp

import ibpzoo as ibp
from tests import enumeration as exact
from tests.densities import assert_density

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds")

X = np.array([[1.9, -0.8], [0.4, 2.1], [1.6, -0.3], [-0.5, 0.2], [0.1, 0.9]])
# Rows 3 and 4 share no triplet, so they are redrawn together. Row 0 needs two lines of slots.
TRIPLETS = np.array([[0, 2, 1], [1, 3, 0], [2, 0, 3], [4, 1, 0], [0, 2, 4], [0, 2, 1], [0, 1, 3]])
BASE = np.array([[1], [0], [0], [0], [1]])
EVERY = exact.every_z(5, 2)
SLIP, STRENGTH = 0.1, 0.8
COMMON = {"slip": SLIP, "strength": STRENGTH, "max_features": 2}
PLAIN = pytest.param(False, id="plain", marks=pytest.mark.slow)


def factor(base, weights):
    """(each Z, each line of weights): the poster's likelihood, one triplet at a time."""
    codes = np.concatenate([np.broadcast_to(base, (len(EVERY), *base.shape)), EVERY], -1)
    result = 1.0
    for i, j, other in TRIPLETS:
        near, far = codes[:, i] == codes[:, j], codes[:, i] == codes[:, other]
        a, b = (near & ~far) @ weights.T, (far & ~near) @ weights.T
        share = np.divide(a, a + b, out=np.full(a.shape, 0.5), where=a + b > 0)
        result = result * (SLIP / 2 + (1 - SLIP) * share) ** STRENGTH
    return result


def quantiles(count, power):
    return scipy.stats.qmc.Sobol(count, seed=0).random_base2(power).T


def check(model, data, learned, unsupervised, fit=None, draws=3100):
    """Hold Z and the weights to ``unsupervised`` times the factor. Returns that, and the draws."""
    base = BASE if learned else BASE[:, :0]
    weights = scipy.stats.expon.ppf(quantiles(3, 12)).T if learned else np.ones((1, 2))
    joint = unsupervised[:, None] * factor(base, weights)
    joint /= joint.sum()
    fit = fit or ibp.fit(
        model, data, triplets=TRIPLETS, base_codes=base, warmup=0, draws=draws, chains=64, seed=0
    )
    draws = {name: a.values[:, 100:] for name, a in fit.posterior.items()}
    Z, truth = draws["Z"], joint.sum(1)

    def agreements(z):
        return (z[..., :, None, :] == z[..., None, :, :]).mean(-1)

    exact.assert_mean(Z, np.tensordot(truth, EVERY, 1))
    exact.assert_mean(agreements(Z), np.tensordot(truth, agreements(EVERY), 1))
    seen = np.bincount(exact.number(Z).ravel(), minlength=len(truth)) / Z[..., 0, 0].size
    assert np.abs(seen - truth).sum() / 2 < 0.035
    assert np.abs(unsupervised - truth).sum() / 2 > 0.2, "the triplets must matter"
    if learned:
        exact.assert_mean(draws["bit_weights"], joint.sum(0) @ weights)
    assert_density(fit, data, triplets=TRIPLETS, base_codes=base if learned else None)
    return truth, draws


@pytest.mark.parametrize("learned", [PLAIN, pytest.param(True, id="base, weights, offset and gap")])
def test_the_gaussian_model_matches_enumeration(learned, tile_rows):
    data, offset, evidence = X.copy(), False, exact.gaussian(0.8, 1.2)
    if learned:
        tile_rows(3)
        data[1, 1], offset = np.nan, dist.Normal(0.3, 0.8)
        evidence = exact.gaussian(0.8, 1.2, 0.3, 0.8)
    model = ibp.SupervisedGaussianIBP(
        ibp.LinearGaussian(0.8, 1.2, offset), alpha=1.3, weights=None if learned else 1.0, **COMMON
    )
    check(model, data, learned, exact.posterior(data, 2, np.eye(2)[None], 1.3, evidence).z)


def probit_prior(learned):
    """Draws from the prior, and the integral of any function of them times p(Z), for each Z."""
    # The documented features, but for a rotation, to which the prior is blind.
    features = (X - X.mean(0)) / np.ptp(X, axis=0)
    features /= np.sqrt((features**2).sum(1).mean())
    u = quantiles(8, 18)
    alpha = scipy.stats.gamma(3, scale=0.5).ppf(u[0]) if learned else np.full(u[0].shape, 1.3)
    scale = scipy.stats.lognorm(0.4).ppf(u[1]) if learned else np.full(u[0].shape, 1.5)
    log_sticks = np.cumsum(np.log(u[2:4]), 0) / alpha
    fitted = features @ (scale * scipy.stats.norm.ppf(u[4:]).reshape(2, 2, -1))
    chances = ndtr(fitted + ndtri_exp(log_sticks)[:, None])
    patterns = np.array(list(itertools.product([0, 1], repeat=5)))[:, ::-1]
    first, second = (
        np.stack([np.where(z[:, None], p, 1 - p).prod(0) for z in patterns]) for p in chances
    )
    columns = tuple(EVERY.swapaxes(1, 2).dot(2 ** np.arange(5)).T)

    def integral(values):
        return ((first * values) @ second.T)[columns] / u.shape[1]

    names = {"alpha": alpha, "scale": scale, "log_sticks": log_sticks, "fitted": fitted}
    return SimpleNamespace(integral=integral, features=features, **names)


def probit_model(learned):
    return ibp.SupervisedProbitIBP(
        kernel="linear",
        alpha=dist.Gamma(3.0, 2.0) if learned else 1.3,
        coefficient_scale=dist.LogNormal(0.0, 0.4) if learned else 1.5,
        weights=None if learned else 1.0,
        **COMMON,
    )


@pytest.mark.parametrize("learned", [PLAIN, pytest.param(True, id="base and everything learned")])
def test_the_probit_model_matches_quadrature(learned, tile_rows):
    if learned:
        tile_rows(3)
    check_probit(learned)


@pytest.mark.slow
def test_so_do_its_kernels_for_many_rows(tile_rows, own_programs, monkeypatch):
    tile_rows(3)
    for module in "inference.supervised.codes", "inference.supervised.probit", "engines.supervised":
        monkeypatch.setattr(f"ibpzoo.{module}.MANY", 0)
    check_probit(False, draws=8100)


def check_probit(learned, fit=None, draws=3100):
    prior = probit_prior(learned)
    integral, features = prior.integral, prior.features
    truth, draws = check(probit_model(learned), X, learned, integral(1), fit, draws)

    def mean(values):
        return truth @ (integral(values) / integral(1))

    exact.assert_mean(draws["sticks"], [mean(np.exp(t)) for t in prior.log_sticks])
    exact.assert_mean(draws["alpha"], mean(prior.alpha))
    lengths = np.sqrt((prior.fitted**2).mean(1))
    variances = np.linalg.eigvalsh(features.T @ features / 5)[::-1]
    exact.assert_mean(np.sqrt(draws["coefficients"] ** 2 @ variances), [mean(a) for a in lengths])
    if learned:
        exact.assert_mean(draws["coefficient_scale"], mean(prior.scale))
