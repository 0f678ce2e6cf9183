"""The level of a whitened signal's noise, which may change from one stretch to the next.

The innovations of a stretch share a gamma weight on their precision, so they are multivariate t.
A burst of noise then costs what it is worth, and need not be explained by events.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Part, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics import student
from ibpzoo.inference.numerics.randomness import fold_in
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.lists import activation_of, places_of
from ibpzoo.inference.recordings.places import WhitenedPlaces
from ibpzoo.inference.runtime.devices import device, sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Float

DEGREES = 4.0
"""The degrees of freedom of a stretch. Nine in ten then have from 0.65 to 2.4 times the noise."""


class StretchWeights(NamedTuple):
    """The factor on the noise's precision in each stretch of each channel."""

    stretch_weights: Float[Array, "rows stretches channels"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Innovations(Part):
    """The part that makes a whitened signal's density that of the recording itself.

    Attributes:
        stretch: for how many samples the noise keeps a level, or 0 if it has only one.
    """

    stretch: int = dataclasses.field(metadata={"static": True})

    def initial(self, problem: Problem, size: int) -> tuple[Any, ...]:
        if not self.stretch:
            return ()
        places = places_of(problem)
        shape = problem.data.padded, -(-places.pixels // self.stretch), places.channels
        return (StretchWeights(jnp.ones(shape, jnp.float32)),)

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        return (Move("noise_levels", _draw_levels),) if self.stretch else ()

    def completed(self, data: Data, state: State) -> Data:
        if not self.stretch:
            return data
        by_sample = jnp.repeat(state.of(StretchWeights).stretch_weights, self.stretch, 1)
        return dataclasses.replace(
            data, weights=by_sample.reshape(data.padded, -1)[:, : data.pixels]
        )

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The recording's log density, less the white Gaussian one that the likelihood counts."""
        counts, squares = self._sums(problem, state)
        white = -(counts * math.log(math.tau) + squares) / 2
        return sum_over_devices((self._log_densities(problem, counts, squares) - white).sum())

    def log_likelihoods(self, problem: Problem, state: State) -> Float[Array, " rows"]:
        """Each row's log density in the kernels' units, with the stretches' weights summed out."""
        counts, squares = self._sums(problem, state)
        scale = counts * jnp.log(state.params["noise"])
        return (self._log_densities(problem, counts, squares) - scale).sum((1, 2))

    def refitted(self, problem: Problem, state: State) -> State:
        return self.reweighted(None, problem, state)

    def reweighted(self, keys: Key | None, problem: Problem, state: State) -> State:
        """The state with its weights drawn, by a key for each row, or with None at their means."""
        if not self.stretch:
            return state
        counts, squares = self._sums(problem, state)
        shapes = (DEGREES + counts) / 2
        drawn = shapes if keys is None else jax.vmap(student.gamma)(keys, shapes)
        return state.having(StretchWeights(drawn / ((DEGREES + squares) / 2)))

    def _sums(self, problem: Problem, state: State) -> tuple[Array, Array]:
        """How many innovations each stretch has, and their sum of squares in units of the noise."""
        places = places_of(problem)
        data = problem.data
        seen = jnp.broadcast_to(data.row_mask[:, None], data.x.shape)
        seen = seen if data.observed is None else seen & data.observed
        errors = jnp.where(seen, data.x - activation_of(places, state), 0) / state.params["noise"]
        length = self.stretch or places.pixels

        def summed(values: Array) -> Array:
            values = jnp.pad(values, [(0, 0), (0, -places.pixels % length * places.channels)])
            stretches = values.reshape(len(values), -1, length, places.channels)
            return jnp.einsum("nslc,l->nsc", stretches, jnp.ones(length, jnp.float32))

        return summed(seen.astype(jnp.float32)), summed(errors**2)

    def _log_densities(self, problem: Problem, counts: Array, squares: Array) -> Array:
        """Each stretch's log density if the noise's scale is 1, with the filter's Jacobian."""
        jacobian = counts * jnp.log(cast(WhitenedPlaces, problem.placement).filters[:, 0])
        if not self.stretch:
            return jacobian - (counts * math.log(math.tau) + squares) / 2
        shapes = (DEGREES + counts) / 2
        constant = (
            gammaln(shapes) - math.lgamma(DEGREES / 2) - counts * math.log(math.pi * DEGREES) / 2
        )
        return jacobian + constant - shapes * jnp.log1p(squares / DEGREES)


def _draw_levels(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw every stretch's weight from its gamma conditional."""
    rows = problem.data.padded
    keys = fold_in(key, jnp.arange(rows) + rows * device())
    return problem.parts_of(Innovations)[0].reweighted(keys, problem, state), Info()
