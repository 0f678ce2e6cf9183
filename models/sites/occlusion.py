"""The NumPyro sites of opaque features, and what the kernels' form of them is to the user."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax

from ibpzoo.inference.occurrences.compositing import BACK
from ibpzoo.inference.placements.places import Places
from ibpzoo.models.likelihoods.likelihood import Units

MASKS, DEPTH = "masks", "depth"
"""The names of their own sites."""


def sample_objects(look: Any, size: int, shape: tuple[int, ...]) -> Array:
    """The sites of ``size`` opaque features of this shape: their masks, and their looks in those.

    It gives (features, pixels, channels + 1): the look, which is 0 outside the mask, and the mask.
    """
    with numpyro.plate("feature_axis", size):
        masks = numpyro.sample(MASKS, dist.Bernoulli(0.5).expand(shape[:2]).to_event(2))
        inside = jnp.reshape(masks, (size, *shape[:2], *[1] * len(shape[2:])))
        looks = look.expand((size, *shape)).mask(inside > 0).to_event(len(shape))
        both = inside * numpyro.sample("features", looks), inside
    return jnp.concatenate([a.reshape(size, shape[0] * shape[1], -1) for a in both], -1).astype(
        float
    )


def sample_depths(places: Places, z: Array, loads: Array) -> Array:
    """Inside the plate of columns: (rows, features, transforms), or the background's for none."""
    there = (loads if places.repeats else z) > 0
    with numpyro.plate("rows", len(z)):
        each = dist.Uniform().expand(there.shape).mask(there).to_event(there.ndim - 2)
        depths = jnp.reshape(numpyro.sample(DEPTH, each), (*z.shape, -1))
    return jnp.where(loads > 0, depths, BACK)


def composited(places: Places, features: Array, depths: Array) -> Array:
    """(rows, height, width, channels + 1): the nearest look at each pixel and a 1, or else 0s."""
    boxes = features.at[:, jnp.asarray(places.reads)].get(mode="fill", fill_value=0)
    boxes = boxes.reshape(-1, *boxes.shape[2:])
    room = [
        (0, 0),
        (0, 0),
        *((n - 1 - m, m) for n, m in zip(places.box, places.middle, strict=True)),
    ]
    depths = depths.reshape(len(depths), -1, *places.item)
    shape = depths.shape
    depths = (
        jnp.pad(depths, room, "wrap")
        if places.wraps
        else jnp.pad(depths, room, constant_values=BACK)
    )

    def lay(b: Array, front: tuple[Array, Array]) -> tuple[Array, Array]:
        """What one pixel of the box lays on each of the item's."""
        down, across = jnp.divmod(boxes.shape[1] - 1 - b, places.box[1])
        each = lax.dynamic_slice(depths, (0 * down, 0 * down, down, across), shape)
        each = jnp.where(boxes[:, b, -1, None, None] > 0, each, BACK)
        depth = jnp.minimum(each.min(1), front[0])
        nearer = each.min(1) < front[0]
        return depth, jnp.where(nearer[..., None], boxes[each.argmin(1), b], front[1])

    blank = jnp.zeros((shape[0], *places.item, boxes.shape[-1]), boxes.dtype)
    return lax.fori_loop(
        0, boxes.shape[1], lay, (jnp.full(blank.shape[:3], BACK, depths.dtype), blank)
    )[1]


def parted(values: Any, shape: tuple[int, ...], units: Units) -> tuple[Any, Any]:
    """From the kernels' flat features to look × mask in the user's units, and the mask."""
    lead = values.shape[:-1]
    channels = int(np.prod(shape[2:]))
    values = values.reshape(*lead, *shape[:2], channels + 1)
    looks = values[..., :-1] * units.scale + values[..., -1:] * units.centre[:channels]
    return looks.reshape(*lead, *shape), values[..., -1]


def joined(looks: np.ndarray, masks: np.ndarray, units: Units) -> np.ndarray:
    """The kernels' flat features, from look × mask in the user's units and the masks."""
    looks = looks.reshape(*masks.shape, -1)
    masks = masks[..., None]
    looks = (looks - masks * units.centre[: looks.shape[-1]]) / units.scale
    return np.concatenate([looks, masks], -1, dtype="f4").reshape(*masks.shape[:-3], -1)
