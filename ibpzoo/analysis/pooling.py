"""``pool``: Rubin's rules, which join the analyses of several completed copies of some data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from ibpzoo.system.errors import InputError


def pool(results: Iterable[Any], *, level: float = 0.95) -> pd.DataFrame:
    """Pool an analysis of each completed copy by Rubin's rules, in a table with a row per term.

    Its columns are the ``estimate``, its ``std_error``, the ``low`` and ``high`` ends of its
    interval, the degrees of freedom ``df``, the two-sided ``p_value`` of its being 0, and the
    fraction of ``missing_information``. If the results have residual degrees of freedom, ``df`` has
    Barnard and Rubin's (1999) correction for small samples.

    Args:
        results: for each copy, a fitted statsmodels result, or a pair (estimate, standard error) of
            numbers, arrays or Series.
        level: the probability that an interval is to cover.

    >>> ibp.pool([(1.0, 0.5), (1.2, 0.5), (1.4, 0.5)])[["estimate", "std_error"]].round(2)
       estimate  std_error
    0       1.2       0.55
    """
    results = list(results)
    count = len(results)
    if count < 2:
        raise InputError("pool needs the analyses of two or more copies, as from impute(draws=20).")
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as 0.95 does, but it is {level}.")
    estimates, errors = (_aligned(part) for part in zip(*map(_pair_of, results), strict=True))
    if not errors.columns.equals(estimates.columns) or (errors < 0).any(axis=None):
        raise InputError("Each estimate needs a standard error of 0 or more, under the same name.")

    between = (1 + 1 / count) * estimates.var(skipna=False)
    total = (errors**2).mean(skipna=False) + between
    share = (between / total).where(total != 0, 0.0)  # of the variance, which the gaps cause
    inverse_df = share**2 / (count - 1)
    complete_df = min(float(getattr(result, "df_resid", np.inf)) for result in results)
    if np.isfinite(complete_df):
        inverse_df += (complete_df + 3) / ((complete_df + 1) * complete_df * (1 - share))
    df = 1 / inverse_df

    estimate, error = estimates.mean(skipna=False), total**0.5
    margin = scipy.stats.t.ppf((1 + level) / 2, df) * error
    return pd.DataFrame(
        {
            "estimate": estimate,
            "std_error": error,
            "low": estimate - margin,
            "high": estimate + margin,
            "df": df,
            "p_value": 2 * scipy.stats.t.sf((estimate / error).abs(), df),
            "missing_information": share + (1 - share) * 2 / (df + 3),
        }
    )


def _pair_of(result: Any) -> tuple[pd.Series, pd.Series]:
    """One analysis's estimates and standard errors, by term."""
    try:
        estimate, error = (result.params, result.bse) if hasattr(result, "bse") else result
        return _by_term(estimate), _by_term(error)
    except (TypeError, ValueError) as cause:
        raise InputError(
            "Each result must be a fitted statsmodels result, or a pair (estimate, standard "
            f"error), but one is {type(result).__name__}."
        ) from cause


def _by_term(values: Any) -> pd.Series:
    """Some numbers as a Series. A table, as of a multinomial model, has a term for each cell."""
    values = values.stack() if isinstance(values, pd.DataFrame) else values
    return (
        values.astype(float)
        if isinstance(values, pd.Series)
        else pd.Series(np.ravel(values), dtype=float)
    )


def _aligned(analyses: tuple[pd.Series, ...]) -> pd.DataFrame:
    """A table of (copies, terms). Analyses that have different terms are refused."""
    terms = analyses[0].index
    for analysis in analyses:
        if len(odd := terms.symmetric_difference(analysis.index)):
            raise InputError(
                f"The term {odd[0]!r} is not in every result. Fit the same formula to each copy, "
                "with the same levels of each category."
            )
    return pd.DataFrame([analysis.loc[terms].to_numpy() for analysis in analyses], columns=terms)
