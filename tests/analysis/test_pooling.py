"""Rubin's rules, against a case worked from their definition and against their coverage."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import ibpzoo as ibp


def test_a_worked_case_with_the_correction_for_small_samples():
    def result(slope, order):
        params, errors = pd.Series({"level": 3.0, "slope": slope}), pd.Series(1.0, order)
        return SimpleNamespace(params=params[order], bse=errors, df_resid=17)

    orders = ["level", "slope"], ["slope", "level"], ["level", "slope"]
    table = ibp.pool(map(result, [1.0, 2.0, 3.0], orders))
    # Within 1 and between 1, so the total is 7/3, and 4/7 of it is from the gaps.
    df = 1 / (1 / (2 * (7 / 4) ** 2) + 1 / (18 / 20 * 17 * 3 / 7))
    missing = (4 / 3 + 2 / (df + 3)) / (4 / 3 + 1)
    found = table.loc["slope", ["estimate", "std_error", "df", "missing_information"]]
    np.testing.assert_allclose(found, [2, (7 / 3) ** 0.5, df, missing])
    np.testing.assert_allclose(table.loc["level", ["std_error", "df"]], [1, 15.3])


def test_intervals_from_proper_imputations_cover_as_often_as_they_say():
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(4000, 20))  # as many again are missing, and the spread is known

    def analysis():
        centres = seen.mean(1) + rng.normal(size=4000) / 20**0.5
        whole = np.c_[seen, centres[:, None] + rng.normal(size=seen.shape)]
        return whole.mean(1), np.full(4000, 40**-0.5)

    table = ibp.pool([analysis() for _ in range(20)], level=0.9)
    assert ((table["low"] < 0) & (table["high"] > 0)).mean() == pytest.approx(0.9, abs=0.015)
    assert table["missing_information"].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([(1.0, 0.5)], "two or more"),
        ([1.0, 2.0], "but one is float"),
        ([(1.0, -0.5), (1.0, 0.5)], "standard error of 0 or more"),
        ([([1, 2], [1, 1]), ([1], [1])], "not in every result"),
    ],
)
def test_what_cannot_be_pooled_is_refused(results, message):
    with pytest.raises(ValueError, match=message):
        ibp.pool(results)
