import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpyro.infer import Predictive

import ibpzoo as ibp
from ibpzoo.inference.supervised.blocks import blocks_of
from ibpzoo.models.supervision.labels import supervision_of
from tests.densities import assert_density


@pytest.mark.parametrize("name", ["probit_fit", "gaussian_fit", "extended_fit"])
def test_log_joint_is_the_numpyro_models_density(name, classes, request):
    fit = request.getfixturevalue(name)
    given = {
        "triplets": fit.triplets,
        "base_codes": classes.base if name == "extended_fit" else None,
    }
    assert_density(fit, classes.X, tolerance=0.05, **given)


@pytest.mark.slow
def test_the_prior_can_be_drawn_from():
    X = np.random.default_rng(0).normal(size=(7, 3))
    model = ibp.SupervisedProbitIBP(alpha=0.01, weights=None, max_features=100)
    sites = Predictive(model, num_samples=5)(jax.random.key(0), X, base_codes=np.eye(7, 2))
    shapes = {"Z": (7, 100), "coefficients": (100, 7), "bit_weights": (102,), "sticks": (100,)}
    assert {name: sites[name].shape[1:] for name in shapes} == shapes
    assert not sites["Z"][..., 50:].any()
    for model in ibp.SupervisedGaussianIBP(), ibp.SupervisedProbitIBP():
        data = ibp.simulate(model, 7, 3, seed=0)
        assert (data["X"].shape, data["Z"].shape) == ((7, 3), (7, 16))


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (ibp.SupervisedProbitIBP, {"kernel": "poly"}, "kernel must be 'rbf' or 'linear'"),
        (ibp.SupervisedProbitIBP, {"slip": 0}, "slip must be strictly between 0 and 1"),
        (ibp.SupervisedProbitIBP, {"strength": dist.Gamma(1.0)}, "strength must be a number,"),
        (ibp.SupervisedGaussianIBP, {"likelihood": ibp.NoisyOr()}, "must be a LinearGaussian"),
        (ibp.SupervisedGaussianIBP, {"decoder": "probit"}, "'likeliest' or 'least-squares'"),
        (ibp.SupervisedGaussianIBP, {"weights": dist.Normal()}, "weights must be above 0"),
    ],
)
def test_a_wrong_argument_is_named(kind, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kind(**arguments)


def assert_blocks_hold_each_rows_triplets(supervision):
    triplets, n = supervision.triplets, len(supervision.sets)
    blocks, found = blocks_of(triplets, supervision.sets, n), {}
    for rows, table in zip(blocks.rows[: blocks.filled], blocks.triplets, strict=False):
        assert (np.isin(triplets, rows).sum(1) <= 1).all()
        for row, line in zip(rows, table.T, strict=True):
            found.setdefault(row, []).extend(t for t in line.tolist() if any(t))
    for row in range(n):
        assert sorted(found[row]) == sorted(triplets[(triplets == row).any(1)].tolist())
    return blocks


@given(
    st.lists(st.sampled_from([None, 0, 0, 0, 1, 2, 3]), min_size=3, max_size=40), st.integers(0, 9)
)
def test_triplets_follow_the_labels(labels, seed):
    y = np.array(labels, float)
    paired = np.array([np.sum(y == label) > 1 for label in y])
    assume(paired.any() and len(set(labels) - {None}) > 1)
    supervision = supervision_of(len(y), labels, None, None, 5, seed)
    i, j, other = supervision.triplets.T
    assert ((y[i] == y[j]) & (i != j) & (y[i] != y[other]) & ~np.isnan(y[other])).all()
    np.testing.assert_array_equal(np.bincount(i, minlength=len(y)), 5 * paired)
    assert_blocks_hold_each_rows_triplets(supervision)


def test_the_work_grows_as_the_rows_do_even_with_a_row_in_every_triplet():
    rng = np.random.default_rng(0)
    for n in 1000, 10_000:
        supervision = supervision_of(n, rng.integers(10, size=n), None, None, 10, 0)
        assert (len(supervision.triplets), supervision.sets.max()) == (10 * n, 2)
        assert blocks_of(supervision.triplets, supervision.sets, n).triplets[:, 0].size < 60 * n
    few = np.where(np.arange(n) < 100, np.arange(n) % 2, np.nan)
    assert (
        blocks_of(*supervision_of(n, few, None, None, 100, 0)[:2], n).triplets[:, 0].size < 10 * n
    )
    star = np.c_[np.zeros(998), np.arange(1, 999), np.arange(2, 1000)]
    blocks = assert_blocks_hold_each_rows_triplets(supervision_of(1000, None, star, None, 10, 0))
    assert blocks.triplets[:, 0].size < 10 * len(star)
