"""Two checks of a program against its own replicates of the data: its predictions, and its fit."""

from __future__ import annotations

import numpy as np

from ibpzoo.analysis.verdict import Check
from ibpzoo.programs.rows import Rows

DRAWS = 32
"""How many posterior draws replicate the data."""

MOST_CELLS = 2**17
"""Each site is checked on at most this many of its known cells, evenly spaced."""

MOST_APART = 0.25
"""The most that chains' fitted values may differ beyond chance, as a share of the residuals."""

MOST_EXCESS = 1.15
"""The most by which a norm of the residuals may exceed the largest of the replicates'."""


def replicate_checks(rows: Rows) -> dict[str, Check]:
    """The checks "predictions" and "model" of a fit, given its training ``rows``."""
    chains = rows.chains.count
    picks = rows.chains.picks(DRAWS)
    cells: dict[str, np.ndarray] = {}
    observed: dict[str, np.ndarray] = {}
    drawn: dict[str, list[np.ndarray]] = {}
    for _, found in rows.outputs(map(rows.stored, picks)):
        for name, replicate in found.replicates.items():
            if name not in cells:
                known = np.flatnonzero(~np.broadcast_to(found.hidden[name], replicate.shape))
                cells[name] = known[:: len(known) // MOST_CELLS + 1]
                observed[name] = np.broadcast_to(found.observed[name], replicate.shape).flat[
                    cells[name]
                ]
            pair = [array.flat[cells[name]] for array in (found.means[name], replicate)]
            drawn.setdefault(name, []).append(np.array(pair, float))

    apart, misfits = [], []
    checked = [name for name in cells if cells[name].size]
    for name in checked:
        means, replicates = np.stack(drawn[name], 1)
        if chains > 1 and len(means) >= 2 * chains:
            by_chain = means.reshape(-1, chains, means.shape[1])
            excess = by_chain.mean(0).var(0, ddof=1) - by_chain.var(0, ddof=1).mean(0) / len(
                by_chain
            )
            if excess.mean() > MOST_APART**2 * np.mean((observed[name] - means) ** 2):
                apart.append(name)
        misfits += _misfit(name, observed[name] - means, replicates - means)

    if not checked:
        unchecked = Check(False, "No observed site has a row axis and a distribution to draw from.")
        return {"predictions": unchecked, "model": unchecked}
    predictions = Check(True, "The chains' fitted values agree.")
    if chains == 1:
        predictions = Check(False, "One chain cannot show that another would predict alike.")
    elif apart:
        predictions = Check(False, f"The chains' fitted values of {apart[0]!r} differ.")
    good = "The residuals are no larger, and have no longer tails, than the model's own."
    return {"predictions": predictions, "model": Check(not misfits, " ".join(misfits) or good)}


def _misfit(name: str, residuals: np.ndarray, replicated: np.ndarray) -> list[str]:
    """A sentence, if a site's (draws, cells) residuals are larger than those of its replicates."""
    for power, words in (2, "are larger"), (4, "have longer tails"):
        real, made = (np.mean(array**power, 1) ** (1 / power) for array in (residuals, replicated))
        if np.median(real) > MOST_EXCESS * made.max():
            return [
                f"The residuals of {name!r} {words} than the model would make. Try a distribution "
                "with more spread, such as Student's t or a negative binomial."
            ]
    return []
