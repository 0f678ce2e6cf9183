"""``Fit``: what ``fit`` and ``load`` return."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
import xarray as xr

from . import exporting, hashing, locating, memory, prediction
from .bits import with_code
from .consensus import Consensus, aligned_draws
from .diagnostics import Verdict, findings, judge
from .interrupts import Interrupted, held
from .meter import meter_for
from .models.model import Model, whole_number
from .models.supervised_probit import SupervisedProbitIBP
from .new_data import Rows, as_trained, check_order, like, matched
from .observations import fingerprint, is_large, observe
from .posterior import posterior_of
from .progress import follow
from .run import Run
from .sampling import sample
from .storage import Stored, read, write, write_encoder
from .summary import Summary, summarise
from .warmup import progress_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit:
    """The features found in some data, and the chains that found them.

    Get one from ``ibpzoo.fit`` or ``ibpzoo.load``.
    """

    def __init__(self, run: Run, values: Any, digest: str) -> None:
        assert run.draws is not None
        self._run = run.widened(0).but(draws=run.draws.joined())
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
        """What the features add to, with an item's shape. It is fixed if the model learns none."""
        axes = self._run.axes
        return self._label(self._found.offset.reshape(axes.shape[1:]), axes.dims[1:], "offset")

    @property
    def codes(self) -> xr.DataArray:
        """(N, K): the probability that each row has each feature."""
        return self._label(self._found.codes, (self._run.axes.dims[0], "feature"), "codes")

    @property
    def types(self) -> xr.DataArray:
        """(K,): the name of each feature's likeliest type, with a coordinate ``probability``."""
        if not self.model.type_names:
            raise AttributeError("Only a fit of a TypedTransformedIBP has types.")
        chances = self._found.types
        names = np.array(self.model.type_names)[chances.argmax(1)]
        coords = {"feature": np.arange(len(names)), "probability": ("feature", chances.max(1))}
        return xr.DataArray(names, coords, ("feature",), "types")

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

    def score(self, X: Any) -> xr.DataArray:
        """(n,): the log of each row's mean predictive probability over draws, in nats.

        It is a density in the data's units, with gaps summed out, and it allows no new features.
        """
        rows = matched(self._run, X)
        return rows.axes.label(prediction.score(self._run, rows.flat), rows.axes.dims[:1], "score")

    def encode(self, X: Any) -> xr.DataArray:
        """(n, K): the probability that each row has each feature."""
        rows = matched(self._run, X)
        probit = isinstance(self.model, SupervisedProbitIBP)
        encode = hashing.probit_chances if probit else prediction.encode
        codes = encode(self._run, self._found, rows.flat)
        labelled = rows.axes.label(codes, (rows.axes.dims[0], "feature"), "codes")
        return labelled.assign_coords(feature=np.arange(self.n_features))

    @property
    def bit_weights(self) -> xr.DataArray:
        """Supervised: the weight of each bit of ``hash``, with any base bits first."""
        weights = hashing.code_of(self._run, "bit_weights", AttributeError).weights
        return xr.DataArray(weights.copy(), {"bit": np.arange(len(weights))}, "bit", "bit_weights")

    @property
    def triplets(self) -> np.ndarray:
        """Supervised: (triplets, 3), those that were given, or were drawn from the labels."""
        hashing.code_of(self._run, "triplets", AttributeError)
        assert self._run.supervision is not None
        return self._run.supervision.triplets.copy()

    def hash(self, X: Any, base_codes: Any = None) -> np.ndarray:
        """Supervised: (n, bits) of booleans. Any base bits come first, as they were given.

        The encoder was fixed when the fit ended, so a row always gets the same bits.
        """
        check_order(X, base_codes=base_codes)
        return hashing.hashed(self._run, matched(self._run, X).flat, base_codes)

    def nearest(
        self,
        X: Any,
        k: int,
        *,
        base_codes: Any = None,
        database: Any = None,
        weighted: bool = True,
        average: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Supervised: the distances and positions, each (n, k), of the codes nearest each row's.

        Args:
            X: the rows to search for.
            k: how many codes to return for each, nearest first. Ties are broken at random, but
                always in the same way.
            base_codes: the rows' base bits, if the fit extends a code.
            database: codes from ``hash``. By default, those of the training rows.
            weighted: whether a bit that differs costs its ``bit_weights``, or 1.
            average: whether to average the distances over draws of the rows' bits and the weights.
        """
        check_order(X, base_codes=base_codes)
        x = matched(self._run, X).flat
        averaged = self._found if average else None  # which reads every draw, so only if needed
        return hashing.nearest(self._run, x, k, base_codes, database, weighted, averaged)

    def save_encoder(self, path: str | os.PathLike[str]) -> None:
        """Supervised: write the arrays from which a few lines of NumPy give ``hash``'s new bits."""
        write_encoder(path, hashing.code_of(self._run, "save_encoder").encoder)

    def predictive(self, codes: Any) -> xr.Dataset:
        """The ``mean`` and ``sd`` of a new row that has each of these codes, noise included.

        It is for a ``SupervisedGaussianIBP``. ``codes`` are from ``hash``, or are its new bits.
        """
        moments = hashing.predictive(self._run, self._found, codes)
        axes = self._run.axes
        coords = {dim: labels for dim, labels in axes.coords.items() if dim != axes.dims[0]}
        shaped = [(axes.dims, a.reshape(-1, *axes.shape[1:])) for a in moments]
        return xr.Dataset(dict(zip(("mean", "sd"), shaped, strict=True)), coords)

    def impute(self, X: Any = None, draws: int | None = None) -> Any:
        """X, by default the training data, with its gaps filled by their posterior means.

        With ``draws``, that many completed copies along a new first axis, noise included. The
        result is of the kind that was given.
        """
        draws = draws if draws is None else whole_number("draws", draws, 1)
        rows = self._rows(X)
        job = f"{draws or 1:,} completed copies of data of shape {rows.values.shape}"
        memory.require(3 * (draws or 1) * rows.values.nbytes, job, "Ask for fewer, or fewer rows.")
        gaps = np.isnan(rows.flat)
        wanting = gaps.any(1)
        filled = np.repeat(rows.flat[None], draws or 1, 0)
        x = rows.flat[wanting]
        new = prediction.copies(self._run, x, draws) if draws else prediction.expected(self._run, x)
        filled[:, gaps] = new[..., gaps[wanting]]
        filled = rows.axes.one * filled.reshape(-1, *rows.values.shape)
        if X is None:
            return as_trained(self._run, filled if draws else filled[0])
        return like(self._run, X, filled if draws else filled[0])

    def locate(self, X: Any = None) -> xr.Dataset:
        """Where each of ``features`` lies in each row of X, by default the training data.

        Over (row, feature) it holds the ``probability`` that the feature is there. For the row's
        likeliest explanation it holds the pixel ``y`` and ``x`` of the feature's centre, and its
        ``degrees``, ``factor`` and ``flipped``. These are NaN where the feature is absent.
        """
        return locating.locate(self._run, self._found, self._rows(X))

    def plot_parts(self, X: Any = None, rows: int | Sequence[int] | None = None) -> Figure:
        """Draw images of X, by default the training data, each beside its parts where they lie.

        ``rows`` are the images' positions, by default the first four.
        """
        from .plots import plot_parts

        shown = self._rows(X).take(rows)
        parts = locating.take_apart(self._run, self._found, shown)
        return plot_parts(self._run, shown, parts)

    def plot_features(self) -> Figure:
        """Draw the features. The figure is returned, not shown."""
        from .plots import plot_features

        return plot_features(self._run, self._found)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page, which needs no network: the verdict, the features and the checks."""
        from .report.page import write_report

        write_report(path, self._run, self._found, self._verdict, self._shown())

    def get_samples(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """The draws of the model's sites, as NumPyro's ``MCMC`` gives them, for ``Predictive``."""
        return exporting.for_numpyro(self._run, self.posterior, group_by_chain)

    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        draws: int | None = None,
        X: Any = None,
    ) -> Any:
        """The draws and the data: an ``InferenceData`` for ArviZ 0.x, a ``DataTree`` for 1.x.

        Args:
            log_likelihood: add each row's, with its own z and r summed out, for ``arviz.loo``.
            posterior_predictive: add the data as each draw would make it again.
            draws: keep this many from each chain, evenly spaced. By default all, or 100 if
                either of the above is asked for.
            X: the training data, if it was too large to be saved with the fit.
        """
        draws = draws if draws is None else whole_number("draws", draws, 1)
        needed = log_likelihood or posterior_predictive or X is not None
        values = self._dense(X, "to_arviz(..., X=X)") if needed else self._shown()
        asked = log_likelihood, posterior_predictive, draws
        return exporting.for_arviz(self._run, self.posterior, values, *asked)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, from which ``ibpzoo.load`` gives this fit back."""
        results = xr.merge([self.features, self.offset, self.codes], join="exact", compat="equals")
        if self.model.type_names:
            results["types"] = self.types.drop_vars("probability")
        write(path, Stored(self._run, self._values, self._digest), results)

    def sample_more(self, draws: int, *, X: Any = None, progress: bool | None = None) -> Fit:
        """A new fit that has this one's draws, and ``draws`` more from each chain.

        ``X`` is the training data. It is needed only after loading a fit of data too large to
        be saved with it.
        """
        draws = whole_number("draws", draws, 1)
        if self._run.share is not None:
            raise ValueError(
                "This fit has only one process's rows. For more draws, repeat the fit in every "
                "process, with its checkpoint and a larger draws."
            )
        values = self._training(X, "sample_more(draws, X=X)")
        problem = self._run.problem(values)
        run = self._run.padded(problem)
        with meter_for(progress_of(run), progress_of(run) + draws, progress) as meter:
            course = itertools.chain([run], sample(run, problem, draws))
            run, interrupted = follow(meter, course)
        return concluded(run, values, self._digest, interrupted)

    def __repr__(self) -> str:
        name, shape = type(self.model).__name__, self._run.axes.shape
        return f"<Fit of {name} to data of shape {shape}: n_features={self.n_features}>"

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from .report.page import notebook_card

        return notebook_card(self._run, self._found, self._verdict)

    @functools.cached_property
    def _found(self) -> Consensus:
        return findings(self._run)

    @functools.cached_property
    def _verdict(self) -> Verdict:
        return judge(self._run, self._found)

    def _training(self, X: Any, usage: str) -> Any:
        """The training data: the fit's own, or else X, which must be the same."""
        borrow = self._run.supervision is None
        given = None if X is None else observe(X, self.model.likelihood, borrow=borrow)[0]
        if given is not None and fingerprint(given) != self._digest:
            raise ValueError(
                f"X, of shape {given.shape}, is not the data that this fit was made from, of "
                f"shape {self._run.axes.shape}. Give that data, or start a new fit."
            )
        values = self._unchanged() if given is None else given
        if values is None:
            cause = "saved with it" if self._values is None else "copied, and has changed since"
            raise ValueError(
                f"This fit's data was too large to be {cause}. Give it again: {usage}."
            )
        return values

    def _unchanged(self) -> Any:
        """The fit's data, unless it is the user's own array and has been written to."""
        stale = is_large(self._values) and fingerprint(self._values) != self._digest
        return None if stale else self._values

    def _shown(self) -> np.ndarray | None:
        return None if scipy.sparse.issparse(self._values) else self._unchanged()

    def _dense(self, X: Any, usage: str) -> np.ndarray:
        values = self._training(X, usage)
        return (
            observe(values, self.model.likelihood, warn=False)[0]
            if scipy.sparse.issparse(values)
            else values
        )

    def _rows(self, X: Any) -> Rows:
        if X is not None:
            return matched(self._run, X)
        return Rows(self._dense(None, "as X"), self._run.axes)

    def _label(self, values: np.ndarray, dims: tuple[str, ...], name: str) -> xr.DataArray:
        array = self._run.axes.label(values.astype(np.float64), dims, name)
        if "feature" not in dims:
            return array
        return array.assign_coords(feature=np.arange(self.n_features))


def concluded(run: Run, values: np.ndarray | None, digest: str, interrupted: bool = False) -> Fit:
    """The fit of a run that has stopped. A supervised one's code is fixed now, if not before."""
    if run.supervision is not None and run.code is None:
        if values is None:
            raise ValueError(
                "This checkpoint's data was too large to be saved with it, and the hash code "
                "needs it. Repeat the call to fit that wrote it."
            )
        with held() as pressed:
            run = with_code(run, values)
        interrupted |= bool(pressed)
    fit = Fit(run, values, digest)
    if interrupted:
        warning = Interrupted(
            f"Interrupted: the fit has the {run.made:,} draws that each chain had made. "
            "sample_more carries it on."
        )
        warning.fit = fit
        warnings.warn(warning, stacklevel=3)
    return fit


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit, or the draws so far in a checkpoint. No code from the file is run."""
    run, values, digest, _ = read(path)
    if not run.made:
        raise ValueError(
            f"{path} is the checkpoint of a fit that is still in its warm-up, and has no draws. "
            "Repeat the call that wrote it, and it will carry on."
        )
    return concluded(run, values, digest)
