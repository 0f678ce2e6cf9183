"""Explaining new rows under one draw of a model with latent values or amplitudes.

No sum over a row's explanations is possible there, so each row has a Gibbs chain of its own.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.correlation import NormalAmplitude, Precision
from ibpzoo.inference.interfaces.link import Latent, Link, cuts_in
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.tails import WILD
from ibpzoo.inference.kernels.joint_amplitudes import JointAmplitudes
from ibpzoo.inference.numerics.chains import choose, when
from ibpzoo.inference.numerics.gaussian_tails import normal_below
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, uniform
from ibpzoo.inference.predict.new_rows import row_keys
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Float

KEPT = 8
"""The latent values of this many last sweeps are returned."""

WITH_OLD_VALUES = 2
"""For this many first sweeps the latent values are held, so that the loads can catch up."""

SURE = -1e-6
"""Every row has a feature whose log stick is above this."""


class Walk(NamedTuple):
    """What each new row's Gibbs chain has reached and averaged."""

    latent: Float[Array, "kept pixels rows"]
    """The latent values of the last ``KEPT`` sweeps, oldest first."""
    loads: Float[Array, "features rows"]
    """The last sweep's z times the amplitude w."""
    moments: Float[Array, "3 features rows"]
    """The means of z, z·w and z·w²."""


@compiled(repeated=True, fused_from=0)  # without that, drawing latent values is ten times slower
def walk(
    problem: Problem,
    given: PosteriorDraw,
    seed: Seeds,
    row_seeds: Seeds,
    latent: Float[Array, "pixels rows"],
    loads: Float[Array | np.ndarray, "features rows"],
    settling: Array | int,
    averaged: Array | int,
) -> Walk:
    """Run a Gibbs chain over each row's features and latent values, under one posterior draw.

    The starting values may be from a chain under another draw.

    Args:
        given: the posterior draw.
        seed, row_seeds: a row's random numbers come from the seed and its own row seed.
        latent: the latent values to start from.
        loads: z times the amplitude, to start from. A NaN starts at its ridge regression estimate.
        settling: how many sweeps of burn-in to run, after ``WITH_OLD_VALUES`` first sweeps.
        averaged: how many further sweeps the moments are averaged over.
    """
    link = cast(Link, problem.link)
    tile = problem.data.tile(0)
    size = len(given.features)
    settling = settling + WITH_OLD_VALUES
    features = given.features * (jnp.arange(size) < given.in_use)[:, None]
    weighted = features / given.params["noise"] ** 2
    # Missing values are summed out. Drawn, they would hold the features where they are.
    seen = link.observed(tile)
    tails = problem.tails
    unweighted = seen.astype(jnp.float32), weighted * features @ seen.astype(jnp.float32)

    correlation = given.parts.get(Precision.__name__)
    extra = 0
    if correlation:
        common = (jnp.arange(size) < given.in_use) & (given.log_sticks > -math.log(2))
        scaled = features / given.params["noise"]
        joint = JointAmplitudes.of(scaled, correlation.precision, common, has_weights=True)
        covariances = joint.by_row(seen)
        extra = 1 + joint.normals_needed(has_weights=True)
        # If every row is sure to have every feature, the joint draw leaves no more to do.
        is_sure = common & (given.log_sticks > SURE)
        is_dense = (is_sure.sum() == given.in_use) & (tails is None)

    def sweep(i: Array, carry: tuple[Array, Array, Walk]) -> tuple[Array, Array, Walk]:
        latent, amplitudes, (kept, loads, sums) = carry
        u = row_uniforms(seed, row_seeds, i, link.uniforms + 2 * size + extra)
        u, joint_u = u[: len(u) - extra], u[len(u) - extra :]
        (observed, precisions) = unweighted
        weights = None
        if tails:
            draw = jax.vmap(tails.weights, (0, None, 1, 1))
            keys = jax.vmap(lambda key: fold_in(key, 0))(row_keys(seed, row_seeds, i))
            weights = draw(keys, given.params, latent - latent_mean(given, loads), seen)
            observed = seen * weights.T
            precisions = weighted * features @ observed

        def redrawn() -> Array:
            distribution = Latent.of(
                latent_mean(given, loads), given.params, cuts_in(given.parts), weights
            )
            return link.draw(u[2 * size :], tile, distribution, latent)

        new = when(i >= WITH_OLD_VALUES, redrawn, latent)

        if correlation:
            z = (loads != 0) | is_sure[:, None]  # a load that was not carried over starts at 0
            errors = (new - latent_mean(given, loads)) / jnp.reshape(given.params["noise"], (-1, 1))
            normals = normal_below(joint_u[1:], jnp.float32(jnp.inf))
            amplitudes = joint.draw(
                normals, joint_u[0], errors, observed, z, amplitudes, covariances
            )
            loads = z * amplitudes

        def visit(k: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (residual, change, amplitudes, loads, sums) = carry
            # The last feature's change is applied only now. In its own step, XLA would work it out
            # again for every cell.
            residual -= observed * features[k - 1][:, None] * change
            prior: Any = problem.rows.amplitudes
            if correlation:
                prior = NormalAmplitude.given_others(correlation.precision, amplitudes, k)
            precision = precisions[k]
            pull = weighted[k] @ residual + precision * loads[k]
            evidence = prior.evidence(pull, precision) if prior else pull - precision / 2
            chance = jax.nn.sigmoid(problem.prior.log_odds(given, k, tile) + evidence)
            w = prior.draw(u[size + k], pull, precision) if prior else jnp.ones_like(pull)
            moments = (i >= settling) * chance * jnp.stack([w**0, w, w**2])
            new_load = (u[k] < chance) * w
            change = new_load - loads[k]
            if correlation:  # a row that lacks the feature still has an amplitude, from the prior
                amplitudes = amplitudes.at[k].set(
                    jnp.where(u[k] < chance, w, prior.draw(u[size + k]))
                )
            loads, sums = loads.at[k].set(new_load), sums.at[:, k].add(moments)
            return residual, change, amplitudes, loads, sums

        residual = observed * (new - latent_mean(given, loads))
        start = residual, jnp.zeros_like(loads[0]), amplitudes, loads, sums
        visits = jnp.where(is_dense, 0, given.in_use) if correlation else given.in_use
        scanned = lax.fori_loop(0, visits, visit, start)[2:]
        if correlation:
            moments = (i >= settling) * jnp.stack([loads != 0, loads, loads**2])
            scanned = choose(is_dense, (amplitudes, loads, sums + moments), scanned)
        amplitudes, loads, sums = scanned
        return new, amplitudes, Walk(kept.at[i % KEPT].set(new), loads, sums)

    ridge = weighted @ features.T + jnp.eye(size, dtype=features.dtype)
    centred = latent - jnp.atleast_2d(given.offset).T
    regressed = jnp.linalg.solve(ridge, weighted) @ (
        centred.clip(-WILD, WILD) if tails else centred
    )
    loads = jnp.where(jnp.isnan(loads), regressed, loads)
    kept = jnp.zeros((KEPT, *latent.shape), "f4")
    sums = jnp.zeros((3, *loads.shape), "f4")
    last = lax.fori_loop(0, settling + averaged, sweep, (latent, loads, Walk(kept, loads, sums)))[2]
    return Walk(
        jnp.roll(last.latent, -(settling + averaged), 0), last.loads, last.moments / averaged
    )


@compiled(repeated=True)
def log_probability(
    problem: Problem,
    given: PosteriorDraw,
    seed: Seeds,
    row_seeds: Seeds,
    path: Walk,
    samples: Array | int,
) -> Float[Array, " rows"]:
    """The log of an unbiased estimate of each row's probability, by importance sampling.

    The proposal draws each feature independently, and its amplitude from a logistic distribution.

    Args:
        given: the posterior draw under which the rows are scored.
        seed, row_seeds: a row's random numbers come from the seed and its own row seed.
        path: a walk under that draw, whose moments the proposal follows.
        samples: how many importance samples to draw.
    """
    link = cast(Link, problem.link)
    tile = problem.data.tile(0)
    prior = problem.rows.amplitudes
    size = len(given.features)
    used = (jnp.arange(size) < given.in_use)[:, None]
    log_present, log_absent = problem.prior.log_chances(given, tile)
    least = 0.2 / (given.in_use + 1)
    moments = path.moments
    chance = moments[0].clip(least, 1 - least)
    mean = moments[1] / (moments[0] + 1e-30)
    variance = (moments[2] / (moments[0] + 1e-30) - mean**2).clip(1e-6 * mean**2 + 1e-12)
    scale = 1.1 * jnp.sqrt(3 * variance) / math.pi

    def log_proposal(w: Array) -> Array:
        distance = jnp.abs(w - mean) / scale
        return -distance - 2 * jnp.log1p(jnp.exp(-distance)) - jnp.log(scale)

    def add(i: Array, total: Array) -> Array:
        u = row_uniforms(seed, row_seeds, -1 - i, 2 * size)
        z = used & (u[:size] < chance)
        w = jnp.ones_like(mean)
        present = log_present - jnp.log(chance)
        if prior:
            w = mean + scale * jnp.log(u[size:] / (1 - u[size:]))
            w = jnp.abs(w) if prior.positive else w
            folded = log_proposal(-w) if prior.positive else -jnp.inf
            present += prior.log_prob(w) - jnp.logaddexp(log_proposal(w), folded)
        log_ratios = jnp.where(z, present, log_absent - jnp.log1p(-chance))
        means = latent_mean(given, (z * w).astype(jnp.float32))
        fit = link.log_prob(
            tile, Latent.of(means, given.params, cuts_in(given.parts), tails=problem.tails)
        )
        return jnp.logaddexp(total, jnp.where(used, log_ratios, 0).sum(0) + fit)

    total = lax.fori_loop(0, samples, add, jnp.full(len(row_seeds), -jnp.inf, jnp.float32))
    return total - jnp.log(jnp.float32(samples))


def latent_mean(draw: PosteriorDraw, loads: Array) -> Array:
    """(pixels, rows): the mean of the latent values, the offset plus the features times ``loads``.

    ``loads`` is (features, rows). Only the features that the posterior draw has in use count.
    """
    used = jnp.arange(len(loads)) < draw.in_use
    return jnp.atleast_2d(draw.offset).T + draw.features.T @ (loads * used[:, None])


def row_uniforms(seed: Seeds, row_seeds: Seeds, step: Array, count: int) -> Array:
    """(count, rows): uniforms for one ``step``, each row's from ``seed`` and its own row seed."""
    return jax.vmap(lambda key: uniform(key, (count,)), out_axes=-1)(
        row_keys(seed, row_seeds, step)
    )
