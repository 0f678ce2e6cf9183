"""Which kind each column is taken for, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ibpzoo as ibp
from ibpzoo.models import spec
from ibpzoo.models.columns.frames import encoded, filled

RNG = np.random.default_rng(0)
KINDS = {
    "real": [RNG.normal(size=500), RNG.integers(-50, 50, 500)],
    "positive": [RNG.gamma(2, size=500), RNG.normal(size=500).clip(0)],
    "count": [RNG.poisson(2, 500), RNG.integers(18, 90, 500), RNG.poisson(30, 500).astype(str)],
    "binary": [RNG.random(500) < 0.5, RNG.choice(["f", "m"], 500), RNG.integers(1, 3, 500)],
    "ordinal": [RNG.integers(1, 6, 500), RNG.integers(0, 11, 500) / 2, pd.qcut(RNG.random(500), 3)],
    "categorical": [RNG.choice(list("abc"), 500), pd.Categorical(RNG.integers(0, 4, 500))],
    None: [
        np.arange(500),
        np.arange(500).astype("M8[D]"),
        [f"a{i}" for i in range(500)],
        [None] * 500,
    ],
}


@pytest.mark.parametrize(("kind", "cells"), [(kind, a) for kind in KINDS for a in KINDS[kind]])
def test_each_kind_is_inferred(kind, cells):
    likelihood, notes = ibp.Mixed().for_table(pd.DataFrame({"a": cells, "b": KINDS["real"][0]}))
    assert likelihood.columns.get("a") == kind
    assert len(notes) == (kind is None)


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([0, 1, 2, 40, 1e9]) | st.integers(0, 999), min_size=1, max_size=60),
    st.sampled_from(["real", "positive", "count", "ordinal"]),
)
def test_a_cells_position_leads_back_to_it(values, kind):
    x = np.array(values, float) / (1 if kind == "count" else 8)
    (column,) = ibp.Mixed({"a": kind}).for_table(pd.DataFrame({"a": x}))[0].table
    assert (np.diff(column.scores) > 0).all()
    if len(column.scores):
        x = x if column.levels else np.r_[x, 2 * x.max() + 1]
        position, reach, slope = column.positions(x)
        latent = position + reach.clip(-1, 1) / 2
        assert np.isfinite([latent, slope]).all()
        np.testing.assert_allclose(column.values(latent, np.arange(60.0)), x, 1e-6, 1e-6)


@pytest.mark.parametrize(
    "dtype", ["Int64", "UInt8", "Float32", "f4", "object", "string", "category", "int64[pyarrow]"]
)
def test_a_filled_column_keeps_its_dtype(dtype):
    frame = pd.DataFrame(
        {
            "a": pd.Series([1, 2, 3, None, 2], [7] * 5, "Int64").astype(
                object if dtype == "object" else dtype
            )
        }
    )
    table = ibp.Mixed({"a": [1, 2, 3]}).for_table(frame)[0].table
    result = filled(frame, table, encoded(frame, table).fillna(3).to_numpy())
    pd.testing.assert_frame_equal(result, frame.iloc[[0, 1, 2, 2, 4]])


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ({"z": "real"}, [1, 2], "no such column. It has 'a'"),
        ({"a": "count"}, [1, 2.5], "to be count, but it holds 2.5"),
        ({"a": "positive"}, [1, -2], "to be positive, but it holds -2"),
        ({"a": "real"}, [1, "x"], "to be real, but it holds 'x'"),
        ({"a": "binary"}, [1, 2, 3], "from 1 to 2 different values"),
        ({"a": "ordinal"}, list("xyz"), "text has no order"),
        ({"a": ["x", "y"]}, list("xyz"), "'z', which is not among its levels"),
        ({"a": "nominal"}, [1], "must be one of real, positive"),
        (None, [*range(30), "n/a"], "'n/a' among numbers"),
        (None, [1, np.inf], "must be finite"),
        (None, [None], "no column that Mixed"),
    ],
)
def test_mistakes_are_explained(columns, cells, message):
    with pytest.raises(ValueError, match=message):
        ibp.fit(ibp.IBP(ibp.Mixed(columns)), pd.DataFrame({"a": cells}))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ibp.IBP(ibp.NoisyOr(), amplitudes="signed"), "need LinearGaussian.* not NoisyOr"),
        (lambda: ibp.IBP(amplitudes=True), "'positive', 'signed', False or None"),
        (lambda: ibp.TransformedIBP(ibp.Mixed()), "cannot go with TransformedIBP"),
        (lambda: ibp.fit(ibp.IBP(ibp.Mixed()), np.ones((3, 2, 2))), "is for a table"),
        (lambda: ibp.fit(ibp.IBP(), pd.DataFrame([["x", "y"]], None, ["a", "a"])), "named 'a'"),
    ],
)
def test_combinations_that_make_no_sense_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_spec_holds_the_columns_even_one_named_type():
    model = ibp.IBP(ibp.Mixed({"type": ["low", "high"], "n": "count"}), amplitudes="positive")
    assert spec.from_spec(spec.to_spec(model)) == model
