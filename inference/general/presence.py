"""Redrawing Z from a program's log density alone, one feature at a time for all rows at once."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.core.outer_factor import Terms, tilt_of, vet
from ibpzoo.inference.general.density import Density, Values, subtotals
from ibpzoo.inference.numerics.randomness import fold_in, logistic, split
from ibpzoo.inference.numerics.splitmix import Key

SURPRISE = 1.0
"""If a column's test is off by this many nats, and not by rounding, then its rows are tied."""


def prior_log_chances(density: Density, z: Array, breaks: Array, values: Values) -> list[Array]:
    """Each row's log prior probability of lacking and of having each feature, in z's shape."""
    presence = density.target.presence
    return [
        density.at(jnp.full_like(z, has), breaks, values).terms[presence].T for has in (False, True)
    ]


def terms_on(density: Density, breaks: Array, values: Values, z: Array) -> Terms:
    """The terms that depend on Z, but for its own prior: each row's own, and the rest."""
    target = density.target
    terms = density.at(z, breaks, values).terms
    by_row = jnp.zeros(z.shape[1], jnp.float32)
    for name, axis in target.row_axes.items():
        by_row += jnp.moveaxis(terms[name], axis, 0).reshape(z.shape[1], -1).sum(1)
    rest = subtotals(terms, (name for name in target.on_z if name not in target.row_axes))
    return Terms(by_row, tuple(rest.values()))


def exact_scan(
    key: Key,
    density: Density,
    z: Array,
    breaks: Array,
    values: Values,
    visited: Array,
    tied: Any = False,
) -> tuple[Array, Array]:
    """Redraw the features that ``visited`` marks, leaving the posterior invariant.

    Each column is drawn as if the rows were independent, and then tested against the whole density.
    If they are, it always passes, and this is Gibbs sampling. If they only look so, it stays exact.
    Once they are known to be ``tied``, each row is offered a draw from its prior, and tested alone.

    Returns:
        The new Z, and whether some test showed that the rows are not independent.
    """
    terms = functools.partial(terms_on, density, breaks, values)
    lacking, having = prior_log_chances(density, z, breaks, values)
    thresholds = logistic(fold_in(key, len(z)), z.shape) - (having - lacking)
    order = jnp.argsort(~visited)
    coupled = density.target.coupled or tied

    def visit(i: Array, carry: tuple[Array, Terms, Array]) -> tuple[Array, Terms, Array]:
        z, current, is_surprised = carry
        k = order[i]
        tilt = jnp.where(tied, 0, tilt_of(terms, z, k))
        offer = tilt > thresholds[k], tilt
        column, current, odds = vet(fold_in(key, k), terms, coupled, z, current, k, *offer)
        return z.at[k].set(column), current, is_surprised | (jnp.abs(odds) > SURPRISE)

    z, _, is_surprised = lax.fori_loop(0, visited.sum(), visit, (z, terms(z), jnp.bool_(False)))
    return z, is_surprised & (not density.target.coupled)


def quick_scan(
    key: Key,
    density: Density,
    z: Array,
    breaks: Array,
    values: Values,
    visited: Array,
    heat: Any = 1.0,
) -> tuple[Array, Array]:
    """Redraw the features that ``visited`` marks, trusting rows that look independent to be so.

    It takes a third of the work of ``exact_scan``, and serves searches and predictions. The data's
    terms are multiplied by ``heat``.

    Returns:
        The new Z, and the conditional log odds from which each entry was drawn. Those are infinite
        for a feature that was not visited, and for rows that are coupled.
    """
    certain = jnp.where(z, jnp.inf, -jnp.inf).astype(jnp.float32)
    if density.target.coupled:
        return exact_scan(key, density, z, breaks, values, visited)[0], certain
    lacking, having = prior_log_chances(density, z, breaks, values)
    thresholds = logistic(split(key)[0], z.shape)
    order = jnp.argsort(~visited)

    def visit(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, odds, current = carry
        k = order[i]
        flipped = terms_on(density, breaks, values, z.at[k].set(~z[k])).by_row
        gain = jnp.nan_to_num(jnp.where(z[k], current - flipped, flipped - current))
        column_odds = having[k] - lacking[k] + heat * gain
        column = column_odds > thresholds[k]
        current = jnp.where(column == z[k], current, flipped)
        return z.at[k].set(column), odds.at[k].set(column_odds), current

    start = z, certain, terms_on(density, breaks, values, z).by_row
    return lax.fori_loop(0, visited.sum(), visit, start)[:2]


def entropy(log_odds: Array) -> Array:
    """The total entropy, in nats, of independent bits that have these log odds."""
    size = jnp.abs(log_odds).clip(max=50)
    return (jax.nn.softplus(-size) + size * jax.nn.sigmoid(-size)).sum()
