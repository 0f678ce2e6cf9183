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

WORSE, GAIN_LOST, NEGLIGIBLE = 0.1, 0.25, 0.005
"""A chain fails if its squared error is WORSE above the best chain's, or if it loses GAIN_LOST of
what that chain gains over the column means. NEGLIGIBLE of their error never matters."""

SAMPLING_ERROR, MOST_CHANCE = 0.02, 0.2
"""The chains' squared error may pass the column means' by the first share, which their few draws
can add, and by 2.5 standard errors, up to the second share."""


class Usefulness(NamedTuple):
    """The ``predictions`` check.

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
    """Judge a fit's predictions.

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
    given = RowData(trial.given, run.inputs_of(trial.rows))
    given = given._replace(values=np.where(outliers_in(run, given), np.nan, given.values))
    picks = (spread(len(run.draws.numbers), DRAWS, chain) for chain in np.c_[: run.chains])
    guesses = [prediction.means(run, chain_picks, given) for chain_picks in picks]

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
    """Judge the predictions of chains that agree without compiling, or give None if it cannot."""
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
    total = losses.sum() + 1e-12
    usual = baseline.sum() + 1e-12
    chance = min(2.5 * _error(losses - baseline), MOST_CHANCE * usual)
    passed = total <= (1 + SAMPLING_ERROR) * usual + chance
    relative = float(np.sqrt(total / usual))
    detail = f"{lead}, the fit's error is {relative:.1%} of that from guessing each column's mean."
    return Usefulness(bool(passed), detail, relative)


def _error(differences: np.ndarray) -> float:
    """The standard error of their sum."""
    return float(np.sqrt(len(differences) * np.var(differences)))
