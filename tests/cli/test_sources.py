"""What a fit remembers of the file that it came from, and says of it."""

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
    flags = "--encoding cp1251 --missing -99 --draws 10 --warmup 8 --seed 0"
    assert main(["fit", "survey.csv", "--out", "fit.nc", *flags.split()]) == 0
    return table


@pytest.mark.parametrize("data", [[], ["survey.csv"]])
def test_impute_leaves_known_cells_as_they_were_and_says_what_it_could_not_fill(
    survey, data, capsys
):
    capsys.readouterr()
    assert main(["impute", "fit.nc", *data, "--out", "filled.csv"]) == 0
    out, err = capsys.readouterr()
    assert "No gap was filled in what was set aside as text: column 'remark'" in out
    assert "had no value in the columns 'blank'" in err
    filled, known = pd.read_csv("filled.csv", dtype=str).iloc[:, :3], survey.iloc[:, :3]
    assert (filled == known.astype(str)).equals(known != -99)
    assert filled["вес"].astype(float).between(1, 6).all()


@pytest.mark.usefixtures("survey")
def test_the_summary_and_the_report_say_what_was_set_aside():
    with pytest.warns(UserWarning, match="set aside"):
        table = ibp.read("survey.csv", encoding="cp1251", missing=-99)
    for fit in ibp.load("fit.nc"), ibp.fit(ibp.IBP(), table, draws=10, warmup=8, seed=0):
        assert "set aside as text: column 'remark'" in " ".join(str(fit.summary()).split())
    fit.report("fit.html")
    assert "set aside as text: column &#39;remark&#39;" in Path("fit.html").read_text("utf-8")
