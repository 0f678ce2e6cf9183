"""The four checks of a fit, and the sentence that sums them up."""

from __future__ import annotations

import copy
import functools
from typing import Any, NamedTuple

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
MISFIT = "The model does not fit the data."
TOO_FEW = "There are too few draws to compare the chains' predictions."

EQUAL = 0.01
"""Errors within this share of the column means' are called the same."""

_UNNAMED = {
    "wild": "Some values lie far beyond the rest of the data.",
    "outliers": "Some values are far from what the fit would make.",
    "resisted": "Some outliers were discounted.",
}
"""What is said in place of each kind of finding that names rows or their values."""


class Check(NamedTuple):
    """The answer to one question."""

    passed: bool
    detail: str


class Verdict:
    """What to trust of a run. Each part is worked out when it is first asked for."""

    def __init__(
        self, findings: Findings, values: Any, saved: dict[str, Any] | None = None
    ) -> None:
        """``saved`` is an earlier verdict's, for a fit that no longer has its ``values``."""
        self.findings = findings
        self._run = findings.run
        self._saved = saved or {}
        self._is_anonymous = self._run.axes.anonymous
        # Taken now, as large data is not copied and its owner may change it.
        self._sample: Sample | None = None if values is None else sample_of(self._run, values)

    @functools.cached_property
    def misfits(self) -> list[Misfit]:
        """How the data differs from what the fit would make, after the outliers that it resists."""
        resisted = [Misfit("resisted", note) for note in (self.discounts, self._lone_rows) if note]
        found = resisted + self._residual_misfits
        return _unnamed(found) if self._is_anonymous else found

    def without_rows(self) -> Verdict:
        """A copy of this verdict whose findings name no row and no cell's value."""
        other = copy.copy(self)
        other.misfits = _unnamed(self.misfits)
        other._is_anonymous = True
        return other

    @property
    def discounts(self) -> str | None:
        """What to say of the training cells that were taken as missing, if there are any."""
        cells = self._run.model.discounted
        return discount_note(self._run.axes, cells) if cells else None

    @property
    def _lone_rows(self) -> str | None:
        rows = [row_name(self._run.axes, row) for row in self.findings.found.lone_rows]
        if not rows:
            return None
        return (
            f"Outliers, each with a pattern that no other row has: {listed(rows, 2 * NAMED)}. Such "
            "a pattern is not counted as a feature."
        )

    @functools.cached_property
    def _residual_misfits(self) -> list[Misfit]:
        if self._sample is None:
            return [Misfit(*finding) for finding in self._saved.get("misfits", ())]
        return misfits(self._run, self._sample)

    @property
    def doubts(self) -> list[Doubt]:
        """Those of convergence. Wild values leave nothing of use, so then they have no remedies."""
        spoiled = any(finding.kind == "wild" for finding in self.misfits)
        return [
            finding._replace(remedy="") if spoiled else finding for finding in self.findings.doubts
        ]

    @property
    def mixing(self) -> Check:
        """Have the chains mixed?"""
        good = f"R-hat is at most {MOST_RHAT}, and the effective sample size at least {LEAST_ESS}."
        return check_of(self.findings.mixing_doubts, good)

    @property
    def features(self) -> Check:
        """Did they find the same features?"""
        good = f"All {self._run.chains} chains {self.findings.agreement}."
        return check_of(self.findings.mode_doubts, good)

    @property
    def predictions(self) -> Check:
        """Do they predict alike, and no worse than the column means?"""
        return Check(*self._usefulness[:2])

    @functools.cached_property
    def _usefulness(self) -> Usefulness:
        if self._run.chains == 1:
            return Usefulness(False, "One chain cannot show that another would predict alike.")
        if self._run.made < LEAST_DRAWS:
            return Usefulness(False, TOO_FEW)
        return self._judge_predictions()

    def _judge_predictions(self) -> Usefulness:
        """The check of the predictions, once there are enough chains and draws to compare."""
        if self._sample is None:
            return Usefulness(*self._saved.get("predictions", (False, NO_DATA)))
        agreed = self.features.passed and self.findings.table["r_hat"]["log_joint"] <= MOST_RHAT
        return usefulness(self.findings, self._sample, agreed)

    @property
    def model(self) -> Check:
        """Does the model fit the data, and have room for all its features?"""
        fits = self._fits
        binding = self.findings.truncation_note()
        return Check(False, f"{binding} {fits.detail}") if binding else fits

    @property
    def _fits(self) -> Check:
        notes = [finding.text for finding in self.misfits]
        if self._sample is None and not self._saved:
            return Check(False, NO_DATA)
        passed = all(finding.kind == "resisted" for finding in self.misfits)
        good = "The residuals look like the model's own noise."
        return Check(passed, " ".join([good] * passed + notes))

    @property
    def remarks(self) -> list[str]:
        """What the checks add, in a summary, to the doubts about convergence."""
        remarks = []
        if (self.findings.doubts or not self.predictions.passed) and self._run.chains > 1:
            remarks.append(self.predictions.detail)
        if not self.model.passed or self.misfits:
            remarks.append(self.model.detail)
        return [*dict.fromkeys(remarks)]

    @property
    def checks(self) -> pd.DataFrame:
        """All four."""
        names = ["mixing", "features", "predictions", "model"]
        return pd.DataFrame([getattr(self, name) for name in names], pd.Index(names, name="check"))

    @property
    def sentence(self) -> str:
        """The whole answer."""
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
        elif useful.relative_error is not None:
            words.append(_by_how_much(useful.relative_error))
        words.append(_stable(self.findings))
        if self.findings.truncation_note():
            words.append("There may be more, as the truncation binds.")
        if not self.mixing.passed:
            words.append("The chains have not mixed.")
        return " ".join(words)

    @functools.cached_property
    def advice(self) -> Advice | None:
        """What to fit next."""
        alike = self.predictions.passed or self.predictions.detail in (NO_DATA, TOO_FEW)
        return advise(self.findings, self.misfits, alike)

    @property
    def misfit_warning(self) -> str | None:
        """What ``fit`` says if the model does not fit. It does not wait for any predictions."""
        if self._sample is None or self._fits.passed:
            return None
        found = " ".join(finding.text for finding in self.misfits if finding.kind != "resisted")
        return f"{MISFIT} {found} {advise(self.findings, self.misfits, True) or ''}".strip()

    @property
    def convergence_warning(self) -> str | None:
        """What ``fit`` says if the chains have not converged."""
        if not self.doubts:
            return None
        found = " ".join(doubt.finding for doubt in self.doubts)
        return f"The fit did not converge. {found} Its summary says what can still be trusted."

    @property
    def saved(self) -> dict[str, Any]:
        """What needs the data, as plain values."""
        if self._sample is None and not self._saved:
            return {}
        found = _unnamed(self._residual_misfits) if self._is_anonymous else self._residual_misfits
        return {"misfits": found, "predictions": self._usefulness}


def _unnamed(found: list[Misfit]) -> list[Misfit]:
    return [*dict.fromkeys(Misfit(kind, _UNNAMED.get(kind, text)) for kind, text in found)]


def _by_how_much(relative_error: float) -> str:
    change = f"{abs(relative_error - 1):,.0%} {'below' if relative_error < 1 else 'above'}"
    change = "within 1% of" if abs(relative_error - 1) < EQUAL else change
    return f"Their error on hidden cells is {change} that of the column means."


def check_of(doubts: list[Doubt], good: str) -> Check:
    """A check that fails with these doubts, or passes with the words ``good`` if there are none."""
    return Check(not doubts, " ".join(doubt.finding for doubt in doubts) or good)


def _stable(findings: Findings) -> str:
    count = len(findings.found.stability)
    stable = (findings.found.stability == 1).sum()
    if not count:
        return f"No {findings.noun} was found."
    if count == 1:
        return f"The one {findings.noun} is {'stable' if stable else 'not stable'}."
    lead = "All" if stable == count else f"{stable or 'None'} of {'the ' * (not stable)}".strip()
    return f"{lead} {count} {findings.noun}s {'is' if stable <= 1 else 'are'} stable."
