"""Posterior predictive checks: the ways in which data can differ from what its fit would make.

Each asks for a difference that is both beyond chance and large enough to matter.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from ibpzoo.analysis.outliers import column_name, in_words
from ibpzoo.analysis.residuals import RARE, Residuals, Sample, residuals_of
from ibpzoo.data.observations import listed
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.sampler.run import Run, Sampled

CHANCE = 1e-4
"""How often a right model may show an outlying cell, or an outlying row."""

LEAST_CELL = 6.0
"""The least absolute residual of an outlying cell."""

LEAST_ROW = 2.0
"""The least root mean square of an outlying row's residuals."""

KURTOSIS = 0.5
"""The excess kurtosis that a right model's residuals may show, beyond chance."""

VARIANCE = 1.25
"""The variance that a right model's residuals may show, beyond chance. It should be 1."""

DIRECTION = 1.1
"""How many times noise's largest singular value a right model's residuals may show."""

NEIGHBOURS = 0.1
"""The correlation of neighbouring residuals that a right model may show, beyond chance."""

OUT_OF_RANGE = 0.05
"""The share of a right model's replicates that may fall outside the data's range, beyond chance."""


class Misfit(NamedTuple):
    """One way in which the data differs from what its fitted model would generate.

    Attributes:
        kind: "wild", "outliers", "tails", "spread", "structure" or "range", or else "resisted" for
            outliers that do no harm.
        text: the finding, in a sentence.
    """

    kind: str
    text: str


def misfits(run: Sampled, sample: Sample) -> list[Misfit]:
    """Run the posterior predictive checks on a sample of training rows, and return what they find.

    Wild values spoil all else, so with them no other misfit is given.
    """
    # A fit that screened its data has dealt with the outliers that a rare feature could copy.
    residuals = residuals_of(
        run, sample, run.best_chain, RARE if run.model.discounted is None else 0
    )
    outliers = list(_outliers(run, sample, residuals))
    if any(misfit.kind == "wild" for misfit in outliers):
        return outliers
    scores = residuals.scores.clip(-LEAST_CELL, LEAST_CELL).astype(np.float32)
    scores[sample.is_wild & run.model.heavy_tails] = 0
    structure = [Misfit("structure", text)] if (text := leftover_structure(run, scores)) else []
    # Careless or extreme answers on a scale can move traits little, and nothing could mend them.
    is_unbounded = run.likelihood.measured(scores.shape[1]) | (not run.model.is_dense)
    if not is_unbounded.any():
        return [*(misfit._replace(kind="resisted") for misfit in outliers), *structure]
    return [
        *_range(run, sample, residuals),
        *outliers,
        *_shape(scores[:, is_unbounded]),
        *structure,
    ]


def _outliers(run: Sampled, sample: Sample, residuals: Residuals) -> Iterator[Misfit]:
    """Yield at most one misfit, which names the sample's outlying cells and rows.

    Its kind is "resisted" under heavy tails, "wild" if gross errors spoil the fit, and otherwise
    "outliers".
    """

    def describe(far: np.ndarray, sizes: np.ndarray) -> str:
        row, pixel = np.nonzero(far & ~np.isnan(sample.x))
        cells = sample.wild | Discounted.of(sample.rows[row], pixel, sample.x[row, pixel])
        at = np.searchsorted(sample.rows, cells.rows), cells.pixels
        return in_words(run.axes, cells, np.nan_to_num(sizes[at])) if len(cells) else ""

    sizes = np.abs(residuals.scores)
    (n, pixels) = residuals.scores.shape
    least = max(LEAST_CELL, -special.ndtri(CHANCE / sizes.size / 2))
    if run.model.heavy_tails:
        sizes = np.abs(residuals.sizes) * run.likelihood.measured(pixels)
        if names := describe(sizes > least, sizes):
            yield Misfit("resisted", f"The heavy tails discount {names}.")
    elif len(sample.wild) and _spoil(run, sample):
        names = describe(np.zeros(sizes.shape, bool), sizes)
        yield Misfit("wild", f"Outliers, far beyond the rest of the data: {names}.")
    else:
        limit = max(LEAST_ROW**2 * pixels, special.chdtri(pixels, CHANCE / n))
        rows = (sizes.clip(max=LEAST_CELL) ** 2).sum(1, keepdims=True) > limit
        if names := describe((sizes > least) | rows, sizes):
            yield Misfit("outliers", f"Outliers, far from what the fit would make: {names}.")


def _spoil(run: Sampled, sample: Sample) -> bool:
    """Return whether a sample's gross errors more than double its standard deviation.

    That matters because the data's spread is the unit of the default priors.
    """
    x = np.ma.masked_invalid(sample.x)
    full, tame = (cells.var(0).filled(0) for cells in (x, np.ma.masked_where(sample.is_wild, x)))
    by_column = run.model.layout(run.axes.shape[1:]).by_column
    return bool((full > 4 * tame).any() if by_column else full.sum() > 4 * tame.sum())


def _shape(scores: np.ndarray) -> Iterator[Misfit]:
    """Yield misfits if the quantile residuals ``scores`` vary too much, or have heavy tails."""
    variance = float((scores**2).mean())
    error = 5 / math.sqrt(scores.size)
    kurtosis = float(((scores**2) ** 2).mean()) / max(variance, 1) ** 2 - 3
    if variance > VARIANCE + error * math.sqrt(2):
        yield Misfit("spread", f"The residuals have {variance:.2g} times the variance expected.")
    if kurtosis > KURTOSIS + error * math.sqrt(24):
        yield Misfit("tails", f"The noise has heavy tails: its excess kurtosis is {kurtosis:.2g}.")


def leftover_structure(run: Run, scores: np.ndarray) -> str | None:
    """Describe any pattern in the (rows, pixels) residuals ``scores``, or return None for noise.

    It looks for one large singular value, and for a correlation between neighbouring pixels.

    In noise, the largest singular value is the sum of the roots of the two sides' lengths.
    """
    scores = scores.clip(-LEAST_CELL, LEAST_CELL).astype(np.float32)
    scores = scores.clip(-3, 3) / max(float(scores.std()), 1)
    direction = np.random.default_rng(0).normal(size=scores.shape[1]).astype(np.float32)
    for _ in range(20):
        direction = scores.T @ (scores @ (direction / (np.linalg.norm(direction) + 1e-30)))
    largest = math.sqrt(np.linalg.norm(direction))
    edge = np.sqrt(scores.shape).sum()
    lead = "The residuals have structure left in them:"
    item = run.axes.shape[1:]
    if largest > DIRECTION * edge + 2:
        ratio = (largest / edge) ** 2
        return f"{lead} one pattern has {ratio:.2g} times the variance of any in noise."
    if run.model.layout(item).by_column or max(item[:2]) == 1:
        return None
    images = scores.reshape(-1, *item[item[0] == 1 :])
    correlation = float((images[:, 1:] * images[:, :-1]).mean())
    if correlation > NEIGHBOURS + 5 / scores.size**0.5:
        return f"{lead} neighbouring values have a correlation of {correlation:.2f}."
    return None


def _range(run: Sampled, sample: Sample, residuals: Residuals) -> Iterator[Misfit]:
    """Yield a misfit if real-valued replicates would often fall outside the data's range.

    A tenth of the data's spread beyond them does not count.
    """
    if not run.likelihood.quadratic or run.likelihood.latent:
        return
    centre, scale = run.model.data_units(run.units, run.axes.shape[1:])
    x = (sample.x - centre) / scale
    seen = ~np.isnan(sample.x)
    activation = residuals.activation
    noise = residuals.params["noise"]
    by_column = run.model.layout(run.axes.shape[1:]).by_column
    if not by_column:  # the pixels share their bounds
        x, activation = ((values + centre / scale).reshape(-1, 1) for values in (x, activation))
        seen = seen.reshape(-1, 1)
    low, high = np.fmin.reduce(x), np.fmax.reduce(x)
    counts = seen.sum(0).clip(1)
    chances = (
        special.ndtr((excess - 0.1) / noise) for excess in (low - activation, activation - high)
    )
    shares = np.where(seen, sum(chances), 0).sum(0) / counts
    flagged = np.flatnonzero(shares > OUT_OF_RANGE + 4 / counts + 0.5 / np.sqrt(counts))
    if len(flagged):
        flagged = flagged[np.argsort(-shares[flagged], kind="stable")]
        names = [
            column_name(run.axes, column).removeprefix("column ") for column in flagged.tolist()
        ]
        where = f" in the column{'s' * (len(flagged) > 1)} {listed(names[:5])}" * by_column
        where += f" and {len(flagged) - 5} more" * (len(flagged) > 5)
        yield Misfit(
            "range",
            f"The fit would make values outside the data's range: up to {shares.max():.0%} of "
            f"them{where}.",
        )
