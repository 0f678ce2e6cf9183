"""The general engine's exact sweep, and the compiled loop that records its draws."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.core.sweep import SWEEP_STREAM
from ibpzoo.inference.general.continuous import draw_gaussians, nuts_step, weak_among
from ibpzoo.inference.general.curvature import Curvature
from ibpzoo.inference.general.density import FUSED_FROM, Density, Target, Values
from ibpzoo.inference.general.gauge import draw_gauge
from ibpzoo.inference.general.presence import exact_scan, prior_log_chances
from ibpzoo.inference.general.sticks import draw_breaks, draw_order
from ibpzoo.inference.numerics.randomness import Seeds, key_for, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.programs import compiled

CHUNK = 20
"""The most sweeps that one call of ``sweeps`` makes."""

FIRST_STEP_SIZE = 0.3
"""NUTS starts with leapfrog steps of this many standard deviations."""


class Tuning(NamedTuple):
    """The settings of NUTS that a user may give to ``Kernel``, under NumPyro's names."""

    target_accept_prob: float = 0.8
    max_tree_depth: int = 6


class Chain(NamedTuple):
    """The state of one chain.

    Attributes:
        z: (features, rows), with the features in the order of their sticks.
        breaks: how far each log stick lies below the one before.
        values: the other latent sites, unconstrained.
        curvature: what the mass matrix follows from. Each feature takes its part with it.
        step_size: the length of a leapfrog step, in standard deviations.
        tied: whether the burn-in found that rows which look independent are not.
    """

    z: Any
    breaks: Any
    values: Values
    curvature: Curvature
    step_size: Any
    tied: Any = np.False_


class Record(NamedTuple):
    """What is kept of a sweep: each site's constrained value, and some numbers for diagnostics."""

    sites: Values
    stats: Values


def sweep(
    key: Key, density: Density, chain: Chain, number: Array, burn_in: Any, tuning: Tuning
) -> tuple[Chain, Array]:
    """Make sweep ``number`` of a chain, and return its new state and whether NUTS diverged.

    The step size and the scan adapt during the first ``burn_in`` sweeps. Every later one is exact.
    """
    target = density.target
    keys = iter(split(key, 8))
    z, breaks, values, curvature, step_size, tied = chain

    # A feature is visited by a chance that does not depend on Z, so skipping it is valid.
    expected_rows = jnp.exp(prior_log_chances(density, z, breaks, values)[1]).sum(1)
    visited = uniform(next(keys), breaks.shape) < expected_rows
    z, seems_tied = exact_scan(next(keys), density, z, breaks, values, visited, tied)
    tied |= seems_tied & (number < burn_in)

    breaks = draw_breaks(next(keys), density, z, breaks, values)
    order = draw_order(next(keys), density, z, breaks, values)
    z, values = z[order], target.reordered(values, order)
    curvature = curvature.reordered(target, order)

    weak = weak_among(curvature.precisions(target, z), curvature.prior)
    values = draw_gaussians(next(keys), density, z, breaks, values, weak)

    values = draw_gauge(next(keys), density, z, breaks, values)

    precisions = curvature.precisions(target, z, centred=True)
    loose = jnp.cumsum(z.any(1)[::-1])[::-1] == 0
    jittered = step_size * 1.3 * uniform(next(keys)) ** 0.5  # a few are small, for narrow places
    moved = nuts_step(
        next(keys),
        density,
        z,
        breaks,
        values,
        precisions,
        weak,
        loose,
        jittered,
        tuning.max_tree_depth,
    )
    rate = jnp.where(number < burn_in, 1 / (1 + number.astype(jnp.float32) / 10), 0)
    step_size *= jnp.exp(rate * (moved.acceptance - tuning.target_accept_prob))
    return Chain(z, moved.breaks, moved.values, curvature, step_size, tied), moved.diverging


def record_of(density: Density, chain: Chain, diverging: Array) -> Record:
    """The draw that a chain's state stands for."""
    found = density.at(chain.z, chain.breaks, chain.values)
    stats = {
        "n_active": chain.z.any(1).sum(dtype=jnp.int32),
        "log_joint": found.log_joint,
        "log_likelihood": found.log_likelihood,
        "diverging": diverging,
    }
    return Record(found.values | {density.target.presence: chain.z.T.astype(jnp.int8)}, stats)


@compiled("target", "tuning", repeated=True, fused_from=FUSED_FROM)
def sweeps(
    target: Target,
    tuning: Tuning,
    arrays: Any,
    chain: Chain,
    seed: Seeds,
    first: int,
    count: int,
    burn_in: int,
) -> tuple[Chain, Record]:
    """Make ``count`` sweeps of one chain, of which the first has the number ``first``.

    Returns its state, and a record with room for ``CHUNK`` draws, of which ``count`` are filled.
    """
    density = Density(target, arrays)

    def step(i: Array, carry: tuple[Chain, Record]) -> tuple[Chain, Record]:
        key = key_for(seed, SWEEP_STREAM, first + i)
        chain, diverging = sweep(key, density, carry[0], first + i, burn_in, tuning)
        record = record_of(density, chain, diverging)
        return chain, jax.tree.map(lambda kept, new: kept.at[i].set(new), carry[1], record)

    shapes = jax.eval_shape(lambda: record_of(density, chain, jnp.bool_(False)))
    empty = jax.tree.map(lambda one: jnp.zeros((CHUNK, *one.shape), one.dtype), shapes)
    return lax.fori_loop(jnp.int32(0), count, step, (chain, empty))
