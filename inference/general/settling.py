"""The compiled part of the general search: rounds that settle a guess, and then its score.

A guess has one Z, and an independent Gaussian for each continuous value. Gradients are averaged
over two opposite points of that Gaussian, and their difference measures the curvature. So a scale
does not collapse as it would at the mode, and the score is a variational bound on the evidence,
which charges each feature for the values that it pins down.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ibpzoo.inference.general.curvature import Curvature
from ibpzoo.inference.general.density import FUSED_FROM, Density, Target, Values
from ibpzoo.inference.general.presence import entropy, prior_log_chances, quick_scan, terms_on
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, key_for, normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.programs import compiled

SEARCH_STREAM, SCORE_STREAM = 11, 12
"""The streams of random numbers of the rounds, and of the points at which guesses are scored."""

STEPS = 3
"""How many gradient steps a round has."""

LEAST_STEP = 0.2
"""A round starts with steps of at least this many standard deviations, as Z has just changed."""

UNUSED = -20.0
"""The log stick of a feature that no row has."""

OPTIMISER = optax.scale_by_rprop(1.0, eta_plus=1.4, min_step_size=0.0, max_step_size=1e30)
"""Rprop follows only the gradient's signs, so it needs no knowledge of a site's units."""


class Guess(NamedTuple):
    """Where one chain's search stands.

    Attributes:
        z: (features, rows), in any order.
        log_sticks: one for each feature, not sorted.
        means: the other latent sites, unconstrained.
        curvature: what their deviations follow from.
        step_sizes, last_steps: the optimiser's memory of each value.
    """

    z: Any
    log_sticks: Any
    means: Values
    curvature: Curvature
    step_sizes: Values
    last_steps: Values


@compiled("target", repeated=True, fused_from=FUSED_FROM)
def settle(
    target: Target,
    arrays: Any,
    guess: Guess,
    seed: Seeds,
    first: int,
    count: int,
    held: int,
    rate: float,
) -> tuple[Guess, Array, Array]:
    """Make ``count`` rounds, each a scan of Z and a few gradient steps on the continuous sites.

    Args:
        first: the first round's number, from which its randomness follows.
        held: Z is held for this many of the rounds.
        rate: the weight of each new measurement of the curvature.

    Returns:
        The new guess, its score, and how well it explains each row.
    """
    density = Density(target, arrays)

    def one_round(i: Array, carry: tuple[Guess, Array]) -> tuple[Guess, Array]:
        scan_key, step_key = split(key_for(seed, SEARCH_STREAM, first + i))
        guess, spread = _scanned(scan_key, density, carry[0], i >= held)
        precisions = guess.curvature.precisions(target, guess.z)
        sizes = jax.tree.map(
            lambda size, precision: jnp.maximum(size, LEAST_STEP * precision**-0.5),
            guess.step_sizes,
            precisions,
        )

        def step(j: Array, carry: tuple[Guess, Array]) -> tuple[Guess, Array]:
            # Every guess is scored at the same points, so that most of the noise cancels.
            is_scored = (i == count - 1) & (j == STEPS - 1)
            keys = key_for(seed, SCORE_STREAM, 0), fold_in(step_key, j)
            key = jax.tree.map(lambda common, fresh: jnp.where(is_scored, common, fresh), *keys)
            return _stepped(key, density, carry[0], rate)

        start = guess._replace(step_sizes=sizes), jnp.float32(0)
        guess, bound = lax.fori_loop(jnp.int32(0), jnp.int32(STEPS), step, start)
        # The last term is what it costs to fit each stick.
        return guess, bound + spread - jnp.log1p(guess.z.sum(1, dtype=jnp.float32)).sum() / 2

    guess, score = lax.fori_loop(jnp.int32(0), count, one_round, (guess, jnp.float32(0)))
    return guess, score, terms_on(density, _breaks(guess), guess.means, guess.z).by_row


def _breaks(guess: Guess) -> Array:
    """The breaks that give a guess's sticks. As those are not sorted, some are negative."""
    return -jnp.diff(guess.log_sticks, prepend=jnp.float32(0))


def _scanned(key: Key, density: Density, guess: Guess, is_free: Array) -> tuple[Guess, Array]:
    """Redraw the features in use if Z ``is_free``, refit the sticks, and give Z's entropy too."""
    target = density.target
    scan_key, noise_key = split(key)
    precisions = guess.curvature.precisions(target, guess.z)
    # A row's amplitude for a feature that it lacks has a mean that says nothing, so it is drawn.
    values = dict(guess.means)
    amplitudes = [n for n, s in target.latent.items() if s.row_axis is not None and s.feature_axes]
    for i, name in enumerate(amplitudes):
        values[name] += normal(fold_in(noise_key, i), values[name].shape) * precisions[name] ** -0.5
    visited = guess.z.any(1) & is_free
    z, odds = quick_scan(scan_key, density, guess.z, _breaks(guess), values, visited)
    gained = guess.curvature.precisions(target, z)
    means = guess.means | {
        name: jnp.where(gained[name] > precisions[name], values[name], guess.means[name])
        for name in amplitudes
    }

    chances = jnp.exp(prior_log_chances(density, z, _breaks(guess), means)[1]).mean(1)
    shares = (z.sum(1, dtype=jnp.float32) + 0.5) / (z.shape[1] + 1)
    logit = jax.scipy.special.logit
    stick_odds = (
        logit(jnp.exp(guess.log_sticks)) + logit(shares) - logit(chances.clip(1e-9, 1 - 1e-6))
    )
    log_sticks = jnp.where(z.any(1), jax.nn.log_sigmoid(stick_odds.clip(UNUSED, 9)), UNUSED)
    return guess._replace(z=z, log_sticks=log_sticks, means=means), entropy(odds)


def _stepped(key: Key, density: Density, guess: Guess, rate: float) -> tuple[Guess, Array]:
    """Make one gradient step, and return the new guess with the old one's bound on the evidence."""
    target = density.target
    means, unravel = ravel_pytree(guess.means)
    scales = ravel_pytree(guess.curvature.precisions(target, guess.z))[0] ** -0.5
    offset = jnp.where(uniform(key, means.shape) < 0.5, scales, -scales)

    def log_density(point: Array, of_priors: bool) -> Array:
        terms = density.at(guess.z, _breaks(guess), unravel(point)).terms
        names = [n for n in terms if n != target.breaks and (n in target.latent) == of_priors]
        return sum((terms[name].sum() for name in names), jnp.float32(0))

    def measured(point: Array) -> tuple[Array, Array]:
        parts = [jax.value_and_grad(log_density)(point, part) for part in (True, False)]
        return parts[0][0] + parts[1][0], jnp.stack([gradient for _, gradient in parts])

    heights, gradients = lax.map(measured, jnp.stack([means + offset, means - offset]))
    bends = jnp.abs(gradients[0] - gradients[1]) / (2 * scales)
    curvature = guess.curvature.updated(target, guess.z, unravel(bends[0]), unravel(bends[1]), rate)

    signs = unravel(jnp.sign(jnp.nan_to_num(gradients.sum((0, 1)))))
    memory = optax.ScaleByRpropState(guess.step_sizes, guess.last_steps)
    # The new state holds this step. The updates that optax returns lag one behind it.
    sizes, steps = OPTIMISER.update(signs, memory)[1]
    new = Guess(
        guess.z, guess.log_sticks, optax.apply_updates(guess.means, steps), curvature, sizes, steps
    )
    return new, heights.mean() + jnp.log(scales).sum()
