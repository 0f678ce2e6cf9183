import numpy as np
import pytest

from benchmarks import planted


def test_the_manuals_first_fit_runs(run_examples):
    names = run_examples("fitting.md")
    assert names["fit"].n_features == names["data"]["Z"].any("row").sum()
    assert names["longer"].posterior.sizes["draw"] == names["fit"].posterior.sizes["draw"] + 100


def test_the_manuals_predictions_run(run_examples):
    names = run_examples("prediction.md")
    hidden = names["X"][100:, :2]
    assert np.mean((names["low"][:, :2] < hidden) & (hidden < names["high"][:, :2])) > 0.8


def test_the_manuals_transformations_run(run_examples):
    assert run_examples("transformations.md")["model"].type_names == ("turns", "grows")


@pytest.mark.filterwarnings("ignore:.*cannot be saved")
def test_the_manuals_own_poses_run_and_its_own_likelihood_finds_the_blocks(run_examples, tmp_path):
    names = run_examples("extending.md")
    fit, X = names["fit"], names["X"]
    truth = planted.Planted(X, names["blocks"], True, False)
    assert planted.found(truth, fit.features, fit.codes.mean("row")), fit
    assert fit.converged, fit
    np.testing.assert_allclose(fit.encode(X[:6]), fit.codes[:6], atol=0.1)
    fit.report(tmp_path / "report.html")
    with pytest.raises(ValueError, match="holds no code"):
        fit.save(tmp_path / "fit.nc")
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
