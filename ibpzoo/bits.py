"""From a supervised run's draws to the bits that it reports, and to its hash code."""

from __future__ import annotations

import numpy as np
import scipy.special

from .consensus import PERSISTS, SAME, Consensus
from .draws import Arrays
from .encoding import Code, new_bits
from .models.supervised import Supervised
from .run import Run

MOST_AVERAGED = 8192
"""Of more draws than this, only some are averaged."""

_OFF = -40.0
"""The bias of a bit in a draw where no row has it."""


def reported_bits(run: Run) -> Consensus:
    """The consensus of a supervised run. Its chains share a start, so their columns correspond."""
    assert run.tallies is not None
    assert run.draws is not None
    n, size = run.axes.shape[0], run.states.size
    codes = np.asarray(run.tallies.codes)[:, :size, :n].astype(np.float32) / run.draws.made
    best = run.best_chain
    own = codes[best]
    if run.code is None:  # a bit counts if it tells some rows from others
        columns = np.flatnonzero((own.max(1) > PERSISTS) & (own.min(1) < PERSISTS))
        columns = columns[np.argsort(-own[columns].sum(1), kind="stable")]
    else:
        columns = run.code.columns
    centred = codes[:, columns] - codes[:, columns].mean(-1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=-1)
    same = (centred * centred[best]).sum(-1) >= SAME * lengths * lengths[best]
    same &= (lengths > 0) == (lengths[best] > 0)
    agrees, none = same.all(1), np.zeros(same.shape, int)
    means = mean_sites(run, columns, agrees)
    pixels = len(run.units.centre)
    return Consensus(
        features=run.model.features_of(means).reshape(len(columns), pixels).astype(np.float64),
        offset=np.ravel(means.get("offset", run.units.centre)),
        codes=codes[agrees][:, columns].mean(0).T,
        usage=codes[agrees][:, columns].mean((0, 2), np.float64),
        types=np.ones((len(columns), 1)),
        agrees=agrees,
        slots=np.where(same, columns, -1),
        shifts=none,
        signs=none + 1,
        centring=none[0],
        disputed=0,
    )


def sites_at(run: Run, columns: np.ndarray, chain: int, draw: int) -> Arrays:
    """One kept draw of the sites that an encoder needs, with these columns in this order."""
    assert run.draws is not None
    assert run.supervision is not None
    assert isinstance(run.model, Supervised)
    kept = {name: values[chain, draw] for name, values in run.draws.kept().items()}
    matches, base = kept["slot"] == columns[:, None], run.supervision.base.shape[1]
    used, place = matches.any(1), matches.argmax(1)
    sites: Arrays = {name: kept[name] for name in ("offset", "noise") if name in kept}
    for name in {"features", "coefficients"} & set(kept):
        sites[name] = (kept[name][place].T * used).T
    log_sticks = np.minimum(-np.cumsum(kept["breaks"], dtype=np.float64), -1e-30)
    sites["bias"] = np.where(used, scipy.special.ndtri_exp(log_sticks[place]), _OFF)
    sites["used"] = used
    if "bit_weights" in kept:
        weights = kept["bit_weights"]
        sites["bit_weights"] = np.r_[weights[:base], weights[base + place] * used]
    else:
        sites["bit_weights"] = np.full(base + len(columns), run.model.weights)
    return sites


def mean_sites(run: Run, columns: np.ndarray, chains: np.ndarray) -> Arrays:
    """Their means over the chains that are marked, each bit's over the draws that use it."""
    assert run.draws is not None
    run = run.but(draws=run.draws.joined())
    assert run.draws is not None
    sums: Arrays = {}
    kept = len(run.draws.numbers)
    numbers = range(0, kept, -(-kept * int(chains.sum()) // MOST_AVERAGED))
    for chain in np.flatnonzero(chains).tolist():
        for draw in numbers:
            sites = sites_at(run, columns, chain, draw)
            sites["bias"] = sites["bias"] * sites["used"]
            for name, values in sites.items():
                sums[name] = sums.get(name, 0.0) + values.astype(np.float64)
    used, draws = np.maximum(sums.pop("used"), 1), chains.sum() * len(numbers)
    by_bit = ("features", "coefficients", "bias")
    return {name: (a.T / (used if name in by_bit else draws)).T for name, a in sums.items()}


def with_code(run: Run, values: np.ndarray) -> Run:
    """A supervised run whose hash code is now fixed."""
    assert isinstance(run.model, Supervised)
    assert run.supervision is not None
    found = reported_bits(run)
    columns = found.slots[found.agrees][0]
    means = mean_sites(run, columns, found.agrees)
    x = values.reshape(len(values), -1)
    encoder = run.model.encoder(x, run.supervision, means, found.codes)
    return run.but(code=Code(encoder, columns, means["bit_weights"], new_bits(encoder, x)))
