"""``to_arviz``, under whichever ArviZ is installed."""

import itertools

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from matplotlib import pyplot
from scipy.special import logsumexp

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.analysis.exporting import arviz
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:Estimated shape")


@pytest.fixture(autouse=True)
def _no_windows():
    matplotlib.use("Agg")
    yield
    pyplot.close("all")


@pytest.mark.slow
@pytest.mark.libraries
def test_the_manuals_examples_run(run_examples):
    names = run_examples("arviz.md")
    assert list(names["ranking"].index) == ["free", "one feature"]
    assert float(names["table"].loc["noise", "mean"]) == pytest.approx(0.5, abs=0.03)
    assert 0.01 < names["share"] < 0.99


@pytest.mark.slow
@pytest.mark.parametrize("estimated", [False, True])
def test_the_log_likelihood_sums_over_every_z_and_r_of_every_column(
    estimated, tile_rows, monkeypatch
):
    if estimated:
        monkeypatch.setattr("ibpzoo.engines.explainers.particles.EXACT_CELLS", 4)
        monkeypatch.setattr("ibpzoo.engines.explainers.particles.PARTICLES", 64)
    case = tiny.CASES["scaled gaussian that moves, with a gap"]
    tile_rows(2)
    fit = tiny.fit(case, 40)
    tile_rows(512)
    result = fit.to_arviz(log_likelihood=True, draws=2)
    draws, errors = result.posterior, []
    assert (draws["n_active"] < 2).any()
    placings = np.concatenate([0 * case.matrices[:1], case.matrices])
    for at in np.ndindex(64, 2):
        sticks, features, offset = (draws[n].values[at] for n in ("sticks", "features", "offset"))
        chances, terms = np.c_[1 - sticks, np.outer(sticks, case.priors[0])], []
        for ways in itertools.product(range(5), repeat=2):
            mean = offset + np.einsum("kpf,kf->p", placings[list(ways)], features)
            cells = scipy.stats.norm.logpdf(case.X, mean, 0.6)
            terms.append(np.nansum(cells, 1) + np.log(chances[[0, 1], ways]).sum())
        errors.append(result.log_likelihood["X"].values[at] - logsumexp(terms, 0))
    assert np.abs(errors).mean() < (0.03 if estimated else 1e-4)


@pytest.mark.parametrize("kept", [True, False], ids=["Z is kept", "Z is not"])
def test_replicates_are_the_data_with_new_noise(blocks, blocks_fit, kept):
    fit = blocks_fit
    if not kept:
        sites = {name: a for name, a in fit._run.draws.kept().items() if name != "Z"}
        fit = ibp.Fit(
            fit._run.replace(draws=fit._run.draws._replace(chunks=(sites,))), blocks.X, ""
        )
    again = fit.to_arviz(posterior_predictive=True, draws=20).posterior_predictive["X"]
    assert again.shape == (4, 20, *blocks.X.shape)
    assert (again - blocks.X).std() == pytest.approx(0.5 * 2**0.5, rel=0.04)
    assert again.std(("chain", "draw")).mean() == pytest.approx(0.5, rel=0.1)


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.usefixtures("unoptimised")
def test_every_group_has_the_datas_names_and_arviz_takes_them(tmp_path):
    rng = np.random.default_rng(0)
    values = planted.gaussian(rng, 30, 2, 5).X
    values[0, 0] = values[1] = np.nan
    X = pd.DataFrame(values, [f"person {n}" for n in range(30)], list("abcde"))
    fit = ibp.fit(ibp.IBP(max_features=3), X, draws=200, warmup=0, seed=0)
    result = fit.to_arviz(log_likelihood=True, posterior_predictive=True, draws=50)
    for group in "posterior", "log_likelihood", "posterior_predictive", "observed_data":
        assert list(result[group]["row"].values) == list(X.index)
    for group in "sample_stats", "log_likelihood", "posterior_predictive":
        np.testing.assert_array_equal(result[group]["draw"], np.arange(2, 200, 4))
    assert result.posterior["noise"].dims == ("chain", "draw", "column")
    assert np.isfinite(result.posterior_predictive["X"]).all()
    np.testing.assert_allclose(result.log_likelihood["X"].sel(row="person 1"), 0, atol=3e-3)

    assert {"noise[c]", "Z[person 3, 0]"} <= set(arviz().summary(result).index)
    some = {"var_names": ["Z", "n_active", "noise"], "coords": {"row": ["person 0"]}}
    assert arviz().plot_trace(result, **some) is not None
    assert arviz().plot_rank(result, **some) is not None
    loo = arviz().loo(result, pointwise=True)
    elpd = loo.elpd if hasattr(loo, "elpd_i") else loo.elpd_loo
    assert fit.score(X).sum() - 40 < elpd < fit.score(X).sum()
    result.to_netcdf(str(tmp_path / "result.nc"))


def test_supervised_fits_say_what_they_cannot_give(gaussian_fit, probit_fit):
    assert "coefficients" in probit_fit.to_arviz(draws=10).posterior
    with pytest.raises(ValueError, match=r"no p\(x\)"):
        probit_fit.to_arviz(log_likelihood=True)
    with pytest.warns(UserWarning, match="Triplets tie the rows together"):
        result = gaussian_fit.to_arviz(log_likelihood=True, draws=5)
    assert np.isfinite(result.log_likelihood["X"]).all()


def test_data_that_was_not_saved_is_asked_for(blocks, blocks_fit):
    fit = ibp.Fit(blocks_fit._run, None, blocks_fit._digest)
    with pytest.raises(ValueError, match=r"to_arviz\(..., X=X\)"):
        fit.to_arviz(log_likelihood=True)
    with pytest.raises(ValueError, match="not the data"):
        fit.to_arviz(X=blocks.X + 1)
    np.testing.assert_array_equal(fit.to_arviz(X=blocks.X).observed_data["X"], blocks.X)


def test_each_moves_acceptance_rate_is_a_sample_statistic_and_is_saved(blocks_fit, tmp_path):
    rates = blocks_fit.to_arviz(draws=500).sample_stats["acceptance_rate"]
    means = rates.mean(("chain", "draw")).to_series()
    assert list(means.index) == [
        "hyperparameters",
        "complement",
        "sticks",
        "alpha",
        "birth_or_death",
    ]
    assert means["sticks"] == 1
    assert 0 < means["complement"] < 0.5
    blocks_fit.save(tmp_path / "fit.nc")
    saved = ibp.load(tmp_path / "fit.nc").to_arviz().sample_stats["acceptance_rate"]
    rates = blocks_fit.to_arviz().sample_stats["acceptance_rate"]
    assert saved.identical(rates.sel(draw=saved["draw"]))
