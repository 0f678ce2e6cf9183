"""The general engine's moves of the sticks, and of the features' order among them."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.general.density import Density, Values, change, subtotals
from ibpzoo.inference.numerics.randomness import fold_in, split, uniform
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key

LONGEST_LAST_BREAK = 10.0
"""The slice step moves the last break only below this. NUTS moves it anywhere."""


def draw_breaks(key: Key, density: Density, z: Array, breaks: Array, values: Values) -> Array:
    """Slice-sample each stick between its neighbours: the even ones, and then the odd.

    That is under the priors of the breaks and of Z. Any other site that depends on the sticks then
    accepts or rejects the step, which is valid as a slice step is reversible.
    """
    target = density.target

    def by_stick(breaks: Array) -> Array:
        terms = density.at(z, breaks, values).terms
        prior = terms[target.breaks]
        return terms[target.presence].sum(0) + prior + jnp.pad(prior[1:], (0, 1))

    def draw(parity: Array, breaks: Array) -> Array:
        slice_key, test_key = split(fold_in(key, parity))
        following = jnp.append(breaks[1:], LONGEST_LAST_BREAK - breaks[-1])
        free = (jnp.arange(len(z)) % 2 == parity) & (following > 0)
        here = by_stick(breaks)

        def moved(step: Array) -> Array:
            step = jnp.where(free, step, 0)
            return breaks - step + jnp.pad(step[:-1], (1, 0))

        def log_ratio(step: Array) -> Array:
            return jnp.where(free, by_stick(moved(step)) - here, 0)

        new = moved(slice_step(slice_key, log_ratio, -following, breaks))
        others = (
            subtotals(density.at(z, b, values).terms, target.on_breaks) for b in (breaks, new)
        )
        passes = (new > 0).all() & (change(*others) > jnp.log(uniform(test_key)))
        return jnp.where(passes, new, breaks)

    return lax.fori_loop(0, 2, draw, breaks)


def draw_order(key: Key, density: Density, z: Array, breaks: Array, values: Values) -> Array:
    """Offer neighbouring features each other's sticks, and return the order that results.

    A feature takes its column of Z and its values with it. Each pair decides by Z's prior, and the
    whole density then tests all the swaps at once. It passes them if features are exchangeable.
    """
    target = density.target
    u = uniform(key, (len(z) + 2,))
    columns = jnp.arange(len(z), dtype=jnp.int32)
    first = (u[-1] < 0.5).astype(jnp.int32)
    partners = (((columns + first) ^ 1) - first).clip(0, len(z) - 1)

    def terms(order: Array) -> Values:
        return density.at(z[order], breaks, target.reordered(values, order)).terms

    def odds_of_swapping(order: Array) -> Array:
        gain = (terms(order[partners])[target.presence] - terms(order)[target.presence]).sum(0)
        return gain + gain[partners]

    def log_chance(odds: Array) -> Array:  # each pair is here twice
        return jax.nn.log_sigmoid(jnp.where(swaps, odds, -odds)).sum() / 2

    odds = odds_of_swapping(columns)
    swaps = u[jnp.minimum(columns, partners)] < jax.nn.sigmoid(odds)
    order = jnp.where(swaps, partners, columns)
    old, new = (subtotals(found, found) for found in map(terms, (columns, order)))
    ratio = change(old, new) + log_chance(odds_of_swapping(order)) - log_chance(odds)
    return jnp.where(ratio > jnp.log(u[-2]), order, columns)
