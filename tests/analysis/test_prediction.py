"""Predictions under a fit's own draws, against sums over every explanation, written out here."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
import xarray as xr

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.analysis import settling
from ibpzoo.engines.explainers import particles
from tests import prepared, tiny
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:.*values are 1")


def by_brute_force(fit, X, matrices, priors):
    """Over (draws, rows): each row's log probability, and the posterior mean of its cells."""
    posterior = fit.posterior.stack(sample=("chain", "draw")).transpose("sample", ...)
    sites, likelihood = {k: a.values for k, a in posterior.items()}, fit.model.likelihood
    x, results = X.reshape(len(X), 1, -1), []
    for i, Z in enumerate(sites["Z"]):
        activations, chances = np.zeros((1, x.shape[-1])), np.ones(1)
        for k in np.flatnonzero(Z.any(0)):
            stick, prior = (
                sites["sticks"][i, k],
                priors[sites["types"][i, k] if len(priors) > 1 else 0],
            )
            options = np.vstack([0 * activations[:1], matrices @ sites["features"][i, k].ravel()])
            activations = (activations[:, None] + options).reshape(-1, x.shape[-1])
            chances = np.outer(chances, np.r_[1 - stick, stick * prior / prior.sum()]).ravel()
        if likelihood.binary:
            means = 1 - (1 - likelihood.leak) * (1 - likelihood.efficacy) ** activations
            cells = np.log(x * means + (1 - x) * (1 - means))
        else:
            means = activations + sites["offset"][i].ravel()
            cells = scipy.stats.norm.logpdf(
                x, means, sites["noise"][i] if "noise" in sites else likelihood.noise
            )
        total = scipy.special.logsumexp(np.nansum(cells, -1), 1, chances)
        results.append((total, (np.exp(np.nansum(cells, -1) - total[:, None]) * chances) @ means))
    totals, means = map(np.array, zip(*results, strict=True))
    return scipy.special.logsumexp(totals, 0) - np.log(len(totals)), means.mean(0).reshape(X.shape)


@pytest.mark.parametrize("name", cases(tiny.CASES, *list(tiny.CASES)[1:]))
def test_tiny_predictions_match_the_sum_over_every_explanation(name, tile_rows, monkeypatch):
    tile_rows(2)
    case = tiny.CASES[name]
    fit = tiny.fit(case, 4)
    tile_rows(512)
    X = np.array(list(itertools.product([0, 1, np.nan], repeat=4))).reshape(-1, *case.X.shape[1:])
    scores, means = by_brute_force(fit, X, case.matrices, case.priors)
    np.testing.assert_allclose(prepared.over_draws(fit, X), scores, atol=1e-4)
    gaps = np.isnan(X)
    if fit.model.likelihood.binary:
        whole = ~gaps.reshape(len(X), -1).any(1)
        assert np.exp(prepared.over_draws(fit, X).values[whole]).sum() == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(fit.impute(X), np.where(gaps, means, X), atol=0.09)
    monkeypatch.setattr(settling, "FIRST_DRAWS", 10**6)
    monkeypatch.setattr(particles, "MOST_EXPLANATIONS", np.inf)
    np.testing.assert_allclose(fit.impute(X), np.where(gaps, means, X), atol=1e-4)
    codes = fit.encode(X)

    monkeypatch.setattr(particles, "EXACT_CELLS", 1)
    np.testing.assert_allclose(fit.impute(X), np.where(gaps, means, X), atol=0.09)
    assert np.abs(fit.impute(X) - means)[gaps].mean() < 0.02
    np.testing.assert_allclose(fit.encode(X), codes, atol=0.1)
    monkeypatch.setattr(particles, "PARTICLES", 12)  # the weights have a heavy tail
    errors = prepared.over_draws(fit, X).values - scores
    assert 1e-4 < np.abs(errors).max() < 0.05
    assert abs(errors.mean()) < 0.005


@pytest.fixture(scope="module")
def few_draws(blocks):
    return ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=10)


def test_scores_of_blocks_are_densities_in_the_users_units(blocks, few_draws, monkeypatch):
    X = blocks.X[:20] + np.where(np.random.default_rng(0).random((20, 6, 6)) < 0.5, np.nan, 0)
    expected = by_brute_force(few_draws, X, np.eye(36)[None], np.ones((1, 1)))[0]
    np.testing.assert_allclose(prepared.over_draws(few_draws, X), expected, atol=1e-3)
    other_units = ibp.fit(ibp.IBP(), 1000 * blocks.X + 1e6, seed=0, draws=10)
    shifted = prepared.over_draws(other_units, 1000 * X + 1e6) + (~np.isnan(X)).sum(
        (1, 2)
    ) * np.log(1000)
    np.testing.assert_allclose(shifted, expected, atol=0.5)
    monkeypatch.setattr(particles, "EXACT_CELLS", 1)
    np.testing.assert_allclose(prepared.over_draws(few_draws, X), expected, atol=0.1)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_rows_with_few_ones_are_predicted_as_by_the_sum_over_every_explanation(monkeypatch):
    rng = np.random.default_rng(0)
    features = rng.random((4, 36)) < 0.15
    X = 1.0 * (
        rng.random((120, 36)) > 0.98 * 0.3 ** (1.0 * (rng.random((120, 4)) < 0.4) @ features)
    )
    fit = ibp.fit(ibp.IBP(ibp.NoisyOr(0.7, 0.02), max_features=6), X[:100], draws=10, seed=0)
    new = X[100:] + np.where(rng.random((20, 36)) < 0.3, np.nan, 0)
    assert fit._run.engine.explainer(fit._run)._room_for_ones(new)
    scores, means = by_brute_force(fit, new, np.eye(36)[None], np.ones((1, 1)))
    monkeypatch.setattr(particles, "EXACT_CELLS", 1)
    np.testing.assert_allclose(prepared.over_draws(fit, new), scores, atol=0.1)
    np.testing.assert_allclose(fit.impute(new), np.where(np.isnan(new), means, new), atol=0.04)


def test_a_score_keeps_its_accuracy_when_there_is_almost_no_noise():
    X = planted.blocks(np.random.default_rng(0), 100, noise=0.001).X
    fit = ibp.fit(ibp.IBP(), X, seed=0, draws=10)
    expected = by_brute_force(fit, X[:20], np.eye(36)[None], np.ones((1, 1)))[0]
    np.testing.assert_allclose(prepared.over_draws(fit, X[:20]), expected, atol=0.003)


def test_images_of_0_and_255_come_back_on_that_scale(scenes, scenes_fit):
    X = scenes.X[:4] + np.where(np.eye(15), np.nan, 0)
    filled = scenes_fit.impute(X)
    np.testing.assert_allclose(filled, scenes.X[:4], atol=0.05)
    np.testing.assert_allclose(scenes_fit.impute(255 * X), 255 * filled)


def test_a_rows_score_repeats_whatever_comes_with_it(scenes, scenes_fit):
    X = scenes.X[:4]
    np.testing.assert_allclose(scenes_fit.score(X)[::-1], scenes_fit.score(X[::-1]), atol=1e-3)


def test_rows_that_nothing_explains_have_finite_scores(blocks_fit, scenes_fit):
    assert np.isfinite(blocks_fit.score(np.full((1, 6, 6), 1e4))).all()
    assert np.isfinite(scenes_fit.score(np.ones((4, 15, 15)))).all()
    assert blocks_fit.score(np.full((1, 6, 6), np.nan)).item() == pytest.approx(0, abs=1e-4)


def test_encoding_the_training_rows_gives_their_codes(blocks, blocks_fit, scenes, scenes_fit):
    assert abs(blocks_fit.encode(blocks.X) - blocks_fit.codes).max() < 0.1
    assert abs(scenes_fit.encode(scenes.X[:4]) - scenes_fit.codes[:4]).max() < 0.02
    empty = blocks_fit.encode(np.full((1, 6, 6), np.nan))
    np.testing.assert_allclose(empty[0], blocks_fit.codes.mean("row"), atol=0.03)


def test_only_rows_in_doubt_get_more_draws_and_all_end_near_the_mean_of_every_draw(
    blocks, blocks_fit, monkeypatch
):
    X = blocks.X[:64] + np.where(np.random.default_rng(0).random((64, 6, 6)) < 0.8, np.nan, 0)
    X[:32] = blocks.X[:32]
    rows, usual = [], particles.ParticleExplainer.codes

    def codes(self, batch, picks, amplitudes):
        rows.append(batch.real)
        return usual(self, batch, picks, amplitudes)

    monkeypatch.setattr(particles.ParticleExplainer, "codes", codes)
    stopped = blocks_fit.encode(X).values, blocks_fit.impute(X)
    assert rows[0] == 64
    assert 0 < rows[1] < 40
    np.testing.assert_allclose(blocks_fit.encode(X[40:41]), stopped[0][40:41], atol=1e-5)
    monkeypatch.setattr(settling, "FIRST_DRAWS", 10**6)
    for ours, whole in zip(stopped, (blocks_fit.encode(X), blocks_fit.impute(X)), strict=True):
        assert 0 < np.abs(ours - whole).max() < 0.08


def test_intervals_from_completed_copies_cover_what_was_hidden(blocks, blocks_fit):
    rng = np.random.default_rng(7)
    whole = planted.blocks(rng, 100).X
    gaps = rng.random(whole.shape) < 0.5
    copies = blocks_fit.impute(np.where(gaps, np.nan, whole), draws=100)
    assert copies.shape == (100, 100, 6, 6)
    assert (copies[:, ~gaps] == whole[~gaps]).all()
    low, high = np.quantile(copies, [0.05, 0.95], axis=0, method="weibull")
    assert ((low < whole) & (whole < high))[gaps].mean() == pytest.approx(0.9, abs=0.025)


@pytest.fixture(scope="module")
def table():
    new = prepared.table().iloc[:3].copy()
    new.iloc[1, 5] = np.nan
    return prepared.loaded("table"), prepared.table(), new


def test_columns_are_matched_by_name_and_come_back_as_they_were_given(table):
    fit, _, new = table
    shuffled = new.iloc[:, ::-1].assign(note="kept")
    xr.testing.assert_identical(prepared.over_draws(fit, shuffled), prepared.over_draws(fit, new))
    assert list(fit.encode(shuffled)["row"]) == ["r0", "r1", "r2"]
    filled = fit.impute(shuffled)
    pd.testing.assert_frame_equal(filled, fit.impute(new).iloc[:, ::-1].assign(note="kept"))
    assert filled.loc["r1", "p5"] == fit.impute(new.to_numpy())[1, 5]
    assert fit.impute(shuffled, draws=2).loc[1].notna().all(axis=None)
    array = xr.DataArray(new.iloc[:, ::-1], dims=("row", "column")).T
    assert fit.impute(array).dims == ("column", "row")
    assert fit.impute(array).sel(row="r1", column="p5") == filled.loc["r1", "p5"]
    assert fit.impute(array, draws=2).dims == ("draw", "column", "row")


def test_the_training_data_comes_back_from_a_file_as_its_own_kind(table):
    fit, frame, _ = table
    pd.testing.assert_frame_equal(
        fit.impute(), frame, check_index_type=False, check_column_type=False
    )


@pytest.mark.parametrize("method", ["score", "encode", "impute"])
def test_rows_that_do_not_suit_the_fit_are_refused(method, table, blocks_fit, scenes_fit):
    for fit, X, message in [
        (blocks_fit, np.ones((2, 5, 6)), r"\(2, 5, 6\).*\(6, 6\)"),
        (blocks_fit, np.ones((6, 6)), r"\(6, 6\).*\(rows, 6, 6\).*X\[None\]"),
        (scenes_fit, np.full((1, 15, 15), 0.5), "needs 0/1 data"),
        (table[0], table[2].drop(columns="p7"), "lack 1 of the fit's columns: 'p7'"),
    ]:
        with pytest.raises(ValueError, match=message):
            getattr(fit, method)(X)
