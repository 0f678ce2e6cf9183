"""The NumPyro sites of opaque features, and conversions to and from the kernels' form."""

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

MASKS = "masks"
"""The name of the site that says which pixels each opaque feature covers."""

DEPTH = "depth"
"""The name of the site that holds each occurrence's depth. A smaller one is nearer the front."""


def sample_objects(look: Any, size: int, shape: tuple[int, ...]) -> Array:
    """Sample opaque features as NumPyro sites: their masks, and their appearances inside those.

    Args:
        look: the prior distribution of each value of an appearance.
        size: how many features there are.
        shape: one feature's (height, width), and then any channels.

    Returns:
        (features, pixels, channels + 1): the appearance, which is 0 outside the mask, and the mask.
    """
    with numpyro.plate("feature_axis", size):
        masks = numpyro.sample(MASKS, dist.Bernoulli(0.5).expand(shape[:2]).to_event(2))
        inside = jnp.reshape(masks, (size, *shape[:2], *[1] * len(shape[2:])))
        appearances = look.expand((size, *shape)).mask(inside > 0).to_event(len(shape))
        planes = inside * numpyro.sample("features", appearances), inside
    return jnp.concatenate(
        [plane.reshape(size, shape[0] * shape[1], -1) for plane in planes], -1
    ).astype(float)


def sample_depths(places: Places, z: Array, loads: Array) -> Array:
    """Sample a uniform depth for each occurrence of an opaque feature, inside the plate of columns.

    Args:
        places: the poses and centres at which a feature may occur.
        z: (rows, features) of which rows have which features.
        loads: (rows, features, transforms), positive where a feature occurs.

    Returns:
        (rows, features, transforms) of depths, with the background's wherever nothing occurs.
    """
    is_present = (loads if places.repeats else z) > 0
    with numpyro.plate("rows", len(z)):
        depth_prior = (
            dist.Uniform().expand(is_present.shape).mask(is_present).to_event(is_present.ndim - 2)
        )
        depths = jnp.reshape(numpyro.sample(DEPTH, depth_prior), (*z.shape, -1))
    return jnp.where(loads > 0, depths, BACK)


def composited(places: Places, features: Array, depths: Array) -> Array:
    """Render opaque features into images, so that each pixel shows the nearest one that covers it.

    Args:
        places: the poses and centres at which a feature may occur.
        features: (features, pixels, channels + 1) of appearances, with the mask last.
        depths: (rows, features, transforms), with the background's wherever nothing occurs.

    Returns:
        (rows, height, width, channels + 1): the nearest appearance and then a 1, or all 0 where the
        background shows.
    """
    boxes = features.at[:, jnp.asarray(places.reads)].get(mode="fill", fill_value=0)
    boxes = boxes.reshape(-1, *boxes.shape[2:])
    padding = [
        (0, 0),
        (0, 0),
        *(
            (side - 1 - middle - beyond, middle - beyond)
            for side, middle, beyond in zip(places.box, places.middle, places.overhang, strict=True)
        ),
    ]
    depths = depths.reshape(len(depths), -1, *places.grid)
    shape = *depths.shape[:2], *places.item
    depths = (
        jnp.pad(depths, padding, "wrap")
        if places.wraps
        else jnp.pad(depths, padding, constant_values=BACK)
    )

    def lay(box_pixel: Array, front: tuple[Array, Array]) -> tuple[Array, Array]:
        """Update the nearest (depth, value) at each image pixel with one pixel of every box."""
        down, across = jnp.divmod(boxes.shape[1] - 1 - box_pixel, places.box[1])
        candidates = lax.dynamic_slice(depths, (0 * down, 0 * down, down, across), shape)
        candidates = jnp.where(boxes[:, box_pixel, -1, None, None] > 0, candidates, BACK)
        depth = jnp.minimum(candidates.min(1), front[0])
        nearer = candidates.min(1) < front[0]
        return depth, jnp.where(nearer[..., None], boxes[candidates.argmin(1), box_pixel], front[1])

    blank = jnp.zeros((shape[0], *places.item, boxes.shape[-1]), boxes.dtype)
    return lax.fori_loop(
        0, boxes.shape[1], lay, (jnp.full(blank.shape[:3], BACK, depths.dtype), blank)
    )[1]


def parted(values: Any, shape: tuple[int, ...], units: Units) -> tuple[Any, Any]:
    """Split the kernels' flat opaque features into appearances in the user's units, and masks.

    Args:
        values: (..., values), in which each pixel has its channels and then its mask.
        shape: one feature's (height, width), and then any channels.
        units: the centre and scale in which the kernels work.

    Returns:
        The appearances times their masks, (..., *shape), and the masks, (..., height, width).
    """
    lead = values.shape[:-1]
    channels = int(np.prod(shape[2:]))
    values = values.reshape(*lead, *shape[:2], channels + 1)
    appearances = values[..., :-1] * units.scale + values[..., -1:] * units.centre[:channels]
    return appearances.reshape(*lead, *shape), values[..., -1]


def joined(looks: np.ndarray, masks: np.ndarray, units: Units) -> np.ndarray:
    """Pack opaque features' appearances and masks into the kernels' flat, standardised form.

    Args:
        looks: the appearances times their masks, in the user's units.
        masks: (..., height, width).
        units: the centre and scale in which the kernels work.

    Returns:
        (..., values), in which each pixel has its channels and then its mask.
    """
    looks = looks.reshape(*masks.shape, -1)
    masks = masks[..., None]
    looks = (looks - masks * units.centre[: looks.shape[-1]]) / units.scale
    return np.concatenate([looks, masks], -1, dtype="f4").reshape(*masks.shape[:-3], -1)
