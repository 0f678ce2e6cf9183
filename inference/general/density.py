"""A NumPyro program as the general engine sees it: its sites, and the terms of its log density."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

Values = dict[str, Any]
"""Arrays by the names of their sites."""

FUSED_FROM = 2**12
"""From this many values of data, a quick program is worth more than a quick compilation."""


class Site(NamedTuple):
    """The shape of a site's value, and which of its axes run over the rows and the features."""

    shape: tuple[int, ...]
    row_axis: int | None = None
    feature_axes: tuple[int, ...] = ()

    def reordered(self, array: Any, order: Any) -> Any:
        """An array of this site's, with its features in the given order."""
        for axis in self.feature_axes:
            array = array.take(order, axis)
        return array

    def along(self, vector: Any, axis: int) -> Any:
        """A vector, reshaped to broadcast along one of this site's axes."""
        return vector.reshape([-1 if i == axis else 1 for i in range(len(self.shape))])


class Gauge(NamedTuple):
    """Sites that can trade their scale for each other, one feature at a time.

    Attributes:
        amplitude: the site with a value for each row and feature.
        partners: the features' sites whose values shrink as those grow.
        positive: any of those sites that are held as logarithms.
    """

    amplitude: str
    partners: tuple[str, ...]
    positive: tuple[str, ...]


class Evaluation(NamedTuple):
    """One run of a program. The compiler drops whatever part of it a kernel does not use.

    Attributes:
        terms: each sampled site's log density, not added up over its batch. A latent site's
            includes the Jacobian of its constraint.
        values: each latent and deterministic site's value, constrained.
        normals: the mean and deviation of each latent site that has a Gaussian prior.
        break_scales: about how long each break is under its prior.
        log_joint: the program's log density, with no Jacobians.
        log_likelihood: the part of that from the observed sites.
    """

    terms: Values
    values: Values
    normals: dict[str, tuple[Array, Array]]
    break_scales: Array
    log_joint: Array
    log_likelihood: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """What is fixed when a program's kernels are compiled.

    Attributes:
        evaluate: takes the program's arrays, Z as (features, rows), the breaks and the other latent
            sites' unconstrained values, and gives an ``Evaluation``.
        presence, breaks: the names of Z's site, and of the site of the sticks' breaks.
        latent: the other latent sites, which are all continuous, with their unconstrained shapes.
        observed: the names of the observed sites and factors.
        on_z, on_breaks: the other sites whose terms depend on Z, and on the breaks.
        row_axes: for each of ``on_z`` that seems to have a separate term for each row, its axis.
            This guess only shapes proposals.
        elliptical: the Gaussian sites whose priors depend neither on each other nor on the breaks.
        above_breaks: the sites that the breaks' prior depends on, such as α.
        gauge: the sites that seem to trade their scale, if any. This too only shapes proposals.
        offsets: for each site whose values seem to be added to an offset by the rows that have its
            feature, the name of that offset's site. This shapes the mass matrix.
    """

    evaluate: Callable[[Any, Array, Array, Values], Evaluation]
    presence: str
    breaks: str
    latent: Mapping[str, Site]
    observed: tuple[str, ...]
    on_z: tuple[str, ...]
    on_breaks: tuple[str, ...]
    row_axes: Mapping[str, int]
    elliptical: tuple[str, ...]
    above_breaks: tuple[str, ...]
    gauge: Gauge | None = None
    offsets: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def coupled(self) -> bool:
        """Whether some term ties one row's z to another's."""
        return len(self.row_axes) < len(self.on_z)

    def reordered(self, values: Values, order: Any) -> Values:
        """The latent sites' arrays, with their features in the given order."""
        return {name: self.latent[name].reordered(array, order) for name, array in values.items()}


class Density(NamedTuple):
    """A target with its arrays, which are the data and whatever else the program closed over."""

    target: Target
    arrays: Any

    def at(self, z: Array, breaks: Array, values: Values) -> Evaluation:
        """Run the program at this Z, which is (features, rows), and these other latent values."""
        return self.target.evaluate(self.arrays, z, breaks, values)


def subtotals(terms: Values, names: Iterable[str]) -> Values:
    """The named terms, each added up over all but its first axis, to be compared by ``change``."""
    arrays = {name: jnp.atleast_1d(terms[name]) for name in names}
    return {name: array.sum(tuple(range(1, array.ndim))) for name, array in arrays.items()}


def change(old: Values, new: Values) -> Array:
    """The change in the sum of some terms. They are subtracted first, for float32's precision."""
    steps = (jnp.where(new[name] == old[name], 0, new[name] - old[name]).sum() for name in old)
    return sum(steps, jnp.float32(0))
