"""The models are real NumPyro models, and the kernels' density is theirs."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs, Predictive

import ibpzoo as ibp
from tests import enumeration
from tests.densities import assert_density, assert_density_at_last_state

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds")


def test_log_joint_is_the_density_of_a_gaussian_ibp(blocks, blocks_fit):
    assert_density_at_last_state(blocks_fit, blocks.X, tolerance=0.02)


def test_log_joint_is_the_density_of_a_noisy_or_tibp(scenes, scenes_fit):
    assert_density_at_last_state(scenes_fit, scenes.X, tolerance=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (ibp.IBP(ibp.NoisyOr(leak=0.1), alpha=0.01, max_features=100), (9, 5)),
        (ibp.IBP(ibp.LinearGaussian(dist.HalfNormal(20.0)), max_features=5), (9, 5)),
        (
            ibp.TransformedIBP(ibp.LinearGaussian(), feature_shape=(2, 3), max_features=5),
            (9, 3, 5, 2),
        ),
        (
            ibp.TransformedIBP(
                ibp.NoisyOr(), ibp.Translations() * ibp.Scalings([2]), 2, max_features=2
            ),
            (9, 6),
        ),
    ],
    ids=["noisy-or, tiny alpha", "table in mixed units", "colour images in a frame", "one pose"],
)
@pytest.mark.usefixtures("unoptimised")
def test_log_joint_is_the_density_with_gaps(model, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * 10.0 ** rng.uniform(-1, 2, shape[-1]) + 30
    X = (rng.random(shape) < 0.4) * 1.0 if model.likelihood.binary else X
    X[:, 0] = X[0, 0]  # under a prior with no floor of its own, this has no proper posterior
    X[rng.random(shape) < 0.2] = np.nan
    fit = ibp.fit(model, X, warmup=0, draws=60, chains=2, seed=0)
    assert all(np.isfinite(a).all() for a in fit.posterior.values())
    assert_density(fit, X, tolerance=0.005)


def test_the_prior_over_z_is_the_stick_breaking_one():
    model = ibp.IBP(ibp.NoisyOr(0.9, 0.1, 0.3), alpha=1.5, max_features=2)
    Z = Predictive(model, num_samples=20_000, parallel=True)(jax.random.key(0), shape=(2, 1))["Z"]
    every = (np.arange(16)[:, None] >> np.arange(4) & 1).reshape(16, 2, 2)
    exact = [enumeration.column_probability(z.sum(0), 2, np.array([1.5]))[0] for z in every]
    seen = np.bincount(enumeration.number(np.asarray(Z)), minlength=16) / len(Z)
    np.testing.assert_allclose(seen, exact, atol=0.01)


@pytest.mark.slow
def test_numpyros_own_sampler_runs_on_a_model():
    model = ibp.TransformedIBP(ibp.NoisyOr(), feature_shape=2, max_features=2)
    mcmc = MCMC(DiscreteHMCGibbs(NUTS(model)), num_warmup=5, num_samples=20, progress_bar=False)
    mcmc.run(jax.random.key(0), np.array([[1, 1, 0], [0, np.nan, 1]]))
    draws = mcmc.get_samples()
    assert draws["R"].shape == draws["Z"].shape == (20, 2, 2)
    assert draws["Z"].std() > 0


def test_simulated_data_follows_from_the_truth_beside_it():
    likelihood = ibp.LinearGaussian(noise=0.1, feature_scale=2.0, offset=False)
    model = ibp.TransformedIBP(likelihood, feature_shape=3, alpha=2.0)
    data = ibp.simulate(model, 200, 8, seed=0)
    assert data["Z"].dims == ("row", "stick")
    assert data["Z"].sum() > 100
    matrices = enumeration.shift_matrices(8, 3)[data["R"]]
    mean = np.einsum("nk,nkdf,kf->nd", data["Z"], matrices, data["features"])
    assert (data["X"] - mean).std() == pytest.approx(0.1, rel=0.06)
    assert data.identical(ibp.simulate(model, 200, 8, seed=0))
    assert not data.equals(ibp.simulate(model, 200, 8, seed=1))


def test_simulating_needs_a_likelihood():
    with pytest.raises(ValueError, match=r"Give it NoisyOr\(\) or LinearGaussian\(\)"):
        ibp.simulate(ibp.IBP(), 5, (3, 3))
