"""The covariance of a row's amplitudes, which is inverse Wishart.

The variances are free, though a feature's values could take them in. That is parameter expansion
(Ghosh and Dunson, 2009): a feature's strength is then redrawn whole in each sweep, where with a
fixed variance it would creep.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from ibpzoo.inference.graded.rows import amplitudes_of
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.correlation import SPARE_DEGREES, WISHART_SCALE, PrecisionRoot
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.masked_normal import inverse_of, restricted, root_of
from ibpzoo.inference.numerics.randomness import normal, split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.numerics.student import gamma
from ibpzoo.inference.runtime.devices import own_key, sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


def covariance_of(state: State) -> Float[Array, "features features"]:
    """The covariance of a row's amplitudes."""
    return inverse_of(state.of(PrecisionRoot).precision)


def marginal_precision(state: State, kept: Bool[Array, " features"]) -> Array:
    """The precision of the ``kept`` features' amplitudes, with the others' summed out.

    The others have the identity's rows and columns.
    """
    return inverse_of(restricted(covariance_of(state), kept))


def draw_covariance(key: Key, problem: Problem, state: State) -> State:
    """Redraw the covariance given the amplitudes of the features in use, and then the others'.

    Bartlett's decomposition regresses each amplitude on those before it, and the regressions are
    independent. With the unused features last, theirs follow the prior.
    """
    diagonal_key, regression_key, rotation_key, rows_key = split(key, 4)
    size = state.size
    is_unused = state.counts == 0
    order = jnp.argsort(is_unused)
    places = jnp.argsort(order)
    used = ~is_unused[order]
    identity = jnp.eye(size, dtype=jnp.float32)
    amplitudes = jnp.where(used[:, None] & problem.data.row_mask, amplitudes_of(state)[order], 0)

    scatter = sum_over_devices(amplitudes @ amplitudes.T) + WISHART_SCALE * identity
    degrees = SPARE_DEGREES + 1 + jnp.arange(size, dtype=jnp.float32) + used * problem.data.n
    bartlett = jnp.tril(normal(regression_key, (size, size)), -1)
    bartlett += jnp.diag(jnp.sqrt(2 * gamma(diagonal_key, degrees.astype(jnp.float32) / 2)))
    from_posterior = bartlett @ solve_triangular(root_of(scatter), identity, lower=True)
    whitening = jnp.where(used[:, None], from_posterior, bartlett / WISHART_SCALE**0.5)

    # The whitened amplitudes are standard normals. Those of the features in use stay as they are.
    colouring = solve_triangular(whitening, identity, lower=True)
    fresh = normal(own_key(rows_key), amplitudes.shape)
    drawn = colouring @ jnp.where(used[:, None], whitening @ amplitudes, fresh)
    amplitudes = jnp.where(is_unused[:, None], drawn[places], amplitudes_of(state))

    # Given the precision, its root is any one of them times a uniform set of orthonormal rows.
    shocks = normal(rotation_key, (size, size + SPARE_DEGREES))
    orthonormal = solve_triangular(root_of(shocks @ shocks.T), shocks, lower=True)
    root = (whitening.T @ orthonormal)[places]
    return state.having(RowAmplitudes(amplitudes), PrecisionRoot(root))
