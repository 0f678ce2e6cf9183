import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    def run(page):
        monkeypatch.chdir(tmp_path)
        names = {}
        for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S):
            exec(example, names)
        return names

    return run


def test_the_manuals_first_fit_runs(run_examples):
    names = run_examples("fitting.md")
    assert names["fit"].n_features == names["data"]["Z"].any("row").sum()
    assert names["longer"].posterior.sizes["draw"] == names["fit"].posterior.sizes["draw"] + 100


def test_the_manuals_predictions_run(run_examples):
    names = run_examples("prediction.md")
    hidden = names["X"][100:, :2]
    assert np.mean((names["low"][:, :2] < hidden) & (hidden < names["high"][:, :2])) > 0.8


def test_the_manuals_own_poses_run(run_examples):
    names = run_examples("transformations.md")
    assert names["images"].shape == (10, 16, 16)
    assert set(names["slanted"](np.arange(1.0, 26).reshape(5, 5)).ravel()) == set(range(26))


def test_the_manuals_monthly_job_runs_and_its_numpy_gives_the_same_bits(
    run_examples, classes, gaussian_fit, probit_fit
):
    names = run_examples("hashing.md")
    assert names["accuracy"] > 0.85
    queries, width = names["X"][names["queries"]], names["first"].n_features
    codes = names["second"].hash(queries, names["bits"])
    np.testing.assert_array_equal(names["exported"], codes[:, width:])
    assert names["exported"].any()
    np.testing.assert_array_equal(
        names["counts"], (codes[:, None] != names["database"][names["places"]]).sum(-1)
    )
    rows = np.where(np.eye(60, 16), np.nan, 2 * classes.queries)
    for fit in gaussian_fit, probit_fit:
        fit.save_encoder("other.npz")
        np.testing.assert_array_equal(names["new_bits"](rows, np.load("other.npz")), fit.hash(rows))
