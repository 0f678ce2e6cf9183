import doctest
import inspect
import re
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC

import ibpzoo as ibp
from benchmarks import planted

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_manuals_first_fit_runs_and_prints_what_it_shows(run_examples, examples):
    names = run_examples("first-fit.md")
    (shown,) = examples("first-fit.md", "text")
    assert str(names["fit"]).splitlines()[:6] == shown.splitlines()[:6]
    np.testing.assert_allclose(np.sort(names["which"][0]), [0, 0, 1, 1], atol=0.01)
    assert f"Draws in each: {names['fit'].posterior.sizes['draw'] + 100:,}" in str(names["longer"])


@pytest.mark.slow
def test_the_readmes_example_runs_and_finds_the_traits_that_it_shows(run_examples, examples):
    fit = run_examples("../README.md")["fit"]
    assert str(fit).splitlines()[1:5] == examples("../README.md", "text")[0].splitlines()[1:5]
    assert Path("wines.png").exists()


@pytest.mark.slow
def test_the_introduction_finds_its_four_shapes(run_examples):
    names = run_examples("introduction.md")
    truth = planted.Planted(names["images"], names["shapes"], False, False)
    assert planted.found(truth, names["fit"].features, names["fit"].codes.mean("row"))


@pytest.mark.slow
def test_the_tutorial_on_ones_own_models_finds_the_conditions_and_predicts(run_examples):
    names = run_examples("own-models.md")
    np.testing.assert_allclose(names["beta"], [2, -1, 0.5], atol=0.15)
    assert np.std(names["guesses"] - names["y"][180:]) < 0.45
    assert names["fit"].converged
    assert names["again"].n_features == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*values are 1", "ignore:The fit did not converge")
def test_the_examples_in_docstrings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"ibp": ibp, "np": np, "jax": jax, "dist": dist, "MCMC": MCMC, "Path": Path}
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for name, own in {"ibpzoo": ibp, **{n: getattr(ibp, n) for n in ibp.__all__}}.items():
        runner.run(parser.get_doctest(own.__doc__, dict(names), name, None, None))
    assert runner.tries > 25
    assert not runner.failures


def test_the_reference_has_every_public_name_with_its_arguments():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    public = {name: getattr(ibp, name) for name in ibp.__all__ if not name.endswith("Fit")}
    public |= {name: own for name, own in vars(ibp.Fit).items() if not name.startswith("_")}
    of_programs = inspect.getmembers(ibp.ProgramFit)
    for name, own in [*public.items(), *(pair for pair in of_programs if pair[0][0] != "_")]:
        if callable(own):
            shared = "self", "alpha", "max_features"
            given = inspect.signature(own).parameters.items()
            kept = [
                p.replace(annotation=p.empty)
                for key, p in given
                if key not in shared and key[0] != "_"
            ]
            name += str(inspect.Signature(kept))
        assert f"`{name}`" in page


def test_the_full_reference_has_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r":: ibpzoo\.(\w+)", page)) == sorted(ibp.__all__)


def test_every_link_in_the_manual_leads_somewhere():
    for page in ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md"):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, file, anchor)


@pytest.mark.slow
def test_the_manuals_predictions_run(run_examples):
    names = run_examples("prediction.md")
    hidden = names["X"][100:, :2]
    assert np.mean((names["low"][:, :2] < hidden) & (hidden < names["high"][:, :2])) > 0.8


def test_the_manuals_file_is_read_and_its_checkpoint_opens(run_examples):
    assert list(run_examples("data-files.md")["table"]) == ["fur", "mass"]
    fit = run_examples("long-runs.md")["fit"]
    assert ibp.load("run.nc").posterior.identical(fit.posterior)


def test_the_manuals_transformations_run(run_examples):
    assert run_examples("transformations.md")["model"].type_names == ("turns", "grows")


@pytest.mark.slow
def test_the_manuals_own_poses_run_and_its_own_likelihood_finds_the_blocks(run_examples, tmp_path):
    names = run_examples("extending.md")
    fit, X = names["fit"], names["X"]
    truth = planted.Planted(X, names["blocks"], True, False)
    assert planted.found(truth, fit.features, fit.codes.mean("row")), fit
    assert fit.converged, fit
    np.testing.assert_allclose(fit.encode(X[:6]), fit.codes[:6], atol=0.1)
    fit.report(tmp_path / "report.html")
    assert names["again"].score(X[:6]).equals(fit.score(X[:6]))
    assert names["images"].shape == (10, 16, 16)
    assert set(names["slanted"](np.arange(1.0, 26).reshape(5, 5)).ravel()) == set(range(26))


@pytest.mark.slow
def test_the_manuals_update_runs_and_its_numpy_gives_the_same_bits(
    run_examples, classes, gaussian_fit, probit_fit
):
    names = run_examples("hashing.md")
    assert names["accuracy"] > 0.85
    codes = names["second"].hash(names["X"][names["queries"]])
    np.testing.assert_array_equal(names["exported"], codes)
    assert names["exported"].any()
    np.testing.assert_array_equal(
        names["counts"], (codes[:, None] != names["database"][names["places"]]).sum(-1)
    )
    rows = np.where(np.eye(60, 16), np.nan, 2 * classes.queries)
    for fit in gaussian_fit, probit_fit:
        fit.save_encoder("other.npz")
        np.testing.assert_array_equal(names["new_bits"](rows, np.load("other.npz")), fit.hash(rows))


@pytest.mark.filterwarnings("ignore:Discounted as outliers")
def test_the_manuals_outliers_are_the_ones_that_it_planted(run_examples):
    reasons = run_examples("outliers.md")["cells"]["reason"].value_counts().to_dict()
    assert reasons == {"missing-value code": 10, "outlier": 1}


@pytest.mark.slow
def test_the_manuals_covariates_give_the_slopes_that_it_says(run_examples):
    fit = run_examples("covariates.md")["fit"]
    assert fit.n_features == 3
    assert fit.slopes[:, 0].to_pandas().round(1).to_dict() == {"age": 0.1, "batch=b": 2.0}
