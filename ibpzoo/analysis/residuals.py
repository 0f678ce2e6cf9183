"""Some of the training rows, and their residuals under one posterior draw.

They are randomised quantile residuals (Dunn and Smyth, 1996). If the model is right, those at a
posterior draw are independent standard normals (Johnson, 2007), as those of replicated data are.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from ibpzoo.analysis.locating import sources_of
from ibpzoo.inference.data.tiling import blocks
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.occurrences.lists import Occurrences, activation_of
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.models.likelihoods.moments import fences, wild_rows
from ibpzoo.sampler.run import Sampled

MOST_CELLS, LEAST_ROWS, EXTREME_ROWS = 2**20, 32, 16

ROWS_AT_ONCE = 64

RARE = 2
"""A feature in no more rows than this may only be copying their wild values."""

SPIKE = 15
"""And so it is if its largest square is this many times the mean of its others."""

FAR = 1
"""A wild value is this many times the fences' own distance beyond them."""

_listed = compiled()(activation_of)


class Sample(NamedTuple):
    """The rows that the checks look at."""

    rows: np.ndarray
    x: np.ndarray
    """Flat, and in the user's units."""


class Residuals(NamedTuple):
    """Each is (rows, pixels), but for the last."""

    scores: np.ndarray
    """Where a value is missing, a fresh standard normal."""
    activation: np.ndarray
    """In the kernels' units."""
    wild: np.ndarray
    """Whether a value lies far beyond nearly all the others of its column."""
    left_out: np.ndarray
    """Whether the fit took the whole row as missing."""
    params: dict[str, np.ndarray]


def sample_of(run: Sampled, values: Any) -> Sample:
    """All of small data. Otherwise evenly spaced rows, and those with the most extreme values."""
    n, pixels = values.shape[0], math.prod(values.shape[1:])
    rows = np.linspace(0, n - 1, min(n, max(MOST_CELLS // pixels, LEAST_ROWS))).astype(int)
    if len(rows) < n and not run.likelihood.binary:
        rows = np.union1d(rows, np.argsort(-_extremes(run, values))[:EXTREME_ROWS])
    x = values[rows].toarray() if scipy.sparse.issparse(values) else values[rows]
    return Sample(rows, x.reshape(len(rows), -1).astype(np.float64))


def residuals_of(run: Sampled, sample: Sample) -> Residuals:
    """Under the best chain's last draw. No rare feature may explain an outlier away."""
    state: Any = jax.tree.map(lambda a: np.asarray(a)[run.best_chain], run.states)
    likelihood, (rows, x), rng = run.likelihood, sample, np.random.default_rng(0)
    low, high = fences_of(run, x)
    with np.errstate(invalid="ignore"):
        wild = np.maximum(low - x, x - high) > FAR * (high - low)
    wild &= likelihood.can_be_wild(x.shape[1])
    copies = wild.any(1) | (_spikes(state.features) & (not likelihood.binary))[:, None]
    counts = (state.z if state.totals is None else state.totals).sum(1)
    z = state.z[:, rows] & ~((counts <= RARE)[:, None] & copies)
    activation = _activation(run, state, z, rows)
    centre, scale = run.model.data_units(run.units, run.axes.shape[1:])
    own = state.latent[:, rows].T if likelihood.latent else (x - centre) / scale
    terms = likelihood.terms(run.units, run.model.layout(run.axes.shape[1:]))
    scores = likelihood.residuals(terms, state.params, np.nan_to_num(own), activation, rng)
    screens = likelihood.heavy_tails and not likelihood.latent
    left_out = wild_rows(x) if screens else np.zeros(len(x), bool)
    unseen = np.isnan(x) | left_out[:, None]
    scores[unseen] = rng.normal(size=unseen.sum())
    return Residuals(scores, activation, wild, left_out, state.params)


def corner(run: Sampled, x: np.ndarray, cells: int) -> np.ndarray:
    """About this many cells from the start of each item, but at least two frames on each axis."""
    item = run.axes.shape[1:]
    x, frame = x.reshape(len(x), *item), run.model.layout(item).feature[:2]
    share = (cells / math.prod(item)) ** (1 / max(np.greater(item[:2], frame).sum(), 1))
    sizes = (max(round(n * share), 2 * own) for n, own in zip(item, frame, strict=False))
    return x[:, *map(slice, sizes)]


def fences_of(run: Sampled, x: np.ndarray) -> tuple[Any, Any]:
    """Those of flat rows. Features that repeat or hide may be rare and tall, so they have none."""
    unbounded = run.model.repeats or run.model.opaque
    return (np.array(-np.inf), np.array(np.inf)) if unbounded else fences(x)


def strong_directions(sample: Sample) -> int:
    """How many principal components of standardised data exceed any of noise (Horn, 1965)."""
    x = np.ma.masked_invalid(sample.x.clip(*fences(sample.x)))
    x = ((x - x.mean(0)) / x.std(0)).filled(0)
    x = x[:, x.any(0)]
    gram = x.T @ x if len(x) > x.shape[1] else x @ x.T
    return int((np.linalg.eigvalsh(gram) > np.sqrt(x.shape).sum() ** 2).sum())


def _spikes(features: np.ndarray) -> np.ndarray:
    """Which features are little but one value."""
    squares = np.sort(features.astype(float) ** 2)
    others = np.count_nonzero(squares[:, :-1], axis=1)  # padding is 0
    return (others >= 7) & (squares[:, -1] * others > SPIKE * squares[:, :-1].sum(1))


def _extremes(run: Sampled, values: Any) -> np.ndarray:
    """How far each row's furthest value is from the usual."""
    if scipy.sparse.issparse(values):
        return np.nan_to_num(abs(values).max(1).toarray().ravel())
    centre, scale = run.model.data_units(run.units, run.axes.shape[1:])
    each = (np.abs(block.reshape(len(block), -1) - centre) / scale for _, block in blocks(values))
    return np.concatenate([np.fmax.reduce(own, 1, initial=0) for own in each])


def _activation(run: Sampled, state: State, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if run.model.lists:
        every = Occurrences.of(state).map(lambda a: a[:, rows])
        every = every.only(z[every.owners - 1, np.arange(len(rows))])
        return np.asarray(_listed(run.model.placement(run.axes.shape[1:]), state, every))
    loads = z * (np.float32(1) if state.amplitudes is None else state.amplitudes[:, rows])
    if not run.model.transformed:
        return state.offset + loads.T @ state.features
    placement = run.model.placement(run.axes.shape[1:])
    total = np.zeros((len(rows), len(state.offset)), np.float32)
    for k in np.flatnonzero(z.any(1)):
        values, users = np.r_[state.features[k], np.float32(0)], np.flatnonzero(z[k])
        for own in np.split(users, range(ROWS_AT_ONCE, len(users), ROWS_AT_ONCE)):
            r = np.resize(state.r[k, rows[own] % state.r.shape[1]], ROWS_AT_ONCE).astype(np.int32)
            total[own] += values[np.asarray(sources_of(placement, r))[: len(own)]]
    return np.asarray(state.offset) + total
