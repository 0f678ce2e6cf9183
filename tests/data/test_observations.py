import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.data.observations import observe

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds")

BITS = np.eye(4)[:, :3]


@pytest.mark.parametrize(
    "X",
    [
        BITS.astype(bool),
        BITS.astype(np.uint8) * 255,
        BITS.tolist(),
        scipy.sparse.csr_matrix(BITS),
        scipy.sparse.coo_array(BITS),
        pd.DataFrame(BITS).astype({0: bool, 1: "Int64"}),
        xr.DataArray(BITS),
    ],
)
def test_every_form_of_binary_data_is_the_same(X):
    values = observe(X, None)[0]
    np.testing.assert_array_equal(values, BITS)
    assert isinstance(ibp.IBP().resolved(values, (3,)).likelihood, ibp.NoisyOr)


def test_a_gaussian_model_keeps_the_units_of_0_and_255():
    assert observe(BITS * 255, ibp.LinearGaussian())[0].max() == 255


@pytest.mark.parametrize(
    "X",
    [
        np.ma.masked_equal([[1, -9], [2, 3]], -9),
        pd.DataFrame({"a": [1, 2], "b": pd.array([pd.NA, 3], "Int64")}),
        [[1, None], [2, 3]],
    ],
)
def test_every_form_of_gap_is_nan(X):
    np.testing.assert_array_equal(observe(X, None)[0], [[1, np.nan], [2, 3]])


def test_the_users_array_is_left_alone():
    X = BITS * 255
    observe(X, None)
    assert X.max() == 255


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"age": [1, 0.5]}, ["a", "b"]), "row 'b', column 'age' holds 0.5.*threshold"),
        (np.zeros((0, 3)), "no rows"),
        (np.zeros(3), r"shape \(3,\)"),
        ([[[0, 1], [np.inf, 0]]], r"finite, but row 0, pixel \(1, 0\) holds inf"),
        ([[0, 1], [0, 1], [0]], r"ragged: row 0 has shape \(2,\), but row 2 has \(1,\)"),
        (pd.DataFrame({"n": [0, 1], "name": ["0", "ann"]}), "row 1, column 'name' holds 'ann'"),
        (np.ones((2, 2), complex), "real numbers"),
        (np.full((2, 2), np.nan), "Every value of X is missing"),
        ("data.csv", "file name"),
    ],
)
def test_bad_data_is_refused_with_its_place(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ibp.fit(ibp.IBP(ibp.NoisyOr()), X)


def test_a_data_arrays_dimensions_are_kept_unless_results_need_the_name():
    axes = observe(xr.DataArray(BITS, {"person": list("abcd")}, ("person", "feature")), None)[1]
    assert axes.dims == ("person", "column")
    assert axes.coords["person"].tolist() == list("abcd")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*values are 1")
@pytest.mark.parametrize(
    "X",
    [np.ones((3, 3)), np.zeros((3, 3)), [[1.5, -2, 0]], [[1.5], [-2], [0], [7]]],
    ids=["ones", "zeros", "one row", "one column"],
)
@pytest.mark.usefixtures("unoptimised")
def test_degenerate_data_gives_a_finite_fit(X):
    fit = ibp.fit(ibp.IBP(max_features=8), X, seed=0, draws=100)
    for result in (fit.features, fit.offset, fit.codes, *fit.posterior.values()):
        assert np.isfinite(result).all()
    assert np.isfinite(fit.summary().diagnostics).all(axis=None)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_a_tiny_alpha_with_a_hundred_sticks_gives_no_nan(blocks):
    model = ibp.IBP(alpha=0.01, max_features=100)
    fit = ibp.fit(model, blocks.X, seed=0, warmup=0, draws=50, chains=1)
    assert all(np.isfinite(values).all() for values in fit.posterior.values())


@pytest.fixture(scope="module")
def table():
    truth = planted.gaussian(np.random.default_rng(0), n=300, k=3, d=30)
    X = truth.X
    X[1], X[:, 1], X[0], X[:, 0] = 0, 5, np.nan, np.nan
    return pd.DataFrame(X, [f"r{i}" for i in range(300)], [f"c{i}" for i in range(30)])


@pytest.fixture(scope="module")
def table_fit(table):
    return ibp.fit(ibp.IBP(), table, seed=0)


@pytest.mark.slow
def test_an_empty_rows_codes_follow_the_sticks(table_fit):
    assert table_fit.n_features == 3
    np.testing.assert_allclose(
        table_fit.codes.sel(row="r0"), table_fit.codes.mean("row"), atol=0.05
    )
    assert np.isfinite(table_fit.features).all()


@pytest.mark.slow
def test_names_come_through_and_survive_a_file(table, table_fit, tmp_path):
    table_fit.save(tmp_path / "fit.nc")
    for fit in (table_fit, ibp.load(tmp_path / "fit.nc")):
        assert list(fit.codes["row"].values) == list(table.index)
        assert list(fit.features["column"].values) == list(table.columns)
        assert fit.posterior["noise"].dims == ("chain", "draw", "column")
        assert "noise is at its floor in these columns: c1." in str(fit.summary())
    strongest = abs(table_fit.features[0] / table.std().values)[2:].idxmax().item()
    assert table_fit.plot_features().axes[0].get_yticklabels()[0].get_text() == strongest


@pytest.mark.slow
def test_units_change_nothing_but_units(table, table_fit):
    scale = np.r_[1e3, 1e3, 1e-4, np.full(27, 1e3)]
    fit = ibp.fit(ibp.IBP(), table * scale + 1e6, seed=0)
    np.testing.assert_allclose(fit.codes, table_fit.codes, atol=0.08)
    for own, other in [
        (fit.features, table_fit.features),
        (fit.offset - 1e6, table_fit.offset),
        (fit.posterior["noise"].mean("draw"), table_fit.posterior["noise"].mean("draw")),
    ]:
        np.testing.assert_allclose((own / scale)[..., 2:], other[..., 2:], atol=0.05)
