"""The four checks and their advice, on data whose faults are known."""

import re
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ibpzoo as ibp
from benchmarks import outliers, planted, verdict
from ibpzoo.analysis.hidden_cells import usefulness
from ibpzoo.analysis.relabelling import reported_counts
from ibpzoo.analysis.residuals import residuals_of, sample_of
from ibpzoo.data import observations
from tests import prepared
from tests.analysis.test_verdict import carried_on
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds")


LITERAL = ibp.IBP(ibp.LinearGaussian(heavy_tails=False))
"""It takes every cell at its word."""


def unfitting(model, X, match, **settings):
    with pytest.warns(UserWarning, match=f"(?s)The model does not fit the data.*{match}"):
        fit = ibp.fit(model, X, seed=0, **{"draws": 100} | settings)
    assert not fit.checks.loc["model", "passed"]
    assert str(fit).startswith("The model does not fit the data.")
    return fit


def with_data(fit, X):
    """The same draws, set against other data."""
    return ibp.Fit(fit._run, np.asarray(X), fit._digest)


@pytest.mark.parametrize("name", ["blocks_fit", "scenes_fit"])
def test_a_right_model_passes_every_check(name, request):
    fit = request.getfixturevalue(name)
    assert fit.checks.index.tolist() == ["mixing", "features", "predictions", "model"]
    assert fit.checks.dtypes["passed"].kind == "b"
    assert fit.checks["passed"].all()
    assert fit.stability.values.tolist() == [1] * fit.n_features
    first = (
        r"Predictions are reliable\. Their error on hidden cells is \d+% below that of the column "
        rf"means\. All {fit.n_features} features are stable\.\n"
    )
    assert re.match(first, str(fit))
    assert "Try" not in str(fit)


@pytest.mark.parametrize("name", ["blocks", "counts"])
def test_a_right_models_residuals_are_standard_normal(name):
    fit = prepared.loaded(name)
    gaps = np.random.default_rng(1).random(fit._values.shape) < 0.1 * (name == "counts")
    assert_standard_normal_residuals(fit, np.where(gaps, np.nan, fit._values))


@pytest.mark.slow
def test_so_are_those_of_binary_data():
    X = planted.binary(np.random.default_rng(0), 100, 3, 36).X
    assert_standard_normal_residuals(ibp.fit(ibp.IBP(), X, draws=30, seed=0), X)


def assert_standard_normal_residuals(fit, X):
    scores = residuals_of(fit._run, sample_of(fit._run, X), 0).scores
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01


@pytest.mark.slow
def test_a_wild_row_and_a_wild_cell_are_named(blocks):
    table = pd.DataFrame(blocks.X.reshape(100, -1)).add_prefix("x").add_prefix("case ", axis=0)
    row, cell = table.copy(), table.copy()
    row.loc["case 17"] *= 1000
    cell.loc["case 40", "x7"] = 1e9
    unfitting(LITERAL, row, "data: row case 17. Try heavy tails")
    unfitting(LITERAL, cell, r"data: 1e\+09 in row case 40, column x7. Try heavy tails")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["t(3) noise", "t(3) alone"])
def test_heavy_tailed_noise_is_named(kind):
    unfitting(LITERAL, verdict.spoiled(kind, 0)[0].X, "The noise has heavy tails")


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_structure_that_a_truncation_leaves_is_found_and_the_advice_mends_it():
    rng = np.random.default_rng(0)
    X = (rng.random((100, 3)) < 0.4) @ rng.normal(size=(3, 36)) + rng.normal(0, 0.3, (100, 36))
    fit = unfitting(ibp.IBP(max_features=2), X.reshape(100, 6, 6), "structure left")
    assert "ibp.fit(ibp.IBP(ibp.LinearGaussian(), max_features=4), X)" in str(fit)
    mended = verdict.advised(fit, fit._values, seed=0, draws=100)
    assert mended.n_features == 3
    assert "residuals look like the model's own noise" in mended.checks.loc["model", "detail"]


def test_noise_that_is_smooth_too_large_or_heavy_tailed_is_found(blocks, blocks_fit):
    clean = blocks_fit.offset.values + np.tensordot(blocks_fit.codes, blocks_fit.features, 1)
    noise = np.random.default_rng(0).normal(size=(100, 7, 6))
    smooth = with_data(blocks_fit, clean + 0.34 * (noise[:, 1:] + 0.7 * noise[:, :-1]))
    assert "structure left" in smooth.checks.loc["model", "detail"]
    assert (
        "times the variance" in with_data(blocks_fit, clean + noise[:, 1:]).checks.detail["model"]
    )
    heavy = 0.3 * np.random.default_rng(0).standard_t(3, clean.shape)
    assert "heavy tails" in with_data(blocks_fit, clean + heavy).checks.detail["model"]


@pytest.mark.slow
def test_a_model_that_does_not_suit_bounded_columns_is_sent_to_the_choice():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(100, 36))).add_prefix("q")
    X[["q3", "q4"]] = X[["q3", "q4"]].clip(-0.2, 1)
    fit = unfitting(ibp.IBP(), X, "outside the data's range.*q[34]")
    assert "chosen from the data:\n    ibp.fit(X)" in str(fit)


def test_a_chain_in_a_poor_mode_fails_the_predictions_and_one_that_is_slow_does_not(blocks_fit):
    slow = carried_on(blocks_fit, lambda chain, state: None, 10)
    assert slow.checks["passed"].tolist() == [False, True, True, True]
    assert "fit.sample_more(" in str(slow)
    assert usefulness(slow._findings, slow._verdict._sample, agreed=False).passed

    def lose_two(chain, state):
        lost = np.argsort(-state.log_sticks)[: 2 * (chain == 2)]
        state.offset[:] += state.z[lost].sum(1) / 100 @ state.features[lost]
        state.z[lost], state.log_sticks[lost] = False, -30

    poor = carried_on(blocks_fit, lose_two, 10)
    assert not poor.checks.loc["predictions", "passed"]
    assert "Chain 2 predicts worse" in poor.checks.loc["predictions", "detail"]
    assert str(poor).startswith("Predictions are not reliable.")
    assert "X, warmup=3200)" in str(poor)


def test_stable_features_come_first_and_a_split_part_is_named(blocks_fit):
    found, running = (
        blocks_fit._findings.found,
        jax.tree.map(np.array, blocks_fit._run.running_means),
    )
    chain = (blocks_fit._run.best_chain + 1) % 4
    slot, spare = found.slots[chain, 0], running.draws[chain].argmin()
    for own in running.draws, running.codes, running.features:
        own[chain, spare] = own[chain, slot]
    strongest = np.argsort(-np.abs(running.features[chain, slot]))
    running.features[chain, slot, strongest[::2]] = running.features[
        chain, spare, strongest[1::2]
    ] = 0
    fit = ibp.Fit(blocks_fit._run.replace(running_means=running), blocks_fit._values, "")
    k = int(fit.stability.argmin("feature"))
    assert sorted(fit.stability.values) == [0.75, 1, 1, 1]
    lines = str(fit).splitlines()
    first = lines.index("feature    rows  chains") + 1
    assert [int(line.split()[0]) for line in lines[first : first + 4]][-1] == k < 3
    assert f"split in another way: {k}." in " ".join(str(fit).split())
    assert fit._repr_html_().rindex("<b>Feature") == fit._repr_html_().index(f"<b>Feature {k}")


def test_no_feature_is_recommended_when_none_is_stable(blocks_fit):
    running = jax.tree.map(np.array, blocks_fit._run.running_means)
    running.features[(blocks_fit._run.best_chain + 1) % 4] = 1
    text = " ".join(str(ibp.Fit(blocks_fit._run.replace(running_means=running), None, "")).split())
    assert "None of the 4 features is stable." in text
    assert "Interpret the stable" not in text


def test_a_fit_whose_data_is_too_large_to_save_keeps_its_checks(monkeypatch, tmp_path):
    monkeypatch.setattr(observations, "MOST_CELLS", 100)
    monkeypatch.setattr("ibpzoo.analysis.residuals.MOST_CELLS", 100)  # a third of the rows
    truth, (row, *_) = verdict.spoiled("wild cell", 1)
    fit = unfitting(LITERAL, truth.X, f"in row {row},", draws=10)
    fit.save(tmp_path / "fit.nc")
    ibp.load(tmp_path / "fit.nc").save(tmp_path / "again.nc")
    again = ibp.load(tmp_path / "again.nc")
    assert again._values is None
    assert again.checks.equals(fit.checks)


@pytest.mark.slow
def test_a_frame_that_is_too_small_is_named():
    X = planted.sprites(np.random.default_rng(0), k=2, size=10).X
    with warnings.catch_warnings(action="ignore"):
        fit = ibp.fit(ibp.TransformedIBP(feature_shape=(4, 4)), X, draws=40, seed=0)
    assert "feature_shape=(6, 6)" in str(fit)


@pytest.mark.parametrize("name", cases(["blocks_fit", "scenes_fit"], "scenes_fit"))
def test_the_quick_estimate_of_the_error_is_that_of_the_real_predictions(name, request):
    fit = request.getfixturevalue(name)
    quick, real = (usefulness(fit._findings, fit._verdict._sample, agreed) for agreed in (1, 0))
    assert quick.relative_error == pytest.approx(real.relative_error, abs=0.06)


def test_the_stated_error_is_that_on_cells_that_the_fit_never_saw():
    rng = np.random.default_rng(0)
    truth = outliers.planted_table(rng)[0]
    hidden = rng.random(truth.shape) < 0.1
    fit = ibp.fit(ibp.IBP(), np.where(hidden, np.nan, truth), draws=100, seed=0)
    errors = [outliers.error(truth, guess, hidden) for guess in (fit.impute(), truth.mean(0))]
    stated = re.search(r"is (\d+)% below", str(fit))[1]
    assert 1 - int(stated) / 100 == pytest.approx(errors[0] / errors[1], abs=0.08)


def test_chains_that_agree_on_useless_predictions_are_not_called_reliable(blocks, blocks_fit):
    shuffled = np.random.default_rng(0).permuted(blocks.X, axis=0)
    fit = with_data(blocks_fit, shuffled)
    assert fit.converged
    assert not fit.checks.loc["predictions", "passed"]
    assert re.search(r"not reliable\. Their error on hidden cells is \d+% above", str(fit))


def test_noise_alone_has_no_features_and_raises_no_alarm():
    X = np.random.default_rng(0).normal(size=(100, 6, 6))
    fit = ibp.fit(ibp.IBP(), X, draws=200, seed=0)
    assert fit.checks.loc[["predictions", "model"], "passed"].all()
    assert fit.features.shape == (0, 6, 6)
    assert fit.codes.shape == (100, 0)
    assert "0 features" in str(fit.summary())
    assert not fit.plot_features().axes
    assert "Z" in fit.to_arviz(draws=5).posterior


def test_a_fit_that_has_not_converged_says_so_unasked(blocks):
    with pytest.warns(UserWarning, match="did not converge.* 3 draws a chain are too few"):
        fit = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=3)
    assert not fit.converged
    assert "too few to judge" in str(fit.summary())


def apart(trace):
    """The first chain sits a standard deviation above the others."""
    return trace + trace.std() * (np.arange(len(trace)) == 0)[:, None]


def slow(trace):
    """Every half chain rises through the same values, so that R-hat sees no difference."""
    return np.sort(trace.reshape(2 * len(trace), -1)).reshape(trace.shape)


@pytest.mark.parametrize(
    ("spoil", "doubt"),
    [(apart, "R-hat is above 1.05 for noise."), (slow, "sample size is below 100 for noise.")],
)
def test_one_trace_that_has_not_mixed_fails_the_fit_by_name(blocks_fit, spoil, doubt):
    draws = blocks_fit._run.draws
    trace = {**draws.trace, "noise": spoil(draws.trace["noise"])}
    run = blocks_fit._run.replace(draws=draws._replace(trace=trace))
    fit = ibp.Fit(run, blocks_fit._values, "")
    assert not fit.converged
    assert fit.checks.index[~fit.checks["passed"]].tolist() == ["mixing"]
    assert doubt in str(fit.summary())


def test_a_truncation_that_binds_fails_a_check_and_is_only_ever_raised(blocks_fit):
    draws = blocks_fit._run.draws
    trace = {**draws.trace, "n_active": np.full_like(draws.trace["n_active"], 16)}
    fit = ibp.Fit(
        blocks_fit._run.replace(draws=draws._replace(trace=trace)), blocks_fit._values, ""
    )
    assert fit.checks["passed"].tolist() == [True, True, True, False]
    assert "There may be more, as the truncation binds." in str(fit).splitlines()[0]
    assert "max_features=32" in str(fit)


def test_the_reports_histogram_counts_the_features_that_are_reported(blocks_fit):
    counts = reported_counts(blocks_fit._run, blocks_fit._findings.found)
    assert (counts == blocks_fit.n_features).all()
    assert blocks_fit.posterior["n_active"].max() > blocks_fit.n_features


@pytest.mark.slow
def test_a_few_rows_of_clean_answers_raise_no_alarm():
    for seed in range(3):
        table = outliers.planted_table(np.random.default_rng(seed), 27, 28, noise=0.6)[0]
        answers = np.clip(np.round(3 + table), 1, 5)
        fit = ibp.fit(ibp.IBP(ibp.Mixed(), amplitudes="signed"), answers, draws=200, seed=seed)
        assert fit.checks.loc[["predictions", "model"], "passed"].all()
