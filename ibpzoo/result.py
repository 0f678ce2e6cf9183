"""``Fit``: what ``fit`` and ``load`` return."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from .consensus import Consensus, aligned_draws, consensus
from .diagnostics import Verdict, judge
from .models.model import Model, whole_number
from .observations import fingerprint, observe
from .posterior import for_arviz, posterior_of
from .progress import follow, progress_bar
from .run import Run
from .sampling import sample
from .storage import read, write
from .summary import Summary, summarise
from .warmup import progress_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit:
    """The features found in some data, and the chains that found them.

    Get one from ``ibpzoo.fit`` or ``ibpzoo.load``.
    """

    def __init__(self, run: Run, values: np.ndarray | None, digest: str) -> None:
        assert run.draws is not None
        self._run = run.but(draws=run.draws.joined())
        self._values = values
        self._digest = digest

    @property
    def model(self) -> Model:
        """The model, with its likelihood, priors and truncation resolved from the data."""
        return self._run.model

    @property
    def n_features(self) -> int:
        """K: how many features are in more than half of the draws. It may be 0."""
        return len(self._found.features)

    @property
    def features(self) -> xr.DataArray:
        """(K, *feature shape): aligned posterior means, most used first, in the data's units."""
        axes = self._run.axes
        shape = self.model.layout(axes.shape[1:]).feature
        dims = ("feature", *axes.feature_dims(self.model.transformed))
        return self._label(self._found.features.reshape(-1, *shape), dims, "features")

    @property
    def offset(self) -> xr.DataArray:
        """What the features add to, with an item's shape. It is 0 if the model has no offset."""
        axes = self._run.axes
        return self._label(self._found.offset.reshape(axes.shape[1:]), axes.dims[1:], "offset")

    @property
    def codes(self) -> xr.DataArray:
        """(N, K): the probability that each row has each feature."""
        return self._label(self._found.codes, (self._run.axes.dims[0], "feature"), "codes")

    @functools.cached_property
    def posterior(self) -> xr.Dataset:
        """Over (chain, draw): the model's sites, and what can be compared across draws.

        Those are ``n_active``, ``log_joint`` and ``aligned_features``. The sites ``features``,
        ``Z`` and ``R`` are in each draw's own order, so do not average them.
        """
        return posterior_of(self._run, aligned_draws(self._run, self._found))

    @property
    def converged(self) -> bool:
        """Whether the chains found the same features and mix well. ``summary`` says why not."""
        return not self._verdict.doubts

    def summary(self) -> Summary:
        """What was found, and whether to trust it."""
        return summarise(self._run, self._found, self._verdict)

    def plot_features(self) -> Figure:
        """Draw the features. The figure is returned, not shown."""
        from .plots import plot_features

        return plot_features(self._run, self._found)

    def to_arviz(self) -> Any:
        """The draws and the data: an ``InferenceData`` for ArviZ 0.x, a ``DataTree`` for 1.x."""
        axes = self._run.axes
        observed = None if self._values is None else axes.label(self._values.copy(), axes.dims, "X")
        return for_arviz(self.posterior, observed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, from which ``ibpzoo.load`` gives this fit back."""
        results = xr.merge([self.features, self.offset, self.codes], join="exact", compat="equals")
        write(path, self._run, self._values, self._digest, results)

    def sample_more(self, draws: int, *, X: Any = None, progress: bool | None = None) -> Fit:
        """A new fit that has this one's draws, and ``draws`` more from each chain.

        ``X`` is the training data. It is needed only after loading a fit of data too large to
        be saved with it.
        """
        draws, values = whole_number("draws", draws, 1), self._values
        if X is not None:
            given = observe(X, self.model.likelihood)[0]
            if fingerprint(given) != self._digest:
                raise ValueError(
                    f"X, of shape {given.shape}, is not the data that this fit was made from, of "
                    f"shape {self._run.axes.shape}. Give that data, or start a new fit."
                )
            values = given if values is None else values
        if values is None:
            raise ValueError(
                "This fit's data was too large to be saved with it. Give it again: "
                "sample_more(draws, X=X)."
            )
        problem = self.model.problem(values, self._run.units)
        with progress_bar(draws, progress) as bar:
            run = follow(bar, sample(self._run, problem, draws), progress_of(self._run))
        return Fit(run, values, self._digest)

    def __repr__(self) -> str:
        name, shape = type(self.model).__name__, self._run.axes.shape
        return f"<Fit of {name} to data of shape {shape}: n_features={self.n_features}>"

    @functools.cached_property
    def _found(self) -> Consensus:
        return consensus(self._run)

    @functools.cached_property
    def _verdict(self) -> Verdict:
        return judge(self._run, self._found)

    def _label(self, values: np.ndarray, dims: tuple[str, ...], name: str) -> xr.DataArray:
        array = self._run.axes.label(values.astype(np.float64), dims, name)
        if "feature" not in dims:
            return array
        return array.assign_coords(feature=np.arange(self.n_features))


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that ``Fit.save`` wrote. No code from the file is run."""
    return Fit(*read(path))
