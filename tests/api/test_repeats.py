"""Parts that occur many times, from the call to the pictures."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpyro.infer import MCMC
from scipy.signal import lfilter
from scipy.special import logsumexp

import ibpzoo as ibp
from benchmarks import recordings
from ibpzoo.cli import main
from tests import listed, prepared
from tests.densities import assert_density
from tests.listed import CLIP

MODEL = prepared.REPEATS
SHORT = {"chains": 2, "draws": 40, "seed": 0}


@pytest.fixture(scope="module")
def truth():
    return prepared.recording()


@pytest.fixture
def fit():
    return prepared.loaded("repeats")


@pytest.mark.slow
def test_a_recording_gives_its_three_templates_and_their_times(truth):
    fit = prepared.sampled("repeats")
    table = fit.occurrences()
    assert " ".join(table) == "row feature peak x factor flipped amplitude probability"
    assert fit.n_features == 3
    assert recordings.f1_of_events(table["feature"].values, table["x"].values, truth) > 0.97
    assert table["x"].is_monotonic_increasing
    assert table["probability"].median() == 1
    assert table["amplitude"].std() == pytest.approx(truth.amplitudes.std(), abs=0.04)
    np.testing.assert_array_equal(fit.codes, [[1, 1, 1]])
    np.testing.assert_allclose(fit.amplitudes, 1, atol=0.1)
    assert fit.offset.shape == (15_000,)
    assert fit.checks.loc["model", "passed"]
    assert (np.diff(table["feature"].value_counts().sort_index()) <= 2).all()
    with pytest.raises(ValueError, match="Use occurrences"):
        fit.locate()


@pytest.mark.slow
def test_it_predicts_gaps_and_takes_a_recording_of_another_length(truth, fit):
    X = truth.X[:, :3000]
    gaps = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    assert (fit.impute(gaps) - X)[np.isnan(gaps)].std() < 0.115
    assert (fit.impute(gaps, 4) - X)[:, np.isnan(gaps)].std() == pytest.approx(0.148, abs=0.015)
    whole, part = fit.occurrences().query("x < 2950"), fit.occurrences(gaps).query("x < 2950")
    assert (recordings.paired(part["x"].values, whole["x"].values, 1) >= 0).mean() > 0.9
    np.testing.assert_allclose(fit.encode(gaps, amplitudes=True), 1, atol=0.25)
    assert fit.score(gaps) > fit.score(gaps[:, ::-1]) + 100


def test_a_recording_with_times_has_its_events_in_seconds(truth, fit):
    times = np.arange(truth.X.shape[1]) / 250
    table = fit.occurrences(xr.DataArray(truth.X, {"time": times}, ("row", "time")))
    assert recordings.f1_of_events(table["feature"].values, table["x"].values, truth) > 0.97
    np.testing.assert_allclose(table["time"], table["peak"] / 250)
    assert MODEL.layout((1, 500, 3)).feature == (1, 24, 3)


@pytest.mark.slow
def test_it_is_saved_carried_on_drawn_and_written_by_the_command(tmp_path, capsys):
    fit = prepared.sampled("repeats")
    fit.save(tmp_path / "fit.nc")
    again = ibp.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(again.sample_more(2).posterior, fit.sample_more(2).posterior)
    files = [str(tmp_path / name) for name in ("fit.nc", "times.csv", "marks.png")]
    assert main(["occurrences", files[0], "--out", files[1], "--plot", files[2]]) == 0
    table = pd.read_csv(files[1])
    pd.testing.assert_frame_equal(table, fit.occurrences(), check_dtype=False)
    assert f"Wrote {len(table)} occurrences" in capsys.readouterr().out
    marks = fit.plot_parts().axes[1].lines
    assert sum(len(line.get_xdata()) for line in marks) == len(table)
    assert all(axis.collections for axis in fit.plot_features().axes)
    assert "n_occurrences" in fit.to_arviz().posterior


@pytest.mark.slow
def test_the_command_fits_it_a_checkpoint_carries_it_on_and_there_is_a_report(truth, tmp_path):
    fit = prepared.sampled("repeats")
    np.savetxt(tmp_path / "signal.csv", truth.X.T)
    data, out, kept = (str(tmp_path / name) for name in ("signal.csv", "fit.nc", "kept.nc"))
    flags = "--repeats --edges clip --amplitudes positive --feature-shape 24 --seed 0"
    call = ["fit", data, "--out", out, "--checkpoint", kept, *flags.split()]
    for draws in "10", "20":
        assert main([*call, "--draws", draws]) == 0
    np.testing.assert_allclose(ibp.load(out).features, fit.features, atol=1e-6)
    fit.report(tmp_path / "fit.html", rows=True)
    assert "The start of row 0" in (tmp_path / "fit.html").read_text()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model does not fit")
def test_correlated_noise_is_not_taken_for_occurrences(truth):
    slow = lfilter([0.08] * 3, 1, np.random.default_rng(0).normal(size=truth.X.shape))
    fit = ibp.fit(MODEL, truth.X + slow, **prepared.REPEATS_RUN)
    table = fit.occurrences()
    assert recordings.f1_of_events(table["feature"].values, table["x"].values, truth) > 0.9
    assert fit.model.temperature == 1


def test_what_makes_no_sense_is_refused_with_the_remedy():
    refused = {
        "edges must be 'clip'": lambda: ibp.Translations(edges="wrap"),
        "anchored does not go": lambda: ibp.TransformedIBP(repeats=True, anchored=True),
        "needs features that move": lambda: ibp.TransformedIBP(None, ibp.Flips(), repeats=True),
        "need LinearGaussian": lambda: ibp.TransformedIBP(ibp.NoisyOr(), amplitudes="signed"),
    }
    for message, call in refused.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_model_without_repeats_lists_what_locate_finds(scenes_fit, scenes):
    table, places = scenes_fit.occurrences(scenes.X[:4]), scenes_fit.locate(scenes.X[:4])
    located = places.to_dataframe().dropna().reset_index()
    both = table.merge(located, on=["row", "feature", "y", "x"])
    assert len(both) == len(table) == len(located) > 4
    assert (both["probability_x"] <= both["probability_y"] + 1e-6).all()
    assert both["probability_x"].median() > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:The model does not fit")
@pytest.mark.usefixtures("unoptimised")
def test_log_joint_is_the_models_density_and_its_draws_reach_arviz():
    transforms = CLIP * ibp.Flips()
    model = ibp.TransformedIBP(
        ibp.LinearGaussian(),
        transforms,
        (2, 2),
        amplitudes="signed",
        max_features=3,
    )
    X = 30 + 5 * ibp.simulate(model, 3, (3, 4, 2), seed=1)["X"].values
    X[0, 1] = np.nan
    fit = ibp.fit(model, X, warmup=0, draws=60, chains=2, seed=0)
    assert fit.posterior["Z"].any()
    assert_density(fit, X, tolerance=0.01)
    data = fit.to_arviz(log_likelihood=True, posterior_predictive=True, draws=3)
    assert np.isfinite(data.log_likelihood["X"]).all()
    assert data.posterior_predictive["X"].mean() == pytest.approx(np.nanmean(X), abs=3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:.*values are 1")
@pytest.mark.usefixtures("unoptimised")
def test_the_score_is_near_the_sum_over_every_explanation():
    model = listed.repeating(ibp.LinearGaussian(0.3, 1.2, offset=False), CLIP, 3, 1)
    X = 0.3 * np.random.default_rng(0).normal(size=(12, 10))
    X[np.arange(12)[:, None], np.arange(12)[:, None] % 7 + np.arange(3)] += [2, -1, 1.5]
    X[:4, 6:9] += [2, -1, 1.5]
    fit, matrices = ibp.fit(model, X, chains=1, draws=1, seed=0), listed.clipped((10,), (3,))
    draw = fit.posterior.isel(chain=0, draw=0)
    every = np.arange(2**10)[:, None] >> np.arange(10) & 1
    odds = (draw["occurrence_rate"] * draw["sticks"]).item()
    prior = every.sum(1) * np.log(odds) - 10 * np.log1p(odds)
    made = every @ (matrices @ draw["features"].values[0])
    fits = dist.Normal(made, 0.3).log_prob(X[:, None]).sum(-1)
    np.testing.assert_allclose(fit.score(X), logsumexp(fits + prior, 1), atol=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*values are 1")
def test_numpyros_mcmc_samples_it_exactly_and_refuses_a_site_that_depends_on_z():
    case = listed.CASES["image"]
    settings = {"num_chains": 32, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(ibp.Kernel(case.model), num_warmup=0, num_samples=4100, **settings)
    mcmc.run(jax.random.key(0), case.X)
    draws = {name: np.asarray(a)[:, 100:] for name, a in mcmc.get_samples(True).items()}
    listed.assert_exact(case, draws["occurs"], draws["features"], 0)

    def larger(X):
        numpyro.sample("y", dist.Normal(case.model.sites(X)["Z"].sum(1)), obs=np.ones(1))

    with pytest.raises(ValueError, match="cannot take that into account"):
        MCMC(ibp.Kernel(larger), num_warmup=0, num_samples=1).run(jax.random.key(0), case.X)


@pytest.mark.slow
def test_turned_shapes_that_hang_over_the_edge_come_back_whole_from_a_loose_frame():
    rng = np.random.default_rng(0)
    shapes = np.array([[[1, 0, 0], [1, 0, 0], [1, 1, 1]], [[1, 1, 1], [1, 0, 1], [1, 1, 1]]])
    X = np.zeros((80, 14, 14))
    for image in X:
        for k in rng.choice(2, 2, replace=True):
            top, left = rng.integers(12, size=2)
            image[top : top + 3, left : left + 3] += np.rot90(shapes[k], rng.integers(4))
    X = (X[:, 1:-1, 1:-1] > 0) ^ (rng.random((80, 12, 12)) < 0.005)
    transforms = CLIP * ibp.Rotations([0, 90, 180, 270])
    fit = ibp.fit(ibp.TransformedIBP(None, transforms, (5, 5), repeats=True), X, **SHORT)
    assert sorted((fit.features.values > 0.5).sum((1, 2))) == [5, 8]
    assert len(fit.occurrences()) == pytest.approx(160, abs=12)
    assert len(fit.plot_parts().axes) == 8
    assert set(fit.occurrences()["degrees"]) == {0, 90, 180, 270}


@pytest.mark.slow
def test_a_recording_at_another_level_has_the_same_events(truth, fit):
    columns = ["feature", "x"]
    usual = fit.occurrences(truth.X)[columns]
    for level in 0.2, -30:  # two deviations of the noise, and far beyond any event
        shifted = fit.occurrences(truth.X + level)[columns]
        assert len(shifted) == len(usual)
        assert (shifted == usual).all(axis=1).mean() > 0.97
    assert "occurrences() lists those of the single likeliest" in " ".join(str(fit).split())
