"""Mixed tables and amplitudes, as a user meets them."""

import itertools
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpyro.infer import MCMC
from scipy import special, stats

import ibpzoo as ibp
from benchmarks import tables
from ibpzoo.cli import main
from tests import prepared
from tests.densities import assert_density_at_last_state
from tests.prepared import MOODS

pytestmark = pytest.mark.filterwarnings("ignore:From X", "ignore:The fit did not converge")

MODEL, SHORT = prepared.MIXED, prepared.MIXED_RUN


@pytest.fixture(scope="module")
def planted():
    return prepared.mixed_table()


@pytest.fixture
def fit():
    return prepared.loaded("mixed")


@pytest.mark.slow
def test_the_planted_features_are_found_and_stated_in_the_tables_terms(planted):
    fit = prepared.sampled("mixed")
    assert tables.found(fit, planted[2])
    kinds = {name: name[:-1].replace("category", "categorical") for name in planted[0].columns[:-1]}
    assert dict(fit.model.likelihood.columns) == kinds | {"ordinal0": MOODS}
    assert fit.features["column"].values[-3:].tolist() == [f"category1={a}" for a in "abc"]
    assert (fit.features.max("column") > -fit.features.min("column")).all()
    sizes = np.abs(fit.features.values[:, :10]).max(0)
    np.testing.assert_allclose(sizes, np.abs(planted[2]).max(0), atol=0.35)
    text = " ".join(str(fit.summary()).split())
    for words in (
        "ordinal0 (from low to =top)",
        "free text or ids: column 'remark'",
        "90% intervals",
    ):
        assert words in text


@pytest.mark.parametrize("draws", [None, 3])
def test_imputations_are_legal_and_leave_the_rest_alone(fit, planted, draws):
    whole, given, _ = planted
    with pytest.warns(UserWarning, match="Not filled.*'remark'"):
        filled = fit.impute(given, draws)
    filled = filled.loc[1] if draws else filled
    pd.testing.assert_frame_equal(filled.mask(given.isna()), given, check_freq=False)
    filled, whole = filled.drop(columns="remark"), whole.drop(columns="remark")
    assert filled.notna().all(axis=None)
    assert (filled.filter(like="positive") > 0).all(axis=None)
    assert (filled["count1"] == filled["count1"].abs().round()).all()
    for name in whole.filter(regex="binary|ordinal|category"):
        assert set(filled[name]) <= set(whole[name]) | {pd.Interval(5, 6)}
    misses = (filled["real0"] - whole["real0"])[given["real0"].isna()]
    assert misses.std() < (1.1 if draws else 0.8) * whole["real0"].std()


def test_new_rows_are_encoded_as_the_training_rows_were(fit, planted):
    rows = planted[1].iloc[:60, ::-1]
    np.testing.assert_allclose(fit.encode(rows), fit.codes[:60], atol=0.2)
    np.testing.assert_allclose(fit.encode(rows, amplitudes=True), fit.amplitudes[:60], atol=0.3)
    assert fit.amplitudes.std() > 0.5
    np.testing.assert_array_equal(
        fit.encode(planted[1].iloc[:60, :-1].to_numpy()), fit.encode(rows)
    )


def test_a_level_that_training_lacked_is_a_gap_with_a_note_and_stays_as_it_is(fit, planted):
    rows = planted[1].iloc[:60, :-1].assign(category1="z")
    with pytest.warns(UserWarning, match="counts as missing: 'z' in column 'category1'"):
        codes, filled = fit.encode(rows), fit.impute(rows)
    np.testing.assert_array_equal(codes, fit.encode(rows.assign(category1=None)))
    assert (filled["category1"] == "z").all()


@pytest.mark.slow
def test_a_saved_fit_comes_back_whole_and_carries_on(planted, tmp_path):
    fit = prepared.sampled("mixed")
    ibp.fit(MODEL, planted[1], **SHORT | {"draws": 20}).save(tmp_path / "fit.nc")
    again = ibp.load(tmp_path / "fit.nc").sample_more(40)
    assert again.model == fit.model
    for name in "posterior", "features", "amplitudes":
        xr.testing.assert_identical(getattr(again, name), getattr(fit, name))
    with pytest.warns(UserWarning, match="Not filled"):
        whole = fit.impute(draws=1)
    modelled = [column.name for column in fit.model.likelihood.table]
    pd.testing.assert_frame_equal(again.impute(draws=1), whole[modelled])


@pytest.mark.slow
def test_a_checkpoint_gives_the_draws_of_an_unbroken_run(planted, tmp_path):
    fit = prepared.sampled("mixed")
    for draws in 10, 60:
        again = ibp.fit(MODEL, planted[1], **SHORT | {"draws": draws}, checkpoint=tmp_path / "c.nc")
    xr.testing.assert_identical(again.posterior, fit.posterior)


def test_log_joint_is_the_models_density(fit, planted):
    assert_density_at_last_state(fit, planted[1], tolerance=0.1)


def test_the_report_has_loadings_and_keeps_text_as_text(fit, tmp_path):
    fit.report(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "Variance explained" in page
    assert page.count('<td class="up"') + page.count('<td class="down"') >= 10
    assert len(fit.plot_features().axes) == 2


def test_arviz_gets_a_likelihood_and_replicates(fit):
    data = fit.to_arviz(log_likelihood=True, posterior_predictive=True, draws=1)
    assert data["log_likelihood"]["X"].shape == (2, 1, 500)
    assert np.isfinite(data["log_likelihood"]["X"]).all()
    made, seen = (
        data[group]["X"].sel(column="real0") for group in ("posterior_predictive", "observed_data")
    )
    assert xr.corr(made[0, 0], seen) > 0.4


@pytest.mark.slow
def test_the_estimators_take_a_mixed_table(planted):
    fit = prepared.sampled("mixed")
    settings = {"draws": 60, "warmup": 120, "chains": 2, "random_state": 0}
    table = planted[1].drop(columns="remark")
    features = ibp.IBPFeatures(MODEL, **settings).fit(table)
    codes = features.transform(table[:60])
    np.testing.assert_array_equal(codes, fit.encode(table[:60], amplitudes=True))
    made = pd.DataFrame(features.inverse_transform(codes), table.index[:60], table.columns)
    assert made["real0"].astype(float).corr(table["real0"]) > 0.7
    assert set(made["ordinal0"]) <= set(MOODS)
    filled = ibp.IBPImputer(MODEL, **settings).fit(table).transform(table[:60])
    pd.testing.assert_frame_equal(filled, fit.impute(table[:60]))


@pytest.mark.slow
def test_the_command_from_a_file_to_completed_copies(planted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = planted[1].reset_index(drop=True)
    table.assign(
        ordinal1=table["ordinal1"].cat.codes.where(table["ordinal1"].notna()).replace(0, 5) % 6
    ).to_csv("a.csv", index=False)
    Path("model.toml").write_text(
        f'type = "IBP"\namplitudes = "signed"\nmax_features = 8\n'
        f'[likelihood]\ntype = "Mixed"\ncolumns.ordinal0 = {MOODS}\n'
    )
    flags = "--spec model.toml --out a.nc --draws 20 --warmup 40 --chains 2"
    assert main(["fit", "a.csv", *flags.split()]) == 0
    assert "ordinal0 (from low to =top)" in " ".join(capsys.readouterr().out.split())
    assert main(["impute", "a.nc", "a.csv", "--draws", "2", "--out", "b.csv"]) == 0
    given, copies = (pd.read_csv(name, dtype=str) for name in ("a.csv", "b.csv"))
    assert copies.drop(columns="remark").notna().all(axis=None)
    for name in "binary0", "category1", "count0", "remark":
        pd.testing.assert_series_equal(copies[name][:500].mask(given[name].isna()), given[name])
    assert "'=top" in set(copies["ordinal0"])
    assert main(["encode", "a.nc", "a.csv", "--amplitudes", "--out", "c.csv"]) == 0
    assert pd.read_csv("c.csv")["feature_0"].min() < -1


@pytest.mark.slow
def test_a_plain_fit_of_answers_is_sent_to_the_choice_of_model(blocks_fit):
    answers = np.random.default_rng(0).integers(1, 6, (100, 36))
    assert "ibp.fit(X)" in str(ibp.fit(ibp.IBP(), answers, draws=10, warmup=8, seed=0))
    assert "ibp.fit(X)" not in str(blocks_fit)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The truncation binds")
@pytest.mark.parametrize("settings", [{"correlated": False}, {"alpha": 2.0}, {"alpha": 1e12}])
def test_predictions_with_amplitudes_match_the_sum_over_gaussians(settings):
    rng = np.random.default_rng(0)
    amplitudes = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 200)
    loads = (rng.random((200, 2)) < 0.6) * amplitudes
    X = 5 + loads @ np.kron([[2, 0.5], [0, -2]], np.ones(3)) + 0.5 * rng.normal(size=(200, 6))
    X[rng.random(X.shape) < 0.2] = np.nan
    fit = ibp.fit(ibp.IBP(amplitudes="signed", max_features=2, **settings), X, **SHORT)

    draws, logs, means = fit.get_samples(), [], []
    for i in range(120):
        draw = {name: values[i].astype(float) for name, values in draws.items()}
        root, minor = (
            draw.get("precision_root", np.eye(2)),
            draw.get("minor_loadings", np.zeros((1, 6))),
        )
        offset, sticks = draw["offset"], draw["sticks"].clip(max=1 - 1e-12)
        for z in map(np.array, itertools.product([0, 1], repeat=2)):
            A = draw["features"] * z[:, None]
            cov = (
                A.T @ np.linalg.solve(root @ root.T, A)
                + minor.T @ minor
                + np.diag(draw["noise"] ** 2)
            )
            prior = np.log(np.where(z, sticks, 1 - sticks)).sum()
            for x, seen in zip(X[:16], ~np.isnan(X[:16]), strict=True):
                part = cov[np.ix_(seen, seen)]
                logs.append(prior + stats.multivariate_normal(offset[seen], part).logpdf(x[seen]))
                means.append(offset + cov[:, seen] @ np.linalg.solve(part, (x - offset)[seen]))
    logs, means = np.reshape(logs, (120, 4, 16)), np.reshape(means, (120, 4, 16, 6))
    np.testing.assert_allclose(
        fit.score(X[:16]), special.logsumexp(logs, (0, 1)) - np.log(120), atol=0.15
    )
    expected = (special.softmax(logs, 1)[..., None] * means).sum(1).mean(0)
    expected = expected.clip(np.nanmin(X, 0), np.nanmax(X, 0))
    np.testing.assert_allclose(
        fit.impute(X[:16]), np.where(np.isnan(X[:16]), expected, X[:16]), atol=0.15
    )


@pytest.mark.slow
def test_features_with_positive_amplitudes_are_found_in_a_mixed_table():
    table, features = tables.planted_table(np.random.default_rng(1), k=3, amplitudes="positive")
    fit = ibp.fit(ibp.IBP(ibp.Mixed(), amplitudes="positive"), table, **SHORT | {"warmup": 200})
    assert tables.found(fit, features)
    assert np.abs(fit.encode(table[:60], amplitudes=True) - fit.amplitudes[:60]).mean() < 0.06


@pytest.mark.slow
def test_kernel_lets_an_outcome_of_the_users_tilt_z():
    """With no cell to speak of but one, each z follows its prior and the outcome alone."""
    settings = {"amplitudes": "signed", "correlated": True, "alpha": 1.0, "max_features": 1}
    ours = ibp.IBP(ibp.Mixed({"a": "binary"}), **settings)
    table = pd.DataFrame({"a": ["no", "yes", None]})

    def model():
        numpyro.sample("y", dist.Normal(ours.sites(table)["Z"][2, 0], 1.0), obs=2.0)

    mcmc = MCMC(ibp.Kernel(model), num_warmup=0, num_samples=40_000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    draws = mcmc.get_samples()
    sticks = draws["sticks"][:, 0]
    expected = special.expit(special.logit(sticks) + 1.5).mean()
    assert draws["Z"][:, 2, 0].mean() == pytest.approx(expected, abs=0.012)


@pytest.mark.slow
def test_simulate_gives_a_table_of_the_kinds_asked_for():
    model = ibp.IBP(
        ibp.Mixed({"n": "count", "mood": MOODS, "c": "categorical"}), amplitudes="positive"
    )
    truth = ibp.simulate(model, 40, 3, seed=0)
    assert (truth["X"].shape, truth["features"].shape, truth["W"].shape) == (
        (40, 3),
        (16, 5),
        (40, 16),
    )
    assert set(truth["X"].values[:, 1]) <= set(MOODS)
    assert (truth["W"] > 0).all()
