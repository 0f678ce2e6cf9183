"""``IBP(Counts())`` as users meet it. ``test_counts_invariance.py`` shows that it is exact."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse
from numpyro.infer import MCMC, Predictive

import ibpzoo as ibp
from benchmarks.planted_counts import cosines, discovery, matches, planted_counts, presence_f1
from ibpzoo.analysis.catalogue import credit_for
from ibpzoo.cli import main
from ibpzoo.data import observations
from tests import prepared
from tests.densities import assert_density

TRUTH, X = prepared.signatures()
MODEL = ibp.IBP(ibp.Counts())
SHORT = {"draws": 10, "warmup": 160, "seed": 0}

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


@pytest.fixture
def fit():
    return prepared.loaded("signatures")


@pytest.fixture
def attributed():
    return prepared.loaded("catalogue")


def in_true_order(fit):
    found, true = matches(fit.features, TRUTH.features)
    return found[np.argsort(true)]


class AnnData:
    """What ibpzoo reads of an AnnData."""

    obs_names, var_names, isbacked = X.index[2:], X.columns, False
    X = scipy.sparse.csr_matrix(X[2:].to_numpy())


@pytest.mark.slow
def test_a_plain_fit_finds_the_signatures_and_who_has_them():
    fit = prepared.sampled("signatures")
    assert discovery(fit.features, TRUTH.features, TRUTH.exposures) == (4, 0, 1)
    assert presence_f1(fit.codes.values[:, in_true_order(fit)] > 0.5, TRUTH.exposures > 0) > 0.97
    assert fit.checks["passed"].all(), fit
    assert fit.posterior["dispersion"].mean() == pytest.approx(1 / 30, rel=0.15)
    assert_density(fit, X.to_numpy(), tolerance=0.5)


@pytest.mark.slow
def test_a_withheld_signature_is_found_beside_the_known_ones():
    fit = prepared.sampled("catalogue")
    assert fit.n_features == 5
    assert cosines(fit.features[4:], TRUTH.features[1:2]) > 0.99
    assert fit.codes[:, 2].max() < 0.5
    assert_density(fit, X.to_numpy(), tolerance=0.5)


@pytest.mark.slow
def test_a_rare_feature_is_found_and_a_huge_odd_row_gets_none(tmp_path):
    truth = planted_counts(np.random.default_rng(3), 80, [0.8, 0.5, 0.3, 0.07], totals=(10, 1e6))
    counts = truth.X.copy()
    counts[7] = np.random.default_rng(0).negative_binomial(1, 1e-4, 96)
    counts[:, 5] = 0
    features = truth.features * (np.arange(96) != 5)
    fit = ibp.fit(MODEL, counts, **prepared.COUNTS_RUN)
    assert (fit.n_features, len(matches(fit.features, features)[0])) == (4, 4)
    assert "no other row has: row 7." in fit.checks["detail"]["model"]

    fit.save(tmp_path / "shared.nc", data=False)
    shared = ibp.load(tmp_path / "shared.nc")
    np.testing.assert_array_equal(shared.features, fit.features)
    for run, shows_it in (fit._run, True), (shared._run, False):
        for values in run.states.features, run.running_means.features, run.draws.kept()["features"]:
            nearest = cosines(np.reshape(values, (-1, 96)) + 1e-9, counts[7:8]).max()
            assert (nearest > 0.85) == shows_it


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.filterwarnings("ignore:The model does not fit")
@pytest.mark.parametrize(
    ("counts", "known", "features"),
    [
        (np.zeros((10, 4)), None, 0),
        ([[500, 0, 100, 7]], None, 1),
        ([[2**24, 2**23, 0, 1]] * 5 + [[np.nan] * 4] + [[2, 1, 0, 0]] * 4, None, 1),
        ([[90, 10, 0, 0]] * 5 + [[0, 0, 50, 50]] * 5, [[9, 1, 0, 0], [0, 0, 1, 1]], 2),
    ],
    ids=["all zero", "one row", "the largest counts", "only a catalogue"],
)
def test_extreme_tables_give_a_fit_and_its_report(counts, known, features, tmp_path):
    model = ibp.IBP(ibp.Counts(known=known), max_features=2)
    ibp.fit(model, np.array(counts), chains=2, **SHORT | {"draws": 40}).save(tmp_path / "fit.nc")
    fit = ibp.load(tmp_path / "fit.nc")
    assert fit.n_features == features
    assert np.isfinite(fit.exposures()["high"]).all()
    fit.report(tmp_path / "report.html", rows=True)
    assert fit.plot_features().get_children()
    assert fit.plot_exposures().get_children()
    assert f": {features} feature" in str(fit)


def test_features_are_shares_and_amplitudes_are_counts(fit):
    np.testing.assert_allclose(fit.features.sum("column"), 1, rtol=1e-4)
    np.testing.assert_allclose(fit.amplitudes[2:].sum("feature"), X[2:].sum(axis=1), rtol=0.25)
    assert fit.amplitudes[0].sum() < 2  # the empty row
    assert fit.amplitudes[1].sum() == pytest.approx(TRUTH.exposures[1].sum(), rel=0.25)


def test_spectra_have_intervals_that_hold_the_truth(fit):
    spectra = fit.spectra.isel(feature=in_true_order(fit))
    assert list(spectra["column"]) == list(X)
    inside = (spectra["low"] <= TRUTH.features) & (spectra["high"] >= TRUTH.features)
    assert 0.7 < inside.values[TRUTH.features > 1e-3].mean() < 0.98


def test_known_features_come_first_as_they_were_given(attributed):
    names = [*prepared.catalogue(), "new 4"]
    for result in attributed.features, attributed.codes, attributed.spectra:
        assert list(result["name"].values) == names
    np.testing.assert_allclose(attributed.features[:4].T, prepared.catalogue().loc[X.columns])
    assert (attributed.stability == 1).all()
    assert "Of the 4 known features, 3 in use. New features: 1. Not in use: decoy." in str(
        attributed
    )


def test_a_variant_or_a_blend_of_known_features_is_credited_to_them():
    known, other = TRUTH.features[:3], TRUTH.features[3]
    variant, blend = 0.9 * known[2] + 0.1 * other, 0.6 * known[0] + 0.4 * known[1]
    assert cosines([blend], known).max() < 0.9
    is_reported, shares = credit_for(np.array([*known, variant, other, blend]), np.eye(6), 3)
    assert is_reported.tolist() == [True, True, True, False, True, False]
    np.testing.assert_allclose(
        shares[3:], [[0, 0, 1, 0], [0, 0, 0, 1], [0.6, 0.4, 0, 0]], atol=1e-9
    )


@pytest.mark.slow
def test_rows_are_attributed_to_a_catalogue_that_is_a_little_wrong():
    known = TRUTH.features * np.random.default_rng(0).lognormal(0, [[0.3], [0], [0], [0]], (4, 96))
    fit = ibp.fit(ibp.IBP(ibp.Counts(known=known), max_features=16), X, **SHORT)
    assert fit.n_features == 4
    assert "variants of these known features or sums: known 0." in " ".join(str(fit).split())
    assert presence_f1(fit.codes.values > 0.5, TRUTH.exposures > 0) > 0.95
    for amplitudes in fit.amplitudes, fit.exposures()["mean"]:
        np.testing.assert_allclose(amplitudes.sum("row"), TRUTH.exposures.sum(0), rtol=0.1)


def test_exposures_of_new_rows_have_intervals_that_hold_the_truth(attributed):
    true = TRUTH.exposures[2:]
    rows = np.random.default_rng(5).negative_binomial(30, 30 / (30 + true @ TRUTH.features))
    exposures = attributed.exposures(rows).isel(feature=[1, 4, 0, 3])
    assert presence_f1(exposures["probability"].values > 0.5, true > 0) > 0.97
    inside = (exposures["low"] <= true) & (true <= exposures["high"])
    assert 0.8 < inside.values[true > 0].mean() < 0.97
    amplitudes = attributed.encode(rows, amplitudes=True)
    np.testing.assert_array_equal(amplitudes[:, [1, 4, 0, 3]], exposures["mean"])


def test_a_row_larger_than_any_in_training_is_imputed_at_its_own_size(fit):
    whole = np.round(1e7 * TRUTH.features[:1].repeat(78, 0))
    is_hidden = np.arange(96) % 4 == 0
    rows = np.where(is_hidden, np.nan, whole)
    assert fit.impute(rows)[0, is_hidden].sum() == pytest.approx(
        whole[0, is_hidden].sum(), rel=0.15
    )
    copies = fit.impute(rows, draws=2)[..., whole[0].argmax() // 4 * 4]
    assert (copies % 1 == 0).all()
    assert len(np.unique(copies)) > 20


def test_an_anndata_is_taken_as_its_table(fit):
    codes = fit.encode(AnnData())
    assert codes.identical(fit.encode(X[2:]))
    assert list(codes["row"]) == list(X.index[2:])


@pytest.mark.slow
def test_large_sparse_counts_stay_sparse_and_give_the_same_features(monkeypatch):
    monkeypatch.setattr(observations, "MOST_CELLS", 100)
    fit = ibp.fit(MODEL, AnnData(), **SHORT)
    assert scipy.sparse.issparse(fit._values)
    assert discovery(fit.features, TRUTH.features, TRUTH.exposures) == (4, 0, 1)
    assert fit.exposures()["mean"].shape == (78, 4)


def test_the_pictures_group_the_columns_and_name_the_features(attributed, tmp_path):
    panels = attributed.plot_features().axes
    assert len(panels) == 4  # the decoy is not drawn
    assert [label.get_text() for label in panels[-1].get_xticklabels()][:3] == ["C>A", "C>G", "C>T"]
    legend = attributed.plot_exposures().legends[0]
    assert {text.get_text() for text in legend.get_texts()} == {
        "<b>third</b>",
        "first",
        "=last",
        "new 4",
    }
    attributed.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count('class="spectrum"') == 4
    assert "&lt;b&gt;third" in page
    assert "<b>third" not in page
    assert "tumour" not in page


def test_a_wide_table_is_shown_by_its_telling_columns(fit, tmp_path):
    words = np.array([f"word{j}" for j in range(96)])
    axes = fit._run.axes._replace(coords={"column": words}, indexes={})
    wordy = ibp.Fit(fit._run.replace(axes=axes), fit._values, fit._digest)
    shown = [label.get_text() for label in wordy.plot_features().axes[0].get_yticklabels()]
    assert shown[0] in words[np.argsort(-fit.features.values[0])[:3]]
    assert ", ".join(shown[:3]) in str(wordy)
    wordy.report(tmp_path / "report.html", rows=True)
    assert shown[0] in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ibp.fit(MODEL, X.replace(0, -1)), r"row 'tumour 0', column 'A\[C>A\]A' holds -1"),
        (lambda: ibp.fit(MODEL, X + 0.5), "holds 0.5. Give the raw counts"),
        (lambda: ibp.fit(MODEL, X.T), "Give X.T"),
        (lambda: ibp.fit(MODEL, np.ones((5, 2, 2))), "Flatten the rows"),
        (lambda: ibp.fit(MODEL, X, covariates=np.arange(80)), "Counts"),
        (lambda: ibp.IBP(ibp.Counts(), amplitudes="positive"), "amplitudes of its own"),
        (lambda: ibp.TransformedIBP(ibp.Counts()), "Use IBP"),
        (lambda: ibp.Counts(known=[[1, -1]]), "row 0, column 1 holds -1"),
        (lambda: ibp.Counts(known=prepared.catalogue().reset_index()), "its index"),
        (lambda: fit_known(prepared.catalogue()[1:]), r"lacks 1 of .* 'A\[C>A\]A'"),
        (lambda: fit_known(np.ones((2, 95))), "the data has 96 columns"),
        (lambda: fit_known(np.ones((2, 96))), "feature 1 has the same values"),
        (lambda: fit_known(np.zeros((2, 96))), "is 0 in every column"),
        (lambda: fit_known(np.eye(3, 96), max_features=2), "Make it 3"),
        (lambda: prepared.loaded("blocks").exposures(), r"for a fit of IBP\(Counts"),
    ],
)
def test_mistakes_are_refused_with_their_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def fit_known(known, **settings):
    return ibp.fit(ibp.IBP(ibp.Counts(known=known), **settings), X)


def test_the_program_matches_a_catalogue_to_a_tables_columns_by_name():
    model = ibp.IBP(ibp.Counts(known=prepared.catalogue()), max_features=4)
    sites = numpyro.handlers.seed(model.sites, 0)(X)
    in_order = np.asarray(sites["features"])[np.argsort(sites["entries"])]
    np.testing.assert_allclose(in_order.T, prepared.catalogue().loc[X.columns], atol=1e-7)


def test_simulated_counts_are_near_their_means():
    drawn = ibp.simulate(ibp.IBP(ibp.Counts(0.01, scale=1e4), alpha=3), 40, 12, seed=0)
    means = (drawn["Z"] * drawn["W"]).values @ drawn["features"].values
    errors = (drawn["X"].values - means) / np.sqrt(means + 0.01 * means**2 + 1e-6)
    assert errors[means > 1].std() == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_a_saved_fit_and_a_checkpoint_carry_on_with_the_same_draws(tmp_path):
    model = ibp.IBP(ibp.Counts(known=prepared.catalogue()), max_features=16)
    whole = ibp.fit(model, X, **SHORT | {"draws": 20})
    first = ibp.fit(model, X, checkpoint=tmp_path / "run.nc", **SHORT)
    first.save(tmp_path / "fit.nc")
    assert ibp.load(tmp_path / "fit.nc").model == first.model
    resumed = ibp.fit(model, X, checkpoint=tmp_path / "run.nc", **SHORT | {"draws": 20})
    for longer in ibp.load(tmp_path / "fit.nc").sample_more(10), resumed:
        assert longer.posterior.identical(whole.posterior)


@pytest.mark.slow
def test_the_draws_serve_arviz_and_numpyro():
    fit = prepared.sampled("signatures")
    exported = fit.to_arviz(log_likelihood=True, posterior_predictive=True, draws=2)
    by_row = exported["log_likelihood"]["X"].mean(("chain", "draw"))
    # A score is the log of a mean over draws, which lies a little above the mean of the logs.
    assert 0 < (fit.score(X[:16]) - by_row[:16]).median() < 3
    again = Predictive(fit.model, fit.get_samples())(jax.random.key(0), shape=X.shape)["X"]
    for replicates in exported["posterior_predictive"]["X"].values[0], np.asarray(again):
        np.testing.assert_allclose(replicates.mean(0).sum(1)[2:], X[2:].sum(axis=1), rtol=0.4)


@pytest.mark.slow
def test_kernel_samples_it_inside_a_model_whose_outcome_depends_on_z():
    y = 3.0 * (TRUTH.exposures[:, 2] > 0) + np.random.default_rng(0).normal(0, 0.3, 80)

    def model(X, y):
        Z = ibp.IBP(ibp.Counts(), max_features=6).sites(X)["Z"]
        effects = numpyro.sample("effects", dist.Normal(0, 3).expand([6]).to_event())
        numpyro.sample("y", dist.Normal(Z @ effects, 0.3).to_event(), obs=y)

    mcmc = MCMC(ibp.Kernel(model), num_warmup=100, num_samples=20, progress_bar=False)
    mcmc.run(jax.random.key(0), X[2:], y[2:])
    last = {name: values[-1] for name, values in mcmc.get_samples().items()}
    third = cosines(last["features"], TRUTH.features[2:3]).argmax()
    assert last["effects"][third] == pytest.approx(3, abs=0.4)


@pytest.mark.slow
def test_the_command_reads_the_fields_tables_and_writes_exposures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X.T.rename_axis("MutationType").to_csv("tumours.txt", sep="\t", float_format="%.0f")
    prepared.catalogue().rename_axis("Type").to_csv("catalogue.txt", sep="\t")
    settings = "--max-features 16 --draws 10 --warmup 160 --seed 0"
    assert main(f"fit tumours.txt --known catalogue.txt --out fit.nc {settings}".split()) == 0
    assert "3 in use. New features: 1." in capsys.readouterr().out
    assert main(["exposures", "fit.nc", "tumours.txt", "--out", "e.csv", "--plot", "e.png"]) == 0
    table = pd.read_csv("e.csv")
    assert list(table) == ["row", "feature", "probability", "mean", "low", "high", "name"]
    assert list(table["name"][:5]) == ["<b>third</b>", "first", "decoy", "'=last", "new 4"]
