"""An AnnData, which single-cell tools hold their counts in, as a table with its names."""

from __future__ import annotations

from typing import Any

import pandas as pd
import scipy.sparse

from ibpzoo.system.errors import InputError


def from_anndata(data: Any) -> Any:
    """An AnnData's X as a DataFrame, which is sparse if that is. Anything else is left as it is."""
    if not (hasattr(type(data), "obs_names") and hasattr(type(data), "var_names")):
        return data
    if data.X is None:
        raise InputError("This AnnData has no X. Set that, as in data.X = data.layers['counts'].")
    matrix = data.X[:] if data.isbacked else data.X
    if not scipy.sparse.issparse(matrix):
        return pd.DataFrame(matrix, data.obs_names, data.var_names)
    from ibpzoo.io.reading.sparse import frame_of  # only now, as it imports every reader

    return frame_of(matrix, data.obs_names, data.var_names)
