"""The checks of a supervised fit, which is judged by its code and not by its residuals."""

from __future__ import annotations

import functools

from ibpzoo.analysis.advice import Advice, more_draws
from ibpzoo.analysis.hidden_cells import Usefulness, usefulness
from ibpzoo.analysis.misfits import Misfit
from ibpzoo.analysis.verdict import Check, Verdict, check_of


class CodeVerdict(Verdict):
    """The checks of a supervised run, which is judged by its hash code and not by its residuals."""

    @functools.cached_property
    def _residual_misfits(self) -> list[Misfit]:
        return []

    def _judge_predictions(self) -> Usefulness:
        """Judge the predictions: the code must raise no doubt, and then pass on hidden cells.

        A saved result is used if there is one. With no data, only the doubts count.
        """
        if "predictions" in self._saved:
            return Usefulness(*self._saved["predictions"])
        doubts = [*self.findings.mode_doubts, *self.findings.model_doubts]
        if doubts or self._sample is None:
            good = "The chains kept to one code, and it orders rows better than chance."
            return Usefulness(*check_of(doubts, good))
        return usefulness(self.findings, self._sample, agreed=True)

    @property
    def _fits(self) -> Check:
        """The check that the data tells which rows are neighbours better than chance does."""
        good = "X says who is near whom better than chance."
        passed, detail = check_of(self.findings.model_doubts, good)
        return Check(passed, " ".join([detail, *(misfit.text for misfit in self.misfits)]))

    @property
    def remarks(self) -> list[str]:
        return []

    @functools.cached_property
    def advice(self) -> Advice | None:
        return more_draws(self.findings)

    @property
    def misfit_warning(self) -> None:
        return None
