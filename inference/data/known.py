"""The known cells of data that is nearly all missing, as a list."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from jax import Array

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class KnownCells(NamedTuple):
    """The row, pixel and value of each cell that is not missing.

    Each device lists its own, padded to one length. Padding has a row and a pixel that are out of
    range.
    """

    rows: Int[Array, " cells"]
    pixels: Int[Array, " cells"]
    x: Float[Array, " cells"]

    def row_axes(self, problem: Any) -> dict[str, int]:
        """The axis along which devices share each field that has one for the rows."""
        return dict.fromkeys(self._fields, 0)
