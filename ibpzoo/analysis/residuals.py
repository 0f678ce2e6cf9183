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

MOST_CELLS = 2**20
"""About how many cells of the training data the checks look at."""

LEAST_ROWS = 32
"""The fewest rows that the checks look at, however long they are, if the data has as many."""

EXTREME_ROWS = 16
"""How many rows with the most extreme values join the sample, lest it miss the outliers."""

RARE = 2
"""A feature in no more rows than this may only be copying their wild values."""

SPIKE = 15
"""A feature is a spike, and may only be copying a wild value, if its largest squared value is this
many times the mean of its others."""


class Sample(NamedTuple):
    """The training rows on which the checks of a fit are made.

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
        """(rows, pixels): which cells of the sample hold the gross errors listed in ``wild``."""
        marked = np.zeros(self.x.shape, bool)
        marked[np.searchsorted(self.rows, self.wild.rows), self.wild.pixels] = True
        return marked


class Residuals(NamedTuple):
    """The residuals of a sample of training rows, under one chain's state.

    Attributes:
        scores: (rows, pixels) of quantile residuals, with a standard normal for a missing value.
        sizes: each cell's error in units of the noise's scale, under Gaussian or Student-t noise.
        activation: (rows, pixels), in the kernels' units.
        params: the likelihood's hyperparameters in that state.
    """

    scores: np.ndarray
    sizes: np.ndarray
    activation: np.ndarray
    params: dict[str, np.ndarray]


def sample_of(run: Run, values: Any) -> Sample:
    """Choose the rows of the training data, ``values``, on which a fit is checked.

    Small data is taken whole. Otherwise the sample has evenly spaced rows, and those with the most
    extreme values.
    """
    n = values.shape[0]
    item = values.shape[1:]
    model = run.model
    rows = np.linspace(0, n - 1, min(n, max(MOST_CELLS // math.prod(item), LEAST_ROWS))).astype(int)
    screened = model.screened(values)
    can_be_wild = not run.likelihood.binary
    if len(rows) < n and can_be_wild:
        rows = np.union1d(rows, np.argsort(-_extremes(run, screened))[:EXTREME_ROWS])
    wild = Discounted.of()
    # With inputs a far-out cell may be just as the model expects, so only its residual can tell.
    if model.discounted is None and can_be_wild and not model.parts:
        gross_errors = screen(
            dense_rows(values, rows).reshape(-1, *item), model.layout(item).by_column
        )
        wild = Discounted.of(
            rows[gross_errors.rows], gross_errors.pixels, gross_errors.values, gross_errors.is_code
        )
    return Sample(rows, dense_rows(screened, rows), wild)


def state_of(run: Run, chain: int) -> Any:
    """Return one chain's current state, in NumPy and with no padding of its pixels."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[chain], run.widened(0).states)


def residuals_of(run: Run, sample: Sample, chain: int, rare: float = RARE) -> Residuals:
    """Return the residuals of a sample of training rows under one chain's current state.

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
    """Mark the features, given as (features, values), in which one value dwarfs all the others."""
    squares = np.sort(features.astype(float) ** 2)
    others = np.count_nonzero(squares[:, :-1], axis=1)  # padding is 0
    return (others >= 7) & (squares[:, -1] * others > SPIKE * squares[:, :-1].sum(1))


def _extremes(run: Run, values: Any) -> np.ndarray:
    """Return the largest absolute standardised value in each row of the data, ``values``.

    Sparse data is not standardised first.
    """
    if scipy.sparse.issparse(values):
        return np.nan_to_num(abs(values).max(1).toarray().ravel())
    centre, scale = run.model.data_units(run.units, run.axes.shape[1:])
    by_block = (
        np.abs(block.reshape(len(block), -1) - centre) / scale for _, block in blocks(values)
    )
    return np.concatenate([np.fmax.reduce(distances, 1, initial=0) for distances in by_block])


def activation_in(run: Run, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the (rows, pixels) activation of some training rows, in the kernels' units.

    It is the offset, plus the chosen features, plus whatever the rows' inputs add.

    Args:
        rows: the rows' positions in the training data.
        z: (features, rows), which of the state's features to include in each of those rows.
    """
    return run.interpreter.activation(state, rows, z) + run.baseline(state, run.inputs_of(rows))
