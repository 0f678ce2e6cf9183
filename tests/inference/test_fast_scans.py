"""The scans of large data with gaps or of 0/1, against plain loops in NumPy."""

import jax
import numpy as np
import pytest
import scipy.sparse

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.engines import engine_for
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.states import empty_state
from ibpzoo.inference.kernels.dense_noisy_or import scan_covers
from ibpzoo.inference.kernels.gaps import scan_gaps
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.kernels.known_cells import scan_known
from ibpzoo.inference.kernels.sparse_noisy_or import scan_ones
from ibpzoo.inference.numerics.randomness import key_for
from ibpzoo.inference.numerics.selection import in_batches

pytestmark = pytest.mark.usefixtures("full_precision")

N, D, K = 3000, 50, 36
"""More cells than the plain scan takes, in several tiles, and more features than a word has."""


def greedy(scan, model, X, rng, features, **params):
    """The state before and after one scan of most features, in a random order, and that order."""
    model = model.resolved(X, (D,))
    problem = engine_for(model).problem(X, model.units(X))
    assert engine_for(model).sweep(problem).scan is scan
    state = empty_state(problem, K)
    state = state._replace(
        z=problem.data.pad(rng.random((K, N)) < 0.03),
        features=np.float32(features),
        log_sticks=np.float32(np.log(rng.uniform(0.02, 0.3, K))),
        params=state.params | params,
    )
    order, key = rng.permutation(K), key_for(np.zeros(2, "u4"), 0, 0)
    run = jax.jit(lambda *given: scan(key, *given[:2], Plan(given[2], K - 3, greedy=True))[0])
    return problem, state, jax.device_get(run(problem, state, order)), order[:-3]


def flip_in_turn(values, k, log_odds, fit):
    """Give row k of ``values`` its mode in every column. ``fit`` is each column's density."""
    values[k] = 0
    without = fit()
    values[k] = 1
    values[k] = fit() - without + log_odds > 0


@pytest.mark.parametrize(("scan", "share"), [(scan_ones, 0.1), (scan_covers, 0.3)])
def test_a_noisy_or_scan_makes_the_choices_of_a_plain_loop(scan, share):
    rng = np.random.default_rng(0)
    features = rng.random((K, D)) < 0.08
    X = 1.0 * (
        rng.random((N, D)) > 0.98 * 0.3 ** (1.0 * (rng.random((N, K)) < share / 2) @ features)
    )
    X[rng.random(X.shape) < 0.1] = np.nan
    params = {"efficacy": np.float32(0.7), "leak": np.float32(0.02), "density": np.float32(0.1)}
    features ^= rng.random((K, D)) < 0.02
    problem, old, new, order = greedy(scan, ibp.IBP(), X, rng, features, **params)
    z, y, sticks = 1.0 * np.asarray(old.z)[:, :N], 1.0 * features, np.exp(old.log_sticks)

    def cells():
        off = 0.98 * 0.3 ** (z.T @ y)
        return np.nan_to_num(np.log(X + off * (1 - 2 * X)))

    turns = [(k, rows) for k in order for rows in (True, False)]
    for k, rows in turns if scan is scan_ones else sorted(turns, key=lambda turn: not turn[1]):
        if rows:
            flip_in_turn(z, k, np.log(sticks[k] / (1 - sticks[k])), lambda: cells().sum(1))
        else:
            flip_in_turn(y, k, np.log(0.1 / 0.9), lambda: cells().sum(0))
    assert (z != old.z[:, :N]).sum(0).max() > 5
    assert (y != features).sum(0).max() > 1
    np.testing.assert_array_equal(new.z[:, :N], z)
    np.testing.assert_array_equal(new.features, y)
    fit = problem.likelihood.log_likelihood(params, new.statistics)
    assert fit == pytest.approx(cells().sum(), rel=1e-5)


def test_a_scan_with_gaps_sums_them_out_of_z_and_all_but_reaches_the_best_features():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(K, D))
    X = (rng.random((N, K)) < 0.1) @ features + rng.normal(size=(N, D))
    X[rng.random(X.shape) < 0.3] = np.nan
    model = ibp.IBP(ibp.LinearGaussian(offset=False))
    unit = model.resolved(X, (D,)).units(X).scale
    params = {"noise": np.float32(1 / unit), "feature_scale": np.float32(1 / unit)}
    _, old, new, order = greedy(scan_gaps, model, X, rng, features / unit, **params)
    z, sticks = 1.0 * np.asarray(old.z)[:, :N], np.exp(old.log_sticks)
    for k in order:
        odds = np.log(sticks[k] / (1 - sticks[k]))
        flip_in_turn(z, k, odds, lambda: -np.nansum((X - z.T @ features) ** 2, 1) / 2)
    np.testing.assert_array_equal(new.z[:, :N], z)

    seen = ~np.isnan(X)
    best = np.transpose(
        [
            np.linalg.solve(z * at @ z.T + np.eye(K), z[:, at] @ x[at])
            for x, at in zip(X.T, seen.T, strict=True)
        ]
    )
    assert np.linalg.norm(new.features * unit - best) < 0.15 * np.linalg.norm(features - best)
    squares = np.nansum((X / unit - z.T @ new.features) ** 2, 0)
    np.testing.assert_allclose(new.statistics, [seen.sum(0), squares], 1e-4)


def test_with_z_held_the_features_drawn_through_gaps_have_their_gaussian_posterior():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((N, D)) < 0.4, np.nan, rng.normal(size=(N, D)))
    params = {"noise": np.full(D, 0.5, "f4"), "feature_scale": np.ones(D, "f4")}
    model = ibp.IBP(ibp.LinearGaussian(offset=False))
    problem, state, *_ = greedy(scan_gaps, model, X, rng, np.ones((K, D)), **params)

    def step(state, i):
        plan = Plan(jax.numpy.arange(K), K, assign=False)
        state = scan_gaps(key_for(np.zeros(2, "u4"), 0, i), problem, state, plan)[0]
        return state, state.features

    draws = np.asarray(jax.lax.scan(step, state, np.arange(220))[1])[20:]
    z, seen = 1.0 * np.asarray(state.z)[:, :N], ~np.isnan(X)
    covariances = np.array([np.linalg.inv(4 * z * at @ z.T + np.eye(K)) for at in seen.T])
    means = np.einsum("dkj,jd->kd", covariances, 4 * z @ problem.data.unpadded)
    errors = (draws - means) / np.sqrt(np.einsum("dkk->kd", covariances))
    assert (errors**2).mean() == pytest.approx(1, abs=0.02)
    assert np.abs(errors.mean(0)).max() < 0.55


def test_a_scan_of_the_known_cells_is_that_of_them_all():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((N, D)) < 0.08, rng.normal(size=(N, D)), np.nan)
    problem, old, new, order = greedy(scan_known, ibp.IBP(), X, rng, rng.normal(size=(K, D)) / 2)
    plan = Plan(jax.numpy.array(order), len(order), greedy=True)
    key = key_for(np.zeros(2, "u4"), 0, 0)
    plain = jax.jit(lambda *given: scan_features(key, *given, plan)[0])(problem, old)
    assert (new.z != old.z).mean() > 0.02
    np.testing.assert_array_equal(new.z, plain.z)
    for name in "features", "offset", "statistics":
        np.testing.assert_allclose(getattr(new, name), getattr(plain, name), 1e-3, 1e-3)


def test_small_data_and_data_whose_gaps_would_mix_slowly_take_the_plain_scan():
    X = np.where(np.random.default_rng(0).random((N, D)) < 0.7, np.nan, 0.5)
    lopsided = np.where(np.arange(D) > 0, 0.5 + np.zeros((N, 1)), np.nan)
    for own in X, lopsided, np.nan_to_num(X[:100]) > 0:
        model = ibp.IBP().resolved(own, (D,))
        assert (
            engine_for(model).sweep(engine_for(model).problem(own, model.units(own))).scan
            is scan_features
        )


def test_sparse_and_dense_data_list_the_same_ones():
    X = 1.0 * (np.random.default_rng(0).random((N, D)) < 0.1)
    X[5, :4] = np.nan
    stored = scipy.sparse.csr_array(X)
    X[0, stored.indices[0]] = stored.data[0] = 0  # a zero that is stored
    model = ibp.IBP().resolved(X, (D,))
    dense, sparse = (
        engine_for(model).problem(own, model.units(X)).data.ones for own in (X, stored)
    )
    jax.tree.map(np.testing.assert_array_equal, dense, sparse)
    assert (np.asarray(dense.by_row.cells) < 2 * D).sum() == np.count_nonzero(X)


@pytest.mark.parametrize("share", [0, 0.02, 1])
def test_batches_visit_each_selected_item_once(share):
    selected = np.random.default_rng(0).random(70_001) < share
    step = jax.jit(lambda own: in_batches(own, 37, lambda at, n: n.at[at].add(1), 0 * own))
    np.testing.assert_array_equal(step(selected), selected)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["gaps", "covers", "ones"])
def test_a_default_fit_finds_the_features_and_fills_gaps_as_their_posterior_does(task):
    rng = np.random.default_rng(0)
    truth = {
        "gaps": lambda: planted.gaussian(rng, 3000, 6, 50),
        "covers": lambda: planted.binary(rng, 3000, 6, 50),
        "ones": lambda: planted.topics(rng, 3000, 6, 200, 0.05),
    }[task]()
    X = truth.X.toarray() if task == "ones" else truth.X
    X = np.where(hidden := rng.random(X.shape) < 0.15, np.nan, X)
    fit = ibp.fit(ibp.IBP(), X, draws=100, chains=2, seed=0)
    assert planted.found(truth, fit.features, fit.codes.mean("row"))
    kept, afresh = fit.impute()[:256], fit.impute(X[:256])
    assert 0 < np.abs(kept - afresh)[hidden[:256]].mean() < 0.03 * np.nanstd(X)
