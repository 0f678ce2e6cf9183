"""The general engine's moves of a program's continuous sites, with Z held."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

from ibpzoo.inference.general.density import Density, Values, change, subtotals
from ibpzoo.inference.numerics.elliptical import elliptical_step
from ibpzoo.inference.numerics.randomness import jax_key, normal, split
from ibpzoo.inference.numerics.splitmix import Key

MOST_DATA_PRECISION = 0.1
"""An ellipse serves a Gaussian value while the data adds less than this share to its precision."""

BREAK_SCALE = 0.5
"""The unit in which NUTS moves the log of a break, whose density falls steeply on one side."""


class Trajectory(NamedTuple):
    """Where one step of NUTS ended, its mean chance of acceptance, and whether it diverged."""

    breaks: Array
    values: Values
    acceptance: Array
    diverging: Array


def weak_among(precisions: Values, prior: Values) -> Values:
    """Marks the values to whose prior precision the data adds little."""
    return {name: precisions[name] < (1 + MOST_DATA_PRECISION) * prior[name] for name in prior}


def draw_gaussians(
    key: Key, density: Density, z: Array, breaks: Array, values: Values, weak: Values
) -> Values:
    """Redraw Gaussian values by one step of elliptical slice sampling.

    It moves only the values that ``weak`` marks: those of which the data says little, such as an
    unused feature's. It takes those across their prior at once, where a well determined value would
    shrink the ellipse for all. ``weak`` must not depend on ``values``.
    """
    names = density.target.elliptical
    if not names:
        return values
    here = density.at(z, breaks, values)
    old = subtotals(here.terms, (name for name in here.terms if name not in names))
    start, unravel = ravel_pytree({name: values[name] for name in names})
    means, scales = (ravel_pytree({n: here.normals[n][i] for n in names})[0] for i in (0, 1))
    moving = ravel_pytree({name: weak[name] for name in names})[0]

    def moved(shift: Array) -> Values:
        return values | unravel(start + jnp.where(moving, scales * shift[0], 0))

    def log_ratio(_: Array, shift: Array) -> Array:
        return change(old, subtotals(density.at(z, breaks, moved(shift)).terms, old))[None]

    standardised = ((start - means) / scales)[None]
    return moved(elliptical_step(key, standardised, 1.0, lambda x: x, log_ratio)[0] - standardised)


def nuts_step(
    key: Key,
    density: Density,
    z: Array,
    breaks: Array,
    values: Values,
    precisions: Values,
    weak: Values,
    loose: Array,
    step_size: Array,
    depth: int,
) -> Trajectory:
    """Make one step of NUTS over all the continuous sites.

    Args:
        precisions: the diagonal of the mass matrix, for each of ``values``.
        weak: marks the values of which the data says little. Gaussian ones move in a non-centred
            form, so that an unused feature's values do not hold their prior's scale in place.
        loose: marks the breaks that move too. They are those below the features in use, and
            they stretch with their prior, so that they do not hold α in place.
        step_size: the length of a leapfrog step, in standard deviations.
        depth: a trajectory has at most 2 ** depth steps.
    """
    start_key, momentum_key, tree_key = split(key, 3)
    flat, unravel = ravel_pytree(values)
    scales = ravel_pytree(precisions)[0] ** -0.5
    size, shares = len(breaks), z.mean(1, dtype=jnp.float32)
    # A break that is held leaves its coordinate as an auxiliary standard normal.
    start = jnp.append(jnp.where(loose, 0, normal(start_key, (size,))), jnp.zeros_like(flat))
    here = density.at(z, breaks, values)
    old = subtotals(here.terms, here.terms)

    def position(u: Array) -> tuple[Array, Values, Array]:
        """The breaks and the values at some coordinates, and the log Jacobian of that map."""
        u = u.astype(jnp.float32)
        log_jacobian = jnp.float32(0)
        steps = unravel(scales * u[size:])
        # A feature's values move with its offset, so that the mean row stays as it is.
        for name, offset in density.target.offsets.items():
            axis = density.target.latent[name].feature_axes[0]
            mean_step = jnp.tensordot(shares, steps[name], (0, axis))
            steps[offset] -= mean_step.reshape(steps[offset].shape)
        moved = {name: values[name] + steps[name] for name in values}

        standard_steps = unravel(u[size:])
        for name, (mean, scale) in density.at(z, breaks, moved).normals.items():
            old_mean, old_scale = here.normals[name]
            standardised = (values[name] - old_mean) / old_scale + standard_steps[name]
            moved[name] = jnp.where(weak[name], mean + scale * standardised, moved[name])
            log_jacobian += jnp.where(weak[name], jnp.log(scale / old_scale), 0).sum()

        growth = density.at(z, breaks, moved).break_scales / here.break_scales
        stretch = jnp.where(loose, BREAK_SCALE * u[:size] + jnp.log(growth), 0)
        return breaks * jnp.exp(stretch), moved, log_jacobian + stretch.sum()

    def potential(u: Array) -> Array:
        new_breaks, moved, log_jacobian = position(u)
        new = subtotals(density.at(z, new_breaks, moved).terms, old)
        log_ratio = log_jacobian + sum((new[name] - old[name]).sum() for name in old)
        return jnp.where(loose, 0, u[:size] ** 2 / 2).sum() - log_ratio

    start = start.astype(float)
    begin, leapfrog = velocity_verlet(potential, euclidean_kinetic_energy)
    tree = build_tree(
        leapfrog,
        euclidean_kinetic_energy,
        begin(start, normal(momentum_key, start.shape).astype(float)),
        jnp.ones_like(start),
        step_size.astype(float),
        jax_key(tree_key),
        max_tree_depth=depth,
    )
    acceptance = jnp.nan_to_num(tree.sum_accept_probs / tree.num_proposals)
    return Trajectory(
        *position(tree.z_proposal)[:2], acceptance.astype(jnp.float32), tree.diverging
    )
