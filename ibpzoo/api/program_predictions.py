"""What a user's fitted function says of rows: ``predict``, ``impute``, ``encode`` and ``score``."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from ibpzoo.inference.general.density import Site
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.common.trained import call_as_trained
from ibpzoo.programs.built_in import settled_by_data
from ibpzoo.programs.call import Call
from ibpzoo.programs.findings import Findings
from ibpzoo.programs.fitted import Fitted
from ibpzoo.programs.labels import Labels
from ibpzoo.programs.outline import Outline
from ibpzoo.programs.program import Program
from ibpzoo.programs.rows import MOST_PICKS, Rows
from ibpzoo.system import memory
from ibpzoo.system.errors import InputError

DRAWS = 200
"""How many samples a mean over the posterior is taken from."""


class ProgramPredictions:
    """The state of a ``ProgramFit``, and its predictions.

    Each takes rows X, with the ``model_kwargs`` that differ for them. The fit's other arguments
    carry over, but one that has an entry for each row is None unless it is given.

    Args:
        fitted: the chains, and what they were fitted to.
        function: the NumPyro function, or None if a file was opened without it.
        program: that function on the training data, if it has been read already.
    """

    def __init__(
        self, fitted: Fitted, function: Callable[..., Any] | None, program: Program | None = None
    ) -> None:
        self._fitted = fitted
        self._outline = fitted.outline
        self._function = function
        self._program = program
        self._findings = Findings(fitted.outline, fitted.chains)

    @property
    def model(self) -> Callable[..., Any]:
        """The NumPyro function that was fitted."""
        if self._function is None:
            raise InputError(
                f"A file holds no code, so this needs the function {self._outline.name}. Open the "
                f"fit in Python, with load(path, model={self._outline.name})."
            )
        return self._function

    def predict(self, X: Any, *, model_kwargs: Any = None, draws: int = DRAWS) -> xr.Dataset:
        """Draws for some rows of every site that has a row axis, along a first dimension ``draw``.

        A site that is passed None is predicted, and so is any cell that is NaN or masked. Z and the
        other sites of the features are aligned with ``codes``.

        Args:
            X: the rows, as the function takes them.
            model_kwargs: the function's other arguments for these rows.
            draws: how many to make.
        """
        draws = whole_number("draws", draws, 1)
        rows, labels = self._rows(X, model_kwargs)
        size = 16 * draws * sum(math.prod(site.shape) for site in rows.sites.values())
        memory.require(
            size, f"{draws:,} draws of these rows' sites", "Ask for fewer, or fewer rows."
        )
        samples: dict[str, list[Any]] = {}
        for pick, found in rows.outputs(rows.explanations(draws)):
            for name, value in found.values.items():
                is_signed = name in self._outline.signed
                value = self._findings.alignment.applied(rows.sites[name], is_signed, value, pick)
                samples.setdefault(name, []).append(value)
            for name, replicate in found.replicates.items():
                filled = np.where(found.hidden[name], replicate, found.observed[name])
                samples.setdefault(name, []).append(filled)
        arrays = {
            name: labels.array(
                name, rows.sites[name], np.stack(values), ("draw",), self._outline.other_sizes
            )
            for name, values in samples.items()
        }
        return xr.Dataset(arrays)

    def impute(self, X: Any = None, draws: int | None = None, *, model_kwargs: Any = None) -> Any:
        """A copy of X with each NaN filled by its posterior mean, which for 0/1 data is a chance.

        Args:
            X: the rows to complete. By default, the training data.
            draws: how many completed copies to draw instead, along a new first axis.
            model_kwargs: the function's other arguments for these rows.
        """
        count = DRAWS if draws is None else whole_number("draws", draws, 1)
        rows, labels = self._rows(X, model_kwargs)
        name, data = rows.program.structure.data_site, rows.program.call.args[0]
        if name is None or name not in rows.sites:
            raise InputError(
                "No site of the rows observes X as it is. Use predict, which fills every site."
            )
        missing = np.isnan(data)
        memory.require(16 * (draws or 1) * data.size, "The completed copies", "Ask for fewer.")
        filled = np.repeat(np.where(missing, 0.0, data)[None], draws or 1, 0)
        for i, (_, found) in enumerate(rows.outputs(rows.explanations(count))):
            if name not in found.means:
                raise InputError(f"The distribution of {name!r} has no sample method. Give it one.")
            if draws:
                filled[i][missing] = found.replicates[name][missing]
            else:
                filled[0][missing] += found.means[name][missing] / count
        if draws:
            return filled
        return filled[0] if labels.column is None else pd.DataFrame(filled[0], *labels)

    def encode(self, X: Any, *, model_kwargs: Any = None) -> xr.DataArray:
        """(n, K): the probability that each row of X has each feature, given ``model_kwargs``."""
        rows, labels = self._rows(X, model_kwargs)
        alignment = self._findings.alignment
        sums, counts = np.zeros((rows.program.rows, self._findings.count)), 0
        for pick, _, z, *_ in rows.explanations(DRAWS):
            sums += z[alignment.columns[pick]].T * alignment.found[pick.chain]
            counts += alignment.found[pick.chain]
        return labels.array("codes", Site(sums.shape, 0, (1,)), sums / counts)

    def score(self, X: Any, *, model_kwargs: Any = None) -> xr.DataArray:
        """(n,): the log of each row's mean predictive probability over draws, in nats.

        It is of all that is observed of the row, in X and ``model_kwargs``, with its z summed out.
        The coordinate ``error`` is the Monte Carlo error.
        """
        rows, labels = self._rows(X, model_kwargs, as_new=True)
        logs = rows.log_probabilities(rows.explanations(len(rows.chains.picks(MOST_PICKS))))
        scores = logsumexp(logs, 0) - np.log(len(logs))
        errors = np.exp(logs - scores).std(0) / len(logs) ** 0.5
        return labels.array("score", Site(scores.shape, 0), scores).assign_coords(
            error=("row", errors)
        )

    def _call(self, X: Any, model_kwargs: Any, is_training: bool = False) -> Call:
        """The call of the function on X, or with None on the training data.

        The fit's arguments for each row carry over only if X is None or ``is_training``.
        """
        if X is None and self._fitted.X is None:
            raise InputError(
                "This fit's data was not saved with it. Give X and model_kwargs again."
            )
        if isinstance(model_kwargs, Mapping):
            columns = self._outline.columns
            model_kwargs = {
                name: _in_order(name, value, columns[name])
                if name in columns and isinstance(value, pd.DataFrame)
                else value
                for name, value in model_kwargs.items()
            }
        call = Call.of(self.model, self._fitted.X if X is None else X, model_kwargs)
        absent = {} if X is None or is_training else dict.fromkeys(self._outline.by_row)
        kwargs = self._fitted.kwargs | absent | dict(call.kwargs)
        if lacking := [name for name in self._outline.keywords if name not in kwargs]:
            raise InputError(
                f"The argument {lacking[0]!r} was not saved with this fit. Give it again, as in "
                f"model_kwargs={{{lacking[0]!r}: ...}}."
            )
        return call._replace(kwargs=kwargs)

    def _training(self, X: Any = None, model_kwargs: Any = None) -> Program:
        """The program on the training data, which the user may have had to give again."""
        if self._program is not None and X is None and model_kwargs is None:
            return self._program
        call = self._call(X, model_kwargs, is_training=True)
        if call.digest() != self._fitted.digest:
            raise InputError(
                "This needs the X and the model_kwargs that the fit was made from. Give those, or "
                "start a new fit."
            )
        if self._program is None:
            program = Program(call)
            if not self._outline.is_like(Outline.of(program)):
                raise InputError(
                    f"{call.name} is not the model that was fitted, {self._outline.name}: its "
                    "sites or its density differ. Give that function, as it was then."
                )
            self._program = program
        return self._program

    def _rows(self, X: Any, model_kwargs: Any, as_new: bool = False) -> tuple[Rows, Labels]:
        """Some rows under the fit, and their labels. The training rows keep their own draws."""
        fitted = self._fitted
        labels = fitted.labels if X is None else Labels.of(X)
        if labels.column is not None and fitted.labels.column is not None:
            X = X if X is None else _in_order("X", X, list(map(str, fitted.labels.column)))
            labels = labels._replace(column=fitted.labels.column)
        call = self._call(X, model_kwargs)
        trained = fitted.kwargs if self._program is None else self._program.call.kwargs
        if call.digest() == fitted.digest and call.has_objects_of(trained) and not as_new:
            return Rows(fitted.outline, fitted.chains, self._training(X, model_kwargs)), labels
        if fitted.outline.needs_training_rows:
            settled = settled_by_data(self._training().structure)
            call = call._replace(
                function=functools.partial(call_as_trained, settled, call.function)
            )
        elif self._can_run_training:
            self._training()  # which checks that the function is the one that was fitted
        absent = [name for name in fitted.outline.by_row if name not in (model_kwargs or ())]
        try:
            return Rows.new(fitted.outline, fitted.chains, call), labels
        except (TypeError, AttributeError) as error:
            if not absent:
                raise
            raise InputError(
                f"{call.name} does not run with {absent[0]}=None. Give it for these rows, as in "
                f"model_kwargs={{{absent[0]!r}: ...}}."
            ) from error

    @property
    def _can_run_training(self) -> bool:
        """Whether the fit has its function, and all the arguments that it was called with."""
        fitted = self._fitted
        has_arguments = fitted.X is not None and set(fitted.kwargs) == set(fitted.outline.keywords)
        return self._program is not None or (self._function is not None and has_arguments)


def _in_order(name: str, table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """The argument ``name`` with the columns that it had in training, in their order."""
    given = list(map(str, table.columns))
    if given == columns:
        return table
    if lacking := [column for column in columns if column not in given]:
        raise InputError(f"{name} lacks the column {lacking[0]!r}. Give all that the fit had.")
    return table.iloc[:, [given.index(column) for column in columns]]
