"""A converged fit's predictions of its own training cells, worked out in NumPy.

Compiling the real predictions would add a quarter to the time of a first fit and its summary. These
serve only for the verdict, which falls back on the real ones wherever they fail it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.residuals import activation_in, state_of
from ibpzoo.sampler.run import Sampled

WARM_SWEEPS = (0.25, 0.5, 1.0)
"""The inverse temperatures of the sweeps in which a row forgets the cells that were hidden."""

WORK = 2**22
"""The Gibbs sweeps that are averaged visit about this many cells in all."""

LEAST_SWEEPS = 4
"""The fewest Gibbs sweeps that are averaged, however large the rows are."""

MOST_SWEEPS = 48
"""The most Gibbs sweeps that are averaged, however small the rows are."""


def by_gibbs(run: Sampled, found: Relabelled, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The mean of every cell of some training rows, given only the cells that ``x`` still holds.

    Which of the reported features each row has is sampled afresh. They must not move or have
    amplitudes.

    Args:
        run, found: the fit, and its reported features.
        rows: the rows' positions in the training data.
        x: their flat values, with NaN in the cells that are hidden or missing.
    """
    likelihood = run.likelihood
    rng = np.random.default_rng(0)
    terms = likelihood.terms(run.units, run.layout)
    centre, scale = likelihood.data_units(run.units)
    draw: Any = run.interpreter.reported(found)
    params = draw.params
    features = draw.features[: draw.in_use]
    odds = special.logit(np.exp(draw.log_sticks))
    known = ~np.isnan(x)
    cells = np.nan_to_num((x - centre) / scale).astype(np.float32)

    def log_density(activation: np.ndarray) -> np.ndarray:
        by_cell = likelihood.cell_log_densities(terms, params, cells, activation)
        return np.sum(by_cell, 1, where=known)

    z = found.codes[rows] > 0.5
    activation = draw.offset + z.astype(np.float32) @ features
    activation += run.baseline(draw, run.inputs_of(rows))
    sweeps = int(np.clip(WORK // (x.size * max(len(features), 1)), LEAST_SWEEPS, MOST_SWEEPS))
    current = log_density(activation)
    sums = np.zeros(x.shape)
    for sweep, inverse_temperature in enumerate([*WARM_SWEEPS, *[1.0] * sweeps]):
        for k, feature in enumerate(features):
            signs = np.where(z[:, k], np.float32(-1), np.float32(1))
            proposed = log_density(flipped_activation := activation + signs[:, None] * feature)
            flips = (
                rng.logistic(size=len(z))
                < inverse_temperature * (proposed - current) + signs * odds[k]
            )
            z[flips, k] ^= True
            activation[flips], current[flips] = flipped_activation[flips], proposed[flips]
        if sweep >= len(WARM_SWEEPS):
            sums += likelihood.cell_means(terms, params, activation)
    return sums / sweeps * scale + centre


def left_out_errors(run: Sampled, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The squared error of each cell of some training rows, had that cell alone been left out.

    It is the squared residual under a posterior draw, plus the posterior variance of the cell's
    mean. That is exact on average for a linear model, and close wherever no one cell decides where
    a feature lies. Each chain's last state is one such draw.

    Args:
        rows: the rows' positions in the training data.
        x: their flat values, in the user's units.
    """
    item = run.axes.shape[1:]
    terms = run.likelihood.terms(run.units, run.model.layout(item))
    centre, scale = run.model.data_units(run.units, item)
    means = []
    for chain in range(run.chains):
        state = state_of(run, chain)
        activation = activation_in(run, state, rows, state.z[:, rows])
        means.append(run.likelihood.cell_means(terms, state.params, activation) * scale + centre)
    return ((x - np.array(means)) ** 2).mean(0) + np.var(means, 0, ddof=1)
