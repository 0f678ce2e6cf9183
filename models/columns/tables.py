"""How a model comes by a mixed table's columns, and turns data frames into arrays of floats."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, cast

import jax
import numpy as np
import pandas as pd
import scipy.sparse
from jax import Array
from jax.sharding import Mesh

from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.columns import frames
from ibpzoo.models.likelihoods.mixed import Mixed

if TYPE_CHECKING:
    from ibpzoo.models.model import Model

AnyModel = TypeVar("AnyModel", bound="Model")


def takes_as_mixed(model: Model, X: Any, mesh: Mesh | None = None) -> bool:
    """Whether a model treats X as a mixed table.

    It does if its likelihood is ``Mixed``, or is left open and X is a DataFrame with text. With a
    ``mesh``, text in any process's rows counts.
    """
    if model.likelihood is None and model.takes_tables:
        return bool(gathered(mesh, frames.has_text(X)).any())
    return isinstance(model.likelihood, Mixed)


def for_table(model: AnyModel, X: Any, mesh: Mesh | None = None) -> tuple[AnyModel, list[str]]:
    """The model with its columns settled by X, and a list of notes on them for the user.

    If X is traced, or is not taken as a mixed table, the model is unchanged and there are no notes.
    With a ``mesh``, the rows of all its processes count.
    """
    if not takes_as_mixed(model, X, mesh) or isinstance(X, jax.core.Tracer):
        return model, []
    likelihood = cast(Mixed, model.likelihood or Mixed())
    likelihood, notes = likelihood.for_table(frames.as_frame(X), mesh)
    return model.replace(likelihood=likelihood), notes


def with_cells(model: AnyModel, X: Any) -> tuple[AnyModel, Any]:
    """The model with any mixed table's columns settled, and X as floats with categories one-hot.

    A model that knew its columns already keeps them, and takes an array of that width as it is.
    """
    knew_columns = bool(model.likelihood and model.likelihood.table)
    if not knew_columns:
        model = for_table(model, X)[0]
    likelihood = model.likelihood
    if not (likelihood and likelihood.table):
        return model, as_floats(X)
    is_floats = not isinstance(X, pd.DataFrame) and np.dtype(getattr(X, "dtype", "O")).kind == "f"
    if knew_columns and is_floats and X.shape[1:] == likelihood.latent_item(()):
        return model, X
    return model, frames.encoded(frames.as_frame(X), likelihood.table).to_numpy()


def as_floats(X: Any) -> Any:
    """Data as floats, with NaN for whatever marks a missing value. A JAX array stays as it is."""
    if isinstance(X, Array):
        return X
    if isinstance(X, pd.DataFrame):
        return X.astype("Float64").to_numpy(float, na_value=np.nan)
    return np.ma.asarray(X.toarray() if scipy.sparse.issparse(X) else X, float).filled(np.nan)
