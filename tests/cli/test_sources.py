"""What a fit remembers of the file that it came from, and says of it."""

import contextlib
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibpzoo as ibp
from ibpzoo.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


READ_SURVEY = "--encoding cp1251 --missing -99 --no-categories --draws 10 --warmup 0 --seed 0"


@pytest.fixture(scope="module")
def saved_survey(tmp_path_factory):
    """A folder with a file and its fit, and the table in that file.

    It has whole numbers, with -99 for a gap, beside a column of text and one that is all gaps.
    """
    folder = tmp_path_factory.mktemp("survey")
    names = ["рост", "вес", *"abcdefghi"]
    table = pd.DataFrame(np.random.default_rng(0).integers(1, 7, (210, 11)), columns=names)
    table.iloc[::7, 1] = -99
    table = table.assign(remark=["<b>good", "", "bad"] * 70, blank="")
    table.to_csv(folder / "survey.csv", index=False, encoding="cp1251")
    with contextlib.chdir(folder):
        assert main(["fit", "survey.csv", "--model=ibp", "--out=fit.nc", *READ_SURVEY.split()]) == 0
    return folder, table


@pytest.fixture
def survey(saved_survey, tmp_path, monkeypatch):
    """The table, in a working folder that has a copy of its file and its fit."""
    folder, table = saved_survey
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    return table


@pytest.mark.parametrize("data", [[], ["survey.csv"]])
def test_impute_leaves_known_cells_as_they_were_and_says_what_it_could_not_fill(
    survey, data, capsys
):
    capsys.readouterr()
    assert main(["impute", "fit.nc", *data, "--out", "filled.csv"]) == 0
    out, err = capsys.readouterr()
    assert re.search(r"set aside.*'remark'", out)
    assert "had no value in them: the columns 'blank'" in err
    assert ("remark" in pd.read_csv("filled.csv")) == bool(data)
    filled, known = pd.read_csv("filled.csv", dtype=str).iloc[:, :3], survey.iloc[:, :3]
    assert (filled == known.astype(str)).equals(known != -99)
    assert filled["вес"].astype(float).between(1, 6).all()


@pytest.mark.usefixtures("survey")
def test_the_summary_and_the_report_say_what_was_set_aside():
    with pytest.warns(UserWarning, match="set aside"):
        table = ibp.read("survey.csv", encoding="cp1251", missing=-99, categories=False)
    for fit in ibp.load("fit.nc"), ibp.fit(ibp.IBP(), table, draws=10, warmup=0, seed=0):
        assert "set aside as text: column 'remark'" in " ".join(str(fit.summary()).split())
    fit.report("fit.html")
    assert "set aside as text: column &#39;remark&#39;" in Path("fit.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--invert", {"invert": True}),
        ("--threshold 3", {"threshold": 3}),
        ("--transpose", {"transpose": True}),
        ("--shape 6 6", {"shape": (6, 6)}),
        ("--decimal ,", {"decimal": ","}),
        ("--drop 2", {"drop": 1}),
    ],
)
def test_new_rows_are_read_as_the_fits_own_were(tmp_path, monkeypatch, flags, options):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).uniform(
        1, 7, (36, 100) if "transpose" in options else (100, 36)
    )
    np.savetxt("a.csv", values, "%.3f", "\t")
    settings = "--draws 10 --warmup 0 --seed 0"
    assert main(["fit", "a.csv", "--out", "fit.nc", *flags.split(), *settings.split()]) == 0
    given = []

    def score(fit, X, covariates):
        given.append(X)
        return fit.codes.sum("feature").assign_coords(error=0.0)

    monkeypatch.setattr(ibp.Fit, "score", score)
    assert main(["score", "fit.nc", "a.csv", "--out", "scores.csv"]) == 0
    np.testing.assert_array_equal(given[0], ibp.read("a.csv", **options))
    assert not np.array_equal(given[0], ibp.read("a.csv"))


def test_a_fit_is_not_saved_over_a_file_that_is_no_fit(survey, capsys):
    survey.to_csv("theirs.csv")
    before = Path("theirs.csv").read_bytes()
    assert main(["fit", "survey.csv", "--out", "theirs.csv"]) == 2
    assert "is not a fit, so it will not be replaced" in capsys.readouterr().err
    assert Path("theirs.csv").read_bytes() == before
    assert main(["fit", "survey.csv", "--out", "fit.nc", "--no-data", *READ_SURVEY.split()]) == 0
    with pytest.raises(ValueError, match="data was not saved"):
        ibp.load("fit.nc").impute()
