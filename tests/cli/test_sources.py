"""What a fit remembers of the file that it came from, and says of it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibpzoo as ibp
from ibpzoo.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


@pytest.fixture
def survey(tmp_path, monkeypatch):
    """Whole numbers, with -99 for a gap, beside a column of text and one that is all gaps."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 7, (30, 3)), columns=["рост", "вес", "age"])
    table.iloc[::7, 1] = -99
    table = table.assign(remark=["<b>good", "", "bad"] * 10, blank="")
    table.to_csv("survey.csv", index=False, encoding="cp1251")
    flags = "--encoding cp1251 --missing -99 --no-categories --draws 10 --warmup 8 --seed 0"
    assert main(["fit", "survey.csv", "--out", "fit.nc", *flags.split()]) == 0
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
    for fit in ibp.load("fit.nc"), ibp.fit(ibp.IBP(), table, draws=10, warmup=8, seed=0):
        assert "set aside as text: column 'remark'" in " ".join(str(fit.summary()).split())
    fit.report("fit.html")
    assert "set aside as text: column &#39;remark&#39;" in Path("fit.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--invert", {"invert": True}),
        ("--threshold 3", {"threshold": 3}),
        ("--transpose", {"transpose": True}),
        ("--shape 2 3", {"shape": (2, 3)}),
        ("--decimal ,", {"decimal": ","}),
        ("--drop 2", {"drop": 1}),
    ],
)
def test_new_rows_are_read_as_the_fits_own_were(tmp_path, monkeypatch, flags, options):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).uniform(1, 7, (6, 6))
    np.savetxt("a.csv", values, "%.3f", "\t")
    settings = "--draws 10 --warmup 8 --seed 0 --max-features 4"
    assert main(["fit", "a.csv", "--out", "fit.nc", *flags.split(), *settings.split()]) == 0
    given = []
    monkeypatch.setattr(
        ibp.Fit, "score", lambda fit, X: given.append(X) or fit.codes.sum("feature")
    )
    assert main(["score", "fit.nc", "a.csv", "--out", "scores.csv"]) == 0
    np.testing.assert_array_equal(given[0], ibp.read("a.csv", **options))
    assert not np.array_equal(given[0], ibp.read("a.csv"))


def test_a_fit_is_not_saved_over_a_file_that_is_no_fit(survey, capsys):
    survey.to_csv("theirs.csv")
    before = Path("theirs.csv").read_bytes()
    assert main(["fit", "survey.csv", "--out", "theirs.csv"]) == 2
    assert "is not a fit, so it will not be replaced" in capsys.readouterr().err
    assert Path("theirs.csv").read_bytes() == before
    flags = "--encoding cp1251 --missing -99 --no-categories --draws 10 --warmup 8 --seed 0"
    assert main(["fit", "survey.csv", "--out", "fit.nc", "--no-data", *flags.split()]) == 0
    with pytest.raises(ValueError, match="data was not saved"):
        ibp.load("fit.nc").impute()
