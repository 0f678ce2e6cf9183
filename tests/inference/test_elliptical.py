import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_ndtr, ndtri_exp

from ibpzoo.inference.numerics.elliptical import elliptical_step
from ibpzoo.inference.numerics.gaussian_tails import log_cdf, quantile
from ibpzoo.inference.numerics.randomness import key_for

pytestmark = pytest.mark.usefixtures("full_precision")

DESIGN = np.array([[1.0, 0.5, 0.0], [0.3, -1.0, 0.8], [0.0, 0.7, 0.6], [1.2, 0.1, -0.4]], "f4")
Y, SCALE = np.array([1.5, -0.7, 0.4, 2.0], "f4"), 1.3


def after(steps, log_ratio, arc=2 * np.pi):
    """4,000 independent chains from 0."""

    def step(values, key):
        return elliptical_step(key, values, SCALE, lambda g: g @ DESIGN.T, log_ratio, arc)

    keys = key_for(np.zeros(2, np.uint32), 0, np.arange(steps))
    values, images = jax.lax.scan(step, jnp.zeros((4000, 3)), keys)
    np.testing.assert_allclose(images[-1], values @ DESIGN.T, atol=1e-5)
    return np.asarray(values, float)


def gaussian(here, change):
    return (change * (Y - here - change / 2)).sum(1)


@pytest.mark.parametrize("arc", [2 * np.pi, 1.0])
def test_it_matches_a_closed_form_posterior(arc):
    covariance = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(3) / SCALE**2)
    draws = after(300, gaussian, arc)
    standard = (draws - covariance @ DESIGN.T @ Y) @ np.linalg.cholesky(np.linalg.inv(covariance))
    np.testing.assert_allclose(standard.mean(0), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(standard.T), np.eye(3), atol=0.08)


@pytest.mark.slow
def test_it_ends_and_moves_in_float32_when_the_log_likelihood_is_near_minus_1e8():
    # Each output is the mean of 5e7 observations with unit noise, so the posterior is a speck.
    count, target = 5e7, DESIGN @ np.array([0.3, -0.2, 0.1], "f4")

    def log_likelihood(fitted):
        return -count / 2 * (1 + (fitted - target) ** 2).sum(1)

    def analytic(here, change):
        return count * (change * (target - here - change / 2)).sum(1)

    fitted = after(600, analytic) @ DESIGN.T
    assert log_likelihood(fitted).mean() == pytest.approx(-1e8, rel=1e-6)
    assert count * ((fitted - target) ** 2).sum(1).mean() == pytest.approx(3, rel=0.1)
    # A caller who subtracts absolute values gets them in steps of 8 nats, but still an answer.
    crude = after(600, lambda here, change: log_likelihood(here + change) - log_likelihood(here))
    np.testing.assert_allclose(crude @ DESIGN.T, np.tile(target, (4000, 1)), atol=0.005)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_it_stays_put_when_no_point_is_allowed(value):
    assert not after(2, lambda here, change: jnp.full(len(here), value)).any()


def test_the_normal_tails_match_scipy():
    x = np.r_[-np.geomspace(1e-3, 1e3, 500), np.linspace(0, 10.5, 200)].astype("f4")
    np.testing.assert_allclose(log_cdf(x), log_ndtr(x.astype(float)), rtol=1e-4)
    t = -np.geomspace(1e-25, 1e6, 1000).astype("f4")
    np.testing.assert_allclose(quantile(t), ndtri_exp(t.astype(float)), rtol=1e-5, atol=1e-6)
    assert jax.grad(log_cdf)(0.0) == pytest.approx(np.sqrt(2 / np.pi))
    for function, points in (log_cdf, x), (quantile, t):
        assert np.isfinite(jax.vmap(jax.grad(function))(points)).all()
