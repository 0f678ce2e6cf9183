"""The four checks of a fit of a user's program, and the sentence that sums them up."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from ibpzoo.analysis.verdict import MISFIT, WELL_MIXED, Check, check_of, stable_sentence
from ibpzoo.programs.findings import Findings

UNCHECKED = Check(False, "This cannot be checked without the model's function and its data.")
"""The result of a check that has to run the program, when the fit cannot."""


class Verdict(NamedTuple):
    """What to trust of a fit.

    Attributes:
        replicated: the checks "predictions" and "model", or None if they could not be made.
    """

    findings: Findings
    replicated: dict[str, Check] | None

    @property
    def checks(self) -> pd.DataFrame:
        """A table of the four checks: mixing, features, predictions and model."""
        findings = self.findings
        predictions, model = (
            (self.replicated or {}).get(name, UNCHECKED) for name in ("predictions", "model")
        )
        if binding := findings.truncation_note:
            model = Check(False, f"{binding} {model.detail}")
        agreed = f"All {findings.chains.count} chains found the same features."
        checks = {
            "mixing": check_of(findings.mixing_doubts, WELL_MIXED),
            "features": check_of(findings.mode_doubts, agreed),
            "predictions": predictions,
            "model": model,
        }
        return pd.DataFrame(list(checks.values()), pd.Index(list(checks), name="check"))

    @property
    def sentence(self) -> str:
        """The whole verdict in a few short sentences."""
        findings = self.findings
        words = []
        if self.replicated and self.replicated["model"].detail.startswith("The residuals of"):
            words.append(MISFIT)
        if findings.chains.count == 1:
            return " ".join([*words, "One chain cannot show what to trust."])
        words.append(stable_sentence(findings.stability, "feature"))
        words += ["There may be more, as the truncation binds."] * bool(findings.truncation_note)
        words += ["The chains have not mixed."] * bool(findings.mixing_doubts)
        return " ".join(words)

    @property
    def headline(self) -> str:
        """One sentence with the model, the data's size, and how many features were found."""
        outline, count = self.findings.outline, self.findings.count
        rows = f"{outline.rows:,} row{'s' * (outline.rows != 1)}"
        return f"{outline.name}, on {rows}: {count} feature{'s' * (count != 1)}."
