"""Updating a code, searching stored ones, and codes that keep more than the class."""

import copy
import itertools

import faiss
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import ibpzoo as ibp
from ibpzoo.cli import main
from ibpzoo.experiments.retrieval import hamming, mean_average_precision
from ibpzoo.hashing import updating
from ibpzoo.hashing.keeping import rows_to_keep
from ibpzoo.models.supervision.decoding import Ridge, nearest_accuracy
from ibpzoo.models.supervision.labels import supervision_of, with_neighbourhoods
from tests import prepared
from tests.marks import cases

SHORT = prepared.UPDATED_RUN
UPDATES = "three-classes", "five-classes", "six-classes"


@pytest.fixture(scope="module")
def data():
    return prepared.six_classes()


@pytest.fixture
def fits():
    """A code of three classes, and its updates with two more and then one."""
    return [prepared.loaded(name) for name in UPDATES]


@pytest.fixture
def sampled_fits():
    return [prepared.sampled(name) for name in UPDATES]


def accuracy(fit, data, **options):
    right = data.y[fit.nearest(data.queries, 1, **options)[1][:, 0]] == data.y
    return np.bincount(data.y, right) / np.bincount(data.y)


@pytest.mark.parametrize("source", cases(["fits", "sampled_fits"], "sampled_fits"))
def test_updates_change_no_bit_and_find_every_class_with_or_without_hashing_again(
    source, data, request
):
    fits = request.getfixturevalue(source)
    codes = [fit.hash(data.queries) for fit in fits]
    for old, new in itertools.pairwise(codes):
        assert 0 < new.shape[1] - old.shape[1] <= updating.MOST_REPEATED
        np.testing.assert_array_equal(new[:, : old.shape[1]], old)
    fit, batches = fits[-1], np.split(data.X, [60, 100])
    stored = [own.hash(rows) for own, rows in zip(fits, batches, strict=True)]
    for database in fit.hash(data.X), stored, None:
        assert accuracy(fit, data, database=database).min() >= 0.75
    np.testing.assert_array_equal(fit.nearest(data.X, 3), fit.nearest(data.X, 3, database=stored))
    assert accuracy(fit, data, average=True).mean() > 0.8
    assert f"{codes[1].shape[1]} old and {fit.n_features} new bits" in str(fit)
    with pytest.raises(ValueError, match=r"database=\[older, newer\]"):
        fit.nearest(data.queries, 1, database=stored[0])


@pytest.mark.slow
def test_after_updates_plain_hamming_distance_is_the_distance_of_nearest(sampled_fits, data):
    fit = sampled_fits[-1]
    database, queries = fit.hash(data.X), fit.hash(data.queries)
    index = faiss.IndexBinaryFlat(8 * ibp.pack(database).shape[1])
    index.add(ibp.pack(database))
    ours = fit.nearest(data.queries, 30, database=database)[0]
    np.testing.assert_array_equal(index.search(ibp.pack(queries), 30)[0], ours)
    same = np.equal.outer(data.y, data.y)
    once = np.unique(np.r_[queries, database], axis=1)  # with no bit repeated
    repeated = mean_average_precision(hamming(queries, database), same)
    assert repeated > mean_average_precision(hamming(*np.split(once, 2)), same)


@pytest.mark.slow
def test_one_file_holds_the_whole_code_and_numpy_applies_it(sampled_fits, data, tmp_path, examples):
    fit, names = sampled_fits[-1], {"np": np}
    fit.save(tmp_path / "fit.nc")
    again = ibp.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(again.hash(data.queries), fit.hash(data.queries))
    np.testing.assert_array_equal(again.nearest(data.queries, 5), fit.nearest(data.queries, 5))
    np.testing.assert_array_equal(again.sample_more(1).hash(data.X), fit.hash(data.X))
    again.save_encoder(tmp_path / "encoder.npz")
    exec(next(code for code in examples("hashing.md") if code.startswith("def new_bits")), names)
    bits = names["all_bits"](data.queries, np.load(tmp_path / "encoder.npz"))
    np.testing.assert_array_equal(bits, fit.hash(data.queries))
    again.report(tmp_path / "fit.html")


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_more_rows_of_classes_that_it_knows_well_add_no_bits(fits, data):
    fit = fits[0].update(data.queries[:40], data.y[:40] * 1.0, seed=0)
    np.testing.assert_array_equal(fit.hash(data.X), fits[0].hash(data.X))
    assert fit.nearest(data.X, 100)[1].max() == 99


@pytest.mark.slow
def test_the_command_and_partial_fit_make_the_same_update(sampled_fits, data, tmp_path):
    old, rows, new = (str(tmp_path / name) for name in ("old.nc", "rows.csv", "new.nc"))
    sampled_fits[0].save(old)
    pd.DataFrame(data.X).add_prefix("x").assign(kind=data.y)[60:100].to_csv(rows, index=False)
    assert main(["update", old, rows, "--out", new]) == 2
    assert main(["update", old, rows, "--labels", "kind", "--out", new, "--seed", "0"]) == 0
    np.testing.assert_array_equal(
        ibp.load(new).hash(data.queries), sampled_fits[1].hash(data.queries)
    )
    settings = {"draws": 20, "warmup": 80, "chains": 1, "random_state": 0}
    hasher = ibp.IBPHasher(ibp.SupervisedProbitIBP(max_features=16), **settings)
    with pytest.warns(UserWarning, match="did not converge"):
        hasher.partial_fit(data.X[:60], data.y[:60])
    bits = hasher.partial_fit(data.X[60:100], data.y[60:100]).transform(data.queries)
    np.testing.assert_array_equal(bits, sampled_fits[1].hash(data.queries))
    assert len(hasher.get_feature_names_out()) == bits.shape[1]


def test_an_update_that_cannot_be_made_says_why(fits, data):
    for labels, message in (np.eye(4), "not tags"), ([None] * 4, "no label"), ([1], "4 rows"):
        with pytest.raises(ValueError, match=message):
            fits[0].update(data.X[:4], labels)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ibp.SupervisedProbitIBP, ibp.SupervisedGaussianIBP])
@pytest.mark.usefixtures("unoptimised")
def test_a_saved_fit_with_base_codes_and_data_too_large_to_save_is_updated(
    kind, data, tmp_path, monkeypatch
):
    monkeypatch.setattr("ibpzoo.data.observations.MOST_CELLS", 10)
    base = data.X[:, :3] > 0
    first = ibp.fit(kind(), data.X[:80], labels=data.y[:80], base_codes=base[:80], **SHORT)
    first.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="3 base bits"):
        first.update(data.X[80:], data.y[80:])
    fit = ibp.load(tmp_path / "fit.nc").update(
        data.X[80:], data.y[80:], base_codes=base[80:], seed=0
    )
    old = first.hash(data.X, base)
    np.testing.assert_array_equal(fit.hash(data.X, base)[:, : old.shape[1]], old)
    assert accuracy(fit, data, base_codes=data.queries[:, :3] > 0).mean() > 0.8


def test_an_update_keeps_a_bounded_number_of_rows_and_some_of_every_class():
    y = np.repeat([0, 1, 2], [5000, 3000, 8])
    rows = rows_to_keep(supervision_of(len(y), y, None, None, 1, 0), 10)
    np.testing.assert_array_equal(np.bincount(y[rows]), [496, 496, 8])


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_neighbourhoods_rank_rows_within_a_class(data, tmp_path):
    far, same = cdist(data.queries, data.X), np.equal.outer(data.y, data.y)
    model = ibp.SupervisedProbitIBP(neighbourhood=0.5)
    ibp.fit(model, data.X, labels=data.y, **SHORT).save(tmp_path / "fit.nc")
    fit = ibp.load(tmp_path / "fit.nc")
    bits = hamming(fit.hash(data.queries), fit.hash(data.X))
    assert np.corrcoef(bits[same], far[same])[0, 1] > 0.35
    assert mean_average_precision(bits, same) > mean_average_precision(far, same)


@pytest.mark.slow
def test_the_default_code_tells_apart_classes_that_it_never_saw():
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(12), 10)
    X, queries = rng.normal(rng.normal(size=(12, 16))[y], 0.7, (2, len(y), 16))
    seen, found = y < 6, {}
    for share in None, 0:
        model = ibp.SupervisedProbitIBP(max_features=16, neighbourhood=share)
        fit = ibp.fit(model, X[seen], labels=y[seen], **SHORT)
        for kind, rows in {"seen": seen, "unseen": ~seen}.items():
            distances = hamming(fit.hash(queries[rows]), fit.hash(X[rows]))
            found[share, kind] = mean_average_precision(distances, y[rows, None] == y[rows])
    assert found[None, "unseen"] > found[0, "unseen"] + 10
    assert found[None, "seen"] > found[0, "seen"] - 5


def test_triplets_follow_distances_in_the_share_that_is_asked_for(data):
    given = with_neighbourhoods(supervision_of(120, data.y, None, None, 6, 0), data.X, 0.25, 0)
    assert given.by_distance == len(given.triplets) / 4
    i, j, other = given.triplets[-given.by_distance :].T
    far = cdist(data.X, data.X)
    assert (far[i, j] <= far[i, other]).all()
    assert given.sets.max() == 2


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_rows_that_share_more_tags_are_nearer():
    rng = np.random.default_rng(0)
    tags, directions = rng.random((240, 4)) < 0.4, rng.normal(size=(4, 16))
    X, shared = rng.normal(tags @ directions, 0.3), (1 * tags) @ tags.T
    model = ibp.SupervisedProbitIBP(max_features=16)
    fit = ibp.fit(model, X[:120], labels=pd.DataFrame(tags[:120]), **SHORT)
    i, j, other = fit.triplets.T
    assert (shared[i, j] > shared[i, other]).all()
    far = hamming(fit.hash(X[120:]), fit.hash(X[:120]))
    assert (np.diff([far[shared[120:, :120] == n].mean() for n in range(4)]) < -1).all()
    with pytest.raises(ValueError, match="taken as tags"):
        ibp.fit(model, X, labels=2 * tags)


def test_the_decoders_sums_are_those_of_plain_loops():
    rng = np.random.default_rng(0)
    x, targets, weights = rng.normal(size=(12, 3)), rng.normal(size=(12, 2)), rng.uniform(1, 3, 12)
    weights /= weights.mean()
    found = Ridge(x.astype(np.float32), weights).left_out(targets, np.arange(12), 0.7)
    design = np.c_[x, np.ones(12)]
    for row in range(12):
        weighted = design.T * weights * (np.arange(12) != row)
        line = np.linalg.solve(weighted @ design + np.diag([0.7] * 3 + [0]), weighted @ targets)
        np.testing.assert_allclose(found[row], design[row] @ line, atol=1e-4)

    queries, codes, classes = (
        rng.random((12, 3)) < 0.5,
        rng.random((12, 3)) < 0.5,
        np.arange(12) % 3,
    )
    far = hamming(queries, codes) + 9 * np.eye(12)
    right = [np.mean(classes[own == own.min()] == c) for own, c in zip(far, classes, strict=True)]
    rows = np.arange(12)
    assert nearest_accuracy(queries, codes, rows, rows, classes) == pytest.approx(np.mean(right))


def test_a_label_that_is_only_spelled_differently_is_the_known_class(classes, probit_fit):
    def prepared(labels, names=("0", "1", "2", "cat")):
        code = copy.copy(probit_fit._findings)
        code.supervision = code.supervision._replace(names=names)
        given = updating.prepared(code, classes.X, classes.queries[: len(labels)], labels, None)[2]
        return given.classes[-len(labels) :].tolist(), len(given.names)

    assert prepared(["2 ", "02", 2.0, " cat"]) == ([2, 2, 2, 3], 4)
    assert prepared(["7", "07", "3.10", "3.1"]) == ([4, 4, 5, 6], 7)
    assert prepared(["A", "a"], ("a", "A", "b", "c")) == ([1, 0], 4)
    with pytest.raises(ValueError, match="'CAT' may be the known class 'cat', or a new class"):
        prepared(["CAT"])
