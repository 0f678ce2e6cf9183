"""Each continuous value's precision given Z, which scales the search's steps and those of NUTS.

A feature's values are as wide as their prior while no row has it, and narrow once many do, so no
fixed mass matrix serves. A value's precision is modelled as its prior's curvature, plus so much for
each row that bears on it. As NUTS holds Z fixed, a mass matrix that depends on Z is valid.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.general.density import Site, Target, Values

MOST_RISE = 100.0
"""One measurement counts as at most this many times the present precision, as it may overflow."""

POOLING = 0.02
"""A feature's curvature leans on all the features', with this share of their mean exposure."""


class Curvature(NamedTuple):
    """Running means for each latent site. A site with a row axis has one for all the rows.

    Attributes:
        prior: the curvature that does not depend on Z.
        data: the curvature from the rows that have the feature.
        exposure: how many such rows there were.
    """

    prior: Values
    data: Values
    exposure: Values

    def precisions(self, target: Target, z: Array, centred: bool = False) -> Values:
        """Each latent value's precision, if the rows have the features ``z``.

        If ``centred``, any offset makes up for a change in a feature's values, on average.
        """
        result = {}
        for name, site in target.latent.items():
            data, exposure = (
                means[name].mean(site.feature_axes, keepdims=True) for means in self[1:]
            )
            per_row = (self.data[name] + POOLING * data) / (
                self.exposure[name] + POOLING * exposure + 1e-12
            )
            if centred and name in target.offsets:
                lacking = 1 - z.sum(1, dtype=jnp.float32) / (z.shape[1] + 1)
                per_row *= site.along(lacking, site.feature_axes[0])
            precision = self.prior[name] + exposure_of(site, z) * per_row
            if name in target.above_breaks:  # each feature in use tells about as much of log α
                precision += z.any(1).sum(dtype=jnp.float32) + 1
            result[name] = jnp.broadcast_to(precision + 1e-30, site.shape)
        return result

    def updated(
        self, target: Target, z: Array, prior: Values, data: Values, rate: Any
    ) -> Curvature:
        """The running means, moved by the share ``rate`` towards a new measurement.

        ``prior`` and ``data`` hold each value's measured curvature from the priors and the rest.
        """
        precisions = self.precisions(target, z)
        new = Curvature({}, {}, {})
        for name, site in target.latent.items():
            exposure = jnp.broadcast_to(exposure_of(site, z), site.shape)
            of_prior, of_data = (
                jnp.fmin(part[name], MOST_RISE * precisions[name]) for part in (prior, data)
            )
            measured = of_prior + (exposure == 0) * of_data, (exposure > 0) * of_data, exposure
            for means, old, array in zip(new, self, measured, strict=True):
                if site.row_axis is not None:
                    array = array.mean(site.row_axis, keepdims=True)
                means[name] = old[name] + rate * (array - old[name])
        return new

    def reordered(self, target: Target, order: Any) -> Curvature:
        """A copy of the curvature's running means, with the features in the given order."""
        return Curvature(*(target.reordered(means, order) for means in self))


def exposure_of(site: Site, z: Array) -> Array:
    """How many rows, or pairs of rows, bear on each of a site's values. It broadcasts to them."""
    if site.row_axis is not None and site.feature_axes:
        rows = site.along(jnp.arange(z.shape[1]), site.row_axis)
        return z[site.along(jnp.arange(len(z)), site.feature_axes[0]), rows].astype(jnp.float32)
    counts = z.sum(1).astype(jnp.float32)
    return math.prod((site.along(counts, axis) for axis in site.feature_axes), start=jnp.float32(1))
