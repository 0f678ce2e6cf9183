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

LEAST_CELL, LEAST_ROW = 6.0, 2.0
"""The least residual of an outlying cell, and the least root mean square of an outlying row."""

KURTOSIS, VARIANCE, DIRECTION, NEIGHBOURS, OUT_OF_RANGE = 0.5, 1.25, 1.1, 0.1, 0.05
"""What a right model may show, beyond chance."""


class Misfit(NamedTuple):
    """One such way.

    Attributes:
        kind: "wild", "outliers", "tails", "spread", "structure" or "range", or else "resisted" for
            outliers that do no harm.
        text: the finding, in a sentence.
    """

    kind: str
    text: str


def misfits(run: Sampled, sample: Sample) -> list[Misfit]:
    """Those that the sample shows. Wild values spoil all else, so with them no other is given."""
    # A fit that screened its data has dealt with the outliers that a rare feature could copy.
    found = residuals_of(run, sample, run.best_chain, RARE if run.model.discounted is None else 0)
    outliers = list(_outliers(run, sample, found))
    if any(own.kind == "wild" for own in outliers):
        return outliers
    scores = found.scores.clip(-LEAST_CELL, LEAST_CELL).astype(np.float32)
    scores[sample.is_wild & run.model.heavy_tails] = 0
    structure = [Misfit("structure", text)] if (text := leftover_structure(run, scores)) else []
    return [*_range(run, sample, found), *outliers, *_shape(scores), *structure]


def _outliers(run: Sampled, sample: Sample, found: Residuals) -> Iterator[Misfit]:
    def named(far: np.ndarray, sizes: np.ndarray) -> str:
        row, pixel = np.nonzero(far & ~np.isnan(sample.x))
        cells = sample.wild | Discounted.of(sample.rows[row], pixel, sample.x[row, pixel])
        at = np.searchsorted(sample.rows, cells.rows), cells.pixels
        return in_words(run.axes, cells, np.nan_to_num(sizes[at])) if len(cells) else ""

    sizes = np.abs(found.scores)
    (n, pixels) = found.scores.shape
    least = max(LEAST_CELL, -special.ndtri(CHANCE / sizes.size / 2))
    if run.model.heavy_tails:
        sizes = np.abs(found.sizes) * run.likelihood.measured(pixels)
        if names := named(sizes > least, sizes):
            yield Misfit("resisted", f"The heavy tails discount {names}.")
    elif len(sample.wild) and _spoil(run, sample):
        names = named(np.zeros(sizes.shape, bool), sizes)
        yield Misfit("wild", f"Outliers, far beyond the rest of the data: {names}.")
    else:
        limit = max(LEAST_ROW**2 * pixels, special.chdtri(pixels, CHANCE / n))
        rows = (sizes.clip(max=LEAST_CELL) ** 2).sum(1, keepdims=True) > limit
        if names := named((sizes > least) | rows, sizes):
            yield Misfit("outliers", f"Outliers, far from what the fit would make: {names}.")


def _spoil(run: Sampled, sample: Sample) -> bool:
    """Whether wild values more than double the spread, which is the unit of the default priors."""
    x = np.ma.masked_invalid(sample.x)
    full, tame = (own.var(0).filled(0) for own in (x, np.ma.masked_where(sample.is_wild, x)))
    by_column = run.model.layout(run.axes.shape[1:]).by_column
    return bool((full > 4 * tame).any() if by_column else full.sum() > 4 * tame.sum())


def _shape(scores: np.ndarray) -> Iterator[Misfit]:
    variance = float((scores**2).mean())
    error = 5 / math.sqrt(scores.size)
    kurtosis = float(((scores**2) ** 2).mean()) / max(variance, 1) ** 2 - 3
    if variance > VARIANCE + error * math.sqrt(2):
        yield Misfit("spread", f"The residuals have {variance:.2g} times the variance expected.")
    if kurtosis > KURTOSIS + error * math.sqrt(24):
        yield Misfit("tails", f"The noise has heavy tails: its excess kurtosis is {kurtosis:.2g}.")


def leftover_structure(run: Run, scores: np.ndarray) -> str | None:
    """A sentence on any pattern in (rows, pixels) of residuals, or None if they look like noise.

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


def _range(run: Sampled, sample: Sample, found: Residuals) -> Iterator[Misfit]:
    """Whether real-valued replicates often fall outside the bounds that the data keeps to.

    A tenth of the data's spread beyond them does not count.
    """
    if not run.likelihood.quadratic or run.likelihood.latent:
        return
    centre, scale = run.model.data_units(run.units, run.axes.shape[1:])
    x = (sample.x - centre) / scale
    seen = ~np.isnan(sample.x)
    made = found.activation
    noise = found.params["noise"]
    by_column = run.model.layout(run.axes.shape[1:]).by_column
    if not by_column:  # the pixels share their bounds
        x, made = ((a + centre / scale).reshape(-1, 1) for a in (x, made))
        seen = seen.reshape(-1, 1)
    low, high = np.fmin.reduce(x), np.fmax.reduce(x)
    counts = seen.sum(0).clip(1)
    chances = (special.ndtr((gap - 0.1) / noise) for gap in (low - made, made - high))
    shares = np.where(seen, sum(chances), 0).sum(0) / counts
    odd = np.flatnonzero(shares > OUT_OF_RANGE + 4 / counts + 0.5 / np.sqrt(counts))
    if len(odd):
        odd = odd[np.argsort(-shares[odd], kind="stable")]
        names = [column_name(run.axes, d).removeprefix("column ") for d in odd.tolist()]
        where = f" in the column{'s' * (len(odd) > 1)} {listed(names[:5])}" * by_column
        where += f" and {len(odd) - 5} more" * (len(odd) > 5)
        yield Misfit(
            "range",
            f"The fit would make values outside the data's range: up to {shares.max():.0%} of "
            f"them{where}.",
        )
