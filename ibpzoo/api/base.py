"""What every part of ``Fit`` has to work with: the run, its verdict, and its training data."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse

from ibpzoo.analysis import outliers
from ibpzoo.analysis.counts import CountFindings
from ibpzoo.analysis.new_outliers import outliers_in, within_reach
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.api.running import Outcome, concluded
from ibpzoo.data.formats import format_of
from ibpzoo.data.new_data import Rows, check_order
from ibpzoo.data.observations import fingerprint, is_large, observe
from ibpzoo.data.ranges import check_scale
from ibpzoo.io.annotated import from_anndata
from ibpzoo.models.absent import lacks_code
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.model import Model
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError
from ibpzoo.system.interrupts import Interrupted, held


class FitBase:
    """The state of a ``Fit``, and the checking of the rows that users ask it about.

    Args:
        run: a run that has stopped.
        values: its training data, or None if a file did not hold that.
        digest: that data's fingerprint.
        checks: the saved results of any checks that need the data.
    """

    def __init__(self, run: Sampled, values: Any, digest: str, checks: Any = None) -> None:
        # All but the posterior comes from the draws that a file keeps, so loading changes nothing.
        self._whole, self._run = concluded(run, values)
        self._values = values
        self._digest = digest
        usable = None if lacks_code(run.model) else values
        self._verdict = self._run.engine.verdict(self._run, usable, checks)
        self._findings = self._verdict.findings

    @classmethod
    def _of(cls, outcome: Outcome) -> Self:
        """Make a fit from chains that have just stopped, and warn if Ctrl-C stopped them."""
        with held() as pressed:
            fit = cls(outcome.run, outcome.values, outcome.digest)
        if outcome.interrupted or pressed:
            warnings.warn(Interrupted.after(outcome.run.made, fit), stacklevel=3)
        return fit

    @property
    def model(self) -> Model:
        """The model, with its likelihood, priors and truncation resolved from the data."""
        return self._run.model

    @property
    def n_features(self) -> int:
        """K: how many features are in more than half of the draws. It may be 0."""
        return len(self._found.features)

    @property
    def _found(self) -> Relabelled:
        """The features, offset and codes, after features have been matched across the chains."""
        return self._findings.found

    @property
    def _feature_labels(self) -> dict[str, Any]:
        """The coordinates of the dimension ``feature``: its numbers, and a catalogue's ``name``."""
        labels: dict[str, Any] = {"feature": np.arange(self.n_features)}
        if isinstance(self._findings, CountFindings) and self._findings.likelihood.n_known:
            labels["name"] = "feature", self._findings.names
        return labels

    # The training data.

    def _training(self, X: Any, usage: str) -> Any:
        """The checked training data, from X if the user gives it again, or else the fit's own.

        Args:
            X: the training data, or None. It is refused unless it has the fit's fingerprint.
            usage: an example of how to give X, for the error if the fit has no copy either.
        """
        checked = None
        if X is not None:
            X = format_of(self._run.likelihood).as_fitted(
                self._run.axes, self.model, from_anndata(X), self._values
            )
            checked = observe(X, self.model.likelihood, borrow=self._run.engine.borrows_data)[0]
            if fingerprint(checked) != self._digest:
                raise InputError(
                    f"X, of shape {checked.shape}, is not the data that this fit was made from, of "
                    f"shape {self._run.axes.shape}. Give that data, or start a new fit."
                )
        values = self._unchanged() if checked is None else checked
        if values is None:
            cause = "saved with it" if self._values is None else "copied, and has changed since"
            why = "not" if self._run.axes.anonymous else "too large to be"
            raise InputError(f"This fit's data was {why} {cause}. Give it again: {usage}.")
        return values

    def _with_inputs(self, user_inputs: Mapping[str, Any]) -> Sampled:
        """The run with all its draws, and with its training rows' inputs, such as covariates.

        ``user_inputs`` maps each input's name to what the user passed, or None. They are needed
        only if the fit was saved without them, and must be the ones that it was made with.
        """
        if self._whole.setup.inputs and all(value is None for value in user_inputs.values()):
            return self._whole
        inputs = self.model.inputs_from(user_inputs, self._run.axes.shape[0])
        run = self._whole.replace(inputs=inputs)
        if run.setup.digest_of_inputs() != self._whole.setup.digest_of_inputs():
            names = " and ".join(inputs)
            raise InputError(f"These are not the {names} that this fit was made with. Give those.")
        return run

    def _unchanged(self) -> Any:
        """The training data, or None if it was not saved or has changed since the fit.

        Large data is not copied, so the user may have written to it.
        """
        is_stale = is_large(self._values) and fingerprint(self._values) != self._digest
        return None if is_stale else self._values

    def _shown(self) -> np.ndarray | None:
        """The training data for a report or an export, or None if sparse, absent or changed."""
        return None if scipy.sparse.issparse(self._values) else self._unchanged()

    def _dense(self, X: Any, usage: str) -> np.ndarray:
        """The checked training data as a dense array, even if it was given as a sparse matrix.

        Args:
            X: the training data given again, or None for the fit's own copy.
            usage: an example of how to give X, for the error if there is neither.
        """
        values = self._training(X, usage)
        return (
            observe(values, self.model.likelihood)[0] if scipy.sparse.issparse(values) else values
        )

    def _training_rows(self, user_inputs: Mapping[str, Any]) -> Rows:
        """The training data as dense rows, outliers included, with their names and inputs.

        ``user_inputs`` holds by name any inputs, such as covariates, that the user gave again.
        """
        return Rows(
            self._dense(None, "as X"), self._run.axes, self._with_inputs(user_inputs).setup.inputs
        )

    # The rows that users ask about.

    def _matched(self, X: Any, user_inputs: Mapping[str, Any]) -> Rows:
        """Check the new rows X, and lay them and their inputs out as the training data was.

        ``user_inputs`` maps the name of each input, such as ``covariates``, to what the user passed
        for these rows, or None.
        """
        run = self._run
        rows = format_of(run.likelihood).matched(run.axes, run.model, from_anndata(X))
        if run.limits is not None:
            check_scale(run.limits, rows.values)
        check_order(X, **user_inputs)
        return rows._replace(inputs=self.model.inputs_from(user_inputs, len(rows.values)))

    def _screened(self, rows: Rows) -> Rows:
        """A copy of new rows with NaN in place of their outliers, which a warning names.

        Any absurdly large value that remains is clipped, so that float32 can hold its likelihood.
        """
        is_outlier = outliers_in(self._run, rows.unnamed)
        if is_outlier.any():
            flat = is_outlier.reshape(rows.flat.shape)
            row, pixel = np.nonzero(flat)
            cells = Discounted.of(row, pixel, rows.flat[flat])
            warnings.warn(
                "Discounted as outliers, so that they sway nothing else in their rows: "
                f"{outliers.in_words(rows.axes, cells)}.",
                stacklevel=3,
            )
        return rows._replace(
            values=within_reach(self._run, np.where(is_outlier, np.nan, rows.values))
        )

    def _rows(self, X: Any, user_inputs: Mapping[str, Any]) -> Rows:
        """The checked rows of X, or the training rows if X is None, with NaN for any outliers.

        ``user_inputs`` holds by name the rows' inputs, such as covariates, as the user gave them.
        """
        if X is not None:
            return self._screened(self._matched(X, user_inputs))
        rows = self._training_rows(user_inputs)
        return rows._replace(values=self.model.screened(rows.values))
