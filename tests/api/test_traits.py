"""A questionnaire's traits, and multiple imputation, as a user meets them."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpyro.infer import MCMC, Predictive

import ibpzoo as ibp
from benchmarks import tables
from tests import prepared
from tests.densities import assert_density_at_last_state

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")

TRUTH, ANSWERS = prepared.questionnaire()


@pytest.fixture
def fit():
    return prepared.loaded("traits")


@pytest.mark.parametrize(
    "source", [prepared.loaded, pytest.param(prepared.sampled, marks=pytest.mark.slow)]
)
def test_the_planted_traits_come_back_with_intervals_that_cover(source):
    fit = source("traits")
    assert (fit.n_features, fit.model.is_dense) == (3, True)
    inner = fit.loadings.to_numpy()[:12].T @ TRUTH.loadings
    order = np.abs(inner).argmax(1)
    signs = np.sign(inner[range(3), order])
    low, high = fit.traits["loadings"][:12].sel(estimate=["low", "high"]).transpose("estimate", ...)
    true = TRUTH.loadings[:, order] * signs
    assert ((low < true) & (true < high)).mean() > 0.75
    assert (high - low).max() < 0.4
    correlations = TRUTH.correlations[np.ix_(order, order)] * np.outer(signs, signs)
    np.testing.assert_allclose(fit.correlations, correlations, atol=0.12)
    errors = (fit.traits["score"] - TRUTH.scores[:, order] * signs) / fit.traits["score_error"]
    assert float(errors.std()) == pytest.approx(1, abs=0.1)


def test_the_results_have_the_tables_names_and_agree_with_each_other(fit):
    assert [*fit.loadings.index] == [*ANSWERS.columns]
    assert [*fit.traits["row"].values] == [*ANSWERS.index]
    np.testing.assert_array_equal(fit.facets, fit.loadings)
    np.testing.assert_array_equal(fit.features.T, fit.loadings)
    np.testing.assert_array_equal(fit.amplitudes, fit.traits["score"])
    for name, mean in ("loadings", fit.loadings.T), ("correlations", fit.correlations):
        np.testing.assert_allclose(fit.posterior[name].mean(("chain", "draw")), mean, atol=1e-4)
    assert "loadings" not in fit.get_samples()
    assert (fit.codes == 1).all()


def test_a_person_with_fewer_answers_has_a_larger_error(fit):
    errors = fit.traits["score_error"].mean("feature")
    assert np.corrcoef(errors, ANSWERS.isna().sum(axis=1))[0, 1] > 0.6


def test_new_rows_are_scored_as_the_training_rows_were(fit):
    assert np.abs(fit.encode(ANSWERS, amplitudes=True) - fit.amplitudes).mean() < 0.05
    assert (fit.encode(ANSWERS[:3]) == 1).all()


def test_copies_under_draws_far_apart_keep_the_answers_spread(fit):
    """Each draw rotates the factors in its own way, so no load can be carried to the next."""
    blank = pd.DataFrame(np.nan, range(400), ANSWERS.columns)
    copies = fit.impute(blank, draws=16).loc[8:]
    between = ~np.eye(13, dtype=bool)
    seen, drawn = (table.corr().to_numpy()[between] for table in (ANSWERS, copies))
    assert np.polyfit(seen, drawn, 1)[0] == pytest.approx(1, abs=0.12)


def test_log_joint_is_the_models_density(fit):
    assert_density_at_last_state(fit, ANSWERS, tolerance=0.1)


def test_the_summary_and_the_report_state_the_loadings(fit, tmp_path):
    loading = fit.traits["loadings"].sel(column="b1")[fit.loadings.loc["b1"].abs().argmax()].values
    assert "{:+.2f} ({:+.2f} to {:+.2f})".format(*loading) in str(fit)
    fit.report(tmp_path / "a.html", rows=True)
    page = (tmp_path / "a.html").read_text("utf-8")
    for words in "Correlations among", "Reliability", "SRMR", "scree plot", "&lt;b&gt;a0":
        assert words in page
    assert "<b>a0" not in page
    assert len(fit.plot_features().axes) == 3


def test_a_long_scale_has_all_its_columns_in_the_summary_and_the_picture(fit, monkeypatch):
    monkeypatch.setattr("ibpzoo.reporting.trait_tables.TOP_COLUMNS", 2)
    monkeypatch.setattr("ibpzoo.reporting.plots._BARS", 2)
    items = set(ANSWERS.columns[:12])
    loadings = str(fit).partition("Correlations among")[0]
    assert items <= set(loadings.replace(",", " ").split())
    panels = fit.plot_features().axes
    assert items <= {label.get_text() for axis in panels for label in axis.get_yticklabels()}


def test_a_fit_that_was_saved_without_its_data_keeps_its_scores(fit, tmp_path):
    fit.save(tmp_path / "a.nc", data=False)
    again = ibp.load(tmp_path / "a.nc")
    xr.testing.assert_identical(again.traits, fit.traits.drop_vars("row"))
    # All the factors' scores together would give the answers back.
    with xr.open_datatree(tmp_path / "a.nc", engine="h5netcdf") as tree:
        stored = {*tree["draws"].data_vars, *tree["state"].data_vars}
        assert not stored & {"W", "minor_scores", "amplitudes", "latent"}
        assert not tree["tally"]["loads"].any()
    assert str(again).splitlines()[:9] == str(fit).splitlines()[:9]


def test_features_that_rows_lack_have_loadings_too_and_other_fits_say_that_they_have_none():
    mixed = prepared.loaded("mixed")
    assert not mixed.model.is_dense
    np.testing.assert_allclose(
        mixed.loadings.T, mixed.features * mixed.amplitudes.std("row"), atol=0.15
    )
    assert (mixed.traits["score_error"] > 0).all()
    with pytest.raises(AttributeError, match="has loadings"):
        _ = prepared.loaded("table").loadings


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"amplitudes": "positive", "correlated": True}, "Only signed"),
        ({"amplitudes": "signed", "correlated": False, "minor_factors": 2}, "need correlated"),
        ({"amplitudes": "signed", "minor_factors": -1}, "minor_factors"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        ibp.IBP(**settings)


@pytest.mark.slow
def test_a_checkpoint_and_more_draws_give_the_unbroken_runs_traits(tmp_path):
    whole = prepared.sampled("traits")
    for draws in 10, 100:
        fit = ibp.fit(prepared.TRAITS, ANSWERS, draws=draws, seed=0, checkpoint=tmp_path / "c.nc")
    xr.testing.assert_identical(fit.sample_more(100).traits, whole.traits)


@pytest.mark.slow
def test_numpyro_samples_and_simulates_the_fits_own_model(fit):
    mcmc = MCMC(ibp.Kernel(fit.model), num_warmup=40, num_samples=20, progress_bar=False)
    mcmc.run(jax.random.key(0), ANSWERS)
    made = Predictive(fit.model, mcmc.get_samples())(jax.random.key(1), shape=ANSWERS.shape)["X"]
    replicates = pd.DataFrame(np.concatenate(made), columns=ANSWERS.columns)
    np.testing.assert_allclose(replicates.corr(), ANSWERS.corr(), atol=0.12)


@pytest.mark.slow
def test_copies_carry_weak_and_curved_dependence_that_earns_no_feature():
    rng = np.random.default_rng(0)
    x, other, noise = rng.normal(size=(3, 3000))
    y = 0.15 * other + 0.25 * x**2 + noise
    whole = pd.DataFrame({"x": x, "other": other, "y": y})
    given = whole.assign(y=whole["y"].mask(rng.random(3000) < 0.5))
    copies = ibp.fit(prepared.TRAITS, given, seed=0, draws=50).impute(draws=10)
    filled = copies[np.tile(given["y"].isna(), 10)]
    design = np.c_[filled["other"], filled["x"] ** 2, np.ones(len(filled))]
    np.testing.assert_allclose(np.linalg.lstsq(design, filled["y"])[0][:2], [0.15, 0.25], atol=0.06)


@pytest.mark.slow
def test_a_table_of_numbers_whose_rows_have_every_trait_starts_again_as_dense():
    rng = np.random.default_rng(0)
    traits = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 400)
    X = tables.hide(pd.DataFrame(100 + 10 * traits.repeat(4, 1) + rng.normal(0, 8, (400, 8))), 0)[0]
    fit = ibp.fit(ibp.IBP(amplitudes="signed"), X, seed=0)
    assert (fit.model.is_dense, fit.n_features, fit.converged) == (True, 2, True)
    np.testing.assert_allclose(fit.features.max("column"), 10, atol=1.5)
    assert fit.correlations.loc[0, 1] == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_a_block_of_nearly_exact_columns_is_imputed_with_all_its_doubt():
    rng = np.random.default_rng(0)
    traits = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 400)
    X = traits.repeat(4, 1) + rng.normal(0, 0.05, (400, 8))
    X[:150, :4] = np.nan
    fit = ibp.fit(ibp.IBP(amplitudes="signed", alpha=1e12), X, seed=0, draws=100)
    copies = fit.impute(draws=40)[:, :150, 0]
    assert copies.std(0).mean() == pytest.approx(0.75**0.5, abs=0.08)
    assert np.polyfit(traits[:150, 1], copies.mean(0), 1)[0] == pytest.approx(0.5, abs=0.1)
