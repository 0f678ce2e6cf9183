import numpy as np
import pandas as pd
import pytest
import scipy.stats

import ibpzoo as ibp
from ibpzoo import prediction
from ibpzoo.cli import main
from ibpzoo.experiments import stimuli
from ibpzoo.experiments.inputs import read_ratings, read_stimuli

MADE_UP = "condition,test,rating\nunitized,New Sep,1\nseparate,New Sep,2\nseparate,Lying,3\n"
"""Arbitrary numbers, which no person gave."""


def run(name, folder, capsys, *options):
    assert main(["experiment", name, "--out", str(folder), "--draws", "100", *options]) == 0
    assert {"stimuli.png", "predictions.png"} <= {path.name for path in folder.iterdir()}
    return capsys.readouterr().out, pd.read_csv(folder / "table.csv")


@pytest.mark.slow
def test_base_pairs_score_above_parts_that_only_met(tmp_path, capsys):
    out, table = run("base-pairs", tmp_path, capsys)
    assert table["score"][:6].min() > table["score"][6:].max()
    assert "yes Every base pair" in out


@pytest.mark.slow
def test_bars_are_one_feature_or_two_by_their_set(tmp_path, capsys, monkeypatch):
    (tmp_path / "numbers.csv").write_text(MADE_UP)
    out, table = run("one-or-two", tmp_path, capsys, "--ratings", str(tmp_path / "numbers.csv"))
    assert (out.count("\nyes "), out.count("\nNO ")) == (6, 0)
    powered = np.exp(0.05 * table["score"])
    np.testing.assert_allclose(
        table["share"], powered / powered.groupby(table["condition"]).transform("sum")
    )
    rated = table.dropna()
    assert f"3 ratings: {scipy.stats.spearmanr(rated['share'], rated['rating'])[0]:.3f}" in out

    # Two equal features can swap places, which an estimator that finds one mode would miss.
    fit, test = ibp.load(tmp_path / "separate.nc"), stimuli.bars().test
    monkeypatch.setattr(prediction, "EXACT_CELLS", 2**25)
    exact = fit.score(test).values
    monkeypatch.setattr(prediction, "EXACT_CELLS", 1)
    monkeypatch.setattr(prediction, "PARTICLE_WORK", 1)
    errors = np.abs(fit.score(test).values - exact)
    assert 0 < errors[:6].max() < 0.3
    assert errors.max() < 1.5


@pytest.mark.slow
def test_squares_give_the_type_of_their_set(tmp_path, capsys):
    out, _ = run("invariance-type", tmp_path, capsys, "--settings", "one-feature")
    assert (out.count("\nyes "), out.count("\nNO ")) == (8, 0)


def test_the_stimuli_are_as_the_paper_describes_them():
    bars = stimuli.bars()
    unitized, separate = bars.training.values()
    np.testing.assert_array_equal(unitized.sum(0), separate.sum(0))
    for name, image in zip(bars.names, bars.test, strict=True):
        seen = [(image == X).all((1, 2)).any() for X in (unitized, separate)]
        assert seen == [name in ("Seen Both", "Seen Unit"), name in ("Seen Both", "Seen Sep")]
    pairs = stimuli.base_pairs(0)
    for image in pairs.test[:6]:
        cells = image.reshape(5, 3, 5, 3).any((1, 3)).repeat(3, 0).repeat(3, 1)
        assert not (pairs.training["scenes"][:, cells] == image[cells]).all(1).any()


def test_a_users_images_take_the_place_of_ours(tmp_path):
    ours, path = stimuli.bars(), tmp_path / "own.npz"
    np.savez(path, separate=255 * ours.test.astype("u1"), test=ours.test[:2])
    shown = read_stimuli(path, ours)
    np.testing.assert_array_equal(shown.training["separate"], ours.test)
    assert shown.training["unitized"] is ours.training["unitized"]
    assert shown.names == ["Test 1", "Test 2"]
    for arrays, message in [
        ({"seperate": ours.test}, "holds seperate.*unitized, separate, test"),
        ({"test": ours.test[:, :9]}, "differ in size.*test 9 x 20"),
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
        return read_ratings(tmp_path / "numbers.csv", stimuli.bars()).values.tolist()

    assert read("\ufeffTest,Unitized,Separate\r\nnew_sep,1,2\r\n\r\nLYING,,3\r\n") == read(MADE_UP)
    assert read(MADE_UP.replace(",", ";").replace("3", "3,0")) == read(MADE_UP)
    for text, message in [
        ("Ratings\n" + MADE_UP, "must name the columns"),
        (MADE_UP.replace("Lying", "Lies"), "Line 4.*'Lies'.*Seen Both"),
        (MADE_UP.replace("Lying", "New Sep"), "Line 4.*again"),
        (MADE_UP.replace(",3", ",3,5"), "Line 4.*4 cells"),
        (MADE_UP.replace(",3", ",high"), "Line 4.*'high'"),
        (MADE_UP.replace(",3", ","), "three ratings or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(text)
