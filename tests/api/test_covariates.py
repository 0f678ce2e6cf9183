"""What a user can do with a fit that has covariates. ``test_slopes.py`` shows that it is exact."""

import itertools

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import ibpzoo as ibp
from ibpzoo.api.preparing import prepared as prepared_input
from ibpzoo.cli import main
from ibpzoo.cli.covariate_columns import load_with_covariates
from ibpzoo.io.reading.request import Request
from tests import prepared

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")

X, COVARIATES, SLOPES = prepared.adjusted()
TERMS = ["age", "site=Ayr", "site=Bath"]
DESIGN = np.c_[COVARIATES["age"], COVARIATES["site"] == "Ayr", COVARIATES["site"] == "Bath"]
SHORT = {"warmup": 0, "seed": 0}


@pytest.fixture
def fit():
    return prepared.loaded("covariates")


@pytest.mark.parametrize("source", ["loaded", pytest.param("sampled", marks=pytest.mark.slow)])
def test_the_features_are_found_beside_slopes_that_are_as_sure_as_they_claim(source):
    fit = getattr(prepared, source)("covariates")
    assert fit.n_features == 4
    assert fit.checks["passed"][["features", "predictions", "model"]].all()
    assert fit.slopes["covariate"].values.tolist() == TERMS
    errors = (fit.slopes - SLOPES) / fit.posterior["slopes"].std(("chain", "draw"))
    assert 0.75 < errors.std() < 1.3


def test_the_summary_and_the_report_name_the_effects(fit, tmp_path):
    assert "site=Bath, against =Cork: a clear effect on" in str(fit)
    fit.report(tmp_path / "fit.html", rows=True)
    assert "age, per unit" in (tmp_path / "fit.html").read_text(encoding="utf-8")


def test_a_rows_likelihood_is_the_sum_over_its_explanations(fit):
    data = fit.to_arviz(log_likelihood=True, draws=1)
    draw = data.posterior.isel(chain=0, draw=0)
    sticks, features = draw["sticks"].values.astype(float), draw["features"].values
    every_z = np.array([*itertools.product([0, 1], repeat=8)])
    prior = stats.bernoulli.logpmf(every_z, sticks[:8]).sum(1) + np.log1p(-sticks[8:]).sum()
    rest = X.values - draw["offset"].values - (DESIGN - DESIGN.mean(0)) @ draw["slopes"].values
    cells = stats.norm.logpdf(rest[:, None], every_z @ features[:8], draw["noise"].values)
    expected = special.logsumexp(prior + cells.sum(-1), 1)
    np.testing.assert_allclose(data.log_likelihood["X"][0, 0], expected, atol=0.05)


def test_predictions_follow_the_rows_own_covariates(fit):
    rows, known = X[:16], COVARIATES[:16]
    codes = fit.encode(rows, covariates=known[["site", "age"]].assign(other=1))
    assert abs(codes - fit.codes[:16]).mean() < 0.03
    older = known.assign(age=known["age"] + 20)
    assert (fit.score(rows, covariates=older) < fit.score(rows, covariates=known) - 20).all()

    gaps = rows.assign(p7=np.nan)
    errors = fit.impute(gaps, covariates=known)["p7"] - rows["p7"]
    assert errors.std() < 1.5 * fit.posterior["noise"].mean()


def test_a_fit_without_its_data_has_no_covariates_until_they_are_given_again(fit, tmp_path):
    fit.save(tmp_path / "fit.nc", data=False)
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        assert "inputs" not in tree.children
        np.testing.assert_allclose(tree["results"]["slopes"], fit.slopes)
    again = ibp.load(tmp_path / "fit.nc")
    assert again.model == fit.model
    assert hash(again.model) == hash(fit.model)
    with pytest.raises(ValueError, match="Give them for these rows too"):
        again.sample_more(2, X=X)
    with pytest.raises(ValueError, match="not the covariates that this fit was made with"):
        again.sample_more(2, X=X, covariates=COVARIATES.assign(age=COVARIATES["age"] + 1))


@pytest.mark.slow
def test_a_checkpoint_and_a_saved_fit_carry_on_as_if_unbroken(tmp_path):
    def run(draws, covariates=COVARIATES, **more):
        return ibp.fit(ibp.IBP(), X, covariates=covariates, draws=draws, **SHORT, **more)

    whole = run(6)
    run(3, checkpoint=tmp_path / "so_far.nc").save(tmp_path / "fit.nc")
    for other in COVARIATES[["age"]], None:
        with pytest.raises(ValueError, match="covariates"):
            run(6, other, checkpoint=tmp_path / "so_far.nc")
    resumed = run(6, checkpoint=tmp_path / "so_far.nc")
    for again in resumed, ibp.load(tmp_path / "fit.nc").sample_more(3):
        xr.testing.assert_identical(again.posterior["slopes"], whole.posterior["slopes"])


def test_simulated_data_follows_from_its_slopes():
    model = ibp.IBP(ibp.LinearGaussian(noise=0.01), max_features=3)
    truth = ibp.simulate(model, 100, 5, covariates=COVARIATES, seed=0)
    assert truth["covariate"].values.tolist() == TERMS
    mean = truth["offset"].values + truth["Z"].values @ truth["features"].values
    mean += (DESIGN - DESIGN.mean(0)) @ truth["slopes"].values
    np.testing.assert_allclose(truth["X"], mean, atol=0.05)


@pytest.mark.slow
def test_the_slopes_of_counts_are_found():
    rng = np.random.default_rng(0)
    dose = rng.normal(size=300)
    slopes = rng.normal(0, 0.8, 30)
    features = np.kron(np.eye(3), np.ones(10)) * 1.5
    counts = rng.poisson(
        np.exp(0.5 + (rng.random((300, 3)) < 0.3) @ features + np.outer(dose, slopes))
    )
    fit = ibp.fit(ibp.IBP(ibp.Poisson()), counts, covariates=dose, draws=100, chains=2, seed=0)
    assert fit.n_features == 3
    np.testing.assert_allclose(fit.slopes[0], slopes, atol=0.15)


@pytest.mark.slow
def test_numpyros_mcmc_samples_the_slopes_inside_a_larger_model(fit):
    def model():
        Z = ibp.IBP(max_features=8).sites(X.values, covariates=COVARIATES)["Z"]
        numpyro.sample("rate", dist.Normal(Z.mean(), 1))

    mcmc = numpyro.infer.MCMC(ibp.Kernel(model), num_warmup=40, num_samples=40, progress_bar=False)
    mcmc.run(jax.random.key(0))
    spread = fit.posterior["slopes"].std(("chain", "draw"))
    assert (
        abs(mcmc.get_samples()["slopes"].mean(0) - fit.slopes.values) < 1.5 * spread.values
    ).all()


def test_the_command_takes_the_fits_covariates_from_new_rows(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit.save("fit.nc")
    table = COVARIATES.join(X)[:16].assign(p7=np.nan)
    table.to_csv("new.csv")
    assert main(["impute", "fit.nc", "new.csv", "--out", "filled.csv"]) == 0
    filled = pd.read_csv("filled.csv", index_col=0)
    np.testing.assert_allclose(filled["age"], table["age"])
    expected = fit.impute(table[X.columns], covariates=table)
    np.testing.assert_allclose(filled["p7"], expected["p7"], atol=0.1)


def test_the_command_fits_without_the_columns_that_it_is_told_are_covariates(
    fit, tmp_path, monkeypatch, capsys
):
    calls = []
    monkeypatch.setattr(
        "ibpzoo.api.fitting.fit", lambda _, X, **more: calls.append((X, more)) or fit
    )
    monkeypatch.chdir(tmp_path)
    COVARIATES[["site", "age"]].join(X).to_csv("data.csv", sep=";", decimal=",", index=False)
    command = ["fit", "data.csv", "--out", "fit.nc", "--threshold", "5", "--covariates"]
    assert main([*command, "AGE", "1"]) == 0
    ((data, settings),) = calls
    np.testing.assert_array_equal(data, X > 5)
    np.testing.assert_allclose(settings["covariates"]["age"], COVARIATES["age"])
    assert [*settings["covariates"]["site"]] == [*COVARIATES["site"]]
    assert main([*command, "height"]) == 2
    assert "has no column 'height'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (COVARIATES[:50], "but the data has 100 rows"),
        (COVARIATES[::-1], "in another order"),
        (["age", "site"], "not columns' names"),
        (COVARIATES.assign(age=[np.nan, *range(99)]), "'age' has no value in row r0"),
        (dict(COVARIATES[::-1]), "in another order"),
        (COVARIATES.assign(age=["?", *range(99)]), "holds numbers, but also '.'"),
        (COVARIATES.assign(age=[-999, *COVARIATES["age"][1:]]), "-999, which looks like a code"),
        (COVARIATES.assign(day=pd.date_range("2020", periods=100).date), "days since the start"),
        (COVARIATES.assign(one=1), "'one' is the same in every row"),
        (COVARIATES.assign(name=X.index), "'name' has 100 levels"),
        (COVARIATES.assign(day=pd.date_range("2020", periods=100)), "days since the start"),
    ],
)
def test_bad_covariates_are_refused_with_the_cause(covariates, message):
    with pytest.raises(ValueError, match=message):
        ibp.fit(ibp.IBP(), X, covariates=covariates)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [(ibp.IBP(), X > 5, r"use IBP\(Mixed"), (ibp.TransformedIBP(), X, "Use IBP")],
)
def test_a_model_that_cannot_have_covariates_is_refused(model, data, message):
    with pytest.raises(ValueError, match=message):
        ibp.fit(model, data, covariates=COVARIATES)


def test_new_rows_need_the_fits_own_covariates_and_levels(fit, blocks_fit):
    with pytest.raises(ValueError, match="Give them for these rows too"):
        fit.score(X)
    with pytest.raises(ValueError, match="lack 'site'"):
        fit.score(X, covariates=COVARIATES[["age"]])
    with pytest.raises(ValueError, match="'Deal', which no training row had"):
        fit.score(X, covariates=COVARIATES.assign(site="Deal"))
    with pytest.raises(ValueError, match="made without covariates"):
        blocks_fit.score(prepared.blocks().X, covariates=COVARIATES)


@pytest.mark.parametrize("likelihood", [ibp.LinearGaussian(), ibp.Mixed()])
def test_the_effect_of_a_rare_level_is_not_discounted_but_a_slip_is(likelihood):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 20)))
    table.iloc[:3, 0] += 50
    table.iloc[[50, 60], [2, 1]] = [[1e6, 0], [0, 400]]

    def discounted(covariates):
        model = prepared_input(ibp.IBP(likelihood), table, None, inputs={"covariates": covariates})[
            1
        ]
        return [*zip(model.discounted.rows, model.discounted.pixels, strict=True)]

    assert discounted(np.arange(200) < 3) == [(50, 2), (60, 1)]
    assert discounted(np.arange(200) % 2 == 0) == discounted(None)
    assert len(discounted(None)) == 5


@pytest.mark.slow
def test_counts_that_a_covariate_explains_are_not_called_wild():
    is_treated = np.arange(200) < 10
    counts = np.random.default_rng(0).poisson(np.where(is_treated, 500, 5)[:, None], (200, 20))
    fit = ibp.fit(ibp.IBP(ibp.Poisson()), counts, covariates=is_treated, draws=50, chains=2, seed=0)
    assert fit.n_features == 0
    assert fit.checks.loc["model", "passed"]


@pytest.mark.slow
def test_slopes_that_only_fit_noise_are_not_called_reliable():
    noise = np.random.default_rng(0).normal(size=(120, 20))
    pairs = [f"pair {row // 2}" for row in range(120)]
    fit = ibp.fit(ibp.IBP(), noise, covariates=pairs, draws=50, chains=2, seed=0)
    assert not fit.checks.loc["predictions", "passed"]


def test_the_command_reads_covariates_as_it_reads_the_rest_of_their_table(tmp_path):
    lines = [
        "site_id\tdose\tx\ty",
        *(f"0{i % 3 + 1}\t{i + 1}.250\t{i},5\t{i % 4}" for i in range(12)),
    ]
    (path := tmp_path / "data.tsv").write_text("\n".join(lines))
    for names in ["site_id", "dose"], ["1", "2"]:
        reading, covariates = load_with_covariates(Request(path, command=True), names)
        assert [*reading.data] == ["x", "y"]
        assert [*covariates["site_id"][:3]] == ["01", "02", "03"]
        assert [*covariates["dose"][:2]] == [1250, 2250]
