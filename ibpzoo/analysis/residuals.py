"""Some of the training rows, and their residuals under one chain's current state.

They are randomised quantile residuals (Dunn and Smyth, 1996). If the model is right, those at a
posterior draw are independent standard normals (Johnson, 2007), as those of replicated data are.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from ibpzoo.data.screening import dense_rows, screen
from ibpzoo.inference.data.tiling import blocks
from ibpzoo.inference.interfaces.state import State
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.sampler.run import Run

MOST_CELLS, LEAST_ROWS, EXTREME_ROWS = 2**20, 32, 16


RARE = 2
"""A feature in no more rows than this may only be copying their wild values."""

SPIKE = 15
"""And so it is if its largest square is this many times the mean of its others."""


class Sample(NamedTuple):
    """The rows that the checks look at.

    Attributes:
        rows: their positions in the training data.
        x: their values, flat and in the user's units, with NaN in the cells that the fit left out.
        wild: any gross errors among them, if the fit did not screen its data. Its ``rows`` are
            positions in the training data.
    """

    rows: np.ndarray
    x: np.ndarray
    wild: Discounted

    @property
    def is_wild(self) -> np.ndarray:
        """(rows, pixels): which cells are those gross errors."""
        marked = np.zeros(self.x.shape, bool)
        marked[np.searchsorted(self.rows, self.wild.rows), self.wild.pixels] = True
        return marked


class Residuals(NamedTuple):
    """A state's account of a sample.

    Attributes:
        scores: (rows, pixels) of residuals, with a fresh standard normal for a missing value.
        sizes: the same errors in units of the noise's scale, under Gaussian or Student-t noise.
        activation: (rows, pixels), in the kernels' units.
        params: the likelihood's hyperparameters in that state.
    """

    scores: np.ndarray
    sizes: np.ndarray
    activation: np.ndarray
    params: dict[str, np.ndarray]


def sample_of(run: Run, values: Any) -> Sample:
    """All of small data. Otherwise evenly spaced rows, and those with the most extreme values."""
    n = values.shape[0]
    item = values.shape[1:]
    model = run.model
    rows = np.linspace(0, n - 1, min(n, max(MOST_CELLS // math.prod(item), LEAST_ROWS))).astype(int)
    screened = model.screened(values)
    can_be_wild = not run.likelihood.binary
    if len(rows) < n and can_be_wild:
        rows = np.union1d(rows, np.argsort(-_extremes(run, screened))[:EXTREME_ROWS])
    wild = Discounted.of()
    if model.discounted is None and can_be_wild:
        found = screen(dense_rows(values, rows).reshape(-1, *item), model.layout(item).by_column)
        wild = Discounted.of(rows[found.rows], found.pixels, found.values, found.is_code)
    return Sample(rows, dense_rows(screened, rows), wild)


def state_of(run: Run, chain: int) -> Any:
    """One chain's state, in NumPy and with no padding of its pixels."""
    return jax.tree.map(lambda a: np.asarray(a)[chain], run.widened(0).states)


def residuals_of(run: Run, sample: Sample, chain: int, rare: float = RARE) -> Residuals:
    """The residuals under a chain's state.

    No feature in up to ``rare`` rows may explain an outlier away: such a feature is left out of
    the rows that hold gross errors, and out of all rows if it is little but one value.
    """
    state = state_of(run, chain)
    likelihood = run.likelihood
    item = run.axes.shape[1:]
    peaks = np.abs(state.features).argmax(1)
    spikes = _spikes(state.features) & likelihood.measured(state.features.shape[1])[peaks]
    copies = sample.is_wild.any(1) | spikes[:, None]
    counts = run.interpreter.occurrence_counts(state)
    z = state.z[:, sample.rows] & ~((counts <= rare)[:, None] & copies)
    activation = activation_in(run, state, sample.rows, z)
    cells = run.interpreter.fitted_cells(state, sample.rows, sample.x)
    terms = likelihood.terms(run.units, run.model.layout(item))
    rng = np.random.default_rng(0)
    scores = likelihood.residuals(terms, state.params, np.nan_to_num(cells), activation, rng)
    unseen = np.isnan(sample.x)
    sizes = np.where(unseen, np.nan, (cells - activation) / state.params.get("noise", 1))
    scores[unseen] = rng.normal(size=unseen.sum())
    return Residuals(scores, sizes, activation, state.params)


def _spikes(features: np.ndarray) -> np.ndarray:
    """Which features are little but one value."""
    squares = np.sort(features.astype(float) ** 2)
    others = np.count_nonzero(squares[:, :-1], axis=1)  # padding is 0
    return (others >= 7) & (squares[:, -1] * others > SPIKE * squares[:, :-1].sum(1))


def _extremes(run: Run, values: Any) -> np.ndarray:
    """How far each row's furthest value is from the usual."""
    if scipy.sparse.issparse(values):
        return np.nan_to_num(abs(values).max(1).toarray().ravel())
    centre, scale = run.model.data_units(run.units, run.axes.shape[1:])
    each = (np.abs(block.reshape(len(block), -1) - centre) / scale for _, block in blocks(values))
    return np.concatenate([np.fmax.reduce(own, 1, initial=0) for own in each])


def activation_in(run: Run, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
    """(rows, pixels): some training rows' activation, from only the features in ``z``."""
    return run.interpreter.activation(state, rows, z) + run.baseline(state, run.inputs_of(rows))
