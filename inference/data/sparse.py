"""A sparse matrix on the device. Only the rows in hand are ever dense."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseRows:
    """A matrix of compressed sparse rows. Each device has its own, padded to one length.

    Attributes:
        values: the stored values, row after row.
        columns: the column of each stored value.
    """

    values: Array
    columns: Array
    spans: Array
    """(rows, 2): where each row's values start and end."""
    units: tuple[Array, Array]
    """Each column's centre and scale. The kernels see (value - centre) / scale."""
    widest: int = dataclasses.field(metadata={"static": True})
    """The most values that a row has."""

    def row_axes(self, problem: object) -> dict[str, int]:
        """The axis along which devices share each field that has one for the rows."""
        return {"values": 0, "columns": 0, "spans": 0}

    @property
    def shape(self) -> tuple[int, int]:
        """The matrix's (rows, columns), as if it were dense."""
        return len(self.spans), len(self.units[0])

    def __getitem__(self, rows: Array) -> Array:
        """The rows at these indices, dense and standardised, with NaN in their missing values."""
        (centre, scale) = self.units
        spans = self.spans[rows]
        places = spans[:, :1] + jnp.arange(self.widest)
        columns = jnp.where(places < spans[:, 1:], self.columns[places], len(centre))
        dense = jnp.zeros((len(rows), len(centre)), jnp.float32)
        dense = dense.at[jnp.arange(len(rows))[:, None], columns].set(
            self.values[places], mode="drop"
        )
        return (dense - centre) / scale
