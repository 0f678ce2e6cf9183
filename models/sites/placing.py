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
    """Sample the transformed IBP's sites ``Z`` and ``R``, and add up each row's placed features.

    A row has a feature at most once, under one transformation. It runs inside the plate of columns.

    Args:
        placement: the transformations and their prior.
        features: (features, values), flat.
        log_sticks: each feature's log probability of being in a row.
        types: each feature's type, which sets the prior of its transformations.
        data: gives the number of rows and their shape.

    Returns:
        Z, (rows, features), and the sum of the placed features, (rows, *item).
    """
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
) -> tuple[Array, Array, Array]:
    """Sample the sites of each row's occurrences of features, and add the occurrences up.

    It runs inside the plate of columns.

    Args:
        placement: the ``Places`` at which a feature may occur.
        features: (features, values), flat.
        log_sticks: each feature's log stick.
        types: each feature's type, which sets the prior of its poses.
        rate: the odds of an occurrence at one place under a stick of 1, or None without repeats.
        data: gives the number of rows and their shape.
        is_graded: whether each occurrence has an amplitude.

    Returns:
        Z, (rows, features); the sum of the placed features, (rows, *item); and their loads, (rows,
        features, transforms).
    """
    places = cast(Places, placement)
    z, loads = sample_loads(places, is_graded, log_sticks, types, rate, data.rows)
    return z, convolved(places, features, loads).reshape(data.rows, *data.item), loads


def sample_occluding(
    placement: Placement,
    features: Array,
    log_sticks: Array,
    types: Array,
    rate: Array | None,
    data: ModelData,
) -> tuple[Array, Any, Array]:
    """Sample the places and depths of opaque features in each row, and render what shows.

    It runs inside the plate of columns.

    Args:
        placement: the ``Places`` at which a feature may occur.
        features: (features, pixels, channels + 1) of appearances, with the mask last.
        log_sticks: each feature's log stick.
        types: each feature's type, which sets the prior of its poses.
        rate: the odds of an occurrence at one place under a stick of 1, or None without repeats.
        data: gives the number of rows and their shape.

    Returns:
        Z, (rows, features); a pair for the likelihood, of the nearest appearance at each pixel and
        a mask of the pixels that some feature covers; and the loads, (rows, features, transforms).
    """
    places = cast(Places, placement)
    z, loads = sample_loads(places, False, log_sticks, types, rate, data.rows)
    shown = composited(places, features, sample_depths(places, z, loads))
    appearances = shown[..., :-1].reshape(data.rows, *data.item)
    mask = shown[..., -1:].reshape(data.rows, *data.item[:2], *[1] * len(data.item[2:]))
    return z, (appearances, mask), loads


def sample_rate(placement: Placement) -> Array:
    """Sample the odds that a feature with a stick of 1 occurs at one place, under repeats.

    The site's prior is exponential, with a mean of 1 over a feature's area. It must run outside the
    plate of columns.
    """
    return jnp.asarray(numpyro.sample(RATE, dist.Exponential(float(cast(Places, placement).area))))
