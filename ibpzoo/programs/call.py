"""A user's NumPyro function with its arguments, and one run of it."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import pandas as pd
import scipy.sparse
import xarray as xr
from numpyro import handlers

from ibpzoo.data.new_data import check_order
from ibpzoo.models.columns.tables import as_floats
from ibpzoo.models.zoo import MEMBERS
from ibpzoo.system.errors import InputError

Message = dict[str, Any]
"""What NumPyro knows of one site."""


class Call(NamedTuple):
    """A NumPyro model and the arguments to call it with. The first of ``args`` is the data.

    ``columns`` has the names of the columns of each keyword argument that came as a DataFrame.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    columns: Mapping[str, list[str]] = {}

    @classmethod
    def of(cls, function: Callable[..., Any], X: Any, model_kwargs: Any) -> Call:
        """The call ``function(X, **model_kwargs)``, with a NumPy copy of each table of numbers."""
        if not isinstance(model_kwargs, Mapping | None):
            raise TypeError(
                'model_kwargs must be a dictionary, as in model_kwargs={"y": y}, not '
                f"{type(model_kwargs).__name__}."
            )
        kwargs = dict(model_kwargs or {})
        check_order(X, **kwargs)
        X = _as_array(np.asarray(X) if isinstance(X, list | tuple) else X)
        if not getattr(X, "shape", ()) or 0 in X.shape:
            raise InputError("X must be an array or a DataFrame with at least one row.")
        tables = {name: value for name, value in kwargs.items() if isinstance(value, pd.DataFrame)}
        columns = {name: list(map(str, table.columns)) for name, table in tables.items()}
        return cls(
            function, (X,), {name: _as_array(value) for name, value in kwargs.items()}, columns
        )

    @property
    def name(self) -> str:
        """The function's name, for messages. One of the zoo's begins with "ibpzoo."."""
        if ours := [name for name, member in MEMBERS.items() if member is self.function]:
            return ours[0]
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        return getattr(function, "__name__", type(function).__name__)

    def trace(self, value_of: Callable[[Message], Any], key: Any = None) -> dict[str, Message]:
        """Run the function, and return its sites.

        Whatever depends on the data alone is worked out at once, even inside a JAX trace.

        Args:
            value_of: gives the value of a site that has none yet, or None to draw it.
            key: a JAX random key, if any site is to be drawn.
        """

        def substitute(site: Message) -> Any:
            return value_of(site) if site.get("value") is None else None

        model = handlers.substitute(self.function, substitute_fn=substitute)
        model = model if key is None else handlers.seed(model, key)
        with numpyro.validation_enabled(False), jax.ensure_compile_time_eval():
            return handlers.trace(model).get_trace(*self.args, **self.kwargs)

    def digest(self) -> str:
        """A fingerprint of the arguments. An object that is not data counts only by its name."""
        digest = hashlib.sha256()
        for path, value in jax.tree.leaves_with_path({"": self.args[0], **self.kwargs}):
            digest.update(jax.tree_util.keystr(path).encode() + (_content(value) or b""))
        return digest.hexdigest()

    def has_objects_of(self, kwargs: Mapping[str, Any]) -> bool:
        """Whether each argument that ``digest`` cannot see into is the very one in ``kwargs``."""
        return all(
            value is kwargs.get(name, value)
            for name, value in self.kwargs.items()
            if any(_content(leaf) is None for leaf in jax.tree.leaves(value))
        )


def _content(value: Any) -> bytes | None:
    """The bytes that identify an array, a table, a number or a text, and None for anything else."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return pd.util.hash_pandas_object(value, index=False).to_numpy().tobytes()
    if not isinstance(value, np.ndarray | np.generic | jax.Array | int | float | str):
        return None
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return repr(array.tolist()).encode()
    numbers = np.where(np.isnan(array), np.inf, array + 0.0).astype("f8")
    return str(array.shape).encode() + numbers.tobytes()


def _as_array(value: Any) -> Any:
    """Any array or table of numbers as a NumPy copy, with NaN where missing. All else is kept."""
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, pd.Series) and pd.api.types.is_numeric_dtype(value):
        return _as_array(value.to_frame())[:, 0]
    if isinstance(value, pd.DataFrame):
        if not all(map(pd.api.types.is_numeric_dtype, value.dtypes)):
            return value.copy()
        is_whole = all(dtype.kind in "biu" for dtype in value.dtypes) and value.notna().all(
            axis=None
        )
        return value.to_numpy(int, copy=True) if is_whole else as_floats(value).copy()
    if scipy.sparse.issparse(value) or np.ma.isMaskedArray(value):
        return as_floats(value)
    return np.array(value) if isinstance(value, np.ndarray | jax.Array | xr.DataArray) else value
