"""The four checks of a fit, and the sentence that sums them up."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import pandas as pd

from ibpzoo.analysis.advice import FEW_FEATURES, Advice, advise
from ibpzoo.analysis.findings import (
    LEAST_DRAWS,
    LEAST_ESS,
    MOST_RHAT,
    Doubt,
    Findings,
    predictions_for,
)
from ibpzoo.analysis.hidden_cells import predict_alike
from ibpzoo.analysis.misfits import Misfit, misfits
from ibpzoo.analysis.residuals import Sample, sample_of, strong_directions

NO_DATA = "This cannot be checked, as the data was too large to be saved with the fit."
TOO_FEW = "There are too few draws to compare the chains' predictions."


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
        self.findings, self._run, self._saved = findings, findings.run, saved or {}
        looks = values is not None and not self._run.model.couples_rows
        # Taken now, as large data is not copied and its owner may change it.
        self._sample: Sample | None = sample_of(self._run, values) if looks else None

    @functools.cached_property
    def misfits(self) -> list[Misfit]:
        """How the data differs from what the fit would make."""
        if self._sample is None:
            return [Misfit(*own) for own in self._saved.get("misfits", ())]
        return misfits(self._run, self._sample)

    @property
    def doubts(self) -> list[Doubt]:
        """Those of convergence. Wild values leave nothing of use, so then they have no remedies."""
        spoiled = any(own.kind == "wild" for own in self.misfits)
        return [own._replace(remedy="") if spoiled else own for own in self.findings.doubts]

    @property
    def mixing(self) -> Check:
        """Have the chains mixed?"""
        good = f"R-hat is at most {MOST_RHAT}, and the effective sample size at least {LEAST_ESS}."
        return _check(self.findings.mixing_doubts, good)

    @property
    def features(self) -> Check:
        """Did they find the same features?"""
        good = f"All {self._run.chains} chains {self.findings.agreement}."
        return _check(self.findings.mode_doubts, good)

    @functools.cached_property
    def predictions(self) -> Check:
        """Do they predict alike?"""
        if self._run.chains == 1:
            return Check(False, "One chain cannot show that another would predict alike.")
        if self._run.made < LEAST_DRAWS:
            return Check(False, TOO_FEW)
        if self.features.passed and self.findings.table["r_hat"]["log_joint"] <= MOST_RHAT:
            return Check(
                True,
                "The chains agree on the features and their fit, so they predict alike.",
            )
        if self._run.model.couples_rows:  # its predictions are its code
            return self.features
        if self._sample is None:
            return Check(*self._saved.get("predictions", (False, NO_DATA)))
        return Check(*predict_alike(self._run, self._sample, predictions_for(self._run)))

    @property
    def model(self) -> Check:
        """Does the model fit the data?"""
        if self._run.model.couples_rows:
            return _check(self.findings.model_doubts, "X says who is near whom better than chance.")
        if self._sample is None and not self._saved:
            return Check(False, NO_DATA)
        good = "The residuals look like the model's own noise."
        passed = all(own.kind == "resisted" for own in self.misfits)
        return Check(passed, " ".join([good] * passed + [own.text for own in self.misfits]))

    @property
    def checks(self) -> pd.DataFrame:
        """All four."""
        names = ["mixing", "features", "predictions", "model"]
        return pd.DataFrame([getattr(self, name) for name in names], pd.Index(names, name="check"))

    @property
    def sentence(self) -> str:
        """The whole answer."""
        fits, alike = self.model, self.predictions
        words = ["The model does not fit the data."] * (not fits.passed and fits.detail != NO_DATA)
        if self._run.chains == 1:
            return " ".join([*words, "One chain cannot show what to trust."])
        if fits.detail == NO_DATA:
            words.append("The model was not checked.")
        if alike.passed:
            words.append(
                "Predictions are reliable." if fits.passed else "The chains predict alike."
            )
        elif alike.detail != NO_DATA:
            words.append("Predictions are not reliable.")
        words.append(_stable(self.findings))
        return " ".join(words + ["The chains have not mixed."] * (not self.mixing.passed))

    @functools.cached_property
    def advice(self) -> Advice | None:
        """What to fit next."""
        alike = self.predictions.passed or self.predictions.detail in (NO_DATA, TOO_FEW)
        return advise(self.findings, self.misfits, alike, self._directions)

    @property
    def warning(self) -> str | None:
        """What ``fit`` says if the model does not fit. It does not wait for any predictions."""
        if self._sample is None or self.model.passed:
            return None
        advice = advise(self.findings, self.misfits, True, self._directions)
        return f"The model does not fit the data. {self.model.detail} {advice or ''}".strip()

    @property
    def saved(self) -> dict[str, Any]:
        """What needs the data, as plain values."""
        if self._sample is None:
            return self._saved
        return {
            "misfits": self.misfits,
            "predictions": self.predictions,
            "directions": self._directions(),
        }

    def _directions(self) -> int:
        if self._sample is None or self._run.model.lists:
            return int(self._saved.get("directions", FEW_FEATURES))
        return strong_directions(self._sample)


def _check(doubts: list[Doubt], good: str) -> Check:
    return Check(not doubts, " ".join(doubt.finding for doubt in doubts) or good)


def _stable(findings: Findings) -> str:
    count, stable = len(findings.found.stability), (findings.found.stability == 1).sum()
    if not count:
        return f"No {findings.noun} was found."
    if count == 1:
        return f"The one {findings.noun} is {'stable' if stable else 'not stable'}."
    lead = "All" if stable == count else f"{stable or 'None'} of {'the ' * (not stable)}".strip()
    return f"{lead} {count} {findings.noun}s {'is' if stable <= 1 else 'are'} stable."
