"""A default fit of data with gross errors in it, and of new rows that have some."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density

import ibpzoo as ibp
from benchmarks import outliers
from ibpzoo.cli import main
from tests.marks import cases

SHORT = {"draws": 100, "seed": 0}


def fitted(X, model=None, **settings):
    with warnings.catch_warnings(action="ignore"):
        return ibp.fit(model or ibp.IBP(), X, **SHORT | settings)


def planted(degrees=None):
    """A table, the same with a tenth of its cells hidden, and its features' codes."""
    truth, _, codes = outliers.planted_table(np.random.default_rng(0), degrees=degrees)
    hidden = np.random.default_rng(1).random(truth.shape) < 0.1
    hidden[:20, :3] = False
    return truth, np.where(hidden, np.nan, truth), codes


TRUTH, GIVEN, CODES = planted()
HIDDEN = np.isnan(GIVEN)


@pytest.fixture(scope="module")
def clean_fit():
    return fitted(GIVEN)


def survey(rng, rows=200):
    """Two kinds of people, with their answers, incomes, weights and scores out of 100."""
    kind = rng.random(rows) < 0.4
    trait = kind[:, None] * 2.0 + rng.normal(0, 0.6, (rows, 6))
    table = pd.DataFrame(np.clip(np.round(2 + trait[:, :3]), 1, 5), columns=["a", "b", "c"])
    table["income"], table["kg"] = np.exp(10 + trait[:, 3] / 2), (65 + 8 * trait[:, 4]).round(1)
    table["score"] = np.clip(70 + 18 * trait[:, 5], 0, 100)
    return table.assign(site=np.where(kind ^ (rng.random(rows) < 0.1), "east", "west"))


SURVEY = survey(np.random.default_rng(0))
UNKNOWN = (np.random.default_rng(1).random(SURVEY.shape) < 0.15) & (np.arange(200) >= 30)[:, None]


@pytest.fixture(scope="module")
def spoiled_survey():
    table = SURVEY.mask(UNKNOWN)
    table.loc[:11, ["a", "b"]] = -99
    table.loc[12:21, "income"] = 9_999_999
    table.loc[25, "kg"] = 7250
    return table


@pytest.fixture(scope="module")
def survey_fit(spoiled_survey):
    return fitted(spoiled_survey, draws=30, warmup=80)


def test_clean_data_keeps_gaussian_noise_and_the_draws_that_it_would_have_had(clean_fit):
    assert clean_fit.model.likelihood.heavy_tails is False
    assert clean_fit.discounted.empty
    literal = fitted(GIVEN, ibp.IBP(ibp.LinearGaussian(heavy_tails=False)))
    assert literal.posterior["log_joint"].identical(clean_fit.posterior["log_joint"])


NAMED = {"wild row": r"row \d+\.", "wild cell": r"1e\+09 in row", "code": "code -99 in 20 cells"}


@pytest.mark.parametrize("kind", cases(NAMED, "wild row", "wild cell"))
def test_a_gross_error_is_named_and_costs_nothing(kind, clean_fit):
    X, sound = outliers.spoiled(kind, GIVEN, np.random.default_rng(2))
    with pytest.warns(UserWarning, match=f"Discounted as outliers.*{NAMED[kind]}"):
        fit = ibp.fit(ibp.IBP(), X, **SHORT)
    assert outliers.has_codes(fit, CODES)
    assert fit.checks.loc[["predictions", "model"], "passed"].all()
    filled, judged = fit.impute(), HIDDEN & sound[:, None]
    np.testing.assert_array_equal(filled[~HIDDEN], X[~HIDDEN])
    errors = [outliers.error(TRUTH, own, judged) for own in (filled, clean_fit.impute())]
    assert errors[0] < 1.1 * errors[1]
    listed = fit.discounted[["row", "column"]].to_numpy(int)
    np.testing.assert_array_equal(listed, np.argwhere((X != GIVEN) & ~HIDDEN))


@pytest.mark.slow
def test_a_cell_that_only_the_model_can_tell_is_wrong_is_discounted_and_saved(tmp_path):
    X = GIVEN.copy()
    row = X[:20, 2].argmin()
    X[row, 2] = np.nanmax(X[:, 2])
    fit = fitted(X, checkpoint=tmp_path / "run.nc")
    assert fit.discounted.to_numpy().tolist() == [[row, 2, X[row, 2], "outlier"]]

    fit.save(tmp_path / "fit.nc")
    again = ibp.load(tmp_path / "fit.nc")
    assert again.model == fit.model
    resumed = fitted(X, draws=103, checkpoint=tmp_path / "run.nc")
    assert again.sample_more(3).posterior.identical(resumed.posterior)
    sites = {name: draws[-1] for name, draws in fit.get_samples().items()}
    density = log_density(again.model, (X,), {}, sites)[0]
    assert density == pytest.approx(float(fit.posterior["log_joint"][-1, -1]), abs=0.1)


@pytest.mark.slow
def test_heavy_tailed_noise_gives_the_fit_that_heavy_tails_would():
    _, X, codes = planted(degrees=3)
    fit = fitted(X, draws=40)
    assert outliers.has_codes(fit, codes)
    asked = fitted(X, ibp.IBP(ibp.LinearGaussian(heavy_tails=True)), draws=40)
    assert fit.model == asked.model
    assert fit.posterior.identical(asked.posterior)


@pytest.mark.slow
def test_skewed_and_mostly_zero_columns_and_a_rare_feature_are_data():
    X = GIVEN.copy()
    X[:, 0], X[:, 1] = (
        np.exp(X[:, 0] / np.nanstd(X[:, 0])),
        (X[:, 1] - np.nanquantile(X[:, 1], 0.9)),
    )
    X[:, 1] = X[:, 1].clip(0)
    X[:3, 3:] += 10 * np.random.default_rng(0).normal(size=9)
    fit = fitted(X)
    assert not fit.model.likelihood.heavy_tails
    assert fit.discounted.empty
    assert ((fit.codes[:3] > 0.9).all("row") & (fit.codes.sum("row") < 4)).any()


def test_a_feature_of_one_row_is_reported_as_an_outlier():
    X = GIVEN.copy()
    X[7] += 2.5 * np.random.default_rng(0).choice([-1, 1], 12)
    fit = fitted(X)
    assert fit.n_features == 3
    assert "a pattern that no other row has: row 7." in fit.checks.loc["model", "detail"]


@pytest.mark.slow
def test_the_imputer_resists_a_code_and_follows_keep_empty_features(clean_fit):
    X = GIVEN.copy()
    X[:4, 1], X[:, 11] = -99, np.nan
    imputer = ibp.IBPImputer(draws=100, random_state=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        filled = imputer.fit_transform(X)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "the code -99 in 4 cells of column 1" in messages
    assert "Dropped, as they had no value in fit: x11" in messages
    assert len(imputer.get_feature_names_out()) == filled.shape[1] == 11
    errors = [
        outliers.error(TRUTH[:, :11], own[:, :11], HIDDEN[:, :11])
        for own in (filled, clean_fit.impute())
    ]
    assert errors[0] < 1.15 * errors[1]
    with warnings.catch_warnings(action="ignore"):
        assert (imputer.set_params(keep_empty_features=True).transform(X)[:, 11] == 0).all()
    with pytest.warns(UserWarning, match="had no value in them: the columns 11"):
        assert np.isnan(imputer.fit_.impute()[:, 11]).all()


@pytest.mark.parametrize("value", cases([99, -1e10], -1e10))
def test_a_wild_cell_of_a_new_row_sways_nothing_and_scores_low(value, clean_fit):
    rows, without = GIVEN[20:40].copy(), GIVEN[20:40].copy()
    rows[:, 0], without[:, 0] = value, np.nan
    with pytest.warns(UserWarning, match="Discounted as outliers.* in row 0, column 0"):
        filled = clean_fit.impute(rows)
    np.testing.assert_array_equal(filled[:, 1:], clean_fit.impute(without)[:, 1:])
    assert (filled[:, 0] == value).all()
    scores = clean_fit.score(rows)
    assert np.isfinite(scores).all()
    assert (scores < clean_fit.score(without) - 1000).all()


@pytest.mark.slow
def test_ordinary_new_rows_have_no_outliers(clean_fit):
    with warnings.catch_warnings(action="error"):
        clean_fit.encode(TRUTH[:64])


@pytest.mark.slow
def test_a_mixed_tables_codes_and_slips_are_named_and_kept_out_of_its_columns(survey_fit):
    counts = survey_fit.discounted.groupby(["column", "value"]).size().to_dict()
    assert counts == {("a", -99): 12, ("b", -99): 12, ("income", 9_999_999): 10, ("kg", 7250): 1}
    columns = {column.name: column for column in survey_fit.model.likelihood.table}
    assert columns["a"].levels == (1, 2, 3, 4, 5)
    assert max(columns["income"].knots) <= SURVEY["income"].max()
    assert "7250 in row 25, column kg" in " ".join(str(survey_fit).split())


@pytest.mark.slow
def test_a_mixed_tables_imputations_are_plausible_and_its_cells_stay(survey_fit, spoiled_survey):
    filled, numbers = survey_fit.impute(), ["a", "b", "income", "kg", "score"]
    assert filled.mask(UNKNOWN).equals(spoiled_survey)
    guesses = filled.where(UNKNOWN)[numbers]
    assert (guesses.max() <= SURVEY[numbers].max()).all()
    assert (guesses.min() >= SURVEY[numbers].min()).all()
    errors = ((guesses - SURVEY[numbers]) ** 2).mean() ** 0.5
    assert (errors < 0.85 * SURVEY[numbers].std()).all()
    assert survey_fit.sample_more(1, X=spoiled_survey).posterior.sizes["draw"] == 31


@pytest.mark.slow
def test_draws_keep_to_a_ceiling_and_are_otherwise_free(survey_fit):
    rows = SURVEY.iloc[:64].assign(score=np.nan, kg=np.nan)
    drawn = survey_fit.impute(rows, draws=40)
    assert drawn["score"].max() == 100
    assert drawn["kg"].max() > SURVEY["kg"].max() or drawn["kg"].min() < SURVEY["kg"].min()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Discounted as outliers")
def test_a_wild_cell_of_a_mixed_row_sways_nothing(survey_fit):
    without = SURVEY.iloc[:64].assign(income=np.nan, kg=np.nan)
    rows = without.assign(kg=1e10)
    assert survey_fit.impute(rows)["income"].equals(survey_fit.impute(without)["income"])
    assert np.isfinite(survey_fit.score(rows)).all()


@pytest.mark.slow
def test_a_checkpoint_is_refused_once_a_categorys_levels_are_renamed(spoiled_survey, tmp_path):
    settings = {"draws": 2, "warmup": 8, "checkpoint": tmp_path / "run.nc"}
    fitted(spoiled_survey, **settings)
    renamed = spoiled_survey.replace({"site": {"east": "coast", "west": "inland"}})
    with pytest.raises(ValueError, match="from a fit with other data"):
        fitted(renamed, **settings)


@pytest.mark.slow
def test_the_command_names_a_code_and_leaves_it_in_the_file(
    clean_fit, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(GIVEN).add_prefix("x")
    table.loc[:9, "x1"] = -99
    table.to_csv("table.csv", index=False)
    assert main(["fit", "table.csv", "--out", "fit.nc", "--seed", "0", "--draws", "100"]) == 0
    assert "the code -99 in 10 cells of column x1" in " ".join(capsys.readouterr().out.split())
    assert main(["impute", "fit.nc", "table.csv", "--out", "filled.csv"]) == 0
    filled = pd.read_csv("filled.csv")[table.columns]
    assert (filled["x1"] == -99).sum() == 10
    errors = [outliers.error(TRUTH, own, HIDDEN) for own in (filled.to_numpy(), clean_fit.impute())]
    assert errors[0] < 1.1 * errors[1]
