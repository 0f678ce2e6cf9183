"""The choices that a fit makes once its search has ended, and before any draw is kept.

The search's own result shows whether the noise has heavy tails, which cells the model cannot
predict, whether a part was copied for each edge, and whether any rows lack a feature. If any of
that calls for another model, the fit starts again with it. Clean data goes straight on, and pays
only for this check.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, cast

import numpy as np
from jax.sharding import Mesh
from scipy import special

from ibpzoo.analysis.misfits import CHANCE, LEAST_CELL, leftover_structure
from ibpzoo.analysis.residuals import RARE, Sample, residuals_of, sample_of, state_of
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.columns.extremes import Tally, is_regular
from ibpzoo.models.common.choices import CELLS, EDGES, PRESENCE, TAILS
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.model import Model
from ibpzoo.models.sites.amplitudes import DENSE_ALPHA
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.run import Run

TAIL = 3.0
"""A residual is in the tail if it lies more than this many standard deviations out."""

TAIL_SHARE = 0.007
"""Noise is heavy-tailed if clearly over this share of it lies beyond ``TAIL``. Gaussian noise has
0.003 there, Student's t(6) has 0.018 and t(3) has 0.036."""

SHORTER_SIDE = 0.25
"""Noise is heavy-tailed, and not just skewed, only if at least this share of the cells in the tails
lie on their columns' shorter sides."""

TAIL_CHANCE = 1e-3
"""How often noise with just ``TAIL_SHARE`` in its tails may be taken as heavy-tailed."""

LEAST_CELLS = 20
"""A column with fewer known cells is not judged."""

PATCH_SHARE = 0.1
"""A feature of one column in under this share of the rows may only be patching heavy tails."""

ISOLATED = 1.5
"""An outlier is this many times as far out as any other cell of its column that is not one."""

SKEWED = 1.3
"""A column is skewed if one tail is more than this many times as long as the other."""

BEYOND_A_TAIL = 2.5
"""A value in a skewed column's long tail is an outlier only if it is this many times as far out as
any other."""

MOST_OUTLIERS = 0.02
"""At most this share of a column's cells, or two of them, are outliers. More are a pattern."""

COPY = 0.95
"""A feature with this cosine to another, at some shift, is a copy of it."""


class Revision(NamedTuple):
    """A model to start again with, and the choices that its own search is still to settle."""

    model: Model
    undecided: tuple[str, ...] = ()


class _Column(NamedTuple):
    """The known cells of a sample that share one noise scale.

    Attributes:
        places: their flat positions in the sample.
        values: what they hold.
        residuals: their errors, less the median error.
        regular: whether the values are roughly symmetric.
    """

    places: np.ndarray
    values: np.ndarray
    residuals: np.ndarray
    regular: bool


def revised(model: Model, run: Run, values: Any, mesh: Mesh | None) -> Revision | None:
    """Return a revised model to start the fit again with, or None if the run should go on.

    A revision clips features at the edges, gives the noise heavy tails, discounts outliers,
    or gives every row of a table every feature.

    Args:
        model: the one that the run began with, before its priors were resolved.
        run: a run whose search has just ended.
        values: this process's training data.
        mesh: the devices. Every process gets the same answer, but for its own rows' cells.
    """
    revision = _with_other_noise_or_edges(model, run, values, mesh)
    if PRESENCE in run.setup.undecided and not run.model.is_dense:
        states = [state_of(run, chain) for chain in range(run.chains)]
        if gathered(mesh, run.interpreter.every_row_has_all(states)).all():
            return Revision((revision.model if revision else model).replace(alpha=DENSE_ALPHA))
    return revision


def _with_other_noise_or_edges(
    model: Model, run: Run, values: Any, mesh: Mesh | None
) -> Revision | None:
    """Return any revision of the edges, tails or outliers, from the arguments of ``revised``."""
    undecided = run.setup.undecided
    chain = _closest_chain(run)
    if EDGES in undecided and gathered(mesh, _has_shifted_copies(run, chain)).any():
        # The copies would distort the residuals, so the noise is judged after the next search.
        rest = tuple(choice for choice in undecided if choice != EDGES)
        return Revision(cast(Transforming, model).with_clipped_edges(), rest)
    if CELLS not in undecided:
        return None
    sample = sample_of(run, values)
    residuals = residuals_of(run, sample, chain, max(PATCH_SHARE * run.rows, RARE))
    # A pattern that the features lack looks like outliers too, and no discount would mend it.
    if gathered(mesh, leftover_structure(run, residuals.scores) is not None).any():
        return None
    if TAILS in undecided and _has_heavy_tails(_by_column(run, sample, residuals.sizes), mesh):
        likelihood = cast(Gaussian, model.likelihood).with_tails(True)
        return Revision(model.replace(likelihood=likelihood))
    outliers = _outlying_cells(run, sample, chain)
    if not gathered(mesh, len(outliers)).any():
        return None
    discounted = cast(Discounted, model.discounted) | outliers
    return Revision(model.replace(discounted=discounted))


def _closest_chain(run: Run) -> int:
    """Return the number of the chain with the least noise, or 0 if the model has no noise scale."""
    noise = run.widened(0).states.params.get("noise")
    return 0 if noise is None else int(np.log(noise).reshape(run.chains, -1).sum(1).argmin())


def _by_column(run: Run, sample: Sample, sizes: np.ndarray) -> list[_Column]:
    """Group a sample's known cells by noise scale: a group for each column, or one for images.

    Groups whose residuals can say nothing of the noise are left out: a column of levels, one with
    few known cells, or one that has a pile of one value. ``sizes`` holds the sample's (rows,
    pixels) errors, in units of the noise's scale.
    """
    places = np.arange(sizes.size).reshape(sizes.shape)
    if run.model.layout(run.axes.shape[1:]).by_column:
        groups = places.T[run.likelihood.measured(sizes.shape[1])]
    else:
        groups = places.reshape(1, -1)
    columns = []
    for group in groups:
        known = group[~np.isnan(sizes.flat[group])]
        tally = Tally.of(values := sample.x.flat[known])
        if len(known) >= LEAST_CELLS and 4 * tally.counts.max() <= len(known):
            residuals = sizes.flat[known] - np.median(sizes.flat[known])
            regular = run.likelihood.latent or is_regular(tally)  # latent values have no skew
            columns.append(_Column(known, values, residuals, regular))
    return columns


def _has_heavy_tails(columns: list[_Column], mesh: Mesh | None) -> bool:
    """Test whether the columns' residuals have long tails on both sides.

    A skewed column has only one. The counts are summed over the processes of ``mesh``.
    """
    regular = [column for column in columns if column.regular]
    shorter = longer = judged = 0
    for column in regular if 2 * len(regular) >= len(columns) else columns:
        low, high = np.quantile(column.residuals, [0.15, 0.85])
        deviation = (high - low) / 2 / special.ndtri(0.85)
        towards_longer = column.residuals * (1 if high > -low else -1)
        shorter += int((towards_longer < -TAIL * deviation).sum())
        longer += int((towards_longer > TAIL * deviation).sum())
        judged += len(column.residuals)
    shorter, longer, judged = gathered(mesh, [shorter, longer, judged]).sum(0)
    if shorter < max(SHORTER_SIDE * (shorter + longer), 1):
        return False
    return bool(special.pdtrc(shorter + longer - 1, TAIL_SHARE * judged) < TAIL_CHANCE)


def _outlying_cells(run: Run, sample: Sample, chain: int) -> Discounted:
    """Return the cells far from one chain's prediction, while their rows and columns are not."""
    sizes = residuals_of(run, sample, chain).sizes
    far, large = np.zeros((2, *sizes.shape), bool)
    for places, values, residuals, _ in _by_column(run, sample, sizes):
        distances = np.abs(residuals)
        ordered = np.sort(distances)
        most = max(math.ceil(MOST_OUTLIERS * len(places)), 2)
        # Leaving out that many of the largest takes about a twentieth off a Gaussian's deviation.
        deviation = 1.05 * np.sqrt(np.mean(ordered[:-most] ** 2)) + 1e-12
        large.flat[places] = distances > TAIL * deviation
        least = max(LEAST_CELL, -special.stdtrit(len(places) // 2, CHANCE / sizes.size)) * deviation
        ordinary = ordered[ordered <= least]
        if len(ordinary) < len(places) - most or not is_regular(Tally.of(residuals)):
            continue
        outlying = distances > max(least, ISOLATED * ordinary[-1])
        far.flat[places] = outlying & ~_in_long_tail(values, outlying)
    # Several large residuals in one row are a rare feature or an event, and not a slip.
    rows, pixels = np.nonzero(far & (large.sum(1) <= 2 + TAIL_SHARE * far.shape[1])[:, None])
    return Discounted.of(sample.rows[rows], pixels, sample.x[rows, pixels])


def _in_long_tail(values: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Mark the values of a skewed column that are only as far out as its long tail would suggest.

    ``suspects`` marks the suspected outliers, which are left out in judging how far the tail goes.
    """
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    short, long = sorted([median - low, high - median])
    heights = (values - median) * (1 if high - median > median - low else -1)
    in_tail = (heights > long) & (heights < BEYOND_A_TAIL * heights[~suspects].max())
    return in_tail & (long > SKEWED * short)


def _has_shifted_copies(run: Run, chain: int) -> bool:
    """Return whether two of a chain's features are one pattern, at different places in the frame.

    A frame that must lie inside the item cannot bring a smaller part to both edges.
    """
    state = state_of(run, chain)
    item = run.axes.shape[1:]
    shape = run.model.layout(item).feature
    used = run.interpreter.occurrence_counts(state) > 0
    if used.sum() < 2:
        return False
    values = state.features[used].reshape(used.sum(), *shape[:2], -1).astype(float)
    values = run.interpreter.outlines(state, values)
    axes = tuple(range(1, 1 + len(shape[:2])))
    sizes = [2 * n for n in shape[:2]]
    spectra = np.fft.rfftn(values, sizes, axes)
    lengths = np.sqrt((values**2).sum((*axes, -1)))
    for k in range(1, len(values)):
        inner = np.fft.irfftn(spectra[:k] * spectra[k].conj(), sizes, axes).sum(-1).reshape(k, -1)
        if ((inner.argmax(1) > 0) & (inner.max(1) > COPY * lengths[:k] * lengths[k])).any():
            return True
    return False
