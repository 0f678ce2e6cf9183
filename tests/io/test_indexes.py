"""The names of rows and columns come back from a saved fit as they were."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import ibpzoo as ibp

X = np.random.default_rng(0).normal(size=(8, 4))


def indexes(size):
    def distinct(values):
        return st.lists(values, min_size=size, max_size=size, unique=True)

    def of(values, dtype=None):
        return distinct(values).map(lambda a: pd.Index(a, dtype, tupleize_cols=False))

    small, text = st.integers(0, 100), st.text(max_size=4)
    days = distinct(st.integers(-5000, 5000)).map(np.array)
    moments = days.map(lambda a: pd.to_datetime(a * 86_399, unit="s"))
    zones = st.sampled_from(["UTC", "Asia/Kolkata", "America/New_York"])
    units = st.sampled_from(["s", "ms", "us", "ns"])
    level = st.one_of(
        st.integers(-9, 9).map(lambda start: pd.RangeIndex(start, start + 2 * size, 2)),
        *(of(small, dtype) for dtype in ("i1", "u8", "f4", "Int64", "Float64", "c16")),
        of(st.integers(-(2**63), 2**63 - 1)),
        of(st.floats(allow_nan=False)),
        *(of(text, dtype) for dtype in (object, "string", "category")),
        of(small | text.filter(str.isalpha) | st.tuples(small, text) | st.none(), object),
        of(st.dates(), object),
        of(st.times().map(lambda time: time.replace(fold=0)), object),
        of(st.binary(max_size=3), object),
        of(st.decimals(0, 9, places=2), object),
        distinct(small).map(lambda a: pd.CategoricalIndex(a, [*a[::-1], -1], ordered=True)),
        distinct(small).map(lambda a: pd.Index(pd.cut(a, range(-1, 101)))),
        st.builds(lambda a, unit: a.as_unit(unit), moments, units),
        st.builds(lambda a, zone: a.tz_localize("UTC").tz_convert(zone), moments, zones),
        days.map(lambda a: pd.Index(np.datetime64("1200-01-01", "s") + a * 86_400)),
        days.map(lambda a: pd.to_timedelta(a, "min")),
        st.builds(
            lambda freq: pd.period_range("1999", periods=size, freq=freq), st.sampled_from("DWMQY")
        ),
        distinct(small).map(lambda a: pd.IntervalIndex.from_breaks([-1, *sorted(a)])),
    )
    named = st.builds(pd.Index.rename, level, st.none() | st.sampled_from(["when", "row", 7]))
    truths = pd.Index(np.arange(size) % 2 == 0, name="even")
    return named | st.builds(lambda a: pd.MultiIndex.from_arrays([a, truths]), named)


def comes_back(frame, path):
    fit = ibp.fit(ibp.IBP(max_features=8), frame, seed=0, draws=4, warmup=0)
    fit.save(path)
    again = ibp.load(path)
    pd.testing.assert_frame_equal(again.impute(), frame, check_exact=True, check_freq=False)
    assert again.codes.indexes[again.codes.dims[0]].tolist() == frame.index.tolist()
    assert again.offset.indexes[again.offset.dims[0]].tolist() == frame.columns.tolist()
    np.testing.assert_array_equal(again.encode(frame), fit.encode(frame))
    np.testing.assert_array_equal(again.score(frame.iloc[:, ::-1]), fit.score(frame))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit did not converge")
@settings(max_examples=8, phases=[Phase.generate])  # shrinking would take minutes
@given(indexes(len(X)), indexes(X.shape[1]))
@pytest.mark.usefixtures("unoptimised")
def test_any_index_is_saved_and_predicted_on(tmp_path_factory, index, columns):
    comes_back(pd.DataFrame(X, index, columns), tmp_path_factory.getbasetemp() / "index.nc")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize(
    ("index", "columns"),
    [
        (pd.date_range("1500", periods=8, unit="s"), pd.date_range("2020", periods=4)),
        (
            pd.period_range("2020", periods=8, freq="M"),
            pd.Index(["a\0b", "a", "", "\udc80"], object),
        ),
        (
            pd.date_range("2020", periods=8, tz=datetime.timezone(datetime.timedelta(hours=2))),
            pd.MultiIndex.from_product([["a", "b"], [2019, 2020]], names=["item", "year"]),
        ),
    ],
)
@pytest.mark.usefixtures("unoptimised")
def test_the_names_that_netcdf_cannot_hold(tmp_path, index, columns):
    comes_back(pd.DataFrame(X, index, columns), tmp_path / "fit.nc")
