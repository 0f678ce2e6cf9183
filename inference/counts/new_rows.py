"""New rows under one posterior draw of ``Counts``: their amplitudes, and their probability."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.counts import cells, elimination, visits
from ibpzoo.inference.counts.amplitudes import Normal
from ibpzoo.inference.counts.variables import FeatureScales, amplitude_prior, is_known
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.kernels.sticks import log_complement, log_odds
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, key_for, normal, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Float

UPDATES = 80
"""How many multiplicative updates make the fit from which a row starts, and takes its proposals."""

FIRST_SHARE = 0.02
"""A row starts with the features that have this share of its count in that fit."""

VISITS = 8
BURN_IN, KEPT = 12, 24
"""A row's chain makes ``VISITS`` visits a draw. It drops ``BURN_IN`` draws, and keeps ``KEPT``."""

TEMPERATURES = 96
PARTICLES = 2
"""A row's probability averages ``PARTICLES`` annealing runs, with a visit at each temperature."""


@compiled(repeated=True)
def sampled_loads(
    problem: Problem, draw: PosteriorDraw, seed: Seeds, row_seeds: Seeds
) -> Float[Array, "draws features rows"]:
    """Draw Z times the amplitudes for the problem's one tile of rows, ``KEPT`` times.

    ``seed`` is a raw key, and ``row_seeds`` gives each row its own random numbers.
    """
    tile = problem.data.tile(0)
    model = _row_model(problem, draw)
    about = visits.approximation(model, tile, UPDATES)
    return _chain(fold_in(key_for(seed, 0, 0), row_seeds), model, tile, about)


@compiled(repeated=True)
def log_probability(
    problem: Problem, draw: PosteriorDraw, seed: Seeds, row_seeds: Seeds
) -> Float[Array, " rows"]:
    """The log of an unbiased estimate of each row's probability, by annealed importance sampling.

    The annealing starts from independent features, fitted to a short chain, and so near the row's
    posterior. ``seed`` is a raw key, and ``row_seeds`` gives each row its own random numbers.
    """
    tile = problem.data.tile(0)
    model = _row_model(problem, draw)
    about = visits.approximation(model, tile, UPDATES)
    pilot = _chain(fold_in(key_for(seed, 0, 0), row_seeds), model, tile, about)
    is_offered = (model.weights > 0)[:, None]

    # What the pilot chain saw seldom or never leans on the prior.
    times = (pilot > 0).sum(0)
    chance = is_offered * (times + 0.5 * jnp.exp(draw.log_sticks)[:, None].clip(0.02, 0.98))
    chance /= KEPT + 0.5
    prior = model.prior.given_others(pilot[-1] > 0, visits.logs_of(pilot[-1]))
    mean = (visits.logs_of(pilot).sum(0) + 1e-3 * prior.mean) / (times + 1e-3)
    squares = jnp.where(pilot > 0, (visits.logs_of(pilot) - mean) ** 2, 0).sum(0)
    start = Normal(mean, (1.5 * squares + prior.variance / (1 + times**2)) / (times + 1))

    def log_start(loads: Array) -> Array:
        if_present = jnp.log(chance) + start.log_prob(visits.logs_of(loads))
        return jnp.where(loads > 0, if_present, jnp.log1p(-chance)).sum(0)

    def particle(number: Array) -> Array:
        key = fold_in(key_for(seed, 1, number), row_seeds)
        shape = len(chance), 1
        logs = start.mean + jnp.sqrt(start.variance) * normal(fold_in(key, 0), shape)
        loads = jnp.where(uniform(fold_in(key, 1), shape) < chance, jnp.exp(logs), 0)
        ladder = jnp.linspace(0, 1, TEMPERATURES + 1, dtype=jnp.float32) ** 3

        def anneal(i: Array, carry: tuple[visits.Position, Array]) -> tuple[visits.Position, Array]:
            position, log_weight = carry
            beta = ladder[i + 1]
            log_weight += (beta - ladder[i]) * (position.log_density - log_start(position.loads))

            def bridge(loads: Array, log_density: Array) -> Array:
                return beta * log_density + (1 - beta) * log_start(loads)

            u = uniform(fold_in(key, 2), (visits.UNIFORMS, 1), i)
            return visits.visit(u, model, tile, about, position, bridge=bridge), log_weight

        first = visits.position_at(model, tile, about, loads), jnp.zeros(len(tile.x), jnp.float32)
        return lax.fori_loop(0, TEMPERATURES, anneal, first)[1]

    log_weights = lax.map(particle, jnp.arange(PARTICLES))
    saturated = jnp.where(tile.observed, cells.saturated(tile.x, model.dispersion), 0).sum(1)
    lacking_all = jnp.where(is_offered[:, 0], log_complement(draw.log_sticks), 0).sum()
    return jax.nn.logsumexp(log_weights, 0) - math.log(PARTICLES) + saturated + lacking_all


def _row_model(problem: Problem, draw: PosteriorDraw) -> visits.SharedByRows:
    """What rows share in one draw. They may have the features in use, and any known one."""
    is_offered = jnp.arange(len(draw.features)) < draw.in_use
    is_offered |= is_known(problem, draw.of(FeatureScales))
    return visits.SharedByRows(
        draw.features,
        elimination.pairs_of(draw.features),
        log_odds(draw.log_sticks),
        is_offered * jnp.float32(visits.ABSENT_WEIGHT),
        amplitude_prior(draw),
        draw.params["dispersion"],
    )


def _chain(keys: Key, model: visits.SharedByRows, tile: Tile, about: visits.Approximation) -> Array:
    """(draws, features, rows): the kept draws of each row's chain, which has one of ``keys``."""
    loads = about.loads * (about.loads > FIRST_SHARE * about.loads.sum(0))

    def one_draw(position: visits.Position, number: Array) -> tuple[visits.Position, Array]:
        def one_visit(position: visits.Position, u: Array) -> tuple[visits.Position, None]:
            return visits.visit(u, model, tile, about, position), None

        u = uniform(keys, (VISITS, visits.UNIFORMS, 1), number)
        position = lax.scan(one_visit, position, u)[0]
        return position, position.loads

    start = visits.position_at(model, tile, about, loads)
    return lax.scan(one_draw, start, jnp.arange(BURN_IN + KEPT))[1][BURN_IN:]
