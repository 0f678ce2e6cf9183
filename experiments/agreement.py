"""How well a study's predictions agree with people's ratings."""

from __future__ import annotations

import numpy as np
import pandas as pd

MODELS = {"paper": "the paper's model", "share": "ours", "ibp_share": "the ordinary IBP"}
"""The columns of a study's table that are predictions."""

POOLED = "pooled"
"""The name, in a table of correlations, of those taken over all the training sets together."""

TIE = 1e-3
"""Scores within this many nats differ only by rounding, which must not decide their ranks."""


def tied(scores: pd.Series) -> pd.Series:
    """Make log scores that differ only by rounding equal, so that they tie in rank.

    Each run of scores with steps of at most ``TIE`` between them is replaced by its mean.
    """
    groups = (scores.sort_values().diff() > TIE).cumsum()
    return scores.groupby(groups).transform("mean")


def correlations(table: pd.DataFrame) -> pd.DataFrame:
    """Correlate each model's predictions with people's ratings, pooled and by training set.

    ``table`` has a row for each training set and test image, with the columns ``condition``,
    ``rating`` and any of ``MODELS``. The result has a row for each model, and a column for each
    pair of a method, Spearman or Pearson, and a training set.
    """
    rated = table.dropna(subset="rating")
    models = [name for name in MODELS if name in table]
    parts = {POOLED: rated, **dict(list(rated.groupby("condition", sort=False)))}
    with np.errstate(invalid="ignore"):
        columns = {
            (method, name): part[[*models, "rating"]].corr(method.lower(), 3)["rating"][models]
            for method in ("Spearman", "Pearson")
            for name, part in parts.items()
        }
    return pd.DataFrame(columns).rename(MODELS)
