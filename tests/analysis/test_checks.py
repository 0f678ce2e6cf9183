"""The four checks and their advice, on data whose faults are known."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ibpzoo as ibp
from benchmarks import planted, verdict
from ibpzoo.analysis import prediction
from ibpzoo.analysis.hidden_cells import predict_alike
from ibpzoo.analysis.residuals import residuals_of, sample_of
from ibpzoo.data import observations
from tests.analysis.test_verdict import carried_on

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds")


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
    first = f"Predictions are reliable. All {fit.n_features} features are stable.\n"
    assert str(fit).startswith(first)
    assert "Try" not in str(fit)


@pytest.mark.parametrize(
    "task", ["blocks", "binary", pytest.param("counts", marks=pytest.mark.slow)]
)
def test_a_right_models_residuals_are_standard_normal(task):
    truth = getattr(planted, task)(np.random.default_rng(0), 100)
    X = np.where(
        np.random.default_rng(1).random(truth.X.shape) < 0.1 * truth.counts, np.nan, truth.X
    )
    fit = ibp.fit(ibp.IBP(ibp.Poisson() if truth.counts else None), X, draws=30, seed=0)
    scores = residuals_of(fit._run, sample_of(fit._run, X)).scores
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01


def test_a_wild_row_and_a_wild_cell_are_named(blocks):
    table = pd.DataFrame(blocks.X.reshape(100, -1)).add_prefix("x").add_prefix("case ", axis=0)
    row, cell = table.copy(), table.copy()
    row.loc["case 17"] *= 1000
    cell.loc["case 40", "x7"] = 1e9
    unfitting(ibp.IBP(), row, "data: row case 17. Try heavy tails")
    unfitting(ibp.IBP(), cell, r"data: 1e\+09 in row case 40, column x7. Try heavy tails")


@pytest.mark.parametrize("kind", ["t(3) noise", "t(3) alone"])
def test_heavy_tailed_noise_is_named(kind):
    unfitting(ibp.IBP(), verdict.spoiled(kind, 0)[0].X, "The noise has heavy tails")


@pytest.mark.slow
def test_structure_that_a_truncation_leaves_is_found_and_the_advice_mends_it():
    rng = np.random.default_rng(0)
    X = (rng.random((100, 3)) < 0.4) @ rng.normal(size=(3, 36)) + rng.normal(0, 0.3, (100, 36))
    fit = unfitting(ibp.IBP(max_features=2), X.reshape(100, 6, 6), "structure left")
    assert "ibp.fit(ibp.IBP(ibp.LinearGaussian(), max_features=4), X)" in str(fit)
    assert verdict.advised(fit, fit._values, seed=0, draws=100).checks.loc["model", "passed"]


def test_noise_that_is_smooth_or_too_large_is_found(blocks, blocks_fit):
    clean = blocks_fit.offset.values + np.tensordot(blocks_fit.codes, blocks_fit.features, 1)
    noise = np.random.default_rng(0).normal(size=(100, 7, 6))
    smooth = with_data(blocks_fit, clean + 0.34 * (noise[:, 1:] + 0.7 * noise[:, :-1]))
    assert "structure left" in smooth.checks.loc["model", "detail"]
    assert (
        "times the variance" in with_data(blocks_fit, clean + noise[:, 1:]).checks.detail["model"]
    )


def test_bounded_columns_are_sent_to_mixed():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(100, 36))).add_prefix("q")
    X[["q3", "q4"]] = X[["q3", "q4"]].clip(-0.2, 1)
    fit = unfitting(ibp.IBP(), X, "outside the data's range.*q[34]")
    assert "ibp.IBP(ibp.Mixed()" in str(fit)


def test_a_chain_in_a_poor_mode_fails_the_predictions_and_one_that_is_slow_does_not(blocks_fit):
    slow = carried_on(blocks_fit, lambda chain, state: None, 10)
    assert slow.checks["passed"].tolist() == [False, True, True, True]
    assert "fit.sample_more(" in str(slow)
    assert predict_alike(slow._run, sample_of(slow._run, slow._values), prediction)[0]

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
    fit = unfitting(ibp.IBP(), truth.X, f"in row {row},", draws=10)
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
