"""Whether a fit's predictions are of use: it fills in hidden cells of some training rows.

The chains must do about equally well, and together no worse than each column's mean does.
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from ibpzoo.analysis import quick_guesses, sampled_prediction
from ibpzoo.analysis.findings import Findings, predictions_for
from ibpzoo.analysis.new_outliers import outliers_in
from ibpzoo.analysis.posterior_draws import spread
from ibpzoo.analysis.residuals import Sample, corner

MOST_CELLS, MOST_ROWS, LEAST_ROWS = 2**17, 1024, 16
"""How much of the training data is looked at."""

FOLDS, ENOUGH_CELLS = 5, 2**13
"""One cell in FOLDS is hidden at a time. Small data has each fold hidden in turn, until the rows
that are filled in hold ENOUGH_CELLS."""

DRAWS = 4
"""How many posterior draws of each chain predict."""

WORSE, GAIN_LOST, NEGLIGIBLE = 0.1, 0.25, 0.005
"""A chain fails if its squared error is WORSE above the best chain's, or if it loses GAIN_LOST of
what that chain gains over the column means. NEGLIGIBLE of their error never matters."""

SAMPLING_ERROR, MOST_CHANCE = 0.02, 0.2
"""The chains' squared error may pass the column means' by the first share, which their few draws
can add, and by 2.5 standard errors, up to the second share."""

MOST_LEVERAGE = 0.5

QUICK_CELLS = 2**12
"""Smaller images and signals have too few cells to do without real predictions."""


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


class _Trial(NamedTuple):
    """Some training rows, flat, with what is needed to judge guesses at their hidden cells."""

    rows: np.ndarray
    x: np.ndarray
    shape: tuple[int, ...]
    """The shape in which the predictions take the rows."""
    hidden: np.ndarray
    weights: np.ndarray
    """For each pixel, what puts its squared errors on the scale of the other columns'."""
    baseline: np.ndarray
    """The squared error of each cell's column mean, had the cell been left out of it."""

    @property
    def given(self) -> np.ndarray:
        """The rows with their hidden cells missing."""
        return np.where(self.hidden, np.nan, self.x).reshape(self.shape)

    @property
    def judged(self) -> np.ndarray:
        """Which cells are hidden and have a known value to judge a guess by."""
        return self.hidden & ~np.isnan(self.x)

    def losses(self, squares: np.ndarray) -> np.ndarray:
        """Squared errors, weighted and summed into parts that are about independent.

        Those are the rows, or the single cells if there are too few rows.
        """
        by_cell = np.where(self.judged, squares * self.weights, 0)
        _, row_of = np.unique(self.rows, return_inverse=True)
        return np.bincount(row_of, by_cell.sum(1)) if row_of.max() >= 7 else by_cell.ravel()


def usefulness(findings: Findings, sample: Sample, agreed: bool) -> Usefulness:
    """Judge a fit's predictions.

    Args:
        findings: what the fit found.
        sample: some of its training rows.
        agreed: whether its chains have the same features and fit, and so must predict alike.
    """
    run = findings.run
    if agreed and not run.model.draws_latent:
        with contextlib.suppress(NotImplementedError):  # its likelihood has no form in NumPy
            if (quick := _quickly(findings, sample)) and quick.passed:
                return quick
    trial = _trial(findings, sample, cropped=run.model.shares_offset)
    if not (count := int(trial.judged.sum())):
        return Usefulness(False, "There are too few values to hide some, and predict those.")
    given = np.where(outliers_in(run, trial.given), np.nan, trial.given)
    predict = sampled_prediction.means if run.model.draws_latent else predictions_for(run).expected
    picks = (spread(len(run.draws.numbers), DRAWS, chain) for chain in np.c_[: run.chains])
    guesses = [predict(run, given, chain_picks) for chain_picks in picks]

    def losses(guess: np.ndarray) -> np.ndarray:
        return trial.losses(_squared_errors(findings, trial, guess))

    baseline = trial.losses(trial.baseline)
    together = _against_baseline(
        losses(np.mean(guesses, 0)), baseline, f"On {count:,} hidden cells"
    )
    if agreed:
        return together
    by_chain = [losses(guess) for guess in guesses]
    totals = np.sum(by_chain, 1)
    best, worst = totals.argmin(), totals.argmax()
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
    """Judge the predictions of chains that agree, in NumPy, so that nothing is compiled.

    It gives None if there are too few cells for that.
    """
    run, trial = findings.run, _trial(findings, sample, cropped=False)
    if not run.model.transformed:
        guess = quick_guesses.by_gibbs(run, findings.found, trial.rows, trial.given)
        squares = _squared_errors(findings, trial, guess)
        lead = "On {:,} hidden cells"
    elif sample.x.size >= QUICK_CELLS:
        squares = quick_guesses.left_out_errors(run, trial.rows, trial.x)
        lead = "On {:,} cells that are left out one at a time"
    else:
        return None
    if not (count := int(trial.judged.sum())):
        return None
    losses, baseline = trial.losses(squares), trial.losses(trial.baseline)
    return _against_baseline(losses, baseline, lead.format(count))


def _against_baseline(losses: np.ndarray, baseline: np.ndarray, lead: str) -> Usefulness:
    total, usual = losses.sum() + 1e-12, baseline.sum() + 1e-12
    chance = min(2.5 * _error(losses - baseline), MOST_CHANCE * usual)
    passed, relative = total <= (1 + SAMPLING_ERROR) * usual + chance, float(np.sqrt(total / usual))
    detail = f"{lead}, the fit's error is {relative:.1%} of that from guessing each column's mean."
    return Usefulness(bool(passed), detail, relative)


def _error(differences: np.ndarray) -> float:
    """The standard error of their sum."""
    return float(np.sqrt(len(differences) * np.var(differences)))


def _trial(findings: Findings, sample: Sample, cropped: bool) -> _Trial:
    """With ``cropped``, only a corner of each long item is used."""
    run, item = findings.run, findings.run.axes.shape[1:]
    known = np.ma.masked_invalid(np.where(sample.is_wild, np.nan, sample.x))
    step = -(-len(known) // int(np.clip(MOST_CELLS // known.shape[1], LEAST_ROWS, MOST_ROWS)))
    rows, x = sample.rows[::step], known[::step].filled(np.nan)
    shape = x.shape
    if cropped:
        shape = (x := corner(run, x, MOST_CELLS // len(x))).shape
        x = x.reshape(len(x), -1)
    if run.model.shares_offset:  # a column is then no more than any other
        known = known.reshape(-1, *item[2:] or [1])
    statistics = known.mean(0).filled(0), known.var(0).filled(0), known.count(0)
    means, variances, counts = (np.resize(a, x.shape[1]) for a in statistics)

    owners = run.likelihood.owners(x.shape[1])  # a category is hidden whole, and counts once
    by_column = run.model.layout(item).by_column and not run.likelihood.binary
    units = np.bincount(owners, variances)[owners] if by_column else variances.mean()
    weights = (units > 0) / np.where(units > 0, units, 1)
    folds = int(np.clip(min(ENOUGH_CELLS // x.size, MOST_ROWS // len(x)), 1, FOLDS))
    fold_of = np.random.default_rng(0).integers(FOLDS, size=x.shape)[:, owners]
    hidden = np.concatenate([fold_of == fold for fold in range(folds)])
    rows, x = np.tile(rows, folds), np.tile(x, (folds, 1))
    baseline = ((x - means) * counts / (counts - 1).clip(1)) ** 2
    return _Trial(rows, x, (len(x), *shape[1:]), hidden, weights, baseline)


def _squared_errors(findings: Findings, trial: _Trial, guess: np.ndarray) -> np.ndarray:
    """The squared errors of guesses, once kept to the columns' ranges as ``impute``'s are.

    The features were fitted to the hidden cells too, which flatters a fit of few rows. So each
    error is scaled by its row's leverage, as a regression's is when a row is left out.
    """
    run, found = findings.run, findings.found
    if run.setup.ranges is not None and not run.likelihood.binary:
        guess = run.setup.ranges.within_observed(guess)
    if run.model.transformed or run.likelihood.binary:
        return (guess - trial.x) ** 2
    centred = found.amplitudes - found.amplitudes.mean(0)
    inverse = np.linalg.inv(centred.T @ centred + np.eye(centred.shape[1]))
    leverages = (centred[trial.rows] @ inverse * centred[trial.rows]).sum(1) + 1 / len(centred)
    return ((guess - trial.x) / (1 - leverages.clip(max=MOST_LEVERAGE))[:, None]) ** 2
