"""Which cells are discounted before a fit: gross errors are, and data is not."""

import numpy as np
import pytest
import scipy.sparse

from benchmarks.outliers import planted_table
from ibpzoo.data.polarity import is_dark_on_white, shares_of_ones
from ibpzoo.data.screening import screen
from tests.marks import cases


def table(rng, **settings):
    return planted_table(rng, **settings)[0]


def answers(rng, **settings):
    return np.clip(np.round(3 + table(rng, **settings)), 1, 5)


def with_rare_feature(rng, users, size, **settings):
    X = table(rng, **settings)
    X[:users] += size * rng.normal(size=X.shape[1])
    return X


def top_earners(rng):
    X = table(rng, rows=400)
    X[:, 0] = np.exp(10 + X[:, :4].sum(1) / 4)
    X[X[:, 0] > np.quantile(X[:, 0], 0.97), 0] *= 100
    return X


def objects(rng, side=3):
    X = 0.02 * rng.normal(size=(100, 16, 16))
    for image, (y, x) in zip(X, rng.integers(0, 16 - side, (100, 2)), strict=True):
        image[y : y + side, x : x + side] += 5
    return X


def recording(rng):
    x = 0.1 * rng.normal(size=(1, 20_000))
    for start in rng.integers(0, 19_900, 40):
        x[0, start : start + 8] += 30 * np.hanning(8)
    return x


def mostly_zero(rng):
    return (rng.random((200, 12)) < 0.06) * rng.lognormal(0, 1.5, (200, 12))


DATA = {
    "a planted table": table,
    "a tiny table": lambda rng: table(rng, rows=10, columns=5),
    "a wide table": lambda rng: table(rng, rows=20, columns=300),
    "no noise": lambda rng: table(rng, noise=0),
    "answers on a scale": lambda rng: answers(rng, rows=27, columns=28),
    "whole numbers": lambda rng: np.round(table(rng) * rng.choice([1, 3, 30, 100], 12)),
    "skewed columns": lambda rng: rng.lognormal(0, 2, (60, 12)),
    "columns skewed to the left": lambda rng: 3 - rng.lognormal(0, 1.5, (200, 12)),
    "mostly-zero columns": mostly_zero,
    "bursty counts": lambda rng: 1.0 * rng.negative_binomial(0.1, 0.1, (200, 12)),
    "a top code": lambda rng: np.minimum(np.exp(10 + table(rng)), 99_999),
    "top earners": top_earners,
    "a feature of two rows": lambda rng: with_rare_feature(rng, 2, 30),
    "a huge rare feature": lambda rng: with_rare_feature(rng, 3, 1000),
    "a rare feature of a wide table": lambda rng: with_rare_feature(
        rng, 3, 50, rows=40, columns=300
    ),
    "objects in flattened images": lambda rng: objects(rng).reshape(100, -1),
}
ITEMS = {"events": recording, "objects": objects, "objects of one pixel": lambda r: objects(r, 1)}


@pytest.mark.parametrize(
    "name", cases(DATA | ITEMS, "a rare feature of a wide table", "objects in flattened images")
)
def test_data_is_left_alone(name):
    for seed in range(5):
        X = (DATA | ITEMS)[name](np.random.default_rng(seed))
        assert len(screen(X, by_column=name in DATA)) == 0


ERRORS = {
    "a cell of 1e9": (table, np.s_[3, 2], 1e9),
    "a cell of 99": (table, np.s_[3, 2], 99),
    "a code in a tenth of a column": (table, np.s_[:20, 1], -99),
    "an unusual code": (table, np.s_[:20, 1], -50),
    "a code within its column's range": (lambda rng: 40 * table(rng), np.s_[:10, 1], -99),
    "rows of codes": (table, np.s_[:10], -99),
    "a code beside a scale": (answers, np.s_[:10, :3], 99),
    "a small code beside a scale": (answers, np.s_[:10, :2], -1),
    "a code among 0 and 1": (lambda rng: 1.0 * (table(rng) > 0), np.s_[:15, 1], -99),
    "a slip in a mostly-zero column": (lambda rng: np.round(table(rng)).clip(0), np.s_[3, 2], 1e6),
    "a slip in a large table": (lambda rng: table(rng, rows=20_000), np.s_[3, 2], 1e3),
    "a slip among objects": (objects, np.s_[3, 2, 2], 1e9),
    "a code in one pixel": (objects, np.s_[:10, 1, 1], -99),
}


@pytest.mark.parametrize("name", ERRORS)
def test_just_the_gross_errors_are_discounted(name):
    make, cells, value = ERRORS[name]
    for seed in range(5):
        X = make(np.random.default_rng(seed))
        X[cells] = value
        screened = screen(X, by_column=X.ndim == 2).masked(X)
        np.testing.assert_array_equal(np.isnan(screened), value == X)


@pytest.mark.parametrize("make", [table, objects])
@pytest.mark.parametrize("rows", [[3], [3, 20, 21]])
def test_wild_rows_are_discounted_whole(make, rows):
    X = make(np.random.default_rng(0))
    X[rows] *= 1000
    screened = screen(X, by_column=X.ndim == 2).masked(X)
    assert np.isnan(screened[rows]).all()
    assert np.isnan(screened).sum() == X[rows].size


def test_a_slip_in_a_recording_is_told_from_its_events():
    x = recording(np.random.default_rng(0))
    x[0, 777] = 1e6
    assert screen(x, by_column=False).pixels.tolist() == [777]


def test_a_sparse_matrix_is_screened_as_it_would_be_dense_and_stays_sparse():
    rng = np.random.default_rng(0)
    X = (rng.random((400, 12)) < 0.2) * rng.random((400, 12))
    X[3, 2] = 1e9
    found = screen(scipy.sparse.csr_array(X), by_column=True)
    assert found == screen(X, by_column=True)
    screened = found.masked(scipy.sparse.csr_array(X))
    np.testing.assert_array_equal(screened.toarray(), np.where(X == 1e9, np.nan, X))


def test_a_cell_is_masked_only_while_it_holds_its_value():
    X = table(np.random.default_rng(0))
    spoiled = X.copy()
    spoiled[3, 2] = 1e9
    found = screen(spoiled, by_column=True)
    assert not np.isnan(found.masked(X)).any()
    assert not np.isnan(found.masked(X[:2])).any()


def test_only_images_are_taken_as_dark_on_white():
    def is_dark(X):
        return is_dark_on_white(X.shape[1:], *shares_of_ones(1.0 * X, None))

    drawings = objects(np.random.default_rng(0)) < 1
    assert is_dark(drawings)
    assert not is_dark(~drawings)
    assert not is_dark(drawings.reshape(100, -1))
    assert not is_dark(np.pad(np.ones((5, 10, 10)), [(0, 0), (1, 1), (1, 1)]))  # a light shape
