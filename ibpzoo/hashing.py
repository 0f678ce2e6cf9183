"""What a supervised fit does with new rows: hash them, and find their neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.special

from . import neighbours
from .bits import sites_at
from .consensus import Consensus
from .encoding import BATCH, Code, new_bits
from .givens import spread
from .models.basis import lift
from .models.model import whole_number
from .models.supervised import Supervised
from .models.supervised_gaussian import SupervisedGaussianIBP
from .models.supervised_probit import SupervisedProbitIBP
from .models.supervision import as_bits
from .prediction import tickets_of
from .run import Run

AVERAGED_DRAWS = 128
PREDICTIVE_DRAWS = 1024


def code_of(run: Run, use: str, error: type[Exception] = ValueError) -> Code:
    """A fit's hash code, or an error that says which models have one."""
    if run.code is None:
        raise error(
            f"{use} needs a supervised fit, and this one is of {type(run.model).__name__}. Fit a "
            "SupervisedProbitIBP with labels, or use encode for this model's codes."
        )
    return run.code


def hashed(run: Run, x: np.ndarray, base_codes: Any) -> np.ndarray:
    """The base bits of flat rows, and then their new bits."""
    encoder = code_of(run, "hash").encoder
    return np.hstack([_base(run, base_codes, len(x)), new_bits(encoder, x)])


def nearest(
    run: Run,
    x: np.ndarray,
    k: int,
    base_codes: Any,
    database: Any,
    weighted: bool,
    averaged: Consensus | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The distances and positions of each flat row's nearest codes.

    With ``averaged``, distances are means over the draws of its agreeing chains.
    """
    code, k = code_of(run, "nearest"), whole_number("k", k, 1)
    database = as_bits("database", run.training_bits if database is None else database)
    if database.shape[1] != len(code.weights):
        raise ValueError(
            f"database has {database.shape[1]} bits a row, but this fit's codes have "
            f"{len(code.weights)}. Make it with this fit's hash, and unpack it if it is packed."
        )
    if k > len(database):
        raise ValueError(f"k is {k:,}, but there are only {len(database):,} codes. Ask for fewer.")
    base, tickets = _base(run, base_codes, len(x)), tickets_of(x)
    if averaged is not None:
        costs = np.zeros((2, len(x), len(code.weights)))
        for rows, share, weights, chances in _by_draw(run, averaged, x):
            on = np.hstack([base[rows], chances])
            costs[:, rows] += share * np.stack([on, 1 - on]) * (weights if weighted else 1)
        return neighbours.by_cost(costs[0], costs[1], database, k, tickets)
    bits, weights = np.hstack([base, new_bits(code.encoder, x)]), code.weights
    if weighted and len(set(weights)) > 1:
        return neighbours.by_cost(bits * weights, ~bits * weights, database, k, tickets)
    counts, positions = neighbours.by_count(bits, database, k, tickets)
    return counts * weights.max(initial=0) if weighted else counts, positions


def probit_chances(run: Run, found: Consensus, x: np.ndarray) -> np.ndarray:
    """(rows, K): the mean over draws of Φ(x·g + Φ⁻¹(stick)), which is the poster's prediction."""
    means = np.zeros((len(x), len(found.features)))
    for rows, share, _, chances in _by_draw(run, found, x):
        means[rows] += share * chances
    return means


def predictive(run: Run, found: Consensus, codes: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of a flat row with each code, over the draws."""
    if not isinstance(run.model, SupervisedGaussianIBP):
        raise ValueError(
            f"predictive needs a fit of SupervisedGaussianIBP, not of {type(run.model).__name__}."
        )
    assert run.code is not None
    assert run.draws is not None
    bits, count, pixels = as_bits("codes", codes), len(found.features), len(found.offset)
    if bits.shape[1] not in (count, len(run.code.weights)):
        raise ValueError(
            f"codes has width {bits.shape[1]}. Give all {len(run.code.weights)} bits of hash, or "
            f"only its {count} new ones."
        )
    z = 1.0 * bits[:, bits.shape[1] - count :]
    mean, variance = found.offset + z @ found.features, np.zeros((len(z), pixels))
    picks = spread(len(run.draws.numbers), PREDICTIVE_DRAWS, np.flatnonzero(found.agrees))
    for pick in picks:
        sites = sites_at(run, run.code.columns, *pick)
        drawn = np.ravel(sites.get("offset", 0)) + z @ sites["features"].reshape(count, pixels)
        variance += (drawn - mean) ** 2 + run.model.noise_in(sites) ** 2
    return mean, np.sqrt(variance / len(picks))


def _by_draw(
    run: Run, found: Consensus, x: np.ndarray
) -> Iterator[tuple[slice, float, np.ndarray, np.ndarray]]:
    """For a batch of rows and a draw: its share, its bit weights, and each new bit's chance."""
    assert run.code is not None
    assert run.draws is not None
    model = run.model
    assert isinstance(model, Supervised)
    picks = spread(len(run.draws.numbers), AVERAGED_DRAWS, np.flatnonzero(found.agrees))
    draws = [sites_at(run, run.code.columns, *pick) for pick in picks]
    fixed = run.code.encoder
    encoders = [model.under(fixed, sites, found.codes) for sites in draws]
    for start in range(0, len(x), BATCH):
        rows = slice(start, start + BATCH)
        probit = isinstance(model, SupervisedProbitIBP)
        lifted = lift(fixed, x[rows].astype(np.float64)) if probit else None
        for sites, encoder in zip(draws, encoders, strict=True):
            if lifted is None:
                chances = 1.0 * new_bits(encoder, x[rows])
            else:
                chances = scipy.special.ndtr(lifted @ encoder["weights"] + encoder["bias"])
            yield rows, 1 / len(picks), sites["bit_weights"], chances


def _base(run: Run, base_codes: Any, n: int) -> np.ndarray:
    assert run.supervision is not None
    width = run.supervision.base.shape[1]
    if base_codes is None and width:
        raise ValueError(
            f"This fit extends a code of width {width}, so it needs each row's {width} base bits. "
            "Give them as base_codes."
        )
    base = np.zeros((n, 0), bool) if base_codes is None else as_bits("base_codes", base_codes, n)
    if base.shape[1] != width:
        remedy = "Give exactly those bits, and unpack them if they are packed."
        raise ValueError(
            f"base_codes has width {base.shape[1]}, but this fit extends a code of width {width}. "
            f"{remedy if width else 'Leave base_codes out.'}"
        )
    return base
