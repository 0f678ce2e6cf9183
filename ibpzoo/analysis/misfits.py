"""Posterior predictive checks: the ways in which data can differ from what its fit would make.

Each asks for a difference that is both beyond chance and large enough to matter.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from ibpzoo.analysis.residuals import Residuals, Sample, residuals_of
from ibpzoo.data.observations import listed, printable
from ibpzoo.sampler.run import Sampled

CHANCE = 1e-4
"""How often a right model may show an outlying cell, or an outlying row."""

LEAST_CELL, LEAST_ROW = 6.0, 2.0
"""The least residual of an outlying cell, and the least root mean square of an outlying row."""

KURTOSIS, VARIANCE, DIRECTION, NEIGHBOURS, OUT_OF_RANGE = 0.5, 1.25, 1.1, 0.1, 0.05
"""What a right model may show, beyond chance."""

NAMED = 3


class Misfit(NamedTuple):
    """One such way."""

    kind: str
    """ "wild", "outliers", "tails", "spread", "structure", "range", or "resisted" for wild values
    that do no harm."""
    text: str


def misfits(run: Sampled, sample: Sample) -> list[Misfit]:
    """Those that the sample shows. Wild values spoil all else, so with them no other is given."""
    found = residuals_of(run, sample)
    outliers = list(_outliers(run, sample, found))
    if any(own.kind == "wild" for own in outliers):
        return outliers
    scores = found.scores.clip(-LEAST_CELL, LEAST_CELL).astype(np.float32)
    scores[found.wild & run.likelihood.heavy_tails] = 0
    return [*_range(run, sample, found), *outliers, *_shape(scores), *_structure(run, scores)]


def _outliers(run: Sampled, sample: Sample, found: Residuals) -> Iterator[Misfit]:
    sizes, (n, pixels) = np.abs(found.scores), found.scores.shape
    far = sizes > max(LEAST_CELL, -special.ndtri(CHANCE / sizes.size / 2))
    # One wild value can raise its column's noise until it hides itself.
    hidden = sizes > 10 * np.median(sizes, 0).clip(1e-9)
    wild = found.wild & (far | hidden | run.likelihood.latent | run.likelihood.heavy_tails)
    limit = max(LEAST_ROW**2 * pixels, special.chdtri(pixels, CHANCE / n))
    rows = (sizes.clip(max=LEAST_CELL) ** 2).sum(1) > limit
    if run.likelihood.heavy_tails:
        if named := _named(run, sample, sizes, found.left_out, wild):
            left = (
                " A row that is wild throughout was taken as missing." * found.left_out.any().item()
            )
            yield Misfit("resisted", f"The heavy tails discount {named}.{left}")
    elif wild.any() and _spoil(run, sample, wild):
        rows = (wild.sum(1) >= 3) & (3 * wild.sum(1) > pixels) | rows & (wild.sum(1) >= 3)
        named = _named(run, sample, sizes, rows, wild)
        yield Misfit("wild", f"Outliers, far beyond the rest of the data: {named}.")
    elif named := _named(run, sample, sizes, rows, far | wild):
        yield Misfit("outliers", f"Outliers, far from what the fit would make: {named}.")


def _spoil(run: Sampled, sample: Sample, wild: np.ndarray) -> bool:
    """Whether wild values more than double the spread, which is the unit of the default priors."""
    x = np.ma.masked_invalid(sample.x)
    full, tame = (own.var(0).filled(0) for own in (x, np.ma.masked_where(wild, x)))
    by_column = run.model.layout(run.axes.shape[1:]).by_column
    return bool((full > 4 * tame).any() if by_column else full.sum() > 4 * tame.sum())


def _named(
    run: Sampled, sample: Sample, sizes: np.ndarray, rows: np.ndarray, cells: np.ndarray
) -> str:
    """The worst of these rows, and then of the cells in other rows."""
    whole, (row, pixel) = np.flatnonzero(rows), np.nonzero(cells & ~rows[:, None])
    names = [_row(run, sample.rows[n]) for n in whole[np.argsort(-sizes[whole].sum(1))[:NAMED]]]
    for i in np.argsort(-sizes[row, pixel])[:NAMED]:
        value = sample.x[row[i], pixel[i]]
        names.append(f"{value:.4g} in {_row(run, sample.rows[row[i]])}, {_column(run, pixel[i])}")
    more = [
        f"{count - NAMED:,} more {noun}{'s' * (count > NAMED + 1)}"
        for count, noun in ((len(whole), "row"), (len(row), "cell"))
        if count > NAMED
    ]
    return "; ".join(names + more)


def _row(run: Sampled, row: int) -> str:
    names = run.axes.coords.get(run.axes.dims[0])
    return f"row {printable(row if names is None else names[row])}"


def _column(run: Sampled, pixel: int) -> str:
    if len(run.axes.shape) > 2:
        return f"pixel {tuple(map(int, np.unravel_index(pixel, run.axes.shape[1:])))}"
    names = run.axes.coords.get(run.axes.dims[1])
    return f"column {printable(pixel if names is None else names[pixel])}"


def _shape(scores: np.ndarray) -> Iterator[Misfit]:
    variance, error = float((scores**2).mean()), 5 / math.sqrt(scores.size)
    kurtosis = float(((scores**2) ** 2).mean()) / max(variance, 1) ** 2 - 3
    if variance > VARIANCE + error * math.sqrt(2):
        yield Misfit("spread", f"The residuals have {variance:.2g} times the variance expected.")
    if kurtosis > KURTOSIS + error * math.sqrt(24):
        yield Misfit("tails", f"The noise has heavy tails: its excess kurtosis is {kurtosis:.2g}.")


def _structure(run: Sampled, scores: np.ndarray) -> Iterator[Misfit]:
    """In noise, the largest singular value is the sum of the roots of the two sides' lengths."""
    scores = scores.clip(-3, 3) / max(float(scores.std()), 1)
    direction = np.random.default_rng(0).normal(size=scores.shape[1]).astype(np.float32)
    for _ in range(20):
        direction = scores.T @ (scores @ (direction / (np.linalg.norm(direction) + 1e-30)))
    largest, edge = math.sqrt(np.linalg.norm(direction)), np.sqrt(scores.shape).sum()
    lead = "The residuals have structure left in them:"
    if largest > DIRECTION * edge + 2:
        ratio = (largest / edge) ** 2
        yield Misfit(
            "structure", f"{lead} one pattern has {ratio:.2g} times the variance of any in noise."
        )
    elif not run.model.layout(item := run.axes.shape[1:]).by_column and max(item[:2]) > 1:
        images = scores.reshape(-1, *item[item[0] == 1 :])
        if (
            tie := float((images[:, 1:] * images[:, :-1]).mean())
        ) > NEIGHBOURS + 5 / scores.size**0.5:
            yield Misfit(
                "structure", f"{lead} neighbouring values have a correlation of {tie:.2f}."
            )


def _range(run: Sampled, sample: Sample, found: Residuals) -> Iterator[Misfit]:
    """Whether real-valued replicates often fall outside the bounds that the data keeps to.

    A tenth of the data's spread beyond them does not count.
    """
    if not run.likelihood.quadratic or run.likelihood.latent:
        return
    centre, scale = run.model.data_units(run.units, run.axes.shape[1:])
    x, seen = (sample.x - centre) / scale, ~np.isnan(sample.x)
    made, noise = found.activation, found.params["noise"]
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
        names = [_column(run, d).removeprefix("column ") for d in odd.tolist()]
        where = f" in the column{'s' * (len(odd) > 1)} {listed(names[:5])}" * by_column
        where += f" and {len(odd) - 5} more" * (len(odd) > 5)
        yield Misfit(
            "range",
            f"The fit would make values outside the data's range: up to {shares.max():.0%} of "
            f"them{where}.",
        )
