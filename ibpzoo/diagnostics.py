"""Whether to trust a run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from .bits import reported_bits
from .consensus import Consensus, consensus
from .inference.search.codebook import MOST_ROWS
from .mixing import bulk_ess, r_hat
from .models.linear_gaussian import LEAST_SCALE
from .models.priors import Floored
from .models.supervised_probit import SupervisedProbitIBP
from .observations import printable
from .run import Run

MOST_RHAT = 1.05
LEAST_ESS = 100
LEAST_DRAWS = 8
"""R-hat needs four draws in each half of a chain."""


class Doubt(NamedTuple):
    """A reason not to trust a run."""

    finding: str
    remedy: str
    gist: str = ""
    """The finding in plain words, if it is not in them already."""


class Verdict(NamedTuple):
    """The diagnostics, and each reason for doubt."""

    table: pd.DataFrame
    doubts: list[Doubt]


def findings(run: Run) -> Consensus:
    """The features, or the bits, that a run reports."""
    return consensus(run) if run.supervision is None else reported_bits(run)


def judge(run: Run, found: Consensus) -> Verdict:
    """Check the quantities that do not depend on labels, and that the chains agree."""
    assert run.draws is not None
    table = pd.DataFrame.from_dict(
        {name: _measure(values) for name, values in _judged(run).items()},
        orient="index",
        columns=["mean", "sd", "r_hat", "ess"],
    )
    return Verdict(
        table, [*_doubts_about_the_mode(run, found), *_doubts_about_mixing(run, found, table)]
    )


def notes_on(run: Run, found: Consensus) -> list[str]:
    """Warnings that do not change the verdict."""
    return [
        note for note in (truncation_note(run), floor_note(run), codes_note(run, found)) if note
    ]


def wants_more_draws(run: Run) -> bool:
    """Whether the chains agree, and only their mixing stands between them and the verdict.

    Its limits are stricter than the verdict's, as a run that stops when it first meets them has
    had luck on its side.
    """
    assert run.draws is not None
    if run.chains == 1 or not findings(run).agrees.all():
        return False
    rhat, ess = np.transpose([_measure(values)[2:] for values in _judged(run).values()])
    return not (rhat.max() < 1 + (MOST_RHAT - 1) * 0.7 and ess.min() > 1.5 * LEAST_ESS)


def truncation_note(run: Run) -> str | None:
    """A warning if the chains wanted more columns than they had."""
    assert run.draws is not None
    size = run.states.size
    share = (run.draws.trace["n_active"] == size).mean()
    if share <= 0.05 or run.supervision is not None:  # a budget of bits is there to be spent
        return None
    limit = f"max_features={size}" if run.ceiling is None else f"the default limit of {size}"
    return (
        f"The truncation binds: {share:.0%} of the draws use every feature that {limit} allows. "
        "The data may hold more. To look for them, give the model a larger max_features."
    )


def floor_note(run: Run) -> str | None:
    """A warning if the noise is as low as it may go."""
    assert run.draws is not None
    prior = getattr(run.model.likelihood, "noise", None)
    if prior is None or isinstance(prior, float):
        return None
    floor = prior.floor if isinstance(prior, Floored) else LEAST_SCALE * run.units.scale
    noise = np.median(run.draws.kept()["noise"], axis=(0, 1))
    low = noise < 1.2 * np.reshape(floor, -1 if noise.ndim else ())
    if not low.any():
        return None
    if low.ndim == 0:
        return "The noise is at its floor: the features explain the data all but exactly."
    names = run.axes.coords.get(run.axes.dims[1], np.arange(len(low)))[low]
    listed = ", ".join(map(printable, names[:10])) + (" and others" if len(names) > 10 else "")
    return (
        f"The noise is at its floor in these columns: {listed}. They are constant, or features "
        "copy them exactly, as they can a column with two values. Consider leaving them out."
    )


def codes_note(run: Run, found: Consensus) -> str | None:
    """A warning if chains that have the same features are each sure of different codes."""
    if not found.disputed:
        return None
    return (
        f"In {found.disputed:,} of {run.axes.shape[0]:,} rows the chains keep to different "
        "explanations. The codes there are an average of those, and only roughly probabilities."
    )


def _doubts_about_the_mode(run: Run, found: Consensus) -> Iterator[Doubt]:
    if run.chains == 1:
        claim = "this is the main mode" if run.supervision is None else "the draws have settled"
        yield Doubt(f"One chain cannot show that {claim}.", "Fit with chains=4.")
    if _near_chance(run):
        yield Doubt(
            "This model finds too little in X about which rows are neighbours, so new rows' codes "
            "may be no better than chance.",
            "Check that the labels or triplets follow the order of X's rows. Otherwise give more "
            "rows or better columns, or use the default SupervisedProbitIBP, whose bits need not "
            "be linear in X.",
        )
    if not found.agrees.all() and run.supervision is not None:
        yield Doubt(
            f"The chains drifted to different codes: {found.agrees.sum()} of {run.chains} have the "
            "one reported, which is the best chain's.",
            "It can be used, but test it on rows that the fit has not seen, and do not rely on "
            "intervals.",
        )
    elif not found.agrees.all():
        longer = "" if run.searched_out else " A longer warmup may bring the chains together."
        yield Doubt(
            f"The chains found different features: {found.agrees.sum()} of {run.chains} have the "
            "set reported, which is the best chain's. That is usual for real data, which has many "
            "nearly equal descriptions. The set is one such description.",
            "Interpret first the features that every chain found. Do not rely on the number of "
            f"features, or on intervals.{longer}",
        )


def _doubts_about_mixing(run: Run, found: Consensus, table: pd.DataFrame) -> Iterator[Doubt]:
    assert run.draws is not None
    remedy = "More draws may settle it: use sample_more." if found.agrees.all() else ""
    if run.draws.made < LEAST_DRAWS:
        yield Doubt(f"{run.draws.made} draws a chain are too few to judge.", remedy)
    elif high := ", ".join(table.index[~(table["r_hat"] <= MOST_RHAT)]):
        gist = "The chains have not settled on the same values."
        yield Doubt(f"R-hat is above {MOST_RHAT} for {high}.", remedy, gist)
    elif low := ", ".join(table.index[~(table["ess"] >= LEAST_ESS)]):
        gist = "The chains move slowly, so their averages are still rough."
        yield Doubt(f"The effective sample size is below {LEAST_ESS} for {low}.", remedy, gist)


def _near_chance(run: Run) -> bool:
    """Whether a supervised run's held-out share is within two standard errors of a half."""
    if run.supervision is None or run.held_out is None:
        return False
    return run.held_out < 0.5 + min(run.supervision.known.sum(), MOST_ROWS) ** -0.5


def _judged(run: Run) -> dict[str, np.ndarray]:
    """The traces that count. The probit model's α mostly says how deep the unused sticks lie."""
    assert run.draws is not None
    idle = isinstance(run.model.alpha, float) or isinstance(run.model, SupervisedProbitIBP)
    return {name: a for name, a in run.draws.trace.items() if not (idle and name == "alpha")}


def _measure(values: np.ndarray) -> tuple[float, float, float, float]:
    """The mean, the standard deviation, rank-normalised split R-hat and bulk ESS."""
    values = values.astype(np.float64)
    mean, sd = values.mean(), values.std()
    if values.shape[1] < LEAST_DRAWS:
        return mean, sd, np.nan, np.nan
    if not np.ptp(values):
        return mean, 0.0, 1.0, float(values.size)
    values = _untied(values)
    if len(values) == 1:
        values = values[0, : values.shape[1] // 2 * 2].reshape(2, -1)
    return mean, sd, r_hat(values), bulk_ess(values)


def _untied(values: np.ndarray) -> np.ndarray:
    """Values with their ties broken at random.

    A count that each chain holds constant has no variance within chains otherwise, and so an
    R-hat that is not finite.
    """
    gap = np.diff(np.unique(values)).min()
    return values + gap * np.random.default_rng(0).random(values.shape) / 2
