"""A joint draw from a different Gaussian in every row, by matrix products alone.

Each row's precision is a shared matrix with some of its variables masked out, so factorising them
all would cost a Cholesky decomposition for each row. This solves a perturbed system by a few steps
of conjugate gradients instead, and a Metropolis test makes up for any error that is left
(Gilavert, Moussaoui and Idier, 2015). Where the solve is exact, the draw is an independent one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

SOLVER_STEPS = 3
"""Steps of conjugate gradients. They are exact for a row that masks fewer variables than this."""

RIDGE = 1e-6
"""The share by which a diagonal is raised, so that float32 can always factorise the matrix."""


def root_of(matrix: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """The lower Cholesky factor of a positive definite matrix."""
    return jnp.linalg.cholesky(matrix + RIDGE * jnp.diag(jnp.diag(matrix)))


def restricted(matrix: Float[Array, "size size"], kept: Bool[Array, " size"]) -> Array:
    """A matrix with the identity in place of the rows and columns that are not ``kept``."""
    return jnp.where(kept[:, None] & kept, matrix, jnp.eye(len(kept), dtype=matrix.dtype))


def inverse_of(matrix: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """The inverse of a positive definite matrix."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    inverse_root = solve_triangular(root_of(matrix), identity, lower=True)
    return inverse_root.T @ inverse_root


def redrawn(
    values: Float[Array, "size rows"],
    free: Bool[Array, "size rows"],
    perturbed_gradient: Float[Array, "size rows"],
    times_precision: Callable[[Array], Array],
    times_covariance: Callable[[Array], Array],
    uniforms: Float[Array, " rows"],
) -> tuple[Float[Array, "size rows"], Bool[Array, " rows"]]:
    """Redraw each row's ``free`` variables together, given its others, under a Gaussian density.

    Args:
        values: the current values.
        free: which of them to redraw.
        perturbed_gradient: the log density's gradient at ``values``, plus a fresh normal draw whose
            covariance is the row's precision.
        times_precision: multiplies each row's vector by its precision.
        times_covariance: multiplies it by roughly the inverse of that. It only speeds the solver.
        uniforms: for the Metropolis tests.

    Returns:
        The new values, and which rows took them.
    """

    def masked_product(vectors: Array) -> Array:
        return jnp.where(free, times_precision(vectors), 0)

    def solver_step(_: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        solution, residual, direction, last_size = carry
        guess = jnp.where(free, times_covariance(residual), 0)
        size = (guess * residual).sum(0)
        direction = guess + size / last_size * direction
        image = masked_product(direction)
        length = size / ((direction * image).sum(0) + 1e-30)
        return solution + length * direction, residual - length * image, direction, size + 1e-30

    # Given this target, the log density of x is x·(target - precision x), which is the same at x
    # and at its reflection, the exact solution less x. The solver must see nothing but the target.
    current = jnp.where(free, values, 0)
    target = 2 * masked_product(current) + jnp.where(free, perturbed_gradient, 0)
    zeros = jnp.zeros_like(target)
    start = zeros, target, zeros, jnp.ones_like(uniforms)
    solution, residual, _, _ = lax.fori_loop(0, SOLVER_STEPS, solver_step, start)
    reflected = solution - current
    accepted = jnp.log(uniforms) < ((reflected - current) * residual).sum(0)
    return jnp.where(free & accepted, reflected, values), accepted
