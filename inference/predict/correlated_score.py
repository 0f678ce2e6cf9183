"""The probability of a new row under one draw of a model with correlated amplitudes."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from ibpzoo.inference.interfaces.correlation import Precision
from ibpzoo.inference.interfaces.link import Latent, Link, cuts_in
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.tails import DEGREES
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.numerics.masked_normal import inverse_of, restricted, root_of
from ibpzoo.inference.numerics.randomness import Seeds
from ibpzoo.inference.numerics.triangular import cholesky
from ibpzoo.inference.predict.sampled_rows import Walk, latent_mean, row_uniforms
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Float

CURVATURE_DRAWS = 16
"""How many draws of a cell's latent value measure how much the cell says about it."""

WIDER = 1.1
"""The proposal's standard deviations are widened by this factor, which keeps the weights tame."""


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

    The proposal takes the features in turn, from the last in use. A row that has one draws its
    amplitude from a Gaussian approximation to the posterior, given the loads so far. A row that
    lacks it draws from the prior.

    Args:
        given: the posterior draw under which the rows are scored.
        seed, row_seeds: a row's random numbers come from the seed and its own row seed.
        path: a walk under that draw, whose means the proposal follows.
        samples: how many importance samples to draw.
    """
    link = cast(Link, problem.link)
    tile = problem.data.tile(0)
    size = len(given.features)
    used = (jnp.arange(size) < given.in_use)[:, None]
    log_present, log_absent = problem.prior.log_chances(given, tile)
    least = 0.2 / (given.in_use + 1)
    chance = path.moments[0].clip(
        jnp.minimum(least, 10 * jnp.exp(log_present)), 1 - jnp.minimum(least, jnp.exp(log_absent))
    )
    centre = path.moments[1]

    # With a precision of L Lᵀ, column k of L gives variable k's conditional on the later ones.
    precision = given.of(Precision).precision
    prior_root = root_of(precision)
    posterior_root = _posterior_root(problem, given, seed, row_seeds, path, chance)

    def add(i: Array, total: Array) -> Array:
        u = row_uniforms(seed, row_seeds, -1 - i, 2 * size)
        z = used & (u[:size] < chance)
        shocks = ndtri(u[size:])

        def visit(step: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            amplitudes, deviations, log_ratio = carry
            k = given.in_use - 1 - step
            column = posterior_root[k]
            mean = centre[k] - (column * deviations).sum(0) / column[k]
            spread = WIDER / column[k]
            prior_spread = 1 / prior_root[k, k]
            prior_mean = -prior_root[:, k] @ amplitudes * prior_spread
            w = jnp.where(z[k], mean + spread * shocks[k], prior_mean + prior_spread * shocks[k])
            if_present = log_pdf((w - prior_mean) / prior_spread) - log_pdf(shocks[k])
            if_present += jnp.log(spread / prior_spread / chance[k]) + log_present[k]
            log_ratio += jnp.where(z[k], if_present, log_absent[k] - jnp.log1p(-chance[k]))
            return amplitudes.at[k].set(w), deviations.at[k].set(z[k] * w - centre[k]), log_ratio

        zeros = jnp.zeros_like(centre)
        amplitudes, _, log_ratio = lax.fori_loop(0, given.in_use, visit, (zeros, zeros, zeros[0]))
        means = latent_mean(given, z * amplitudes)
        latent = Latent.of(means, given.params, cuts_in(given.parts), tails=problem.tails)
        return jnp.logaddexp(total, log_ratio + link.log_prob(tile, latent))

    total = lax.fori_loop(0, samples, add, jnp.full(len(row_seeds), -jnp.inf, jnp.float32))
    return total - jnp.log(jnp.float32(samples))


def _posterior_root(
    problem: Problem, given: PosteriorDraw, seed: Seeds, row_seeds: Seeds, path: Walk, chance: Array
) -> Float[Array, "features others rows"]:
    """The columns of the Cholesky factor of each row's approximate posterior precision of loads.

    A cell's information is that of its latent value, less what the cell leaves unknown of it
    (Louis, 1982). ``chance`` is the probability that each row has each feature.
    """
    link = cast(Link, problem.link)
    tile = problem.data.tile(0)
    mean = latent_mean(given, path.moments[1])
    distribution = Latent.of(mean, given.params, cuts_in(given.parts))

    def redrawn(latent: Array, i: Array) -> tuple[Array, Array]:
        u = row_uniforms(seed, row_seeds, 2**20 + i, link.uniforms)
        latent = link.draw(u, tile, distribution, latent)
        return latent, (latent - mean) / distribution.noise

    residuals = lax.scan(redrawn, path.latent[-1], jnp.arange(CURVATURE_DRAWS))[1]
    information = (1 - residuals.var(0)).clip(0) * link.observed(tile)
    if tails := problem.tails:
        degrees = given.params[DEGREES]
        weights = (degrees + 1) / (degrees + 2 + residuals.mean(0) ** 2)
        information *= jnp.where(jnp.broadcast_to(tails.pixels, len(mean))[:, None], weights, 1)

    size = len(given.features)
    used = jnp.arange(size) < given.in_use
    features = given.features * used[:, None] / given.params["noise"]
    gram = (features[:, None] * features).reshape(size**2, -1) @ information

    # The loads' prior precision is about the amplitudes', but a feature that is absent has no load.
    identity = jnp.eye(size, dtype=jnp.float32)
    common = used & (given.log_sticks > jnp.log(0.5))
    covariance = inverse_of(given.of(Precision).precision)
    prior = inverse_of(restricted(covariance, common))
    precisions = gram.T.reshape(-1, size, size) * (1 + 1e-5 * identity) + prior
    precisions += identity * (1 / chance.clip(0.3) - 1).T[:, None]
    return cholesky(precisions).transpose(2, 1, 0)
