"""Raw recordings, from the plainest call to the pictures."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpyro.infer import MCMC

import ibpzoo as ibp
from benchmarks import recordings
from ibpzoo.cli import main
from ibpzoo.data.recordings import as_row, is_samples
from ibpzoo.models.common.autoregression import without_dropouts
from tests import prepared

MODEL = ibp.TransformedIBP(repeats=True)


@pytest.fixture(scope="module")
def truth():
    return prepared.raw_recording()


@pytest.fixture
def fit():
    return prepared.loaded("raw")


def f1(table, truth):
    hits = (recordings.paired(table["peak"].to_numpy(), truth.peaks, 3) >= 0).sum()
    return 2 * hits / (len(table) + len(truth.peaks))


@pytest.mark.slow
def test_events_under_drift_hum_and_a_dropout_are_found_with_no_setting(truth):
    fit = prepared.sampled("raw")
    assert (fit.n_features, fit.model.amplitudes, fit.model.spacing) == (3, "positive", 0)
    assert f1(fit.occurrences(), truth) > 0.97
    assert fit.model.temperature == 1
    assert fit.checks.loc["model", "passed"]


def test_each_event_is_one_line_at_its_peak_in_the_datas_own_time(truth, fit):
    table = fit.occurrences()
    assert f1(table, truth) > 0.97
    assert table["peak"].is_monotonic_increasing
    assert table["probability"].median() == 1
    np.testing.assert_allclose(table["time"], table["peak"] / 1000)
    stamps = pd.date_range("2020-01-01", periods=truth.X.size, freq="ms")
    again = fit.occurrences(pd.DataFrame({"when": stamps, "volts": truth.X[0] + 40}))
    assert (again["time"] == stamps[again["peak"]]).all()
    assert f1(again, truth) > 0.97
    assert "time" not in fit.occurrences(truth.X[0])


@pytest.mark.parametrize("length", [200, 1000, 1333])
def test_a_short_piece_has_its_events_up_to_its_end(truth, fit, length):
    piece = truth.X[0, truth.peaks[20] + 30 - length : truth.peaks[20] + 30]
    assert (fit.occurrences(piece)["peak"] - (length - 30)).abs().min() <= 1


def test_the_summary_says_what_was_chosen_and_that_the_sensor_dropped_out(fit):
    words = " ".join(str(fit).split())
    assert "on 1 row of 15,000 samples" in words
    assert "autoregression of order" in words
    assert "501 samples are taken as missing" in words
    assert "The checks are of the shapes, and not of each event." in words
    assert "column means" not in str(fit).splitlines()[0]


def test_gaps_are_filled_from_the_events_and_the_noise_around_them(truth, fit):
    x = pd.Series(truth.X[0], name="volts")
    is_hidden = (np.arange(len(x)) % 50 < 3) & ~np.isnan(without_dropouts(truth.X)[0])
    filled = fit.impute(x.mask(is_hidden))
    assert isinstance(filled, pd.Series)
    np.testing.assert_array_equal(filled[~is_hidden], x[~is_hidden])
    assert (filled - x)[is_hidden].std() < 0.12  # the hum alone has 0.37, and the drift 2
    copies = fit.impute(x.mask(is_hidden).to_numpy(), draws=2)
    assert copies.shape == (2, len(x))
    assert 0.11 < (copies - x.to_numpy())[:, is_hidden].std() < 0.17


def test_a_recording_scores_above_its_mirror_image(truth, fit):
    assert fit.score(truth.X[0]).item() > fit.score(-truth.X[0]).item() + 1000


def test_the_timeline_has_every_event(fit):
    trace, lanes, close = fit.plot_parts().axes
    assert sum(len(line.get_xdata()) for line in lanes.lines) == len(fit.occurrences())
    assert trace.get_xlim() == pytest.approx((0, 14.999))
    assert close.texts


@pytest.mark.slow
def test_a_checkpoint_a_file_and_the_command_all_give_the_same_fit(truth, tmp_path):
    fit = prepared.sampled("raw")
    data, out, kept, listed = (str(tmp_path / n) for n in ("x.csv", "a.nc", "b.nc", "events.csv"))
    pd.DataFrame({"time": np.arange(15_000) / 1000, "volts": truth.X[0]}).to_csv(data, index=False)
    for draws in "10", "20":
        flags = f"--repeats --seed 0 --chains 2 --draws {draws}".split()
        assert main(["fit", data, "--out", out, "--checkpoint", kept, *flags]) == 0
    again = ibp.load(out)
    np.testing.assert_allclose(again.features, fit.features, atol=1e-4)
    more = ibp.load(shutil.copy(kept, tmp_path / "c.nc")).sample_more(2).posterior
    xr.testing.assert_identical(more["features"], again.sample_more(2).posterior["features"])
    assert main(["occurrences", out, data, "--out", listed]) == 0
    np.testing.assert_allclose(pd.read_csv(listed)["time"], fit.occurrences()["time"])
    assert main(["report", out, "--rows"]) == 0
    assert (tmp_path / "a.html").read_text().count("the events of feature") == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_units_that_differ_only_in_size_are_kept_apart_on_named_channels():
    rng = np.random.default_rng(0)
    shape = np.outer(np.hanning(14) * np.sin(np.arange(14) / 2), [1, -0.4, 600])
    x = rng.normal(size=(12_000, 3)) * [0.05, 0.05, 30]
    starts, units = 60 * rng.permutation(199)[:150] + rng.integers(40, size=150), np.arange(150) % 3
    for start, unit in zip(starts, units, strict=True):
        x[start : start + 14] += (1 + unit) * shape
    table = pd.DataFrame(x, columns=["tip", "$ring$", "shaft"])
    fit = ibp.fit(MODEL, table, chains=2, draws=20, seed=0)
    assert (fit.n_features, fit.model.amplitudes) == (3, None)
    events = fit.occurrences(table[table.columns[::-1]])
    assert len({*zip(events["feature"], units[np.argsort(starts)], strict=True)}) == 3
    assert [axis.get_ylabel() for axis in fit.plot_parts().axes[2:]] == [*table]
    with pytest.raises(ValueError, match="X has 2 channels, and the fit has 3"):
        fit.occurrences(x[:, :2])


@pytest.mark.slow
def test_a_fits_model_can_be_sampled_by_numpyros_mcmc(truth, fit):
    mcmc = MCMC(ibp.Kernel(fit.model), num_warmup=16, num_samples=4, progress_bar=False)
    mcmc.run(jax.random.key(0), truth.X)
    assert (mcmc.get_samples()["Z"].sum(-1) == 3).all()
    features = mcmc.get_samples()["features"][-1][mcmc.get_samples()["Z"][-1, 0] > 0]
    np.testing.assert_allclose(np.abs(features).max(1), 1, atol=0.15)


@pytest.mark.parametrize(
    ("shape", "frame", "expected"),
    [
        ((500,), None, True),
        ((500,), 20, True),
        ((400, 4), None, True),
        ((399, 4), None, False),
        ((9000, 65), None, False),
        ((6400, 64), 8, False),
        ((300, 4), 20, True),
    ],
)
def test_only_a_long_array_is_one_recording(shape, frame, expected):
    assert is_samples(MODEL.replace(feature_shape=frame), np.zeros(shape)) == expected
    assert not is_samples(ibp.TransformedIBP(), np.zeros(shape))


def test_a_recording_becomes_one_row_with_its_channels_last():
    assert as_row([1.0, 2.0, 3.0]).shape == as_row(np.ones((3, 1))).shape == (1, 3)
    row = as_row(pd.DataFrame({"a": [5, 4, 6], "t": [0.0, 0.5, 1.0], "b": [1, 1, 2]}))
    assert row.dims == ("row", "y", "time", "channel")
    assert (row["time"].values.tolist(), row["channel"].values.tolist()) == (
        [0, 0.5, 1],
        ["a", "b"],
    )


def test_a_held_value_is_a_dropout_but_coarse_steps_and_silence_are_not():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1, 5000))
    x[0, 1000:1040] = 0
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(without_dropouts(x))), range(1000, 1040))
    coarse = np.round(0.35 * x[:, 2000:])
    silent = x * (np.arange(5000) % 100 < 10)
    for kept in coarse, silent:
        assert not np.isnan(without_dropouts(kept)).any()


def test_simulated_occurrences_keep_the_spacing():
    model = ibp.TransformedIBP(ibp.LinearGaussian(), feature_shape=4, repeats=True, spacing=9)
    occurs = ibp.simulate(model.replace(alpha=5.0), 3, 400, seed=0)["occurs"].sum("stick").values
    gaps = np.concatenate([np.diff(np.flatnonzero(row)) for row in occurs])
    assert (occurs.max(), gaps.min()) == (1, 9)
