"""One posterior draw of all that rows share, under which new rows are explained."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import PartVariables, Variables

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class PosteriorDraw(NamedTuple):
    """The shared variables of one draw, in the kernels' units. The features in use come first.

    Attributes:
        features, log_sticks, types, params, parts: as in a ``State``.
        offset: what the features are added to. If the rows' inputs add to it, it has an entry
            for each row that is being explained.
        in_use: how many features are in use. No row may have another.
    """

    features: Float[Array, "features values"]
    offset: Float[Array, "*lines pixels"]
    log_sticks: Float[Array, " features"]
    types: Int[Array, " features"]
    params: Params
    in_use: Array
    parts: PartVariables

    def of(self, kind: type[Variables]) -> Variables:
        """The draw's variables of class ``kind``, which one of the model's parts owns."""
        return self.parts[kind.__name__]

    def activation(self, problem: Problem, z: Array, r: Array) -> Float[Array, "rows pixels"]:
        """The offset plus the placed features, for rows with these (features, rows) of z and r."""
        return self.offset + problem.placement.render(self.features, z, r)

    def log_prior(self, problem: Problem, z: Array, r: Array) -> Float[Array, " rows"]:
        """The log prior of each row's z and r, with r summed out where it lacks the feature.

        ``z`` and ``r`` are (features, rows): which features each row has, and their
        transformations.
        """
        present, absent = problem.prior.log_chances(self, problem.data)
        placed = present + problem.placement.r_prior.log_prob(self.types[:, None], r)
        is_used = jnp.arange(len(self.features))[:, None] < self.in_use
        return jnp.where(is_used, jnp.where(z, placed, absent), 0).sum(0)
