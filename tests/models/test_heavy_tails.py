"""Student-t noise, against SciPy and the NumPyro model. Its sweeps are in ``tests/inference``."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import MCMC
from numpyro.infer.util import log_density
from scipy import special, stats

import ibpzoo as ibp
from benchmarks import verdict
from ibpzoo.analysis.posterior_draws import PosteriorDraws
from ibpzoo.cli import main
from ibpzoo.inference.numerics import student
from ibpzoo.inference.numerics.randomness import key_for
from tests import prepared
from tests.densities import assert_density_at_last_state

HEAVY = ibp.LinearGaussian(heavy_tails=True)


@pytest.fixture(scope="module")
def truth():
    return prepared.heavy_tailed()


@pytest.mark.parametrize("df", np.float32([2, 3.7, 40, 1000]))
def test_the_density_the_mass_and_the_weights_are_scipys(df):
    t, own = np.float32([-1e9, -30, -1, 0, 0.3, 4]), stats.t(float(df))
    np.testing.assert_allclose(student.log_pdf(t, np.array(df)), own.logpdf(t), rtol=2e-6)
    for start, width in np.float32([[-1, 3], [4, 0.01], [3, 2], [-6, 1], [2, np.inf]]):
        mass = np.log(own.sf(float(start)) - own.sf(float(start + width)))
        assert student.log_mass(start, width, np.array(df)) == pytest.approx(mass, abs=3e-3)
    key, values = key_for(np.zeros(2, np.uint32), 0, 0), np.full(20_000, 3, "f4")
    for seen in 1, 0:
        right = stats.gamma((df + seen) / 2, scale=2 / (df + 9 * seen))
        assert stats.kstest(student.weights(key, values, df, bool(seen)), right.cdf).pvalue > 0.01


@pytest.mark.slow
def test_it_finds_the_features_and_the_degrees_of_freedom(truth):
    fit = prepared.sampled("heavy")
    assert verdict.is_right(truth, fit)
    assert 2.5 < fit.posterior["degrees_of_freedom"].mean() < 3.6
    assert 0.45 < fit.posterior["noise"].mean() < 0.55
    assert fit.checks.loc["model", "passed"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wild row", "wild cell", "t(3) alone"])
def test_wild_values_do_no_harm_and_are_named(kind):
    truth, (row, *_) = verdict.spoiled(kind, 0)
    fit = ibp.fit(ibp.IBP(HEAVY), truth.X, draws=100, seed=0)
    assert verdict.is_right(truth, fit)
    assert fit.checks.loc["model", "passed"]
    assert f"row {row}" in fit.checks.loc["model", "detail"] or kind == "t(3) alone"
    sites = {name: a[-1] for name, a in fit.get_samples().items()}
    density = log_density(fit.model, (truth.X,), {}, sites)[0]
    assert density == pytest.approx(float(fit.posterior["log_joint"][-1, -1]), abs=0.1)


def test_log_joint_is_the_models_density(truth):
    assert_density_at_last_state(prepared.loaded("heavy"), truth.X, tolerance=0.1)


def test_predictions_are_those_of_the_sum_over_explanations(monkeypatch):
    fit = prepared.loaded("heavy")
    X = verdict.spoiled("t(3) noise", 1)[0].X[:12]
    X[0, 0, 0], X[1, :2] = 40, np.nan
    each, means, picks = [], [], PosteriorDraws(fit._run).spread(64)
    monkeypatch.setattr(PosteriorDraws, "spread", lambda *_: picks)
    monkeypatch.setattr(PosteriorDraws, "ever_finer", lambda *_: list(picks))
    for sites in (fit.posterior.isel(chain=c, draw=d) for c, d in picks):
        used = sites["Z"].values.any(0)
        z, sticks = np.array([*itertools.product([0, 1], repeat=used.sum())]), sites.sticks[used]
        made = sites["offset"].values + np.tensordot(z, sites["features"].values[used], 1)
        cells = stats.t.logpdf(
            X[:, None], sites.degrees_of_freedom.item(), made, sites.noise.item()
        )
        joint = np.nansum(cells, (2, 3)) + stats.bernoulli.logpmf(z, sticks).sum(1)
        each.append(special.logsumexp(joint, 1))
        means.append(np.tensordot(special.softmax(joint[1]), made, 1))
    errors = np.abs(prepared.over_draws(fit, X) - special.logsumexp(each, 0) + np.log(64))
    assert np.median(errors) < 0.02
    assert errors.max() < 1.5  # a row with several modes now and then gets a very large weight
    np.testing.assert_allclose(fit.impute(X)[1, :2], np.mean(means, 0)[:2], atol=0.08)


@pytest.mark.slow
def test_it_is_saved_and_carries_on_as_if_unbroken(tmp_path):
    fit = prepared.sampled("heavy")
    fit.save(tmp_path / "fit.nc")
    again = ibp.load(tmp_path / "fit.nc")
    assert again.model.likelihood.heavy_tails
    assert again.sample_more(3).posterior.identical(fit.sample_more(3).posterior)


def test_it_simulates_and_is_refused_where_it_makes_no_sense(tmp_path, capsys):
    assert ibp.simulate(ibp.IBP(HEAVY), 5, 3, seed=0)["degrees_of_freedom"] >= 2
    with pytest.raises(TypeError, match="heavy_tails must be True or False"):
        ibp.LinearGaussian(heavy_tails=3)
    with pytest.raises(ValueError, match="cannot have heavy_tails"):
        ibp.SupervisedGaussianIBP(HEAVY)
    with pytest.raises(ValueError, match="real and positive columns, and this table has none"):
        ibp.fit(ibp.IBP(ibp.Mixed(heavy_tails=True)), pd.DataFrame({"a": list("xyxy" * 5)}))
    np.save(tmp_path / "X.npy", np.eye(4))
    flags = "--likelihood", "poisson", "--heavy-tails", "--out", str(tmp_path / "fit.nc")
    assert main(["fit", str(tmp_path / "X.npy"), *flags]) == 2
    assert "--heavy-tails is for" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_a_mixed_tables_density_is_the_numpyro_models(truth, unoptimised):
    table = pd.DataFrame(truth.X.reshape(100, -1)[:, ::4]).add_prefix("x")
    table["x0"], table["kind"] = table["x0"].clip(0), np.where(table["x1"] > 0.5, "a", "b")
    model = ibp.IBP(ibp.Mixed(heavy_tails=True), amplitudes="signed", max_features=4)
    fit = ibp.fit(model, table.mask(np.eye(100, 10, dtype=bool)), draws=10, warmup=40, seed=0)
    sites = {name: a[-1] for name, a in fit.get_samples().items()}
    density = log_density(fit.model, (fit._values,), {}, sites)[0]
    assert density == pytest.approx(float(fit.posterior["log_joint"][-1, -1]), abs=0.1)
    assert fit.impute().notna().all(axis=None)


@pytest.mark.slow
def test_it_runs_as_a_numpyro_kernel(truth):
    mcmc = MCMC(ibp.Kernel(ibp.IBP(HEAVY)), num_warmup=30, num_samples=50, progress_bar=False)
    mcmc.run(jax.random.key(0), truth.X)
    assert 2.5 < mcmc.get_samples()["degrees_of_freedom"].mean() < 3.6
