"""Learning a code, extending it and applying it."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import ibpzoo as ibp
from ibpzoo.models.supervised_gaussian import shrunk_codes
from ibpzoo.models.supervision.labels import supervision_of
from tests import prepared
from tests.marks import cases


def accuracy(fit, classes, **options):
    return np.mean(classes.y[fit.nearest(classes.queries, 1, **options)[1][:, 0]] == classes.y)


@pytest.mark.parametrize("name", cases(["lpm", "lgm"], "lgm"))
def test_a_learned_code_retrieves_better_than_raw_distance(name, classes):
    fit = prepared.sampled(name)
    raw = np.mean(classes.y[cdist(classes.queries, classes.X).argmin(1)] == classes.y)
    assert accuracy(fit, classes) > 0.9 > raw
    assert accuracy(fit, classes, average=True) > 0.9
    bits = fit.hash(classes.queries)
    assert (bits.dtype, bits.shape) == (bool, (60, fit.n_features))
    assert fit.features.shape == (fit.n_features, 16)
    # The LPM's encoder flips some bits, to follow a row's position.
    least = {"lpm": 0.9, "lgm": 0.97}[name]
    assert np.mean((fit.codes.values > 0.5) == fit.hash(classes.X)) > least


def test_the_probit_model_converges_and_says_how_well_it_will_do(classes):
    probit_fit = prepared.sampled("lpm")
    text = str(probit_fit.summary())
    assert probit_fit.converged, text
    assert f"0 base and {probit_fit.n_features} new bits" in text
    chances = probit_fit.encode(classes.queries).values
    assert np.mean((chances > 0.5) == probit_fit.hash(classes.queries)) > 0.9
    assert len(probit_fit.plot_features().axes) == probit_fit.n_features
    assert (
        probit_fit.to_arviz().posterior["aligned_features"].shape[2:] == probit_fit.features.shape
    )
    for use in probit_fit.score, probit_fit.impute:
        with pytest.raises(ValueError, match=r"has no p\(x\)"):
            use(classes.X)


@pytest.mark.slow
def test_labels_that_x_cannot_predict_are_not_trusted(classes, fit_classes):
    fit = fit_classes(classes.X, labels=np.random.default_rng(0).permutation(classes.y))
    assert not fit.converged
    assert "no better than chance" in " ".join(str(fit.summary()).split())


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_triplets_serve_in_place_of_labels(probit_fit, classes, fit_classes):
    fit = fit_classes(classes.X, triplets=probit_fit.triplets[::2].tolist())
    np.testing.assert_array_equal(fit.triplets, probit_fit.triplets[::2])
    assert accuracy(fit, classes) > 0.9


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_text_labels_a_class_of_one_missing_labels_and_gaps_work(classes, fit_classes):
    labels = np.array(["cat", "dog", "eel", "fox"], object)[classes.y]
    labels[[0, 20, 40, 59]], labels[1] = [None, np.nan, pd.NA, ""], "unicorn"
    X = classes.X.copy()
    X[5, 8:], X[7, 0] = np.nan, np.nan
    fit = fit_classes(pd.DataFrame(X), labels=pd.Series(labels))
    assert set(range(60)) - set(fit.triplets.ravel()) == {0, 20, 40, 59}
    assert accuracy(fit, classes) > 0.85
    np.testing.assert_array_equal(fit.hash(X[5:6]), fit.hash(classes.X[6:7]))


@pytest.mark.slow
def test_two_rare_classes_are_told_apart(fit_classes):
    rng = np.random.default_rng(0)
    y, asked = np.repeat([0, 1, 2], [280, 10, 10]), np.arange(300) % 3
    X, queries = rng.normal(4 * np.eye(3, 10)[np.stack([y, asked])])
    found = y[fit_classes(X, labels=y).nearest(queries, 1)[1][:, 0]]
    assert np.bincount(asked, found == asked).min() > 75


def test_images_are_scaled_by_one_range_for_all_their_pixels(classes):
    supervision = supervision_of(60, classes.y, None, None, 10, 0)
    model = ibp.SupervisedProbitIBP().prepared(classes.X.reshape(60, 4, 4), supervision)
    np.testing.assert_allclose(model.basis["gain"], np.full(16, 1 / np.ptp(classes.X)))


def test_the_ridge_decoder_gives_the_regression_of_bits_on_rows():
    rng = np.random.default_rng(0)
    codes, features = np.eye(4)[rng.integers(4, size=10**5), :3], rng.normal(0, 0.4, (3, 5))
    rows = np.c_[rng.normal(codes @ features), np.ones(len(codes))]
    expected = np.linalg.lstsq(rows, codes)[0]
    np.testing.assert_allclose(np.vstack(shrunk_codes(features, codes)), expected, atol=0.01)


def test_other_units_give_the_same_code(classes, fit_classes):
    def other(X):
        return X * np.r_[1e-3, [1000] * 15] + 1e6

    ours, theirs = (fit_classes(X, labels=classes.y) for X in (classes.X, other(classes.X)))
    assert np.mean(ours.hash(classes.queries) == theirs.hash(other(classes.queries))) > 0.99


@pytest.mark.slow
def test_base_bits_come_first_as_they_were_given(classes):
    extended_fit = prepared.sampled("extended")
    bits = extended_fit.hash(classes.queries, 2 * classes.query_base - 1)
    np.testing.assert_array_equal(bits[:, :13], classes.query_base)
    weights = extended_fit.bit_weights.values
    assert len(weights) == bits.shape[1] == 13 + extended_fit.n_features
    assert weights[:13].mean() < weights[13:].mean() / 2, "noisy bits must count, and lose weight"
    assert accuracy(extended_fit, classes, base_codes=classes.query_base) > 0.9


@pytest.mark.slow
def test_base_bits_that_are_enough_get_no_more(classes, fit_classes):
    base = np.tile(np.eye(4)[classes.y], 4)[:, :13]
    fit = fit_classes(classes.X, labels=classes.y, base_codes=base, weights=None)
    assert fit.n_features == 0
    np.testing.assert_array_equal(fit.hash(classes.queries, base), base)
    assert accuracy(fit, classes, base_codes=base) == 1
    assert "13 base and 0 new bits" in str(fit.summary())


@pytest.mark.parametrize("name", ["probit_fit", "gaussian_fit"])
def test_a_row_on_a_bits_boundary_gets_the_same_bits_in_any_batch(name, classes, request):
    fit = request.getfixturevalue(name)
    low, high = classes.X[:15], classes.X[15:30]
    for _ in range(60):
        middle = (low + high) / 2
        same = (fit.hash(middle) == fit.hash(low)).all(1, keepdims=True)
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    rows = np.r_[low, high]
    assert (fit.hash(low) != fit.hash(high)).any(1).sum() > 10
    np.testing.assert_array_equal(np.vstack([fit.hash(row[None]) for row in rows]), fit.hash(rows))


@pytest.mark.slow
def test_the_predictive_is_the_posters_with_its_variance_mended(classes):
    X, (noise, scale) = classes.X[:, :6], (1.5, 0.7)
    model = ibp.SupervisedGaussianIBP(
        ibp.LinearGaussian(noise, scale, offset=False), strength=1e3, max_features=3
    )
    fit = ibp.fit(model, X[::3], labels=classes.y[::3], draws=500, seed=0)
    Z, new = fit.codes.values, np.array([[1, 0, 0], [1, 1, 1], [0, 0, 0]])
    assert np.isin(Z, (0, 1)).all(), "the closed form is for one Z"
    inverse = np.linalg.inv(Z.T @ Z + noise**2 / scale**2 * np.eye(3))
    printed = np.diag(new @ new.T - new @ inverse @ Z.T @ Z @ new.T)
    found = fit.predictive(new)
    np.testing.assert_allclose(found["mean"], new @ inverse @ Z.T @ X[::3], atol=0.06)
    np.testing.assert_allclose(
        (found["sd"] ** 2 - noise**2).mean("column"), scale**2 * printed, 0.1
    )
    assert np.isfinite(fit.score(X[:2])).all()


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_the_gaussian_model_is_stable_with_more_bits_than_classes_and_little_noise(classes):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(4, 16))[classes.y], 0.01)
    model = ibp.SupervisedGaussianIBP(ibp.LinearGaussian(0.01, 1e4, False), max_features=8)
    fit = ibp.fit(model, X, labels=classes.y, draws=200, warmup=0, chains=2, seed=0)
    assert np.abs(fit.posterior["features"]).max() < 6e4
    np.testing.assert_allclose(fit.codes.values @ fit.features.values, X, atol=0.06)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_the_posters_decoders(classes, fit_classes):
    given = {"labels": classes.y, "decoder": "probit"}
    fit = fit_classes(classes.X, **given)
    assert np.mean((fit.encode(classes.queries) > 0.5) == fit.hash(classes.queries)) > 0.98
    images, given["decoder"] = classes.X.reshape(60, 4, 4), "least-squares"
    fit = fit_classes(images, ibp.SupervisedGaussianIBP, **given)
    features, rest = (
        fit.features.values.reshape(-1, 16),
        (images - fit.offset.values).reshape(60, 16),
    )
    np.testing.assert_array_equal(fit.hash(images), np.linalg.lstsq(features.T, rest.T)[0].T > 0.5)


@pytest.mark.parametrize(
    ("base", "message"),
    [
        (None, "needs each row's 13 base bits"),
        (np.ones((60, 12)), "width 12.*width 13"),
        (np.ones((60, 16)), "width 16.*width 13"),
        (np.ones((59, 13)), "59 rows, but X has 60"),
        (np.full(60, 4099, np.uint64), "unpack"),
        (np.full((60, 2), 200, np.uint8), "row 0, column 0 holds 200.*unpack"),
        ([b"\x01\x02"] * 60, "unpack"),
        (np.tile([0, 1, -1, *[1] * 10], (60, 1)), "only 0 and 1, or only -1 and 1"),
        (np.full((60, 13), np.nan), "holds nan"),
    ],
)
def test_base_codes_that_are_missing_packed_or_of_another_width_are_refused(
    base, message, extended_fit, classes
):
    with pytest.raises(ValueError, match=message):
        extended_fit.hash(classes.queries, base)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "needs labels or triplets"),
        ({"labels": [0, 0, 1, 1], "triplets": [[0, 1, 2]]}, "only one of"),
        ({"labels": ["cat", "cat", None, "cat"]}, "only one class, 'cat'"),
        ({"labels": [0.1, 0.2, 0.3, 0.4]}, "No two rows have the same label"),
        ({"labels": [0, 0, 1]}, r"shape \(3,\), but X has 4 rows"),
        ({"labels": pd.Series([0, 0, 1, 1], [3, 2, 1, 0])}, "in another order"),
        ({"triplets": [[0, 1, 2], [1, 2, 4]]}, r"Triplet 1, \(1, 2, 4\), is out of range"),
        ({"triplets": [[0, 1, -1]]}, r"Triplet 0, \(0, 1, -1\), is out of range"),
        ({"triplets": [[0, 1, 2], [3, 1, 3]]}, r"Triplet 1, \(3, 1, 3\), repeats a row"),
        ({"triplets": [[0, 1.5, 2]]}, "not three whole numbers"),
        ({"triplets": [0, 1, 2]}, r"shape \(3,\)"),
        ({"labels": [0, 0, 1, 1], "base_codes": np.uint64([[7], [2], [9], [1]])}, "unpack"),
    ],
)
def test_bad_supervision_is_refused_by_name(given, message):
    with pytest.raises(ValueError, match=message):
        ibp.fit(ibp.SupervisedProbitIBP(), pd.DataFrame(np.eye(4)), **given)


def test_an_unsupervised_model_takes_no_labels_and_has_no_hash(blocks, blocks_fit):
    with pytest.raises(ValueError, match="IBP takes no labels"):
        ibp.fit(ibp.IBP(), blocks.X, labels=np.arange(100) % 2)
    with pytest.raises(ValueError, match="hash needs a supervised fit"):
        blocks_fit.hash(blocks.X)
    assert not hasattr(blocks_fit, "bit_weights")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ibp.SupervisedProbitIBP, ibp.SupervisedGaussianIBP])
def test_constant_data_gives_a_finite_fit_that_is_not_trusted(kind, classes, fit_classes):
    fit = fit_classes(np.ones((60, 16)), kind, labels=classes.y)
    assert np.isfinite(fit.posterior["log_joint"]).all()
    assert fit.hash(classes.X).shape == (60, fit.n_features)
    assert not fit.converged


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ibp.SupervisedProbitIBP, ibp.SupervisedGaussianIBP])
@pytest.mark.parametrize("fault", ["lengths", "wild row", "wild cells"])
@pytest.mark.filterwarnings("ignore:Discounted as outliers")
def test_uneven_rows_and_outliers_hash_no_worse_than_the_raw_rows(
    kind, fault, classes, fit_classes, examples
):
    rng = np.random.default_rng(0)
    X, queries = (rows / np.r_[[1] * 6, [4] * 10] for rows in (classes.X, classes.queries))
    if fault == "lengths":
        X, queries = (rows * rng.lognormal(0, 1.5, (60, 1)) for rows in (X, queries))
    elif fault == "wild row":
        X[3] *= 1000
    else:
        X[3, 2], queries[::2, 4] = 1e9, -999
    fit = fit_classes(X, kind, labels=classes.y)
    found, raw = fit.nearest(queries, 1)[1][:, 0], cdist(queries, X).argmin(1)
    accuracies = [np.mean(classes.y[nearest] == classes.y) for nearest in (found, raw)]
    assert accuracies[0] >= max(accuracies[1] - 0.02, 0.85)
    names = {"np": np}
    exec(next(code for code in examples("hashing.md") if "def new_bits" in code), names)
    exported = names["new_bits"](queries, fit._findings.exported)
    np.testing.assert_array_equal(exported, fit.hash(queries))


def test_codes_of_a_width_that_the_fit_never_had_are_refused(classes, probit_fit):
    codes = probit_fit.hash(classes.X)
    with pytest.raises(ValueError, match=f"has {codes.shape[1] - 1} bits a row"):
        probit_fit.nearest(classes.queries, 1, database=[codes[:, :-1], codes])
