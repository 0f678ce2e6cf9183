"""The sites that say where each row has each feature, and what the placed features come to.

Each function runs inside the plate of columns, and gives Z and what the likelihood observes.
"""

from __future__ import annotations

from typing import Any, cast

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution

from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.placements.places import Places
from ibpzoo.models.sites.data import ModelData
from ibpzoo.models.sites.features import sample_presence
from ibpzoo.models.sites.occlusion import composited, sample_depths
from ibpzoo.models.sites.occurrences import RATE, convolved, sample_loads
from ibpzoo.models.transforms.anchored_poses import AnchoredPoses


def sample_placed(
    placement: Placement, features: Array, log_sticks: Array, types: Array, data: ModelData
) -> tuple[Array, Array]:
    """The transformed IBP itself: a row has a feature or not, under one transformation, ``R``."""
    r_prior = placement.r_prior
    with numpyro.plate("rows", data.rows):
        z = sample_presence(log_sticks)
        choice: Distribution
        if r_prior.identity is None:
            choice = dist.CategoricalLogits(r_prior.table(types), validate_args=False)
        else:
            choice = AnchoredPoses(r_prior, types, z)
        r = jnp.asarray(numpyro.sample("R", choice))
    return z, placement.render(features, z.T > 0, r.T).reshape(data.rows, *data.item)


def sample_added(
    placement: Placement,
    features: Array,
    log_sticks: Array,
    types: Array,
    rate: Array | None,
    data: ModelData,
    is_graded: bool,
) -> tuple[Array, Array]:
    """Occurrences that add up. With a ``rate`` they may repeat, and may each be graded."""
    places = cast(Places, placement)
    z, loads = sample_loads(places, is_graded, log_sticks, types, rate, data.rows)
    return z, convolved(places, features, loads).reshape(data.rows, *data.item)


def sample_occluding(
    placement: Placement,
    features: Array,
    log_sticks: Array,
    types: Array,
    rate: Array | None,
    data: ModelData,
) -> tuple[Array, Any]:
    """Occurrences that hide each other. The likelihood gets the looks that show, and their mask."""
    places = cast(Places, placement)
    z, loads = sample_loads(places, False, log_sticks, types, rate, data.rows)
    shown = composited(places, features, sample_depths(places, z, loads))
    looks = shown[..., :-1].reshape(data.rows, *data.item)
    mask = shown[..., -1:].reshape(data.rows, *data.item[:2], *[1] * len(data.item[2:]))
    return z, (looks, mask)


def sample_rate(placement: Placement) -> Array:
    """Outside that plate, for repeats: an occurrence's odds at one place under a stick of 1."""
    return jnp.asarray(numpyro.sample(RATE, dist.Exponential(float(cast(Places, placement).area))))
