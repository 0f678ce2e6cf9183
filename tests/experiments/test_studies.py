import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import ibpzoo as ibp
from ibpzoo.cli import main
from ibpzoo.engines.explainers import particles
from ibpzoo.experiments import paper, stimuli
from ibpzoo.experiments.agreement import correlations, tied
from ibpzoo.experiments.inputs import read_ratings, read_stimuli
from ibpzoo.experiments.studies import STUDIES
from tests import prepared

MADE_UP = "condition,test,rating\nunitized,New Sep,1\nseparate,New Sep,2\nseparate,Diag,3\n"
"""Arbitrary numbers, which no person gave."""


def run(name, folder, capsys, *options, draws=("--draws", "100")):
    assert main(["experiment", name, "--out", str(folder), *draws, *options]) == 0
    assert {"stimuli.png", "predictions.png"} <= {path.name for path in folder.iterdir()}
    return capsys.readouterr().out, pd.read_csv(folder / "table.csv")


@pytest.mark.slow
def test_base_pairs_score_above_parts_that_only_met(tmp_path, capsys):
    out, table = run("base-pairs", tmp_path, capsys)
    assert table["score"][:6].min() > table["score"][6:].max()
    assert "yes Every base pair" in out
    assert "yes Scenes of the six features" in out


@pytest.mark.slow
def test_the_papers_bars_are_one_feature_or_two_and_agree_with_its_people(tmp_path, capsys):
    out, table = run("one-or-two", tmp_path, capsys)
    assert (out.count("\nyes "), out.count("\nNO ")) == (6, 0)
    assert "may shift only sideways" in out
    assert "read from the figures of Austerweil and Griffiths" in out
    ours, plain = (
        scipy.stats.spearmanr(table[n], table["rating"])[0] for n in ("share", "ibp_share")
    )
    assert f"18 ratings: {ours:.3f}" in out
    assert plain < 0.3 < 0.8 < ours


@pytest.mark.slow
def test_a_users_ratings_take_the_place_of_the_papers(tmp_path, capsys, monkeypatch):
    (tmp_path / "numbers.csv").write_text(MADE_UP)
    out, table = run(
        "one-or-two",
        tmp_path,
        capsys,
        "--ratings",
        str(tmp_path / "numbers.csv"),
        draws=("--draws", "10"),
    )
    powered = np.exp(0.05 * table["score"])
    np.testing.assert_allclose(
        table["share"], powered / powered.groupby(table["condition"]).transform("sum")
    )
    rated = table.dropna()
    assert f"3 ratings: {scipy.stats.spearmanr(rated['share'], rated['rating'])[0]:.3f}" in out

    # Two equal features can swap places, which an estimator that finds one mode would miss.
    fit, test = ibp.load(tmp_path / "separate.nc"), paper.bars().test
    monkeypatch.setattr(particles, "EXACT_CELLS", 2**25)
    exact = prepared.over_draws(fit, test).values
    monkeypatch.setattr(particles, "EXACT_CELLS", 1)
    monkeypatch.setattr(particles, "PARTICLE_WORK", 1)
    errors = np.abs(prepared.over_draws(fit, test).values - exact)
    assert 0 < errors[:6].max() < 0.3
    assert errors.max() < 1.5


@pytest.mark.slow
def test_squares_give_the_type_of_their_set(tmp_path, capsys):
    out, table = run("invariance-type", tmp_path, capsys, draws=("--draws", "16"))
    assert "rotation: 1 feature (rotation);" in out
    assert "size: 1 feature (size);" in out
    assert scipy.stats.spearmanr(table["share"], table["rating"])[0] > 0.79
    assert "\nNO " not in out
    # From enumerating every pose of one feature in every image, with its pixels summed out.
    exact = [-17, -494, -47, -513, -432]
    np.testing.assert_allclose(table["score"][table["condition"] == "size"], exact, atol=2)


def test_the_direction_of_shift_is_a_setting(tmp_path, capsys):
    models = {way: STUDIES["one-or-two"].model_for("paper", way) for way in ("sideways", "both")}
    assert models["sideways"].transforms == ibp.Translations(axes=1)
    assert models["both"].transforms == ibp.Translations()
    assert main(["experiment", "invariance-type", "--shifts", "both", "--out", str(tmp_path)]) == 2
    assert "Leave out --shifts" in capsys.readouterr().err


def test_the_papers_readings_give_the_correlations_that_they_should():
    for shown, expected in (paper.bars(), 0.856), (paper.squares(), 0.79):
        found = correlations(table := paper.results_for(shown)).loc["the paper's model"]
        assert found["Spearman", "pooled"] == pytest.approx(expected, abs=0.005)
        own = table[table["condition"] == (name := next(iter(shown.training)))]
        assert found["Pearson", name] == pytest.approx(
            np.corrcoef(own["paper"], own["rating"])[0, 1]
        )
    assert tied(pd.Series([-2.0, -1, -2.00001])).rank().tolist() == [1.5, 3, 1.5]


def test_scenes_hold_three_of_the_papers_features_with_no_overlap():
    ink = paper.base_pairs(0).training[paper.FIGURE_2C].sum((1, 2))
    sums = map(sum, itertools.combinations(paper.BASE_PAIRS.sum((1, 2)), 3))
    assert set(ink) <= set(sums)


def test_the_papers_ratings_follow_its_images_and_not_their_names():
    bars = paper.bars()
    assert paper.results_for(bars._replace(test=~bars.test)).empty
    training, test = (
        {**bars.training, "unitized": bars.test},
        np.stack([bars.test[5], ~bars.test[0]]),
    )
    found = paper.results_for(stimuli.Stimuli(training, test, ["Mine", "Seen Both"]))
    assert found.values.tolist() == [["separate", "Mine", 1.58, 0.439]]


def test_each_base_pair_is_tested_in_a_place_where_it_was_never_seen():
    pairs = stimuli.base_pairs(0)
    for image in pairs.test[:6]:
        cells = image.reshape(5, 3, 5, 3).any((1, 3)).repeat(3, 0).repeat(3, 1)
        assert not (pairs.training["scenes"][:, cells] == image[cells]).all(1).any()


def test_a_users_images_take_the_place_of_ours(tmp_path):
    ours, path = paper.bars(), tmp_path / "own.npz"
    np.savez(path, separate=255 * ours.test.astype("u1"), test=ours.test[:2])
    shown = read_stimuli(path, ours)
    np.testing.assert_array_equal(shown.training["separate"], ours.test)
    assert shown.training["unitized"] is ours.training["unitized"]
    assert shown.names == ["Test 1", "Test 2"]
    for arrays, message in [
        ({"seperate": ours.test}, "holds seperate.*unitized, separate, test"),
        ({"test": ours.test[:, :9]}, "differ in size.*test 9 x 35"),
        ({"test": ours.test / 2}, "only 0 and 1"),
        ({"test": ours.test[0]}, r"\(images, height, width\)"),
        ({"test_names": np.array(["a"])}, "9 different names"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=message):
            read_stimuli(path, ours)


def test_ratings_are_read_long_or_wide_and_mistakes_are_named(tmp_path):
    def read(text):
        (tmp_path / "numbers.csv").write_text(text)
        return read_ratings(tmp_path / "numbers.csv", paper.bars()).values.tolist()

    assert read("\ufeffTest,Unitized,Separate\r\nnew_sep,1,2\r\n\r\nDIAG,,3\r\n") == read(MADE_UP)
    assert read(MADE_UP.replace(",", ";").replace("3", "3,0")) == read(MADE_UP)
    for text, message in [
        ("Ratings\n" + MADE_UP, "must name the columns"),
        (MADE_UP.replace("Diag", "Lies"), "Line 4.*'Lies'.*Seen Both"),
        (MADE_UP.replace("Diag", "New Sep"), "Line 4.*again"),
        (MADE_UP.replace(",3", ",3,5"), "Line 4.*4 cells"),
        (MADE_UP.replace(",3", ",high"), "Line 4.*'high'"),
        (MADE_UP.replace(",3", ","), "three ratings or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(text)
