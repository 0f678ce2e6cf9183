"""``fit`` of a NumPyro function, from the call to its predictions and its files."""

import dataclasses
import itertools
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from scipy.special import logsumexp
from scipy.stats import norm

import ibpzoo as ibp
from ibpzoo.analysis.exporting import arviz
from ibpzoo.cli import main
from ibpzoo.programs import chains
from ibpzoo.system.interrupts import Interrupted
from tests.programs.planted import BETA, data, model

X, GIVEN, Z = data(1)
X.iloc[3, 2] = np.nan
STORED = Path(__file__).parents[1] / "stored"


def fitted(function=model, table=X, **options):
    return ibp.fit(function, table, **{"model_kwargs": GIVEN, "seed": 0, "draws": 200} | options)


@pytest.fixture(scope="module")
def fit():
    return fitted()


@pytest.fixture(scope="module")
def order(fit):
    """The true feature that each reported one is."""
    return (fit.codes.values.T @ Z).argmax(1)


def test_the_features_are_found_and_the_users_sites_follow_them(fit, order):
    assert fit.converged
    assert fit.checks["passed"].all()
    np.testing.assert_allclose(fit.codes, Z[:, order], atol=0.1)
    assert list(fit.codes["row"]) == list(X.index)
    assert fit.features.dims == ("feature", "column")
    assert list(fit.features["column"]) == list(X)
    assert fit.posterior["effects"].shape == (4, 200, 2, 6)

    table = arviz().summary(fit.to_arviz(), var_names="beta")
    np.testing.assert_allclose(table["mean"].astype(float), BETA[order], atol=0.15)
    assert (fit.posterior["beta"].std(["chain", "draw"]) < 0.1).all()
    assert fit.get_samples()["beta"][:, 0].std() > 1, "the labels must have switched"
    assert "model, on 80 rows: 2 features." in str(fit)


def test_a_site_passed_none_is_predicted_and_gaps_are_filled(fit, order):
    new, given, truth = data(2, rows=30)
    whole = new.copy()
    new.iloc[:, 0] = np.nan
    rows = {"model_kwargs": {"covariate": given["covariate"]}}
    drawn = fit.predict(new.iloc[:, ::-1], draws=150, **rows)
    assert drawn["Z"].shape == (150, 30, 2)
    assert list(drawn["row"]) == list(new.index)
    assert np.abs(drawn["y"].mean("draw") - truth @ BETA).mean() < 0.15
    assert drawn["y"].std("draw").median() == pytest.approx(0.3, rel=0.15)
    np.testing.assert_allclose(drawn["X"][0, :, 1:], new.iloc[:, 1:], rtol=1e-6)
    assert np.abs(fit.encode(new, **rows) - truth[:, order]).mean() < 0.05
    assert (fit.impute(new, **rows) - whole)["a"].std() < 0.55
    assert fit.impute().drop(index="pupil 3").equals(X.drop(index="pupil 3"))
    with pytest.raises(ValueError, match="does not run with covariate=None"):
        fit.predict(new)
    with pytest.raises(ValueError, match="lacks the column 'a'"):
        fit.predict(new.iloc[:, 1:], **rows)


def test_the_log_likelihood_has_z_summed_out(fit):
    groups = fit.to_arviz(log_likelihood=True, posterior_predictive=True, draws=3)
    place = int(groups.posterior["draw"][1])
    draw = {name: values[2, place] for name, values in fit.get_samples(True).items()}
    z_patterns = np.array(list(itertools.product([0, 1], repeat=4)))
    means = z_patterns @ draw["effects"] + draw["slope"] * GIVEN["covariate"][:, None, None]
    joint = np.nansum(norm.logpdf(X.values[:, None], means, 0.4), -1)
    joint += norm.logpdf(GIVEN["y"][:, None], z_patterns @ draw["beta"], 0.3)
    joint += np.log(np.where(z_patterns, draw["Z_sticks"], 1 - draw["Z_sticks"]).clip(1e-30)).sum(1)
    np.testing.assert_allclose(groups.log_likelihood["X"][2, 1], logsumexp(joint, 1), atol=0.01)
    assert groups.posterior_predictive["y"].shape == (4, 3, 80)

    scores = fit.score(X, model_kwargs=GIVEN)
    means = logsumexp(groups.log_likelihood["X"], (0, 1)) - np.log(12)
    assert np.abs(scores - means).mean() < 0.2


def test_a_saved_fit_opens_without_its_code_and_carries_on_with_it(fit, tmp_path, capsys):
    path = tmp_path / "own.nc"
    fit.save(path)
    bare = ibp.load(path)
    xr.testing.assert_identical(bare.posterior, fit.posterior)
    assert str(bare) == str(fit)
    with pytest.raises(ValueError, match=r"load\(path, model=model\)"):
        bare.impute()
    with pytest.raises(ValueError, match="not the model that was fitted"):
        ibp.load(path, lambda X, covariate, y: model(X, 2 * covariate, y)).impute()
    xr.testing.assert_identical(
        ibp.load(path, model).sample_more(5).posterior, fit.sample_more(5).posterior
    )

    main(["report", str(path)])
    page = path.with_suffix(".html").read_text()
    assert "&lt;b&gt;f" in page
    assert "<b>f</b>" not in page
    assert "pupil" not in page
    main(["summary", str(path), "--plot", str(tmp_path / "features.png")])
    assert "Both features are stable." in capsys.readouterr().out


def test_a_fit_saved_without_its_data_holds_no_row(fit, tmp_path):
    fit.save(tmp_path / "shared.nc", data=False)
    assert b"pupil" not in (tmp_path / "shared.nc").read_bytes()
    shared = ibp.load(tmp_path / "shared.nc", model)
    assert "adjusted" not in shared.posterior
    assert shared._fitted.X is None
    assert not shared._fitted.kwargs
    with pytest.raises(ValueError, match="that the fit was made from"):
        shared.sample_more(5, X=X + 1, model_kwargs=GIVEN)
    assert shared.sample_more(5, X=X, model_kwargs=GIVEN).posterior.sizes["draw"] == 205


def test_an_argument_that_was_not_saved_is_asked_for_and_a_tables_columns_go_by_name(fit):
    outline = fit._outline._replace(keywords=("covariate", "y", "room"), columns={"y": ["a", "b"]})
    other = ibp.ProgramFit(fit._fitted._replace(outline=outline), model)
    with pytest.raises(ValueError, match="'room' was not saved"):
        other.predict(X, model_kwargs=GIVEN)
    call = other._call(X, {"room": 4, "y": X[["b", "a"]]})
    np.testing.assert_array_equal(call.kwargs["y"], X[["a", "b"]])


def test_an_interrupted_fit_resumes_from_its_checkpoint_to_the_same_draws(fit, tmp_path):
    path, extended = tmp_path / "run.nc", chains.Chains.extended

    def interrupting(self, *arguments):
        if self.made > 20:
            raise KeyboardInterrupt
        return extended(self, *arguments)

    with mock.patch.object(chains.Chains, "extended", interrupting), pytest.warns(Interrupted):
        assert fitted(checkpoint=path).posterior.sizes["draw"] == 30
    with pytest.raises(ValueError, match="other data"):
        fitted(table=X + 1, checkpoint=path)
    with pytest.raises(ValueError, match="fit of a NumPyro function"):
        ibp.fit(ibp.IBP(), X, checkpoint=path)
    xr.testing.assert_identical(fitted(checkpoint=path, seed=None).posterior, fit.posterior)


def test_the_verdict_sees_noise_that_the_model_lacks_and_chains_that_differ(fit):
    noisy = X + np.random.default_rng(0).normal(0, 0.8, X.shape)
    with pytest.warns(UserWarning, match="converge|truncation"):
        misfit = fitted(table=noisy, draws=40)
    assert "residuals of 'X' are larger" in misfit.checks["detail"]["model"]

    run = fit._fitted.chains
    shuffled = run.kept.sites["Z"].copy()
    shuffled[0] = shuffled[0, :, ::-1]
    draws = run.kept._replace(sites=run.kept.sites | {"Z": shuffled})
    odd = ibp.ProgramFit(fit._fitted._replace(chains=dataclasses.replace(run, draws=draws)), None)
    assert not odd.converged
    assert list(odd.stability) == [0.75, 0.75]


def test_draws_are_thinned_to_a_budget(fit, monkeypatch):
    monkeypatch.setattr(chains, "MOST_BYTES", 2**20)
    thinned = fit.sample_more(56).posterior
    assert list(thinned["draw"]) == list(range(0, 256, 4))
    np.testing.assert_array_equal(thinned["slope"][:, :50], fit.posterior["slope"][:, ::4])


def test_the_stored_fit_of_a_function_opens_whole_and_carries_on():
    stored = ibp.load(STORED / "version-7-function.nc", model)
    results = xr.load_dataset(STORED / "version-7-function.nc", group="results", engine="h5netcdf")
    np.testing.assert_allclose(stored.codes, results["codes"], atol=1e-6)
    np.testing.assert_allclose(stored.features, results["features"], atol=1e-5)
    assert list(stored.codes["row"]) == list(X.index)
    assert stored.sample_more(2).posterior.sizes["draw"] == 12
