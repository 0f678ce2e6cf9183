"""Objects that hide each other, from the call to the pictures."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpyro.infer import MCMC, Predictive
from scipy import stats
from scipy.special import logsumexp

import ibpzoo as ibp
from benchmarks import sprites
from ibpzoo.cli import main
from tests import listed, occluded, prepared
from tests.densities import assert_density
from tests.listed import CLIP

SHORT = prepared.OPAQUE_RUN


@pytest.fixture(scope="module")
def truth():
    return prepared.film()


@pytest.fixture
def fit():
    return prepared.loaded("opaque")


@pytest.mark.slow
def test_sprites_come_back_whole_from_a_loose_frame(truth):
    fit = prepared.sampled("opaque")
    assert fit.masks.shape == fit.features.shape[:3] == (4, 10, 10)
    assert sprites.best_ious(truth.masks, fit.masks.values > 0.5).min() == 1
    assert np.abs(fit.features.values[fit.masks.values == 0]).max() == 0
    np.testing.assert_allclose(
        fit.posterior["aligned_features"].mean(("chain", "draw")), fit.features, atol=1e-4
    )
    bare = truth.owner == 0
    assert (fit.offset.values - truth.clean)[bare].std() < 0.01
    assert fit.checks["passed"][["features", "model"]].all()


def test_segments_are_the_lines_of_the_occurrences_in_their_order_of_depth(truth, fit):
    table, segments = fit.occurrences(truth.X[:16]), fit.segment(truth.X[:16]).values
    shown, masks = np.zeros((16, 42, 42), int), fit.masks.values > 0.5
    table["number"] = table.groupby("row").cumcount() + 1
    for line in table.sort_values("depth", ascending=False).itertuples():
        top, left = int(line.y + 5.5), int(line.x + 5.5)
        shown[line.row, top : top + 10, left : left + 10][masks[line.feature]] = line.number
    np.testing.assert_array_equal(segments, shown[:, 10:-10, 10:-10])
    for found, true in zip(segments, truth.owner, strict=False):
        assert (
            len({*zip(found.flat, true.flat, strict=True)})
            == len({*true.flat})
            == len({*found.flat})
        )
    assert (table.groupby("row")["depth"].max() == table.groupby("row").size() - 1).all()


@pytest.mark.slow
def test_a_game_with_no_noise_gives_its_three_objects_with_no_setting():
    fit = prepared.sampled("game")
    assert (fit.masks.values > 0.5).sum((1, 2)).tolist() == [16, 16, 2]
    np.testing.assert_allclose(fit.offset, prepared.game()[1], atol=0.5)
    assert fit.stability.min() == 1


def test_objects_enter_from_off_the_screen_and_come_with_their_boxes():
    fit, (X, court) = prepared.loaded("game"), prepared.game()
    table, segments = fit.occurrences(), fit.segment().values
    np.testing.assert_array_equal(segments > 0, (court != X).any(-1))
    assert table["y"].min() < 0 < 29 < table["y"].max()
    boxed = np.zeros(segments.shape, bool)
    for line in table.itertuples():
        boxed[line.row, line.top :, line.left :][: line.height, : line.width] = True
    np.testing.assert_array_equal(boxed, segments > 0)
    # A ball that might be just off the screen is not counted as being in the frame.
    has_ball = (X == 235).any((1, 2, 3))
    for codes in fit.codes, fit.encode(X):
        np.testing.assert_allclose(codes[:, 2], has_ball, atol=0.3)


def test_what_makes_no_sense_is_refused_with_the_remedy(scenes_fit):
    refused = {
        "Use TransformedIBP": lambda: ibp.IBP(ibp.Opaque()),
        "amplitudes need": lambda: ibp.TransformedIBP(ibp.Opaque(), amplitudes="signed"),
        "anchored does not go": lambda: ibp.TransformedIBP(ibp.Opaque(), anchored=True),
        "is for images": lambda: ibp.fit(ibp.TransformedIBP(ibp.Opaque()), np.eye(4) + 0.5),
        "True or False": lambda: ibp.Opaque(background=0.5),
        "Only opaque features have masks": lambda: scenes_fit.masks,
    }
    for message, call in refused.items():
        with pytest.raises((ValueError, TypeError, AttributeError), match=message):
            call()


def test_parts_that_add_have_segments_too(scenes_fit, scenes):
    X, segments = scenes.X[:4], scenes_fit.segment(scenes.X[:4]).values
    assert ((segments > 0) == X).mean() > 0.98
    lines = scenes_fit.occurrences(X).groupby("row").size()
    np.testing.assert_array_equal(segments.max((1, 2)), lines)


@pytest.mark.slow
def test_it_completes_what_is_hidden_and_scores_true_images_higher(truth, fit):
    X, hidden = truth.X[:16], np.zeros((16, 22, 22, 3), bool)
    hidden[:, 9:12] = True
    assert (fit.impute(np.where(hidden, np.nan, X)) - truth.clean[:16])[hidden].std() < 0.04
    assert (fit.score(X) > fit.score(X[:, ::-1]) + 100).all()
    assert np.abs(fit.encode(X) - fit.codes[:16]).mean() < 0.02
    assert fit.locate(X)["y"].notnull().sum() == len(fit.occurrences(X))


@pytest.mark.slow
def test_the_command_fits_resumes_segments_and_reports(truth, tmp_path, capsys):
    fit = prepared.sampled("opaque")
    names = "X.npy", "fit.nc", "kept.nc", "segments.npy", "segments.png"
    data, out, kept, segments, picture = (str(tmp_path / name) for name in names)
    np.save(data, truth.X)
    flags = "--likelihood opaque --edges clip --feature-shape 10 10 --chains 2 --seed 0"
    for draws in "10", "20":
        assert (
            main(
                ["fit", data, "--out", out, "--checkpoint", kept, *flags.split(), "--draws", draws]
            )
            == 0
        )
    again = ibp.load(out)
    assert again.model == fit.model
    xr.testing.assert_identical(again.sample_more(2).posterior, fit.sample_more(2).posterior)
    assert main(["segment", out, "--out", segments, "--plot", picture]) == 0
    np.testing.assert_array_equal(np.load(segments), fit.segment())
    assert "segments of 120 images" in capsys.readouterr().out
    assert main(["segment", out, "--out", str(tmp_path / "segments.csv")]) == 0
    assert pd.read_csv(tmp_path / "segments.csv", header=None).shape == (120, 22 * 22)
    assert main(["report", out, "--rows"]) == 0
    assert (tmp_path / "fit.html").read_text().count('alt="segments"') == 6
    assert (len(fit.plot_features().axes), len(fit.plot_parts().axes)) == (4, 12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model does not fit")
def test_edges_are_clipped_unasked_if_objects_hang_over_them(truth):
    fit = ibp.fit(
        ibp.TransformedIBP(ibp.Opaque(), feature_shape=(10, 10), max_features=16), truth.X, **SHORT
    )
    assert (fit.model.clips, fit.n_features) == (True, 4)


@pytest.mark.slow
def test_grey_sprites_that_turn_repeat_and_have_gaps_are_found():
    rng = np.random.default_rng(0)
    truth = sprites.planted(rng, 150, 22, 7, 0.03, channels=1, repeats=True, turns=True)
    X = np.where(rng.random(truth.X.shape) < 0.1, np.nan, 200 * truth.X + 1000)
    model = ibp.TransformedIBP(
        ibp.Opaque(), CLIP * ibp.Rotations([0, 90, 180, 270]), (9, 9), repeats=True
    )
    fit = ibp.fit(model, X, **SHORT)
    assert fit.n_features == 4
    assert sprites.best_ious(truth.masks, fit.masks.values > 0.5, turns=True).min() > 0.95


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:The model does not fit")
@pytest.mark.usefixtures("unoptimised")
def test_log_joint_is_the_models_density_and_its_draws_reach_arviz():
    transforms, item = CLIP * ibp.Scalings([1, 2]), (4, 5, 2)
    model = ibp.TransformedIBP(ibp.Opaque(), transforms, (2, 2), repeats=True, max_features=3)
    X = 30 + 5 * ibp.simulate(model, 3, item, seed=1)["X"].values
    X[0, 1, 0] = np.nan
    fit = ibp.fit(model, X, warmup=0, draws=60, chains=2, seed=0)
    assert fit.posterior["Z"].any()
    assert_density(fit, X, tolerance=0.01)
    data = fit.to_arviz(log_likelihood=True, posterior_predictive=True, draws=3)
    assert np.isfinite(data.log_likelihood["X"]).all()
    made = Predictive(fit.model, fit.get_samples())(jax.random.key(0), shape=X.shape)["X"]
    assert made.mean() == pytest.approx(np.nanmean(X), abs=3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The truncation binds")
@pytest.mark.usefixtures("unoptimised")
def test_the_score_is_near_the_sum_over_every_explanation():
    rng, matrices = np.random.default_rng(0), listed.clipped((1, 9), (1, 3))
    X = 0.1 * rng.normal(size=(12, 1, 9))
    X[np.arange(10)[:, None], 0, np.arange(10)[:, None] % 7 + np.arange(3)] += [2, -1, 1.5]
    model = ibp.TransformedIBP(ibp.Opaque(0.1, False), CLIP, (1, 3), max_features=1)
    fit = ibp.fit(model, X, chains=1, draws=1, seed=0)
    draw = fit.posterior.isel(chain=0, draw=0)
    made, stick = (
        np.r_[[np.zeros(9)], matrices @ draw["features"].values.ravel()],
        draw["sticks"].item(),
    )
    fits = stats.norm.logpdf(X, made, 0.1).sum(-1) + np.log([1 - stick, *[stick / 9] * 9])
    assert draw["masks"].all()
    np.testing.assert_allclose(fit.score(X), logsumexp(fits, 1), atol=0.05)


@pytest.mark.slow
def test_numpyros_mcmc_samples_it_exactly():
    case = occluded.CASES["image"]
    settings = {"num_chains": 32, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(ibp.Kernel(case.model), num_warmup=0, num_samples=3100, **settings)
    mcmc.run(jax.random.key(0), case.X)
    draws = {name: np.asarray(a)[:, 100:] for name, a in mcmc.get_samples(True).items()}
    occluded.assert_exact(case, draws)
