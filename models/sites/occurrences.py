"""The NumPyro sites of a model with lists of occurrences: where its features are, and how strongly.

The kernels hold a short list for each row. The sites hold the same as full arrays.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax

from ibpzoo.inference.kernels.sticks import log_odds
from ibpzoo.inference.occurrences.amplitudes import LEAST_SPREAD, USUAL_SPREAD, floor
from ibpzoo.inference.placements.places import Places
from ibpzoo.models.common.hyperpriors import Floored

RATE = "occurrence_rate"
"""The name of the site for the odds of an occurrence at one place, under a stick of 1."""

SPREAD = "amplitude_spread"
"""The name of the site for how widely each feature's amplitudes vary about 1."""

COUNT = "n_occurrences"
"""The name under which a fit's results hold each feature's total number of occurrences."""

OCCURS = "occurs"
"""The name of the site that marks each row's occurrences of each feature, under repeats."""


def sample_loads(
    places: Places, graded: bool, log_sticks: Array, kinds: Array, rate: Any, rows: int
) -> tuple[Array, Array]:
    """Sample where each feature occurs in each row and how strongly, inside the plate of columns.

    Args:
        places: the poses and centres at which a feature may occur.
        graded: whether each occurrence has an amplitude.
        log_sticks, kinds: each feature's log stick, and its type.
        rate: with repeats, the odds of an occurrence at one place under a stick of 1.
        rows: how many rows there are.

    Returns:
        Z, and (rows, features, transforms) of presence times amplitude.
    """
    pose, centre = places.split(jnp.arange(places.n_transforms))
    allowed = places.allows(pose, centre)
    poses = jnp.asarray(places.r_prior.poses)[kinds][:, pose]
    spreads = numpyro.sample(SPREAD, Floored(LEAST_SPREAD, USUAL_SPREAD)) if graded else None
    with numpyro.plate("rows", rows):
        if places.repeats:
            # An infinite logit would make the density NaN.
            odds = jnp.where(allowed, jnp.log(rate) + log_sticks[:, None] + poses, -jnp.inf)
            field = dist.Bernoulli(logits=odds.clip(-1e4)).to_event(1)
            loads = jnp.asarray(numpyro.sample(OCCURS, field))
            z = jnp.asarray(numpyro.deterministic("Z", loads.max(-1)))
            if spreads is not None:
                degree = _amplitudes(places, jnp.asarray(spreads)[:, None]).expand(loads.shape)
                loads *= numpyro.sample("W", degree.mask(loads > 0).to_event(1))
            return z, loads
        z = jnp.asarray(numpyro.sample("Z", dist.Bernoulli(logits=log_odds(log_sticks))))
        logits = jnp.where(allowed, poses - jnp.log(places.positions)[pose], -jnp.inf)
        r = numpyro.sample("R", dist.CategoricalLogits(logits, validate_args=False).mask(z > 0))
        loads = z
        if spreads is not None:
            loads = z * numpyro.sample("W", _amplitudes(places, spreads).mask(z > 0))
    return z, loads[..., None] * (jnp.asarray(r)[..., None] == jnp.arange(places.n_transforms))


def convolved(places: Places, features: Array, loads: Array) -> Array:
    """Render features that add up into images, (rows, height, width, channels), by a convolution.

    Args:
        places: the poses and centres at which a feature may occur.
        features: (features, values), flat.
        loads: (rows, features, transforms) of each occurrence's amplitude, and 0 where there is
            none.
    """
    images = loads.reshape(len(loads), -1, *places.item).astype(features.dtype)
    boxes = places.posed(features).reshape(-1, *places.box, places.channels)[:, ::-1, ::-1]
    padding = [
        (box - 1 - middle, middle) for box, middle in zip(places.box, places.middle, strict=True)
    ]
    images = jnp.pad(images, [(0, 0), (0, 0), *padding], "wrap" if places.wraps else "constant")
    layouts = "NCHW", "IHWO", "NHWC"
    return lax.conv_general_dilated(
        images, boxes, (1, 1), "VALID", dimension_numbers=layouts, precision="highest"
    )


def _amplitudes(places: Places, spreads: Any) -> dist.Distribution:
    """The prior of an occurrence's amplitude: a normal about 1, truncated below.

    ``spreads`` is its scale for each feature. If ``places.signed``, it also takes a random sign.
    """
    size = dist.TruncatedNormal(1.0, spreads, low=floor(spreads))
    return _Signed(size) if places.signed else size


class _Signed(dist.Distribution):
    """The distribution of a positive variable, drawn from ``size``, times a fair random sign."""

    pytree_data_fields = ("size",)
    support = dist.constraints.real  # type: ignore[misc]

    def __init__(self, size: Any) -> None:
        self.size = size
        super().__init__(size.batch_shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        size_key, sign_key = jax.random.split(key)
        sizes = self.size.sample(size_key, sample_shape)
        return sizes * jax.random.rademacher(sign_key, sizes.shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.size.log_prob(jnp.abs(value)) - np.log(2)
