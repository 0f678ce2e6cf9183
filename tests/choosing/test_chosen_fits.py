"""``fit(X)`` and the bare command, from the call to the saved file."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ibpzoo as ibp
from ibpzoo.api import choosing
from ibpzoo.choosing.choice import Choice
from ibpzoo.cli import main

SHORT = {"draws": 30, "seed": 0}


def test_the_summary_says_why_and_its_call_repeats_the_fit_after_saving_too(blocks, tmp_path):
    fit = ibp.fit(blocks.X, **SHORT)
    assert fit.n_features == 4
    assert "This model was chosen because present-or-absent features" in str(fit)
    call = re.search(r"^To repeat it: (.*)\)$", str(fit), re.M)[1]
    again = eval(f"{call}, draws=30)", {"ibp": ibp, "X": blocks.X})
    xr.testing.assert_identical(again.posterior, fit.posterior)
    assert "chosen" not in str(again)
    fit.save(tmp_path / "fit.nc")
    assert str(ibp.load(tmp_path / "fit.nc")) == str(fit)
    fit.report(tmp_path / "fit.html")
    assert "This model was chosen because" in (tmp_path / "fit.html").read_text()


@pytest.mark.parametrize("first", [None, ibp.IBP()], ids=["chosen", "named"])
def test_a_checkpoint_keeps_its_model_whatever_would_be_chosen(
    first, blocks, tmp_path, monkeypatch
):
    path = tmp_path / "run.nc"
    whole = ibp.fit(first, blocks.X, **SHORT)
    ibp.fit(first, blocks.X, draws=10, seed=0, checkpoint=path)
    monkeypatch.setattr(choosing, "choose", lambda *_: Choice(ibp.TransformedIBP(), "it moves"))
    resumed = ibp.fit(blocks.X, draws=30, checkpoint=path)
    xr.testing.assert_identical(resumed.posterior, whole.posterior)
    assert str(resumed) == str(whole)
    with pytest.raises(ValueError, match="other data"):
        ibp.fit(blocks.X + 1, checkpoint=path)


@pytest.mark.parametrize(
    "X",
    [
        np.array([[1.0, np.inf], [0, 1]]),
        np.full((20, 4), np.nan),
        np.zeros((0, 4)),
        np.zeros((2, 2, 2, 2, 2)),
        [[1, 2], [3]],
        np.array([["a", "b"], ["c", "d"]]),
        np.ones((20, 4), complex),
        "table.csv",
        xr.Dataset(),
        pd.DataFrame({"mass": [*map(str, np.arange(99) / 7), "heavy"], "legs": 4}),
    ],
)
def test_bad_input_gets_the_error_that_a_named_model_gives(X):
    with pytest.raises((ValueError, TypeError)) as named:
        ibp.fit(ibp.IBP(), X)
    with pytest.raises(type(named.value), match=re.escape(str(named.value))):
        ibp.fit(X)


def test_a_call_without_data_or_with_it_in_the_wrong_place_is_told_what_to_write(blocks):
    for arguments in (), (ibp.IBP(),):
        with pytest.raises(TypeError, match="fit needs data"):
            ibp.fit(*arguments)
    with pytest.raises(TypeError, match=r"fit\(X, labels=y\)"):
        ibp.fit(blocks.X, np.arange(100))


@pytest.mark.slow
def test_with_labels_it_is_a_hash_code(classes):
    fit = ibp.fit(classes.X, labels=classes.y, **SHORT)
    assert isinstance(fit.model, ibp.SupervisedProbitIBP)
    assert "ibp.fit(ibp.SupervisedProbitIBP(), X, labels=labels, seed=0)" in str(fit)


def test_the_bare_command_saves_beside_the_file_and_replaces_nothing(blocks, tmp_path, capsys):
    np.save(tmp_path / "blocks.npy", blocks.X)
    (tmp_path / "blocks.nc").write_text("someone's own")
    arguments = ["fit", str(tmp_path / "blocks.npy"), "--draws", "30", "--seed", "0"]
    assert main([*arguments, "--max-features", "16"]) == 0
    printed = capsys.readouterr()
    assert "4 features" in printed.out
    assert "--model ibp --likelihood linear-gaussian --max-features 16 --seed 0" in printed.err
    assert f"Saved the fit to {tmp_path / 'blocks-2.nc'}" in printed.err
    assert (tmp_path / "blocks.nc").read_text() == "someone's own"
    assert main([*arguments, "--model", "ibp"]) == 0
    assert "chosen" in str(ibp.load(tmp_path / "blocks-2.nc"))
    assert "chosen" not in str(ibp.load(tmp_path / "blocks-3.nc"))


@pytest.mark.slow
def test_a_transformer_with_no_model_chooses_one_and_gives_arrays():
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(300, 2)).repeat(4, 1) + rng.normal(0, 0.7, (300, 8))
    answers = pd.DataFrame(np.digitize(traits, [-1, 0, 1]), columns=[*"abcdefgh"])
    imputer = ibp.IBPImputer(random_state=0, draws=50)
    filled = imputer.fit_transform(answers.mask(rng.random(answers.shape) < 0.1))
    assert isinstance(imputer.fit_.model.likelihood, ibp.Mixed)
    assert imputer.fit_.n_features == 2
    assert set(np.unique(filled)) == {0, 1, 2, 3}
