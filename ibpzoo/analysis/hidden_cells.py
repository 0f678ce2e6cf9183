"""Whether a fit's predictions are of use: it fills in hidden cells of some training rows.

The chains must do about equally well, and together no worse than each column's mean does.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ibpzoo.analysis import prediction
from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.new_outliers import outliers_in
from ibpzoo.analysis.posterior_draws import spread
from ibpzoo.analysis.residuals import Sample
from ibpzoo.analysis.trials import trial_of
from ibpzoo.data.new_data import RowData

DRAWS = 4
"""How many posterior draws of each chain predict."""

WORSE = 0.1
"""A chain fails if its squared error is this share above the best chain's."""

GAIN_LOST = 0.25
"""A chain fails if it loses this share of what the best chain gains over the column means."""

NEGLIGIBLE = 0.005
"""A difference between chains never matters below this share of the column means' error."""

SAMPLING_ERROR = 0.02
"""The chains' squared error may pass the column means' by this share, which their few draws can
add."""

MOST_CHANCE = 0.2
"""The chains' squared error may also pass the column means' by 2.5 standard errors, but only up to
this share."""


class Usefulness(NamedTuple):
    """The result of the ``predictions`` check, which has a fit guess hidden training cells.

    Attributes:
        passed: whether the predictions can be relied on.
        detail: why, with the figures.
        relative_error: the root mean squared error on hidden cells over that of the column means,
            or None if it was not measured.
    """

    passed: bool
    detail: str
    relative_error: float | None = None


def usefulness(findings: Findings, sample: Sample, agreed: bool) -> Usefulness:
    """Judge whether the chains predict hidden cells alike, and no worse than the column means.

    Args:
        findings: what the fit found.
        sample: some of its training rows.
        agreed: whether its chains have the same features and fit, and so must predict alike.
    """
    run = findings.run
    if agreed and (quick := _quickly(findings, sample)) and quick.passed:
        return quick
    trial = trial_of(run, sample, is_excerpt=True)
    if not (count := int(trial.judged.sum())):
        return Usefulness(False, "There are too few values to hide some, and predict those.")
    visible = RowData(trial.given, run.inputs_of(trial.rows))
    visible = visible._replace(values=np.where(outliers_in(run, visible), np.nan, visible.values))
    picks = (spread(len(run.draws.numbers), DRAWS, chain) for chain in np.c_[: run.chains])
    guesses = [prediction.means(run, chain_picks, visible) for chain_picks in picks]

    def losses(guess: np.ndarray) -> np.ndarray:
        return trial.losses(trial.squared_errors(run, findings.found, guess))

    baseline = trial.losses(trial.baseline)
    together = _against_baseline(
        losses(np.mean(guesses, 0)), baseline, f"On {count:,} hidden cells"
    )
    if agreed:
        return together
    by_chain = [losses(guess) for guess in guesses]
    totals = np.sum(by_chain, 1)
    best = totals.argmin()
    worst = totals.argmax()
    allowed = min(WORSE * totals[best], GAIN_LOST * (baseline.sum() - totals[best]))
    allowed = max(allowed, NEGLIGIBLE * baseline.sum(), SAMPLING_ERROR * totals[best])
    allowed += 3 * _error(by_chain[worst] - by_chain[best])
    alike = bool(totals[worst] - totals[best] <= allowed)
    least, most = np.sqrt(totals[[best, worst]] / (baseline.sum() + 1e-12))
    lead = (
        "The chains predict alike" if alike else f"Chain {worst} predicts worse than chain {best}"
    )
    detail = f"{together.detail} {lead}: alone, they have from {least:.1%} to {most:.1%}."
    return Usefulness(together.passed and alike, detail, together.relative_error)


def _quickly(findings: Findings, sample: Sample) -> Usefulness | None:
    """Judge the predictions of agreeing chains on hidden cells of a sample, without compiling.

    The result is None if the engine or the likelihood cannot do that, or if no cell can be judged.
    """
    try:
        errors = findings.run.interpreter.quick_errors(findings.found, sample)
    except NotImplementedError:  # its likelihood has no form in NumPy
        return None
    if errors is None or not (count := int(errors.trial.judged.sum())):
        return None
    losses = errors.trial.losses(errors.squares)
    baseline = errors.trial.losses(errors.trial.baseline)
    return _against_baseline(losses, baseline, f"On {count:,} {errors.cells}")


def _against_baseline(losses: np.ndarray, baseline: np.ndarray, lead: str) -> Usefulness:
    """Judge whether a fit's errors are no worse than the column means', allowing for chance.

    Args:
        losses: the fit's squared errors, summed into roughly independent parts.
        baseline: the column means' squared errors, in the same parts.
        lead: the words with which the result's sentence opens.
    """
    total = losses.sum() + 1e-12
    usual = baseline.sum() + 1e-12
    chance = min(2.5 * _error(losses - baseline), MOST_CHANCE * usual)
    passed = total <= (1 + SAMPLING_ERROR) * usual + chance
    relative = float(np.sqrt(total / usual))
    detail = f"{lead}, the fit's error is {relative:.1%} of that from guessing each column's mean."
    return Usefulness(bool(passed), detail, relative)


def _error(differences: np.ndarray) -> float:
    """Return the standard error of the sum of some independent differences."""
    return float(np.sqrt(len(differences) * np.var(differences)))
