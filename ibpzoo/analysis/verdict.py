"""The four checks of a fit, and the sentence that sums them up."""

from __future__ import annotations

import copy
import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ibpzoo.analysis.advice import Advice, advise
from ibpzoo.analysis.findings import Doubt, Findings
from ibpzoo.analysis.hidden_cells import Usefulness, usefulness
from ibpzoo.analysis.misfits import Misfit, misfits
from ibpzoo.analysis.mixing import LEAST_DRAWS, LEAST_ESS, MOST_RHAT
from ibpzoo.analysis.outliers import NAMED, discount_note, row_name
from ibpzoo.analysis.residuals import Sample, sample_of
from ibpzoo.data.observations import listed

NO_DATA = "This cannot be checked, as the data was not saved with the fit."
"""The detail of a check that needs the training data, when the fit has none."""

MISFIT = "The model does not fit the data."
"""The verdict's opening sentence when the residuals show a misfit."""

WELL_MIXED = f"R-hat is at most {MOST_RHAT}, and the effective sample size at least {LEAST_ESS}."
"""The detail of the mixing check when it passes."""

TOO_FEW = "There are too few draws to compare the chains' predictions."
"""The detail of the predictions check when the chains are too short."""

EQUAL = 0.01
"""Errors within this share of the column means' are called the same."""

_UNNAMED = {
    "wild": "Some values lie far beyond the rest of the data.",
    "outliers": "Some values are far from what the fit would make.",
    "resisted": "Some outliers were discounted.",
}
"""What is said in place of each kind of finding that names rows or their values."""


class Check(NamedTuple):
    """The result of one check of a fit: whether it passed, and why in words."""

    passed: bool
    detail: str


class Verdict:
    """What to trust of a run. Each part is worked out when it is first asked for."""

    def __init__(
        self, findings: Findings, values: Any, saved: dict[str, Any] | None = None
    ) -> None:
        """Take the sample of training rows on which a run's findings will be checked.

        Args:
            findings: what the run found.
            values: the training data, or None if the fit no longer has it.
            saved: an earlier verdict's ``saved`` results, which stand in for missing ``values``.
        """
        self.findings = findings
        self._run = findings.run
        self._saved = saved or {}
        self._is_anonymous = self._run.axes.anonymous
        # Taken now, as large data is not copied and its owner may change it.
        self._sample: Sample | None = None if values is None else sample_of(self._run, values)

    @functools.cached_property
    def misfits(self) -> list[Misfit]:
        """The ways in which the data differs from the fitted model, harmless outliers first."""
        resisted = [Misfit("resisted", note) for note in (self.discounts, self._lone_rows) if note]
        all_misfits = resisted + self._residual_misfits
        return _unnamed(all_misfits) if self._is_anonymous else all_misfits

    def without_rows(self) -> Verdict:
        """A copy of this verdict whose findings name no row and no cell's value."""
        other = copy.copy(self)
        other.misfits = _unnamed(self.misfits)
        other._is_anonymous = True
        return other

    @property
    def discounts(self) -> str | None:
        """A note on the training cells that were taken as missing, or None if there are none."""
        cells = self._run.model.discounted
        return discount_note(self._run.axes, cells) if cells else None

    @property
    def _lone_rows(self) -> str | None:
        """A note that names the rows with a feature to themselves, or None if there are none."""
        rows = [row_name(self._run.axes, row) for row in self.findings.found.lone_rows]
        if not rows:
            return None
        return (
            f"Outliers, each with a pattern that no other row has: {listed(rows, 2 * NAMED)}. Such "
            "a pattern is not counted as a feature."
        )

    @functools.cached_property
    def _residual_misfits(self) -> list[Misfit]:
        """The misfits that the residuals show, or the saved ones if the data is not there."""
        if self._sample is None:
            return [Misfit(*finding) for finding in self._saved.get("misfits", ())]
        return misfits(self._run, self._sample)

    @property
    def doubts(self) -> list[Doubt]:
        """The reasons to doubt that the chains converged.

        Wild values leave nothing of use, so with them the doubts have no remedies.
        """
        spoiled = any(finding.kind == "wild" for finding in self.misfits)
        return [
            finding._replace(remedy="") if spoiled else finding for finding in self.findings.doubts
        ]

    @property
    def mixing(self) -> Check:
        """The check that the chains have mixed, by R-hat and effective sample size."""
        return check_of(self.findings.mixing_doubts, WELL_MIXED)

    @property
    def features(self) -> Check:
        """The check that all the chains found the same features."""
        good = f"All {self._run.chains} chains {self.findings.agreement}."
        return check_of(self.findings.mode_doubts, good)

    @property
    def predictions(self) -> Check:
        """The check that the chains predict hidden cells alike, and no worse than column means."""
        return Check(*self._usefulness[:2])

    @functools.cached_property
    def _usefulness(self) -> Usefulness:
        """The predictions check with its relative error. One chain, or too few draws, fails it."""
        if self._run.chains == 1:
            return Usefulness(False, "One chain cannot show that another would predict alike.")
        if self._run.made < LEAST_DRAWS:
            return Usefulness(False, TOO_FEW)
        return self._judge_predictions()

    def _judge_predictions(self) -> Usefulness:
        """The check of the predictions, once there are enough chains and draws to compare."""
        if self._sample is None:
            return Usefulness(*self._saved.get("predictions", (False, NO_DATA)))
        agreed = self.features.passed and self.findings.has_same_fit
        return usefulness(self.findings, self._sample, agreed)

    @property
    def model(self) -> Check:
        """The check that the model fits the data, and has room for all its features."""
        fits = self._fits
        binding = self.findings.truncation_note()
        return Check(False, f"{binding} {fits.detail}") if binding else fits

    @property
    def _fits(self) -> Check:
        """The check that the residuals show no misfit, other than outliers that do no harm."""
        notes = [finding.text for finding in self.misfits]
        if self._sample is None and not self._saved:
            return Check(False, NO_DATA)
        passed = all(finding.kind == "resisted" for finding in self.misfits)
        good = "The residuals look like the model's own noise."
        return Check(passed, " ".join([good] * passed + notes))

    @property
    def remarks(self) -> list[str]:
        """The details of the predictions and model checks that a summary adds to its doubts."""
        remarks = []
        if (self.findings.doubts or not self.predictions.passed) and self._run.chains > 1:
            remarks.append(self.predictions.detail)
        if not self.model.passed or self.misfits:
            remarks.append(self.model.detail)
        return [*dict.fromkeys(remarks)]

    @property
    def checks(self) -> pd.DataFrame:
        """A table of the four checks: mixing, features, predictions and model."""
        names = ["mixing", "features", "predictions", "model"]
        return pd.DataFrame([getattr(self, name) for name in names], pd.Index(names, name="check"))

    @property
    def sentence(self) -> str:
        """The whole verdict in a few short sentences, with which a summary opens."""
        fits = self._fits
        useful = self._usefulness
        words = []
        if not fits.passed:
            unknown = fits.detail == NO_DATA
            words.append("The model was not checked." if unknown else MISFIT)
        if self._run.chains == 1:
            return " ".join([*words, "One chain cannot show what to trust."])
        if useful.passed and (useful.relative_error or 0) >= 1 + EQUAL:  # it may be by chance
            words.append("Predictions gain nothing from the features.")
        elif useful.passed:
            words.append(
                "Predictions are reliable." if fits.passed else "The chains predict alike."
            )
        elif useful.detail != NO_DATA:
            words.append("Predictions are not reliable.")
        if (facts := self.findings.facts) and facts.held_out is not None:
            words.append(f"The code orders {facts.held_out:.0%} of held-out triplets rightly.")
        elif useful.relative_error is not None and not self._run.is_recording:
            # In a recording the gain is from the neighbouring samples, and not from the events.
            words.append(_by_how_much(useful.relative_error))
        words.append(stable_sentence(self.findings.found.stability, self.findings.noun))
        if self.findings.truncation_note():
            words.append("There may be more, as the truncation binds.")
        if not self.mixing.passed:
            words.append("The chains have not mixed.")
        return " ".join(words)

    @functools.cached_property
    def advice(self) -> Advice | None:
        """The fit to try next, or None if the checks call for none."""
        alike = self.predictions.passed or self.predictions.detail in (NO_DATA, TOO_FEW)
        return advise(self.findings, self.misfits, alike)

    @property
    def misfit_warning(self) -> str | None:
        """The warning that ``fit`` gives if the model does not fit the data, or else None.

        It does not wait for any predictions.
        """
        if self._sample is None or self._fits.passed:
            return None
        details = " ".join(finding.text for finding in self.misfits if finding.kind != "resisted")
        return f"{MISFIT} {details} {advise(self.findings, self.misfits, True) or ''}".strip()

    @property
    def convergence_warning(self) -> str | None:
        """The warning that ``fit`` gives if the chains have not converged, or else None."""
        return warning_of(self.doubts)

    @property
    def saved(self) -> dict[str, Any]:
        """The results of the checks that need the training data, as plain values to be saved."""
        if self._sample is None and not self._saved:
            return {}
        kept_misfits = (
            _unnamed(self._residual_misfits) if self._is_anonymous else self._residual_misfits
        )
        return {"misfits": kept_misfits, "predictions": self._usefulness}


def _unnamed(named_misfits: list[Misfit]) -> list[Misfit]:
    """Return the misfits with a general sentence in place of any that names rows or values."""
    return [*dict.fromkeys(Misfit(kind, _UNNAMED.get(kind, text)) for kind, text in named_misfits)]


def _by_how_much(relative_error: float) -> str:
    """Return a sentence that compares the fit's error on hidden cells with the column means'.

    ``relative_error`` is the ratio of the two root mean squared errors.
    """
    change = f"{abs(relative_error - 1):,.0%} {'below' if relative_error < 1 else 'above'}"
    change = "within 1% of" if abs(relative_error - 1) < EQUAL else change
    return f"Their error on hidden cells is {change} that of the column means."


def check_of(doubts: list[Doubt], good: str) -> Check:
    """A check that fails with these doubts, or passes with the words ``good`` if there are none."""
    return Check(not doubts, " ".join(doubt.finding for doubt in doubts) or good)


def warning_of(doubts: list[Doubt]) -> str | None:
    """The warning that a fit did not converge, or None if there are no doubts."""
    if not doubts:
        return None
    details = " ".join(doubt.finding for doubt in doubts)
    return f"The fit did not converge. {details} Its summary says what can still be trusted."


def stable_sentence(stability: np.ndarray, noun: str) -> str:
    """Return a sentence that says how many of the features are stable: found by every chain."""
    count = len(stability)
    stable = (stability == 1).sum()
    if not count:
        return f"No {noun} was found."
    if count == 1:
        return f"The one {noun} is {'stable' if stable else 'not stable'}."
    if stable == count == 2:
        return f"Both {noun}s are stable."
    lead = "All" if stable == count else f"{stable or 'None'} of {'the ' * (not stable)}".strip()
    return f"{lead} {count} {noun}s {'is' if stable <= 1 else 'are'} stable."
