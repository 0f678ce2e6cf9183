"""The places of features in a whitened signal."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.discovery.recordings.noise import decomposed
from ibpzoo.inference.placements.places import Places

if TYPE_CHECKING:
    from jaxtyping import Float


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class WhitenedPlaces(Places):
    """``Places`` that whiten a feature as they draw it, so that its box outlasts its frame.

    For each channel, whitening is the matrix left · diag(gains) · right. Its singular values span
    many orders of magnitude, and in this form float32 loses none of them.

    Attributes:
        filters: each channel's filter, from the present sample backwards.
        left, gains, right: the singular value decomposition of whitening one feature.
    """

    filters: Float[Any, "channels taps"]
    left: Float[Any, "channels box frame"]
    gains: Float[Any, "channels frame"]
    right: Float[Any, "channels frame frame"]

    @classmethod
    def of(cls, places: Places, filters: np.ndarray) -> WhitenedPlaces:
        """Whiten the places of a signal, with one pose, by (channels, order + 1) ``filters``."""
        frame = places.frame[1]
        box = frame + filters.shape[1] - 1
        fields = {field.name: getattr(places, field.name) for field in dataclasses.fields(places)}
        fields |= {"box": (1, box), "reads": np.arange(box, dtype=np.int32).clip(max=frame)[None]}
        left, gains, right = (part.astype(np.float32) for part in decomposed(filters, frame))
        return cls(**fields, filters=filters.astype("f4"), left=left, gains=gains, right=right)

    def levels(self, offset: Array) -> Array:
        return super().levels(offset * self.filters.sum(1))

    def posed(self, values: Float[Array, "*features values"]) -> Array:
        samples = values.reshape(*values.shape[:-1], -1, self.channels)
        coordinates = jnp.einsum("...lc,ckl->...ck", samples, self.right) * self.gains
        boxes = jnp.einsum("...ck,cbk->...bc", coordinates, self.left)
        return boxes.reshape(*values.shape[:-1], 1, -1)
