"""scikit-learn transformers. Each wraps ``fit``, and keeps its result as ``fit_``."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from ibpzoo.api.fitting import fit
from ibpzoo.api.result import Fit
from ibpzoo.choosing.choice import Unchosen
from ibpzoo.data.formats import format_of
from ibpzoo.data.observations import listed
from ibpzoo.data.ranges import Ranges
from ibpzoo.models.columns.tables import takes_as_mixed
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.common.value import Value
from ibpzoo.models.ibp import IBP
from ibpzoo.models.model import Model
from ibpzoo.models.supervised import Supervised
from ibpzoo.models.supervised_probit import SupervisedProbitIBP
from ibpzoo.models.transforming import Transforming
from ibpzoo.system.errors import InputError, NotConverged
from ibpzoo.system.interrupts import whole_fits


class _Transformer(TransformerMixin, BaseEstimator):
    """The base of the scikit-learn transformers: their parameters, input checks and fitting.

    Attributes:
        _usual: the model whose arguments ``set_params`` changes if none was given.
        _takes: the classes of model that a subclass accepts.
        fit_: the ``Fit``, once there is one.
    """

    _usual: Model
    _takes: tuple[type[Model], ...]
    fit_: Fit

    def __init__(
        self,
        model: Model | None = None,
        *,
        item_shape: Sequence[int] | None = None,
        draws: int | None = None,
        warmup: int | None = None,
        chains: int = 4,
        random_state: Any = None,
    ) -> None:
        self.model = model
        self.item_shape = item_shape
        self.draws = draws
        self.warmup = warmup
        self.chains = chains
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The transformer's parameters, by name.

        With ``deep``, they include the model's arguments, such as ``model__likelihood__noise``.
        """
        return super().get_params(deep) | (_arguments(self.model, "model") if deep else {})

    def set_params(self, **params: Any) -> Self:
        """Set parameters by name, such as ``draws`` or ``model__alpha``, and return ``self``.

        A model cannot be changed, so setting one of its arguments replaces it with a copy.
        """
        nested = sorted((name for name in params if name.startswith("model__")), key=len)
        super().set_params(**{name: params[name] for name in params if name not in nested})
        for name in nested:
            model = self._usual if self.model is None else self.model
            self.model = _replaced(model, name.split("__")[1:], params[name], name)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, **supervision: Any) -> Self:
        """Fit the model to the rows X, keep the result as ``fit_``, and return ``self``.

        ``supervision`` holds further arguments for ``ibpzoo.fit``, such as ``labels``. It warns if
        the fit does not converge, or if ``transform`` would give no columns.
        """
        model = Unchosen(rows_are_items=True) if self.model is None else self.model
        if not isinstance(model, (Unchosen, *self._takes)):
            raise InputError(
                f"{type(self).__name__} cannot use {model!r}. Give IBPHasher a supervised model, "
                "and IBPFeatures or IBPImputer any other."
            )
        settings: Any = {"draws": self.draws, "warmup": self.warmup, "chains": self.chains}
        items = self._items(X, reset=True)
        # A fit that does not converge gets scikit-learn's own class of warning, below.
        with whole_fits(), warnings.catch_warnings(action="ignore", category=NotConverged):
            self.fit_ = fit(
                model, items, **supervision, **settings, seed=self._seed(), progress=False
            )
        self._n_features_out = self.fit_.n_features
        if not self.fit_.converged:
            message = "The fit did not converge. print(transformer.fit_) says why, and what to do."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        if not self.fit_.n_features and isinstance(self, ClassNamePrefixFeaturesOutMixin):
            warnings.warn("Nothing was found, so transform gives no columns.", stacklevel=3)
        return self

    def _seed(self) -> int:
        """The seed for a fit: ``random_state`` if that is an integer, or else a draw from it."""
        seed = self.random_state
        return int(
            seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31)
        )

    def _items(self, X: Any, reset: bool = False) -> Any:
        """Check the rows X as scikit-learn does, and put them in the form that the model takes.

        They are reshaped to ``item_shape`` if there is one, and otherwise keep any column names.
        With ``reset``, X is training data, and its columns are recorded. Without it, they must
        match those recorded.
        """
        if not reset:
            check_is_fitted(self, "fit_")
        if reset:
            self._takes_table = takes_as_mixed(self.model or self._usual, X)
        if self._takes_table:
            validate_data(
                self,
                X := X if hasattr(X, "shape") else np.array(X, object),
                reset=reset,
                skip_check_array=True,
            )
            return X
        X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")
        if scipy.sparse.issparse(X):
            if self.item_shape is None:
                return X
            X = X.toarray()
        if self.item_shape is None:
            names = getattr(self, "feature_names_in_", None)
            return X if names is None else pd.DataFrame(X, columns=names)
        sizes = np.atleast_1d(self.item_shape).tolist()
        shape = [whole_number("Each size in item_shape", size, 1) for size in sizes]
        if math.prod(shape) != X.shape[1]:
            raise InputError(
                f"item_shape {tuple(shape)} has {math.prod(shape):,} values, but X has "
                f"{X.shape[1]:,} columns. Give the shape that each row was flattened from."
            )
        return X.reshape(-1, *shape)


class IBPFeatures(ClassNamePrefixFeaturesOutMixin, _Transformer):
    """Turns each row into the probability that it has each feature, or else into its amplitudes.

    Args:
        model: any but a supervised one. With None, it is chosen from the data.
        item_shape: the shape of the image that each row is, such as (28, 28).
        draws, warmup, chains: the lengths of the run, and its number of chains, for ``ibpzoo.fit``.
        random_state: its seed, a NumPy ``RandomState``, or None.

    Attributes:
        fit_: the ``Fit``.

    >>> rng = np.random.default_rng(0)
    >>> X = (rng.random((100, 3)) < 0.4) @ rng.normal(size=(3, 36)) + rng.normal(0, 0.3, (100, 36))
    >>> ibp.IBPFeatures(draws=200, random_state=0).fit(X).transform(X[:5]).shape
    (5, 3)
    """

    _usual, _takes = IBP(), (IBP, Transforming)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the features of the rows X, and return ``self``. ``y`` is ignored.

        It warns if the fit does not converge.
        """
        return self._fit(X)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's probability of having each feature, as (rows, features).

        In a model with amplitudes, it gives the mean amplitudes instead. It calls ``Fit.encode``.
        """
        items = self._items(X)
        return self.fit_.encode(items, amplitudes=True).values

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Rebuild rows, without noise, from their codes or amplitudes X, (rows, features)."""
        check_is_fitted(self, "fit_")
        codes = check_array(X, ensure_min_features=0)
        if codes.shape[1] != self.fit_.n_features:
            raise InputError(
                f"X has {codes.shape[1]} columns, but there are {self.fit_.n_features} features. "
                "Give what transform gives."
            )
        run = self.fit_._run
        found = self.fit_._found
        total = run.interpreter.summed(found, codes)
        return format_of(run.likelihood).as_array(
            run.axes, run.interpreter.rebuilt(found, total, {})
        )

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log predictive probability, by ``Fit.score``."""
        items = self._items(X)
        return self.fit_.score(items).values

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log predictive probability of the rows X.

        ``y`` is ignored, so a search over hyperparameters needs no labels.
        """
        return float(self.score_samples(X).mean())


class IBPImputer(OneToOneFeatureMixin, _Transformer):
    """Fills missing values from the features that a model learns, by ``Fit.impute``.

    Under ``Mixed``, a DataFrame comes back as one, with its dtypes.

    Args:
        model: any but a supervised one. With None, it is chosen from the data.
        item_shape: the shape of the image that each row is, such as (28, 28).
        draws, warmup, chains: the lengths of the run, and its number of chains, for ``ibpzoo.fit``.
        random_state: its seed, a NumPy ``RandomState``, or None.
        keep_empty_features: what becomes of a column that had no value in ``fit``. As in
            scikit-learn's imputers, it is dropped, or with True it is kept and filled with 0.

    Attributes:
        fit_: the ``Fit``.
    """

    _usual, _takes = IBP(), (IBP, Transforming)

    def __init__(
        self,
        model: Model | None = None,
        *,
        item_shape: Sequence[int] | None = None,
        draws: int | None = None,
        warmup: int | None = None,
        chains: int = 4,
        random_state: Any = None,
        keep_empty_features: bool = False,
    ) -> None:
        super().__init__(
            model,
            item_shape=item_shape,
            draws=draws,
            warmup=warmup,
            chains=chains,
            random_state=random_state,
        )
        self.keep_empty_features = keep_empty_features

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the features of the rows X, which may hold NaN, and return ``self``.

        ``y`` is ignored. It warns if the fit does not converge.
        """
        return self._fit(X)

    def transform(self, X: Any) -> Any:
        """Fill the missing values of X, and leave each known value as it was.

        The result is (rows, columns). A column that had no value in ``fit`` is dropped with a
        warning, or filled with 0 under ``keep_empty_features``.
        """
        items = self._items(X)
        empty = self._empty_columns()
        with warnings.catch_warnings():  # the empty columns are dealt with here
            warnings.filterwarnings("ignore", "Not filled, as the training data had no value")
            filled = self.fit_.impute(items)
        is_sparse = scipy.sparse.issparse(filled)
        if not (is_sparse or self._takes_table):
            filled = np.asarray(filled).reshape(len(filled), -1)
        if not empty.any():
            return filled
        table = pd.DataFrame(filled.toarray() if is_sparse else filled)
        if self.keep_empty_features:
            for place in np.flatnonzero(empty):
                table.isetitem(place, table.iloc[:, place].astype(object).fillna(0).infer_objects())
        else:
            names = listed(super().get_feature_names_out()[empty].tolist())
            warnings.warn(f"Dropped, as they had no value in fit: {names}.", stacklevel=2)
            table = table.loc[:, ~empty]
        if isinstance(filled, pd.DataFrame):
            return table
        return type(filled)(table.to_numpy()) if is_sparse else table.to_numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the imputed data's columns, without any that are dropped as empty.

        ``input_features`` names the input's columns. None means the names seen in ``fit``.
        """
        names: np.ndarray = super().get_feature_names_out(input_features)
        return names if self.keep_empty_features else names[~self._empty_columns()]

    def _empty_columns(self) -> np.ndarray:
        """A mask of the columns that had no value in ``fit``. An image's pixels are all filled."""
        run = self.fit_._run
        if run.axes.table is not None:
            return run.axes.table.isna().all().to_numpy()
        ranges = cast(Ranges, run.setup.ranges)
        return np.broadcast_to(ranges.empty, self.n_features_in_)


class IBPHasher(ClassNamePrefixFeaturesOutMixin, _Transformer):
    """Turns each row into a hash code that keeps classes together.

    Args:
        model: a supervised one. None means ``SupervisedProbitIBP()``.
        item_shape: the shape of the image that each row is, such as (28, 28).
        draws, warmup, chains: the lengths of the run, and its number of chains, for ``ibpzoo.fit``.
        random_state: its seed, a NumPy ``RandomState``, or None.

    Attributes:
        fit_: the ``Fit``.
    """

    _usual, _takes = SupervisedProbitIBP(), (Supervised,)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn a hash code for the rows X from their labels, and return ``self``.

        ``y`` holds each row's class, which may be None or NaN, or is a (rows, tags) table.
        """
        if y is None:
            raise InputError("IBPHasher requires y to be passed, but the target y is None.")
        return self._fit(X, labels=_labels(y))

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Extend the hash code with the bits that rows X and labels ``y`` need.

        ``transform`` then gives more columns, and the earlier ones are unchanged. It calls
        ``Fit.update``, or learns a first code if there is none yet, and returns ``self``.
        """
        if not hasattr(self, "fit_") or y is None:
            return self.fit(X, y)
        items = self._items(X)
        self.fit_ = self.fit_.update(items, _labels(y), seed=self._seed(), progress=False)
        self._n_features_out = len(self.fit_.bit_weights)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Each row's hash code, as (rows, bits) of 0 and 1, by ``Fit.hash``."""
        items = self._items(X)
        return self.fit_.hash(items).astype(np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _labels(y: Any) -> Any:
    """Convert scikit-learn's target ``y`` to one label for each row, or a (rows, tags) table."""
    y = y if scipy.sparse.issparse(y) else np.asarray(y, object)
    return y if y.ndim == 2 and y.shape[1] > 1 else column_or_1d(y, warn=True)


def _arguments(value: Any, path: str) -> dict[str, Any]:
    """The arguments of a model or of one of its parts, at any depth, by scikit-learn's names.

    Each name starts with ``path``, as in ``model__likelihood__noise``. A ``value`` that is neither
    a model nor a part has no arguments.
    """
    arguments: dict[str, Any] = {}
    for field in dataclasses.fields(value) if isinstance(value, Value) else ():
        if field.repr:
            name = f"{path}__{field.name}"
            argument = getattr(value, field.name)
            arguments |= {name: argument, **_arguments(argument, name)}
    return arguments


def _replaced(value: Any, path: list[str], new: Any, name: str) -> Any:
    """A copy of a model, or of one of its parts, with one nested argument replaced.

    Args:
        value: the model or the part.
        path: the names that lead to the argument, such as ["likelihood", "noise"]. If it is empty,
            ``new`` replaces the whole value.
        new: the argument's new value.
        name: the parameter's full name, for the error if there is no such argument.
    """
    if not path:
        return new
    if f"__{path[0]}" not in _arguments(value, ""):
        raise InputError(
            f"Invalid parameter {name!r}: {value!r} has no argument {path[0]!r}. Give the model "
            "that part first. get_params() lists what can be set."
        )
    argument = _replaced(getattr(value, path[0]), path[1:], new, name)
    return value.replace(**{path[0]: argument})
